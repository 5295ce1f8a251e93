"""A linear correction of the votes' peak, from the whole patch around it.

A tree reads a dozen pixels, and follows single training images. Ridge regression weighs all pixels a little, so it errs
in other ways, and the two together err less than either.
"""

import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray, IntArray
from cytomorph.compiled import inlined, kernel
from cytomorph.landmarks.cascade.settings import FOLDS
from cytomorph.shapes.pose import as_complex

# Cells average the pixels between their neighbours' centres, which lie closest together at the landmark.
_KNOTS = np.array([-30, -21, -13.5, -7.5, -2.5, 2.5, 7.5, 13.5, 21, 30], np.float32)
N_CELLS = (len(_KNOTS) - 2) ** 2
# In patch pixels: how far the peak is expected to miss, and how far from it a cell still counts fully.
_MISS, _FOCUS = 2.5, 25.0
_RIDGE = 0.5
_MOST_EXAMPLES = 1200


def fit_corrections(channels: ByteArray, targets: Array, folds: IntArray, rng: np.random.Generator) -> FloatArray:
    """Learn from patches whose landmark lies at the complex `targets`.

    Returns
    -------
    (1 + FOLDS, n_channels * N_CELLS + 1, 2) array
        Weights and then a bias: from all patches, and from those outside each fold.
    """
    patches = np.linspace(0, len(channels) - 1, min(2 * len(channels), _MOST_EXAMPLES)).round().astype(np.int64)
    misses = rng.normal(0, _MISS, (len(patches), 2)).astype(np.float32)
    cells = _pool(channels, patches, targets[patches] - as_complex(misses), _KNOTS)
    means = cells.mean(axis=0)
    nearness = np.exp(-((_KNOTS[1:-1] / _FOCUS) ** 2) / 2)
    scales = np.outer(nearness, nearness) / ((cells - means).std(axis=(0, 2, 3))[:, None, None] + 0.1)
    table = ((cells - means) * scales).reshape(len(cells), -1)
    likeness = table @ table.T
    likeness[np.diag_indices(len(table))] += _RIDGE * likeness.diagonal().mean() + 1e-3

    def weights(seen: IntArray) -> FloatArray:
        shares = np.zeros_like(misses)
        shares[seen] = _solve(likeness[np.ix_(seen, seen)], misses[seen])
        slopes = scales.reshape(-1, 1) * (table.T @ shares)
        return np.vstack([slopes, -means.ravel() @ slopes])

    return np.array([weights(np.flatnonzero(folds[patches] != fold)) for fold in range(-1, FOLDS)], np.float32)


def corrections(channels: ByteArray, peaks: Array, weights: FloatArray) -> Array:
    """Give the way from each patch's peak to its landmark. Each patch has its own matrix of `weights`."""
    cells = _pool(channels, np.arange(len(channels)), peaks, _KNOTS).reshape(len(channels), 1, -1)
    return as_complex((cells @ weights[:, :-1])[:, 0] + weights[:, -1])


def _solve(matrix: FloatArray, targets: FloatArray) -> FloatArray:
    # Imported here, as predicting has no use for SciPy.
    from scipy.linalg import cho_factor, cho_solve

    return cho_solve(cho_factor(matrix), targets) if len(matrix) else targets


@kernel
def _pool(channels: ByteArray, patches: IntArray, centres: Array, knots: FloatArray) -> FloatArray:
    """Average these patches in cells around complex centres, as (n_patches, n_channels, n_rows, n_columns)."""
    side, n_cells = channels.shape[-1], len(knots) - 2
    cells, line = np.empty((len(patches), channels.shape[1], n_cells, n_cells), np.float32), np.empty(side, np.float32)
    for turn, patch in enumerate(patches):
        across = _tents(knots + np.float32(side // 2 + centres[turn].real), side)
        down = _tents(knots + np.float32(side // 2 + centres[turn].imag), side)
        for channel in range(channels.shape[1]):
            for row in range(n_cells):
                _add_rows(channels[patch, channel], down[row], line)
                for column in range(n_cells):
                    total = np.float32(0)
                    for x in range(side):
                        total += across[column, x] * line[x]
                    cells[turn, channel, row, column] = total
    return cells


@inlined
def _add_rows(plane: ByteArray, weights: FloatArray, line: FloatArray) -> None:
    line[:] = 0
    for y in range(len(plane)):
        if weights[y] > 0:
            for x in range(len(line)):
                line[x] += weights[y] * np.float32(plane[y, x])


@kernel
def _tents(knots: FloatArray, side: int) -> FloatArray:
    """Give each cell's weights along one axis. Beyond the patch, its edge goes on."""
    weights = np.zeros((len(knots) - 2, side), np.float32)
    for cell in range(len(weights)):
        before, middle, after = knots[cell], knots[cell + 1], knots[cell + 2]
        for place in range(int(np.ceil(before)), int(np.ceil(after))):
            height = min((place - before) / (middle - before), (after - place) / (after - middle))
            weights[cell, min(max(place, 0), side - 1)] += height
        weights[cell] /= weights[cell].sum()
    return weights
