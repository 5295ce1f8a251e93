"""Ridge regression on the mean of each channel in the cells of a grid, and its correction of the votes' peak.

A tree reads a dozen pixels, and follows single training images. This weighs all pixels a little, so it errs in other
ways, and the two together err less than either.
"""

import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray, IntArray
from cytomorph.compiled import inlined, kernel, subkernel
from cytomorph.landmarks.cascade.settings import FOLDS
from cytomorph.shapes.pose import as_complex

_RIDGE = 0.5
# Cells lie closest together at the landmark.
_KNOTS = np.array([-30, -21, -13.5, -7.5, -2.5, 2.5, 7.5, 13.5, 21, 30], np.float32)
N_CELLS = (len(_KNOTS) - 2) ** 2
# In patch pixels: how far the peak is expected to miss, and how far from it a cell still counts fully.
_MISS, _FOCUS = 2.5, 25.0
_MOST_EXAMPLES = 1200


def fit_ridge(cells: FloatArray, emphasis: FloatArray | float, targets: FloatArray, folds: IntArray) -> FloatArray:
    """Fit (n_examples, n_outputs) targets to the output of `pool`, given how much each cell should count.

    Returns
    -------
    (1 + FOLDS, n_weights + 1, n_outputs) array
        Weights and then a bias: from all examples, and from those outside each fold.
    """
    # Imported here, as predicting has no use for SciPy.
    from scipy.linalg import cho_factor, cho_solve

    means, usual = cells.mean(axis=0), targets.mean(axis=0)
    scales = emphasis / ((cells - means).std(axis=(0, 2, 3))[:, None, None] + 0.1) * np.ones_like(means)
    table = ((cells - means) * scales).reshape(len(cells), -1)
    products = table @ table.T
    products[np.diag_indices(len(table))] += _RIDGE * products.diagonal().mean() + 1e-3

    def weights(seen: IntArray) -> FloatArray:
        shares = np.zeros(targets.shape, np.float32)
        shares[seen] = cho_solve(cho_factor(products[seen][:, seen]), np.float32(targets[seen] - usual))
        slopes = scales.reshape(-1, 1) * (table.T @ shares)
        return np.vstack([slopes, usual - means.ravel() @ slopes])

    everything = weights(np.arange(len(folds)))
    outside = [np.flatnonzero(folds != fold) for fold in range(FOLDS)]
    held_out = [weights(seen) if 0 < len(seen) < len(folds) else everything for seen in outside]
    return np.array([everything, *held_out], np.float32)


def apply_ridge(weights: FloatArray, cells: FloatArray) -> FloatArray:
    """Use one of `fit_ridge`'s matrices for all patches, or a stack with one for each."""
    return (cells.reshape(len(cells), 1, -1) @ weights[..., :-1, :])[:, 0] + weights[..., -1, :]


@kernel
def pool(channels: ByteArray, patches: IntArray, centres: Array, knots: FloatArray) -> FloatArray:
    """Average these patches in cells around complex centres, as (n_patches, n_channels, n_rows, n_columns).

    Each inner knot is a cell's distance from the centre, and the cell reaches to the knots on either side.
    """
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


@subkernel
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
