"""One stage of the cascade: a forest for each landmark, at one resolution."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray, IntArray
from cytomorph.errors import ModelError
from cytomorph.forest.features import Features
from cytomorph.forest.trees import Forest
from cytomorph.forest.walking import find_leaves
from cytomorph.landmarks.cascade import patch
from cytomorph.landmarks.cascade.channels import channel_count
from cytomorph.landmarks.cascade.ridge import N_CELLS, corrections
from cytomorph.landmarks.cascade.settings import FOLDS, VoterSettings
from cytomorph.landmarks.cascade.voting import smooth_tally, tally_votes, vote_on_patches
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose
from cytomorph.storage import Arrays, checked

_TALLY_REACH = 20


class Votes(NamedTuple):
    """Where each landmark's votes peak, the logarithm of that peak's height, and its spread.

    A spread is a (2, 2) matrix in squared patch pixels, along the mean shape's axes. Some stages also give
    `corrected` points.
    """

    points: Array
    strengths: FloatArray
    spreads: FloatArray
    corrected: Array | None = None


@dataclass(frozen=True)
class Stage:
    """A voting forest for each landmark, at one resolution.

    Attributes
    ----------
    forest
        The trees of the first landmark, then those of the second, and so on. Its leaves are votes.
    comparisons
        The feature pool.
    correctors : (n_sets, n_landmarks, n_weights, 2) array
        If the stage corrects its peaks. Only the first set is stored; the others each leave out a fold.
    fold
        If set, only the trees that never saw this fold's images vote.
    """

    settings: VoterSettings
    forest: Forest
    comparisons: IntArray
    correctors: FloatArray | None = None
    fold: int | None = None

    @cached_property
    def roots(self) -> IntArray:
        """The (n_landmarks, n_trees) roots of the trees that vote."""
        roots = self.forest.roots.reshape(-1, self.settings.trees)
        return roots if self.fold is None else np.ascontiguousarray(roots[:, self.fold :: FOLDS])

    @cached_property
    def features(self) -> Features:
        """The pixel comparisons, laid out for reading from patches."""
        return patch.features_for(self.comparisons)

    @property
    def voter_spacing(self) -> int:
        """Patch pixels between the pixels that vote."""
        # More voters make up for fewer trees, so that held-out errors resemble the whole forest's.
        return self.settings.voter_spacing if self.fold is None else max(2, self.settings.voter_spacing - 1)

    def out_of_bag(self, fold: int) -> Self:
        """Keep only the trees and correctors that never saw this fold."""
        return replace(self, fold=fold)

    def vote(self, pyramid: Pyramid, pose: Pose, points: Array) -> Votes:
        """Improve the estimate `points` of a specimen in this pose."""
        patch_pose = Pose(pose.factor / self.settings.resolution, 0j, pose.mirrored)
        points, channels = patch.channels_around(pyramid, patch_pose, points, self.settings)
        grid = patch.voter_grid(self.voter_spacing)
        displacements, strengths, spreads = vote_on_patches(
            channels, self.forest.splits, self.roots, self.forest.leaves, self.features, grid
        )
        votes = Votes(points + patch_pose.turn(displacements), strengths, spreads)
        if self.correctors is None:
            return votes
        weights = self.correctors[0 if self.fold is None else 1 + self.fold]
        return votes._replace(corrected=votes.points + patch_pose.turn(corrections(channels, displacements, weights)))

    def tallies(self, channels: ByteArray) -> FloatArray:
        """Give the votes of each landmark's trees on its own patch, in a square around the patch's centre."""
        grid = patch.voter_grid(self.voter_spacing)
        samples, voters = (grid[:, 1] + patch.CENTRE) * patch.SIDE + grid[:, 0] + patch.CENTRE, grid + _TALLY_REACH
        tallies = np.zeros((len(channels), 2 * _TALLY_REACH + 1, 2 * _TALLY_REACH + 1), np.float32)
        for own, roots, tally in zip(channels, self.roots, tallies, strict=True):
            reached = find_leaves(self.forest.splits, roots, own.reshape(-1), samples, self.features)
            tally_votes(self.forest.leaves, reached, voters, 1 + 0j, 1j, tally)
            smooth_tally(tally.reshape(-1), len(tally), np.empty(tally.size, np.float32))
        return tallies

    def to_arrays(self) -> dict[str, Array]:
        """Give the arrays that are stored."""
        arrays = {"comparisons": self.comparisons, **self.forest.to_arrays(whole_valued=True)}
        return arrays if self.correctors is None else arrays | {"correctors": self.correctors[:1]}

    @classmethod
    def from_arrays(cls, settings: VoterSettings, arrays: Arrays, n_landmarks: int, depth: int) -> Self:
        """Rebuild it from stored arrays, or raise ModelError."""
        comparisons = checked(arrays, "comparisons", (None, 2, 3), -127, 127)
        too_far = np.abs(comparisons[..., 1:]).max() > patch.FEATURE_REACH
        if too_far or not np.isin(comparisons[..., 0], range(channel_count(depth))).all():
            raise ModelError("its features read outside their patch")
        forest = Forest.from_arrays(arrays, len(comparisons))
        if len(forest.roots) != n_landmarks * settings.trees:
            raise ModelError(f"a stage has {len(forest.roots)} trees, not {settings.trees} for each landmark")
        if forest.leaves.shape[1] != 3 or forest.leaves.dtype != np.int8:
            raise ModelError("its leaves are not votes")
        shape = (1, n_landmarks, channel_count(depth) * N_CELLS + 1, 2)
        correctors = checked(arrays, "correctors", shape, -1e4, 1e4).astype(np.float32) if settings.corrected else None
        return cls(settings, forest, comparisons.astype(np.int8), correctors)
