"""The training specimens: their images, shapes, poses and folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, Image, IntArray
from cytomorph.landmarks.pyramid import Pyramid, lie_on
from cytomorph.shapes.pose import Pose, as_complex
from cytomorph.shapes.procrustes import Alignment, align_shapes, has_extent

# A lone landmark has no radius; this share of its image's size stands in.
_LONE_RADIUS = 0.2
# A person's image gives this many times the patches of a self-labelled one, and all of them at least this share.
_LABELLED_WEIGHT, _LEAST_LABELLED_SHARE = 3.0, 0.25


class TrainingImages:
    """Gives the images as pyramids, and keeps those that fit into `kept_bytes`."""

    def __init__(self, images: Sequence[Image], *, colour: bool, kept_bytes: float = 0) -> None:
        self.colour = colour
        self._images = images
        self._room = kept_bytes
        self._kept: dict[int, Pyramid] = {}
        self._sizes: dict[int, tuple[int, int]] = {}

    def pyramid(self, index: int) -> Pyramid:
        if index in self._kept:
            return self._kept[index]
        pyramid = Pyramid(self._images[index], colour=self.colour)
        self._sizes[index] = pyramid.width, pyramid.height
        if (n_bytes := pyramid.level(0).nbytes * 4 / 3) <= self._room:
            self._room -= n_bytes
            self._kept[index] = pyramid
        return pyramid

    def size(self, index: int) -> tuple[int, int]:
        """Give an image's width and height, reading it only if no patch has been cut from it."""
        return self._sizes.get(index) or self._images[index].shape[1::-1]

    def contains(self, index: int, points: Array) -> BoolArray:
        return lie_on(points, complex(*self.size(index)))


@dataclass(frozen=True)
class Specimens:
    """One view of each image with points and, for a symmetric structure, then a second with left and right swapped.

    Attributes
    ----------
    image_indices, folds : (n_views,) arrays
    guessed : (n_views,) array
        Which views have a model's points, and not a person's.
    shapes : (n_views, n_landmarks) complex array
    """

    images: TrainingImages
    image_indices: IntArray
    folds: IntArray
    guessed: BoolArray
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
        guessed: BoolArray,
        swapped: list[int] | None,
    ) -> Self:
        """The arrays have a row for each image. `completed` is `points` with some gaps filled, for the poses only."""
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
        return cls(images, indices, folds[indices], guessed[indices], shapes, alignment, n_originals)

    @property
    def colour(self) -> bool:
        return self.images.colour

    @property
    def n_labelled(self) -> int:
        return int(np.count_nonzero(~self.guessed[: self.n_originals]))

    @property
    def guessed_share(self) -> float:
        """The share of the patches that come from self-labelled images."""
        n_guessed = self.n_originals - self.n_labelled
        return min(n_guessed / (n_guessed + _LABELLED_WEIGHT * self.n_labelled), 1 - _LEAST_LABELLED_SHARE)

    @property
    def centres(self) -> Array:
        return np.array([pose.centre for pose in self.alignment.poses])

    @property
    def factors(self) -> Array:
        return np.array([pose.factor for pose in self.alignment.poses])

    @property
    def mirrored(self) -> BoolArray:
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
