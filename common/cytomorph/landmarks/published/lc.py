"""Random forest regression voting in a constrained local model (Lindner and Cootes)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, Self

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import chdtri

from cytomorph.arrays import Array, FloatArray
from cytomorph.landmarks.parameters import Parameters
from cytomorph.landmarks.published.confidence import Localisation
from cytomorph.landmarks.published.descriptors import Descriptor
from cytomorph.landmarks.published.estimator import PublishedDetector
from cytomorph.landmarks.published.offsets import AlignedShapes, OffsetForests, offset_tasks, whole_image
from cytomorph.landmarks.published.training import TrainingSet, grid
from cytomorph.landmarks.pyramid import Pyramid, lie_on
from cytomorph.shapes.pose import Pose, as_complex, as_pairs
from cytomorph.storage import Arrays, checked, nested, part

_IMPLAUSIBLE_SHARE = 0.01
_SHRINKING = 0.7

# Each stage's frame, as a share of the finest. The first searches the whole image.
_STAGES = (1 / 8, 1 / 2.8, 1)
# The last stage's frame pixels by which a point may leave the shape model, and those of the stages before.
_LAST_FREEDOM, _FREEDOM = 4.0, 1.5
_VOTE_BLUR = 1.2
# A collapsed or runaway shape is held within this factor of the typical size.
_SIZE_RANGE = 4.0


@dataclass(frozen=True)
class ShapeSpace:
    """A PCA shape model, which can be fitted to vote maps.

    Attributes
    ----------
    mean : (n_landmarks,) complex array
    modes : (n_modes, 2 * n_landmarks) array
        Orthonormal rows over x1, y1, x2, y2 and so on.
    deviations : (n_modes,) array
    """

    mean: Array
    modes: FloatArray
    deviations: FloatArray

    @classmethod
    def fit(cls, mean: Array, aligned: Array, kept_variance: float) -> Self:
        """Learn from (n_shapes, n_landmarks) complex shapes in the mean's frame. A missing point lies at the mean."""
        residuals = np.nan_to_num(as_pairs(aligned - mean)).reshape(len(aligned), -1)
        _, singular, modes = np.linalg.svd(residuals, full_matrices=False)
        variances = singular**2 / len(aligned) + 1e-12
        count = 1 + int(np.searchsorted(np.cumsum(variances), kept_variance * variances.sum()))
        return cls(mean, modes[:count], np.sqrt(variances[:count]))

    def nearest(self, points: Array, pose: Pose) -> tuple[Array, Pose]:
        """Give the plausible shape that is nearest to these points, placed among them, and its pose."""
        limit, shape = np.sqrt(chdtri(len(self.modes), _IMPLAUSIBLE_SHARE)), self.mean
        for _ in range(2):
            pose = pose.refitted(shape, points, np.ones(len(points)), stiffness=1e-3)
            weights = self.modes @ as_pairs(pose.inverse(points) - self.mean).ravel()
            weights *= limit / max(limit, np.linalg.norm(weights / self.deviations))
            shape = self.mean + as_complex((weights @ self.modes).reshape(-1, 2))
        return pose.apply(shape), pose

    def match(
        self, votes: FloatArray, places: Array, points: Array, pose: Pose, radii: tuple[float, float]
    ) -> tuple[Array, Pose]:
        """Alternate between the best votes near the model's points and the model nearest to those, ever nearer.

        Parameters
        ----------
        votes, places : (n_landmarks, n) arrays
            Each landmark's vote map, and where its cells lie.
        radii
            How far to look at first, and at last.

        Returns
        -------
        The places of the last best votes, and the model's pose.
        """
        radius, landmarks = radii[0], np.arange(len(points))
        while True:
            distances = np.abs(places - points[:, None])
            # Where there are no votes within reach, the nearest cell wins.
            best = places[landmarks, np.argmax(votes * (distances <= radius) - 1e-12 * distances, axis=1)]
            points, pose = self.nearest(best, pose)
            if radius <= radii[1]:
                return best, pose
            radius = max(radii[1], _SHRINKING * radius)

    def to_arrays(self) -> dict[str, Array]:
        """Give the stored form."""
        return {"mean": as_pairs(self.mean), "modes": self.modes, "deviations": self.deviations}

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_landmarks: int) -> Self:
        """Undo `to_arrays`, or raise a ModelError."""
        modes = checked(arrays, "modes", (None, 2 * n_landmarks), -1.001, 1.001).astype(float)
        deviations = checked(arrays, "deviations", (len(modes),), 1e-7, 100).astype(float)
        return cls(as_complex(checked(arrays, "mean", (n_landmarks, 2), -100, 100).astype(float)), modes, deviations)


