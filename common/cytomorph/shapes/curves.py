"""Curves as runs of semilandmarks, and their geometry. Points are complex numbers.

A semilandmark is a landmark called `curve_NAME_1`, `curve_NAME_2` and so on, or `outline_NAME_1` on a closed curve.
So whatever holds landmarks by name, be it a table, a model or a prediction, holds curves too.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray

LEAST_SEMILANDMARKS = 3

_SAMPLES_PER_POINT = 10
_SEMILANDMARK = re.compile(r"(curve|outline)_(.+)_([1-9][0-9]{0,5})", re.DOTALL)


class CurveIndex(NamedTuple):
    """Where a curve's points stand among the landmarks, from its start to its end."""

    name: str
    indices: IntArray
    closed: bool

    @property
    def label(self) -> str:
        """The kind and name of the curve, for people to read."""
        return f"{'outline' if self.closed else 'curve'} {self.name}"

    @property
    def sliding(self) -> IntArray:
        """The points whose place along the curve means nothing: all but an open curve's ends."""
        return self.indices if self.closed else self.indices[1:-1]


def semilandmark_names(curve: str, count: int, *, closed: bool = False) -> tuple[str, ...]:
    """Name the points of a curve."""
    return tuple(f"{'outline' if closed else 'curve'}_{curve}_{number}" for number in range(1, count + 1))


def find_curves(names: Sequence[str]) -> tuple[CurveIndex, ...]:
    """Find the curves among landmarks' names. Each has at least three points, numbered from 1 without a gap."""
    return _find_curves(tuple(names))


@lru_cache(16)
def _find_curves(names: tuple[str, ...]) -> tuple[CurveIndex, ...]:
    runs: dict[tuple[str, str], dict[int, int]] = {}
    for index, name in enumerate(names):
        if match := _SEMILANDMARK.fullmatch(name):
            runs.setdefault((match[1], match[2]), {})[int(match[3])] = index
    return tuple(
        CurveIndex(name, np.array([run[number] for number in sorted(run)]), kind == "outline")
        for (kind, name), run in runs.items()
        if LEAST_SEMILANDMARKS <= len(run) == max(run)
    )


def on_curves(names: Sequence[str]) -> BoolArray:
    """Tell which landmarks are points of a curve."""
    chosen = np.zeros(len(names), bool)
    for curve in find_curves(names):
        chosen[curve.indices] = True
    return chosen


def sliders(curves: Sequence[CurveIndex]) -> IntArray:
    """Give a row for each sliding point: the index of the point before it, its own, and that of the one after it."""
    rows = [np.empty((0, 3), int)]
    for _, indices, closed in curves:
        triples = np.column_stack([np.roll(indices, 1), indices, np.roll(indices, -1)])
        rows.append(triples if closed else triples[1:-1])
    return np.vstack(rows)


def arc_shares(line: Array, *, closed: bool) -> FloatArray:
    """Give the share of a line's length that lies before each of its points."""
    lengths = np.append(0, np.abs(np.diff(_path(line, closed))).cumsum())
    return lengths[: len(line)] / (lengths[-1] or 1)


def even_shares(count: int, *, closed: bool) -> FloatArray:
    """Give the `arc_shares` of equally spaced points."""
    return np.linspace(0, 1, count, endpoint=not closed)


def resample(line: Array, shares: FloatArray, *, closed: bool) -> Array:
    """Give the points at these shares of a line's length."""
    path = _path(line, closed)
    return np.interp(shares % 1 if closed else shares, arc_shares(path, closed=False), path)


def tangents(lines: Array, *, closed: bool) -> Array:
    """Give unit directions along (..., n_points) lines, each halfway between those of the point's two segments."""
    steps = _unit(np.roll(lines, -1, axis=-1) - lines)
    if not closed:
        steps[..., -1] = 0
    return _unit(steps + np.roll(steps, 1, axis=-1))


def nearest_on(line: Array, points: Array, *, closed: bool) -> Array:
    """Give the place on a line that is nearest to each point. NaN makes a gap in the line, which must have a point."""
    path = _path(line, closed)
    starts, steps = path, np.nan_to_num(np.append(np.diff(path), 0))
    along = ((points[:, None] - starts) * steps.conj()).real / (np.abs(steps) ** 2 + 1e-30)
    places = starts + along.clip(0, 1) * steps
    distances = np.nan_to_num(np.abs(places - points[:, None]), nan=np.inf)
    return places[np.arange(len(points)), distances.argmin(axis=1)]


def line_distance(first: Array, second: Array, *, closed: bool) -> float:
    """Give the mean distance from all along each line to the other. Neither can gain by cutting corners."""
    shares = even_shares(_SAMPLES_PER_POINT * max(len(first), len(second)), closed=closed)

    def one_way(line: Array, other: Array) -> float:
        samples = resample(line, shares, closed=closed)
        return float(np.abs(nearest_on(other, samples, closed=closed) - samples).mean())

    return (one_way(first, second) + one_way(second, first)) / 2


def slid_to(reference: Array, predicted: Array, curves: Sequence[CurveIndex]) -> Array:
    """Slide the semilandmarks of (n_shapes, n_landmarks) reference shapes along their curves, to the predicted ones.

    What is left between the two is the error across the curve.
    """
    slid = reference.copy()
    for curve in curves:
        for row, (own, other) in enumerate(zip(reference, predicted, strict=True)):
            known = curve.sliding[~np.isnan(own[curve.sliding] + other[curve.sliding])]
            if len(known):
                slid[row, known] = nearest_on(own[curve.indices], other[known], closed=curve.closed)
    return slid


def _path(line: Array, closed: bool) -> Array:
    return np.append(line, line[0]) if closed else line


def _unit(vectors: Array) -> Array:
    return np.nan_to_num(vectors) / (np.nan_to_num(np.abs(vectors)) + 1e-30)
