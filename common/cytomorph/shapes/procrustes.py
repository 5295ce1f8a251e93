"""Generalised Procrustes alignment of shapes with missing points, from either side."""

from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, BoolArray
from cytomorph.shapes.pose import Pose

# A shape counts as mirrored only when that fits this much better: nearly collinear points fit either way.
_MIRROR_ADVANTAGE = 3.0
_MIRROR_MIN_RESIDUAL = 0.2
# In radii: the alignment ends when no point of the mean moves further.
_CONVERGED = 1e-5


class Alignment(NamedTuple):
    """The result of generalised Procrustes analysis.

    Attributes
    ----------
    mean : (n_landmarks,) complex array
        Centred, with an RMS radius of 1, and lying as most of the shapes do.
    poses
        For each shape, what carries the mean onto it.
    aligned : (n_shapes, n_landmarks) complex array
        The shapes in the mean's frame.
    """

    mean: Array
    poses: list[Pose]
    aligned: Array


def align_shapes(shapes: Array) -> Alignment:
    """Align (n_shapes, n_landmarks) complex shapes, in which NaN marks a missing point.

    Every shape needs one point, every landmark one shape, and some shape two distinct points.
    """
    present = ~np.isnan(shapes)
    first_guess = shapes[_fullest(shapes)]
    mean, poses = _normalised(first_guess), [Pose(_rms_radius(first_guess), 0j)] * len(shapes)
    for _ in range(6):
        typical = typical_pose([pose for pose, marked in zip(poses, present, strict=True) if marked.sum() > 1])
        poses = [fit_either_side(mean, shape, typical) for shape in shapes]
        aligned = np.array([pose.inverse(shape) for pose, shape in zip(poses, shapes, strict=True)])
        fitted_mean, mean = mean, _normalised(np.nanmean(aligned, axis=0))
        if np.abs(mean - fitted_mean).max() < _CONVERGED:
            break
    return _upright(Alignment(fitted_mean, poses, aligned))


def mirror_images(shapes: Array) -> BoolArray:
    """Tell which shapes are mirror images of the commoner side. It takes three points to tell."""
    usable = np.count_nonzero(~np.isnan(shapes), axis=1) > 2
    mirrored = np.zeros(len(shapes), bool)
    if usable.any() and has_extent(known := shapes[usable]):
        mirrored[usable] = [pose.mirrored for pose in align_shapes(known[:, ~np.isnan(known).all(axis=0)]).poses]
    return mirrored


def has_extent(shapes: Array) -> bool:
    """Tell whether any of these shapes, which all have a point, has two different ones."""
    return bool(np.nanmax(np.abs(shapes - np.nanmean(shapes, axis=1, keepdims=True))) > 0)


def fit_either_side(mean: Array, shape: Array, typical: Pose) -> Pose:
    """Fit the mean to the points that a shape has, keeping to the typical pose where they are too few to tell."""
    marked = ~np.isnan(shape) & ~np.isnan(mean)
    if not marked.any():
        return typical._replace(centre=complex(np.nanmean(shape)))
    mean, shape = mean[marked], shape[marked]
    stiffness = 1e-6 if len(shape) > 2 else 0.02
    same = typical.refitted(mean, shape, np.ones(len(shape)), stiffness)
    residual = np.linalg.norm(same.apply(mean) - shape)
    if len(shape) <= 2 or residual <= _MIRROR_MIN_RESIDUAL * np.linalg.norm(shape - shape.mean()):
        return same
    other = typical._replace(mirrored=not typical.mirrored).refitted(mean, shape, np.ones(len(shape)), stiffness)
    return other if residual > _MIRROR_ADVANTAGE * np.linalg.norm(other.apply(mean) - shape) else same


def typical_pose(poses: list[Pose]) -> Pose:
    """Give the commoner side, with its mean angle and centre and its median scale."""
    mirrored = 2 * sum(pose.mirrored for pose in poses) > len(poses)
    factors, centres = np.array([pose[:2] for pose in poses if pose.mirrored == mirrored]).T
    angle = np.angle(np.exp(1j * np.angle(factors)).sum())
    return Pose(complex(np.median(np.abs(factors)) * np.exp(1j * angle)), complex(centres.mean()), mirrored)


def procrustes_distances(aligned: Array, mean: Array) -> Array:
    """Give each aligned shape's RMS distance from the mean, over the points that it has."""
    return np.sqrt(np.nanmean(np.abs(aligned - mean) ** 2, axis=-1))


def _upright(alignment: Alignment) -> Alignment:
    """Turn the frame so that the typical pose is neither rotated nor mirrored."""
    typical = typical_pose(alignment.poses)
    frame = Pose(typical.factor / abs(typical.factor), 0j, typical.mirrored)
    poses = [
        Pose(complex(pose.turn(frame.inverse(np.array(1 + 0j)))), pose.centre, pose.mirrored != frame.mirrored)
        for pose in alignment.poses
    ]
    return Alignment(frame.apply(alignment.mean), poses, frame.apply(alignment.aligned))


def _fullest(shapes: Array) -> int:
    distinct = [len(np.unique(shape[~np.isnan(shape)])) for shape in shapes]
    return int(np.argmax(distinct))


def _rms_radius(shape: Array) -> float:
    return float(np.sqrt(np.nanmean(np.abs(shape - np.nanmean(shape)) ** 2)))


def _normalised(shape: Array) -> Array:
    return (shape - np.nanmean(shape)) / _rms_radius(shape)
