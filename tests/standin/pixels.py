"""The image server. It does the work of a real one: it unpacks the stored tiles, and packs each reply as hard."""

import struct
import zlib

import cv2
import imagecodecs
import numpy as np

# An image with a longer side is stored as a pyramid.
LONGEST_PLAIN_SIDE = 1024
TILE = 256
PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


class PlainPlane:
    """Pixels that are kept as they are. Colour is in OpenCV's order."""

    def __init__(self, pixels):
        self.pixels, self.shape = pixels, pixels.shape

    def read(self, x, y, width, height, level=0):
        return self.pixels[y : y + height, x : x + width]


class TiledPlane:
    """A pyramid of LZW tiles. Each level holds the means of 2 x 2 pixels, and drops an odd last row or column."""

    def __init__(self, pixels):
        self.shape, self.dtype, self.levels = pixels.shape, pixels.dtype, [self._packed(pixels)]
        while max(pixels.shape[:2]) > TILE and min(pixels.shape[:2]) > 1:
            height, width = (side // 2 for side in pixels.shape[:2])
            pixels = cv2.resize(pixels[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
            self.levels.append(self._packed(pixels))

    def read(self, x, y, width, height, level=0):
        columns, rows = (range(start - start % TILE, start + size, TILE) for start, size in ((x, width), (y, height)))
        whole = np.vstack([np.hstack([self._tile(level, left, top) for left in columns]) for top in rows])
        return whole[y % TILE :, x % TILE :][:height, :width]

    def _packed(self, pixels):
        corners = [(x, y) for y in range(0, pixels.shape[0], TILE) for x in range(0, pixels.shape[1], TILE)]
        tiles = {(x, y): np.ascontiguousarray(pixels[y : y + TILE, x : x + TILE]) for x, y in corners}
        return {
            corner: (tile.shape, imagecodecs.lzw_encode(imagecodecs.delta_encode(tile, axis=1).tobytes()))
            for corner, tile in tiles.items()
        }

    def _tile(self, level, x, y):
        shape, packed = self.levels[level][x, y]
        differences = np.frombuffer(imagecodecs.lzw_decode(packed), self.dtype).reshape(shape)
        return imagecodecs.delta_decode(differences, axis=1)


def stored(pixels, generation):
    is_tiled = generation != "legacy" and max(pixels.shape[:2]) > LONGEST_PLAIN_SIDE
    return TiledPlane(pixels) if is_tiled else PlainPlane(pixels)


def as_png(pixels, *, with_alpha=False):
    """Encode as libvips does for PIMS: no filter, and zlib at level 6. OpenCV's encoder tries far less hard."""
    pixels = np.atleast_3d(pixels if pixels.dtype == np.uint16 else pixels.astype(np.uint8, copy=False))[..., ::-1]
    if with_alpha:
        pixels = np.dstack([pixels, np.full(pixels.shape[:2], np.iinfo(pixels.dtype).max, pixels.dtype)])
    height, width, depth = pixels.shape
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, PNG_COLOUR_TYPES[depth])
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(np.pad(rows, ((0, 0), (1, 0))), 6), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
