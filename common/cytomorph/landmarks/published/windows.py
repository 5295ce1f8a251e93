"""Keep only the parts of images that some pixels' windows cover.

Each resolution of a view is divided into square cells, and a cell that holds any of the pixels is kept as a tile, with
a margin for its windows. Dense pixels then share large tiles, and scattered ones get small tiles of their own.
Pixels are whole complex numbers in the frame of a view, which a pose carries onto the image.
"""

from collections.abc import Sequence
from math import log2
from typing import NamedTuple

import cv2
import numpy as np

from cytomorph.arrays import Array, ByteArray, IntArray
from cytomorph.errors import TrainingDataError
from cytomorph.forest.features import Anchored
from cytomorph.landmarks.published.descriptors import SURF_LENGTH, Descriptor
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose

UPRIGHT = Pose(1 + 0j, 0j)
# The integral of a larger tile could overflow.
_LARGEST_CELL = 1024
_VIEWS_TO_CHOOSE_CELLS = 4
_LARGEST_STORE = 2**32


class _Tiles(NamedTuple):
    """The tiles of one resolution, view after view.

    Attributes
    ----------
    corners : (2, n_tiles) array
        The x and y of each tile's top-left pixel in its view's region.
    regions
        For each view: its first tile, the tile after its last, and the left, top, width and height of the part of
        its frame that they cover.
    start, size
        Where the first tile lies in the store, and the room that each takes.
    """

    level: int
    side: int
    corners: IntArray
    regions: list[list[int]]
    start: int
    size: int


class Windows:
    """Plans the tiles for some pixels of one or more views. The samples are those pixels, numbered in order."""

    def __init__(self, descriptor: Descriptor, pixels_of_views: Sequence[Array]) -> None:
        self.descriptor, self.size = descriptor, 0
        pixels = np.concatenate(pixels_of_views)
        counts = [len(part) for part in pixels_of_views]
        places = np.array([pixels.real, pixels.imag]).astype(np.int64)
        self.samples = np.arange(len(pixels))
        self._anchors = np.empty((len(descriptor.levels), len(pixels)), np.uint32)
        self._tiles: list[_Tiles] = []
        for anchors, level in zip(self._anchors, descriptor.levels, strict=True):
            tiles, anchors[:] = self._plan(level, (places + (1 << level >> 1)) >> level, counts)
            self._tiles.append(tiles)
            self.size += tiles.corners.shape[1] * tiles.size
        if self.size >= _LARGEST_STORE:
            raise TrainingDataError(
                f"one landmark's windows would hold {self.size / 1e9:.0f} billion pixels. "
                "Choose a smaller window, fewer rotations or a larger spacing."
            )
        self.features = descriptor.features([tiles.side for tiles in self._tiles])

    def empty_store(self) -> Array:
        """Allocate room for all the tiles."""
        return self.descriptor.empty_store(self.size)

    def fill(self, store: Array, view: int, pyramid: Pyramid, pose: Pose) -> None:
        """Cut one view's tiles into their part of the store."""
        for level, side, (x, y), regions, start, size in self._tiles:
            first, last, left, top, width, height = regions[view]
            region = resample(pyramid, pose, level, complex(left, top), width, height)
            # This is sliding_window_view without its checks, which take longer than cutting a small region.
            every_tile = np.ndarray(
                (height - side + 1, width - side + 1, side, side), np.uint8, region, 0, 2 * (width, 1)
            )
            tiles = every_tile[y[first:last], x[first:last]]
            store[start + first * size : start + last * size] = self.descriptor.encode(tiles).reshape(-1)

    def buffer(self, store: Array) -> Anchored:
        """Wrap a filled store for the trees."""
        return self.descriptor.buffer(store, self._anchors)

    def read(self, pyramid: Pyramid, pose: Pose = UPRIGHT) -> Anchored:
        """Cut the tiles of a plan that has one view."""
        store = self.empty_store()
        self.fill(store, 0, pyramid, pose)
        return self.buffer(store)

    def _plan(self, level: int, places: IntArray, counts: list[int]) -> tuple[_Tiles, IntArray]:
        views, margin = np.repeat(np.arange(len(counts)), counts), self.descriptor.margin
        origins = np.minimum.reduceat(places, np.cumsum([0, *counts[:-1]]), axis=1)
        places = places - np.repeat(origins, counts, axis=1)
        tried = sum(counts[:_VIEWS_TO_CHOOSE_CELLS])
        is_surf = self.descriptor.name == "surf"
        cell = 1 if is_surf else _leanest_cell(views[:tried], places[:, :tried], margin, int(places.max()) + 1)
        cells = places // cell
        _, firsts, tile_of_pixel = np.unique(_keys(views, cells), return_index=True, return_inverse=True)
        side = cell + 2 * margin
        corners = cell * cells[:, firsts]
        bounds = np.searchsorted(views[firsts], np.arange(len(counts) + 1))
        extents = np.maximum.reduceat(corners, bounds[:-1], axis=1) + side
        regions = np.vstack([bounds[:-1], bounds[1:], origins - margin, extents]).T.tolist()
        x, y = places - cell * cells + margin
        size, within = (SURF_LENGTH, 0) if is_surf else (side * side, y * side + x)
        return _Tiles(level, side, corners, regions, self.size, size), self.size + tile_of_pixel * size + within


def resample(pyramid: Pyramid, pose: Pose, level: int, corner: complex, width: int, height: int) -> ByteArray:
    """Give part of a view's frame, halved `level` times, from this top-left pixel on. It is zero beyond the image."""
    source, (across, down) = max(0, level + round(log2(abs(pose.factor)))), pose.axes()
    start = pose.centre / 2**level + corner.real * across + corner.imag * down
    matrix = np.array([[across.real, down.real, start.real], [across.imag, down.imag, start.imag]]) * 2.0 ** (
        level - source
    )
    interpolation = cv2.INTER_NEAREST if pose == UPRIGHT else cv2.INTER_LINEAR
    return cv2.warpAffine(pyramid.level(source), matrix, (width, height), flags=interpolation | cv2.WARP_INVERSE_MAP)  # type: ignore[return-value]


def _keys(views: IntArray, cells: IntArray) -> IntArray:
    return views << 40 | cells[1] << 20 | cells[0]


def _leanest_cell(views: IntArray, places: IntArray, margin: int, extent: int) -> int:
    def pixels_kept(cell: int) -> int:
        return (1 + int(np.count_nonzero(np.diff(np.sort(_keys(views, places // cell)))))) * (cell + 2 * margin) ** 2

    return min([min(extent, _LARGEST_CELL), *(cell for cell in (64, 16, 4, 1) if cell < extent)], key=pixels_kept)
