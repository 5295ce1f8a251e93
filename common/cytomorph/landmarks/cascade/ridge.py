"""Ridge regression on the mean of each channel in the cells of a grid, and its correction of the votes' peak.

A tree reads a dozen pixels, and follows single training images. This weighs all pixels a little, so it errs in other
ways, and the two together err less than either.
"""

import math

import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray, IntArray
from cytomorph.compiled import kernel, subkernel
from cytomorph.landmarks.cascade.settings import FOLDS
from cytomorph.shapes.pose import as_complex, as_pairs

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
    table = (cells - means).reshape(len(cells), -1)
    variances = np.einsum("ij,ij->j", table, table).reshape(means.shape).mean(axis=(1, 2), keepdims=True) / len(table)
    scales = emphasis / (np.sqrt(variances) + 0.1) * np.ones_like(means)
    table *= scales.ravel()
    products = table @ table.T
    products[np.diag_indices(len(table))] += _RIDGE * products.diagonal().mean() + 1e-3

    def solved(seen: IntArray) -> FloatArray:
        shares = np.zeros(targets.shape, np.float32)
        # The matrix is symmetric, so its transpose is the same one in the order that LAPACK takes without a copy.
        factor = cho_factor(products[seen].take(seen, axis=1).T, lower=True, overwrite_a=True, check_finite=False)
        shares[seen] = cho_solve(factor, np.float32(targets[seen] - usual), check_finite=False)
        return shares

    everything = solved(np.arange(len(folds)))
    outside = [np.flatnonzero(folds != fold) for fold in range(FOLDS)]
    held_out = [solved(seen) if 0 < len(seen) < len(folds) else everything for seen in outside]
    slopes = np.stack(np.hsplit(scales.reshape(-1, 1) * (table.T @ np.hstack([everything, *held_out])), 1 + FOLDS))
    return np.concatenate([slopes, (usual - means.ravel() @ slopes)[:, None]], axis=1, dtype=np.float32)


def apply_ridge(weights: FloatArray, cells: FloatArray) -> FloatArray:
    """Use one of `fit_ridge`'s matrices for all patches, or a stack with one for each."""
    return (cells.reshape(len(cells), 1, -1) @ weights[..., :-1, :])[:, 0] + weights[..., -1, :]


def pool(
    channels: ByteArray, patches: IntArray, centres: Array, knots: FloatArray, only: range | None = None
) -> FloatArray:
    """Average these patches in cells around complex centres, as (n_patches, n_channels, n_rows, n_columns).

    Each inner knot is a cell's distance from the centre, and the cell reaches to the knots on either side.
    `only` chooses some of the channels.
    """
    side, n_cells = channels.shape[-1], len(knots) - 2
    places = (as_pairs(centres) + side // 2).astype(np.float32)
    read = np.arange(channels.shape[1]) if only is None else np.array(only)
    cells = np.empty((len(patches), len(read), n_cells, n_cells), np.float32)
    _pool(channels, patches, read, places, knots, np.empty((3, n_cells, side), np.float32), cells)
    return cells


@kernel
def _pool(
    channels: ByteArray,
    patches: IntArray,
    read: IntArray,
    places: FloatArray,
    knots: FloatArray,
    room: FloatArray,
    cells: FloatArray,
) -> None:
    across, down, lines = room[0], room[1], room[2]
    for turn in range(len(patches)):
        _fill_tents(knots, places[turn, 0], across)
        _fill_tents(knots, places[turn, 1], down)
        for channel in range(len(read)):
            _add_rows(channels[patches[turn], read[channel]], down, lines)
            for row in range(len(lines)):
                for column in range(len(across)):
                    total = np.float32(0)
                    for x in range(across.shape[1]):
                        total += across[column, x] * lines[row, x]
                    cells[turn, channel, row, column] = total


@subkernel
def _add_rows(plane: ByteArray, weights: FloatArray, lines: FloatArray) -> None:
    for row in range(len(lines)):
        for x in range(plane.shape[1]):
            lines[row, x] = 0
        for y in range(len(plane)):
            weight = weights[row, y]
            if weight > 0:
                for x in range(plane.shape[1]):
                    lines[row, x] += weight * np.float32(plane[y, x])


@subkernel
def _fill_tents(knots: FloatArray, centre: float, weights: FloatArray) -> None:
    """Give each cell's weights along one axis. Beyond the patch, its edge goes on."""
    side = weights.shape[1]
    for cell in range(len(weights)):
        before, middle, after, total = knots[cell] + centre, knots[cell + 1] + centre, knots[cell + 2] + centre, 0.0
        for place in range(side):
            weights[cell, place] = 0
        for place in range(math.ceil(before), math.ceil(after)):
            height = min((place - before) / (middle - before), (after - place) / (after - middle))
            weights[cell, min(max(place, 0), side - 1)] += height
            total += height
        for place in range(side):
            weights[cell, place] *= np.float32(1 / total)


def fit_corrections(
    channels: ByteArray,
    targets: Array,
    folds: IntArray,
    rng: np.random.Generator,
    only: range | None = None,
    earlier: FloatArray | None = None,
) -> FloatArray:
    """Learn from patches whose landmark lies at the complex `targets`. The result is that of `fit_ridge`.

    Channels other than `only` get no weight. Given `earlier` weights, it fits what those leave unexplained.
    """
    patches = np.linspace(0, len(channels) - 1, min(2 * len(channels), _MOST_EXAMPLES)).round().astype(np.int64)
    misses = rng.normal(0, _MISS, (len(patches), 2))
    cells = pool(channels, patches, targets[patches] - as_complex(misses), _KNOTS, only)
    nearness = np.exp(-((_KNOTS[1:-1] / _FOCUS) ** 2) / 2)
    rows = np.append((only.start * N_CELLS if only else 0) + np.arange(cells[0].size), -1)
    if earlier is not None:
        misses = misses - apply_ridge(earlier[rows], cells)
    weights = np.zeros((1 + FOLDS, channels.shape[1] * N_CELLS + 1, 2), np.float32)
    weights[:, rows] = fit_ridge(cells, np.outer(nearness, nearness), misses, folds[patches])
    return weights


def corrections(channels: ByteArray, peaks: Array, weights: FloatArray) -> Array:
    """Give the way from each patch's peak to its landmark. Each patch has its own matrix of `weights`."""
    return as_complex(apply_ridge(weights, pool(channels, np.arange(len(channels)), peaks, _KNOTS)))
