"""Notice points that were measured in another frame than their images': upside down, turned or in other units.

Such points still form good shapes, so only the images can tell: a landmark looks alike from image to image where the
points are right, and not where they are wrong.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from cytomorph.arrays import Array, FloatArray, Image
from cytomorph.landmarks.pyramid import Pyramid, to_bytes
from cytomorph.shapes.pose import Pose, as_complex
from cytomorph.shapes.procrustes import align_shapes

_SIDE, _RESOLUTION = 16, 50
_MOST_LANDMARKS = 100
_LEAST_SIMILARITY = 0.05
MOST_IMAGES = 16
_LEAST_IMAGES, _LEAST_LANDMARKS = 5, 4
_MOST_SAMPLED_LANDMARKS = 16
_LONGEST_SIDE = 1024
_SCALE_STEP, _LEAST_SCALE, _SCALE_RANGE = 1.03, 1.05, 3.0
# Points whose surroundings agree this well are on their landmarks.
_GOOD_SIMILARITY = 0.45
# How far chance takes the best of many readings, for one point. It falls with the root of their number.
_CHANCE = 1.2


class UpsideDown(NamedTuple):
    """The verdict on the y axis.

    `most` says that the file as a whole is upside down; `images` are those that are, either way.
    """

    most: bool
    images: list[int]


def specimen_poses(points: FloatArray) -> list[Pose | None]:
    """Give the pose of each of (n_images, n_landmarks, 2) points, or None where there is no telling."""
    shapes = as_complex(points)
    usable = [index for index, shape in enumerate(shapes) if len(np.unique(shape[~np.isnan(shape)])) > 1]
    marked = shapes[usable][:, ~np.isnan(shapes[usable]).all(axis=0)]
    poses = dict(zip(usable, align_shapes(marked).poses, strict=True)) if usable else {}
    return [poses.get(index) for index in range(len(shapes))]


def describe_both_ways(image: Image, points: FloatArray, pose: Pose | None) -> FloatArray:
    """Describe the image around each point, as given and with y turned: (2, n_landmarks, n_values), 0 for a gap.

    Of very many landmarks, an evenly spread choice is described: more would tell no more.
    """
    points = points[:: math.ceil(len(points) / _MOST_LANDMARKS)]
    if pose is None:
        return np.zeros((2, len(points), _SIDE**2), np.float32)
    pyramid, places = Pyramid(image, colour=False), as_complex(points)
    turned = np.conj(places) + 1j * (pyramid.height - 1), Pose(pose.factor.conjugate(), 0j, not pose.mirrored)
    return np.array([describe_places(pyramid, places, pose), describe_places(pyramid, *turned)])


def find_upside_down(descriptors: Sequence[FloatArray]) -> UpsideDown:
    """Judge from every image's `describe_both_ways`."""
    if len(descriptors) < _LEAST_IMAGES:
        return UpsideDown(False, [])
    both = np.array(descriptors)
    as_given, turned = similarity_to_others(both[:, 0], both[:, 0]), similarity_to_others(both[:, 1], both[:, 1])
    if np.median(turned) > 2 * max(float(np.median(as_given)), _LEAST_SIMILARITY / 2):
        wrong = turned > similarity_to_others(both[:, 0], both[:, 1])
        if wrong.mean() > 0.8:
            return UpsideDown(True, np.flatnonzero(wrong).tolist())
    usual, turned = float(np.quantile(as_given, 0.75)), similarity_to_others(both[:, 1], both[:, 0])
    wrong = (usual > 3 * _LEAST_SIMILARITY) & (turned > 0.5 * usual) & (as_given < 0.5 * turned)
    return UpsideDown(False, np.flatnonzero(wrong).tolist())


def describe_places(pyramid: Pyramid, places: Array, pose: Pose | None) -> FloatArray:
    """Describe the image around a specimen's complex points: (n_landmarks, n_values), 0 for a gap."""
    descriptors, marked = np.zeros((len(places), _SIDE**2), np.float32), ~np.isnan(places)
    if pose is not None and marked.any():
        axes = Pose(pose.factor / _RESOLUTION, 0j, pose.mirrored).axes()
        patches = pyramid.cut(places[marked], *axes, (_SIDE, _SIDE))[..., 0].astype(np.float32)
        # Smooth shading and flat background would look alike anywhere.
        details = np.array([patch - cv2.GaussianBlur(patch, (0, 0), 2) for patch in patches]).reshape(len(patches), -1)
        descriptors[marked] = details / (np.linalg.norm(details, axis=1, keepdims=True) + _SIDE)
    return descriptors


def similarity_to_others(descriptors: FloatArray, references: FloatArray) -> FloatArray:
    """Correlate each image's (n_landmarks, n_values) descriptors with the mean of the other images' references."""
    others = references.sum(axis=0) - references
    others /= np.linalg.norm(others, axis=2, keepdims=True) + 1e-6
    return (descriptors * others).sum(axis=(1, 2)) / np.maximum(np.count_nonzero(descriptors.any(axis=2), axis=1), 1)


