"""Place a model's landmarks on images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import Semaphore
from typing import Any

import numpy as np

from cytomorph.files.models import model_from_bytes
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.batch import Failure, Step
from cytomorph.jobs.cluster import for_workers, share_images
from cytomorph.jobs.landmarks.image_sizes import size_notes
from cytomorph.jobs.landmarks.reporting import absences, write_report
from cytomorph.jobs.landmarks.rotation_tags import follow_rotation_tags
from cytomorph.jobs.landmarks.settings import PredictSettings
from cytomorph.landmarks.detectors import Detector
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.teaching import named_to_label
from cytomorph.parallel import worker_count
from cytomorph.workspace.protocols import ImageRef, ImageSource, SavePrediction, Workspace

WORST_IMAGES_NAMED = 5


@dataclass(frozen=True)
class PredictResult:
    names: tuple[str, ...]
    predictions: dict[ImageRef, Prediction]
    failures: list[Failure]
    label_next: Sequence[str] = ()

    @property
    def headline(self) -> str:
        flagged = [image.name for image, prediction in self.predictions.items() if not prediction.found]
        found = counted(len(self.predictions) - len(flagged), "image")
        placed = f"Placed {counted(len(self.names), 'landmark')} on {found}."
        placed += f" No specimen was found in {some_of(flagged)}." if flagged else ""
        return f"{placed} {absences(self.predictions, self.names)}".rstrip()

    @property
    def summary(self) -> str:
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
    source, images = for_workers(workspace, settings.scheduler).images, workspace.images.list()
    step, n_cores = Step(workspace.progress, "Predicting"), worker_count(settings.jobs)
    with workspace.annotations.writing(model.names_, keep_flagged=settings.keep_flagged) as save:
        work, n_threads = _Placing(source, model, Semaphore(n_cores), save), n_cores + source.concurrency
        predictions, failures = share_images(images, work, step, n_threads, settings.scheduler, work.keep)
    for note in size_notes(model, workspace.images, predictions):
        workspace.progress.note(note)
    predictions = {**workspace.resumed, **predictions}
    result = PredictResult(model.names_, predictions, failures, named_to_label(model.summary_))
    if settings.report:
        write_report(
            workspace,
            settings.report,
            list(predictions),
            [],
            failures,
            title="Landmark predictions",
            headline=result.headline,
            names=model.names_,
            points=np.array([prediction.points for prediction in predictions.values()]),
            predictions=list(predictions.values()),
            label_next=result.label_next,
        )
    return result


def _place(source: ImageSource, model: Detector, image: ImageRef) -> Prediction:
    return model.predict(source.read(image, colour=model.uses_colour_))


@dataclass
class _Placing:
    """Works in many threads, of which most may only wait for a network. Each saves its own prediction."""

    source: ImageSource
    model: Detector
    cores: Semaphore
    save: SavePrediction
    saved: set[ImageRef] = field(default_factory=set)

    def __call__(self, image: ImageRef) -> Prediction:
        pixels = self.source.read(image, colour=self.model.uses_colour_)
        with self.cores:
            prediction = self.model.predict(pixels)
        self.keep(image, prediction)
        return prediction

    def keep(self, image: ImageRef, prediction: Prediction) -> None:
        if image not in self.saved:
            self.saved.add(image)
            self.save(image, prediction)

    def __reduce__(self) -> tuple[Any, ...]:
        # Other processes only predict, and their results are kept as they come back.
        return partial, (_place, self.source, self.model)
