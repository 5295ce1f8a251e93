import struct
import zlib
from io import BytesIO

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from cytomorph.errors import FileError, ImageError
from cytomorph.files.images import decode_header, decode_image, read_image
from sample_files import dicom_bytes, pillow_bytes, tiff_bytes, with_tag

RAMP = np.add.outer(np.arange(40) * 2, np.arange(60) * 2).astype(np.uint8)
COLOUR = np.dstack([RAMP, 255 - RAMP, RAMP // 2])
DEEP = RAMP.astype(np.uint16) * 20 + 7


def opencv_png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


LOSSLESS = {
    "grey PNG": (lambda: pillow_bytes(RAMP, "PNG"), RAMP),
    "colour PNG": (lambda: pillow_bytes(COLOUR, "PNG"), COLOUR),
    "16-bit PNG": (lambda: pillow_bytes(DEEP, "PNG"), DEEP),
    "16-bit colour PNG": (lambda: opencv_png(COLOUR[..., ::-1] * np.uint16(251)), COLOUR * np.uint16(251)),
    "grey BMP": (lambda: pillow_bytes(RAMP, "BMP"), RAMP),
    "colour BMP": (lambda: pillow_bytes(COLOUR, "BMP"), COLOUR),
    "LZW TIFF": (lambda: tiff_bytes(COLOUR, compression="lzw"), COLOUR),
    "planar big-endian LZW": (
        lambda: tiff_bytes(
            np.stack([DEEP] * 3),
            photometric="rgb",
            planarconfig="separate",
            compression="lzw",
            byteorder=">",
            predictor=True,
        ),
        np.dstack([DEEP] * 3),
    ),
    "planar TIFF": (lambda: tiff_bytes(COLOUR.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), COLOUR),
    "big-endian 16-bit TIFF": (lambda: tiff_bytes(DEEP, byteorder=">"), DEEP),
    "packed 12-bit TIFF": (lambda: tiff_bytes(DEEP, bitspersample=12), DEEP),
    "tiled BigTIFF": (lambda: tiff_bytes(DEEP, tile=(16, 16), bigtiff=True), DEEP),
    "float TIFF": (lambda: tiff_bytes(RAMP / np.float32(7)), RAMP / np.float32(7)),
    "white-is-zero TIFF": (lambda: tiff_bytes(RAMP.max() - RAMP, photometric="miniswhite"), RAMP),
    "DICOM": (lambda: dicom_bytes(DEEP), DEEP),
    "signed DICOM": (lambda: dicom_bytes(DEEP.astype(np.int16) - 2000), DEEP.astype(np.int16) - 2000),
    "negative DICOM": (lambda: dicom_bytes(DEEP.max() + 7 - DEEP, "MONOCHROME1"), DEEP),
    "colour DICOM": (lambda: dicom_bytes(COLOUR, "RGB"), COLOUR),
}


@pytest.mark.parametrize("kind", LOSSLESS)
def test_lossless_images_keep_every_value_and_their_depth(kind):
    encode, expected = LOSSLESS[kind]
    assert_array_equal(decode_image(encode(), kind), expected, strict=True)
    header = decode_header(BytesIO(encode()), kind)
    assert (header.width, header.height) == (60, 40)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (pydicom.uid.JPEGLosslessSV1, lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12)),
        (pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (pydicom.uid.JPEG2000Lossless, lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k")),
    ],
    ids=["lossless JPEG", "JPEG-LS", "JPEG 2000"],
)
def test_compressed_radiographs_are_read(syntax, encode):
    assert_array_equal(decode_image(dicom_bytes(DEEP, syntax=syntax, frame=bytes(encode(DEEP))), "x"), DEEP)


@pytest.mark.parametrize(
    ("mode", "format"),
    [("L", "JPEG"), ("RGB", "JPEG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("P", "BMP"), ("P", "TIFF"),
     ("RGBA", "PNG"), ("RGBA", "TIFF"), ("RGBA", "BMP"), ("LA", "PNG"), ("LA", "TIFF"), ("1", "PNG"), ("1", "TIFF")],
)  # fmt: skip
def test_colour_models_come_out_as_grey_or_rgb(mode, format):
    picture = Image.fromarray(COLOUR).convert(mode)
    expected = np.asarray(picture.convert("L" if mode in ("L", "LA", "1") else "RGB"))
    pixels = decode_image(
        pillow_bytes(picture, format, quality=100) if format == "JPEG" else pillow_bytes(picture, format), "x"
    )
    assert pixels.shape == expected.shape
    assert_allclose(pixels / np.iinfo(pixels.dtype).max, expected / 255, atol=0.03)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_transparent_pixels_are_black_whatever_they_hide(format):
    alpha = np.where(RAMP > 100, 0, 255).astype(np.uint8)
    pixels = decode_image(pillow_bytes(np.dstack([COLOUR, alpha]), format), "x")
    assert_array_equal(pixels, np.where(alpha[..., None] == 0, 0, COLOUR))


def test_black_ink_on_nothing_is_shown_on_white():
    alpha = np.where(RAMP > 100, 0, 200).astype(np.uint8)
    pixels = decode_image(pillow_bytes(np.dstack([np.zeros_like(alpha), alpha]), "PNG"), "x")
    assert_array_equal(pixels, 255 - alpha)


@pytest.mark.parametrize("orientation", [3, 6])
@pytest.mark.parametrize(("mode", "format"), [("RGB", "JPEG"), ("CMYK", "JPEG"), ("RGB", "PNG"), ("RGB", "TIFF")])
def test_an_orientation_tag_is_noticed_and_never_applied(mode, format, orientation):
    picture, exif = Image.fromarray(COLOUR).convert(mode), Image.Exif()
    exif[274] = orientation
    tagged, plain = pillow_bytes(picture, format, exif=exif), pillow_bytes(picture, format)
    assert_array_equal(decode_image(tagged, "x"), decode_image(plain, "x"))
    header = decode_header(BytesIO(tagged), "x")
    assert (header.width, header.height, header.is_tagged_as_turned) == (60, 40, True)
    assert not decode_header(BytesIO(plain), "x").is_tagged_as_turned


def test_the_content_decides_the_format(tmp_path):
    path = tmp_path / "крыло é.JPG"
    path.write_bytes(pillow_bytes(RAMP, "PNG"))
    assert_array_equal(read_image(path), RAMP)


def test_a_thumbnail_in_a_tiff_is_passed_over():
    stream = BytesIO()
    with tifffile.TiffWriter(stream) as tiff:
        tiff.write(RAMP[::4, ::4], subfiletype=1)
        tiff.write(RAMP)
    assert_array_equal(decode_image(stream.getvalue(), "x"), RAMP)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "TIFF", "DICOM"])
