"""Pictures that are not simply a file's only pixels: planes, thumbnails, padding and the newer formats."""

from io import BytesIO

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from cytomorph.errors import ImageError
from cytomorph.files.images import decode_header, decode_image
from cytomorph.workspace.folder import folder_workspace
from sample_files import dicom_bytes, pillow_bytes, tiff_bytes

COLOUR = np.random.default_rng(0).integers(10, 250, (40, 60, 3), np.uint8)
GREY, PLANES, THUMBNAIL = COLOUR[..., 0], COLOUR.transpose(2, 0, 1), COLOUR[::4, ::4]
DEEP = GREY.astype(np.uint16) * 16


def ome(planes, axes="CYX", channels=None, **options):
    metadata = {"axes": axes, "Channel": channels or {}}
    return tiff_bytes(planes, ome=True, photometric="minisblack", metadata=metadata, **options)


def imagej(planes, axes="CYX", **metadata):
    return tiff_bytes(planes, imagej=True, metadata={"axes": axes, **metadata})


def pages(*written, **options):
    stream = BytesIO()
    with tifffile.TiffWriter(stream, **options) as tiff:
        for pixels, tags in written:
            tiff.write(pixels, metadata=None, **tags)
    return stream.getvalue()


def lookup_table(primary):
    return (np.eye(3)[primary][:, None] * np.arange(256)).astype(np.uint8)


