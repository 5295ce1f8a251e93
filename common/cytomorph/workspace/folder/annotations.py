"""People's points from one landmark file, and predictions to another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from cytomorph.errors import CytomorphError
from cytomorph.files.choices import LandmarkInput, LandmarkOutput
from cytomorph.files.errors import FileError, LandmarkFileError
from cytomorph.files.landmarks import LandmarkTable, Specimen
from cytomorph.files.landmarks.reading import read_chosen
from cytomorph.files.landmarks.writing import LEAST_CONFIDENCE, write_chosen
from cytomorph.files.names import counted, some_of
from cytomorph.landmarks.prediction import Prediction
from cytomorph.workspace.folder.images import FolderImages
from cytomorph.workspace.folder.journal import Journal
from cytomorph.workspace.folder.output import Labels, check_output
from cytomorph.workspace.pairing import one_for_each_image
from cytomorph.workspace.protocols import Annotations, ImageRef, Progress, SavePrediction

DECIMALS = 3


class FolderAnnotations:
    def __init__(
        self,
        images: FolderImages,
        source: LandmarkInput,
        target: LandmarkOutput,
        progress: Progress,
        *,
        overwrite: bool = False,
        journal: Journal | None = None,
    ) -> None:
        self._images = images
        self._source = source
        self._target = target
        self._progress = progress
        self._journal = journal
        if target.out is not None:
            check_output(target, overwrite=overwrite)
        self.earlier = journal.read() if journal else {}
        images.finished.update(image.key for image in self.earlier)

    def read(self, images: Sequence[ImageRef]) -> Annotations:
        table = read_chosen(self._source).without_predictions().without_doubtful(LEAST_CONFIDENCE)
        table = replace(table, specimens=[specimen for specimen in table.specimens if specimen.is_digitised])
        if not table.specimens:
            raise LandmarkFileError(f"{table.source}: none of its specimens has been digitised.")
        matches = self._images.match(table)
        specimens = one_for_each_image(table, matches)
        if not specimens:
            raise LandmarkFileError(
                f"{table.source}: none of its images ({some_of([one.image for one in table.specimens], 3)}) is in "
                f"{self._images.folder}, which holds {some_of([image.name for image in self._images.all], 3)}."
            )
        upright = {image: self._with_y_down(table, specimens[image], image) for image in images if image in specimens}
        findings = {
            "Listed in the landmark file, but not among the images": [
                specimen.image for specimen, image in zip(table.specimens, matches, strict=True) if image is None
            ],
            "Images without landmarks": [image.name for image in images if image not in specimens],
            "Points with a confidence are a model's, but are taken as correct": [
                image.name for image, specimen in upright.items() if specimen.may_be_predicted
            ],
        }
        notes = [f"{what} ({len(names)}): {some_of(names, len(names))}." for what, names in findings.items() if names]
        points = {image: specimen.points for image, specimen in upright.items()}
        return Annotations(
            table.source, table.names, points, [*table.notes, *notes, *self._images.orientation_notes(points)]
        )

    @contextmanager
    def writing(self, names: Sequence[str], *, keep_flagged: bool = False) -> Iterator[SavePrediction]:
        if (out := self._target.out) is None:
            raise CytomorphError("There is no file to write the predictions to.")
        labels = Labels(self._target, self._images)
        predictions = dict(self.earlier)
        if predictions:
            self._progress.note(f"Resuming: an earlier run had finished {counted(len(predictions), 'image')}.")

        def save(image: ImageRef, prediction: Prediction) -> None:
            self._images.header(image)  # Remembered now, since the image may be gone when the run ends.
            if self._journal:
                self._journal.append(image, prediction)
            predictions[image] = prediction

        yield save
        if keep_flagged:
            predictions = {image: replace(prediction, found=True) for image, prediction in predictions.items()}
        if predictions:
            self._write(out, tuple(names), predictions, labels)
        if self._journal:
            self._journal.remove()

    def _with_y_down(self, table: LandmarkTable, specimen: Specimen, image: ImageRef) -> Specimen:
        if table.y_axis == "down":
            return specimen
        try:
            height = self._images.header(image).height
        except FileError:  # The job will report it, on failing to read the pixels.
            return replace(specimen, points=np.full_like(specimen.points, np.nan))
        return replace(specimen, height=height).flipped()

    def _write(
        self, out: Path, names: tuple[str, ...], predictions: dict[ImageRef, Prediction], labels: Labels
    ) -> None:
        images = [image for image in self._images.all if image in predictions]
        specimens = [labels.apply(self._specimen(image, predictions[image]), image) for image in images]
        table = LandmarkTable(str(out), names, specimens)
        notes = write_chosen(table, self._target)
        for note in (*labels.notes, *self._images.orientation_notes(images), *notes):
            self._progress.note(note)

    def _specimen(self, image: ImageRef, prediction: Prediction) -> Specimen:
        points, confidence, radius = (
            np.round(values.astype(float), DECIMALS)
            for values in (prediction.points, prediction.confidence, prediction.radius)
        )
        confidence = np.maximum(confidence, LEAST_CONFIDENCE) * prediction.found
        height = self._images.header(image).height
        return Specimen(
            image.name, points, height=height, confidence=confidence, radius=radius, mirrored=bool(prediction.mirrored)
        )
