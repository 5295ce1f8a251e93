"""Pre-filtered Hough forests with discrete optimisation (Donner, Menze, Bischof and Langs 2013)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar

import cv2
import numpy as np

from cytomorph.arrays import Array, FloatArray
from cytomorph.errors import ModelError
from cytomorph.forest.trees import Forest
from cytomorph.landmarks.parameters import Parameters
from cytomorph.landmarks.published.descriptors import Descriptor
from cytomorph.landmarks.published.estimator import PublishedDetector
from cytomorph.landmarks.published.field import DistanceField
from cytomorph.landmarks.published.judging import Located
from cytomorph.landmarks.published.lesson import Examples, Lesson, Task, disc
from cytomorph.landmarks.published.offsets import OffsetForests, Specimens, jitters, offset_tasks, whole_image
from cytomorph.landmarks.published.windows import Windows
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.landmarks.stored import Arrays, checked, nested, part
from cytomorph.shapes.pose import Pose

# The classifier's frame is this much coarser than the regressors', and its classes are discs of this radius.
_COARSER, _CLASS_RADIUS = 4, 2.0
_MAX_CLASSIFIER_SAMPLES = 120_000
# The regressors move the pixels that have this share of a landmark's highest probability, up to a number.
_KEPT_PROBABILITY, _KEPT_PIXELS = 0.25, 100
# Moved pixels within this many of the regressors' pixels of one another support the same candidate.
_CANDIDATE_SPREAD = 2.5


@dataclass(frozen=True)
class DmblLocator:
    """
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

    def locate(self, pyramid: Pyramid) -> Located:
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
        return Located(candidates[chosen], np.log(0.02 + supports[chosen] / len(disc(_CLASS_RADIUS))))

    def _probability_maps(self, pyramid: Pyramid, frame: Pose, pixels: Array, shape: tuple[int, int]) -> FloatArray:
        """Give each landmark's share of the trees at every pixel, smoothed, as an (n_landmarks, n_pixels) array."""
        windows = Windows(self.regressors.descriptor, [pixels])
        leaves = self.classifier.apply(windows.read(pyramid, frame), windows.samples, windows.features)
        maps = np.zeros((len(self.regressors.forests) + 1, len(pixels)), np.float32)
        for classes in self.classifier.leaves[:, 0].take(leaves):
            maps[classes, windows.samples] += 1 / len(leaves)
        return np.array([cv2.blur(own.reshape(shape), (3, 3)).ravel() for own in maps[:-1]])

    def to_arrays(self) -> dict[str, Array]:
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
    def learn(cls, lesson: Lesson, parameters: Sequence[Parameters]) -> list[DmblLocator]:
        shared, specimens = _with_gaussian_sub(parameters[0]), Specimens.of(lesson, cls.method)
        descriptor, poses = Descriptor.draw(shared, lesson.rng(0)), specimens.unaligned_poses()
        tasks = chain(
            [_classifier_task(lesson, specimens, descriptor, shared)],
            offset_tasks(lesson, specimens, poses, shared.frame_radius, descriptor, shared, lesson.rng(2)),
        )
        shapes = lesson.shapes[specimens.images]
        return [
            DmblLocator(
                shared,
                classifier,
                OffsetForests(descriptor, regressors, shared.max_offset),
                DistanceField.fit(shapes[share.among(specimens.images)], specimens.radius, shared.neighbours),
                specimens.radius,
            )
            for share, (classifier, *regressors) in zip(
                lesson.shares, lesson.grow(tasks, 1 + len(parameters)), strict=True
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


def _classifier_task(lesson: Lesson, specimens: Specimens, descriptor: Descriptor, parameters: Parameters) -> Task:
    """Sample a disc around each landmark and pixels from all over the image, and label each by its nearest landmark."""
    rng, background = lesson.rng(1), lesson.shapes.shape[1]
    factors = jitters(parameters, len(specimens.images), rng) * _COARSER * specimens.radius / parameters.frame_radius
    images = np.repeat(specimens.images, 1 + parameters.rotations)
    pixels, labels = [], []
    for image, factor, size in zip(images, factors, lesson.pyramids.sizes(images, lesson.n_jobs), strict=True):
        places = lesson.shapes[image] / factor
        near = (np.rint(places[~np.isnan(places)])[:, None] + disc(_CLASS_RADIUS)).ravel()
        x, y = rng.random((2, max(1, round(parameters.negatives * len(near)))))
        own = np.concatenate([near, np.rint((x * size.real + 1j * y * size.imag) / factor)])
        own = rng.permutation(own)[: max(1, _MAX_CLASSIFIER_SAMPLES // len(images))]
        distances = np.nan_to_num(np.abs(own[:, None] - places), nan=np.inf)
        pixels.append(own)
        labels.append(np.where(distances.min(axis=1) <= _CLASS_RADIUS + 0.75, distances.argmin(axis=1), background))
    poses = [Pose(factor, 0j) for factor in factors.tolist()]
    one_hot = np.eye(background + 1, dtype=np.float32)[np.concatenate(labels)]
    examples = Examples(descriptor, images, poses, pixels, one_hot)
    return Task(examples, parameters, lambda leaves: leaves[:, :-1].argmax(axis=1)[:, None].astype(np.uint16), rng)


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
