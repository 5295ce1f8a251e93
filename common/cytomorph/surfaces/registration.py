"""Rigid registration of surfaces, by robust point-to-plane iterated closest points (Chen and Medioni 1992)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.surfaces.mesh import Mesh

# In millimetres, the distance at which a point has half its weight. It shrinks as the surfaces close in.
_TOLERANCES = (*[4.0] * 6, *[1.5] * 6, *[0.5] * 8)
_MOST_POINTS = 3000
# Surfaces further apart than this, in millimetres, or that look different ways, are not the same surface.
_FURTHEST, _LEAST_COSINE = 2.0, 0.7


@dataclass(frozen=True)
class MeanSurface:
    """The mean of several measurements of one rigid surface.

    Attributes
    ----------
    poses
        For each measurement, the (4, 4) map that lays `mesh` on it.
    misfits
        For each, the median distance in millimetres from the one that gave the mesh.
    spread
        At each vertex, the millimetres between the innermost and the outermost measurement.
    """

    mesh: Mesh
    poses: list[FloatArray]
    misfits: list[float]
    spread: FloatArray


def mean_surface(
    meshes: Sequence[Mesh], reference: int, starts: Sequence[FloatArray], fitted: BoolArray
) -> MeanSurface:
    """Register the `fitted` vertices of one mesh to each of the others, and move it to the mean of them all.

    `starts` are rough (4, 4) maps from the reference to each mesh.
    """
    mesh, poses, misfits, offsets = meshes[reference], [], [], []
    some = np.flatnonzero(fitted)[:: -(-np.count_nonzero(fitted) // _MOST_POINTS)]
    for index, (other, start) in enumerate(zip(meshes, starts, strict=True)):
        tree = KDTree(other.vertices, balanced_tree=False)
        pose = np.eye(4) if index == reference else _register(mesh.vertices[some], other, tree, start)
        laid = mesh.transformed(pose)
        distances, normals = _plane_distances(laid.vertices, other, tree)
        is_same = (np.abs(distances) < _FURTHEST) & (np.sum(normals * laid.normals, axis=1) > _LEAST_COSINE)
        poses.append(pose)
        misfits.append(float(np.quantile(np.abs(distances), 0.5, weights=mesh.areas * fitted, method="inverted_cdf")))
        offsets.append(np.where(is_same, distances, np.nan))
    # Sorted, so that the order of the meshes does not even change the rounding.
    mean = mesh.smooth_values(np.sort(np.nan_to_num(offsets), axis=0).mean(axis=0), 1)
    spread = np.nan_to_num(np.ptp(offsets, axis=0), nan=_FURTHEST)
    return MeanSurface(mesh.moved(mesh.vertices + mean[:, None] * mesh.normals), poses, misfits, spread)


def _register(points: FloatArray, surface: Mesh, tree: KDTree, pose: FloatArray) -> FloatArray:
    for tolerance in _TOLERANCES:
        laid = points @ pose[:3, :3].T + pose[:3, 3]
        distances, normals = _plane_distances(laid, surface, tree)
        centre, weights = laid.mean(axis=0), 1 / (1 + (distances / tolerance) ** 2)
        jacobian = np.column_stack([np.cross(laid - centre, normals), normals])
        turn, shift = np.split(np.linalg.lstsq((jacobian.T * weights) @ jacobian, weights * distances @ jacobian)[0], 2)
        step = np.eye(4)
        step[:3, :3] = Rotation.from_rotvec(turn).as_matrix()
        step[:3, 3] = centre + shift - step[:3, :3] @ centre
        pose = step @ pose
    return pose


def _plane_distances(points: FloatArray, surface: Mesh, tree: KDTree) -> tuple[FloatArray, FloatArray]:
    """Give how far inside the surface each point lies, and the surface's normal there."""
    nearest = tree.query(points)[1]
    normals = surface.normals[nearest]
    return np.sum((surface.vertices[nearest] - points) * normals, axis=1), normals
