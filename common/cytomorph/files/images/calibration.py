"""The size of a pixel in millimetres, where it was measured. Most resolution tags are only a default for printing."""

import math
import re
from collections.abc import Mapping
from typing import Any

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


def square_size(width: float, height: float) -> float | None:
    """One number describes a pixel only if it is square."""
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