@dataclass(frozen=True)
class LcLocator:
    """A fitted constrained local model. `radius` is that of a typical specimen, in pixels."""

    parameters: Parameters
    stages: Sequence[OffsetForests]
    shapes: ShapeSpace
    radius: float

    def locate(self, pyramid: Pyramid) -> Localisation:
        """Find the specimen, and fit the shape model to the votes of ever finer stages."""
        points, pose = self._find(pyramid)
        strengths = []
        for stage, share in zip(self.stages[1:], _STAGES[1:], strict=True):
            freedom = _LAST_FREEDOM if stage is self.stages[-1] else _FREEDOM
            frame_radius = share * self.parameters.frame_radius
            frame = pose._replace(factor=self._held_near_typical(pose.factor) / frame_radius)
            centres = np.rint(frame.inverse(points))
            voters = list(centres[:, None] + self._square(self.parameters.vote_spacing))
            votes = np.array(stage.point(pyramid, frame, voters))
            points, pose, support = self._match(votes, centres, frame, Pose(complex(frame_radius), 0j), freedom)
            strengths.append(np.log(0.01 + support))
        return Localisation(points, np.mean(strengths, axis=0))

    def _find(self, pyramid: Pyramid) -> tuple[Array, Pose]:
        """Let the whole image vote, and start from where the mean shape gathers the most votes."""
        step = self.radius / (_STAGES[0] * self.parameters.frame_radius)
        frame, width, height, voters = whole_image(pyramid, step, self.parameters.vote_spacing)
        votes = np.array(self.stages[0].point(pyramid, frame, [voters] * len(self.shapes.mean)))
        pose = Pose(self.radius / frame.factor, 0j)
        centres = (votes - pose.apply(self.shapes.mean)[:, None, None]).reshape(1, -1)
        row, column = divmod(int(vote_maps(centres, width, height, 0.1 * abs(pose.factor)).argmax()), width)
        pose = pose._replace(centre=complex(column, row))
        return self._match(votes, np.rint(pose.apply(self.shapes.mean)), frame, pose, _FREEDOM)[:2]

    def _match(
        self, votes: Array, centres: Array, frame: Pose, pose: Pose, freedom: float
    ) -> tuple[Array, Pose, FloatArray]:
        """Fit the shape model to the votes around these centres of a frame.

        Give the points and the pose in the image, and the share of its votes that each point gathers.
        """
        reach, votes = self.parameters.max_offset, votes.reshape(len(votes), -1)
        maps = vote_maps(votes - centres[:, None] + reach * (1 + 1j), 2 * reach + 1, 2 * reach + 1, _VOTE_BLUR)
        places = centres[:, None] + self._square(1)
        best, pose = self.shapes.match(maps.reshape(len(maps), -1), places, centres, pose, (0.75 * reach, freedom))
        # One step of mean shift finds the peak between the cells.
        nearness = np.exp(-((np.abs(votes - best[:, None]) / (1.5 * _VOTE_BLUR)) ** 2) / 2)
        best += (nearness * (votes - best[:, None])).sum(axis=1) / (nearness.sum(axis=1) + 1e-3)
        in_image = Pose(pose.factor * frame.factor, complex(frame.apply(np.array(pose.centre))))
        return frame.apply(best), in_image, nearness.mean(axis=1)

    def _square(self, spacing: int) -> Array:
        reach = self.parameters.max_offset // spacing * spacing
        return grid(2 * reach + 1, 2 * reach + 1, spacing) - reach * (1 + 1j)

    def _held_near_typical(self, factor: complex) -> complex:
        size = np.clip(abs(factor), self.radius / _SIZE_RANGE, self.radius * _SIZE_RANGE)
        return complex(size * np.exp(1j * np.angle(factor)))

    def to_arrays(self) -> dict[str, Array]:
        """Give the stored form."""
        arrays = {"radius": np.array(self.radius), **nested("shapes", self.shapes.to_arrays())}
        for number, stage in enumerate(self.stages):
            arrays |= nested(f"stage{number}", stage.to_arrays())
        return arrays


class LindnerCootes(PublishedDetector):
    """Let forests on Haar-like features vote for each landmark, and fit a PCA shape model to the vote maps.

    See `PublishedDetector` for the arguments.
    """

    method: ClassVar[str] = "lc"

    @classmethod
    def fit_locators(cls, training_set: TrainingSet, parameters: Sequence[Parameters]) -> list[LcLocator]:
        """Fit each stage's voting forests and a shape model for each fold."""
        shared, specimens, n = _with_haar(parameters[0]), AlignedShapes.of(training_set, cls.method), len(parameters)
        mean, poses, aligned = specimens.alignment
        descriptor = Descriptor.draw(shared, training_set.rng(0))
        tasks = chain.from_iterable(
            offset_tasks(
                training_set,
                specimens,
                poses if stage else specimens.unaligned_poses(),
                share * shared.frame_radius,
                descriptor,
                shared,
                training_set.rng(1, stage),
            )
            for stage, share in enumerate(_STAGES)
        )
        return [
            LcLocator(
                shared,
                [OffsetForests(descriptor, forests[i : i + n], shared.max_offset) for i in range(0, len(forests), n)],
                ShapeSpace.fit(mean, aligned[fold.among(specimens.images)], shared.shape_variance),
                specimens.radius,
            )
            for fold, forests in zip(training_set.folds, training_set.grow(tasks, len(_STAGES) * n), strict=True)
        ]

    @classmethod
    def _locator_from_arrays(cls, parameters: Sequence[Parameters], seed: int, arrays: Arrays) -> LcLocator:
        shared, n = _with_haar(parameters[0]), len(parameters)
        stages = [OffsetForests.from_arrays(shared, n, part(f"stage{i}", arrays)) for i in range(len(_STAGES))]
        radius = float(checked(arrays, "radius", (), 1e-3, 1e6))
        return LcLocator(shared, stages, ShapeSpace.from_arrays(part("shapes", arrays), n), radius)


def _with_haar(parameters: Parameters) -> Parameters:
    return parameters.model_copy(update={"descriptor": "haar", "resolutions": 1, "first_resolution": 0})


def vote_maps(votes: Array, width: int, height: int, blur: float) -> FloatArray:
    """Count (n_maps, n_votes) complex votes on (n_maps, height, width) maps, and blur them."""
    cells = np.rint(votes)
    flat = (np.arange(len(votes))[:, None] * height + cells.imag) * width + cells.real
    on_map = lie_on(cells, complex(width, height))
    counts = np.bincount(flat[on_map].astype(np.int64), minlength=len(votes) * height * width)
    return gaussian_filter(counts.reshape(-1, height, width).astype(np.float32), (0, blur, blur), mode="constant")
