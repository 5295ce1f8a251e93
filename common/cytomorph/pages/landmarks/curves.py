"""What a stroke, or a drag, does to a curve."""

import numpy as np

from cytomorph.arrays import Array, FloatArray
from cytomorph.dataset import Specimen
from cytomorph.errors import CytomorphError
from cytomorph.pages.landmarks import rules
from cytomorph.shapes.curves import CurveIndex, arc_shares, even_shares, find_curves, nearest_on, on_curves, resample
from cytomorph.shapes.pose import as_complex, as_pairs
from cytomorph.shapes.semilandmarks import turned_like

# As shares of a stroke's length: ends this near each other close it, and an end this near a landmark lies on it.
_CLOSING, _SNAPPING = 0.06, 0.03
# In pixels: an end this near a landmark follows it.
_TIED = 0.01
_FINE_STEPS = 2000


def curve_of(names: tuple[str, ...], landmark: int) -> CurveIndex | None:
    """Give the curve that a landmark is a point of, if any."""
    return next((curve for curve in find_curves(names) if landmark in curve.indices), None)


def whole_of(names: tuple[str, ...], landmark: int) -> list[int]:
    """List all the points of a landmark's curve, or else that landmark alone."""
    curve = curve_of(names, landmark)
    return [landmark] if curve is None else curve.indices.tolist()


def is_ring(stroke: FloatArray) -> bool:
    """Tell whether a stroke comes back to its start."""
    line = as_complex(stroke)
    return bool(abs(line[-1] - line[0]) < _CLOSING * np.abs(np.diff(line)).sum())


def moved(specimen: Specimen, names: tuple[str, ...], places: dict[int, tuple[float, float]]) -> Specimen:
    """Move points. A curve's end and the landmark that it lies on move together."""
    shape, curves = as_complex(specimen.points), find_curves(names)
    ends = {int(curve.indices[end]) for curve in curves for end in ((0,) if curve.closed else (0, -1))}
    inner = {index for curve in curves for index in curve.indices.tolist()} - ends
    for landmark, place in places.items():
        near = set() if landmark in inner else set(np.flatnonzero(np.abs(shape - shape[landmark]) < _TIED).tolist())
        tied = near - inner if landmark in ends else near & ends
        for index in tied | {landmark}:
            specimen = rules.placed(specimen, index, *place)
    return specimen


def nearest_curve(specimen: Specimen, names: tuple[str, ...], stroke: FloatArray) -> CurveIndex:
    """Give the whole curve that a stroke follows most closely."""
    shape, line = as_complex(specimen.points), as_complex(stroke)
    whole = [curve for curve in find_curves(names) if specimen.present[curve.indices].all()]
    if not whole:
        raise CytomorphError("There is no curve to retrace here. Choose one in the list first.")
    return min(whole, key=lambda one: np.abs(nearest_on(shape[one.indices], line, closed=one.closed) - line).mean())


def traced(
    specimen: Specimen, names: tuple[str, ...], curve: CurveIndex, stroke: FloatArray, usual: Array | None
) -> Specimen:
    """Lay a whole curve on a stroke. Its points are spaced, and run, as on the `usual` shape if there is one."""
    line, shape = as_complex(stroke), as_complex(specimen.points)
    shares = even_shares(len(curve.indices), closed=curve.closed)
    if usual is not None:
        fixed = ~on_curves(names)
        line = turned_like(line, shape[fixed], usual[curve.indices], usual[fixed], closed=curve.closed)
        shares = arc_shares(usual[curve.indices], closed=curve.closed)
    points = resample(line, shares, closed=curve.closed)
    landmarks = shape[~on_curves(names) & specimen.present]
    for end in (0,) if curve.closed else (0, -1):
        distances = np.abs(landmarks - points[end])
        if len(landmarks) and distances.min() < _SNAPPING * np.abs(np.diff(line)).sum():
            points[end] = landmarks[distances.argmin()]
    for index, (x, y) in zip(curve.indices.tolist(), as_pairs(points).tolist(), strict=True):
        specimen = rules.placed(specimen, index, x, y)
    return specimen


def retraced(specimen: Specimen, names: tuple[str, ...], curve: CurveIndex, stroke: FloatArray) -> Specimen:
    """Move the points of the stretch that a stroke runs beside onto that stroke. An end on a landmark stays there."""
    shape, line = as_complex(specimen.points), as_complex(stroke)
    own = shape[curve.indices]
    shares, steps = arc_shares(own, closed=curve.closed), even_shares(_FINE_STEPS, closed=curve.closed)
    fine = resample(own, steps, closed=curve.closed)
    beside = steps[np.abs(resample(line, even_shares(20, closed=False), closed=False)[:, None] - fine).argmin(axis=1)]
    start, end = (np.unwrap(beside, period=1) if curve.closed else beside)[[0, -1]]
    if end < start:
        start, end, line = end, start, line[::-1]
    along = ((shares - start) % 1 if curve.closed else shares - start) / max(end - start, 1e-9)
    is_tied = np.isin(own, shape[~on_curves(names)])
    chosen = (along >= 0) & (along <= 1) & ~is_tied
    if not chosen.any():
        raise CytomorphError("That stroke passes none of the curve's points. Draw a longer one.")
    places = as_pairs(resample(line, along[chosen], closed=False)).tolist()
    return moved(specimen, names, dict(zip(curve.indices[chosen].tolist(), places, strict=True)))
