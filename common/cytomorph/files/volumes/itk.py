"""What SimpleITK does for us: it reads MetaImage, NRRD and the pixels of DICOM, and writes these and NIfTI.

3D Slicer's segmentations are NRRD files whose header names the segments, and which keep overlapping ones in layers.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np
import SimpleITK as sitk  # noqa: N813

from cytomorph.arrays import Array, FloatArray
from cytomorph.errors import VolumeError
from cytomorph.files.disk import MEGABYTE
from cytomorph.files.volumes.scan import (
    NO_SIDE,
    NO_SPACING,
    Scan,
    check_shape,
    has_valid_axes,
    is_placeholder,
    millimetres,
)
from cytomorph.knee.labels import NAMES, structure_named
from cytomorph.surfaces.volume import Volume

METAIMAGE_SUFFIXES, NRRD_SUFFIXES = (".mha", ".mhd"), (".nrrd", ".nhdr")
SINGLE_FILE_SUFFIXES = (".nii.gz", ".nii", ".mha", ".nrrd")

_DATA_FILE = re.compile(rb"(?im)^(ElementDataFile *= *|data ?file: *)(.*?)\r?$")
_PATIENT_SPACE = re.compile(r"(right-anterior|left-anterior|left-posterior)-superior|ras|las|lps", re.IGNORECASE)
# MetaImage names the side that each axis comes from.
_COMING_FROM = dict(zip("RAILPS", np.vstack([np.eye(3), -np.eye(3)]), strict=True))

_MOST_SEGMENTS = 255


def read_metaimage(path: Path) -> Scan:
    """Read a `.mha` or `.mhd` file."""
    start = _start_of(path).partition("\nElementDataFile")[0]
    stated = re.findall(r"NDims(.*)", start)
    # ITK would crash the process on a number that is out of range.
    if not stated or not all(re.fullmatch(r"\s*[=:]\s*[1-9]\s*", rest, re.ASCII) for rest in stated):
        raise VolumeError("is damaged: its header gives no valid number of dimensions (NDims).")
    fields = {key: value.strip() for key, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*[=:](.*)$", start)}
    if not fields.keys() & {"ElementSpacing", "ElementSize"}:  # ITK would assume 1 mm.
        raise VolumeError(NO_SPACING)
    values, affine = _read(path, "MetaImageIO")
    volume = Volume(values[..., 0], _in_millimetres(affine, [fields.get("DistanceUnits", "")]))
    is_oriented = bool(fields.keys() & {"TransformMatrix", "Rotation", "Orientation"})
    letters = fields.get("AnatomicalOrientation", "")
    # Programs write RAI whatever the matrix says, so it states nothing.
    if re.fullmatch("[RAILPS]{3}", letters) and letters != "RAI" and has_valid_axes(volume):
        named = np.column_stack([_COMING_FROM[letter] for letter in letters[::-1]])
        if not is_oriented:
            volume.affine[:3, :3], is_oriented = named * volume.spacing, True
        elif (np.sum(named * volume.affine[:3, :3], axis=0) / volume.spacing).min() < 0.3:
            doubt = f"The header's TransformMatrix contradicts its AnatomicalOrientation, {letters}, {NO_SIDE}"
            return Scan(volume, is_oriented=False, warnings=(doubt,))
    return Scan(volume, is_oriented and has_valid_axes(volume) and not is_placeholder(volume))


def read_nrrd(path: Path) -> Scan:
    """Read a NRRD file with one value in each voxel."""
    return next(read_nrrd_layers(path, most=1))


def read_nrrd_layers(path: Path, most: int) -> Iterator[Scan]:
    """Give a scan for each of the values in a voxel."""
    fields = {key.lower().replace(" ", ""): value for key, value in nrrd_fields(path).items()}
    if not fields.keys() & {"spacings", "spacedirections"}:
        raise VolumeError(NO_SPACING)
    values, affine = _read(path, "NrrdImageIO", most)
    units = re.findall(r'"(.*?)"', fields.get("spaceunits") or fields.get("units", ""))
    affine = _in_millimetres(affine, units)
    is_oriented = "spacedirections" in fields and bool(_PATIENT_SPACE.fullmatch(fields.get("space", "")))
    for layer in np.moveaxis(values, 3, 0):
        volume = Volume(layer, affine)
        yield Scan(volume, is_oriented and has_valid_axes(volume) and not is_placeholder(volume))


def nrrd_fields(path: Path) -> dict[str, str]:
    """Give the fields of a NRRD header."""
    header = re.split(r"\r?\n\r?\n", _start_of(path), maxsplit=1)[0]
    return {key: value.strip() for key, value in re.findall(r"(?m)^([^#:\n]+):[= ](.*)$", header)}


def dicom_frames(path: Path) -> Array:
    """Decode the pixels of one DICOM file."""
    with _plainly_named(path) as name:
        return sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO="GDCMImageIO"))


def encode(volume: Volume, suffix: str) -> bytes:
    """Give the content of a file in the format of this suffix."""
    image = sitk.GetImageFromArray(volume.values.astype(np.uint8) if volume.values.dtype == bool else volume.values)
    image.SetSpacing(volume.spacing[::-1].tolist())
    image.SetDirection((volume.affine[:3, :3] / volume.spacing)[:, ::-1].ravel().tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())
    with _plain_folder() as folder:
        path = Path(folder, "volume" + suffix)
        sitk.WriteImage(image, str(path), useCompression=True)
        return path.read_bytes()


def _start_of(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(MEGABYTE).decode(errors="replace")


def _read(path: Path, format: str, most_layers: int = 1) -> tuple[Array, FloatArray]:
    """Give (slice, row, column, layer) values, and their affine in the file's unit."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO(format)
    with _plainly_named(path) as name:
        reader.SetFileName(name)
        reader.ReadImageInformation()
        size = reader.GetSize()
        check_shape(size)
        if reader.GetNumberOfComponents() > most_layers or min(size[:3]) == 1:
            raise VolumeError("has several values in each voxel, such as colours or echoes. Save the one to use.")
        image = reader.Execute()
    n_axes = image.GetDimension()
    steps = np.reshape(image.GetDirection(), (n_axes, n_axes)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:3, :3] = steps[:3, 2::-1]  # NumPy lists the axes in the opposite order to ITK.
    affine[:3, 3] = image.GetOrigin()[:3]
    return sitk.GetArrayFromImage(image).reshape(*size[2::-1], -1), affine


