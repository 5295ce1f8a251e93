"""A first mesh of a bone, from the share of knees that are bone at each place."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from cytomorph.arrays import FloatArray
from cytomorph.knee.atlas.outlines import SHAFT_DIRECTION, Outline, solid
from cytomorph.knee.labels import FEMUR, TIBIA
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume

# Millimetres from the centre of the volume of interest: where the mesh starts to thin out, and where it ends.
_FINE_UNTIL = {FEMUR: 15.0, TIBIA: -3.0}
SHAFT_END = {FEMUR: 95.0, TIBIA: 80.0}
_HALF_WIDTH = 62.0
_THINNING = 40.0


def template(
    maps: Sequence[Volume], outlines: Sequence[Outline], poses: Sequence[tuple[FloatArray, FloatArray]], size: int
) -> Mesh:
    """Mesh the average bone with about `size` vertices, which lie closest together at the joint.

    Each pose is the matrix and shift that carry the model's frame into one label map.
    """
    bone, step = outlines[0].bone, 1.5
    across = np.arange(-_HALF_WIDTH, _HALF_WIDTH, step)
    heights = _heights(bone, step) if SHAFT_DIRECTION[bone] else across
    grid = np.stack(np.meshgrid(across, across, heights, indexing="ij"), axis=-1)
    share = np.mean([_occupancy(*knee, grid) for knee in zip(maps, outlines, poses, strict=True)], axis=0)
    share = np.pad(ndimage.gaussian_filter(share, 0.8, mode="nearest"), 2)

    zoom = np.sqrt(size / len(_surface(share).vertices))
    resized = ndimage.zoom(share, zoom, order=1)
    mesh = _relaxed(_surface(resized))
    indices = mesh.vertices * (np.array(share.shape) - 1) / (np.array(resized.shape) - 1) - 2
    axes = (across, across, heights)
    vertices = [np.interp(index, np.arange(len(axis)), axis) for index, axis in zip(indices.T, axes, strict=True)]
    return Mesh(np.column_stack(vertices), mesh.faces)


def _heights(bone: int, step: float) -> FloatArray:
    along = [-40.0]
    while along[-1] < SHAFT_END[bone]:
        along.append(along[-1] + step * (1 + max(along[-1] - _FINE_UNTIL[bone], 0) / _THINNING * 2))
    return np.sort(SHAFT_DIRECTION[bone] * np.array(along))


def _occupancy(labels: Volume, outline: Outline, pose: tuple[FloatArray, FloatArray], grid: FloatArray) -> FloatArray:
    """Sample one bone on the grid, with its shaft carried on past the end of the scan."""
    matrix, shift = pose
    points = grid.copy()
    if direction := SHAFT_DIRECTION[outline.bone]:
        end = (direction * np.linalg.solve(matrix, (outline.points - shift).T)[2]).max() - 10
        points[..., 2] = direction * np.minimum(direction * grid[..., 2], end)
    indices = labels.to_indices(points @ matrix.T + shift)
    return ndimage.map_coordinates(labels.values, np.moveaxis(indices, -1, 0), order=0) == outline.bone


def _surface(share: FloatArray) -> Mesh:
    share = np.where(solid(share > 0.5), share.clip(0.51), share.clip(None, 0.49))
    vertices, faces, *_ = marching_cubes(share, 0.5, gradient_direction="ascent")
    return Mesh(vertices.astype(float), faces.astype(np.int32))


def _relaxed(mesh: Mesh) -> Mesh:
    """Slide vertices within the surface, as marching cubes leaves slivers."""
    for _ in range(20):
        pull, normals = mesh.smooth_values(mesh.vertices, 1) - mesh.vertices, mesh.normals
        mesh = mesh.moved(mesh.vertices + 1.4 * (pull - 0.8 * normals * np.sum(pull * normals, 1)[:, None]))
    return mesh
