"""Between a slice's mask and its outline. Points are (x, y), y down, with the first pixel's centre at (0, 0)."""

import cv2
import numpy as np
import shapely
from skimage.measure import find_contours

from cytomorph.arrays import BoolArray

# A traced outline stays 0.354 pixels clear of every pixel centre, so straightening it by less changes no pixel.
_STRAIGHTENING = 0.34


def trace_outline(mask: BoolArray) -> shapely.Geometry:
    """Give a valid polygon, or several as one, through the middles of the mask's outer pixel edges."""
    left, top, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    if not width:
        return shapely.Polygon()
    padded, corner = np.pad(mask[top : top + height, left : left + width], 1), (left - 1, top - 1)
    rings = [shapely.LineString(ring[:, ::-1] + corner) for ring in find_contours(padded, 0.5)]
    return shapely.build_area(shapely.GeometryCollection([ring.simplify(_STRAIGHTENING) for ring in rings]))


def fill_outline(outline: shapely.Geometry, shape: tuple[int, ...]) -> BoolArray:
    """Mark the pixels whose centres lie inside. Points and lines hold none."""
    points, ring = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(outline)), return_index=True)
    is_side = ring[1:] == ring[:-1]
    starts, ends = points[:-1][is_side], points[1:][is_side]
    first, stop = np.ceil(np.sort([starts[:, 1], ends[:, 1]], axis=0)).clip(0, shape[0]).astype(int)
    sides = np.repeat(np.arange(len(first)), stop - first)
    rows = first[sides] + np.arange(len(sides)) - np.searchsorted(sides, sides)
    (x, y), (dx, dy) = starts[sides].T, (ends - starts)[sides].T
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, np.ceil(x + (rows - y) * dx / dy).clip(0, shape[1]).astype(int)), True)
    return np.logical_xor.accumulate(crossings[:, :-1], axis=1)