class Sample(NamedTuple):
    """A small grey copy of an image, with complex points in its pixels."""

    pyramid: Pyramid
    points: Array

    @classmethod
    def of(cls, image: Image, points: FloatArray) -> "Sample":
        """Shrink an image and its points."""
        step = -(-max(image.shape[:2]) // _LONGEST_SIDE)
        grey = to_bytes(image, colour=False)
        if 1 < step <= min(grey.shape):
            grey, points = cv2.resize(grey, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA), points / step
        return cls(Pyramid(grey, colour=False), as_complex(points[:: -(-len(points) // _MOST_SAMPLED_LANDMARKS)]))


class CoordinateFrame(NamedTuple):
    """Another reading of the points: `turn` and `scale` them, after mirroring them if so.

    A turned image keeps its top-left corner at the origin. Scaling is about the top-left or the bottom-left corner.
    """

    turn: complex = 1
    mirrored: bool = False
    scale: float = 1.0
    from_bottom: bool = False

    def pose(self, width: int, height: int) -> Pose:
        """Give the transform from points in this frame to the pixels of an image of this size."""
        if self.scale != 1:
            return Pose(self.scale, 1j * height * (1 - self.scale) * self.from_bottom)
        size = complex(height - 1, width - 1) if self.turn.imag else complex(width - 1, height - 1)
        corner = complex(Pose(self.turn, 0j, self.mirrored).turn(np.array(size)))
        return Pose(self.turn, -complex(min(corner.real, 0), min(corner.imag, 0)), self.mirrored)


UPSIDE_DOWN = CoordinateFrame(mirrored=True)


def spread_over(count: int, most: int = MOST_IMAGES) -> list[int]:
    """Choose a few of many images, evenly."""
    return np.unique(np.linspace(0, count - 1, most).astype(int)).tolist() if count else []


def similarity(samples: Sequence[Sample], references: Sequence[Sample]) -> FloatArray:
    """Correlate the surroundings of each sample's points with those of the references of all other images."""
    both = [*samples, *references]
    return similarity_to_others(*np.split(_describe_samples(both, _poses(both), CoordinateFrame()), 2))


def better_frame(samples: Sequence[Sample]) -> CoordinateFrame | None:
    """Find a reading under which the points fit their images far better than as they are."""
    n_points = sum(int(np.isfinite(sample.points).sum()) for sample in samples)
    if len(samples) < _LEAST_IMAGES or len(samples[0].points) < _LEAST_LANDMARKS or not n_points:
        return None
    poses = _poses(samples)
    if (as_given := _agreement(samples, poses, CoordinateFrame())) > _GOOD_SIMILARITY:
        return None
    scores = {frame: _agreement(samples, poses, frame) for frame in _other_frames(samples)}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > max(2 * as_given, max(as_given, 0) + _CHANCE / n_points**0.5) else None


def _poses(samples: Sequence[Sample]) -> list[Pose | None]:
    points = np.array([sample.points for sample in samples])
    return specimen_poses(np.stack([points.real, points.imag], axis=-1))


def _other_frames(samples: Sequence[Sample]) -> Iterator[CoordinateFrame]:
    yield from (
        CoordinateFrame(turn, mirrored)
        for turn in (1, -1, 1j, -1j)
        for mirrored in (True, False)
        if mirrored or turn != 1
    )
    for from_bottom in (False, True):
        reach = max(_reach(sample, from_bottom) for sample in samples)
        scale = largest = 1 / max(reach, 1e-3)
        while scale > largest / _SCALE_RANGE:
            if not 1 / _LEAST_SCALE < scale < _LEAST_SCALE:
                yield CoordinateFrame(scale=scale, from_bottom=from_bottom)
            scale /= _SCALE_STEP


def _reach(sample: Sample, from_bottom: bool) -> float:
    """How far the points go from a corner, as a share of the image."""
    points = sample.points[~np.isnan(sample.points)]
    x, y = points.real / sample.pyramid.width, points.imag / sample.pyramid.height
    return float(np.max([x, 1 - y if from_bottom else y], initial=0))


def _agreement(samples: Sequence[Sample], poses: Sequence[Pose | None], frame: CoordinateFrame) -> float:
    descriptors = _describe_samples(samples, poses, frame)
    return float(np.median(similarity_to_others(descriptors, descriptors)))


def _describe_samples(samples: Sequence[Sample], poses: Sequence[Pose | None], frame: CoordinateFrame) -> FloatArray:
    descriptors = []
    for (pyramid, points), pose in zip(samples, poses, strict=True):
        change = frame.pose(pyramid.width, pyramid.height)
        if pose is not None:
            pose = Pose(complex(change.turn(np.array(pose.factor))), 0j, pose.mirrored != change.mirrored)
        descriptors.append(describe_places(pyramid, change.apply(points), pose))
    return np.array(descriptors)
