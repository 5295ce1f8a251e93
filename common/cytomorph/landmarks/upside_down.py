"""Notice points whose y axis is upside down.

Such points still form good shapes, so only the images can tell: a landmark looks alike from image to image where the
points are right, and not where they are wrong.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from cytomorph.arrays import Array, FloatArray, Image
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose, as_complex
from cytomorph.shapes.procrustes import align_shapes

_SIDE, _RESOLUTION = 16, 50
_MIN_IMAGES = 5
_MOST_LANDMARKS = 100
_LEAST_LIKENESS = 0.05


class UpsideDown(NamedTuple):
    """`most` says that the file as a whole is upside down; `images` are those that are, either way."""

    most: bool
    images: list[int]


def specimen_poses(points: FloatArray) -> list[Pose | None]:
    """Give the pose of each of (n_images, n_landmarks, 2) points, or None where there is no telling."""
    shapes = as_complex(points)
    usable = [index for index, shape in enumerate(shapes) if len(np.unique(shape[~np.isnan(shape)])) > 1]
    marked = shapes[usable][:, ~np.isnan(shapes[usable]).all(axis=0)]
    poses = dict(zip(usable, align_shapes(marked).poses, strict=True)) if usable else {}
    return [poses.get(index) for index in range(len(shapes))]


def looks_both_ways(image: Image, points: FloatArray, pose: Pose | None) -> FloatArray:
    """Describe the image around each point, as given and with y turned: (2, n_landmarks, n_values), 0 for a gap.

    Of very many landmarks, an evenly spread choice is described: more would tell no more.
    """
    points = points[:: math.ceil(len(points) / _MOST_LANDMARKS)]
    if pose is None:
        return np.zeros((2, len(points), _SIDE**2), np.float32)
    pyramid, places = Pyramid(image, colour=False), as_complex(points)
    turned = np.conj(places) + 1j * (pyramid.height - 1), Pose(pose.factor.conjugate(), 0j, not pose.mirrored)
    return np.array([describe_places(pyramid, places, pose), describe_places(pyramid, *turned)])


def find_upside_down(looks: Sequence[FloatArray]) -> UpsideDown:
    """Judge from every image's `looks_both_ways`."""
    if len(looks) < _MIN_IMAGES:
        return UpsideDown(False, [])
    both = np.array(looks)
    as_given, turned = likeness_to_others(both[:, 0], both[:, 0]), likeness_to_others(both[:, 1], both[:, 1])
    if np.median(turned) > 2 * max(float(np.median(as_given)), _LEAST_LIKENESS / 2):
        wrong = turned > likeness_to_others(both[:, 0], both[:, 1])
        if wrong.mean() > 0.8:
            return UpsideDown(True, np.flatnonzero(wrong).tolist())
    usual, turned = float(np.quantile(as_given, 0.75)), likeness_to_others(both[:, 1], both[:, 0])
    wrong = (usual > 3 * _LEAST_LIKENESS) & (turned > 0.5 * usual) & (as_given < 0.5 * turned)
    return UpsideDown(False, np.flatnonzero(wrong).tolist())


def describe_places(pyramid: Pyramid, places: Array, pose: Pose | None) -> FloatArray:
    """Describe the image around a specimen's complex points: (n_landmarks, n_values), 0 for a gap."""
    looks, marked = np.zeros((len(places), _SIDE**2), np.float32), ~np.isnan(places)
    if pose is not None and marked.any():
        axes = Pose(pose.factor / _RESOLUTION, 0j, pose.mirrored).axes()
        patches = pyramid.cut(places[marked], *axes, (_SIDE, _SIDE))[..., 0].astype(np.float32)
        # Smooth shading and flat background would look alike anywhere.
        details = np.array([patch - cv2.GaussianBlur(patch, (0, 0), 2) for patch in patches]).reshape(len(patches), -1)
        looks[marked] = details / (np.linalg.norm(details, axis=1, keepdims=True) + _SIDE)
    return looks


def likeness_to_others(looks: FloatArray, references: FloatArray) -> FloatArray:
    """Correlate each image's (n_landmarks, n_values) look with the mean of the other images' references."""
    others = references.sum(axis=0) - references
    others /= np.linalg.norm(others, axis=2, keepdims=True) + 1e-6
    return (looks * others).sum(axis=(1, 2)) / np.maximum(np.count_nonzero(looks.any(axis=2), axis=1), 1)
