"""Place a model's landmarks on images."""

from dataclasses import dataclass
from functools import partial
from threading import Semaphore

import numpy as np

from cytomorph.files.models import model_from_bytes
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.batch import Failure, Step, for_each_image
from cytomorph.jobs.cluster import for_workers, share_images
from cytomorph.jobs.landmarks.image_sizes import size_notes
from cytomorph.jobs.landmarks.reporting import write_report
from cytomorph.jobs.landmarks.settings import PredictSettings
from cytomorph.landmarks.detectors import Detector
from cytomorph.landmarks.prediction import Prediction
from cytomorph.parallel import worker_count
from cytomorph.workspace.protocols import ImageRef, ImageSource, SavePrediction, Workspace

WORST_IMAGES_NAMED = 5


@dataclass(frozen=True)
class PredictResult:
    names: tuple[str, ...]
    predictions: dict[ImageRef, Prediction]
    failures: list[Failure]

    @property
    def headline(self) -> str:
        flagged = [image.name for image, prediction in self.predictions.items() if not prediction.found]
        found = counted(len(self.predictions) - len(flagged), "image")
        placed = f"Placed {counted(len(self.names), 'landmark')} on {found}."
        return f"{placed} No specimen was found in {some_of(flagged)}." if flagged else placed

    @property
    def summary(self) -> str:
        scores = {image.name: prediction.score for image, prediction in self.predictions.items() if prediction.found}
        if len(scores) <= WORST_IMAGES_NAMED:
            return self.headline
        worst = sorted(scores, key=scores.__getitem__)[:WORST_IMAGES_NAMED]
        return f"{self.headline}\nLowest scores, to proofread first: {', '.join(worst)}."


def predict(workspace: Workspace, settings: PredictSettings) -> PredictResult:
    """Predict on every image of the workspace, and store each prediction as soon as it is made."""
    if settings.report:
        workspace.artefacts.check_writable(settings.report)
    workspace.progress.update("Loading the model", 0.0)
    model = model_from_bytes(workspace.artefacts.read(settings.model), settings.model)
    shared, images = for_workers(workspace, settings.scheduler), workspace.images.list()
    step = Step(workspace.progress, "Predicting")
    with workspace.annotations.writing(model.names_, keep_flagged=settings.keep_flagged) as save:
        if workspace.images.concurrency:
            work = partial(_place_and_save, workspace, model, Semaphore(worker_count(settings.jobs)), save)
            predictions, failures = for_each_image(workspace, images, work, step, settings.jobs)
        else:
            work = partial(_place, shared.images, model)
            predictions, failures = share_images(images, work, step, settings.jobs, settings.scheduler, save)
    for note in size_notes(model, workspace.images, predictions):
        workspace.progress.note(note)
    predictions = {**workspace.resumed, **predictions}
    result = PredictResult(model.names_, predictions, failures)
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
        )
    return result


def _place(source: ImageSource, model: Detector, image: ImageRef) -> Prediction:
    return model.predict(source.read(image, colour=model.uses_colour_))


def _place_and_save(
    workspace: Workspace, model: Detector, cores: Semaphore, save: SavePrediction, image: ImageRef
) -> Prediction:
    """Work on a server's image, in one of many threads, of which most only wait for the network."""
    pixels = workspace.images.read(image, colour=model.uses_colour_)
    with cores:
        prediction = model.predict(pixels)
    save(image, prediction)
    return prediction
