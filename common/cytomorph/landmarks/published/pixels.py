"""The pixel classifier and pixel regressor of Vandaele et al. 2018."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.errors import ModelError, TrainingDataError
from cytomorph.forest.cheapest import cheapest_samples
from cytomorph.forest.trees import Forest
from cytomorph.landmarks.parameters import Parameters
from cytomorph.landmarks.published.confidence import Localisation
from cytomorph.landmarks.published.descriptors import Descriptor
from cytomorph.landmarks.published.estimator import PublishedDetector
from cytomorph.landmarks.published.training import ForestSamples, ForestTask, TrainingSet, augment_rotations, disc
from cytomorph.landmarks.published.windows import Windows
from cytomorph.landmarks.pyramid import Pyramid, lie_on
from cytomorph.shapes.pose import Pose, as_pairs
from cytomorph.storage import Arrays, checked, nested, part

# A fully grown regression tree has a leaf for every sample. Unless min_leaf is given, it gets about this many.
_REGRESSION_LEAVES = 3000
# A point's strength is read from this many pixels around it.
_NEIGHBOURS = 24
_LARGEST_IMAGE_SIDE = 2**20

_REDRAWS = 8
_MAX_SAMPLES = 50_000_000


@dataclass(frozen=True)
class PixelForest:
    """One landmark's model.

    Attributes
    ----------
    forest
        Its leaves are whole costs, and the best pixel has the lowest total.
    mean, spread
        The Gaussian of the landmark's training positions: a (2,) array, and a (2, 2) root of the covariance.
    """

    parameters: Parameters
    descriptor: Descriptor
    forest: Forest
    mean: FloatArray
    spread: FloatArray
    seed: int

    @cached_property
    def tried(self) -> tuple[Array, IntArray]:
        """Draw the pixels to try, the same on every image. Give each once, row by row, and how often it was drawn."""
        normal = np.random.default_rng(self.seed).standard_normal((self.parameters.pixels, 2))
        x, y = np.rint(self.mean + normal @ self.spread).clip(0, _LARGEST_IMAGE_SIDE - 1).astype(np.int64).T
        places, counts = np.unique(y * _LARGEST_IMAGE_SIDE + x, return_counts=True)
        return places % _LARGEST_IMAGE_SIDE + 1j * (places // _LARGEST_IMAGE_SIDE), counts

    @cached_property
    def _windows(self) -> Windows:
        return Windows(self.descriptor, [self.tried[0]])

    def locate(self, pyramid: Pyramid) -> tuple[complex, float]:
        """Give the median of the best pixels, and the mean cost around it as a share of the highest."""
        (pixels, counts), on_image = self.tried, pyramid.contains(self.tried[0])
        if not on_image.any():
            return complex(*self.mean), 1.0
        if on_image.mean() < 0.5:
            # On an image much smaller than those of training, most tiles would be empty.
            pixels, counts = pixels[on_image], counts[on_image]
            windows, samples = Windows(self.descriptor, [pixels]), np.arange(len(pixels))
        else:
            windows, samples = self._windows, np.flatnonzero(on_image)
        buffer = windows.read(pyramid)
        best = samples[cheapest_samples(self.forest, buffer, samples, windows.features)]
        point = complex(*np.median(np.repeat(as_pairs(pixels[best]), counts[best], axis=0), axis=0))
        nearest = np.argpartition(np.abs(pixels - point), min(_NEIGHBOURS, len(pixels) - 1))[:_NEIGHBOURS]
        costs = self.forest.leaves[self.forest.apply(buffer, nearest, windows.features)]
        return point, float(costs.mean()) / np.iinfo(costs.dtype).max

    def to_arrays(self) -> dict[str, Array]:
        """Give the stored form."""
        trees = self.forest.to_arrays(whole_valued=True)
        return {"mean": self.mean, "spread": self.spread, **self.descriptor.to_arrays(), **trees}

    @classmethod
    def from_arrays(cls, parameters: Parameters, seed: int, arrays: Arrays) -> Self:
        """Undo `to_arrays`, or raise a ModelError."""
        descriptor = Descriptor.from_arrays(parameters, arrays)
        forest = Forest.from_arrays(arrays, descriptor.n_features)
        if forest.leaves.shape[1] != 1 or forest.leaves.dtype not in (np.uint8, np.uint16):
            raise ModelError("its leaves are not costs")
        mean = checked(arrays, "mean", (2,), -_LARGEST_IMAGE_SIDE, _LARGEST_IMAGE_SIDE).astype(float)
        spread = checked(arrays, "spread", (2, 2), -_LARGEST_IMAGE_SIDE, _LARGEST_IMAGE_SIDE).astype(float)
        return cls(parameters, descriptor, forest, mean, spread, seed)


@dataclass(frozen=True)
class PixelLocator:
    """A fitted pixel classifier or regressor.

    `floor` is the share of the highest cost below which a lower one says little more about a point.
    """

    forests: Sequence[PixelForest]
    floor: float

    def locate(self, pyramid: Pyramid) -> Localisation:
        """Find each landmark by its own forest."""
        points, costs = zip(*(forest.locate(pyramid) for forest in self.forests), strict=True)
        return Localisation(np.array(points), -np.log(self.floor + np.array(costs)))

    def to_arrays(self) -> dict[str, Array]:
        """Give the stored form."""
        arrays: dict[str, Array] = {}
        for number, forest in enumerate(self.forests):
            arrays |= nested(f"landmark{number}", forest.to_arrays())
        return arrays


class _PixelDetector(PublishedDetector):
    _floor: ClassVar[float]
    _cost_type: ClassVar[type[np.unsignedinteger]]

    @staticmethod
    @abstractmethod
    def _costs(distances: FloatArray, is_example: Array, parameters: Parameters) -> FloatArray:
        """Give what the trees learn about each sample, from 0 for the best to 1 for the worst."""

    @staticmethod
    def _default_min_leaf(n_samples: int) -> int:
        return 1

    @classmethod
    def fit_locators(cls, training_set: TrainingSet, parameters: Sequence[Parameters]) -> list[PixelLocator]:
        rngs = [training_set.rng(landmark) for landmark in range(len(parameters))]
        descriptors = [Descriptor.draw(own, rng) for own, rng in zip(parameters, rngs, strict=True)]
        tasks = map(partial(cls._task, training_set), training_set.shapes.T, parameters, descriptors, rngs)
        locators = []
        for fold, forests in zip(training_set.folds, training_set.grow(tasks, len(parameters)), strict=True):
            models = []
            for places, own, descriptor, forest in zip(
                training_set.shapes.T, parameters, descriptors, forests, strict=True
            ):
                marked = np.flatnonzero(~np.isnan(places))
                mean, spread = _gaussian(as_pairs(places[marked[fold.among(marked)]]))
                models.append(PixelForest(own, descriptor, forest, mean, spread, training_set.seed))
            locators.append(PixelLocator(models, cls._floor))
        return locators

    @classmethod
    def _task(
        cls,
        training_set: TrainingSet,
        places: Array,
        parameters: Parameters,
        descriptor: Descriptor,
        rng: np.random.Generator,
    ) -> ForestTask:
        images = np.flatnonzero(~np.isnan(places) & np.any([fold.images for fold in training_set.folds], axis=0))
        images = images if len(images) else np.flatnonzero(~np.isnan(places))
        factors = augment_rotations(parameters, len(images), rng).ravel()
        images = np.repeat(images, 1 + parameters.rotations)
        sizes = training_set.pyramids.sizes(images, training_set.n_jobs)
        pixels, is_example = sample_pixels(places[images], factors, sizes, parameters, rng)
        costs = cls._costs(np.abs(pixels - (places[images] / factors)[:, None]), is_example, parameters)
        poses = [Pose(factor, 0j) for factor in factors.tolist()]
        min_leaf = parameters.min_leaf or cls._default_min_leaf(pixels.size)
        return ForestTask(
            ForestSamples(descriptor, images, poses, list(pixels), costs.reshape(-1, 1)),
            parameters.model_copy(update={"min_leaf": min_leaf}),
            lambda leaves: np.rint(leaves[:, :1].clip(0, 1) * np.iinfo(cls._cost_type).max).astype(cls._cost_type),
            rng,
        )

    @classmethod
    def _locator_from_arrays(cls, parameters: Sequence[Parameters], seed: int, arrays: Arrays) -> PixelLocator:
        forests = [
            PixelForest.from_arrays(own, seed, part(f"landmark{number}", arrays))
            for number, own in enumerate(parameters)
        ]
        return PixelLocator(forests, cls._floor)


class PixelClassifier(_PixelDetector):
    """Learn whether a pixel lies within R of a landmark, and take the median of the pixels with the most votes.

    See `PublishedDetector` for the arguments.
    """

    method: ClassVar[str] = "pixel-classifier"
    _floor, _cost_type = 0.3, np.uint8

    @staticmethod
    def _costs(distances: FloatArray, is_example: Array, parameters: Parameters) -> FloatArray:
        # With two classes, the variance of this one column ranks splits as the Gini index does.
        return np.broadcast_to(~is_example, distances.shape).astype(np.float32)


class PixelRegressor(_PixelDetector):
    """Learn a pixel's distance from a landmark, and take the median of the pixels that seem nearest.

    See `PublishedDetector` for the arguments.
    """

    method: ClassVar[str] = "pixel-regressor"
    _floor, _cost_type = 0.02, np.uint16

    @staticmethod
    def _costs(distances: FloatArray, is_example: Array, parameters: Parameters) -> FloatArray:
        return distances / parameters.max_radius

    @staticmethod
    def _default_min_leaf(n_samples: int) -> int:
        return max(1, n_samples // (2 * _REGRESSION_LEAVES))


def _gaussian(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Give the mean and a root of the covariance, to which a pixel is added so that it never is singular."""
    deviations = points - points.mean(axis=0)
    covariance = deviations.T @ deviations / max(1, len(points) - 1) + np.eye(2)
    return points.mean(axis=0), np.linalg.cholesky(covariance).T


