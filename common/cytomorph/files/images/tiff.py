"""TIFF, through tifffile: OpenCV and Pillow would obey the orientation tag.

The pages that hold the picture have to be found among thumbnails, pyramid levels and masks.
"""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
import tifffile
from defusedxml import ElementTree
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT, TIFF

from cytomorph.arrays import Array
from cytomorph.errors import ImageError
from cytomorph.files.disk import MAX_IMAGE_BYTES, MEGABYTE
from cytomorph.files.images.colour import cmyk_to_rgb, flattened, inverted
from cytomorph.files.images.header import ORIENTATION_TAG, ImageHeader, calibrated_size, scanned_size
from cytomorph.files.tiff_pages import check_pixels_present, decode_lzw_page, with_plain_sizes

_EXIF_TAG = 34665

_PRIMARIES = ("red", "green", "blue")
_MAX_PAGES = 1000
# No thumbnail or pyramid level has this share of the picture's area.
_RIVAL_AREA = 0.6
_STACK = "is a stack of several planes or channels. Save the one to use, or an RGB view, as an image."


def read_header(file: BinaryIO) -> ImageHeader:
    """Read the main picture's size, orientation tag and calibration."""
    with tifffile.TiffFile(file) as tiff:
        page = picture_pages(tiff)[0]
        # A page that hangs below a thumbnail is described by the thumbnail's tags too.
        described = [tiff.pages[page.treeindex[0]].aspage(), page]
        tags = {tag.code: tag for one in described for tag in one.tags}
        orientation = tags[ORIENTATION_TAG].value if ORIENTATION_TAG in tags else 1
        return ImageHeader(page.imagewidth, page.imagelength, orientation, _pixel_size(tiff, page, tags))


def decode(content: bytes, *, colour: bool) -> Array:
    """Give the main picture's pixels as stored, in grey or RGB."""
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


def picture_pages(tiff: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    """Give the one page of the largest picture, or its red, green and blue pages."""
    pages = [with_plain_sizes(page) for page in _all_pages(tiff) if not page.is_mask]
    if not pages:
        raise ValueError("no image is listed in it")
    main = max(pages, key=lambda page: (_area(page), not page.is_reduced))
    peers = [page for page in pages if page.is_reduced == main.is_reduced]
    if any(_RIVAL_AREA * _area(main) < _area(page) < _area(main) for page in peers):
        raise ImageError("holds several pictures of about the same size. Save the one to use as an image.")
    planes = [page for page in peers if page.shape == main.shape]
    if main.imagedepth > 1 or (tiff.imagej_metadata or {}).get("images", 1) > len(planes):
        raise ImageError(_STACK)
    if len(planes) == 1:
        return planes
    colours = _channel_colours(tiff, main)
    if len(planes) != len(_PRIMARIES) or len(colours) != len(planes) or main.samplesperpixel > 1:
        raise ImageError(_STACK)
    return [planes[colours.index(name)] for name in _PRIMARIES] if set(colours) == set(_PRIMARIES) else planes


def ome_description(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> Any:
    """Find the `Pixels` element that describes a page, or None."""
    images = ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels") if tiff.ome_metadata else ()
    size = (str(page.imagewidth), str(page.imagelength))
    return next((image for image in images if (image.get("SizeX"), image.get("SizeY")) == size), None)


def _all_pages(tiff: tifffile.TiffFile) -> Iterator[tifffile.TiffPage]:
    for number, listed in enumerate(tiff.pages):
        if number == _MAX_PAGES:
            raise ImageError(_STACK)
        page = listed.aspage()
        yield page
        yield from (child.aspage() for child in (page.pages or [])[:_MAX_PAGES])


def _area(page: tifffile.TiffPage) -> int:
    return page.imagewidth * page.imagelength


def _channel_colours(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> list[str]:
    """Name the colour of each plane that the file calls a channel. Three unnamed planes could as well be slices."""
    if (image := ome_description(tiff, page)) is not None:
        channels = image.findall("{*}Channel")
        names = [_colour_called(channel.get("Name", "")) for channel in channels]
        shown = [_colour_of(int(one.get("Color", -1)).to_bytes(8, signed=True)[4:7]) for one in channels]
        return _first_complete(names, shown, [""] * int(image.get("SizeC", 1)))
    if imagej := tiff.imagej_metadata:
        names = [_colour_called(label) for label in imagej.get("Labels", ())]
        shown = [_colour_of(table[:, -1]) for table in np.reshape(imagej.get("LUTs", ()), (-1, 3, 256))]
        return _first_complete(names, shown, [""] * imagej.get("channels", 1))
    # Older releases of tifffile write the axes first.
    is_shaped = page.description.startswith(('{"shape"', '{"axes"'))
    axes = json.loads(page.description).get("axes", "") if is_shaped else ""
    return list(_PRIMARIES) if axes in ("CYX", "SYX") else []


def _first_complete(names: list[str], shown: list[str], unnamed: list[str]) -> list[str]:
    return next((colours for colours in (names, shown) if sorted(colours) == sorted(_PRIMARIES)), unnamed)


def _colour_called(name: str) -> str:
    return next((colour for colour in _PRIMARIES if name.strip().lower() in (colour, colour[0])), "")


def _colour_of(rgb: Sequence[int]) -> str:
    return _PRIMARIES[int(np.argmax(list(rgb)))]
