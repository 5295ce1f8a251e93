"""Single-frame DICOM, such as radiographs."""

from contextlib import suppress
from io import BytesIO
from typing import BinaryIO

import imagecodecs
import pydicom
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels.processing import apply_color_lut

from cytomorph.arrays import Array
from cytomorph.errors import ImageError
from cytomorph.files.images.colour import inverted
from cytomorph.files.images.header import ImageHeader, square_size

# Common in radiography, and pydicom has no decoder of its own for them.
_GREY_DECODERS = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
}


def read_header(file: BinaryIO) -> ImageHeader:
    """Read the size and the calibration, and refuse a file that is not one frame."""
    dataset = pydicom.dcmread(file, stop_before_pixels=True)
    if "Rows" not in dataset:
        raise ImageError("is a DICOM file without an image.")
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise ImageError(f"holds {frames} frames, and landmarks need a single 2D image.")
    return ImageHeader(int(dataset.Columns), int(dataset.Rows), pixel_size=_pixel_size(dataset))


def _pixel_size(dataset: pydicom.Dataset) -> float | None:
    """PixelSpacing comes first, as it may be corrected for magnification. Converters write 1 mm for want of a size."""
    for keyword in ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing"):
        with suppress(TypeError, ValueError):  # An absent or malformed size leaves the pixels usable.
            height, width = map(float, dataset.get(keyword, ()))
            if width > 0 and ((width, height) != (1, 1) or dataset.get("Modality") in ("CT", "MR")):
                return square_size(width, height)
    return None


def decode(content: bytes, *, colour: bool) -> Array:
    """Give the stored values, without windowing, and with bright meaning what a viewer shows as bright."""
    dataset = pydicom.dcmread(BytesIO(content))
    pixels = _stored_values(dataset)
    if pixels.shape not in ((dataset.Rows, dataset.Columns), (dataset.Rows, dataset.Columns, 3)):
        raise ValueError("its pixels do not have the size that it declares")
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return apply_color_lut(pixels, dataset)[..., :3]
    pixels = _padding_within_range(pixels, dataset)
    is_negative = (dataset.PhotometricInterpretation == "MONOCHROME1") != ((dataset.get("RescaleSlope") or 1) < 0)
    return inverted(pixels) if is_negative else pixels


def _padding_within_range(pixels: Array, dataset: pydicom.Dataset) -> Array:
    """Give padding the nearest value that the picture has, so that it does not take up the range of greys."""
    declared = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if not (limits := [value for value in declared if isinstance(value, int)]):
        return pixels
    # Writers mix up signed and unsigned values, and set bits beyond those that are stored.
    n_values = 1 << dataset.BitsStored
    lowest = -n_values // 2 if dataset.PixelRepresentation else 0
    limits = [(value - lowest) % n_values + lowest for value in limits]
    picture = pixels[(pixels < min(limits)) | (pixels > max(limits))]
    return pixels.clip(picture.min(), picture.max()) if picture.size else pixels


def _stored_values(dataset: pydicom.Dataset) -> Array:
    decoder = _GREY_DECODERS.get(dataset.file_meta.TransferSyntaxUID)
    if decoder is None or dataset.SamplesPerPixel != 1:
        return dataset.pixel_array
    pixels = decoder(get_frame(dataset.PixelData, 0, number_of_frames=1))
    if dataset.PixelRepresentation == 0:
        return pixels
    spare_bits = 8 * pixels.itemsize - dataset.BitsStored
    return (pixels << spare_bits).view(f"i{pixels.itemsize}") >> spare_bits
