from io import BytesIO

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageOps

from cytomorph.files.images import apply_orientation, decode_header
from sample_files import dicom_bytes, pillow_bytes, tiff_bytes

PIXELS = np.random.default_rng(0).integers(0, 255, (4, 6, 3), np.uint8)
GREY = PIXELS[..., 0]


def radiograph(**elements):
    dataset, stream = pydicom.dcmread(BytesIO(dicom_bytes(GREY))), BytesIO()
    dataset.update(elements)
    dataset.save_as(stream)
    return stream.getvalue()


def photo(format, dpi, model="", focal_length=None):
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = model
    if focal_length:
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLength: focal_length}
    return pillow_bytes(PIXELS, format, dpi=(dpi, dpi), exif=exif.tobytes())


def imagej(x, y, unit):
    return tiff_bytes(GREY, imagej=True, resolution=(x, y), metadata={"unit": unit})


def ome(size, **more):
    return tiff_bytes(GREY, ome=True, metadata={"PhysicalSizeX": size, "PhysicalSizeY": size, **more})


CALIBRATED = {
    "detector": (radiograph(ImagerPixelSpacing=[0.14, 0.14]), 0.14),
    "corrected for magnification": (radiograph(ImagerPixelSpacing=[0.14, 0.14], PixelSpacing=[0.125, 0.125]), 0.125),
    "empty spacing": (radiograph(ImagerPixelSpacing=[0.14, 0.14], PixelSpacing=None), 0.14),
    "ImageJ microns": (imagej(0.4, 0.4, "micron"), 0.0025),
    "ImageJ escaped µm": (imagej(1, 1, "\\u00B5m"), 0.001),
    "ImageJ mm": (imagej(72, 72, "mm"), 1 / 72),
    "OME": (ome(6.5), 0.0065),
    "OME nm": (ome(650, PhysicalSizeXUnit="nm", PhysicalSizeYUnit="nm"), 0.00065),
    "TIFF in cm": (tiff_bytes(GREY, resolution=(500, 500), resolutionunit="centimeter"), 0.02),
    **{f"{format} scan": (photo(format, 1200), 25.4 / 1200) for format in ("JPEG", "PNG", "BMP", "TIFF")},
    **{f"coarse {format} scan": (photo(format, 300, "Perfection V600"), 25.4 / 300) for format in ("JPEG", "TIFF")},
}
UNCALIBRATED = {
    "plain DICOM": radiograph(),
    "converted DICOM": radiograph(PixelSpacing=[1, 1]),
    "oblong DICOM pixels": radiograph(PixelSpacing=[0.1, 0.2], ImagerPixelSpacing=[0.2, 0.2]),
    "ImageJ pixels": imagej(1, 1, "pixel"),
    "ImageJ copy of a photo": imagej(300, 300, "inch"),
    "oblong ImageJ pixels": imagej(10, 20, "mm"),
    "OME copy of a photo": ome(352.778),
    "OME placeholder": ome(1.0),
    "plain OME": tiff_bytes(GREY, ome=True),
    "plain TIFF": tiff_bytes(GREY),
    "plain PNG": pillow_bytes(GREY, "PNG"),
    **{f"{dpi} dpi {format}": photo(format, dpi) for dpi in (72, 96, 300) for format in ("JPEG", "PNG", "BMP", "TIFF")},
    **{f"camera {format}": photo(format, 600, "EOS 80D", 100) for format in ("JPEG", "TIFF")},
}


@pytest.mark.parametrize("kind", CALIBRATED)
def test_a_measured_pixel_size_is_given_in_millimetres(kind):
    content, expected = CALIBRATED[kind]
    assert decode_header(BytesIO(content), kind).pixel_size == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("kind", UNCALIBRATED)
def test_a_default_resolution_is_no_pixel_size(kind):
    assert decode_header(BytesIO(UNCALIBRATED[kind]), kind).pixel_size is None


@pytest.mark.parametrize("orientation", range(10))
def test_an_orientation_is_applied_as_a_viewer_applies_it(orientation):
    picture = Image.fromarray(PIXELS)
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    assert_array_equal(apply_orientation(PIXELS, orientation), ImageOps.exif_transpose(picture), strict=True)
