"""Find every specimen in an image, and notice a second one where only one was asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.landmarks.cascade.placing import Estimate, Placer
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose, as_pairs

_LEAST_MATCH, _PLAIN_MATCH = 0.55, 0.75
# Of the best detection's template score.
_LEAST_SCORE, _PLAIN_SCORE = 0.5, 0.7
# As a natural logarithm. The first stage makes up for half of this step.
_SCALE_STEP = 0.35
# In pixels, and as a share of the image's diagonal: no specimen is sought below these radii, unless trained ones were.
_LEAST_RADIUS, _LEAST_SHARE = 16.0, 1 / 80
# The search of a scale ends after this many poses in a row have failed, and one more for this area in squared radii.
_FAILURES, _AREA_PER_FAILURE = 12, 40
_TRIES_PER_SPECIMEN = 5
# Two detections are of one specimen if they share this much of the smaller one's hull.
_OVERLAP = 0.4
# In radii: gives a hull to landmarks that lie on a line.
_PADDING = 0.2 * np.array([1, 1j, -1, -1j])
# An image is roomy if its specimen covers this many times less of it than a small training specimen did.
_ROOMY = 1.6
# A peak is worth a closer look if it has this share of the specimen's own height.
_RIVAL_PEAK, _RIVAL_LOOKS = 0.5, 4


class _Detection(NamedTuple):
    estimate: Estimate
    merit: float
    template_score: float
    hull: FloatArray


@dataclass
class _Search:
    """The detections so far, of which no two overlap. `tries` counts the poses that were tried on each."""

    placer: Placer
    pyramid: Pyramid
    detections: list[_Detection] = field(default_factory=list)
    tries: dict[complex, int] = field(default_factory=dict)

    def examine(self, radii: Sequence[float]) -> bool:
        """Try the likeliest poses of these sizes, and tell whether any was of a new specimen."""
        before = len(self.detections)
        area = self.pyramid.width * self.pyramid.height / min(radii) ** 2
        failures = 0
        for _, pose in self.placer.finder.scan(self.pyramid, radii, self.placer.framing.sides).hypotheses():
            holder = next((one for one in self.detections if _holds(one.hull, pose.centre)), None)
            if holder is None:
                failures = 0 if self._is_new(pose) else failures + 1
            elif self._may_be_better(pose, holder.estimate.pose):
                self._is_new(pose)
            if failures > _FAILURES + area / _AREA_PER_FAILURE:
                break
        return len(self.detections) > before

    def _may_be_better(self, pose: Pose, found: Pose) -> bool:
        """Tell whether to try another pose on a specimen that is already found.

        A specimen may at first have been taken back to front, or for its mirror image.
        """
        if pose.mirrored == found.mirrored and abs(np.log(pose.factor / found.factor)) < 2 * _SCALE_STEP:
            return False
        self.tries[found.centre] = self.tries.get(found.centre, 0) + 1
        return self.tries[found.centre] <= _TRIES_PER_SPECIMEN

    def _is_new(self, pose: Pose) -> bool:
        placer, pyramid = self.placer, self.pyramid
        (estimate,) = placer.settle(pyramid, [pose])
        if placer.match(estimate) < _LEAST_MATCH or not pyramid.contains(np.array(estimate.pose.centre)):
            return False
        template_score = placer.template.score(pyramid, estimate.pose)
        new = _Detection(
            estimate, placer.merit_among_several(estimate, template_score), template_score, _hull(estimate)
        )
        rivals = [index for index, one in enumerate(self.detections) if _overlap(one.hull, new.hull)]
        if all(self.detections[index].merit < new.merit for index in rivals):
            self.detections = [*(one for index, one in enumerate(self.detections) if index not in rivals), new]
        return not rivals


def find_specimens(placer: Placer, pyramid: Pyramid) -> list[Estimate]:
    """Search all poses at the trained sizes and above, and at ever smaller ones for as long as that finds more."""
    diagonal, smallest = np.hypot(pyramid.width, pyramid.height), float(np.exp(placer.framing.radii[0]))
    steps = np.arange(max(np.log(diagonal / 2 / smallest) // _SCALE_STEP, 0), -1, -1)
    search = _Search(placer, pyramid)
    search.examine((smallest * np.exp(_SCALE_STEP * steps)).tolist())
    radius, least = smallest * np.exp(-_SCALE_STEP), min(smallest / 2, max(_LEAST_RADIUS, _LEAST_SHARE * diagonal))
    while radius >= least and (search.examine([radius]) or not search.detections):
        radius *= np.exp(-_SCALE_STEP)
    best = max((one.template_score for one in search.detections), default=0.0)
    return [one.estimate for one in search.detections if one.template_score >= min(_LEAST_SCORE * best, best)]


def has_company(placer: Placer, pyramid: Pyramid, placed: Estimate, template_score: float) -> bool:
    """Tell whether the image plainly holds another specimen. An image with no room for one is not searched."""
    return any(
        placer.match(other) >= _PLAIN_MATCH
        and not _overlap(_hull(placed), _hull(other))
        and placer.template.score(pyramid, other.pose) >= _PLAIN_SCORE * template_score
        for other in _possible_company(placer, pyramid, placed)
    )


def _possible_company(placer: Placer, pyramid: Pyramid, placed: Estimate) -> Iterator[Estimate]:
    yield from placed.runners_up
    radius, area = abs(placed.pose.factor), pyramid.width * pyramid.height
    if radius**2 / area * _ROOMY > np.exp(2 * placer.framing.relative_radii[0]):
        return
    hypotheses = placer.finder.screen(pyramid, [radius], placer.framing.sides).hypotheses()
    hull, tried = _hull(placed), list[complex]()
    for strength, pose in hypotheses:
        if strength < _RIVAL_PEAK * hypotheses[0].strength or len(tried) == _RIVAL_LOOKS:
            return
        if not _holds(hull, pose.centre):
            tried.append(pose.centre)
            yield from placer.settle(pyramid, [pose])


def _hull(estimate: Estimate) -> FloatArray:
    padded = estimate.points[:, None] + estimate.pose.factor * _PADDING
    return np.asarray(cv2.convexHull(as_pairs(padded.ravel()).astype(np.float32)), np.float32)


def _holds(hull: FloatArray, place: complex) -> bool:
    return cv2.pointPolygonTest(hull, (place.real, place.imag), measureDist=False) > 0


def _overlap(hull: FloatArray, other: FloatArray) -> bool:
    return cv2.intersectConvexConvex(hull, other)[0] > _OVERLAP * min(cv2.contourArea(hull), cv2.contourArea(other))
