"""How far predictions lie from the points that people placed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.shapes.curves import find_curves, line_distance, slid_to
from cytomorph.shapes.pose import as_complex, as_pairs

# The thresholds of the ISBI 2015 cephalometric challenge, which orthodontists expect.
MILLIMETRE_THRESHOLDS = (2.0, 2.5, 3.0, 4.0)
PIXEL_THRESHOLDS = (2.0, 5.0, 10.0, 20.0)


@dataclass(frozen=True)
class ErrorSummary:
    """The errors of a set of points, in the unit of their `Scores`.

    Attributes
    ----------
    success_rates
        The share of points within each threshold.
    offset
        The mean of predicted minus reference, as (x, y) with y down: the bias of the model as an operator.
    within_radius
        The share of reference points inside the radius of their prediction, if radii were given.
    share
        The mean error over the specimen's length, which is the greatest distance between two of its points.
    """

    count: int
    mean: float
    median: float
    worst: float
    success_rates: tuple[float, ...]
    offset: tuple[float, float]
    within_radius: float | None
    share: float | None = None


@dataclass(frozen=True)
class Scores:
    """Errors over all points, and for each landmark and curve that has any.

    `lines` has the mean distance from line to line, both ways, for each curve that is whole on some specimen.
    """

    unit: str
    thresholds: tuple[float, ...]
    overall: ErrorSummary
    landmarks: dict[str, ErrorSummary]
    lines: dict[str, float]

    @property
    def threshold_unit(self) -> str:
        """The unit of `thresholds`."""
        return "mm" if self.unit == "mm" else "px"

    def spell(self, length: float, sign: str = "") -> str:
        """Write a length with two decimals, or with as many more as the mean error needs."""
        decimals = 1 - math.floor(math.log10(self.overall.mean)) if 1e-9 < self.overall.mean < 0.1 else 2
        return f"{length:{sign}z.{decimals}f}"


def radial_errors(predicted: FloatArray, reference: FloatArray, *, pixel_size: float = 1.0) -> FloatArray:
    """Measure the distance between two (..., 2) arrays of pixel positions. It is NaN where either point is missing."""
    if predicted.shape != reference.shape:
        raise ValueError(f"predicted has shape {predicted.shape}, but reference has {reference.shape}")
    return pixel_size * np.linalg.norm(predicted - reference, axis=-1)


def nearest_reference(predicted: FloatArray, reference: FloatArray, names: Sequence[str]) -> FloatArray:
    """Give what each predicted point is measured against: its landmark, or the nearest place on its traced curve."""
    curves = find_curves(names)
    return as_pairs(slid_to(as_complex(reference), as_complex(predicted), curves)) if curves else reference


def score_landmarks(
    predicted: FloatArray,
    reference: FloatArray,
    names: Sequence[str],
    *,
    radius: FloatArray | None = None,
    pixel_size: FloatArray | float | None = None,
    unit: str = "mm",
) -> Scores:
    """Summarise the errors of predictions. The points between a curve's ends are measured across it, and pooled.

    Parameters
    ----------
    predicted, reference : (n_images, n_landmarks, 2) array
        Pixel positions. Points that are NaN in either are left out; at least one must remain.
    radius : (n_images, n_landmarks) array
        The predicted radii, in pixels.
    pixel_size
        The length of a pixel in `unit`, for all images or for each. Without it, errors are in pixels.
    """
    misses = predicted - nearest_reference(predicted, reference, names)
    errors = np.linalg.norm(misses, axis=-1)
    known = np.isfinite(errors)
    if not known.any():
        raise ValueError("no landmark is both predicted and in the reference")
    unit = "px" if pixel_size is None else unit
    scales = np.reshape(1.0 if pixel_size is None else pixel_size, (-1, 1))
    thresholds, compared = (MILLIMETRE_THRESHOLDS, scales * errors) if unit == "mm" else (PIXEL_THRESHOLDS, errors)
    shares = errors / np.array([[_length(one)] for one in np.where(np.isnan(reference), predicted, reference)])

    def score(columns: IntArray) -> ErrorSummary:
        chosen = known & np.isin(np.arange(len(names)), columns)
        distances, share = (scales * errors)[chosen], float(shares[chosen].mean())
        offset_x, offset_y = (scales[..., None] * misses)[chosen].mean(axis=0)
        return ErrorSummary(
            count=len(distances),
            mean=float(distances.mean()),
            median=float(np.median(distances)),
            worst=float(distances.max()),
            success_rates=tuple(float(np.mean(compared[chosen] <= threshold)) for threshold in thresholds),
            offset=(float(offset_x), float(offset_y)),
            within_radius=None if radius is None else float(np.mean(errors[chosen] <= radius[chosen])),
            share=None if math.isnan(share) else share,
        )

    landmarks = {name: score(columns) for name, columns in _rows(names).items() if known[:, columns].any()}
    lines = _line_distances(scales * as_complex(predicted), scales * as_complex(reference), names)
    return Scores(unit, thresholds, score(np.arange(len(names))), landmarks, lines)


def _line_distances(predicted: Array, reference: Array, names: Sequence[str]) -> dict[str, float]:
    lines = {}
    for curve in find_curves(names):
        pairs = np.stack([predicted[:, curve.indices], reference[:, curve.indices]], axis=1)
        if distances := [line_distance(*pair, closed=curve.closed) for pair in pairs if np.isfinite(pair).all()]:
            lines[curve.label] = float(np.mean(distances))
    return lines


def _rows(names: Sequence[str]) -> dict[str, IntArray]:
    pooled = {index: f"{curve.label}, across" for curve in find_curves(names) for index in curve.sliding.tolist()}
    labels = np.array([pooled.get(index, name) for index, name in enumerate(names)], object)
    return {label: np.flatnonzero(labels == label) for label in labels}


def _length(points: FloatArray) -> float:
    places = as_complex(points[np.isfinite(points[:, 0])])
    return float(np.abs(places - places[:, None]).max(initial=0)) or math.nan
