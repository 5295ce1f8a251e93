"""Cut each specimen out of an image that holds several, since a detector learns from one specimen an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from cytomorph.arrays import FloatArray, Image
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.several import radius_of

# In radii. Patches see a little beyond the landmarks, but no neighbour should fit into the crop whole.
_MARGIN = 0.8


class Crop(NamedTuple):
    """A part of an image, in whole pixels."""

    left: int
    top: int
    width: int
    height: int

    @classmethod
    def around(cls, points: FloatArray, radius: float, size: tuple[int, int]) -> Self:
        """Frame (n_landmarks, 2) points on an image of this width and height.

        `radius` is that of a whole specimen, which leaves room for the landmarks that this one lacks.
        """
        own = radius_of(as_complex(points)) if np.isfinite(points[:, 0]).sum() > 1 else 0.0
        margin = _MARGIN * max(own, radius) + 2.5 * max(radius - own, 0) * np.isnan(points).any()
        left, top = np.floor(np.nanmin(points, axis=0) - margin).clip(0, np.subtract(size, 1)).astype(int).tolist()
        right, bottom = np.ceil(np.nanmax(points, axis=0) + margin + 1).clip(1, size).astype(int).tolist()
        return cls(left, top, right - left, bottom - top)

    def of(self, image: Image) -> Image:
        """Cut this part out of an image."""
        return image[self.top : self.top + self.height, self.left : self.left + self.width]


def plan_crops(points: FloatArray, sizes: Sequence[tuple[int, int]]) -> list[Crop]:
    """Frame each of (n_specimens, n_landmarks, 2) specimens, whose images have these sizes."""
    counts = np.isfinite(points[..., 0]).sum(axis=1)
    radius = float(np.median([radius_of(shape) for shape in as_complex(points[counts == counts.max()])]))
    return [
        Crop.around(own, radius if count < counts.max() or count == 1 else 0.0, size)
        for own, count, size in zip(points, counts, sizes, strict=True)
    ]


@dataclass(frozen=True)
class _Cropped(Sequence[Image]):
    images: Sequence[Image]
    crops: Sequence[Crop]

    def __len__(self) -> int:
        return len(self.crops)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Cropped(self.images[index], self.crops[index])
        return self.crops[index].of(self.images[index])


def crop_specimens(images: Sequence[Image], points: FloatArray) -> tuple[Sequence[Image], FloatArray]:
    """Cut each specimen out of its image, to fit a detector on images that hold several.

    Parameters
    ----------
    images
        One for each specimen, so an image comes as often as it has specimens.
    points : (n_specimens, n_landmarks, 2) array
        Each specimen needs at least one point.

    Returns
    -------
    The crops, which are cut whenever they are indexed, and the points in their pixels.
    """
    crops = plan_crops(points, [(image.shape[1], image.shape[0]) for image in images])
    return _Cropped(images, crops), points - np.array([[crop[:2]] for crop in crops])
