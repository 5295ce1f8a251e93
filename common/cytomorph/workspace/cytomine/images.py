"""A project's pixels: the original file where the server gives it out, and tiled windows otherwise."""

import builtins
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Lock

import cv2
import numpy as np
import shapely

from cytomorph.arrays import Image
from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomineError, CytomorphError, ImageError, RefusedError, UnavailableError
from cytomorph.files.disk import MAX_IMAGE_PIXELS, MEGABYTE
from cytomorph.files.images import decode_image
from cytomorph.files.images.header import calibrated_size
from cytomorph.files.names import natural_key, some_of
from cytomorph.landmarks.cropping import Crop
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.connection import CONCURRENCY, Json
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.protocols import WorkspaceLostError

# As the web UI shows it before the number that stands for an image.
BLIND = "[BLIND]"
TILE = 4096
TILES_AT_ONCE = 3
PIXELS_IN_FLIGHT = 200_000_000
# Training reads each image several times. Windows are kept as pixels, since they are slow to decode.
CACHE_BYTES = 1_000 * MEGABYTE
# In millimetres. Servers take a JPEG's 72 dots an inch for 72 inches a dot.
LARGEST_PIXEL = 10.0
# Of these formats the server makes a pyramid itself, if a side is longer than this. Others may bring their own.
PYRAMID_FORMATS, LONGEST_WITHOUT_PYRAMID = ("JPEG", "PNG", "PLANARTIFF"), 1024
# A job can do without an overview, so it does not wait out a server that fails on them.
OVERVIEW_ATTEMPTS = 2


def image_ref(image: Json) -> ImageRef:
    """Name an image as every member may see it. In a blind project, only managers are told the file's name."""
    blinded = image.get("blindedName")
    return ImageRef(str(image["id"]), f"{BLIND} {blinded}" if blinded else file_name(image))


def file_name(image: Json) -> str:
    """Give the name that this account is told. It is for the user's own computer, never for the server."""
    name, blinded = image.get("instanceFilename"), image.get("blindedName")
    # Current servers blind that field for managers too.
    if blinded and str(name) == str(blinded):
        name = (image.get("filename") or "").rpartition("/")[2]
    return str(name or blinded or image["id"])


def knows_slices(image: Json) -> bool:
    """Tell whether the server knows slices.

    Before Cytomine knew slices, `depth` counted zoom levels and there was no `zoom`.
    """
    return "zoom" in image


def is_stack(image: Json) -> bool:
    """Tell whether an image has several planes."""
    return knows_slices(image) and (image.get("depth") or 1) * (image.get("duration") or 1) > 1


def pixel_count(image: Json) -> int:
    """Give the pixels in one plane, or 0 if the server does not know."""
    return (image.get("width") or 0) * (image.get("height") or 0)


def pixel_size(image: Json) -> float | None:
    """Give an image's resolution in millimetres a pixel, unless it comes from a default such as 72 dpi."""
    width = image.get("physicalSizeX") or 0
    size = calibrated_size(float(width), float(image.get("physicalSizeY") or width), "um")
    return size if size and size < LARGEST_PIXEL else None


def choose_images(project: Project, chosen: Sequence[int | str]) -> list[ImageRef]:
    """Find images by id or name, or take them all, in the order that a folder of the same files would have."""
    images = sorted(map(image_ref, project.images.values()), key=lambda image: (natural_key(image.name), image.key))
    if not images:
        raise CytomineError(f"There are no images in {project}.")
    wanted = {str(choice) for choice in chosen}
    labels = {image: {image.key, image.name, file_name(project.images[int(image.key)])} for image in images}
    if unknown := wanted.difference(*labels.values()):
        raise CytomineError(f"There is no image {some_of(sorted(unknown))} in {project}.")
    return [image for image in images if not wanted or wanted & labels[image]]


@contextmanager
def working_on(project: Project, image: ImageRef) -> Iterator[Json]:
    """Give an image's record, and name the image in errors, unless the whole server is what failed."""
    try:
        yield project.images[int(image.key)]
    except (ImageError, WorkspaceLostError):
        raise
    except CytomorphError as error:
        if isinstance(error, UnavailableError) and not project.connection.is_up():
            raise WorkspaceLostError(f"{error} What was saved stays; run the job again to finish it.") from error
        raise CytomineError(f"{image.name}: {error}") from error


