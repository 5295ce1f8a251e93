"""JPEG, PNG, BMP, WebP and JPEG 2000. Pillow reads only the header: it cuts 16-bit colour to 8 bits, and is slower."""

import re
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from itertools import pairwise
from typing import BinaryIO

import cv2
import numpy as np
import simplejpeg  # type: ignore[import-untyped]
from PIL import ExifTags, Image, ImageFile

from cytomorph.arrays import Array
from cytomorph.errors import ImageError
from cytomorph.files.images.colour import cmyk_to_rgb, flattened
from cytomorph.files.images.header import ORIENTATION_TAG, ImageHeader, scanned_size

# Pillow's names for the formats, by their first two bytes.
_FORMATS = {b"\xff\xd8": "Jpeg", b"\x89P": "Png", b"BM": "Bmp", b"RI": "WebP", b"\0\0": "Jpeg2K", b"\xffO": "Jpeg2K"}
# Any marker ends a run of a JPEG's coded pixels, even one that damage has made. Restart markers count from 0 to 7.
_RUN_END, _RESTART = re.compile(rb"(?<!\xff)(?=\xff+[^\0\xff])"), re.compile(rb"\xff([\xd0-\xd7])")
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_FIRST_METADATA_MARKER = b"\xe0"
_BAD_CODE = re.compile("premature end|bad (Huffman|arithmetic) code|instead of RST", re.IGNORECASE)
_END_OF_IMAGE, _FILLER = b"\xff\xd9", b"\x55" * 16

_PNG_COLOUR_TYPE, _GREY_WITH_ALPHA = 25, 4


def read_header(file: BinaryIO) -> ImageHeader:
    """Read the size, the orientation tag and any scanner's resolution."""
    picture = _open(file)
    if picture.format == "WEBP" and getattr(picture, "is_animated", False):
        raise ImageError("is an animation, and landmarks need a single 2D image.")
    # The PNG class's own getexif decodes the whole image.
    exif = Image.Image.getexif(picture)
    return ImageHeader(*picture.size, exif.get(ORIENTATION_TAG, 1), _pixel_size(picture, exif))


def _pixel_size(picture: ImageFile.ImageFile, exif: Image.Exif) -> float | None:
    with suppress(TypeError, ValueError, OSError, SyntaxError):  # Malformed tags leave the pixels usable.
        x_dpi, y_dpi = map(float, picture.info.get("dpi", ()))
        return scanned_size(x_dpi, y_dpi, {**exif, **exif.get_ifd(ExifTags.IFD.Exif)})
    return None


def decode(content: bytes, *, colour: bool) -> Array:
    """Give the pixels as stored. Without `colour`, a JPEG may come as grey."""
    format = _FORMATS[content[:2]]
    if format == "Jpeg2K":
        return _decode_jpeg_2000(content)
    if format != "Jpeg":
        return _decode_with_opencv(content)
    try:
        return _decode_flawless_jpeg(content, colour)
    except ValueError:
        return _decode_unusual_jpeg(content)


def _decode_flawless_jpeg(content: bytes, colour: bool) -> Array:
    """Decode quickly, and raise a ValueError on damage and on a camera's harmless quirks alike."""
    colour_space = simplejpeg.decode_jpeg_header(content)[2]
    if colour_space == "Gray" or (colour_space == "YCbCr" and not colour):
        return simplejpeg.decode_jpeg(content, "GRAY")[..., 0]
    if colour_space in ("CMYK", "YCCK"):  # JPEG stores inks inverted.
        return cmyk_to_rgb(~simplejpeg.decode_jpeg(content, "CMYK"))
    return simplejpeg.decode_jpeg(content, "RGB")


def _decode_unusual_jpeg(content: bytes) -> Array:
    """Decode leniently, but refuse a file with a hole, whose picture OpenCV would shift and fill up with grey.

    A whole file's picture stays the same when its runs of coded pixels get more bytes, and a spare run at the end.
    """
    pixels = _decode_with_opencv(content)
    _open(file := BytesIO(content))
    header, coded = content[: file.tell()], content[file.tell() :].partition(_END_OF_IMAGE)[0]
    counts = [marker[0] % 8 for marker in _RESTART.findall(coded)]
    skips_a_run = any(later not in (0, earlier + 1) for earlier, later in pairwise(counts))
    spare_run = bytes([0xFF, 0xD0 + (counts[-1] + 1) % 8]) + _FILLER if counts else b""
    padded = header + _RUN_END.sub(_FILLER, coded) + _FILLER + spare_run + _END_OF_IMAGE
    if skips_a_run or _has_bad_code(header, coded) or not np.array_equal(pixels, _decode_with_opencv(padded)):
        raise ValueError("some of its pixels are missing")
    return pixels


def _has_bad_code(header: bytes, coded: bytes) -> bool:
    """Ask libjpeg, which tells only its first complaint, and so gets the header without metadata or stray bytes."""
    bare, end = header[:2], 2
    while segment := _SEGMENT.search(header, end):
        end = segment.start(2) + int.from_bytes(segment[2])
        if segment[1] < _FIRST_METADATA_MARKER:
            bare += header[segment.start() : end]
    try:
        _decode_flawless_jpeg(bare + coded + _END_OF_IMAGE, colour=False)
    except ValueError as complaint:
        return bool(_BAD_CODE.search(str(complaint)))
    return False


def _decode_jpeg_2000(content: bytes) -> Array:
    """OpenCV refuses signed samples, and colour that is stored at a lower resolution."""
    import imagecodecs

    pixels = imagecodecs.jpeg2k_decode(content, planar=False)
    if pixels.ndim == 2 or pixels.shape[2] == 3:
        return pixels
    if pixels.shape[2] not in (2, 4):
        raise ImageError(f"has {pixels.shape[2]} channels. Save it as grey or RGB.")
    if _open(BytesIO(content)).mode == "CMYK":
        return cmyk_to_rgb(pixels)
    return flattened(pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :3], pixels[..., -1])


def _decode_with_opencv(content: bytes) -> Array:
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixels cannot be decoded")
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] == 3:
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    is_grey = content.startswith(b"\x89PNG") and content[_PNG_COLOUR_TYPE] == _GREY_WITH_ALPHA
    return flattened(pixels[..., 0] if is_grey else pixels[..., 2::-1], pixels[..., 3])


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    """Image.open would apply Pillow's own, process-wide limit on pixels instead of ours."""
    format = _FORMATS[file.read(2)]
    file.seek(0)
    return getattr(import_module(f"PIL.{format}ImagePlugin"), f"{format}ImageFile")(file)
