"""TIFF, through tifffile: OpenCV and Pillow would obey the orientation tag."""

import math
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT, TIFF

from cytomorph.arrays import Array
from cytomorph.files.errors import ImageError
from cytomorph.files.images.calibration import calibrated_size, scanned_size
from cytomorph.files.images.colour import cmyk_to_rgb, flattened, inverted
from cytomorph.files.images.header import ORIENTATION_TAG, ImageHeader
from cytomorph.files.images.tiff_layout import ome_description, picture_pages
from cytomorph.files.limits import MAX_IMAGE_BYTES, MEGABYTE
from cytomorph.files.tiff_pages import check_pixels_present, decode_lzw_page

_EXIF_TAG = 34665


def read_header(file: BinaryIO) -> ImageHeader:
    with tifffile.TiffFile(file) as tiff:
        page = picture_pages(tiff)[0]
        # A page that hangs below a thumbnail is described by the thumbnail's tags too.
        described = [tiff.pages[page.treeindex[0]].aspage(), page]
        tags = {tag.code: tag for one in described for tag in one.tags}
        orientation = tags[ORIENTATION_TAG].value if ORIENTATION_TAG in tags else 1
        return ImageHeader(page.imagewidth, page.imagelength, orientation, _pixel_size(tiff, page, tags))


def decode(content: bytes, *, colour: bool) -> Array:
    with tifffile.TiffFile(BytesIO(content)) as tiff:
        pages = picture_pages(tiff)
        for page in pages:
            _check_decodable(page, len(pages))
        if len(pages) == 1:
            return _to_grey_or_rgb(_channels(pages[0]), pages[0])
        planes = np.concatenate([_channels(page) for page in pages], axis=2)
        return inverted(planes) if pages[0].photometric == PHOTOMETRIC.MINISWHITE else planes


def _pixel_size(tiff: tifffile.TiffFile, page: tifffile.TiffPage, tags: dict[int, tifffile.TiffTag]) -> float | None:
    with suppress(ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):  # The pixels are still usable.
        if (image := ome_description(tiff, page)) is not None:
            width, height = (float(image.attrib[f"PhysicalSize{axis}"]) for axis in "XY")
            # Converters write 1 for want of a size.
            return None if width == 1 else calibrated_size(width, height, image.get("PhysicalSizeXUnit", "µm"))
        x, y = (count / length for count, length in (page.tags["XResolution"].value, page.tags["YResolution"].value))
        if tiff.imagej_metadata:
            return calibrated_size(1 / x, 1 / y, str(tiff.imagej_metadata["unit"]))
        units_per_inch = {RESUNIT.INCH: 1, RESUNIT.CENTIMETER: 2.54}[RESUNIT(page.resolutionunit)]
        values = {code: tag.value for code, tag in tags.items()}
        exif = {TIFF.EXIF_TAGS.get(name, 0): value for name, value in dict(values.get(_EXIF_TAG, {})).items()}
        return scanned_size(x * units_per_inch, y * units_per_inch, values | exif)
    return None


def _channels(page: tifffile.TiffPage) -> Array:
    """Decode to the shape (height, width, channels)."""
    samples = _samples(page)
    channels = np.moveaxis(samples[:, 0, ..., 0], 0, -1) if len(samples) > 1 else samples[0, 0]
    return channels.astype(np.uint8) * 255 if channels.dtype == bool else channels


def _samples(page: tifffile.TiffPage) -> Array:
    """Decode to the shape (separate samples, depth, height, width, interleaved samples)."""
    if page.compression != COMPRESSION.LZW:
        return page.asarray(maxworkers=1, squeeze=False)
    return decode_lzw_page(page).reshape(page.shaped)


def _check_decodable(page: tifffile.TiffPage, n_pages: int) -> None:
    if page.dtype is None or page.dtype.kind not in "buif":
        raise ImageError("holds a type of sample that is not supported.")
    if max(n_pages * page.nbytes, math.prod(page.chunks) * page.dtype.itemsize) > MAX_IMAGE_BYTES:
        raise ImageError(f"would take more than the limit of {MAX_IMAGE_BYTES // MEGABYTE:,} MB once decoded.")
    check_pixels_present(page, page)


def _to_grey_or_rgb(channels: Array, page: tifffile.TiffPage) -> Array:
    decoded_to_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    n_colours = channels.shape[2] - len(page.extrasamples)
    has_alpha = page.extrasamples[:1] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    three_greys = channels.shape[2] == 3 and page.photometric == PHOTOMETRIC.MINISBLACK and not has_alpha
    if three_greys or (n_colours == 3 and (page.photometric == PHOTOMETRIC.RGB or decoded_to_rgb)):
        colour = channels[..., :3]
    elif n_colours == 4 and page.photometric == PHOTOMETRIC.SEPARATED:
        colour = cmyk_to_rgb(channels)
    elif n_colours == 1 and page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return page.colormap.T[channels[..., 0]]
    elif n_colours == 1 and page.photometric == PHOTOMETRIC.MINISWHITE:
        colour = inverted(channels[..., 0])
    elif channels.shape[2] <= 2 and page.photometric == PHOTOMETRIC.MINISBLACK:
        colour = channels[..., 0]
    else:
        model = getattr(page.photometric, "name", page.photometric)
        raise ImageError(f"has {channels.shape[2]} channels in the {model} colour model. Save it as grey or RGB.")
    return flattened(colour, channels[..., n_colours]) if has_alpha else colour
