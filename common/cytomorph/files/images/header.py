"""What is known of an image before it is decoded."""

from dataclasses import dataclass

import numpy as np

from cytomorph.arrays import Image

ORIENTATION_TAG = 274


@dataclass(frozen=True)
class ImageHeader:
    """
    Attributes
    ----------
    width, height
        The size as stored.
    orientation
        The EXIF orientation, which is 1 if no viewer would turn or mirror the image.
    pixel_size
        The image's own calibration, in millimetres a pixel. None if it has none, if its resolution is a default such
        as 72 or 300 dpi, or if its pixels are not square.
    """

    width: int
    height: int
    orientation: object = 1
    pixel_size: float | None = None

    @property
    def is_tagged_as_turned(self) -> bool:
        return self.orientation in range(2, 9)


def apply_orientation(pixels: Image, orientation: object) -> Image:
    """Turn and mirror stored pixels as a viewer does. An orientation other than 2 to 8 changes nothing."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
