"""Several specimens on one image: their order, which is which, and which loose points belong to each.

Shapes are complex arrays with NaN for gaps.
"""

import heapq
from collections.abc import Collection, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray
from cytomorph.shapes.pose import Pose

# In radii: two sets of points that lie nearer than this are of one specimen.
SAME_SPECIMEN = 0.5
# In pixels: what stands in for the radius of a lone point.
_LEAST_RADIUS = 20.0
# In radii: how far a point may lie from where the template puts it.
_TOLERANCE = 0.35
# As a natural logarithm: how much larger or smaller than the template a specimen may be.
_SIZE_RANGE = 0.7
# No other template is tried once the scores add up to this share of the points.
_CLEAR = 0.9
_PAIRS, _TURNS, _SEEDS = 4, 2, 8


def radius_of(shape: Array) -> float:
    """Give the RMS distance of a shape's points from their centre."""
    return float(np.sqrt(np.nanmean(np.abs(shape - np.nanmean(shape)) ** 2))) or _LEAST_RADIUS


def distance_between(shape: Array, other: Array) -> float:
    """Give the median distance between the same landmarks of two shapes, in radii. Both must have a point."""
    distances, radius = np.abs(shape - other), max(radius_of(shape), radius_of(other))
    if np.isnan(distances).all():
        return float(np.abs(np.nanmean(shape) - np.nanmean(other))) / radius
    return float(np.nanmedian(distances)) / radius


def reading_order(shapes: Sequence[Array]) -> list[int]:
    """Order shapes by rows from the top, and each row from the left. A row is one radius deep."""
    centres = [complex(np.nanmean(shape)) for shape in shapes]
    depth = float(np.median([radius_of(shape) for shape in shapes])) if centres else 0.0
    rows: list[list[int]] = []
    for index in sorted(range(len(shapes)), key=lambda index: centres[index].imag):
        if not rows or centres[index].imag > np.mean([centres[other].imag for other in rows[-1]]) + depth:
            rows.append([])
        rows[-1].append(index)
    return [index for row in rows for index in sorted(row, key=lambda index: centres[index].real)]


def match_specimens(shapes: Sequence[Array], others: Sequence[Array]) -> dict[int, int]:
    """Give for each shape the other that is of the same specimen, if there is one. The nearest pairs go first."""
    pairs = sorted(
        (distance, index, other_index)
        for index, shape in enumerate(shapes)
        for other_index, other in enumerate(others)
        if _are_near(shape, other) and (distance := _distance_or_overlap(shape, other)) < SAME_SPECIMEN
    )
    matches: dict[int, int] = {}
    for _, index, other_index in pairs:
        if index not in matches and other_index not in matches.values():
            matches[index] = other_index
    return matches


def lie_apart(shapes: Sequence[Array]) -> bool:
    """Tell whether every shape is of another specimen."""
    return not any(match_specimens([shape], shapes[:index]) for index, shape in enumerate(shapes))


def number_specimens(shapes: Sequence[Array], earlier: Mapping[int, Array], taken: Collection[int] = ()) -> list[int]:
    """Give each shape the number of the earlier one in its place. The others get free numbers, in reading order."""
    known = list(earlier)
    numbers = {index: known[other] for index, other in match_specimens(shapes, list(earlier.values())).items()}
    free = (number for number in count(1) if number not in earlier and number not in taken)
    numbers |= {index: next(free) for index in reading_order(shapes) if index not in numbers}
    return [numbers[index] for index in range(len(shapes))]


def _are_near(shape: Array, other: Array) -> bool:
    """Tell whether two shapes lie near enough to be one specimen.

    A quick test, which spares most pairs on a full tray the exact one.
    """
    shape, other = shape[shape == shape], other[other == other]
    if not len(shape) or not len(other):
        return False
    reach = np.abs(shape - shape[0]).max() + np.abs(other - other[0]).max() + _LEAST_RADIUS
    return bool(abs(shape[0] - other[0]) < 2 * reach)


def _distance_or_overlap(shape: Array, other: Array) -> float:
    """Measure how far apart two shapes are, by their points or else by their centres.

    A specimen that was predicted back to front is still that specimen.
    """
    centres = np.abs(np.nanmean(shape) - np.nanmean(other)) / max(radius_of(shape), radius_of(other))
    return min(distance_between(shape, other), SAME_SPECIMEN / 2 + float(centres))


class Group(NamedTuple):
    """The indices of one specimen's points, where the template puts each landmark, and how well that fits."""

    members: IntArray
    expected: Array
    score: float


def group_by_shape(points: Array, landmarks: IntArray, n_landmarks: int, template: Array | None = None) -> list[Group]:
    """Find the specimens that have at least half of their landmarks among complex points.

    `landmarks` holds each point's landmark. `template` is one specimen's shape. Without it, the shape is sought among
    the points themselves: those placed in the same turn, and those nearest to each other, are tried.
    """
    slots = np.full((n_landmarks, np.bincount(landmarks).max()), -1)
    for landmark in range(n_landmarks):
        own = np.flatnonzero(landmarks == landmark)
        slots[landmark, : len(own)] = own
    table = np.where(slots < 0, np.nan, points[slots])
    templates = [*([] if template is None else [template]), *_possible_templates(table)]
    best: list[Group] = []
    for shape in templates:
        groups = _groups(table, slots, shape)
        # Stray points of a known shape's specimens may together look like a specimen of some other shape.
        if template is not None and shape is not template and len(groups) < 2:
            continue
        # Every template fits itself, so a later one must be clearly better, and most of all than the given one.
        lead = 1 if template is None else n_landmarks
        if not best or sum(one.score for one in groups) > sum(one.score for one in best) + lead:
            best = groups
        if len(best) > 1 and sum(one.score for one in best) > _CLEAR * len(points):
            break
    return _reassigned(best, table, slots)


