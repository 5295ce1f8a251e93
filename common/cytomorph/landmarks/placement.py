"""Notice points that were measured in another frame than their images': turned, mirrored or in other units.

Such points still form good shapes, so only the images can tell. A landmark looks alike from image to image where the
points are right.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from cytomorph.arrays import Array, FloatArray, Image
from cytomorph.landmarks.pyramid import Pyramid, to_bytes
from cytomorph.landmarks.upside_down import describe_places, likeness_to_others, specimen_poses
from cytomorph.shapes.pose import Pose, as_complex

MOST_IMAGES = 16
_LEAST_IMAGES, _LEAST_LANDMARKS = 5, 4
_MOST_LANDMARKS = 16
_LONGEST_SIDE = 1024
_SCALE_STEP, _LEAST_SCALE, _SCALE_RANGE = 1.03, 1.05, 3.0
# Points whose surroundings agree this well are on their landmarks.
_GOOD_LIKENESS = 0.45
# How far chance takes the best of many readings, for one point. It falls with the root of their number.
_CHANCE = 1.2


class Sample(NamedTuple):
    """A small grey copy of an image, with complex points in its pixels."""

    pyramid: Pyramid
    points: Array

    @classmethod
    def of(cls, image: Image, points: FloatArray) -> "Sample":
        step = -(-max(image.shape[:2]) // _LONGEST_SIDE)
        grey = to_bytes(image, colour=False)
        if 1 < step <= min(grey.shape):
            grey, points = cv2.resize(grey, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA), points / step
        return cls(Pyramid(grey, colour=False), as_complex(points[:: -(-len(points) // _MOST_LANDMARKS)]))


class Frame(NamedTuple):
    """Another reading of the points: `turn` and `scale` them, after mirroring them if so.

    A turned image keeps its top-left corner at the origin. Scaling is about the top-left or the bottom-left corner.
    """

    turn: complex = 1
    mirrored: bool = False
    scale: float = 1.0
    from_bottom: bool = False

    def pose(self, width: int, height: int) -> Pose:
        if self.scale != 1:
            return Pose(self.scale, 1j * height * (1 - self.scale) * self.from_bottom)
        size = complex(height - 1, width - 1) if self.turn.imag else complex(width - 1, height - 1)
        corner = complex(Pose(self.turn, 0j, self.mirrored).turn(np.array(size)))
        return Pose(self.turn, -complex(min(corner.real, 0), min(corner.imag, 0)), self.mirrored)


UPSIDE_DOWN = Frame(mirrored=True)


def spread_over(count: int, most: int = MOST_IMAGES) -> list[int]:
    """Choose a few of many images, evenly."""
    return np.unique(np.linspace(0, count - 1, most).astype(int)).tolist() if count else []


def likeness(samples: Sequence[Sample], references: Sequence[Sample]) -> FloatArray:
    """Correlate the surroundings of each sample's points with those of the references of all other images."""
    both = [*samples, *references]
    return likeness_to_others(*np.split(_looks(both, _poses(both), Frame()), 2))


def better_frame(samples: Sequence[Sample]) -> Frame | None:
    """Find a reading under which the points fit their images far better than as they are."""
    n_points = sum(int(np.isfinite(sample.points).sum()) for sample in samples)
    if len(samples) < _LEAST_IMAGES or len(samples[0].points) < _LEAST_LANDMARKS or not n_points:
        return None
    poses = _poses(samples)
    if (as_given := _agreement(samples, poses, Frame())) > _GOOD_LIKENESS:
        return None
    scores = {frame: _agreement(samples, poses, frame) for frame in _other_frames(samples)}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > max(2 * as_given, max(as_given, 0) + _CHANCE / n_points**0.5) else None


def _poses(samples: Sequence[Sample]) -> list[Pose | None]:
    points = np.array([sample.points for sample in samples])
    return specimen_poses(np.stack([points.real, points.imag], axis=-1))


def _other_frames(samples: Sequence[Sample]) -> Iterator[Frame]:
    yield from (
        Frame(turn, mirrored) for turn in (1, -1, 1j, -1j) for mirrored in (True, False) if mirrored or turn != 1
    )
    for from_bottom in (False, True):
        reach = max(_reach(sample, from_bottom) for sample in samples)
        scale = largest = 1 / max(reach, 1e-3)
        while scale > largest / _SCALE_RANGE:
            if not 1 / _LEAST_SCALE < scale < _LEAST_SCALE:
                yield Frame(scale=scale, from_bottom=from_bottom)
            scale /= _SCALE_STEP


def _reach(sample: Sample, from_bottom: bool) -> float:
    """How far the points go from a corner, as a share of the image."""
    points = sample.points[~np.isnan(sample.points)]
    x, y = points.real / sample.pyramid.width, points.imag / sample.pyramid.height
    return float(np.max([x, 1 - y if from_bottom else y], initial=0))


def _agreement(samples: Sequence[Sample], poses: Sequence[Pose | None], frame: Frame) -> float:
    looks = _looks(samples, poses, frame)
    return float(np.median(likeness_to_others(looks, looks)))


def _looks(samples: Sequence[Sample], poses: Sequence[Pose | None], frame: Frame) -> FloatArray:
    looks = []
    for (pyramid, points), pose in zip(samples, poses, strict=True):
        change = frame.pose(pyramid.width, pyramid.height)
        if pose is not None:
            pose = Pose(complex(change.turn(np.array(pose.factor))), 0j, pose.mirrored != change.mirrored)
        looks.append(describe_places(pyramid, change.apply(points), pose))
    return np.array(looks)
