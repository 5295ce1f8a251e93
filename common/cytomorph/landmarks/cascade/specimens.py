"""The training specimens: their shapes, poses and folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, Image, IntArray
from cytomorph.landmarks.cascade.settings import FOLDS
from cytomorph.landmarks.pyramid import Pyramid, mostly_in_colour
from cytomorph.shapes.pose import Pose, as_complex
from cytomorph.shapes.procrustes import Alignment, align_shapes, has_extent

# A lone landmark has no radius; this share of its image's size stands in.
_LONE_RADIUS = 0.2


@dataclass(frozen=True)
class Specimens:
    """One view of each annotated image and, for a symmetric structure, then a second with left and right swapped.

    Attributes
    ----------
    image_indices, folds : (n_views,) arrays
    shapes : (n_views, n_landmarks) complex array
    """

    images: Sequence[Image]
    colour: bool
    image_indices: IntArray
    folds: IntArray
    shapes: Array
    alignment: Alignment
    n_originals: int
    _sizes: dict[int, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def gather(
        cls, images: Sequence[Image], points: FloatArray, completed: FloatArray, swapped: list[int] | None
    ) -> Self:
        """`completed` is `points` with some gaps filled by guesses, which serve for the poses only."""
        indices = np.flatnonzero(~np.isnan(points).all(axis=(1, 2)))
        shapes, folds, n_originals = as_complex(points[indices]), np.arange(len(indices)) % FOLDS, len(indices)
        colour = mostly_in_colour(images, indices.tolist())
        posed = as_complex(completed[indices])
        if swapped is not None:
            posed = np.vstack([posed, posed[:, swapped]])
            shapes, indices, folds = np.vstack([shapes, shapes[:, swapped]]), np.tile(indices, 2), np.tile(folds, 2)
        mean, poses, aligned = align_shapes(posed) if has_extent(posed) else _lone_alignment(images, indices, shapes)
        # One or two points fit any shape, and would make the shape model too narrow.
        has_shape = np.count_nonzero(~np.isnan(shapes), axis=1, keepdims=True) > 2
        alignment = Alignment(mean, poses, np.where(has_shape & ~np.isnan(shapes), aligned, np.nan))
        return cls(images, colour, indices, folds, shapes, alignment, n_originals)

    @property
    def centres(self) -> Array:
        return np.array([pose.centre for pose in self.alignment.poses])

    @property
    def factors(self) -> Array:
        return np.array([pose.factor for pose in self.alignment.poses])

    @property
    def mirrored(self) -> BoolArray:
        return np.array([pose.mirrored for pose in self.alignment.poses])

    def pyramid(self, image_index: int) -> Pyramid:
        pyramid = Pyramid(self.images[image_index], colour=self.colour)
        self._sizes[image_index] = pyramid.width, pyramid.height
        return pyramid

    def size(self, image_index: int) -> tuple[int, int]:
        """Give an image's width and height, reading it only if no patch has been cut from it."""
        return self._sizes.get(image_index) or self.images[image_index].shape[1::-1]


def _lone_alignment(images: Sequence[Image], indices: IntArray, shapes: Array) -> Alignment:
    centres = np.nanmean(shapes, axis=1).tolist()
    sizes = [np.sqrt(np.prod(images[index].shape[:2])) for index in indices.tolist()]
    poses = [Pose(complex(_LONE_RADIUS * size), centre) for size, centre in zip(sizes, centres, strict=True)]
    return Alignment(np.zeros(shapes.shape[1], complex), poses, shapes * 0)
