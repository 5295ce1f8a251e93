"""Place a model's landmarks on images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import Semaphore
from typing import Any

import numpy as np

from cytomorph.arrays import Image
from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError
from cytomorph.files.models import model_from_bytes
from cytomorph.files.names import some_of
from cytomorph.jobs.batch import Failure, WorkerPool
from cytomorph.jobs.landmarks.overviews import predict_from_windows
from cytomorph.jobs.landmarks.provenance import follow_rotation_tags, size_notes
from cytomorph.jobs.landmarks.reporting import absences, counted_landmarks, counted_specimens, write_report
from cytomorph.jobs.landmarks.settings import PredictSettings
from cytomorph.landmarks.active_learning import named_to_label
from cytomorph.landmarks.detectors import ONLY_ONE, Detector
from cytomorph.landmarks.prediction import Prediction
from cytomorph.parallel import worker_count
from cytomorph.workspace.progress import Step
from cytomorph.workspace.protocols import ImageSource, SavePrediction, Workspace

WORST_IMAGES_NAMED = 5


@dataclass(frozen=True)
class PredictResult:
    """What was predicted, and the images that failed.

    `specimens` holds each image's predictions in reading order. Where none was found, it holds a flagged guess.
    """

    names: tuple[str, ...]
    specimens: dict[ImageRef, Sequence[Prediction]]
    failures: list[Failure]
    label_next: Sequence[str] = ()

    @cached_property
    def predictions(self) -> dict[ImageRef, Prediction]:
        """Every prediction by its image. One among several has its place added to the image's name."""
        return {
            image if len(own) == 1 else replace(image, name=f"{image.name} at {_place_of(one)}"): one
            for image, own in self.specimens.items()
            for one in own
        }

    @property
    def headline(self) -> str:
        """The outcome in a line."""
        flagged = [image.name for image, prediction in self.predictions.items() if not prediction.found]
        found = counted_specimens([image for image, prediction in self.predictions.items() if prediction.found])
        placed = f"Placed {counted_landmarks(self.names)} on {found}."
        placed += f" No specimen was found in {some_of(flagged)}." if flagged else ""
        return f"{placed} {absences(self.predictions, self.names)}".rstrip()

    @property
    def summary(self) -> str:
        """The headline, and the images to proofread first."""
        scores = {image.name: prediction.score for image, prediction in self.predictions.items() if prediction.found}
        if len(scores) <= WORST_IMAGES_NAMED:
            return self.headline
        worst = sorted(scores, key=scores.__getitem__)[:WORST_IMAGES_NAMED]
        summary = f"{self.headline}\nLowest scores, to proofread first: {', '.join(worst)}."
        wanted = [name for name in self.label_next if name in {image.name for image in self.predictions}]
        return f"{summary}\nCorrecting these would teach the model most: {', '.join(wanted)}." if wanted else summary


def predict(workspace: Workspace, settings: PredictSettings) -> PredictResult:
    """Predict on every image of the workspace, and store each prediction as soon as it is made."""
    if settings.report:
        workspace.artefacts.check_writable(settings.report)
    workspace.progress.update("Loading the model", 0.0)
    model = model_from_bytes(workspace.artefacts.read(settings.model), settings.model)
    follow_rotation_tags(model, workspace)
    if settings.several and not model.finds_several:
        raise CytomorphError(f"{settings.model}: {ONLY_ONE.format(model.method)}")
    source, several = workspace.for_workers(settings.scheduler).images, settings.several
    step, n_cores = Step(workspace.progress, "Predicting"), worker_count(settings.jobs)
    with workspace.annotations.writing(model.names_, keep_flagged=settings.keep_flagged, several=several) as save:
        work = _Predicting(source, model, several, Semaphore(n_cores), save)
        pool = WorkerPool(n_cores, settings.scheduler, is_portable=True).reading(source)
        made, failures = pool.for_each(workspace.images.list(), work, step, work.keep)
    result = PredictResult(model.names_, {**workspace.resumed, **made}, failures, named_to_label(model.summary_))
    predictions, warnings = result.predictions, _second_specimen_notes(result.predictions)
    # A tray is seldom of the size of the images that single specimens were learned from.
    for note in (*([] if several else size_notes(model, workspace.images, made)), *warnings):
        workspace.progress.note(note)
    if settings.report:
        write_report(
            workspace,
            settings.report,
            list(predictions),
            warnings,
            failures,
            title="Landmark predictions",
            headline=result.headline,
            names=model.names_,
            points=np.array([prediction.points for prediction in predictions.values()]),
            predictions=list(predictions.values()),
            label_next=result.label_next,
            close_ups=several,
        )
    return result


def _place_of(prediction: Prediction) -> str:
    return "({:.0f}, {:.0f})".format(*prediction.points.mean(axis=0))


def _second_specimen_notes(predictions: Mapping[ImageRef, Prediction]) -> list[str]:
    shared = [image.name for image, prediction in predictions.items() if prediction.has_company]
    note = f"More than one specimen is in {some_of(shared, 100)}, and only one got points. --several finds them all."
    return [note] if shared else []


def _predictions_on(pixels: Image, model: Detector, several: bool) -> Sequence[Prediction]:
    if not several:
        return [model.predict(pixels)]
    return model.predict_several(pixels) or [replace(model.predict(pixels), has_company=False)]


def _predict_image(source: ImageSource, model: Detector, several: bool, image: ImageRef) -> Sequence[Prediction]:
    return _predictions_on(source.read(image, colour=model.uses_colour_), model, several)


@dataclass
class _Predicting:
    """The work on one image: read it, predict, and save the predictions.

    There may be more threads than cores, so that some download while others predict. `cores` limits the latter.
    """

    source: ImageSource
    model: Detector
    several: bool
    cores: Semaphore
    save: SavePrediction
    saved: set[ImageRef] = field(default_factory=set)

    def __call__(self, image: ImageRef) -> Sequence[Prediction]:
        quick = None if self.several else predict_from_windows(self.source, image, self.model, self.cores)
        predictions = [quick] if quick else self._on_whole(image)
        self.keep(image, predictions)
        return predictions

    def _on_whole(self, image: ImageRef) -> Sequence[Prediction]:
        pixels = self.source.read(image, colour=self.model.uses_colour_)
        with self.cores:
            return _predictions_on(pixels, self.model, self.several)

    def keep(self, image: ImageRef, predictions: Sequence[Prediction]) -> None:
        """Save an image's predictions once, whether a thread calls first or the pool does with a process's result."""
        if image not in self.saved:
            self.saved.add(image)
            self.save(image, *predictions)

    def __reduce__(self) -> tuple[Any, ...]:
        # Other processes only predict, and their results are kept as they come back.
        return partial, (_predict_image, self.source, self.model, self.several)
