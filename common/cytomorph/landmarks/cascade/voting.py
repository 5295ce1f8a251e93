"""Leaves as votes, and the peak of a patch's votes."""

import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray, IntArray
from cytomorph.compiled import inlined, kernel, shared_kernel, subkernel
from cytomorph.forest.features import Features
from cytomorph.forest.walking import find_leaves
from cytomorph.landmarks.cascade.channels import blur

# A vote is three signed bytes: its offset in eighths of a patch pixel, and the spread of the offsets in its leaf.
_STEPS_PER_PIXEL = 8
_VARIANCE_FLOOR = 4.0
# The variance in a leaf of fewer samples is noisy and too low. It is pooled with its neighbours', and raised.
_STEADY_LEAF, _UNDERSTATED = 5, 3.0
_TALLY_REACH = 20


def leaves_as_votes(leaves: FloatArray, min_leaf: int) -> Array:
    """Turn (n, 3) leaves of mean x, mean y and variance, listed in preorder, into votes."""
    variances = leaves[:, 2]
    if min_leaf < _STEADY_LEAF:
        variances = _UNDERSTATED * np.convolve(variances, [0.25, 0.5, 0.25])[1:-1]
    lengths = np.column_stack([leaves[:, :2], np.sqrt(variances)])
    return np.rint(_STEPS_PER_PIXEL * lengths).clip(-127, 127).astype(np.int8)


@inlined
def _add_vote(tally: FloatArray, x: float, y: float, weight: float) -> None:
    if 0 <= x < tally.shape[1] - 1 and 0 <= y < tally.shape[0] - 1:
        column, row = int(x), int(y)
        right, down = x - column, y - row
        tally[row, column] += weight * (1 - right) * (1 - down)
        tally[row, column + 1] += weight * right * (1 - down)
        tally[row + 1, column] += weight * (1 - right) * down
        tally[row + 1, column + 1] += weight * right * down


@shared_kernel
def tally_votes(
    votes: Array, reached: IntArray, voters: IntArray, x_step: complex, y_step: complex, tally: FloatArray
) -> None:
    """Add the votes of the (n_trees, n_voters) leaves reached by voters at (n_voters, 2) places (x, y) in the tally.

    A vote's pixels along x and y are these steps in the tally.
    """
    for tree in range(len(reached)):
        for voter in range(len(voters)):
            leaf = reached[tree, voter]
            right, down = votes[leaf, 0] / _STEPS_PER_PIXEL, votes[leaf, 1] / _STEPS_PER_PIXEL
            x = voters[voter, 0] + right * x_step.real + down * y_step.real
            y = voters[voter, 1] + right * x_step.imag + down * y_step.imag
            _add_vote(tally, x, y, 1 / ((votes[leaf, 2] / _STEPS_PER_PIXEL) ** 2 + _VARIANCE_FLOOR))


@shared_kernel
def smooth_tally(flat: FloatArray, width: int, spare: FloatArray) -> None:
    """Blur a flattened tally a little, in place."""
    for _ in range(2):
        blur(flat, width, 1, 1, spare, flat)


@subkernel
def _measure_spread(tally: FloatArray, peak: complex, spread: FloatArray) -> None:
    """Take the second moments of the squared tally about its peak. Along an edge they are long, and across it short."""
    total = xx = xy = yy = np.float32(1e-20)
    for y in range(tally.shape[0]):
        down = np.float32(y - peak.imag)
        for x in range(tally.shape[1]):
            right, weight = np.float32(x) - np.float32(peak.real), tally[y, x] * tally[y, x]
            total += weight
            xx += weight * right * right
            xy += weight * right * down
            yy += weight * down * down
    spread[0, 0], spread[1, 1] = xx / total + 0.01, yy / total + 0.01
    spread[0, 1] = spread[1, 0] = xy / total


@inlined
def _vertex(before: float, at: float, after: float) -> float:
    """Give the offset of the top of the parabola through three values."""
    return 0.5 * (before - after) / (before - 2 * at + after - 1e-12)


@subkernel
def _find_peak(tally: FloatArray) -> tuple[complex, float]:
    """Give the sub-pixel place, as x + iy, and the height of a tally's highest point inside its border."""
    row, column = tally.shape[0] // 2, tally.shape[1] // 2
    for y in range(1, tally.shape[0] - 1):
        for x in range(1, tally.shape[1] - 1):
            if tally[y, x] > tally[row, column]:
                row, column = y, x
    height = tally[row, column]
    right = _vertex(min(tally[row, column - 1], height), height, min(tally[row, column + 1], height))
    down = _vertex(min(tally[row - 1, column], height), height, min(tally[row + 1, column], height))
    return complex(column + right, row + down), height


def vote_on_patches(
    channels: ByteArray, splits: Array, roots: IntArray, votes: Array, features: Features, grid: IntArray
) -> tuple[Array, FloatArray, FloatArray]:
    """Let each patch's own trees, a row of `roots`, vote from the pixels at `grid` around its centre.

    Return each peak's displacement from the centre, the logarithm of its height per vote, and its (2, 2) spread.
    """
    side, count = channels.shape[-1], len(channels)
    samples = (grid[:, 1] + side // 2) * side + grid[:, 0] + side // 2
    room = np.empty((3, 2 * _TALLY_REACH, 2 * _TALLY_REACH), np.float32)
    results = np.empty(count, complex), np.empty(count), np.empty((count, 2, 2))
    buffers, voters = channels.reshape(count, -1), grid + _TALLY_REACH
    _vote(buffers, splits, roots, votes, features, samples, voters, room, room.reshape(3, -1), *results)
    return results


@kernel
def _vote(
    buffers: ByteArray,
    splits: Array,
    roots: IntArray,
    votes: Array,
    features: Features,
    samples: IntArray,
    voters: IntArray,
    planes: FloatArray,
    flat_planes: FloatArray,
    displacements: Array,
    strengths: FloatArray,
    spreads: FloatArray,
) -> None:
    tally, spare, steady, width = flat_planes[0], flat_planes[1], flat_planes[2], planes.shape[2]
    for patch in range(len(buffers)):
        reached = find_leaves(splits, roots[patch], buffers[patch], samples, features)
        for index in range(len(tally)):
            tally[index] = 0
        tally_votes(votes, reached, voters, 1 + 0j, 1j, planes[0])
        smooth_tally(tally, width, spare)
        # A peak is steady only on a tally that is blurred further.
        blur(tally, width, 2, 2, spare, steady)
        place, height = _find_peak(planes[2])
        _measure_spread(planes[0], place, spreads[patch])
        displacements[patch] = place - complex(_TALLY_REACH, _TALLY_REACH)
        strengths[patch] = np.log(height / reached.size + 1e-9)
