"""Make a bone's mean shape: mesh the average bone, deform that mesh onto every labelled one, and take statistics."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import splu
from skimage.measure import marching_cubes

from cytomorph.arrays import FloatArray
from cytomorph.knee.atlas.outlines import MIRROR, SHAFT_DIRECTION, Outline, align, joint_end, solid
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.labels import CARTILAGE_OF, FEMUR, TIBIA
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume

# At most half as many modes as knees are kept, so that they cannot be combined into any one person's bone.
_MOST_MODES = 12
_STIFFNESSES = (300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3)
_DEPTHS = np.arange(-1.0, 8.0, 0.1)

Similarity = tuple[FloatArray, FloatArray]

# Millimetres from the centre of the volume of interest: where the mesh starts to thin out, and where it ends.
_FINE_UNTIL = {FEMUR: 15.0, TIBIA: -3.0}
SHAFT_END = {FEMUR: 95.0, TIBIA: 80.0}
_HALF_WIDTH = 62.0
_THINNING = 40.0


def average_bone(
    maps: Sequence[Volume], outlines: Sequence[Outline], lefts: Sequence[bool], size: int
) -> tuple[BoneShape, Sequence[Mesh]]:
    """Make a mean shape of about `size` vertices from one bone's outlines, and the label maps that they come from.

    Also give its mesh as it lies on each.
    """
    bone = outlines[0].bone
    flips = [MIRROR if left else np.eye(3) for left in lefts]
    first = (outlines[0].joint_end - outlines[0].centre) @ flips[0]
    poses = [pose_on(first, outline, left) for outline, left in zip(outlines, lefts, strict=True)]
    # The model lies as the knees do on average, and has their average size.
    before, sizes, after = np.linalg.svd(np.mean([flip @ pose[0] for flip, pose in zip(flips, poses, strict=True)], 0))
    typical = np.linalg.inv(before @ after * sizes.mean())
    mean = template(maps, outlines, [(matrix @ typical, shift) for matrix, shift in poses], size)

    meshes, poses = map(list, zip(*map(partial(lay_on, mean), outlines, lefts), strict=True))
    shapes = np.array(
        [(mesh.vertices - shift) @ np.linalg.inv(matrix).T for mesh, (matrix, shift) in zip(meshes, poses, strict=True)]
    )
    thicknesses = np.array([_thickness(*knee, CARTILAGE_OF[bone]) for knee in zip(maps, meshes, strict=True)])
    coverage = mean.smooth_values((thicknesses > 0.3).mean(axis=0), 2)
    thickness = mean.smooth_values(thicknesses.mean(axis=0), 2) / coverage.clip(1e-3)
    return BoneShape(bone, mean.moved(shapes.mean(axis=0)), _modes(mean, shapes), coverage, thickness), meshes


def lay_on(mean: Mesh, outline: Outline, is_left: bool) -> tuple[Mesh, Similarity]:
    """Deform a mean shape onto a labelled bone. Also give the similarity that carries it close."""
    matrix, shift = pose_on(joint_end(mean.vertices, outline.bone), outline, is_left)
    return _deformed(mean.transformed(np.column_stack([matrix, shift])), outline), (matrix, shift)


def pose_on(end: FloatArray, outline: Outline, is_left: bool) -> Similarity:
    """Give the similarity that lays a right knee's joint end on a labelled bone."""
    flip = MIRROR if is_left else np.eye(3)
    matrix, shift, _ = align(end @ flip, outline)
    return matrix @ flip, shift


def _deformed(mesh: Mesh, outline: Outline) -> Mesh:
    """Pull the mesh onto the outline, ever less stiffly. Past the labelled shaft it follows its neighbours."""
    stretching = laplacian(mesh.adjacency)
    is_seen = outline.covers(mesh.vertices)
    current = mesh
    for stiffness in _STIFFNESSES:
        nearest = outline.tree.query(current.vertices)[1]
        weights = is_seen * np.sum(current.normals * outline.normals[nearest], axis=1).clip(0.02)
        system = sparse.csc_matrix(sparse.diags(weights) + stiffness * stretching)
        solver = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        shifts = solver.solve(weights[:, None] * (outline.points[nearest] - mesh.vertices))
        current = mesh.moved(mesh.vertices + shifts)
    return current


def _modes(mesh: Mesh, shapes: FloatArray) -> FloatArray:
    deviations = np.array([mesh.smooth_values(shape, 6) for shape in shapes - shapes.mean(axis=0)])
    _, spreads, directions = np.linalg.svd(deviations.reshape(len(shapes), -1), full_matrices=False)
    count = min(_MOST_MODES, len(shapes) // 2)
    return (directions[:count] * spreads[:count, None] / np.sqrt(len(shapes))).reshape(count, *shapes.shape[1:])


def _thickness(labels: Volume, mesh: Mesh, cartilage: int) -> FloatArray:
    points = mesh.vertices[:, None] + _DEPTHS[:, None] * mesh.normals[:, None]
    found = ndimage.map_coordinates(labels.values, np.moveaxis(labels.to_indices(points), -1, 0), order=0) == cartilage
    # Cartilage that a normal only meets further out belongs to another part of the bone.
    return found.sum(axis=1) * (_DEPTHS[1] - _DEPTHS[0]) * found[:, _DEPTHS < 1.5].any(axis=1)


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
