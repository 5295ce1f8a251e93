"""Turn closed meshes into masks."""

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray
from cytomorph.compiled import inlined, uncounted_kernel
from cytomorph.surfaces.mesh import Mesh

# Corners are rounded to this many steps a voxel, so that whole numbers decide exactly which face a ray meets.
_STEPS = 4096


def fill_mesh(mesh: Mesh, shape: tuple[int, ...], affine: FloatArray) -> BoolArray:
    """Mark the voxel centres that a closed mesh winds around. It may reach beyond the grid, and overlap itself."""
    box, inside = fill_box(mesh, shape, affine)
    mask = np.zeros(shape, bool)
    mask[box] = inside
    return mask


def fill_box(mesh: Mesh, shape: tuple[int, ...], affine: FloatArray) -> tuple[tuple[slice, ...], BoolArray]:
    """Fill a mesh as `fill_mesh` does, but give only the box of voxels around it, and the mask within that."""
    on_grid = mesh.transformed(np.linalg.inv(affine))
    vertices = np.rint(on_grid.vertices * _STEPS).astype(np.int64)
    low = (vertices.min(axis=0, initial=max(shape) * _STEPS) // _STEPS).clip(0, shape)
    high = (vertices.max(axis=0, initial=0) // _STEPS + 1).clip(low, shape)
    windings = np.zeros(high - low, np.int8)
    _mark_crossings(np.ascontiguousarray((vertices - low * _STEPS)[on_grid.faces]), windings)
    return tuple(map(slice, low, high)), np.cumsum(windings, axis=2, out=windings) > 0


@uncounted_kernel
def _mark_crossings(triangles: IntArray, windings: Array) -> None:
    """Along each row of the last axis, add 1 at the first voxel past a way in, and -1 past a way out."""
    for face in range(len(triangles)):
        a, b, c = triangles[face, 0], triangles[face, 1], triangles[face, 2]
        area = _turn(a, b, c[0], c[1])
        if area == 0:
            continue
        if area < 0:
            b, c = c, b
        for i in _rows_between(a[0], b[0], c[0], windings.shape[0]):
            for j in _rows_between(a[1], b[1], c[1], windings.shape[1]):
                x, y = i * _STEPS, j * _STEPS
                if _is_left(a, b, x, y) and _is_left(b, c, x, y) and _is_left(c, a, x, y):
                    rise = float(_turn(c, a, x, y)) * (b[2] - a[2]) + float(_turn(a, b, x, y)) * (c[2] - a[2])
                    k = max(int(np.ceil((a[2] + rise / abs(area)) / _STEPS)), 0)
                    if k < windings.shape[2]:
                        windings[i, j, k] += 1 if area < 0 else -1


@inlined
def _rows_between(a: int, b: int, c: int, size: int) -> range:
    return range(max(-(-min(a, b, c) // _STEPS), 0), min(max(a, b, c) // _STEPS + 1, size))


@inlined
def _turn(start: IntArray, end: IntArray, x: int, y: int) -> int:
    return (end[0] - start[0]) * (y - start[1]) - (end[1] - start[1]) * (x - start[0])


@inlined
def _is_left(start: IntArray, end: IntArray, x: int, y: int) -> bool:
    """Tell whether a point is left of an edge.

    A point on an edge belongs to exactly one of the two faces that share it.
    """
    turn = _turn(start, end, x, y)
    return turn > 0 if turn != 0 else (end[1], start[0]) < (start[1], end[0])
