"""Pre-filtered Hough forests with discrete optimisation (Donner, Menze, Bischof and Langs 2013)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, Self

import cv2
import numpy as np

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.errors import ModelError
from cytomorph.forest.trees import Forest
from cytomorph.landmarks.parameters import Parameters
from cytomorph.landmarks.published.confidence import Localisation
from cytomorph.landmarks.published.descriptors import Descriptor
from cytomorph.landmarks.published.estimator import PublishedDetector
from cytomorph.landmarks.published.offsets import AlignedShapes, OffsetForests, augment_poses, offset_tasks, whole_image
from cytomorph.landmarks.published.training import ForestSamples, ForestTask, TrainingSet, disc
from cytomorph.landmarks.published.windows import Windows
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose
from cytomorph.storage import Arrays, checked, nested, part

# Distances follow Student's t, so that one odd specimen or lost landmark cannot overrule the rest.
_DEGREES_OF_FREEDOM = 4
# Each spread is drawn, with the weight of two specimens, towards this share of the specimen's radius.
_USUAL_SPREAD, _PRIOR_SPECIMENS = 0.05, 2
_ROUNDS, _DAMPING = 30, 0.5

# The classifier's frame is this much coarser than the regressors', and its classes are discs of this radius.
_COARSER, _CLASS_RADIUS = 4, 2.0
_MAX_CLASSIFIER_SAMPLES = 120_000
# The regressors move the pixels that have this share of a landmark's highest probability, up to a number.
_KEPT_PROBABILITY, _KEPT_PIXELS = 0.25, 100
# Moved pixels within this many of the regressors' pixels of one another support the same candidate.
_CANDIDATE_SPREAD = 2.5


@dataclass(frozen=True)
class DistanceField:
    """A Markov random field over the distances between landmarks, which chooses one candidate for each.

    Attributes
    ----------
    edges : (n_edges, 2) array
    means, spreads : (n_edges,) arrays
        Of each edge's length, in pixels.
    """

    edges: IntArray
    means: FloatArray
    spreads: FloatArray

    @classmethod
    def fit(cls, shapes: Array, radius: float, n_neighbours: int) -> Self:
        """Tie each landmark to those whose distance from it varies least over (n_shapes, n_landmarks) shapes."""
        lengths = np.abs(shapes[:, :, None] - shapes[:, None])
        counts = np.count_nonzero(~np.isnan(lengths), axis=0)
        means = np.nansum(lengths, axis=0) / counts.clip(1, None)
        squares = np.nansum((lengths - means) ** 2, axis=0) + _PRIOR_SPECIMENS * (_USUAL_SPREAD * radius) ** 2
        # A pair that no image shows together gets a spread so wide that it ties nothing.
        spreads = np.where(counts > 0, np.sqrt(squares / (counts + _PRIOR_SPECIMENS)), 100 * radius)
        np.fill_diagonal(spreads, np.inf)
        nearest = np.argsort(spreads, axis=1, kind="stable")[:, : min(n_neighbours, len(spreads) - 1)]
        pairs = np.column_stack([np.repeat(np.arange(len(nearest)), nearest.shape[1]), nearest.ravel()])
        edges = np.unique(np.sort(pairs, axis=1), axis=0)
        return cls(edges, means[tuple(edges.T)], spreads[tuple(edges.T)])

    def edge_costs(self, candidates: Array) -> FloatArray:
        """Give (n_edges, n, n) costs for (n_landmarks, n) complex candidates."""
        lengths = np.abs(candidates[self.edges[:, 0], :, None] - candidates[self.edges[:, 1], None, :])
        surprises = (lengths - self.means[:, None, None]) / self.spreads[:, None, None]
        return (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(surprises**2 / _DEGREES_OF_FREEDOM)

    def choose(self, candidates: Array, costs: FloatArray) -> IntArray:
        """Choose among candidates with these costs of their own by belief propagation, which is exact without loops."""
        forward = self.edge_costs(candidates)
        pair_costs = np.concatenate([forward, forward.transpose(0, 2, 1)])
        senders, receivers = np.concatenate([self.edges, self.edges[:, ::-1]]).T
        messages, beliefs = np.zeros((len(senders), costs.shape[1])), costs
        for _ in range(_ROUNDS):
            without_reply = beliefs[senders] - np.roll(messages, len(self.edges), axis=0)
            sent = (without_reply[:, :, None] + pair_costs).min(axis=1)
            messages = _DAMPING * messages + (1 - _DAMPING) * (sent - sent.min(axis=1, keepdims=True))
            beliefs = costs.copy()
            np.add.at(beliefs, receivers, messages)
        return beliefs.argmin(axis=1)

    def to_arrays(self) -> dict[str, Array]:
        """Give the stored form."""
        return dict(vars(self))

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_landmarks: int) -> Self:
        """Undo `to_arrays`, or raise a ModelError."""
        edges = checked(arrays, "edges", (None, 2), 0, n_landmarks - 1).astype(np.int64)
        means, spreads = checked(arrays, "means", (len(edges),), 0), checked(arrays, "spreads", (len(edges),), 1e-9)
        return cls(edges, means.astype(float), spreads.astype(float))


@dataclass(frozen=True)
class DmblLocator:
    """A fitted DMBL model.

    Attributes
    ----------
    classifier
        Its leaves hold a landmark's number, or one more than the last for the background.
    radius
        That of a typical specimen, in pixels.
    """

    parameters: Parameters
    classifier: Forest
    regressors: OffsetForests
    field: DistanceField
    radius: float

    def locate(self, pyramid: Pyramid) -> Localisation:
        """Classify every pixel, move the likely ones into candidates, and choose among those."""
        step = _COARSER * self.radius / self.parameters.frame_radius
        coarse, width, height, pixels = whole_image(pyramid, step)
        maps = self._probability_maps(pyramid, coarse, pixels, (height, width))
        kept = [_likeliest(probabilities) for probabilities in maps]
        fine, places = Pose(coarse.factor / _COARSER, 0j), [_COARSER * pixels[own] for own in kept]
        for _ in range(self.parameters.refinements):
            places = [votes.mean(axis=0) for votes in self.regressors.point(pyramid, fine, list(map(np.rint, places)))]
        found = [
            gather_candidates(moved, probabilities[own], self.parameters.candidates)
            for moved, probabilities, own in zip(places, maps, kept, strict=True)
        ]
        candidates, supports = (np.array(column) for column in zip(*found, strict=True))
        candidates = fine.apply(candidates)
        chosen = np.arange(len(maps)), self.field.choose(candidates, -np.log(supports + 1e-6))
        return Localisation(candidates[chosen], np.log(0.02 + supports[chosen] / len(disc(_CLASS_RADIUS))))

    def _probability_maps(self, pyramid: Pyramid, frame: Pose, pixels: Array, shape: tuple[int, int]) -> FloatArray:
        """Give each landmark's share of the trees at every pixel, smoothed, as an (n_landmarks, n_pixels) array."""
        windows = Windows(self.regressors.descriptor, [pixels])
        leaves = self.classifier.apply(windows.read(pyramid, frame), windows.samples, windows.features)
        maps = np.zeros((len(self.regressors.forests) + 1, len(pixels)), np.float32)
        for classes in self.classifier.leaves[:, 0].take(leaves):
            maps[classes, windows.samples] += 1 / len(leaves)
        return np.array([cv2.blur(own.reshape(shape), (3, 3)).ravel() for own in maps[:-1]])

    def to_arrays(self) -> dict[str, Array]:
        """Give the stored form."""
        return {
            "radius": np.array(self.radius),
            **nested("classifier", self.classifier.to_arrays(whole_valued=True)),
            **nested("regressors", self.regressors.to_arrays()),
            **nested("field", self.field.to_arrays()),
        }


