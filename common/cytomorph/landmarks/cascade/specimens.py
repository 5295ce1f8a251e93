"""The training specimens: their images, shapes, poses and folds, and the checks that they have a pose at all."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, Image, IntArray
from cytomorph.errors import TrainingDataError
from cytomorph.landmarks.cascade.settings import FOLDS
from cytomorph.landmarks.pyramid import CoarsePyramid, Pyramid, lie_on
from cytomorph.shapes.pose import Pose, as_complex
from cytomorph.shapes.procrustes import Alignment, align_shapes, fit_either_side, has_extent

# A lone landmark has no radius; this share of its image's size stands in.
_LONE_RADIUS = 0.2
# A person's image gives this many times the patches of a pseudo-labelled one, and all of them at least this share.
_LABELLED_WEIGHT, _LEAST_LABELLED_SHARE = 3.0, 0.25
# Poses that differ by less than this, in radians and relative scale, are covered by the patches' jitter.
_ALIKE = 0.15
# In specimen radii: more than any symmetric structure's own asymmetry.
_ASYMMETRIC = 0.25


class TrainingImages:
    """Gives the images as pyramids, and keeps those that fit into `kept_bytes`: whole, or all but the finest level."""

    def __init__(self, images: Sequence[Image], *, colour: bool, kept_bytes: float = 0, whole: bool = False) -> None:
        self.colour = colour
        self._images = images
        self._room, self._keeps_whole = kept_bytes, whole
        self._kept: dict[int, Pyramid] = {}
        self._sizes: dict[int, tuple[int, int]] = {}

    def pyramid(self, index: int) -> Pyramid:
        """Give an image as a pyramid, reading it unless it was kept."""
        if index in self._kept:
            return copy(self._kept[index])  # A finest level that it reads goes with the copy.
        pyramid = Pyramid(self._images[index], colour=self.colour)
        self._sizes[index] = pyramid.width, pyramid.height
        if (n_bytes := pyramid.level(0).nbytes * (4 if self._keeps_whole else 1) / 3) <= self._room:
            self._room -= n_bytes
            self._kept[index] = pyramid if self._keeps_whole else CoarsePyramid(pyramid, lambda: self._images[index])
        return pyramid

    def size(self, index: int) -> tuple[int, int]:
        """Give an image's width and height, reading it only if no patch has been cut from it."""
        return self._sizes.get(index) or self._images[index].shape[1::-1]

    def contains(self, index: int, points: Array) -> BoolArray:
        """Tell which complex points lie on an image."""
        return lie_on(points, complex(*self.size(index)))


@dataclass(frozen=True)
class TrainingSpecimens:
    """One view of each image with points and, for a symmetric structure, then a second with left and right swapped.

    Attributes
    ----------
    image_indices, folds : (n_views,) arrays
    pseudo_labelled : (n_views,) array
        Which views have a model's points, and not a person's.
    shapes : (n_views, n_landmarks) complex array
    """

    images: TrainingImages
    image_indices: IntArray
    folds: IntArray
    pseudo_labelled: BoolArray
    shapes: Array
    alignment: Alignment
    n_originals: int

    @classmethod
    def gather(
        cls,
        images: TrainingImages,
        points: FloatArray,
        completed: FloatArray,
        folds: IntArray,
        pseudo_labelled: BoolArray,
        swapped: list[int] | None,
    ) -> Self:
        """Align the images that have points.

        The arrays have a row for each image. `completed` is `points` with some gaps filled, for the poses only.
        """
        indices = np.flatnonzero(~np.isnan(points).all(axis=(1, 2)))
        shapes, posed, n_originals = as_complex(points[indices]), as_complex(completed[indices]), len(indices)
        if swapped is not None:
            shapes, indices = np.vstack([shapes, shapes[:, swapped]]), np.tile(indices, 2)
        if not has_extent(posed):
            mean, poses, aligned = _lone_alignment(images, indices, shapes)
        else:
            mean, poses, aligned = align_shapes(posed) if swapped is None else _symmetric_alignment(posed, swapped)
        # One or two points fit any shape, and would make the shape model too narrow.
        has_shape = np.count_nonzero(~np.isnan(shapes), axis=1, keepdims=True) > 2
        alignment = Alignment(mean, poses, np.where(has_shape & ~np.isnan(shapes), aligned, np.nan))
        return cls(images, indices, folds[indices], pseudo_labelled[indices], shapes, alignment, n_originals)

    @classmethod
    def like(
        cls,
        mean: Array,
        images: TrainingImages,
        points: FloatArray,
        indices: IntArray,
        usual: Callable[[int, int], Pose],
    ) -> Self:
        """Align the images at `indices` to a fitted model's mean, given its usual pose for a width and a height."""
        shapes, count = as_complex(points[indices]), len(indices)
        pyramids = map(images.pyramid, indices.tolist())
        poses = [
            fit_either_side(mean, shape, usual(one.width, one.height))
            for shape, one in zip(shapes, pyramids, strict=True)
        ]
        aligned = np.array([pose.inverse(shape) for pose, shape in zip(poses, shapes, strict=True)])
        return cls(
            images,
            indices,
            np.full(count, FOLDS),
            np.zeros(count, bool),
            shapes,
            Alignment(mean, poses, aligned),
            count,
        )

    @property
    def colour(self) -> bool:
        """Whether the model reads colour."""
        return self.images.colour

    @property
    def n_labelled(self) -> int:
        """The number of images that a person labelled."""
        return int(np.count_nonzero(~self.pseudo_labelled[: self.n_originals]))

    @property
    def pseudo_labelled_share(self) -> float:
        """The share of the patches that come from pseudo-labelled images."""
        n_pseudo = self.n_originals - self.n_labelled
        return min(n_pseudo / (n_pseudo + _LABELLED_WEIGHT * self.n_labelled), 1 - _LEAST_LABELLED_SHARE)

    @property
    def centres(self) -> Array:
        """Each view's centre, as a complex number."""
        return np.array([pose.centre for pose in self.alignment.poses])

    @property
    def factors(self) -> Array:
        """Each view's radius and angle, as a complex number."""
        return np.array([pose.factor for pose in self.alignment.poses])

    @property
    def mirrored(self) -> BoolArray:
        """Which views are mirror images of the mean shape."""
        return np.array([pose.mirrored for pose in self.alignment.poses])


