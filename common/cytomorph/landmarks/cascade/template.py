"""A linear template of the whole specimen, which rates a pose.

The stages judge each landmark's surroundings alone, and clutter can offer something like each of them.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray
from cytomorph.landmarks.cascade import patch
from cytomorph.landmarks.cascade.augmentation import PatchPlan, draw_views
from cytomorph.landmarks.cascade.channels import UNSIGNED_CHANNELS, make_channels
from cytomorph.landmarks.cascade.ridge import apply_ridge, fit_ridge, pool
from cytomorph.landmarks.cascade.specimens import TrainingSpecimens
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose
from cytomorph.storage import Arrays, checked

_RESOLUTION = 16
_KNOTS = np.linspace(-patch.CENTRE, patch.CENTRE, 14, dtype=np.float32)
_N_WEIGHTS = len(UNSIGNED_CHANNELS) * (len(_KNOTS) - 2) ** 2 + 1
# In radii: how far the training poses stray, and the error at which a pose's score has fallen to 0.6.
_STRAYS, _TOLERANCE = (0.05, 0.15, 0.3, 0.3, 0.6, 1.2), 0.3
_MOST_POSES = 1600


def plan_poses(specimens: TrainingSpecimens, count: int, rng: np.random.Generator) -> tuple[PatchPlan, FloatArray]:
    """Draw poses near and far from the true ones, and give their target scores."""
    count = min(count, _MOST_POSES)
    views, strays = (
        draw_views(specimens, np.ones_like(specimens.pseudo_labelled), count, rng),
        rng.choice(_STRAYS, count),
    )
    turns = np.exp(rng.normal(0, strays.clip(0, 0.5)) + 1j * rng.normal(0, (strays / 2).clip(0, 0.2)))
    shifts = rng.normal(0, strays) + 1j * rng.normal(0, strays)
    centres = specimens.centres[views] + specimens.factors[views] * shifts
    targets = np.exp(-(np.abs(shifts) ** 2 + np.abs(turns - 1) ** 2) / _TOLERANCE**2 / 2)
    return PatchPlan.around(specimens, views, centres, turns / _RESOLUTION, rng), targets


@dataclass(frozen=True)
class Template:
    """A ridge regression from the patch at a pose to how right that pose is.

    `weights` are those of `fit_ridge`. The first matrix is used and stored, and the others each leave out a fold.
    """

    weights: FloatArray

    @classmethod
    def fit(cls, plan: PatchPlan, targets: FloatArray, patches: ByteArray) -> Self:
        """Fit the weights on patches cut at the planned poses."""
        return cls(fit_ridge(_cells(patches), 1.0, targets[:, None], plan.folds))

    def out_of_bag(self, fold: int) -> Self:
        """Use the weights that were fitted without one fold's images."""
        return replace(self, weights=self.weights[1 + fold :])

    def score(self, pyramid: Pyramid, pose: Pose) -> float:
        """Give about 1 for a typical specimen in exactly this pose, and 0 for anything else."""
        axes = pose._replace(factor=pose.factor / _RESOLUTION).axes()
        return apply_ridge(self.weights[0], _cells(pyramid.cut(np.array([pose.centre]), *axes, patch.SHAPE))).item()

    def to_arrays(self) -> dict[str, Array]:
        """Give the arrays to store."""
        return {"weights": self.weights[:1]}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Check stored arrays, and rebuild the template from them."""
        return cls(checked(arrays, "weights", (1, _N_WEIGHTS, 1), -1e4, 1e4).astype(np.float32))


def _cells(patches: ByteArray) -> FloatArray:
    channels = make_channels(patches, unsigned=True)
    return pool(channels, np.arange(len(channels)), np.zeros(len(channels), complex), _KNOTS, UNSIGNED_CHANNELS)
