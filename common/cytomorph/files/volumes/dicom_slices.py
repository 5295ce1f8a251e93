"""What DICOM files say about their slices, whether a file holds one or, as an enhanced one, many."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.errors import BytesLengthException
from pydicom.valuerep import STANDARD_VR

from cytomorph.arrays import FloatArray
from cytomorph.errors import VolumeError
from cytomorph.knee.choices import Side

_UNDEFINED_LENGTH = 0xFFFFFFFF
_SLICE_KINDS = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.CTImageStorage)
_NOT_MAGNITUDE = frozenset({"P", "PHASE", "R", "REAL", "I", "IMAGINARY"})
_LOCALISER = re.compile(r"locali[sz]er|scout|survey", re.IGNORECASE)
_SIDES: dict[str, Side] = {"L": "left", "R": "right"}


class Series(NamedTuple):
    """A DICOM series. `study` tells one person's visit from another."""

    study: tuple[str, str]
    uid: str
    number: int | None
    description: str


class Echo(NamedTuple):
    """An echo's number and time. Either is 0 where the file does not state it. The time is in milliseconds."""

    number: int
    time: float


@dataclass(frozen=True, eq=False)
class DicomSlice:
    """One slice of a DICOM file, without its pixels.

    Attributes
    ----------
    position
        Of the first pixel. NaN, like `steps`, where the file does not state it.
    steps : (2, 3) array
        Millimetres from one row to the next, and from one column to the next.
    """

    path: Path
    frame: int
    instance: str
    series: Series
    echo: Echo
    image_type: frozenset[str]
    side: Side
    shape: tuple[int, int]
    position: FloatArray
    steps: FloatArray
    thickness: float

    @property
    def is_placed(self) -> bool:
        """Whether the file states where it lies."""
        return bool(np.isfinite(self.position).all() and np.isfinite(self.steps).all())

    @property
    def normal(self) -> FloatArray:
        """The unit vector square to it."""
        normal = np.cross(self.steps[1], self.steps[0])
        return normal / (np.linalg.norm(normal) or 1)

    @property
    def is_localiser(self) -> bool:
        """Whether it was taken only to plan the exam."""
        return "LOCALIZER" in self.image_type or bool(_LOCALISER.search(self.series.description))

    @property
    def is_magnitude(self) -> bool:
        """Whether it shows intensity, and not phase or a complex part."""
        return not self.image_type & _NOT_MAGNITUDE

    @property
    def is_derived(self) -> bool:
        """Whether it was computed from other images."""
        return "DERIVED" in self.image_type or not self.is_magnitude


def slices_in(path: Path) -> Iterator[DicomSlice]:
    """Describe each grey slice of a file."""
    header = _whole_dataset(path)
    if "Rows" not in header or header.get("SamplesPerPixel", 1) != 1:
        return
    study = (str(header.get("PatientID", "")), str(header.get("StudyInstanceUID", "")))
    number = None if header.get("SeriesNumber") in (None, "") else int(header.SeriesNumber)
    series = Series(study, str(header.get("SeriesInstanceUID", "")), number, str(header.get("SeriesDescription", "")))
    for frame in range(len(header.get("PerFrameFunctionalGroupsSequence", [header]))):
        position = _lookup(header, frame, "PlanePositionSequence", "ImagePositionPatient") or [np.nan] * 3
        stated = _lookup(header, frame, "PlaneOrientationSequence", "ImageOrientationPatient") or [np.nan] * 6
        spacing = _lookup(header, frame, "PixelMeasuresSequence", "PixelSpacing") or [np.nan] * 2
        directions = np.array(stated, float).reshape(2, 3)[::-1]
        if (np.abs(np.linalg.norm(directions, axis=1) - 1) > 0.01).any():
            directions = np.full((2, 3), np.nan)
        time = _lookup(header, frame, "MREchoSequence", "EffectiveEchoTime") or header.get("EchoTime")
        kind = _lookup(header, frame, "MRImageFrameTypeSequence", "FrameType") or header.get("ImageType")
        component = _lookup(header, frame, "MRImageFrameTypeSequence", "ComplexImageComponent")
        side = _lookup(header, frame, "FrameAnatomySequence", "FrameLaterality") or header.get("ImageLaterality")
        yield DicomSlice(
            path=path,
            frame=frame,
            instance=str(header.get("SOPInstanceUID") or path),
            series=series,
            echo=Echo(int(np.min(header.get("EchoNumbers") or 0)), round(float(time or 0), 1)),
            image_type=frozenset(map(str, [*np.atleast_1d(kind or []), component])),
            side=_SIDES.get(str(side or header.get("Laterality")), "unknown"),
            shape=(int(header.Rows), int(header.Columns)),
            position=np.array(position, float).reshape(3),
            steps=directions * np.array(spacing, float).reshape(2, 1),
            thickness=float(_lookup(header, frame, "PixelMeasuresSequence", "SliceThickness") or 0),
        )


def _whole_dataset(path: Path) -> pydicom.Dataset:
    """Refuse a damaged file even if it no longer tells its series: it may be the scan's first or last slice."""
    try:
        # Read from disk, a damaged length would be allocated in full.
        dataset = pydicom.dcmread(BytesIO(path.read_bytes()))
    except (BytesLengthException, EOFError, ValueError, struct.error) as error:
        raise undecodable(path) from error
    if not dataset or any(map(_is_damaged, (*dataset.file_meta.elements(), *dataset.elements()))):
        raise undecodable(path)
    if dataset.file_meta.get("MediaStorageSOPClassUID") in _SLICE_KINDS and "PixelData" not in dataset:
        raise undecodable(path)
    return dataset


def _is_damaged(element: DataElement | RawDataElement) -> bool:
    """ITK would allocate whatever length a damaged element claims, or seems to claim once its type is unknown."""
    if not isinstance(element, RawDataElement):
        return False
    is_cut_short = len(element.value or b"") < element.length < _UNDEFINED_LENGTH
    return is_cut_short or not (element.is_implicit_VR or element.VR in STANDARD_VR)


def undecodable(path: Path) -> VolumeError:
    """Word the error for a damaged file."""
    return VolumeError(f"{path.name} cannot be decoded. Is the file cut short or damaged?")


def _lookup(header: pydicom.Dataset, frame: int, group: str, keyword: str) -> Any:
    """Enhanced files keep a value with its frame or with all frames; classic ones keep it at the top."""
    own = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for groups in (*own, *header.get("SharedFunctionalGroupsSequence", [])):
        if groups.get(group):
            return groups[group][0].get(keyword)
    return header.get(keyword)