def sample_pixels(
    places: Array, factors: Array, sizes: Array, parameters: Parameters, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Choose the training pixels of each view: a grid within R of the landmark, then P times as many within Rmax.

    Parameters
    ----------
    places, factors, sizes : (n_views,) complex arrays
        The landmark in the image, the turn that carries the view's frame onto the image, and the image's size.

    Returns
    -------
    pixels : (n_views, n) complex array
        In each view's frame.
    is_example : (n,) array
    """
    radius, max_radius = parameters.radius, parameters.max_radius
    if max_radius <= radius:
        raise TrainingDataError(f"max_radius is {max_radius:g}, but must exceed radius, {radius:g}.")
    wanted = len(places) * (1 + parameters.negatives) * np.pi * (radius / parameters.spacing) ** 2
    if wanted > _MAX_SAMPLES:
        raise TrainingDataError(
            f"one landmark would have {wanted / 1e6:.0f} million samples. Choose a larger spacing or a smaller radius."
        )
    near = disc(radius, parameters.spacing)
    far = np.zeros((len(places), max(1, round(parameters.negatives * len(near)))), complex)
    reaches = np.broadcast_to(np.clip(np.abs(sizes), radius, max_radius)[:, None], far.shape)
    unsettled = np.ones(far.shape, bool)
    for _ in range(_REDRAWS):
        distances = np.sqrt(rng.uniform(radius**2, reaches[unsettled] ** 2))
        far[unsettled] = distances * np.exp(2j * np.pi * rng.random(len(distances)))
        unsettled = ~lie_on(places[:, None] + far * factors[:, None], sizes[:, None])
    offsets = np.hstack([np.broadcast_to(near, (len(far), len(near))), far])
    pixels = np.rint(offsets) + np.rint(places / factors)[:, None]
    return pixels, np.arange(pixels.shape[1]) < len(near)