class Dmbl(PublishedDetector):
    """Classify every pixel, move the likely ones by offset regressors, and choose among them by their distances.

    See `PublishedDetector` for the arguments.
    """

    method: ClassVar[str] = "dmbl"

    @classmethod
    def fit_locators(cls, training_set: TrainingSet, parameters: Sequence[Parameters]) -> list[DmblLocator]:
        """Fit a classifier, offset regressors and a distance field for each fold."""
        shared, specimens = _with_gaussian_sub(parameters[0]), AlignedShapes.of(training_set, cls.method)
        descriptor, poses = Descriptor.draw(shared, training_set.rng(0)), specimens.unaligned_poses()
        tasks = chain(
            [_classifier_task(training_set, specimens, descriptor, shared)],
            offset_tasks(training_set, specimens, poses, shared.frame_radius, descriptor, shared, training_set.rng(2)),
        )
        shapes = training_set.shapes[specimens.images]
        return [
            DmblLocator(
                shared,
                classifier,
                OffsetForests(descriptor, regressors, shared.max_offset),
                DistanceField.fit(shapes[fold.among(specimens.images)], specimens.radius, shared.neighbours),
                specimens.radius,
            )
            for fold, (classifier, *regressors) in zip(
                training_set.folds, training_set.grow(tasks, 1 + len(parameters)), strict=True
            )
        ]

    @classmethod
    def _locator_from_arrays(cls, parameters: Sequence[Parameters], seed: int, arrays: Arrays) -> DmblLocator:
        shared, n = _with_gaussian_sub(parameters[0]), len(parameters)
        regressors = OffsetForests.from_arrays(shared, n, part("regressors", arrays))
        classifier = Forest.from_arrays(part("classifier", arrays), regressors.descriptor.n_features)
        if classifier.leaves.shape[1] != 1 or classifier.leaves.dtype != np.uint16 or classifier.leaves.max() > n:
            raise ModelError("its leaves are not classes")
        field = DistanceField.from_arrays(part("field", arrays), n)
        return DmblLocator(shared, classifier, regressors, field, float(checked(arrays, "radius", (), 1e-3, 1e6)))


