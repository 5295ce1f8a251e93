"""What images and stacks in TIFF share: the checks and the decoding that tifffile leaves unsafe."""

import math
import struct
from collections.abc import Sequence
from io import BytesIO

import imagecodecs
import tifffile

from cytomorph.arrays import Array

_SIZES = {
    "imagewidth": "width",
    "imagelength": "height",
    "imagedepth": "depth",
    "tilewidth": "tile width",
    "tilelength": "tile height",
    "tiledepth": "tile depth",
    "rowsperstrip": "strip height",
    "samplesperpixel": "number of channels",
}


def with_plain_sizes(page: tifffile.TiffPage) -> tifffile.TiffPage:
    """Check that each of a page's sizes is one number.

    A damaged tag may hold a list or a text, which a product of sizes would repeat until memory ran out.
    """
    for attribute, meaning in _SIZES.items():
        if not isinstance(getattr(page, attribute), int):
            raise ValueError(f"its {meaning} is not one whole number")
    return page


def check_pixels_present(page: tifffile.TiffPage | tifffile.TiffFrame, like: tifffile.TiffPage) -> None:
    """Refuse absent strips, which tifffile would fill with black. `like` gives the layout, which a frame lacks."""
    ends = [offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if len(ends) < math.prod(like.chunked) or 0 in page.databytecounts or max(ends) > page.parent.filehandle.size:
        raise ValueError("some of its pixels are missing")


def decode_lzw(tiff: tifffile.TiffFile, indices: Sequence[int], like: tifffile.TiffPage) -> list[Array]:
    """Decode pages that must be laid out as `like`, whose size has been checked.

    Damaged data can crash tifffile's LZW decoder, and the process with it. libtiff's raises an error, but only for
    colour models that it leaves unconverted, so it gets a copy that claims to be grey.
    """
    return _decode_as_grey(_copy_of(tiff), indices, like)


def decode_lzw_page(page: tifffile.TiffPage) -> Array:
    """Decode a page as `decode_lzw` does, even one that hangs below another, where no index reaches it."""
    copy, layout = _copy_of(page.parent), page.parent.tiff
    copy.seek(layout.offsetsize)  # Where the header points to the first page.
    copy.write(struct.pack(layout.offsetformat, page.offset))
    copy.seek(0)
    return _decode_as_grey(copy, [0], page)[0]


def _copy_of(tiff: tifffile.TiffFile) -> BytesIO:
    tiff.filehandle.seek(0)
    return BytesIO(tiff.filehandle.read())


def _decode_as_grey(copy: BytesIO, indices: Sequence[int], like: tifffile.TiffPage) -> list[Array]:
    with tifffile.TiffFile(copy) as twin:
        for index in indices:
            page = twin.pages[index].aspage()
            if (page.shaped, page.chunks, page.dtype) != (like.shaped, like.chunks, like.dtype):
                raise ValueError("its planes differ in size or type")
            page.tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.MINISBLACK)
    content = copy.getvalue()
    return [imagecodecs.tiff_decode(content, index=index) for index in indices]