def _symmetric_alignment(shapes: Array, swapped: list[int]) -> Alignment:
    """Align the shapes and then their twins, each of which is the mirror image of a specimen on the same side."""
    mean, poses, aligned = align_shapes(np.vstack([shapes, np.conj(shapes[:, swapped])]))
    twins = [Pose(factor.conjugate(), centre.conjugate(), not side) for factor, centre, side in poses[len(shapes) :]]
    return Alignment(mean, poses[: len(shapes)] + twins, aligned)


def _lone_alignment(images: TrainingImages, indices: IntArray, shapes: Array) -> Alignment:
    centres = np.nanmean(shapes, axis=1).tolist()
    sizes = [np.sqrt(np.prod(images.size(index))) for index in indices.tolist()]
    poses = [Pose(complex(_LONE_RADIUS * size), centre) for size, centre in zip(sizes, centres, strict=True)]
    return Alignment(np.zeros(shapes.shape[1], complex), poses, shapes * 0)


def check_one_specimen(points: FloatArray, names: Sequence[str]) -> None:
    """Refuse landmarks that no chain of images ties together, as they have no shape."""
    # Imported here, as predicting has no use for SciPy.
    from scipy.sparse.csgraph import connected_components

    marked = (~np.isnan(points[..., 0])).astype(np.int64)
    n_groups, groups = connected_components(marked.T @ marked)
    if n_groups > 1:
        first, second = (", ".join(np.array(names)[groups == group]) for group in range(2))
        raise TrainingDataError(
            f"the landmarks ({first}) never share an image with ({second}). "
            "If they belong to different views, train a model for each."
        )


def check_symmetry(points: FloatArray, names: Sequence[str], swapped: list[int]) -> None:
    """Refuse left-right pairs under which the mean shape is not its own mirror image."""
    shapes = as_complex(points)
    shapes = shapes[~np.isnan(shapes).all(axis=1)]
    if not has_extent(shapes):
        return
    mean = align_shapes(shapes).mean
    mirror = Pose(1, 0j, mirrored=True).refitted_robustly(mean[swapped], mean, np.ones(len(mean)))
    if misfits := np.array(names)[np.abs(mirror.apply(mean[swapped]) - mean) > _ASYMMETRIC].tolist():
        raise TrainingDataError(
            f"with these left-right pairs the specimens are not symmetric at {', '.join(misfits)}. "
            "Each landmark off the midline needs its twin."
        )


def tell_their_pose(points: FloatArray) -> BoolArray:
    """Mark the images that have three points, or all of them."""
    return np.isfinite(points).all(axis=2).sum(axis=1) >= min(3, points.shape[1])


def without_pose(points: FloatArray) -> BoolArray:
    """Mark the images with too few points to tell their pose, unless all specimens lie alike anyway.

    Proofreading makes such images: one point is corrected, and the others stay predictions.
    """
    shapes = as_complex(points)
    counts = np.count_nonzero(~np.isnan(shapes), axis=1)
    enough = tell_their_pose(points)
    sparse, known = (counts > 0) & ~enough, shapes[enough]
    if not sparse.any() or not enough.any() or not has_extent(known):
        return np.zeros(len(points), bool)
    poses = align_shapes(known[:, ~np.isnan(known).all(axis=0)]).poses
    spread = np.std(np.log([pose.factor for pose in poses]))
    return sparse & (spread > _ALIKE or any(pose.mirrored for pose in poses))
