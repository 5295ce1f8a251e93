"""NIfTI, MetaImage and NRRD, through SimpleITK."""

import gzip
import math
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk  # noqa: N813

from cytomorph.files.errors import VolumeError
from cytomorph.files.limits import MEGABYTE
from cytomorph.files.volumes.scan import NO_SPACING, Scan, check_shape
from cytomorph.surfaces.volume import CANONICAL_AXES, Volume

READERS = {
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
}
SINGLE_FILE_SUFFIXES = (".nii.gz", ".nii", ".mha", ".nrrd")
_SPACING = re.compile(rb"(?im)^[ \t]*(ElementSpacing|ElementSize|spacings|space ?directions)\b")


def read(path: Path, suffix: str) -> Scan:
    with path.open("rb") as file:
        start = file.read(MEGABYTE)
    if READERS[suffix] == "MetaImageIO":
        _check_dimensions(start)
    reader = sitk.ImageFileReader()
    reader.SetImageIO(READERS[suffix])
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size = reader.GetSize()
    check_shape(size)
    if reader.GetNumberOfComponents() > 1 or min(size[:3]) == 1:
        raise VolumeError("has several values in each voxel, such as colours or echoes. Save the one to use.")
    if READERS[suffix] == "NiftiImageIO":
        _check_complete(path, reader)
    elif not _SPACING.search(start):  # ITK would assume 1 mm.
        raise VolumeError(NO_SPACING)
    image = reader.Execute()
    n_axes = image.GetDimension()
    steps = np.reshape(image.GetDirection(), (n_axes, n_axes)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:3, :3] = steps[:3, 2::-1]  # NumPy lists the axes in the opposite order to ITK.
    affine[:3, 3] = image.GetOrigin()[:3]
    volume = Volume(sitk.GetArrayFromImage(image).reshape(size[2::-1]), affine)
    return Scan(volume, _declares_space(image, suffix) and not _is_placeholder(volume))


def _check_complete(path: Path, header: sitk.ImageFileReader) -> None:
    """ITK would make up the voxels that a NIfTI file lacks."""
    n_bytes = math.prod(header.GetSize()) * int(header.GetMetaData("bitpix")) // 8
    needed = int(float(header.GetMetaData("vox_offset"))) + n_bytes
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        file.seek(needed - 1)
        # Reading past the last byte makes gzip verify its checksum.
        if not file.read(2):
            raise VolumeError("is cut short: some of its voxels are missing.")


def _check_dimensions(start: bytes) -> None:
    """ITK would crash the process on a number that is out of range."""
    stated = re.findall(rb"NDims(.*)", start.partition(b"\nElementDataFile")[0])
    if not stated or not all(re.fullmatch(rb"\s*[=:]\s*[1-9]\s*", rest) for rest in stated):
        raise VolumeError("is damaged: its header gives no valid number of dimensions (NDims).")


def _declares_space(image: sitk.Image, suffix: str) -> bool:
    if READERS[suffix] == "NiftiImageIO":
        return any(image.HasMetaDataKey(key) and image.GetMetaData(key) != "0" for key in ("qform_code", "sform_code"))
    return READERS[suffix] != "NrrdImageIO" or image.HasMetaDataKey("NRRD_space")


def _is_placeholder(volume: Volume) -> bool:
    """Recognise what ITK, NiBabel and `stack_volume` write when they know no place. No scanner gives these exactly."""
    directions = volume.affine[:3, :3] / volume.spacing
    defaults = (np.eye(3)[:, ::-1], np.diag([-1, -1, 1])[:, ::-1], CANONICAL_AXES)
    return not volume.affine[:3, 3].any() and any(np.allclose(directions, axes) for axes in defaults)


def encode(volume: Volume, suffix: str) -> bytes:
    image = sitk.GetImageFromArray(volume.values.astype(np.uint8) if volume.values.dtype == bool else volume.values)
    image.SetSpacing(volume.spacing[::-1].tolist())
    image.SetDirection((volume.affine[:3, :3] / volume.spacing)[:, ::-1].ravel().tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())
    with TemporaryDirectory() as folder:
        path = Path(folder, "volume" + suffix)
        sitk.WriteImage(image, str(path), useCompression=True)
        return path.read_bytes()
