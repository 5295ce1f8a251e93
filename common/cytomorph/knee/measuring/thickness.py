"""Bone surfaces from a label map, and the thickness of the cartilage on them."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.measure import marching_cubes

from cytomorph.arrays import FloatArray
from cytomorph.knee.labels import NAMES, AnatomyError, bounding_box
from cytomorph.surfaces.mesh import Mesh, tangents
from cytomorph.surfaces.sampling import resampled, sample
from cytomorph.surfaces.volume import Volume

_SMALLEST_BONE_MM3 = 5000.0
_MESH_SPACING_MM = 0.8
# Traced cartilage often ends along a slice. Rows of vertices parallel to that rim would all gain or lose it at once.
_ASKEW = Rotation.from_rotvec([0.07, 0.09, 0.11]).as_matrix()
_NORMAL_BLUR_MM = 1.0
_STEP_MM = 0.15
# A ray starts inside the bone, since a smooth mesh does not follow every voxel.
_OFFSETS_MM = np.arange(-2.0, 9.0, _STEP_MM, dtype=np.float32)
# Cartilage that starts further out than this lies on some other part of the bone.
_LATEST_START_MM = 1.5
_TRACE = 0.02
# Anything thinner is the blurred rim of the cartilage beside it.
_THINNEST_MM = 0.3
# Points spread evenly over a disc of a little more than unit area, like the seeds of a sunflower.
_SEEDS = np.arange(12) + 0.5
_PATCH = 0.7 * np.sqrt(_SEEDS / len(_SEEDS))[:, None] * np.column_stack([np.cos(2.4 * _SEEDS), np.sin(2.4 * _SEEDS)])


def bone_surface(labels: Volume, bone: int, spacing: float = _MESH_SPACING_MM) -> Mesh:
    """Mesh a bone smoothly, with vertices about `spacing` apart whatever the voxel size."""
    mask = Volume(labels.values == bone, labels.affine)
    if (size := np.count_nonzero(mask.values) * mask.spacing.prod()) < _SMALLEST_BONE_MM3:
        raise AnatomyError(f"label {bone}, the {NAMES[bone]}, fills only {size:,.0f} cubic millimetres.")
    return surface_of(mask, f"label {bone}, the {NAMES[bone]},", spacing)


def surface_of(mask: Volume, name: str, spacing: float = _MESH_SPACING_MM) -> Mesh:
    """Make a smooth mesh of a mask. `name` is for the error if the mask is empty."""
    mask = mask.crop(bounding_box(mask.values))
    if not mask.values.size:
        raise AnatomyError(f"{name} is absent.")
    # Averaging first keeps the coarser grid from turning the voxels' steps into ripples.
    widths = 2 * np.floor(spacing / mask.spacing / 2 + 0.1).astype(int) + 1
    shares = ndimage.uniform_filter(mask.values, widths, np.float32, mode="constant")
    to_voxels = _ASKEW * spacing / mask.spacing[:, None]
    extent = np.array(mask.values.shape)
    shape = np.ceil(np.abs(np.linalg.inv(to_voxels)) @ extent).astype(int) + 8
    mapping = np.eye(4)
    mapping[:3] = np.column_stack([to_voxels, (extent - 1) / 2 - to_voxels @ (shape - 1) / 2])
    padded = np.eye(4)
    padded[:3, 3] = -1
    even = resampled(Volume(np.pad(shares, 1), padded), mapping, shape)
    even = ndimage.gaussian_filter(even, max(0.9, 0.45 * mask.spacing.max() / spacing), mode="constant")
    if even.max() <= 0.5:
        raise AnatomyError(f"{name} is too scattered to have a surface.")
    vertices, faces, _, _ = marching_cubes(even, 0.5, gradient_direction="ascent")
    return Mesh(vertices.astype(float), faces).transformed(mask.affine @ mapping)


def smooth_normals(bone: Mesh) -> FloatArray:
    """Average the mesh's normals over each vertex's neighbourhood."""
    # One round of averaging spreads a value over about half an edge.
    rounds = round(4 * _NORMAL_BLUR_MM**2 / bone.areas.mean())
    normals = bone.smooth_values(bone.normals, rounds)
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-9)


def thickness_on(bone: Mesh, cartilage: Volume) -> FloatArray:
    """Measure, at each vertex, the millimetres of a mask that the bone's normal crosses."""
    return thickness_and_coverage(bone, cartilage)[0]


def thickness_and_coverage(bone: Mesh, cartilage: Volume) -> tuple[FloatArray, FloatArray]:
    """Give the thickness of the cartilage around each vertex, and the share of the vertex's area that it covers."""
    cartilage = cartilage.crop(bounding_box(cartilage.values))
    if not cartilage.values.size:
        return np.zeros(len(bone.vertices)), np.zeros(len(bone.vertices))
    # Without a margin, cartilage that touches the edge of a tightly cropped map would run on beyond it.
    affine = cartilage.affine.copy()
    affine[:3, 3] = cartilage.to_points(np.full(3, -1))
    cartilage = Volume(np.pad(np.ascontiguousarray(cartilage.values, np.uint8), 1), affine)
    normals = smooth_normals(bone)
    thickness = _cast(cartilage, bone.vertices, normals)
    coverage = (thickness > 0).astype(float)

    # One ray a vertex would make a narrow region's area, and so its mean, depend on where the vertices happen to fall.
    rim = np.unique(bone.edges[np.ptp(coverage[bone.edges], axis=1) > 0])
    offsets = np.sqrt(bone.areas[rim, None, None]) * (_PATCH @ np.stack(tangents(normals[rim]), 1))
    starts = (bone.vertices[rim, None] + offsets).reshape(-1, 3)
    around = _cast(cartilage, starts, np.repeat(normals[rim], len(_PATCH), axis=0)).reshape(-1, len(_PATCH))
    coverage[rim] = (around > 0).mean(axis=1)
    thickness[rim] = around.mean(axis=1) / np.maximum(coverage[rim], 1e-9)
    return thickness, coverage


def _cast(cartilage: Volume, starts: FloatArray, directions: FloatArray) -> FloatArray:
    """Sum the interpolated mask along rays. Unlike finding its two borders, that leaves no bias from the voxel grid."""
    starts, directions = starts.astype(np.float32)[:, None], directions.astype(np.float32)[:, None]
    near = _OFFSETS_MM[_OFFSETS_MM <= _LATEST_START_MM][::2, None]
    rays = np.flatnonzero(sample(cartilage, starts + near * directions).max(axis=1) > _TRACE)
    shares = sample(cartilage, starts[rays] + _OFFSETS_MM[:, None] * directions[rays])
    has_begun = np.maximum.accumulate(shares, axis=1) > 0.25
    has_ended = np.logical_or.accumulate((shares < _TRACE) & (has_begun | (_OFFSETS_MM > _LATEST_START_MM)), axis=1)
    lengths = np.zeros(len(starts))
    lengths[rays] = _STEP_MM * np.sum(shares, axis=1, where=~has_ended)
    return np.where(lengths < _THINNEST_MM, 0, lengths)
