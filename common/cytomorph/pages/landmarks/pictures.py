"""Images as a browser can show them: in 8-bit tiles at every halving of their size, and on a sheet of one landmark."""

import threading
from collections import OrderedDict, defaultdict
from typing import NamedTuple

import cv2
import numpy as np

from cytomorph.arrays import ByteArray, Image
from cytomorph.dataset import Dataset, ImageRef, Specimen
from cytomorph.errors import CytomorphError
from cytomorph.shapes.pose import Pose, as_complex
from cytomorph.shapes.procrustes import align_shapes, has_extent
from cytomorph.workspace.folder.images import FolderImages

TILE = 512
CROP = 128
_LONGEST_OVERVIEW = 1536
_KEPT_IMAGES, _KEPT_BYTES = 16, 600 * 2**20
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)

# Half the side of a cell, in specimen radii. A lone point has no radius, and gets pixels.
_REACH, _LONE_REACH = 0.18, 48
_LEAST_SPECIMENS, _STRAY = 8, 4.0


def level_sizes(width: int, height: int) -> list[tuple[int, int]]:
    """Give an image's size at each halving. The last is the overview, which is sent whole."""
    sizes = [(width, height)]
    while max(sizes[-1]) > _LONGEST_OVERVIEW:
        sizes.append((-(-sizes[-1][0] // 2), -(-sizes[-1][1] // 2)))
    return sizes


class Pictures:
    """Keeps the images that were shown last, decoded."""

    def __init__(self, images: FolderImages) -> None:
        self._images = images
        self._pyramids: OrderedDict[ImageRef, list[ByteArray]] = OrderedDict()
        self._lock = threading.Lock()
        self._decoding: dict[ImageRef, threading.Lock] = defaultdict(threading.Lock)

    def overview(self, image: ImageRef) -> bytes:
        """Give the smallest level as a JPEG."""
        return _encode(self._pyramid(image)[-1])

    def tile(self, image: ImageRef, level: int, column: int, row: int) -> bytes:
        """Give one tile of a level as a JPEG."""
        levels = self._pyramid(image)[level : level + 1]
        tiles = [pixels[row * TILE : (row + 1) * TILE, column * TILE : (column + 1) * TILE] for pixels in levels]
        if not tiles or not tiles[0].size:
            raise CytomorphError(f"{image.name} has no such tile.")
        return _encode(tiles[0])

    def crop(self, image: ImageRef, pose: Pose) -> bytes:
        """Cut out the square that `pose` carries the one from (-1, -1) to (1, 1) onto."""
        pixels, step = _eight_bits(self._images.read(image)), abs(pose.factor) * 2 / CROP
        if step > 1.5:
            reach = np.array([-1.5, 1.5]) * abs(pose.factor)
            (left, right), (top, bottom) = np.maximum([pose.centre.real + reach, pose.centre.imag + reach], 0).astype(
                int
            )
            if (part := pixels[top:bottom, left:right]).size:
                pixels = np.asarray(cv2.blur(part, (round(step) | 1,) * 2), np.uint8)
                pose = pose._replace(centre=pose.centre - complex(left, top))
        across, down = (axis * 2 / CROP for axis in pose.axes())
        corner = pose.centre - (across + down) * (CROP - 1) / 2
        matrix = np.array([[across.real, down.real, corner.real], [across.imag, down.imag, corner.imag]])
        return _encode(cv2.warpAffine(pixels, matrix, (CROP, CROP), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP))

    def _pyramid(self, image: ImageRef) -> list[ByteArray]:
        with self._lock:
            decoding = self._decoding[image]
        with decoding:
            levels = self._pyramids.get(image) or _halvings(_eight_bits(self._images.read(image)))
            with self._lock:
                self._pyramids[image] = levels
                self._pyramids.move_to_end(image)
                while self._holds_too_much():
                    self._pyramids.popitem(last=False)
        return levels

    def _holds_too_much(self) -> bool:
        n_bytes = sum(levels[0].nbytes for levels in self._pyramids.values())
        return len(self._pyramids) > (2 if n_bytes > _KEPT_BYTES else _KEPT_IMAGES)


def _halvings(pixels: ByteArray) -> list[ByteArray]:
    levels = [pixels]
    for size in level_sizes(pixels.shape[1], pixels.shape[0])[1:]:
        levels.append(np.asarray(cv2.resize(levels[-1], size, interpolation=cv2.INTER_AREA), np.uint8))
    return levels


def _eight_bits(pixels: Image) -> ByteArray:
    if pixels.dtype == np.uint8:
        return np.asarray(pixels, np.uint8)
    low, high = np.percentile(pixels[::4, ::4].astype(np.float32), [0.05, 99.95])
    return np.clip((pixels.astype(np.float32) - low) * (255 / ((high - low) or 1)), 0, 255).astype(np.uint8)


def _encode(pixels: Image) -> bytes:
    _, encoded = cv2.imencode(".jpg", pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), _JPEG)
    return encoded.tobytes()


class SheetCell(NamedTuple):
    """One specimen's close-up on the sheet of a landmark.

    `offset` is the point's distance from its usual place in the shape, in units of the median such distance.
    """

    specimen: Specimen
    pose: Pose
    offset: float
    is_stray: bool


def sheet_cells(dataset: Dataset, landmark: int) -> list[SheetCell]:
    """Give a cell for each specimen that has the landmark, with the farthest from the usual place first."""
    dataset = dataset.select(np.isfinite(dataset.points[:, landmark, 0]))
    shapes = as_complex(dataset.points)
    points, is_marked = shapes[:, landmark], np.count_nonzero(np.isfinite(shapes), axis=0) > 0
    poses, offsets = [Pose(_LONE_REACH / _REACH, 0j)] * len(shapes), np.zeros(len(shapes))
    if len(shapes) and has_extent(shapes):
        _, poses, aligned = align_shapes(shapes[:, is_marked])
        places = aligned[:, int(is_marked[:landmark].sum())]
        offsets = np.abs(places - complex(np.median(places.real), np.median(places.imag)))
        offsets = np.nan_to_num(offsets / max(float(np.median(offsets)), 1e-3))
    can_judge = len(shapes) >= _LEAST_SPECIMENS
    cells = [
        SheetCell(one, Pose(pose.factor * _REACH, complex(point), pose.mirrored), offset, can_judge and offset > _STRAY)
        for one, pose, point, offset in zip(dataset.specimens, poses, points, offsets.tolist(), strict=True)
    ]
    return sorted(cells, key=lambda cell: -cell.offset)
