"""Which pages of a TIFF hold its picture, among thumbnails, pyramid levels and masks."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree

from cytomorph.files.errors import ImageError
from cytomorph.files.tiff_pages import with_plain_sizes

_PRIMARIES = ("red", "green", "blue")
_MAX_PAGES = 1000
# No thumbnail or pyramid level has this share of the picture's area.
_RIVAL_AREA = 0.6
_STACK = "is a stack of several planes or channels. Save the one to use, or an RGB view, as an image."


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
    axes = json.loads(page.description).get("axes", "") if page.description.startswith('{"shape"') else ""
    return list(_PRIMARIES) if axes in ("CYX", "SYX") else []


def _first_complete(names: list[str], shown: list[str], unnamed: list[str]) -> list[str]:
    return next((colours for colours in (names, shown) if sorted(colours) == sorted(_PRIMARIES)), unnamed)


def _colour_called(name: str) -> str:
    return next((colour for colour in _PRIMARIES if name.strip().lower() in (colour, colour[0])), "")


def _colour_of(rgb: Sequence[int]) -> str:
    return _PRIMARIES[int(np.argmax(list(rgb)))]