def test_a_file_cut_short_is_refused(format):
    content = dicom_bytes(DEEP) if format == "DICOM" else pillow_bytes(COLOUR, format)
    with pytest.raises(ImageError, match=r"^wing: the image is damaged"):
        decode_image(content[: len(content) * 4 // 5], "wing")


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_lzw_with_an_impossible_first_code_is_refused(mode):
    content = bytearray(pillow_bytes(Image.fromarray(COLOUR).convert(mode), "TIFF", compression="tiff_lzw"))
    assert_array_equal(decode_image(bytes(content), "wing"), COLOUR)
    content[tifffile.TiffFile(BytesIO(content)).pages[0].dataoffsets[0] + 1] = 0x53
    with pytest.raises(ImageError, match=r"damaged.*not yet in table"):
        decode_image(bytes(content), "wing")


def test_12_bit_lzw_is_unpacked():
    packed = np.frombuffer(imagecodecs.packints_encode(DEEP, 12), np.uint8).reshape(40, 90)
    stream = BytesIO(tiff_bytes(packed, compression="lzw", metadata=None))
    with tifffile.TiffFile(stream) as tiff:
        tiff.pages[0].tags["ImageWidth"].overwrite(60)
        tiff.pages[0].tags["BitsPerSample"].overwrite(12)
    assert_array_equal(decode_image(stream.getvalue(), "x"), DEEP)


JPEG_QUIRKS = {
    "none": lambda content: content,
    "padding": lambda content: content[:-2] + bytes(30) + content[-2:],
    "stray bytes in the header": lambda content: content.replace(b"\xff\xdb", b"abc\xff\xdb", 1),
    "unknown revision": lambda content: content.replace(b"JFIF\0\1", b"JFIF\0\3", 1),
}


@pytest.mark.parametrize("layout", [{}, {"restart_marker_rows": 1}, {"progressive": True}], ids=str)
@pytest.mark.parametrize("quirk", JPEG_QUIRKS)
def test_a_jpeg_with_a_hole_is_refused_rather_than_shifted_whatever_its_harmless_quirks(quirk, layout):
    content = pillow_bytes(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8), "JPEG", **layout)
    assert_array_equal(decode_image(JPEG_QUIRKS[quirk](content), "wing"), decode_image(content, "wing"))
    with pytest.raises(ImageError, match="damaged"):
        decode_image(JPEG_QUIRKS[quirk](content[:-700] + content[-100:]), "wing")


@pytest.mark.parametrize(
    ("layout", "damage"),
    [({}, b"\xff\x37"), ({"restart_marker_rows": 1}, b"\xff\xff\xff\x37"), ({"progressive": True}, b"\xff\0" * 4)],
    ids=["a false marker", "erased bytes", "an impossible code"],
)
@pytest.mark.parametrize("quirk", JPEG_QUIRKS)
def test_an_overwritten_jpeg_is_refused_whatever_its_harmless_quirks(quirk, layout, damage):
    content = pillow_bytes(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8), "JPEG", **layout)
    with pytest.raises(ImageError, match="damaged"):
        decode_image(JPEG_QUIRKS[quirk](content[:-300] + damage + content[len(damage) - 300 :]), "wing")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "is not a JPEG"),
        (tiff_bytes(np.stack([RAMP] * 5)), "is a stack"),
        (dicom_bytes(np.stack([DEEP] * 2)), "holds 2 frames"),
        (tiff_bytes(np.full((4, 5), np.nan, np.float32)), "has pixels that are not finite"),
    ],
    ids=["empty", "foreign", "stack", "cine loop", "NaN"],
)
def test_what_is_not_one_image_is_refused_with_its_cause(content, cause):
    with pytest.raises(ImageError, match=f"^wing: {cause}"):
        decode_image(content, "wing")


