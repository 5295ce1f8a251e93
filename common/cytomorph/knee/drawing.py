"""Label maps of knees that belong to nobody, drawn from statistics."""

from collections.abc import Sequence

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.labels import CARTILAGE_OF
from cytomorph.surfaces.filling import fill_mesh
from cytomorph.surfaces.volume import Volume

_VIEW = np.array([105.0, 125.0, 140.0])


def draw_labels(
    shapes: Sequence[BoneShape], centres: FloatArray, random: np.random.Generator, voxel: float = 0.7
) -> Volume:
    """Draw a right knee of random size and shape, from mean shapes and where they lie."""
    shape = tuple(np.ceil(_VIEW / voxel).astype(int).tolist())
    affine = np.diag([voxel, voxel, voxel, 1.0])
    affine[:3, 3] = centres[1] / 2 - _VIEW / 2 - [0, 12, 0]
    size, values = random.uniform(0.95, 1.05), np.zeros(shape, np.uint8)
    bones = {}
    for bone, centre in zip(shapes, centres, strict=True):
        deviation = np.tensordot(random.standard_normal(len(bone.modes)), bone.modes, 1)
        mesh = bones[bone.bone] = bone.mean.moved(size * (bone.mean.vertices + deviation + centre))
        thickness = bone.mean.smooth_values(bone.thickness * (bone.coverage > 0.5), 1) * random.uniform(0.9, 1.1)
        covered = mesh.moved(mesh.vertices + thickness[:, None] * mesh.normals)
        values[fill_mesh(covered, shape, affine)] = CARTILAGE_OF[bone.bone]
    for value, mesh in bones.items():
        values[fill_mesh(mesh, shape, affine)] = value
    return Volume(values, affine)
