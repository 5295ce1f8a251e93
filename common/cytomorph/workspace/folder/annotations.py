"""People's points from landmark files, and predictions to another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cytomorph.dataset import Dataset, ImageRef, Origin, Specimen
from cytomorph.errors import CytomorphError, FileError
from cytomorph.files.choices import LandmarkInput, LandmarkOutput
from cytomorph.files.landmarks import LandmarkTable, output_format, read_landmarks
from cytomorph.files.landmarks.marks import DECIMALS
from cytomorph.files.landmarks.reading import read_chosen
from cytomorph.files.landmarks.table import LEAST_CONFIDENCE
from cytomorph.files.landmarks.writing import output_y_axis, write_chosen
from cytomorph.files.names import counted, some_of
from cytomorph.landmarks.prediction import Prediction
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.semilandmarks import Semilandmarks
from cytomorph.shapes.several import number_specimens
from cytomorph.workspace.folder.images import FolderImages, settle_rotation, with_rotation_stated
from cytomorph.workspace.folder.output import Journal, SpecimenLabels, check_no_corrections, check_output
from cytomorph.workspace.pairing import located, paired, peoples_points
from cytomorph.workspace.progress import Progress
from cytomorph.workspace.protocols import SavePrediction


def read_dataset(source: LandmarkInput, images: FolderImages, semilandmarks: Semilandmarks = None) -> Dataset:
    """Read every point, whatever its origin. Afterwards, `images` come turned if the points need that."""
    return dataset_of([located(table, images) for table in read_chosen(source, semilandmarks)], images)


def dataset_of(tables: Sequence[LandmarkTable], images: FolderImages) -> Dataset:
    """Make one dataset of tables that `located` has matched with their images, following any rotation tags."""
    settle_rotation(tables, images)
    return with_rotation_stated(paired(tables, images), images)


class FolderAnnotations:
    """An `AnnotationStore` that reads some landmark files and writes another."""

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
        self._overwrite = overwrite
        self._journal = journal
        if target.out is not None:
            check_no_corrections(check_output(target, overwrite=overwrite))
        # What an interrupted run had predicted. It is known once writing begins.
        self.earlier: dict[ImageRef, Sequence[Prediction]] = {}

    def read(self, images: Sequence[ImageRef], semilandmarks: Semilandmarks = None) -> Dataset:
        """Read people's points on these images."""
        every = read_dataset(self._source, self._images, semilandmarks)
        dataset = peoples_points(every, self._images)
        dataset = replace(dataset, specimens=[specimen for image in images for specimen in dataset.on(image)])
        bare = [image.name for image in images if not dataset.on(image)]
        note = f"Unlabelled images ({len(bare)}): {some_of(bare, len(bare))}."
        return dataset.with_notes(note) if bare else dataset

    @contextmanager
    def writing(
        self, names: Sequence[str], *, keep_flagged: bool = False, several: bool = False
    ) -> Iterator[SavePrediction]:
        """Give a function that journals one image's predictions. The file is written at the end."""
        if (out := self._target.out) is None:
            raise CytomorphError("There is no file to write the predictions to.")
        labels = SpecimenLabels(self._target, self._images)
        self.earlier |= self._journal.read(several=several) if self._journal else {}
        self._images.finished.update(image.key for image in self.earlier)
        predictions = dict(self.earlier)
        if predictions:
            self._progress.note(f"Resuming: an earlier run had finished {counted(len(predictions), 'image')}.")

        def save(image: ImageRef, /, *made: Prediction) -> None:
            self._images.header(image)  # Remembered now, since the image may be gone when the run ends.
            if self._journal:
                self._journal.append(image, made, several=several)
            predictions[image] = made

        yield save
        if keep_flagged:
            predictions = {image: [one.unflagged() for one in made] for image, made in predictions.items()}
        if predictions:
            self._write(out, tuple(names), predictions, labels, self._replaced(out, names) if several else None)
        if self._journal:
            self._journal.remove()

    def _replaced(self, out: Path, names: Sequence[str]) -> Dataset:
        """Give the specimens of the file that is about to be replaced, if it can be read."""
        with suppress(FileError):
            y_axis = output_y_axis(output_format(out, self._target.format), self._target.out_y_axis, "down")
            earlier = paired([located(read_landmarks(out, y_axis=y_axis), self._images)], self._images)
            if len(earlier.names) == len(names):
                return earlier
        return Dataset(str(out), tuple(names), [])

    def _write(
        self,
        out: Path,
        names: tuple[str, ...],
        predictions: dict[ImageRef, Sequence[Prediction]],
        labels: SpecimenLabels,
        replaced: Dataset | None,
    ) -> None:
        """Write the file. With --several, specimens are numbered, and keep the numbers that they had in `replaced`."""
        specimens = []
        for image in (image for image in self._images.images if image in predictions):
            own = [self._specimen(image, prediction) for prediction in predictions[image]]
            if replaced is not None:
                earlier = {one.number or 1: as_complex(one.points) for one in replaced.on(image) if one.is_digitised}
                numbers = number_specimens([as_complex(one.points) for one in predictions[image]], earlier)
                own = [replace(own[index], number=numbers[index]) for index in np.argsort(numbers)]
            specimens += own
        specimens = labels.apply(specimens)
        if not any(specimen.mirrored for specimen in specimens):
            specimens = [replace(specimen, mirrored=None) for specimen in specimens]
        dataset = with_rotation_stated(Dataset(str(out), names, specimens, labels.notes), self._images)
        for note in (*dataset.notes, *write_chosen(LandmarkTable.of(dataset), self._target, overwrite=self._overwrite)):
            self._progress.note(note)

    def _specimen(self, image: ImageRef, prediction: Prediction) -> Specimen:
        width, height = self._images.size(image)
        specimen = predicted_specimen(image, prediction).without(prediction.flagged)
        return replace(specimen, width=width, height=height)


def predicted_specimen(image: ImageRef, prediction: Prediction) -> Specimen:
    """Give a prediction as a landmark file holds it. Flagged points have a confidence of 0."""
    points, confidence, radius = (
        np.round(values.astype(float), DECIMALS)
        for values in (prediction.points, prediction.confidence, prediction.radius)
    )
    return Specimen(
        image.name,
        points,
        key=image.key,
        origin=(Origin.PREDICTED,) * len(points),
        confidence=np.maximum(confidence, LEAST_CONFIDENCE) * ~prediction.flagged,
        radius=radius,
        mirrored=bool(prediction.mirrored),
    )