def _in_millimetres(affine: FloatArray, units: list[str]) -> FloatArray:
    """Convert an affine. A header that states no unit means millimetres."""
    lengths = {millimetres(unit) for unit in units if unit.strip("? ")} or {1.0}
    if len(lengths) > 1 or 0 in lengths:
        raise VolumeError(f"states its voxel size in {', '.join(map(repr, units))}. Save it in millimetres.")
    return np.diag([lengths.pop()] * 3 + [1]) @ affine


@contextmanager
def _plainly_named(path: Path) -> Iterator[str]:
    """On Windows, ITK cannot open a path with an accent in it. It then gets a copy, on every system alike."""
    header = path.read_bytes() if path.suffix.lower() in (".mhd", ".nhdr") else b""
    data_file = _DATA_FILE.search(header)
    if str(path.absolute()).isascii() and (data_file is None or data_file[2].isascii()):
        yield str(path)
        return
    with _plain_folder() as folder:
        copy = Path(folder, "volume" + (path.suffix if path.suffix.isascii() else ""))
        if data_file and data_file[2] != b"LOCAL":
            shutil.copyfile(path.parent / data_file[2].decode().strip(), Path(folder, "voxels"))
            copy.write_bytes(header[: data_file.start(2)] + b"voxels" + header[data_file.end(2) :])
        else:
            shutil.copyfile(path, copy)
        yield str(copy)


def _plain_folder() -> TemporaryDirectory[str]:
    """Windows keeps temporary files under the user's name, which may have an accent too."""
    places = (gettempdir(), os.environ.get("PUBLIC", ""), os.environ.get("PROGRAMDATA", ""), "/tmp")
    return TemporaryDirectory(dir=next((at for at in places if at.isascii() and os.access(at, os.W_OK)), None))


def read_segmentation(path: Path) -> Scan:
    """Read any NRRD file, and a segmentation as one map with its values' names.

    Segments keep their values or, if there are several layers, are numbered from 1 in their order.
    """
    fields = nrrd_fields(path)
    segments = [f"Segment{index}" for index in range(_MOST_SEGMENTS) if f"Segment{index}_Name" in fields]
    if not segments:
        return read_nrrd(path)
    layers = list(read_nrrd_layers(path, most=len(segments)))
    names = [fields[f"{segment}_Name"] for segment in segments]
    # Before version 4.11, each segment had a layer to itself.
    values = [int(fields.get(f"{segment}_LabelValue", 1)) for segment in segments]
    places = [
        int(fields.get(f"{segment}_Layer", turn if len(layers) > 1 else 0)) for turn, segment in enumerate(segments)
    ]
    if len(set(zip(places, values, strict=True))) < len(segments) or not 0 <= min(places) <= max(places) < len(layers):
        raise VolumeError("its header does not give each segment a layer and a value of its own.")
    if len(layers) == 1:
        return replace(layers[0], label_names=dict(zip(values, names, strict=True)))
    masks = [layers[place].volume.values == value for place, value in zip(places, values, strict=True)]
    merged = np.zeros(masks[0].shape, np.uint8)
    # Where segments overlap, our structures win over others, and then the smaller: cartilage over bone.
    for turn in sorted(range(len(masks)), key=lambda at: (structure_named(names[at]) in NAMES, -masks[at].sum())):
        merged[masks[turn]] = turn + 1
    return replace(layers[0], volume=Volume(merged, layers[0].volume.affine), label_names=dict(enumerate(names, 1)))
