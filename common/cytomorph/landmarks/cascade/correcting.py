"""A linear correction of the votes' peak, from the whole patch around it."""

import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray, IntArray
from cytomorph.landmarks.cascade.ridge import apply_ridge, fit_ridge, pool
from cytomorph.shapes.pose import as_complex

# Cells lie closest together at the landmark.
_KNOTS = np.array([-30, -21, -13.5, -7.5, -2.5, 2.5, 7.5, 13.5, 21, 30], np.float32)
N_CELLS = (len(_KNOTS) - 2) ** 2
# In patch pixels: how far the peak is expected to miss, and how far from it a cell still counts fully.
_MISS, _FOCUS = 2.5, 25.0
_MOST_EXAMPLES = 1200


def fit_corrections(channels: ByteArray, targets: Array, folds: IntArray, rng: np.random.Generator) -> FloatArray:
    """Learn from patches whose landmark lies at the complex `targets`. The result is that of `fit_ridge`."""
    patches = np.linspace(0, len(channels) - 1, min(2 * len(channels), _MOST_EXAMPLES)).round().astype(np.int64)
    misses = rng.normal(0, _MISS, (len(patches), 2))
    cells = pool(channels, patches, targets[patches] - as_complex(misses), _KNOTS)
    nearness = np.exp(-((_KNOTS[1:-1] / _FOCUS) ** 2) / 2)
    return fit_ridge(cells, np.outer(nearness, nearness), misses, folds[patches])


def corrections(channels: ByteArray, peaks: Array, weights: FloatArray) -> Array:
    """Give the way from each patch's peak to its landmark. Each patch has its own matrix of `weights`."""
    return as_complex(apply_ridge(weights, pool(channels, np.arange(len(channels)), peaks, _KNOTS)))
