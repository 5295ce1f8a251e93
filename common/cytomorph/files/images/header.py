"""What is known of an image before it is decoded: its size, its orientation tag and the size of its pixels.

Most resolution tags are only a default for printing, so a pixel has a size only where one was measured.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cytomorph.arrays import Image

ORIENTATION_TAG = 274

MM_PER_INCH = 25.4
_MM_PER_UNIT = {
    "pm": 1e-9,
    "å": 1e-7,
    "nm": 1e-6,
    **dict.fromkeys(("um", "μm", r"\u00b5m", "micron", "microns", "micrometer", "micrometre"), 1e-3),
    **dict.fromkeys(("mm", "millimeter", "millimetre"), 1.0),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("m", "meter", "metre"), 1000.0),
    **dict.fromkeys(("in", "inch", "inches"), MM_PER_INCH),
}
# What cameras and screens write. Programs such as ImageJ and Bio-Formats copy it into their own units.
_DEFAULT_DPI = (1, 72, 96, 120, 144, 150, 180, 240, 300, 314, 350)
_LEAST_UNSIGNED_SCAN_DPI = 400
_SCANNER = re.compile(r"scan|perfection|expression|\blide", re.IGNORECASE)
_DEVICE_TAGS = (271, 272, 305)  # Make, Model and Software
_CAMERA_TAGS = (33434, 33437, 37386)  # ExposureTime, FNumber and FocalLength


@dataclass(frozen=True)
class ImageHeader:
    """An image's size, orientation tag and calibration.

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
        """Whether a viewer would turn or mirror it."""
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


def square_size(width: float, height: float) -> float | None:
    """Give a pixel's size, which one number describes only if it is square."""
    return width if 0 < width < math.inf and math.isclose(width, height, rel_tol=1e-3) else None


def calibrated_size(width: float, height: float, unit: str) -> float | None:
    """Convert the size that a program for measuring gives to a pixel."""
    mm_per_unit = _MM_PER_UNIT.get(unit.strip().casefold(), math.nan)
    size = square_size(width * mm_per_unit, height * mm_per_unit)
    if size is None or any(math.isclose(MM_PER_INCH / size, dpi, rel_tol=5e-4) for dpi in _DEFAULT_DPI):
        return None
    return size


def scanned_size(x_dpi: float, y_dpi: float, tags: Mapping[int, Any]) -> float | None:
    """Believe a resolution that names its scanner, or is finer than any default. `tags` are TIFF's and EXIF's."""
    if min(x_dpi, y_dpi) < 100 or any(tag in tags for tag in _CAMERA_TAGS):
        return None
    names_scanner = any(_SCANNER.search(str(tags.get(tag, ""))) for tag in _DEVICE_TAGS)
    if names_scanner or round(x_dpi, 1) >= _LEAST_UNSIGNED_SCAN_DPI:
        return square_size(MM_PER_INCH / x_dpi, MM_PER_INCH / y_dpi)
    return None