def _with_gaussian_sub(parameters: Parameters) -> Parameters:
    return parameters.model_copy(update={"descriptor": "gaussian-sub", "resolutions": 1, "first_resolution": 0})


def _classifier_task(
    training_set: TrainingSet, specimens: AlignedShapes, descriptor: Descriptor, parameters: Parameters
) -> ForestTask:
    """Sample a disc around each landmark and pixels from all over the image, and label each by its nearest landmark."""
    rng, background = training_set.rng(1), training_set.shapes.shape[1]
    factors = (
        augment_poses(parameters, len(specimens.images), rng) * _COARSER * specimens.radius / parameters.frame_radius
    )
    images = np.repeat(specimens.images, 1 + parameters.rotations)
    pixels, labels = [], []
    for image, factor, size in zip(
        images, factors, training_set.pyramids.sizes(images, training_set.n_jobs), strict=True
    ):
        places = training_set.shapes[image] / factor
        near = (np.rint(places[~np.isnan(places)])[:, None] + disc(_CLASS_RADIUS)).ravel()
        x, y = rng.random((2, max(1, round(parameters.negatives * len(near)))))
        own = np.concatenate([near, np.rint((x * size.real + 1j * y * size.imag) / factor)])
        own = rng.permutation(own)[: max(1, _MAX_CLASSIFIER_SAMPLES // len(images))]
        distances = np.nan_to_num(np.abs(own[:, None] - places), nan=np.inf)
        pixels.append(own)
        labels.append(np.where(distances.min(axis=1) <= _CLASS_RADIUS + 0.75, distances.argmin(axis=1), background))
    poses = [Pose(factor, 0j) for factor in factors.tolist()]
    one_hot = np.eye(background + 1, dtype=np.float32)[np.concatenate(labels)]
    examples = ForestSamples(descriptor, images, poses, pixels, one_hot)
    return ForestTask(
        examples, parameters, lambda leaves: leaves[:, :-1].argmax(axis=1)[:, None].astype(np.uint16), rng
    )


def _likeliest(probabilities: FloatArray) -> Array:
    likely = np.flatnonzero(probabilities >= _KEPT_PROBABILITY * probabilities.max())
    return likely[np.argsort(-probabilities[likely], kind="stable")[:_KEPT_PIXELS]]


def gather_candidates(places: Array, probabilities: FloatArray, count: int) -> tuple[Array, FloatArray]:
    """Give the places where the most probability has gathered, and how much. Spare ones repeat with none."""
    near = np.abs(places[:, None] - places) <= _CANDIDATE_SPREAD
    left = probabilities.astype(float)
    candidates, supports = np.full(count, places[0]), np.zeros(count)
    for number in range(count):
        weights = left * near[np.argmax(near @ left)]
        if not weights.any():
            break
        supports[number] = weights.sum()
        candidates[number] = weights @ places / supports[number]
        left -= weights
    return candidates, supports
