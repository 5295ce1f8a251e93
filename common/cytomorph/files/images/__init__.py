"""Images at their full depth, with their pixels as stored: an orientation tag never turns them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

import numpy as np

from cytomorph.arrays import Image
from cytomorph.errors import ImageError, OutOfMemoryError, is_lack_of_memory
from cytomorph.files.disk import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS, explaining, read_file
from cytomorph.files.images.header import ImageHeader, apply_orientation

__all__ = ["ImageHeader", "apply_orientation", "decode_header", "decode_image", "is_dicom", "read_header", "read_image"]

_PHOTO_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|BM|RIFF....WEBP|\0\0\0\x0cjP  |\xffO\xffQ", re.DOTALL)
# The most that a decoder takes: JPEG 2000 holds four channels as 32-bit numbers beside its result.
_WORKING_BYTES_PER_PIXEL = 24


def read_image(path: str | PathLike[str], *, colour: bool = True) -> Image:
    """Read an image file as a (height, width) grey or (height, width, 3) RGB array.

    The formats are JPEG, PNG, BMP, TIFF, WebP, JPEG 2000 and DICOM. An orientation tag is not applied.
    Without `colour`, a JPEG comes as grey, which takes a third of the time. Other formats come as they are.
    """
    return decode_image(read_file(Path(path), MAX_IMAGE_BYTES), str(path), colour=colour)


def decode_image(content: bytes, name: str, *, colour: bool = True) -> Image:
    """Decode an image whose format is told by its content. `name` is only for messages."""
    with _decoding(name):
        codec = _codec_for(content[:132])
        header = _check_size(codec.read_header(BytesIO(content)))
        try:
            pixels = codec.decode(content, colour=colour)
        except Exception:
            # Decoders written in C fail alike for damage and for lack of memory. In that case, this fails too.
            np.empty((header.height, header.width, _WORKING_BYTES_PER_PIXEL), np.uint8)
            raise
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise ImageError("has pixels that are not finite numbers.")
        return np.ascontiguousarray(pixels)


def read_header(path: Path) -> ImageHeader:
    """Read an image's size, orientation tag and calibration without decoding it."""
    with explaining(path, "read"), path.open("rb") as file:
        return decode_header(file, str(path))


def decode_header(file: BinaryIO, name: str) -> ImageHeader:
    """Read an open image's size, orientation tag and calibration. `name` is only for messages."""
    with _decoding(name):
        codec = _codec_for(file.read(132))
        file.seek(0)
        return _check_size(codec.read_header(file))


def is_dicom(path: Path) -> bool:
    """Tell by its content whether a file is DICOM."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False


def _codec_for(start: bytes) -> ModuleType:
    if start[128:132] == b"DICM":
        from cytomorph.files.images import dicom

        return dicom
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        from cytomorph.files.images import tiff

        return tiff
    if _PHOTO_SIGNATURE.match(start):
        from cytomorph.files.images import photo

        return photo
    raise ImageError("is not a JPEG, PNG, BMP, TIFF, WebP, JPEG 2000 or DICOM image." if start else "is empty.")


def _check_size(header: ImageHeader) -> ImageHeader:
    if header.width < 1 or header.height < 1:
        raise ImageError("has no pixels.")
    if header.width * header.height > MAX_IMAGE_PIXELS:
        raise ImageError(
            f"{header.width:,} x {header.height:,} pixels is over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels. "
            "Crop or reduce the image."
        )
    return header


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise ImageError(f"{name}: {error}") from error
    except ImportError:
        raise
    except Exception as error:  # On a damaged file, decoders raise errors of any type.
        if is_lack_of_memory(error):
            raise OutOfMemoryError.at(name, "read") from error
        detail = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise ImageError(f"{name}: the image is damaged or incomplete ({detail}).") from error
