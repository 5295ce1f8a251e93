"""Let the columns that show a knee's change clearly speak for their unclear neighbours.

Where cartilage has no edge, the network falls back on the usual anatomy at every visit, and reads noise for change.
No change of thickness is drawn towards zero, which would bias a cohort's mean.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.special import expit

from cytomorph.arrays import FloatArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.learned.column_network import STEP, Posterior

# The area over which the trend of the change is taken, and how far a column usually lies from that trend.
_TREND_MM2, _USUAL_MM = 150.0, 0.12
# A column that lies this much further from the trend has a change of its own.
_FOCAL_MM = 0.9
# At a rim, the log odds of coverage differ by up to about this between scans of an unchanged knee.
_COVERAGE_NOISE = 5.0


def pooled(visits: Sequence[Posterior], shape: BoneShape) -> list[Posterior]:
    """Move a bone's cartilage surfaces towards the trend of their change, and settle unclear rims for all visits."""
    changes = np.array([visit.thickness for visit in visits])
    changes -= changes.mean(axis=0)
    variance = np.mean([visit.uncertainty**2 for visit in visits], axis=0) + _USUAL_MM**2
    logits = np.array([visit.covered_logit for visit in visits])
    logits += (logits.mean(axis=0) - logits) * _is_small(np.ptp(logits, axis=0) / _COVERAGE_NOISE)
    is_gradual = expit(logits.min(axis=0))
    weights = is_gradual / variance**2 + 1e-9
    terms = np.zeros((len(shape.zone), len(visits) + 1))
    terms[shape.zone] = np.column_stack([weights, *(weights * changes)])
    sums = shape.mean.smooth_values(terms, round(_TREND_MM2 / np.median(shape.mean.areas)))[shape.zone]
    residuals = changes - sums[:, 1:].T / sums[:, 0]
    is_gradual *= _is_small(np.ptp(residuals, axis=0) / _FOCAL_MM)
    moves = -residuals * is_gradual * (1 - _USUAL_MM**2 / variance)
    return [
        replace(visit, cartilage=_moved(visit.cartilage, move), covered_logit=logit)
        for visit, move, logit in zip(visits, moves, logits, strict=True)
    ]


def _is_small(ratios: FloatArray) -> FloatArray:
    """Fall smoothly from 1 to 0, around a ratio of 1."""
    return np.exp(-(ratios**6))


def _moved(chances: FloatArray, millimetres: FloatArray) -> FloatArray:
    columns, depths = np.indices(chances.shape)
    moved = ndimage.map_coordinates(chances, [columns, depths - millimetres[:, None] / STEP], order=1) + 1e-12
    return moved / moved.sum(axis=1, keepdims=True)