def _reassigned(groups: list[Group], table: Array, slots: IntArray) -> list[Group]:
    """Deal each landmark's points out anew, since an early specimen may have taken a neighbour's."""
    from scipy.optimize import linear_sum_assignment

    members: list[list[int]] = [[] for _ in groups]
    tolerances = np.array([[_TOLERANCE * radius_of(one.expected)] for one in groups])
    for landmark, (places, indices) in enumerate(zip(table, slots, strict=True) if groups else ()):
        distances = np.abs(places - np.array([[one.expected[landmark]] for one in groups])) / tolerances
        costs = np.nan_to_num(distances, nan=1).clip(0, 1) ** 2
        for row, column in zip(*linear_sum_assignment(costs), strict=True):
            members[row] += [int(indices[column])] * bool(costs[row, column] < 1)
    return [group._replace(members=np.array(own)) for group, own in zip(groups, members, strict=True) if own]


def _possible_templates(table: Array) -> list[Array]:
    """List the sets of points that may be one specimen. The most compact come first."""
    rows, templates = np.arange(len(table)), list(table.T[:_TURNS])
    every = table[np.isfinite(table)]
    # A specimen at the rim of the crowd has fewest neighbours to be mixed up with.
    for side in np.exp(2j * np.pi * np.arange(_SEEDS) / _SEEDS):
        centre = every[(every * side).real.argmax()]
        for _ in range(3):
            nearest = table[rows, np.nan_to_num(np.abs(table - centre), nan=np.inf).argmin(axis=1)]
            centre = np.nanmean(nearest)
        if not any(np.array_equal(nearest, other, equal_nan=True) for other in templates):
            templates.append(nearest)
    counts = [np.isfinite(one).sum() for one in templates]
    return sorted((one for one, n in zip(templates, counts, strict=True) if 2 * n > max(counts)), key=radius_of)


def _groups(table: Array, slots: IntArray, template: Array) -> list[Group]:
    """Take the best fit, then the best among the points that are left, and so on."""
    expected, sizes = _hypotheses(table, template)
    least = max(min(3, len(table)), -(-int(np.isfinite(template).sum()) // 2), 2)
    tolerances, free = _TOLERANCE * radius_of(template) * sizes, np.isfinite(table)
    queue = [(-float(len(table)), index) for index in range(len(expected))]
    groups = []
    while queue:
        _, index = heapq.heappop(queue)
        columns, fits = _nearest(table, free, expected[index], tolerances[index])
        if len(rows := np.flatnonzero(fits)) < least:
            continue
        # Two points give only a rough pose.
        pose = Pose(1, 0j).refitted(expected[index, rows], table[rows, columns[rows]], fits[rows])
        columns, fits = _nearest(table, free, shape := pose.apply(expected[index]), tolerances[index])
        rows, score = np.flatnonzero(fits), float(fits.sum() - abs(np.log(sizes[index])))
        # Scores only fall as points are taken, so one that still leads the queue is the best.
        if queue and -queue[0][0] > score:
            heapq.heappush(queue, (-score, index))
            continue
        free[rows, columns[rows]] = False
        groups.append(Group(slots[rows, columns[rows]], shape, score))
    return groups


def _hypotheses(table: Array, template: Array) -> tuple[Array, FloatArray]:
    """Lay the template on pairs of points, from either side. Give the shapes, and their sizes over the template's."""
    usable = np.where(np.isfinite(table).any(axis=1), template, np.nan)
    spans = np.triu(np.nan_to_num(np.abs(usable - usable[:, None])))
    shapes, sizes = [np.empty((0, len(table)), complex)], [np.empty(0)]
    for _ in range(_PAIRS):
        if not spans.any():
            break
        first, second = np.unravel_index(spans.argmax(), spans.shape)
        # The next pair has other landmarks, in case one of these is missing.
        spans[[first, second]] = spans[:, [first, second]] = 0
        for side in (template, template.conj()):
            factors = (table[second] - table[first][:, None]) * (1 / (side[second] - side[first]))
            starts, ends = np.nonzero(np.abs(np.log(np.abs(factors) + 1e-9)) < _SIZE_RANGE)
            shapes.append(table[first, starts, None] + factors[starts, ends, None] * (side - side[first]))
            sizes.append(np.abs(factors[starts, ends]))
    return np.vstack(shapes), np.concatenate(sizes)


def _nearest(table: Array, free: BoolArray, expected: Array, tolerance: float) -> tuple[IntArray, FloatArray]:
    """Give each landmark's nearest free point, and how well it fits: from 1, down to 0 at the tolerance."""
    distances = np.where(free & np.isfinite(expected)[:, None], np.abs(table - expected[:, None]), np.inf)
    return distances.argmin(axis=1), (1 - (distances.min(axis=1) / tolerance) ** 2).clip(0)
