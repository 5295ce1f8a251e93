"""Measure a detector's error against people's points."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cytomorph.errors import CytomorphError
from cytomorph.files.models import model_from_bytes
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.batch import Failure, Step
from cytomorph.jobs.cluster import for_workers, share_images
from cytomorph.jobs.landmarks.cross_validation import cross_validate, predict_annotated
from cytomorph.jobs.landmarks.examples import (
    check_examples,
    read_annotations,
)
from cytomorph.jobs.landmarks.learning_curve import learning_curve
from cytomorph.jobs.landmarks.reporting import write_report
from cytomorph.jobs.landmarks.settings import EvaluateSettings
from cytomorph.jobs.parts import Parts
from cytomorph.landmarks.detectors import Detector
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.scoring import Scores, radial_errors, score_landmarks
from cytomorph.parallel import worker_count
from cytomorph.report.scores import error_sentence, score_table
from cytomorph.workspace.protocols import Annotations, ImageRef, Workspace

CHECKED = 0.02
WORST_IMAGES_SHOWN = 5


@dataclass(frozen=True)
class EvaluateResult:
    """`image_errors` holds each image's mean error, worst first, in the unit of the scores."""

    scores: Scores
    image_errors: dict[ImageRef, float]
    predictions: dict[ImageRef, Prediction]
    failures: list[Failure]

    @property
    def headline(self) -> str:
        tested = f"Tested on {counted(len(self.image_errors), 'image')}: {error_sentence(self.scores)}."
        flagged = [image.name for image, prediction in self.predictions.items() if not prediction.found]
        return (
            f"{tested} This includes {len(flagged):,} that would be flagged: {some_of(flagged)}." if flagged else tested
        )

    @property
    def summary(self) -> str:
        worst = list(self.image_errors.items())[:WORST_IMAGES_SHOWN]
        listed = ", ".join(f"{image.name} ({error:.2f} {self.scores.unit})" for image, error in worst)
        return f"{score_table(self.scores)}\n\nWorst images: {listed}.\n{self.headline}"


def evaluate(workspace: Workspace, settings: EvaluateSettings) -> EvaluateResult:
    """Score a stored model, or cross-validate the training settings."""
    if settings.report:
        workspace.artefacts.check_writable(settings.report)
    parts, tested = Parts(workspace), 0.5 if settings.learning_curve else 1.0
    testing = parts.between(CHECKED, tested)
    shared, annotations = for_workers(testing, settings.scheduler), read_annotations(workspace)
    notes, curve = annotations.notes, {}
    if settings.model is None:
        examples, unusable = check_examples(
            workspace, annotations, Step(workspace.progress, "Checking images", 0.0, CHECKED), settings
        )
        predictions, failures = cross_validate(testing, shared, annotations, examples, settings)
        notes, failures = [*notes, *examples.findings], unusable + failures
        if settings.learning_curve:
            curve = learning_curve(parts.between(tested, 1.0), examples, settings)
    else:
        model = model_from_bytes(workspace.artefacts.read(settings.model), settings.model)
        annotations = _in_model_order(workspace, annotations, model)
        _note_images_seen_in_training(workspace, annotations, model)
        work = partial(predict_annotated, shared, annotations, model)
        step, n_threads = Step(testing.progress, "Predicting"), worker_count(settings.jobs) + shared.images.concurrency
        predictions, failures = share_images(list(annotations.points), work, step, n_threads, settings.scheduler)
    if not predictions:
        raise CytomorphError(f"{annotations.source}: none of the annotated images can be used.")

    reference = np.stack([annotations.points[image] for image in predictions])
    predicted = np.stack([prediction.points for prediction in predictions.values()])
    radius = np.stack([prediction.radius for prediction in predictions.values()])
    scores = score_landmarks(predicted, reference, annotations.names, radius=radius, pixel_size=settings.pixel_size)
    errors = np.nanmean(radial_errors(predicted, reference, pixel_size=settings.pixel_size or 1.0), axis=1)
    worst_first = sorted(zip(predictions, errors.tolist(), strict=True), key=lambda pair: -pair[1])
    result = EvaluateResult(scores, dict(worst_first), predictions, failures)
    if settings.report:
        write_report(
            workspace,
            settings.report,
            list(predictions),
            notes,
            failures,
            title="Landmark evaluation",
            headline=result.headline,
            method=f"Cross-validated in {settings.folds} folds." if settings.folds else "",
            names=annotations.names,
            points=predicted,
            reference=reference,
            predictions=list(predictions.values()),
            pixel_size=settings.pixel_size,
            learning_curve=curve,
        )
    return result


def _in_model_order(workspace: Workspace, annotations: Annotations, model: Detector) -> Annotations:
    """Match landmarks by name."""
    given, known = annotations.names, model.names_
    unknown = [name for name in given if name not in known]
    absent = [name for name in known if name not in given]
    # Names that differ both ways, such as 0 to 11 against 1 to 12, would pair the wrong landmarks.
    if unknown and absent:
        raise CytomorphError(
            f"{annotations.source}: its landmarks ({some_of(given)}) are not the model's ({some_of(known)}). "
            "Landmarks are matched by name; --names renames those of a file."
        )
    if unknown or absent:
        holder = "the annotations" if unknown else "the model"
        workspace.progress.note(f"Not scored, being only in {holder}: landmark {some_of(unknown or absent)}.")
    columns = [given.index(name) if name in given else len(given) for name in known]
    points = {image: np.vstack([row, [np.nan, np.nan]])[columns] for image, row in annotations.points.items()}
    return replace(annotations, names=known, points={i: row for i, row in points.items() if np.isfinite(row).any()})


def _note_images_seen_in_training(workspace: Workspace, annotations: Annotations, model: Detector) -> None:
    trained_on = model.summary_.get("training_images")
    seen = [image.name for image in annotations.points if isinstance(trained_on, list) and image.name in trained_on]
    if seen:
        workspace.progress.note(
            f"The model was trained on {counted(len(seen), 'image')} of the same name as these ({some_of(seen, 3)}), "
            "so its error here may be too low. Test on other images, or cross-validate with --folds."
        )