@pytest.mark.parametrize("tag", ["ImageWidth", "ImageLength", "TileWidth", "TileLength"])
def test_a_tiff_size_that_is_a_list_is_refused(tag):
    with pytest.raises(ImageError, match=r"^wing: the image is damaged.*(width|height) is not one whole number"):
        decode_image(with_tag(tiff_bytes(RAMP, tile=(16, 16)), tag, (16, 16)), "wing")


def test_a_huge_image_is_refused_from_its_header():
    content = bytearray(pillow_bytes(RAMP, "PNG"))
    content[16:24] = struct.pack(">II", 60_000, 50_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(ImageError, match="60,000 x 50,000 pixels is over the limit of 250 megapixels"):
        decode_image(bytes(content), "x")


def test_a_huge_file_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("cytomorph.files.images.MAX_IMAGE_BYTES", 1_000_000)
    (tmp_path / "scan.tif").write_bytes(bytes(3_000_000))
    with pytest.raises(FileError, match="3 MB is over the limit of 1 MB"):
        read_image(tmp_path / "scan.tif")


def test_a_jpeg_read_without_colour_is_the_grey_of_its_colours():
    content = cv2.imencode(".jpg", COLOUR // 2 + 60)[1].tobytes()
    grey = decode_image(content, "leaf.jpg", colour=False)
    assert np.abs(grey - cv2.cvtColor(decode_image(content, "leaf.jpg"), cv2.COLOR_RGB2GRAY).astype(int)).max() <= 1


def test_a_tiff_strip_without_bytes_is_not_taken_for_black():
    with pytest.raises(ImageError, match="some of its pixels are missing"):
        decode_image(with_tag(tiff_bytes(RAMP), "StripByteCounts", 0), "wing")
