"""Scans and label maps: DICOM series, NIfTI, MetaImage, NRRD and OME-TIFF."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydicom.misc import is_dicom

from cytomorph.errors import VolumeError
from cytomorph.files.disk import explaining, files_below, write_file
from cytomorph.files.volumes import dicom, itk, nifti, stacks
from cytomorph.files.volumes.scan import Scan, SeriesChoice, has_valid_axes, squared
from cytomorph.files.volumes.stacks import placed_scan, stack_volume
from cytomorph.surfaces.volume import Volume

__all__ = [
    "Scan",
    "SeriesChoice",
    "placed_scan",
    "read_label_map",
    "read_labels",
    "read_scan",
    "read_volume",
    "scan_from_bytes",
    "stack_volume",
    "volume_name",
    "volume_suffix",
    "volume_to_bytes",
    "write_volume",
]

_SUFFIXES = (*nifti.SUFFIXES, *itk.METAIMAGE_SUFFIXES, *itk.NRRD_SUFFIXES, *stacks.SUFFIXES)


def volume_suffix(name: str) -> str:
    """Give the lower-case ending that marks a volume format, such as ".nii.gz", or "" if there is none."""
    return next((suffix for suffix in _SUFFIXES if name.lower().endswith(suffix)), "")


def volume_name(path: Path) -> str:
    """Name a scan after its file or folder, without the format's ending."""
    name = path.name if path.name not in ("", "..") else path.resolve().name
    return name[: len(name) - len(volume_suffix(name))]


def read_scan(path: str | PathLike[str], series: int | None = None, echo: int | None = None) -> Scan:
    """Read a volume file, or a DICOM series in a folder and its subfolders.

    Parameters
    ----------
    series, echo
        Which of several to take, by their numbers. By default the obvious ones, which the scan's `notes` then name.

    Raises
    ------
    FileError
        With a message that names `path` and the cause.
    """
    path = Path(path)
    with explaining(path, "read"):
        path.stat()
        return _read(path, str(path), SeriesChoice(series, echo))


def read_volume(path: Path) -> Volume:
    """Read a scan's voxels and their place."""
    return read_scan(path).volume


def read_labels(path: Path) -> Volume:
    """Read a label map's voxels and their place."""
    return read_label_map(path).volume


def read_label_map(path: Path) -> Scan:
    """Read a label map as bytes, whichever type of number its file holds."""
    found = read_scan(path)
    labels = np.clip(found.volume.values, 0, 255).astype(np.uint8)
    if not np.array_equal(labels, found.volume.values):
        raise VolumeError(f"{path}: is not a label map: its values are not all whole numbers from 0 to 255.")
    return replace(found, volume=Volume(labels, found.volume.affine))


def scan_from_bytes(content: bytes, name: str) -> Scan:
    """Decode a file that is complete in itself. The ending of `name` gives its format."""
    suffix = volume_suffix(name)
    with TemporaryDirectory() as folder:
        path = Path(folder, "volume" + suffix)
        path.write_bytes(content)
        return _read(path, name, SeriesChoice())


def volume_to_bytes(volume: Volume, name: str, *, is_oriented: bool = True) -> bytes:
    """Encode in the format that the ending of `name` gives. A TIFF is turned to the canonical orientation."""
    suffix = volume_suffix(name)
    if suffix in stacks.SUFFIXES:
        return stacks.encode(Scan(volume, is_oriented))
    if suffix not in itk.SINGLE_FILE_SUFFIXES:
        raise VolumeError(f"{name}: a volume's name must end in {', '.join(itk.SINGLE_FILE_SUFFIXES)} or .ome.tif.")
    # Axes that are a guess must not pass for a place in the patient.
    return itk.encode(volume if is_oriented else stack_volume(volume.values, volume.spacing), suffix)


def write_volume(volume: Volume, path: str | PathLike[str], *, is_oriented: bool = True) -> None:
    """Write a scan or a label map in the format that the ending of `path` gives."""
    write_file(Path(path), volume_to_bytes(volume, str(path), is_oriented=is_oriented))


def _read(path: Path, name: str, choice: SeriesChoice) -> Scan:
    try:
        return _checked(_read_by_format(path, choice))
    except VolumeError as error:
        raise VolumeError(f"{name}: {error}") from error
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # The decoders raise many types of error on a damaged file.
        raise VolumeError(f"{name}: is damaged, or is not in the format that its name says{_detail(error)}.") from error


def _detail(error: Exception) -> str:
    """ITK names its own source file first and the cause last, unless it ends on a stale message of the system's."""
    last = str(error).strip().rpartition("\n")[2].rpartition("): ")[2]
    return f" ({last})" if last and not last.startswith("Reason:") else ""


def _read_by_format(path: Path, choice: SeriesChoice) -> Scan:
    if path.is_dir() or path.name == "DICOMDIR":
        return dicom.read(files_below(path if path.is_dir() else path.parent), choice)
    suffix = volume_suffix(path.name)
    if suffix in nifti.SUFFIXES:
        return nifti.read(path, choice.echo)
    if suffix and choice.echo not in (None, 1):
        raise VolumeError(f"has no echo {choice.echo}: only DICOM and NIfTI files can hold several.")
    if suffix in itk.METAIMAGE_SUFFIXES:
        return itk.read_metaimage(path)
    if suffix in itk.NRRD_SUFFIXES:
        return itk.read_segmentation(path)
    if suffix in stacks.SUFFIXES:
        return stacks.read(path)
    if not is_dicom(path):
        raise VolumeError("is not a volume. Give a DICOM folder, or a NIfTI, MetaImage, NRRD or OME-TIFF file.")
    return dicom.read([path], choice)


def _checked(scan: Scan) -> Scan:
    volume = scan.volume
    if volume.values.dtype.kind not in "buif":
        raise VolumeError("holds a type of value that is not supported. Save its magnitude.")
    if not has_valid_axes(volume):
        raise VolumeError("its header gives no valid voxel size, or axes that are not square to each other.")
    if volume.values.dtype.kind == "f":
        # Resampling and masking tools leave NaN where they have no data.
        np.nan_to_num(volume.values, copy=False, nan=0, posinf=0, neginf=0)
    return replace(scan, volume=squared(volume))