SAME_PICTURE = {
    "OME planes": ome(PLANES),
    "OME planes, LZW": ome(PLANES, compression="lzw"),
    "OME planes named backwards": ome(PLANES[::-1], channels={"Name": ["Blue", "Green", "Red"]}),
    "OME planes coloured backwards": ome(PLANES[::-1], channels={"Color": [65535, 16711935, -16776961]}),
    "ImageJ composite": imagej(PLANES, mode="composite"),
    "ImageJ composite coloured backwards": imagej(PLANES[::-1], LUTs=[lookup_table(i) for i in (2, 1, 0)]),
    "ImageJ RGB stack": imagej(PLANES, "ZYX", Labels=["Red", "Green", "Blue"]),
    "tifffile channels": tiff_bytes(PLANES, photometric="minisblack", metadata={"axes": "CYX"}),
    "older tifffile channels": tiff_bytes(
        PLANES, photometric="minisblack", metadata=None, description='{"axes": "CYX", "shape": [3, 40, 60]}'
    ),
    "three grey samples": tiff_bytes(PLANES, photometric="minisblack", planarconfig="separate"),
    "after many previews": pages(*[(THUMBNAIL, {})] * 5, (COLOUR, {"compression": "lzw"}), (THUMBNAIL, {})),
    "after a full-size preview": pages((COLOUR // 2, {"subfiletype": 1}), (COLOUR, {})),
    "after its mask": pages((GREY > 0, {"subfiletype": 4, "photometric": "mask"}), (COLOUR, {})),
    "above its pyramid": pages((COLOUR, {"subifds": 1}), (COLOUR[::2, ::2], {"subfiletype": 1})),
    "below its thumbnail": pages((THUMBNAIL, {"subifds": 1, "subfiletype": 1}), (COLOUR, {})),
    **{
        f"below its thumbnail, LZW, {options}": pages(
            (THUMBNAIL, {"subifds": 1}), (COLOUR, {"compression": "lzw"}), **options
        )
        for options in ({"byteorder": ">"}, {"bigtiff": True})
    },
    "WebP": pillow_bytes(COLOUR, "WEBP", lossless=True),
    "JPEG 2000": pillow_bytes(COLOUR, "JPEG2000"),
    "JPEG 2000 codestream": pillow_bytes(COLOUR, "JPEG2000", no_jp2=True),
}


@pytest.mark.parametrize("kind", SAME_PICTURE)
def test_the_picture_is_found_however_it_is_stored(kind):
    assert_array_equal(decode_image(SAME_PICTURE[kind], kind), COLOUR, strict=True)
    header = decode_header(BytesIO(SAME_PICTURE[kind]), kind)
    assert (header.width, header.height) == (60, 40)


NOT_ONE_PICTURE = {
    "OME slices": (ome(PLANES, "ZYX"), "is a stack"),
    "ImageJ frames": (imagej(PLANES, "TYX"), "is a stack"),
    "slices of channels": (imagej(np.stack([PLANES] * 2), "ZCYX"), "is a stack"),
    "two channels": (ome(PLANES[:2]), "is a stack"),
    "three unnamed pages": (pages(*[(GREY, {})] * 3), "is a stack"),
    "stack after previews": (pages(*[(THUMBNAIL, {})] * 2, *[(COLOUR, {})] * 2), "is a stack"),
    "two scans": (pages((COLOUR, {}), (COLOUR[2:], {})), "holds several pictures"),
    "animation": (pillow_bytes(COLOUR, "WEBP", save_all=True, append_images=[Image.fromarray(~COLOUR)]), "is an anim"),
}


@pytest.mark.parametrize("kind", NOT_ONE_PICTURE)
def test_several_pictures_are_refused(kind):
    content, cause = NOT_ONE_PICTURE[kind]
    with pytest.raises(ImageError, match=f"^wing: {cause}"):
        decode_image(content, "wing")


def test_a_picture_below_its_thumbnail_has_its_orientation():
    content = pages((THUMBNAIL, {"subifds": 1, "extratags": [(274, "H", 1, 6)]}), (COLOUR, {}))
    assert decode_header(BytesIO(content), "x").orientation == 6


@pytest.mark.parametrize(
    ("dtype", "fill", "elements"),
    [
        ("u2", 65535, {"PixelPaddingValue": ("US", 65535)}),
        ("u2", 65535, {"PixelPaddingValue": ("US", 65535), "BitsStored": ("US", 12)}),
        ("u2", 0, {"PixelPaddingValue": ("US", 0)}),
        ("i2", -2000, {"PixelPaddingValue": ("SS", -2000)}),
        ("i2", -2000, {"PixelPaddingValue": ("US", 63536)}),
        ("u2", 60500, {"PixelPaddingValue": ("US", 65535), "PixelPaddingRangeLimit": ("US", 60000)}),
    ],
    ids=["high", "beyond the stored bits", "zero", "negative", "wrong sign", "range"],
)
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_dicom_padding_is_left_out_of_the_range(dtype, fill, elements, photometric):
    padded, stream = DEEP.astype(dtype), BytesIO()
    padded[:6] = fill
    dataset = pydicom.dcmread(BytesIO(dicom_bytes(padded, photometric)))
    for keyword, (representation, value) in elements.items():
        dataset.add_new(keyword, representation, value)
    dataset.save_as(stream)
    pixels, plain = decode_image(stream.getvalue(), "x"), decode_image(dicom_bytes(padded[6:], photometric), "x")
    assert_array_equal(pixels[6:], plain)
    assert (pixels.min(), pixels.max()) == (plain.min(), plain.max())


@pytest.mark.parametrize("pixels", [DEEP, DEEP.astype(np.int16) - 2000, COLOUR * np.uint16(251)])
def test_jpeg_2000_keeps_its_depth(pixels):
    assert_array_equal(decode_image(bytes(imagecodecs.jpeg2k_encode(pixels)), "x"), pixels, strict=True)


@pytest.mark.parametrize("format", ["WEBP", "JPEG2000"])
def test_the_newer_formats_show_transparency_as_black_and_refuse_a_cut(format):
    alpha = np.where(GREY > 100, 0, 255).astype(np.uint8)
    content = pillow_bytes(np.dstack([COLOUR, alpha]), format, lossless=True)
    assert_array_equal(decode_image(content, "x"), np.where(alpha[..., None] == 0, 0, COLOUR))
    with pytest.raises(ImageError, match="damaged"):
        decode_image(content[: len(content) * 4 // 5], "x")


def test_a_lossy_webp_is_read_as_stored_whatever_its_tag():
    exif = Image.Exif()
    exif[274] = 6
    content = pillow_bytes(COLOUR, "WEBP", exif=exif)
    assert decode_header(BytesIO(content), "x").orientation == 6
    assert_allclose(decode_image(content, "x"), np.asarray(Image.open(BytesIO(content))), atol=1)


def test_the_newer_formats_are_found_in_a_folder(tmp_path, capsys):
    for name in ("a.webp", "b.JP2", "c.j2k"):
        Image.fromarray(COLOUR).save(tmp_path / name)
    assert [image.name for image in folder_workspace(tmp_path).images.list()] == ["a.webp", "b.JP2", "c.j2k"]
    assert not capsys.readouterr().err
