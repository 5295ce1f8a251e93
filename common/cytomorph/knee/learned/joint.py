"""The part of a scan in which one bone's cartilage can lie, resampled so that it looks alike in every knee."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from scipy.linalg import orthogonal_procrustes
from scipy.spatial import KDTree

from cytomorph.arrays import Array, BoolArray, FloatArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.gradients import cartilage_level
from cytomorph.knee.preparing import resampled
from cytomorph.knee.profiles import Profiles
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume

VOXEL = 0.5
# The nodes that get learned costs, in millimetres outward from the bone.
DEPTHS = (-1.5, 7.5)
# Room around the mean shape's cartilage: for a large knee, its columns and the patches around their nodes.
_GROWTH, _MARGIN = 1.2, 13.0


@dataclass(frozen=True)
class Joint:
    """One bone's cartilage zone: its columns, and the scan resampled around them.

    Attributes
    ----------
    profiles
        The columns of the shape's cartilage zone, cut to `DEPTHS`.
    box
        Intensities along the axes of the mean shape. Its size depends on that shape alone.
    level
        The intensity of cartilage in the scan, which is 1 in `box`.
    gaps
        Each column's distance from the other bone.
    """

    shape: BoneShape
    profiles: Profiles
    box: Volume
    level: float
    gaps: FloatArray

    @classmethod
    def of(cls, whole: Profiles, shape: BoneShape, other_bone: Mesh) -> Self:
        """Cut the joint out of a bone's columns and their scan."""
        profiles = whole.only(shape.zone).trimmed(learned_nodes(whole))
        mean, found = shape.mean.vertices[shape.zone], profiles.columns.points[:, profiles.columns.base].astype(float)
        axes = orthogonal_procrustes(mean - mean.mean(axis=0), found - found.mean(axis=0))[0].T
        size = np.ceil((_GROWTH * np.ptp(mean, axis=0) + 2 * _MARGIN) / VOXEL).astype(int)
        along = found @ axes
        affine = np.eye(4)
        affine[:3] = axes @ np.column_stack([VOXEL * np.eye(3), (along.min(0) + along.max(0) - VOXEL * size) / 2])
        level = cartilage_level(profiles, shape)
        box = Volume(resampled(whole.scan.volume, affine, size) / np.float32(level), affine)
        return cls(shape, profiles, box, level, KDTree(other_bone.vertices).query(found)[0])

    def along_surface(self, values: FloatArray, rounds: int) -> FloatArray:
        """Blur (n_columns, n_nodes) values between neighbouring columns, each depth by itself."""
        field = np.zeros((len(self.shape.zone), values.shape[1] + 1), np.float32)
        field[self.shape.zone] = np.column_stack([values, np.ones(len(values))])
        field = self.shape.mean.smooth_values(field, rounds)[self.shape.zone]
        return field[:, :-1] / field[:, -1:]


def learned_nodes(profiles: Profiles) -> BoolArray:
    """Mark the nodes of a column that get learned costs."""
    return (profiles.offsets > DEPTHS[0] - 1e-3) & (profiles.offsets < DEPTHS[1] + 1e-3)


def filtered(values: FloatArray, taps: Array) -> Array:
    """Apply one filter along all three axes. OpenCV does this ten times faster than SciPy."""
    planes = np.array([cv2.sepFilter2D(plane, -1, taps, taps) for plane in values])
    return cv2.sepFilter2D(planes.reshape(len(values), -1), -1, np.ones(1), taps).reshape(values.shape)


def blurred(values: FloatArray, width: float) -> FloatArray:
    """Blur a box by a Gaussian of `width` millimetres."""
    return filtered(values, cv2.getGaussianKernel(2 * round(3 * width / VOXEL) + 1, width / VOXEL))
