"""Read a volume at points in patient space."""

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray
from cytomorph.compiled import inlined, kernel
from cytomorph.surfaces.volume import Volume

_POINTS_AT_ONCE = 512


def sample(volume: Volume, points: FloatArray) -> FloatArray:
    """Interpolate linearly at (..., 3) points. Beyond the grid, its edge values go on."""
    flat = np.ascontiguousarray(points, np.float32).reshape(-1)
    to_index = np.linalg.inv(volume.affine.astype(float)).astype(np.float32)
    return _interpolate(np.ascontiguousarray(volume.values), to_index, flat).reshape(points.shape[:-1])


def is_inside(volume: Volume, points: FloatArray) -> BoolArray:
    """Tell which of (..., 3) points lie in a voxel of the grid."""
    indices = volume.to_indices(points)
    return np.asarray(((indices >= -0.5) & (indices <= np.array(volume.values.shape) - 0.5)).all(axis=-1))


@kernel
def _interpolate(values: Array, to_index: FloatArray, points: FloatArray) -> FloatArray:
    """Find the voxels of many points first, which vectorises, and only then read them."""
    samples, flat = np.empty(len(points) // 3, np.float32), values.ravel()
    corners, shares = np.empty(_POINTS_AT_ONCE, np.int32), np.empty((3, _POINTS_AT_ONCE), np.float32)
    planes, rows, columns = values.shape
    for start in range(0, len(samples), _POINTS_AT_ONCE):
        some = samples[start : start + _POINTS_AT_ONCE]
        corners[:] = 0
        for axis in range(3):
            _locate(points[3 * start :], to_index[axis], values.shape[axis], corners[: len(some)], shares[axis])
        _read(flat, rows * columns * (planes > 1), columns * (rows > 1), int(columns > 1), corners, shares, some)
    return samples


@kernel
def _locate(points: FloatArray, to_index: FloatArray, size: int, corners: IntArray, shares: FloatArray) -> None:
    """Take in one more axis: the first of the two voxels around each point, and the share of the second."""
    a, b, c, d = to_index[0], to_index[1], to_index[2], to_index[3]
    first, last, last_corner = np.float32(0), np.float32(size - 1), np.int32(max(size - 2, 0))
    for turn in range(len(corners)):
        index = a * points[3 * turn] + b * points[3 * turn + 1] + c * points[3 * turn + 2] + d
        index = index if index > first else first
        index = index if index < last else last
        below = np.int32(min(np.int32(index), last_corner))
        shares[turn] = index - np.float32(below)
        corners[turn] = corners[turn] * np.int32(size) + below


@kernel
def _read(
    flat: Array, plane: int, row: int, column: int, corners: IntArray, shares: FloatArray, samples: FloatArray
) -> None:
    for turn in range(len(samples)):
        at, u, v, w = corners[turn], shares[0, turn], shares[1, turn], shares[2, turn]
        near = _mix(_along(flat, at, column, w), _along(flat, at + row, column, w), v)
        far = _mix(_along(flat, at + plane, column, w), _along(flat, at + plane + row, column, w), v)
        samples[turn] = _mix(near, far, u)


@inlined
def _along(flat: Array, at: int, step: int, share: np.floating) -> np.floating:
    return _mix(np.float32(flat[np.uint64(at)]), np.float32(flat[np.uint64(at + step)]), share)


@inlined
def _mix(first: np.floating, second: np.floating, share: np.floating) -> np.floating:
    return first + (second - first) * share
