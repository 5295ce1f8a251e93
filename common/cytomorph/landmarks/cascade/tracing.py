"""Move a curve's points across it, onto the edge that people traced.

The other stages take a semilandmark for a landmark, and spend most of their splits on where it lies along the curve.
These forests see patches that are turned along the curve, and vote for the nearest place on its tangent. The chords
between traced points would not do: they cut each bend, and a line through points on them would cut it twice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray
from cytomorph.errors import ModelError
from cytomorph.landmarks.cascade import patch
from cytomorph.landmarks.cascade.channels import make_channels
from cytomorph.landmarks.cascade.growing import grow_edge_stage, updated_stage
from cytomorph.landmarks.cascade.settings import FOLDS, CascadeSettings, VoterSettings
from cytomorph.landmarks.cascade.specimens import TrainingSpecimens
from cytomorph.landmarks.cascade.stage import Stage
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.curves import CurveIndex, arc_shares, find_curves, sliders, tangents
from cytomorph.shapes.pose import Pose, as_complex, as_pairs
from cytomorph.storage import Arrays, checked, nested, part

_RESOLUTION = 400
# In radii: an end this near to a landmark in the mean shape lies on it, and the other stages miss by about this much.
_ANCHORED, _EXPECTED_MISS = 0.025, 0.02
# Points are taken for evenly resampled if their places along the curve vary by less than this share of a step.
_STEADY = 0.05
# In patch pixels: how far along the curve votes count.
_VOTE_WIDTH = 2.0
_SHARPNESS = 6
_MOST_STEPS, _LONGEST_STEP = 5, 0.05
# A point is a stray if its kink exceeds this many radii, and this many times the usual one on top.
_LEAST_KINK, _KINK_DEVIATIONS = 0.03, 3
# A bend's variance has this many shapes' worth of a prior, whose deviation is this share of the neighbours' distance.
_PRIOR_SHAPES, _PRIOR_BEND = 3, 0.02


@dataclass(frozen=True)
class Tracer:
    """The last stage for curves: forests that vote across the edge, and what is known of its bends.

    Attributes
    ----------
    stage
        A forest for each point of each curve in turn.
    anchors : (n_landmarks,) array
        For a curve's end that lies on another point, that point's index. For all others, their own.
    shares : (n_landmarks,) array
        How far along its curve each point lies, if that is the same on every specimen, and otherwise -1.
    bends, bend_variances : (n_landmarks,) arrays
        How far each point lies from the line through its neighbours, in radii.
    mean : (n_landmarks,) complex array
    kink_limits : (n_landmarks,) array
        By how much a point's departure from the mean may differ from its neighbours', in radii.
    """

    curves: Sequence[CurveIndex]
    stage: Stage
    anchors: IntArray
    shares: FloatArray
    bends: FloatArray
    bend_variances: FloatArray
    mean: Array
    kink_limits: FloatArray

    @classmethod
    def fit(
        cls,
        specimens: TrainingSpecimens,
        names: Sequence[str],
        settings: CascadeSettings,
        seed: int,
        n_jobs: int | None,
        progress: Callable[[float], None],
    ) -> Self | None:
        """Learn the curves among these landmarks, if there are any."""
        curves, mean = find_curves(names), specimens.alignment.mean
        if not curves:
            return None
        aligned, points, directions = _edges(specimens, curves)
        stage = grow_edge_stage(specimens, _settings(settings), points, directions, seed, n_jobs, progress)
        shares = np.full(len(mean), -1.0)
        for curve in curves:
            shares[curve.indices] = _steady_shares(aligned[~specimens.pseudo_labelled][:, curve.indices], curve.closed)
        triples, limits = sliders(curves), np.full(len(mean), _LEAST_KINK)
        limits[triples[:, 1]] += _KINK_DEVIATIONS * np.sqrt(
            np.mean(np.abs(_kinks(_filled(aligned, mean) - mean, triples)) ** 2, axis=0)
        )
        return cls(
            curves, stage, _anchors(mean, curves), shares, *_bend_statistics(aligned, mean, curves), mean, limits
        )

    def updated(
        self, specimens: TrainingSpecimens, shares: FloatArray, rng: np.random.Generator, n_jobs: int | None
    ) -> Self:
        """Let further specimens have each landmark's share of the trees."""
        _, points, directions = _edges(specimens, self.curves)
        shares = np.hstack([shares[curve.indices] for curve in self.curves])
        return replace(self, stage=updated_stage(self.stage, specimens, points, shares, rng, n_jobs, directions))

    def out_of_bag(self, fold: int) -> Self:
        """Keep only the trees that never saw this fold."""
        return self if fold == FOLDS else replace(self, stage=self.stage.out_of_bag(fold))

    def improved(self, prediction: Prediction, pyramid: Pyramid, pose: Pose) -> Prediction:
        """Trace a prediction's curves. An end that lies on a landmark takes its ratings too."""
        absent, far_corner = prediction.absent.copy(), [pyramid.width - 1, pyramid.height - 1]
        is_clipped = ((prediction.points == 0) | (prediction.points == far_corner)).any(axis=1)
        for _, at, closed in self.curves:
            # Weak votes on one point say little where its neighbours show that the curve is there.
            absent[at] &= is_clipped[at] | (np.convolve(absent[at], [1, 1, 1], "same") > 1)
            # The point next to a missing end has nothing to take its direction from.
            absent[at[[1, -2]]] |= absent[self.anchors[at[[0, -1]]]] & (not closed)
        points = as_pairs(self._ignoring(absent[self.anchors]).trace(pyramid, pose, as_complex(prediction.points)))
        return replace(
            prediction,
            points=points.clip(0, far_corner),
            confidence=prediction.confidence[self.anchors],
            radius=prediction.radius[self.anchors],
            absent=absent[self.anchors],
        )

    def _ignoring(self, absent: BoolArray) -> Self:
        """Keep the points that are only a guess from moving the others."""
        shares, is_beside, triples = self.shares.copy(), np.zeros_like(absent), sliders(self.curves)
        for _, at, _ in self.curves:
            shares[at] = -1 if absent[at].any() else shares[at]
        is_beside[triples[:, 1]] = absent[triples].any(axis=1)
        variances, limits = (np.where(is_beside, np.inf, own) for own in (self.bend_variances, self.kink_limits))
        return replace(self, shares=shares, bend_variances=variances, kink_limits=limits)

    def trace(self, pyramid: Pyramid, pose: Pose, points: Array) -> Array:
        """Improve the curves among the complex points of a specimen in this pose."""
        shape = self._without_strays(pose.inverse(points)[self.anchors])
        at = np.concatenate([curve.indices for curve in self.curves])
        is_tied = self.anchors != np.arange(len(shape))
        # Points slide to their usual spacing in short steps, after each of which they are still in sight of the edge.
        for _ in range(_MOST_STEPS):
            directions, slides = self._slides(shape)
            shape = shape + directions * slides.clip(-_LONGEST_STEP, _LONGEST_STEP)
            offsets, precisions = np.zeros(len(shape)), np.full(len(shape), 1e12)
            offsets[at], precisions[at] = self._offsets(pyramid, pose, shape[at], directions[at])
            offsets[is_tied], precisions[is_tied] = 0, 1e12
            shape = (shape + 1j * directions * self._smoothed(shape, directions, offsets, precisions))[self.anchors]
            if np.abs(slides).max() <= _LONGEST_STEP / 2:
                break
        return pose.apply(shape)

    def _slides(self, shape: Array) -> tuple[Array, FloatArray]:
        """Give each point's direction along its curve, and how far that way its usual place lies."""
        directions, slides = np.zeros_like(shape), np.zeros(len(shape))
        for _, at, closed in self.curves:
            directions[at] = tangents(shape[at], closed=closed)
            if self.shares[at[0]] >= 0:
                length = np.abs(shape[at] - np.roll(shape[at], 1))[0 if closed else 1 :].sum()
                slides[at] = length * (self.shares[at] - arc_shares(shape[at], closed=closed))
        return np.where(directions == 0, 1, directions), slides

    def _without_strays(self, shape: Array) -> Array:
        """Bring back between its neighbours a point that has jumped further than the votes here could see."""
        triples = sliders(self.curves)
        for _ in range(len(triples) // 2):
            kinks = _kinks(shape - self.mean, triples)
            excess = np.abs(kinks) / self.kink_limits[triples[:, 1]]
            if excess.max() < 1:
                break
            shape[triples[excess.argmax(), 1]] -= kinks[excess.argmax()]
        return shape

    def _offsets(self, pyramid: Pyramid, pose: Pose, shape: Array, directions: Array) -> tuple[FloatArray, FloatArray]:
        """Give how far across the curve each point's votes lie, in radii, and the precision of that."""
        steps = directions / self.stage.settings.resolution
        patches = pyramid.cut(pose.apply(shape), pose.turn(steps), pose.turn(1j * steps), patch.SHAPE)
        tallies = self.stage.tallies(make_channels(patches, unsigned=False))
        pixels = np.arange(tallies.shape[1]) - tallies.shape[1] // 2
        votes, places = tallies @ np.exp(-((pixels / _VOTE_WIDTH) ** 2) / 2), pixels / self.stage.settings.resolution
        weights = (votes / (votes.max(axis=1, keepdims=True) + 1e-20) + 1e-3) ** _SHARPNESS
        weights *= np.exp(-((places / _EXPECTED_MISS) ** 2) / 2)
        weights /= weights.sum(axis=1, keepdims=True)
        offsets = weights @ places
        return offsets, 1 / (weights @ places**2 - offsets**2 + 1e-8)

    def _smoothed(self, shape: Array, directions: Array, offsets: FloatArray, precisions: FloatArray) -> FloatArray:
        """Weigh the offsets against bending the curve more, or less, than people's curves bend."""
        triples = sliders(self.curves)
        bends, along, chords = _bends(shape, triples)
        levers = np.column_stack([along - 1, np.ones(len(along)), -along])
        effects = np.zeros((len(triples), len(shape)))
        np.put_along_axis(effects, triples, levers * (directions[triples] * chords.conj()[:, None]).real, axis=1)
        weighted = effects.T / self.bend_variances[triples[:, 1]]
        pulls = precisions * offsets + weighted @ (self.bends[triples[:, 1]] - bends)
        return np.linalg.solve(np.diag(precisions) + weighted @ effects, pulls)

    def to_arrays(self) -> dict[str, Array]:
        """Give the arrays that are stored."""
        own = {name: getattr(self, name) for name in ("anchors", "shares", "bends", "bend_variances", "kink_limits")}
        return own | {"mean": as_pairs(self.mean)} | nested("stage", self.stage.to_arrays())

    @classmethod
    def from_arrays(cls, settings: VoterSettings, arrays: Arrays, names: Sequence[str], depth: int) -> Self:
        """Rebuild it from stored arrays, or raise ModelError."""
        curves, shape = find_curves(names), (len(names),)
        if not curves:
            raise ModelError("it traces curves, but names none")
        return cls(
            curves,
            Stage.from_arrays(settings, part("stage", arrays), sum(len(curve.indices) for curve in curves), depth),
            checked(arrays, "anchors", shape, 0, len(names) - 1).astype(int),
            checked(arrays, "shares", shape, -1, 1),
            checked(arrays, "bends", shape, -100, 100),
            checked(arrays, "bend_variances", shape, 1e-12, 1e4),
            as_complex(checked(arrays, "mean", (*shape, 2), -100, 100)),
            checked(arrays, "kink_limits", shape, 1e-6, 1e4),
        )


def _settings(cascade: CascadeSettings) -> VoterSettings:
    finest = cascade.stages[-1]
    sizes = {"patches": max(finest.patches // 2, 16), "samples": max(finest.samples // 2, 100), "voter_spacing": 2}
    return finest.model_copy(update=sizes | {"resolution": _RESOLUTION, "jitter": 0.08, "corrected": False, "parts": 1})


def _edges(specimens: TrainingSpecimens, curves: Sequence[CurveIndex]) -> tuple[Array, Array, Array]:
    """Give the shapes in the mean's frame, and in the images the points of each curve in turn and their tangents."""
    mean, poses, _ = specimens.alignment
    aligned = np.array([pose.inverse(shape) for pose, shape in zip(poses, specimens.shapes, strict=True)])
    # A neighbour that nobody marked still gives a direction.
    filled = np.array([pose.apply(shape) for pose, shape in zip(poses, _filled(aligned, mean), strict=True)])
    points = np.hstack([specimens.shapes[:, curve.indices] for curve in curves])
    return aligned, points, np.hstack([tangents(filled[:, at], closed=closed) for _, at, closed in curves])


def _filled(aligned: Array, mean: Array) -> Array:
    return np.where(np.isnan(aligned), mean, aligned)


def _anchors(mean: Array, curves: Sequence[CurveIndex]) -> IntArray:
    """Tie each end to a landmark in its place, or else to the end of an earlier curve there."""
    anchors = np.arange(len(mean))
    fixed = np.setdiff1d(anchors, np.concatenate([curve.indices for curve in curves])).tolist()
    for _, at, closed in curves:
        ends = at[:1].tolist() if closed else at[[0, -1]].tolist()
        for end in ends:
            if len(distances := np.abs(mean[fixed] - mean[end])) and distances.min() < _ANCHORED:
                anchors[end] = fixed[distances.argmin()]
        fixed += [end for end in ends if anchors[end] == end]
    return anchors


def _steady_shares(lines: Array, closed: bool) -> FloatArray | float:
    shares = np.array([arc_shares(line, closed=closed) for line in lines if not np.isnan(line).any()])
    if len(shares) == 0:
        return -1
    # One curve cannot show what is steady, except by being even.
    usual = shares.mean(axis=0) if len(shares) > 2 else np.linspace(0, 1, lines.shape[1], endpoint=not closed)
    return usual if np.median(np.abs(shares - usual)) * lines.shape[1] < _STEADY else -1


def _kinks(departures: Array, triples: IntArray) -> Array:
    before, middle, after = (departures[..., column] for column in triples.T)
    return middle - (before + after) / 2


def _bends(shapes: Array, triples: IntArray) -> tuple[FloatArray, FloatArray, Array]:
    """Give how far each middle point lies across and along the chord between its neighbours, and that direction."""
    before, middle, after = (shapes[..., column] for column in triples.T)
    lengths = np.abs(after - before) + 1e-9
    chords = (after - before) * (1 / lengths)
    places = (middle - before) * chords.conj()
    return places.imag, (places.real / lengths).clip(0, 1), chords


def _bend_statistics(aligned: Array, mean: Array, curves: Sequence[CurveIndex]) -> tuple[FloatArray, FloatArray]:
    triples = sliders(curves)
    observed = _bends(aligned, triples)[0]
    counts = np.count_nonzero(~np.isnan(observed), axis=0)
    usual = np.where(counts, np.nansum(observed, axis=0) / counts.clip(1), _bends(mean, triples)[0])
    prior = (_PRIOR_BEND * np.abs(mean[triples[:, 2]] - mean[triples[:, 0]])) ** 2 + 1e-8
    bends, variances = np.zeros(len(mean)), np.ones(len(mean))
    bends[triples[:, 1]] = usual
    scatter = np.nansum((observed - usual) ** 2, axis=0) + _PRIOR_SHAPES * prior
    variances[triples[:, 1]] = scatter / ((counts - 1).clip(0) + _PRIOR_SHAPES)
    return bends, variances
