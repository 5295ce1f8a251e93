"""Measure a detector's error against people's points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.dataset import Dataset, Origin, Specimen
from cytomorph.errors import CytomorphError
from cytomorph.files.models import model_from_bytes
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.batch import Failure, Step
from cytomorph.jobs.cluster import for_workers, share_images
from cytomorph.jobs.landmarks.cross_validation import by_specimen, cross_validate, predict_annotated
from cytomorph.jobs.landmarks.label_findings import check_frame_on
from cytomorph.jobs.landmarks.learning_curve import learning_curve
from cytomorph.jobs.landmarks.reporting import counted_specimens, write_report
from cytomorph.jobs.landmarks.settings import EvaluateSettings
from cytomorph.jobs.landmarks.training_set import (
    check_images,
    read_annotations,
)
from cytomorph.jobs.parts import Parts
from cytomorph.landmarks.detectors import Detector
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.scoring import Scores, nearest_reference, radial_errors, score_landmarks
from cytomorph.parallel import worker_count
from cytomorph.report.scores import error_sentence, score_table
from cytomorph.shapes.semilandmarks import counts_in
from cytomorph.workspace.protocols import ImageRef, Workspace

CHECKED = 0.02
WORST_IMAGES_SHOWN = 5
# In radii.
FAR = 2


@dataclass(frozen=True)
class EvaluateResult:
    """`image_errors` holds each image's mean error, worst first, in the unit of the scores.

    Where an image holds several specimens, each has an entry of its own, whose name ends in its number.
    """

    scores: Scores
    image_errors: dict[ImageRef, float]
    predictions: dict[ImageRef, Prediction]
    failures: list[Failure]
    n_absent: int = 0

    @property
    def headline(self) -> str:
        tested = f"Tested on {counted_specimens(self.image_errors)}: {error_sentence(self.scores)}."
        flagged = [image.name for image, prediction in self.predictions.items() if not prediction.found]
        tested += f" This includes {len(flagged):,} that would be flagged: {some_of(flagged)}." if flagged else ""
        if self.n_absent:
            tested += f" It counts {counted(self.n_absent, 'point')} of yours that would be flagged as not there."
        return tested

    @property
    def summary(self) -> str:
        worst = list(self.image_errors.items())[:WORST_IMAGES_SHOWN]
        listed = ", ".join(f"{image.name} ({self.scores.spell(error)} {self.scores.unit})" for image, error in worst)
        return f"{score_table(self.scores)}\n\nWorst images: {listed}.\n{self.headline}"


def evaluate(workspace: Workspace, settings: EvaluateSettings) -> EvaluateResult:
    """Score a stored model, or cross-validate the training settings."""
    if settings.report:
        workspace.artefacts.check_writable(settings.report)
    parts, tested = Parts(workspace), 0.5 if settings.learning_curve else 1.0
    testing = parts.between(CHECKED, tested)
    model = model_from_bytes(workspace.artefacts.read(settings.model), settings.model) if settings.model else None
    semilandmarks = counts_in(model.names_) if model and settings.semilandmarks is None else settings.semilandmarks
    dataset, curve = read_annotations(workspace, settings.groups, semilandmarks), {}
    shared = for_workers(testing, settings.scheduler)
    if model is None:
        checking = Step(workspace.progress, "Checking images", 0.0, CHECKED)
        dataset, unusable = check_images(
            workspace, dataset, checking, trust_labels=settings.trust_labels, jobs=settings.jobs
        )
        predictions, failures = cross_validate(testing, shared, dataset, settings)
        failures = unusable + failures
        if settings.learning_curve:
            curve = learning_curve(parts.between(tested, 1.0), dataset, settings)
    else:
        dataset = _in_model_order(workspace, dataset, model)
        _note_images_seen_in_training(workspace, dataset, model)
        work = partial(predict_annotated, shared, dataset, model)
        step, n_threads = Step(testing.progress, "Predicting"), worker_count(settings.jobs) + shared.images.concurrency
        by_image, failures = share_images(dataset.distinct_images, work, step, n_threads, settings.scheduler)
        predictions = by_specimen(by_image)
    if not predictions:
        raise CytomorphError(f"{dataset.source}: none of the annotated images can be used.")

    by_ref = {specimen.own_ref: specimen for specimen in dataset.specimens}
    specimens = [by_ref[ref] for ref in predictions]
    reference = np.stack([specimen.points for specimen in specimens])
    predicted = np.stack([prediction.points for prediction in predictions.values()])
    radius = np.stack([prediction.radius for prediction in predictions.values()])
    # Where most points are missed by far, it may be the points that are wrong and not the model.
    misses = radial_errors(predicted, nearest_reference(predicted, reference, dataset.names))
    is_far = np.nanmedian(misses - FAR * radius) > 0
    if is_far and settings.model and not settings.trust_labels:
        check_frame_on(workspace.images, specimens, dataset.source)
    scales, unit = _scales(workspace, specimens, settings.pixel_size)
    scores = score_landmarks(predicted, reference, dataset.names, radius=radius, pixel_size=scales, unit=unit)
    errors = np.nanmean(misses, axis=1) * (1.0 if scales is None else scales)
    worst_first = sorted(zip(predictions, errors.tolist(), strict=True), key=lambda pair: -pair[1])
    absent = np.stack([prediction.absent & prediction.found for prediction in predictions.values()])
    result = EvaluateResult(scores, dict(worst_first), predictions, failures, int(np.isfinite(misses[absent]).sum()))
    if settings.report:
        write_report(
            workspace,
            settings.report,
            list(predictions),
            dataset.notes,
            failures,
            title="Landmark evaluation",
            headline=result.headline,
            method=f"Cross-validated in {settings.folds} folds." if settings.folds else "",
            names=dataset.names,
            points=predicted,
            reference=reference,
            predictions=list(predictions.values()),
            pixel_size=scales,
            unit=unit,
            procedure=_procedure(settings, model, specimens, dataset),
            groups=[specimen.group for specimen in specimens],
            learning_curve=curve,
            close_ups=any(specimen.number for specimen in specimens),
        )
    return result


def _scales(
    workspace: Workspace, specimens: Sequence[Specimen], pixel_size: float | None
) -> tuple[FloatArray | None, str]:
    """Give the length of each specimen's pixel, and its unit. A file does not say which unit its scales are in."""
    if pixel_size:
        return np.full(len(specimens), pixel_size), "mm"
    own = np.array([one.scale for one in specimens], float)
    calibrated = np.array([workspace.images.pixel_size(one.ref) for one in specimens], float)
    if np.isfinite(own).all():
        if np.allclose(own, calibrated, rtol=0.01, atol=0):
            return own, "mm"
        workspace.progress.note("Errors are in the units of each specimen's scale.")
        return own, "units"
    if np.isfinite(calibrated).all():
        workspace.progress.note("Errors are in millimetres, by each image's calibration.")
        return calibrated, "mm"
    partial_scales = own if np.isfinite(own).any() else calibrated
    if np.isfinite(partial_scales).any():
        bare = [one.image for one, scale in zip(specimens, partial_scales, strict=True) if np.isnan(scale)]
        workspace.progress.note(f"Errors are in pixels, as these specimens have no scale: {some_of(bare)}.")
    return None, "px"


