"""Read a volume at points in patient space."""

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray
from cytomorph.compiled import inlined, subkernel, uncounted_kernel, wide
from cytomorph.surfaces.volume import Volume

_POINTS_AT_ONCE = 512


def sample(volume: Volume, points: FloatArray) -> FloatArray:
    """Interpolate linearly at (..., 3) points. Beyond the grid, its edge values go on."""
    no_shifts = np.zeros((1, -(-points.size // (3 * _POINTS_AT_ONCE)), 3))
    return _sampled(volume, points, _POINTS_AT_ONCE, no_shifts).reshape(points.shape[:-1])


def sample_beside(volume: Volume, lines: FloatArray, shifts: FloatArray) -> FloatArray:
    """Interpolate on (n_lines, n_points, 3) lines, each moved by its own of (n_shifts, n_lines, 3) shifts.

    The result is (n_shifts, n_lines, n_points). A line's copies are read together, while its voxels are in the cache.
    """
    return _sampled(volume, lines, lines.shape[1], shifts).reshape(len(shifts), *lines.shape[:2])


def resampled(volume: Volume, affine: FloatArray, shape: IntArray) -> FloatArray:
    """Interpolate a volume on another grid. Beyond its own, its edge values go on."""
    plane = np.mgrid[:1, : shape[1], : shape[2]].reshape(3, -1).T @ affine[:3, :3].T + affine[:3, 3]
    return sample_beside(volume, plane[None], np.arange(shape[0])[:, None, None] * affine[:3, 0]).reshape(shape)


def load_sampler() -> None:
    """Pay for a process's first kernel, which takes a fifth of a second of Python, before it is needed."""
    sample(Volume(np.zeros((1, 1, 1), np.float32), np.eye(4)), np.zeros((1, 3)))


def is_inside(volume: Volume, points: FloatArray) -> BoolArray:
    """Tell which of (..., 3) points lie in a voxel of the grid."""
    to_index, is_in = np.linalg.inv(volume.affine), np.ones(points.shape[:-1], bool).reshape(-1)
    indices = to_index[:3, :3] @ points.reshape(-1, 3).T
    for along, start, size in zip(indices, to_index[:3, 3], volume.values.shape, strict=True):
        is_in &= (along >= -0.5 - start) & (along <= size - 0.5 - start)
    return is_in.reshape(points.shape[:-1])


def _sampled(volume: Volume, points: FloatArray, length: int, shifts: FloatArray) -> FloatArray:
    to_index = np.linalg.inv(volume.affine.astype(float))[:3]
    origins = np.ascontiguousarray(shifts @ to_index[:, :3].T + to_index[:, 3], np.float32)
    flat = np.ascontiguousarray(points, np.float32).reshape(-1)
    samples = np.empty((len(shifts), len(flat) // 3), np.float32)
    room = np.empty((3, length), np.float32), np.empty((3, length), np.float32), np.empty(length, np.int32)
    values = np.ascontiguousarray(volume.values).reshape(-1)
    _interpolate(values, np.array(volume.values.shape), to_index.astype(np.float32), flat, origins, *room, samples)
    return samples


@uncounted_kernel
def _interpolate(
    values: Array,
    shape: IntArray,
    to_index: FloatArray,
    points: FloatArray,
    origins: FloatArray,
    indices: FloatArray,
    shares: FloatArray,
    corners: IntArray,
    samples: FloatArray,
) -> None:
    """Find the voxels of a whole line first, which vectorises, and only then read them."""
    length = len(corners)
    plane, row, column = shape[1] * shape[2] * (shape[0] > 1), shape[2] * (shape[1] > 1), min(shape[2] - 1, 1)
    for line in range(origins.shape[1]):
        start = line * length
        count = min(length, samples.shape[1] - start)
        for axis in range(3):
            _project(points[3 * start :], count, to_index[axis], indices[axis])
        for shift in range(len(origins)):
            for turn in range(count):
                corners[turn] = 0
            for axis in range(3):
                _locate(indices[axis], count, origins[shift, line, axis], shape[axis], corners, shares[axis])
            _read(values, plane, row, column, corners, shares, samples[shift][start : start + count])


@subkernel
def _project(points: FloatArray, count: int, onto: FloatArray, indices: FloatArray) -> None:
    a, b, c = onto[0], onto[1], onto[2]
    for turn in range(count):
        indices[turn] = a * points[3 * turn] + b * points[3 * turn + 1] + c * points[3 * turn + 2]


@subkernel
def _locate(indices: FloatArray, count: int, origin: float, size: int, corners: IntArray, shares: FloatArray) -> None:
    """Take in one more axis: the first of the two voxels around each point, and the share of the second."""
    first, last, last_corner = np.float32(0), np.float32(size - 1), np.float32(max(size - 2, 0))
    for turn in range(count):
        index = indices[turn] + origin
        index = index if index > first else first
        index = index if index < last else last
        below = np.int32(index if index < last_corner else last_corner)
        shares[turn] = index - np.float32(below)
        corners[turn] = corners[turn] * np.int32(size) + below


@subkernel
def _read(
    flat: Array, plane: int, row: int, column: int, corners: IntArray, shares: FloatArray, samples: FloatArray
) -> None:
    for turn in range(len(samples)):
        at, u, v, w = wide(corners[turn]), shares[0, turn], shares[1, turn], shares[2, turn]
        near = _mix(_along(flat, at, column, w), _along(flat, at + row, column, w), v)
        far = _mix(_along(flat, at + plane, column, w), _along(flat, at + plane + row, column, w), v)
        samples[turn] = _mix(near, far, u)


@inlined
def _along(flat: Array, at: int, step: int, share: np.floating) -> np.floating:
    return _mix(np.float32(flat[np.uint64(at)]), np.float32(flat[np.uint64(at + step)]), share)


@inlined
def _mix(first: np.floating, second: np.floating, share: np.floating) -> np.floating:
    return first + (second - first) * share