class CytomineImages:
    """A `WindowSource` of some of a project's images."""

    def __init__(self, project: Project, images: Sequence[ImageRef], *, cache_bytes: int = CACHE_BYTES) -> None:
        self._project = project
        self._connection = project.connection
        self._images = images
        largest = max((pixel_count(project.images[int(image.key)]) for image in images), default=0)
        self.concurrency = min(CONCURRENCY, 1 + PIXELS_IN_FLIGHT // max(largest, 1))
        self._files: dict[ImageRef, bytes] = {}
        self._pixels: dict[ImageRef, Image] = {}
        self._room = cache_bytes
        self._lock = Lock()
        # None until the server has shown whether it gives out originals.
        self.gets_originals: bool | None = None if self._connection.traits.gives_originals else False

    def list(self) -> Sequence[ImageRef]:
        """List the images."""
        return self._images

    def read(self, image: ImageRef, *, colour: bool = True) -> Image:
        """Download a 2D image at full depth, or take it from memory."""
        with working_on(self._project, image) as record:
            if is_stack(record):
                raise ImageError(f"{image.name}: is a stack, and this job takes 2D images.")
            _check_size(record, image)
            if image in self._pixels:
                return self._pixels[image]
            if self.gets_originals is not False and (pixels := self._original(record, image, colour)) is not None:
                return pixels
            pixels = self._windows(f"imageinstance/{image.key}", Crop(0, 0, *self.size(image)), image)
            if self._room and self._reserve((compact := _without_equal_channels(pixels)).nbytes):
                self._pixels[image] = compact
            return pixels

    def read_overview(self, image: ImageRef, reduction: int) -> Image | None:
        """Download a level of the server's pyramid, where that is quicker than the original and known to be exact."""
        record = self._project.images[int(image.key)]
        if not (self._connection.traits.gives_overviews and _has_own_pyramid(record)) or image in self._pixels:
            return None
        width, height = (side // reduction for side in self.size(image))
        # Thumbnails are turned, stretched and resampled, and windows cannot be reduced. A crop counts rows from here.
        top = record["height"] - 0.5
        frame = shapely.box(0, top - height * reduction, width * reduction, top)
        query = {"location": frame.wkt, "maxSize": max(width, height), "attempts": OVERVIEW_ATTEMPTS}
        try:
            pixels = decode_image(self._connection.download(f"imageinstance/{image.key}/crop.png", **query), image.name)
        except (RefusedError, UnavailableError, ImageError):
            return None
        return pixels if pixels.shape[:2] == (height, width) else None

    def read_window(self, image: ImageRef, window: Crop) -> Image:
        """Download a part of a 2D image."""
        with working_on(self._project, image):
            return self._windows(f"imageinstance/{image.key}", window, image)

    def size(self, image: ImageRef) -> tuple[int, int]:
        """Give the width and the height that the server states."""
        record = self._project.images[int(image.key)]
        return record["width"], record["height"]

    def pixel_size(self, image: ImageRef) -> float | None:
        """Give the millimetres in a pixel, if the server has a real calibration."""
        return pixel_size(self._project.images[int(image.key)])

    def slices(self, image: ImageRef) -> builtins.list[Json]:
        """List a stack's slices by time, channel and height."""
        with working_on(self._project, image):
            rows = self._connection.collection(f"imageinstance/{image.key}/sliceinstance.json")
        return sorted(rows, key=lambda row: (row["time"], row["channel"], row["zStack"]))

    def read_slice(self, image: ImageRef, slice_id: int) -> Image:
        """Download one plane of a stack."""
        with working_on(self._project, image) as record:
            _check_size(record, image)
            return self._windows(f"sliceinstance/{slice_id}", Crop(0, 0, *self.size(image)), image)

    def _original(self, record: Json, image: ImageRef, colour: bool) -> Image | None:
        try:
            content = self._files.get(image) or self._connection.download(f"imageinstance/{record['id']}/download")
            pixels = decode_image(content, image.name, colour=colour)
        except (RefusedError, UnavailableError):
            self.gets_originals = bool(self.gets_originals)
            return None
        except ImageError:
            # The server reads formats that we do not.
            return None
        self.gets_originals = True
        if pixels.shape[:2] != (record["height"], record["width"]):
            return None
        if image not in self._files and self._reserve(len(content)):
            self._files[image] = content
        return pixels

    def _windows(self, source: str, area: Crop, image: ImageRef) -> Image:
        depth: Json = {"bits": "max"} if self._connection.traits.cuts_windows_to_8_bits else {}
        right, bottom = area.left + area.width, area.top + area.height

        def window(corner: tuple[int, int]) -> Image:
            x, y = corner
            width, height = min(TILE, right - x), min(TILE, bottom - y)
            content = self._connection.download(f"{source}/window-{x}-{y}-{width}-{height}.png", **depth)
            pixels = decode_image(content, image.name)
            if pixels.shape[:2] != (height, width):
                raise ImageError(f"{image.name}: the server sent it at reduced size, which would misplace every point.")
            return pixels

        columns, rows = range(area.left, right, TILE), range(area.top, bottom, TILE)
        if len(columns) == len(rows) == 1:
            return window((area.left, area.top))
        tiles = map_in_threads(window, [(x, y) for y in rows for x in columns], TILES_AT_ONCE)
        return np.vstack([np.hstack([next(tiles) for _ in columns]) for _ in rows])

    def _reserve(self, n_bytes: int) -> bool:
        with self._lock:
            if fits := n_bytes <= self._room:
                self._room -= n_bytes
        return fits


def _has_own_pyramid(record: Json) -> bool:
    if is_stack(record) or not 0 < pixel_count(record) <= MAX_IMAGE_PIXELS:
        return False
    is_large = max(record["width"], record["height"]) > LONGEST_WITHOUT_PYRAMID
    return is_large and record.get("contentType") in PYRAMID_FORMATS


def _without_equal_channels(pixels: Image) -> Image:
    """Radiographs are often saved with three channels."""
    if pixels.ndim == 2:
        return pixels
    red, green, blue = cv2.split(pixels)
    return red if np.array_equal(red, green) and np.array_equal(red, blue) else pixels


def _check_size(record: Json, image: ImageRef) -> None:
    if not pixel_count(record):
        raise ImageError(f"{image.name}: the server does not know its size. Upload it again.")
    if pixel_count(record) > MAX_IMAGE_PIXELS:
        raise ImageError(f"{image.name}: is over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels.")