def _procedure(
    settings: EvaluateSettings, model: Detector | None, specimens: Sequence[Specimen], dataset: Dataset
) -> str:
    """Say how the predictions were made, and what would flatter them."""
    method, preset = (settings.method, settings.preset) if model is None else (model.method, model.preset)
    placed = f"Landmarks were placed with Cytomorph {version('cytomorph')} ({method} method, {preset} preset)"
    digitised = counted(len(specimens), "manually digitised specimen")
    if model is None:
        text = f"{placed}, and tested by {settings.folds}-fold cross-validation on {digitised}."
        text += " The images of one individual shared a fold." if dataset.individuals else ""
    else:
        text = f"{placed}, trained on {counted(max(model.image_counts_), 'specimen')} and tested on {digitised}."
        if seen := _seen_in_training(specimens, model):
            text += f" Of these, {len(seen):,} had the names of training images, so the errors may be too low."
    if n_accepted := sum(one.origin.count(Origin.ACCEPTED) for one in specimens):
        text += f" The manual points include {counted(n_accepted, 'prediction')} accepted without a change."
    return text


def _in_model_order(workspace: Workspace, dataset: Dataset, model: Detector) -> Dataset:
    """Match landmarks by name."""
    given, known = dataset.names, model.names_
    unknown = [name for name in given if name not in known]
    absent = [name for name in known if name not in given]
    # Names that differ both ways, such as 0 to 11 against 1 to 12, would pair the wrong landmarks.
    if unknown and absent:
        raise CytomorphError(
            f"{dataset.source}: its landmarks ({some_of(given)}) are not the model's ({some_of(known)}). "
            "Landmarks are matched by name; --names renames those of a file."
        )
    if unknown or absent:
        holder = "the annotations" if unknown else "the model"
        workspace.progress.note(f"Not scored, being only in {holder}: landmark {some_of(unknown or absent)}.")
    scored = dataset.reordered(known)
    # A specimen that has come without points is one whose image cannot be read, which is reported later.
    return scored.select(
        [new.is_digitised == old.is_digitised for new, old in zip(scored.specimens, dataset.specimens, strict=True)]
    )


def _seen_in_training(specimens: Sequence[Specimen], model: Detector) -> list[str]:
    trained_on = model.summary_.get("training_images")
    return [one.image for one in specimens if isinstance(trained_on, list) and one.image in trained_on]


def _note_images_seen_in_training(workspace: Workspace, dataset: Dataset, model: Detector) -> None:
    if seen := _seen_in_training(dataset.specimens, model):
        workspace.progress.note(
            f"The model was trained on {counted(len(seen), 'image')} of the same name as these ({some_of(seen, 3)}), "
            "so its error here may be too low. Test on other images, or cross-validate with --folds."
        )
