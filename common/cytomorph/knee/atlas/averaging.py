"""Deform one mesh onto every labelled bone, and take the statistics of its vertices."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import splu

from cytomorph.arrays import FloatArray
from cytomorph.knee.atlas.outlines import MIRROR, Outline, align, joint_end
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.atlas.template import template
from cytomorph.knee.labels import CARTILAGE_OF
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume

# At most half as many modes as knees are kept, so that they cannot be combined into any one person's bone.
_MOST_MODES = 12
_STIFFNESSES = (300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3)
_DEPTHS = np.arange(-1.0, 8.0, 0.1)

Pose = tuple[FloatArray, FloatArray]


def average_bone(maps: Sequence[Volume], outlines: Sequence[Outline], lefts: Sequence[bool], size: int) -> BoneShape:
    """Make a mean shape of about `size` vertices from one bone's outlines, and the label maps that they come from."""
    bone = outlines[0].bone
    flips = [MIRROR if left else np.eye(3) for left in lefts]
    first = (outlines[0].joint_end - outlines[0].centre) @ flips[0]
    poses = [pose_on(first, outline, left) for outline, left in zip(outlines, lefts, strict=True)]
    # The model lies as the knees do on average, and has their average size.
    before, sizes, after = np.linalg.svd(np.mean([flip @ pose[0] for flip, pose in zip(flips, poses, strict=True)], 0))
    typical = np.linalg.inv(before @ after * sizes.mean())
    mean = template(maps, outlines, [(matrix @ typical, shift) for matrix, shift in poses], size)

    def fit(knee: int) -> tuple[FloatArray, FloatArray]:
        mesh, (matrix, shift) = lay_on(mean, outlines[knee], lefts[knee])
        return (mesh.vertices - shift) @ np.linalg.inv(matrix).T, _thickness(maps[knee], mesh, CARTILAGE_OF[bone])

    shapes, thicknesses = map(np.array, zip(*map(fit, range(len(maps))), strict=True))
    coverage = mean.smooth_values((thicknesses > 0.3).mean(axis=0), 2)
    thickness = mean.smooth_values(thicknesses.mean(axis=0), 2) / coverage.clip(1e-3)
    return BoneShape(bone, mean.moved(shapes.mean(axis=0)), _modes(mean, shapes), coverage, thickness)


def lay_on(mean: Mesh, outline: Outline, is_left: bool) -> tuple[Mesh, Pose]:
    """Deform a mean shape onto a labelled bone. Also give the similarity that carries it close."""
    matrix, shift = pose_on(joint_end(mean.vertices, outline.bone), outline, is_left)
    return _deformed(mean.transformed(np.column_stack([matrix, shift])), outline), (matrix, shift)


def pose_on(end: FloatArray, outline: Outline, is_left: bool) -> Pose:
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
        solver = splu(sparse.csc_matrix(sparse.diags(weights) + stiffness * stretching), permc_spec="COLAMD")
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
