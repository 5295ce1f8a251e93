"""The landmark file that a job writes: checks, the specimens' labels, and a journal from which a run resumes."""

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from cytomorph.dataset import ImageRef, Origin, Specimen
from cytomorph.errors import FileError, LandmarkFileError
from cytomorph.files.choices import LandmarkOutput
from cytomorph.files.disk import check_writable, explaining
from cytomorph.files.landmarks import output_format, read_landmarks
from cytomorph.files.names import counted, some_of
from cytomorph.landmarks.prediction import Prediction
from cytomorph.workspace.folder.images import FolderImages
from cytomorph.workspace.pairing import NamedImages, located


def check_output(target: LandmarkOutput, *inputs: Path | None, overwrite: bool) -> Path:
    """Refuse, before any work, an output that cannot be written or that is also one of the job's inputs."""
    if target.out is None:
        raise FileError("There is no landmark file to write to.")
    output_format(target.out, target.format, target.out_y_axis)
    for path in filter(None, (target.specimens, *inputs)):
        if path.exists() and target.out.exists() and path.samefile(target.out):
            raise FileError(f"{target.out}: is also an input, and would lose what is in it. Choose another name.")
    check_writable(target.out, overwrite=overwrite)
    return target.out


def check_no_corrections(out: Path) -> None:
    """Refuse to predict again into a file that a person has since proofread."""
    count = 0
    with suppress(FileError):
        specimens = read_landmarks(out, y_axis="down").specimens if out.is_file() else []
        origins = [origin for specimen in specimens for origin in specimen.origin]
        count = sum(map(origins.count, (Origin.CORRECTED, Origin.ACCEPTED, Origin.REJECTED)))
        # Among predictions, a placed point has filled a gap.
        count += origins.count(Origin.PLACED) * (Origin.PREDICTED in origins)
    if count:
        raise FileError(f"{out}: holds {counted(count, 'proofread point')}, which would be lost. Choose another name.")


class SpecimenLabels:
    """The ID and the scale that the user gives each image, or else the images' own calibration."""

    def __init__(self, target: LandmarkOutput, images: NamedImages) -> None:
        self.notes: list[str] = []
        self._scale, self._images = target.scale, images
        self._specimens: dict[str | None, Specimen] = {}
        if target.specimens is None:
            return
        table = located(read_landmarks(target.specimens, y_axis="up"), images)
        absent = []
        for specimen in table.specimens:
            if specimen.key is None:
                absent.append(specimen.image)
            elif self._specimens.setdefault(specimen.key, specimen).scale != specimen.scale:
                raise LandmarkFileError(f"{table.source}: gives {specimen.image} two different scales.")
        if absent:
            self.notes.append(f"Listed in {target.specimens.name}, but not among the images: {some_of(absent)}.")

    def apply(self, specimens: Sequence[Specimen]) -> list[Specimen]:
        """Give specimens their ID and their scale."""
        labelled = [self._labelled(specimen) for specimen in specimens]
        # A user's scales may be in any unit, so they are never mixed with millimetres.
        if any(specimen.scale for specimen in labelled):
            return labelled
        refs = {image.key: image for image in self._images.images}
        scaled = [replace(one, scale=self._calibration(refs[one.key])) if one.key else one for one in labelled]
        if count := sum(one.scale is not None for one in scaled):
            self.notes.append(f"The scale of {counted(count, 'specimen')} is the image's calibration, in mm a pixel.")
        return scaled

    def _labelled(self, specimen: Specimen) -> Specimen:
        given = self._specimens.get(specimen.key, specimen)
        label = f"{given.id}_{specimen.number}" if given is not specimen and given.id and specimen.number else given.id
        return replace(specimen, id=label or specimen.id, scale=given.scale or specimen.scale or self._scale)

    def _calibration(self, image: ImageRef) -> float | None:
        with suppress(FileError):
            return self._images.header(image).pixel_size
        return None


def journal_path(out: Path) -> Path:
    """Name the journal of an output file."""
    return out.parent / f"{out.name}.partial"


class Journal:
    """A line of JSON for each image. A line counts only while its image, the model and Cytomorph are unchanged."""

    def __init__(self, out: Path, model: Path, images: FolderImages) -> None:
        self.path = journal_path(out)
        self._run = [version("cytomorph"), *_stamp(model), images.as_displayed]
        self._images = images
        self._lock = threading.Lock()

    def read(self, *, several: bool) -> dict[ImageRef, Sequence[Prediction]]:
        """Give the predictions of an earlier run that still count."""
        if not self.path.exists():
            return {}
        with explaining(self.path, "read"):
            lines = self.path.read_bytes().splitlines()
        images = {image.key: image for image in self._images.images}
        predictions: dict[ImageRef, Sequence[Prediction]] = {}
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # A line that was cut short is simply predicted again.
                key, stamp, was_several, *specimens = json.loads(line)
                if stamp == self._stamp(images[key]) and was_several is several:
                    predictions[images[key]] = [*map(_prediction, specimens)]
        return predictions

    def append(self, image: ImageRef, predictions: Sequence[Prediction], *, several: bool) -> None:
        """Add one image's predictions."""
        fields = [image.key, self._stamp(image), several, *map(asdict, predictions)]
        line = json.dumps(fields, default=lambda array: array.tolist())
        with self._lock, explaining(self.path, "written"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="ascii") as file:
                file.write(f"\n{line}")

    def remove(self) -> None:
        """Delete the journal, once the output is written."""
        self.path.unlink(missing_ok=True)

    def _stamp(self, image: ImageRef) -> list[Any]:
        return [*self._run, *_stamp(self._images.path(image))]


def _prediction(fields: dict[str, Any]) -> Prediction:
    fields |= {name: np.array(value) for name, value in fields.items() if isinstance(value, list)}
    return Prediction(**fields)


def _stamp(path: Path) -> list[Any]:
    with explaining(path, "read"):
        status = path.stat()
        return [str(path.resolve()), status.st_size, status.st_mtime_ns]
