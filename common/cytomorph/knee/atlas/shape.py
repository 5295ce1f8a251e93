"""What is known of a bone before its scan is seen, and label maps of nobody's knee that are drawn from that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.knee.labels import CARTILAGE_OF
from cytomorph.surfaces.filling import fill_mesh
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume

_VIEW = np.array([105.0, 125.0, 140.0])


@dataclass(frozen=True)
class BoneShape:
    """Statistics over right knees, in LPS with the origin at the centre of the bone's volume of interest.

    Attributes
    ----------
    bone
        Its label value.
    modes : (n_modes, n_vertices, 3) array
        The main ways in which bones differ from the mean, each by one standard deviation.
    coverage : (n_vertices,) array
        The share of knees with cartilage at each vertex.
    thickness : (n_vertices,) array
        Its mean thickness in those knees, in millimetres.
    """

    bone: int
    mean: Mesh
    modes: FloatArray
    coverage: FloatArray
    thickness: FloatArray

    @cached_property
    def joint(self) -> BoolArray:
        """The vertices at which most knees have cartilage."""
        return self.coverage >= 0.5 * self.coverage.max()

    @cached_property
    def rim(self) -> BoolArray:
        """The vertices near which cartilage ends in some knees."""
        return self.zone & (self.mean.smooth_values(self.coverage, 4) < 0.95 * self.coverage.max())

    @cached_property
    def zone(self) -> BoolArray:
        """The vertices at which any knee had cartilage, and those near them."""
        return self.mean.smooth_values(self.coverage, 6) > 0.005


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
