"""TIFF, through tifffile: OpenCV and Pillow would obey the orientation tag."""

import math
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO

import numpy as np
import tifffile
from defusedxml import ElementTree
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT, TIFF

from cytomorph.arrays import Array
from cytomorph.files.errors import ImageError
from cytomorph.files.images.calibration import calibrated_size, scanned_size
from cytomorph.files.images.colour import cmyk_to_rgb, inverted, over_white
from cytomorph.files.images.header import ORIENTATION_TAG, ImageHeader
from cytomorph.files.limits import MAX_IMAGE_BYTES, MEGABYTE
from cytomorph.files.tiff_pages import check_pixels_present, decode_lzw, with_plain_sizes


def read_header(file: BinaryIO) -> ImageHeader:
    with tifffile.TiffFile(file) as tiff:
        page = _only_page(tiff)
        orientation = page.tags.valueof(ORIENTATION_TAG, 1)
        return ImageHeader(page.imagewidth, page.imagelength, orientation, _pixel_size(tiff, page))


def decode(content: bytes, *, colour: bool) -> Array:
    with tifffile.TiffFile(BytesIO(content)) as tiff:
        page = _only_page(tiff)
        _check_decodable(page)
        samples = _samples(page)
        channels = np.moveaxis(samples[:, 0, ..., 0], 0, -1) if len(samples) > 1 else samples[0, 0]
        return _to_grey_or_rgb(channels.astype(np.uint8) * 255 if channels.dtype == bool else channels, page)


def _pixel_size(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> float | None:
    with suppress(ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):  # The pixels are still usable.
        if tiff.ome_metadata:
            return _ome_pixel_size(tiff.ome_metadata, page)
        x, y = (count / length for count, length in (page.tags["XResolution"].value, page.tags["YResolution"].value))
        if tiff.imagej_metadata:
            return calibrated_size(1 / x, 1 / y, str(tiff.imagej_metadata["unit"]))
        units_per_inch = {RESUNIT.INCH: 1, RESUNIT.CENTIMETER: 2.54}[RESUNIT(page.resolutionunit)]
        exif = {TIFF.EXIF_TAGS.get(name, 0): value for name, value in page.tags.valueof("ExifTag", {}).items()}
        return scanned_size(x * units_per_inch, y * units_per_inch, {tag.code: tag.value for tag in page.tags} | exif)
    return None


def _ome_pixel_size(description: str, page: tifffile.TiffPage) -> float | None:
    for image in ElementTree.fromstring(description).iterfind(".//{*}Pixels"):
        if (int(image.attrib["SizeX"]), int(image.attrib["SizeY"])) == (page.imagewidth, page.imagelength):
            width, height = (float(image.attrib[f"PhysicalSize{axis}"]) for axis in "XY")
            # Converters write 1 for want of a size.
            return None if width == 1 else calibrated_size(width, height, image.get("PhysicalSizeXUnit", "µm"))
    return None


def _samples(page: tifffile.TiffPage) -> Array:
    """Decode to the shape (separate samples, depth, height, width, interleaved samples)."""
    if page.compression != COMPRESSION.LZW:
        return page.asarray(maxworkers=1, squeeze=False)
    return decode_lzw(page.parent, [page.index], page)[0].reshape(page.shaped)


def _only_page(tiff: tifffile.TiffFile) -> tifffile.TiffPage:
    """Find the image itself, among any thumbnails and pyramid levels."""
    pages = [with_plain_sizes(page.aspage()) for page in tiff.pages[:3]]
    if not pages:
        raise ValueError("no image is listed in it")
    page = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    planes_declared = (tiff.imagej_metadata or {}).get("images", 1)
    if sum(other.shape == page.shape for other in pages) > 1 or page.imagedepth > 1 or planes_declared > 1:
        raise ImageError("is a stack of several planes or channels. Save the one to use, or an RGB view, as an image.")
    return page


def _check_decodable(page: tifffile.TiffPage) -> None:
    if page.dtype is None or page.dtype.kind not in "buif":
        raise ImageError("holds a type of sample that is not supported.")
    if max(page.nbytes, math.prod(page.chunks) * page.dtype.itemsize) > MAX_IMAGE_BYTES:
        raise ImageError(f"would take more than the limit of {MAX_IMAGE_BYTES // MEGABYTE:,} MB once decoded.")
    check_pixels_present(page, page)


def _to_grey_or_rgb(channels: Array, page: tifffile.TiffPage) -> Array:
    decoded_to_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    n_colours = channels.shape[2] - len(page.extrasamples)
    if n_colours == 3 and (page.photometric == PHOTOMETRIC.RGB or decoded_to_rgb):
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
    has_alpha = page.extrasamples[:1] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    return over_white(colour, channels[..., n_colours]) if has_alpha else colour
