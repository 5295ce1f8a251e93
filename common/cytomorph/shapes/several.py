"""Several specimens on one image: their order, and which is which. Shapes are complex arrays with NaN for gaps."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count

import numpy as np

from cytomorph.arrays import Array

# In radii: two sets of points that lie nearer than this are of one specimen.
SAME_SPECIMEN = 0.5
# In pixels: what stands in for the radius of a lone point.
_LEAST_RADIUS = 20.0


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
    """A quick test, which spares most pairs on a full tray the exact one."""
    shape, other = shape[shape == shape], other[other == other]
    if not len(shape) or not len(other):
        return False
    reach = np.abs(shape - shape[0]).max() + np.abs(other - other[0]).max() + _LEAST_RADIUS
    return bool(abs(shape[0] - other[0]) < 2 * reach)


def _distance_or_overlap(shape: Array, other: Array) -> float:
    """A specimen that was predicted back to front is still that specimen."""
    centres = np.abs(np.nanmean(shape) - np.nanmean(other)) / max(radius_of(shape), radius_of(other))
    return min(distance_between(shape, other), SAME_SPECIMEN / 2 + float(centres))
