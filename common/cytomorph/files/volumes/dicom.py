"""DICOM series, as one file a slice or as one enhanced file. Slices are ordered by position, never by number."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk  # noqa: N813
from pydicom import uid
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.errors import BytesLengthException
from pydicom.misc import is_dicom
from pydicom.valuerep import STANDARD_VR

from cytomorph.arrays import Array, FloatArray
from cytomorph.files.errors import VolumeError
from cytomorph.files.names import counted, some_of
from cytomorph.files.volumes.scan import Scan, check_shape
from cytomorph.surfaces.volume import Volume

_SAME_PLACE_MM = 0.01
# As a share of the distance between slices. Headers round positions to a few digits.
_POSITION_TOLERANCE = 0.1
# Localisers and screen captures often lie beside the series that was meant.
_FEWEST_SLICES = 10
_UNDEFINED_LENGTH = 0xFFFFFFFF
_SLICE_KINDS = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.CTImageStorage)


@dataclass(frozen=True)
class _Slice:
    path: Path
    frame: int
    identity: tuple[str, int]
    series: tuple[str, str]
    description: str
    shape: tuple[int, int]
    position: FloatArray
    steps: FloatArray  # (2, 3): millimetres from one row to the next, and from one column to the next.


def read(paths: list[Path]) -> Scan:
    slices = _only_series([piece for path in paths if is_dicom(path) for piece in _slices_in(path)])
    first = slices[0]
    check_shape((len(slices), *first.shape))
    if any(piece.shape != first.shape or not np.allclose(piece.steps, first.steps, atol=1e-3) for piece in slices):
        raise VolumeError("its slices differ in size or direction, so they do not form a volume.")
    normal = np.cross(first.steps[1], first.steps[0])
    normal /= np.linalg.norm(normal)
    slices.sort(key=lambda piece: float(piece.position @ normal))
    affine = np.eye(4)
    affine[:3] = np.column_stack([normal * _even_distance(slices, normal), *first.steps, slices[0].position])
    return Scan(Volume(_pixels(slices), affine), is_oriented=True)


def _slices_in(path: Path) -> Iterator[_Slice]:
    header = _whole_dataset(path)
    if "Rows" not in header or header.get("SamplesPerPixel", 1) != 1:
        return
    for frame in range(len(header.get("PerFrameFunctionalGroupsSequence", [header]))):
        position = _lookup(header, frame, "PlanePositionSequence", "ImagePositionPatient")
        directions = _lookup(header, frame, "PlaneOrientationSequence", "ImageOrientationPatient")
        spacing = _lookup(header, frame, "PixelMeasuresSequence", "PixelSpacing")
        if not (position and directions and spacing):
            continue
        echo = _lookup(header, frame, "MREchoSequence", "EffectiveEchoTime") or header.get("EchoNumbers")
        name = f'series {header.get("SeriesNumber", "")} "{header.get("SeriesDescription", "")}"'
        yield _Slice(
            path=path,
            frame=frame,
            identity=(header.get("SOPInstanceUID") or str(path), frame),
            series=(header.get("SeriesInstanceUID", ""), str(echo)),
            description=f"{name}, echo {echo}" if echo else name,
            shape=(int(header.Rows), int(header.Columns)),
            position=np.array(position, float).reshape(3),
            steps=np.array(directions, float).reshape(2, 3)[::-1] * np.array(spacing, float).reshape(2, 1),
        )


def _whole_dataset(path: Path) -> pydicom.Dataset:
    """Refuse a damaged file even if it no longer tells its series: it may be the scan's first or last slice."""
    try:
        # Read from disk, a damaged length would be allocated in full.
        dataset = pydicom.dcmread(BytesIO(path.read_bytes()))
    except (BytesLengthException, EOFError, ValueError, struct.error) as error:
        raise _undecodable(path) from error
    if not dataset or any(map(_is_damaged, (*dataset.file_meta.elements(), *dataset.elements()))):
        raise _undecodable(path)
    if dataset.file_meta.get("MediaStorageSOPClassUID") in _SLICE_KINDS and "PixelData" not in dataset:
        raise _undecodable(path)
    return dataset


def _is_damaged(element: DataElement | RawDataElement) -> bool:
    """ITK would allocate whatever length a damaged element claims, or seems to claim once its type is unknown."""
    if not isinstance(element, RawDataElement):
        return False
    is_cut_short = len(element.value or b"") < element.length < _UNDEFINED_LENGTH
    return is_cut_short or not (element.is_implicit_VR or element.VR in STANDARD_VR)


def _undecodable(path: Path) -> VolumeError:
    return VolumeError(f"{path.name} cannot be decoded. Is the file cut short or damaged?")


def _lookup(header: pydicom.Dataset, frame: int, group: str, keyword: str) -> Any:
    """Enhanced files keep a value with its frame or with all frames; classic ones keep it at the top."""
    own = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for groups in (*own, *header.get("SharedFunctionalGroupsSequence", [])):
        if groups.get(group):
            return groups[group][0].get(keyword)
    return header.get(keyword)


def _only_series(slices: list[_Slice]) -> list[_Slice]:
    by_series: dict[tuple[str, str], dict[object, _Slice]] = defaultdict(dict)
    for piece in slices:
        by_series[piece.series][piece.identity, tuple(piece.position)] = piece  # A copy of a file counts once.
    found = [list(series.values()) for series in by_series.values()]
    if not found:
        raise VolumeError("holds no DICOM slices that state their position, direction and pixel size.")
    candidates = [series for series in found if len(series) >= _FEWEST_SLICES] or found
    if len(candidates) > 1:
        listed = some_of([f"{series[0].description} ({counted(len(series), 'slice')})" for series in candidates])
        raise VolumeError(f"holds several scans: {listed}. Put the files of the one to use in a folder of their own.")
    if len(candidates[0]) == 1:
        raise VolumeError("holds a single slice. Give the folder with the whole series.")
    return candidates[0]


def _even_distance(slices: list[_Slice], normal: FloatArray) -> float:
    positions = np.array([piece.position for piece in slices])
    gaps = np.diff(positions @ normal)
    worst = int(np.argmin(gaps) if gaps.min() < _SAME_PLACE_MM else np.argmax(np.abs(gaps - np.median(gaps))))
    pair = f"{slices[worst].path.name} and {slices[worst + 1].path.name}"
    if gaps[worst] < _SAME_PLACE_MM:
        raise VolumeError(f"{pair} lie at the same place. Put one echo or repeat in a folder of its own.")
    tolerance = _POSITION_TOLERANCE * gaps.mean()
    if np.ptp(gaps) > 2 * tolerance:
        raise VolumeError(
            f"{pair} lie {gaps[worst]:.3g} mm apart, and most slices {np.median(gaps):.3g} mm. Are files missing?"
        )
    expected = positions[0] + np.outer(np.arange(len(slices)) * gaps.mean(), normal)
    if np.linalg.norm(positions - expected, axis=1).max() > tolerance:
        raise VolumeError("its slices are not stacked evenly and squarely. Resample it to NIfTI first.")
    return float(gaps.mean())


def _pixels(slices: list[_Slice]) -> Array:
    frames: dict[Path, Array] = {}
    for path in {piece.path for piece in slices}:
        try:
            frames[path] = sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
        except (RuntimeError, ValueError) as error:
            raise _undecodable(path) from error
    return np.stack([frames[piece.path][piece.frame] for piece in slices])
