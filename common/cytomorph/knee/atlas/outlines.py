"""The surface of a labelled bone as points, and the pose that carries one such surface onto another."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.knee.labels import FEMUR, PATELLA, TIBIA, bounding_box
from cytomorph.surfaces.volume import Volume

# Which way each shaft leaves the joint along z, and the length in millimetres of the end by which bones are aligned.
# The patella has no shaft, and is all joint end.
SHAFT_DIRECTION = {FEMUR: 1.0, TIBIA: -1.0, PATELLA: 0.0}
JOINT_END = {FEMUR: 50.0, TIBIA: 35.0, PATELLA: np.inf}
MIRROR = np.diag([-1.0, 1.0, 1.0])
_MOST_POINTS = 30_000
_CUT_MARGIN = 4.0


@dataclass(frozen=True)
class Outline:
    """Points on a bone's surface, without the face where the scan cuts its shaft."""

    bone: int
    points: FloatArray
    normals: FloatArray

    @classmethod
    def of(cls, labels: Volume, bone: int) -> Self:
        """Trace one bone of a label map."""
        mask = labels.values == bone
        box = bounding_box(mask, 3)
        filled = solid(mask[box])
        smooth = ndimage.gaussian_filter(filled.astype(np.float32), 0.6 / labels.spacing, mode="nearest", truncate=3)
        rim = np.argwhere(filled & ~ndimage.binary_erosion(filled, border_value=1))
        rim = rim[np.random.default_rng(0).permutation(len(rim))[:_MOST_POINTS]]
        slopes = np.column_stack([np.gradient(smooth, axis=axis)[*rim.T] for axis in range(3)])
        slopes = slopes @ np.linalg.inv(labels.affine[:3, :3])
        steepness = np.linalg.norm(slopes, axis=1, keepdims=True).clip(0.1)
        normals = -slopes / steepness
        # A voxel on the rim lies inside the bone, by as much as its smoothed value exceeds one half.
        points = labels.to_points(rim + [part.start for part in box])
        points += normals * ((smooth[*rim.T, None] - 0.5) / steepness).clip(-0.5, 1)
        along = SHAFT_DIRECTION[bone] * points[:, 2]
        is_cut = (SHAFT_DIRECTION[bone] * normals[:, 2] > 0.7) & (along > along.min() + JOINT_END[bone])
        kept = ~is_cut & (along <= along.max() - abs(SHAFT_DIRECTION[bone]) * _CUT_MARGIN / 2)
        return cls(bone, points[kept], normals[kept])

    @cached_property
    def tree(self) -> KDTree:
        """A search tree of its points."""
        return KDTree(self.points)

    @cached_property
    def joint_end(self) -> FloatArray:
        """Its points near the joint."""
        return joint_end(self.points, self.bone)

    @property
    def centre(self) -> FloatArray:
        """The middle of the volume of interest, which is the box around the joint end."""
        return (self.joint_end.min(axis=0) + self.joint_end.max(axis=0)) / 2

    def covers(self, points: FloatArray) -> BoolArray:
        """Tell which points lie before the end of the labelled shaft."""
        direction = SHAFT_DIRECTION[self.bone]
        return direction * points[:, 2] <= (direction * self.points[:, 2]).max() - abs(direction) * _CUT_MARGIN


def joint_end(points: FloatArray, bone: int) -> FloatArray:
    """Keep the points of a bone that lie near the joint."""
    along = SHAFT_DIRECTION[bone] * points[:, 2]
    return points[along < along.min() + JOINT_END[bone]]


def solid(mask: BoolArray) -> BoolArray:
    """Keep a mask's largest part, and fill its cavities."""

    def largest(part: BoolArray) -> BoolArray:
        numbers = ndimage.label(part)[0]
        return numbers == 1 + np.bincount(numbers[part], minlength=2)[1:].argmax()

    return ~largest(np.pad(~largest(mask), 1, constant_values=True))[1:-1, 1:-1, 1:-1]


def align(points: FloatArray, outline: Outline) -> tuple[FloatArray, FloatArray, float]:
    """Find the similarity that lays a joint end on an outline: its matrix, shift and mean remaining distance."""
    points = points[:: 1 + len(points) // 800]
    matrix = np.eye(3) * np.ptp(outline.joint_end[:, 0]) / np.ptp(points[:, 0])
    shift = outline.centre - matrix @ (points.min(axis=0) + points.max(axis=0)) / 2
    for _ in range(15):
        moved = points @ matrix.T + shift
        distances, nearest = outline.tree.query(moved)
        normals, middle = outline.normals[nearest], moved.mean(axis=0)
        arms = moved - middle
        effects = np.column_stack([normals, np.cross(arms, normals), np.sum(arms * normals, axis=1)])
        step = np.linalg.lstsq(effects, np.sum((outline.points[nearest] - moved) * normals, axis=1))[0]
        change = Rotation.from_rotvec(step[3:6]).as_matrix() * np.exp(step[6])
        matrix, shift = change @ matrix, change @ (shift - middle) + middle + step[:3]
    return matrix, shift, float(distances.mean())
