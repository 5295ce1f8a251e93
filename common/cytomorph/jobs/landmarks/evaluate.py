"""Measure a detector's error against people's points: a stored model's, or that of methods in cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.dataset import Dataset, ImageRef, Origin, Specimen
from cytomorph.errors import CytomorphError
from cytomorph.files.models import model_from_bytes
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.batch import Failure, WorkerPool
from cytomorph.jobs.landmarks.label_findings import check_frame_on
from cytomorph.jobs.landmarks.learning_curve import learning_curve
from cytomorph.jobs.landmarks.reporting import counted_specimens, write_report
from cytomorph.jobs.landmarks.settings import EvaluateSettings
from cytomorph.jobs.landmarks.training_set import (
    check_folds,
    check_images,
    fit_detector,
    read_annotated_image,
    read_annotations,
)
from cytomorph.landmarks.cropping import Crop, plan_crops
from cytomorph.landmarks.detectors import Detector
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.scoring import Scores, nearest_reference, radial_errors, score_landmarks
from cytomorph.landmarks.training_data import assign_folds
from cytomorph.report.methods import Compared, comparison_page, comparison_table
from cytomorph.report.scores import error_sentence, score_table
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.semilandmarks import counts_in
from cytomorph.shapes.several import match_specimens
from cytomorph.workspace.progress import Step
from cytomorph.workspace.protocols import JobParts, Workspace

CHECKED = 0.02
WORST_IMAGES_SHOWN = 5
# In radii.
FAR = 2

Outcome = tuple[dict[ImageRef, Prediction], list[Failure]]


@dataclass(frozen=True)
class EvaluateResult:
    """A detector's errors against people's points.

    `image_errors` holds each image's mean error, worst first, in the unit of the scores.

    Where an image holds several specimens, each has an entry of its own, whose name ends in its number.
    """

    scores: Scores
    image_errors: dict[ImageRef, float]
    predictions: dict[ImageRef, Prediction]
    failures: list[Failure]
    n_absent: int = 0

    @property
    def headline(self) -> str:
        """The outcome in a line."""
        tested = f"Tested on {counted_specimens(self.image_errors)}: {error_sentence(self.scores)}."
        flagged = [image.name for image, prediction in self.predictions.items() if not prediction.found]
        tested += f" This includes {len(flagged):,} that would be flagged: {some_of(flagged)}." if flagged else ""
        if self.n_absent:
            tested += f" It counts {counted(self.n_absent, 'point')} of yours that would be flagged as not there."
        return tested

    @property
    def summary(self) -> str:
        """The table of errors, the worst images and the headline."""
        worst = list(self.image_errors.items())[:WORST_IMAGES_SHOWN]
        listed = ", ".join(f"{image.name} ({self.scores.spell(error)} {self.scores.unit})" for image, error in worst)
        return f"{score_table(self.scores)}\n\nWorst images: {listed}.\n{self.headline}"


def evaluate(workspace: Workspace, settings: EvaluateSettings) -> EvaluateResult:
    """Score a stored model, or cross-validate the training settings."""
    if settings.report:
        workspace.artefacts.check_writable(settings.report)
    parts, tested = JobParts(workspace), 0.5 if settings.learning_curve else 1.0
    testing = parts.between(CHECKED, tested)
    model = model_from_bytes(workspace.artefacts.read(settings.model), settings.model) if settings.model else None
    semilandmarks = counts_in(model.names_) if model and settings.semilandmarks is None else settings.semilandmarks
    dataset, curve = read_annotations(workspace, settings.groups, semilandmarks), {}
    shared = testing.for_workers(settings.scheduler)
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
        pool = WorkerPool(settings.jobs, settings.scheduler, is_portable=True).reading(shared.images)
        by_image, failures = pool.for_each(dataset.distinct_images, work, Step(testing.progress, "Predicting"))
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


def predict_annotated(
    workspace: Workspace, dataset: Dataset, model: Detector, image: ImageRef
) -> dict[ImageRef, Prediction]:
    """Give a prediction for each specimen on an image, by its own reference.

    Among several, it is the one that a search of the whole image finds in its place. If there is none, it is the
    model's guess on that place alone, flagged.
    """
    pixels, specimens = read_annotated_image(workspace, dataset, image, colour=model.uses_colour_), dataset.on(image)
    if specimens[0].number is None:
        return {image: model.predict(pixels)}
    found = model.predict_several(pixels) if model.finds_several else []
    matches = match_specimens(*([as_complex(one.points) for one in several] for several in (specimens, found)))
    crops = plan_crops(
        np.array([one.points for one in specimens]), [(pixels.shape[1], pixels.shape[0])] * len(specimens)
    )

    def guess(crop: Crop) -> Prediction:
        alone = model.predict(crop.of(pixels))
        return replace(alone, points=alone.points + crop[:2], found=alone.found and not model.finds_several)

    return {one.own_ref: found[matches[i]] if i in matches else guess(crops[i]) for i, one in enumerate(specimens)}


def by_specimen(predictions: Mapping[ImageRef, Mapping[ImageRef, Prediction]]) -> dict[ImageRef, Prediction]:
    """Join what `predict_annotated` gave for each image."""
    return {specimen: prediction for own in predictions.values() for specimen, prediction in own.items()}


def cross_validate(workspace: Workspace, shared: Workspace, dataset: Dataset, settings: EvaluateSettings) -> Outcome:
    """Predict every annotated image with a model that was trained without it.

    `shared` is the workspace as a cluster's workers see it.
    """
    assert settings.folds is not None
    folds, progress = settings.folds, workspace.progress
    check_folds(dataset, folds)
    predictions: dict[ImageRef, Prediction] = {}
    failures: list[Failure] = []
    # A cluster's worker takes several folds at once, one on each core. Here one fold at a time takes all cores.
    per_fold = settings.model_copy(update={"jobs": 1}) if settings.scheduler else settings
    with WorkerPool(1, settings.scheduler, is_portable=True).running(
        partial(_test_fold, shared, dataset, per_fold), progress
    ) as run:
        for fold, (made, failed) in enumerate(run(range(folds)), start=1):
            predictions |= made
            failures += failed
            progress.update(f"Tested fold {fold} of {folds}", fold / folds)
            for failure in failed if settings.scheduler else ():
                progress.note(failure.message)
    return predictions, failures


def _test_fold(workspace: Workspace, dataset: Dataset, settings: EvaluateSettings, fold: int) -> Outcome:
    assert settings.folds is not None
    folds, progress = settings.folds, workspace.progress
    fold_of_image = assign_folds(len(dataset), folds, settings.seed, dataset.individuals_of())
    start, trained, end = ((fold + part) / folds for part in (0.0, 0.9, 1.0))
    label = f"fold {fold + 1} of {folds}"
    kept = replace(dataset.select(fold_of_image != fold), source=f"{dataset.source}, without {label}")
    model = fit_detector(workspace, kept, Step(progress, f"Training, {label}", start, trained), settings)
    tested = dataset.select(fold_of_image == fold)
    work, step = partial(predict_annotated, workspace, tested, model), Step(progress, f"Testing, {label}", trained, end)
    predictions, failures = (
        WorkerPool(settings.jobs).reading(workspace.images).for_each(tested.distinct_images, work, step)
    )
    return by_specimen(predictions), failures


@dataclass(frozen=True)
class CompareResult:
    """The evaluation of each method, by its name."""

    results: dict[str, EvaluateResult]

    @property
    def failures(self) -> list[Failure]:
        """The images that any method left out."""
        return list(dict.fromkeys(failure for result in self.results.values() for failure in result.failures))

    @property
    def compared(self) -> dict[str, Compared]:
        """Each method's errors on the images that all of them predicted."""
        first, *others = self.results.values()
        images = [image for image in first.image_errors if all(image in other.image_errors for other in others)]
        return {
            method: Compared(result.scores, np.array([result.image_errors[image] for image in images]))
            for method, result in self.results.items()
        }

    @property
    def headline(self) -> str:
        """The outcome in a line."""
        best, compared = min(self.compared.items(), key=lambda item: item[1].image_errors.mean())
        return f"On {counted(len(compared.image_errors), 'image')}, {best} has the lowest mean error."

    @property
    def summary(self) -> str:
        """The tables of errors and the headline."""
        return f"{comparison_table(self.compared)}\n\n{self.headline}"


def compare(workspace: Workspace, settings: EvaluateSettings) -> CompareResult:
    """Evaluate the settings' method as it is set, and each of those to compare it with at its defaults."""
    assert settings.folds is not None
    if settings.report:
        workspace.artefacts.check_writable(settings.report)
    methods, parts = list(dict.fromkeys([settings.method, *settings.compared_methods])), JobParts(workspace)
    results = {}
    for number, method in enumerate(methods):
        own = {} if method == settings.method else {"method": method, "parameters": None, "pairs": None}
        part = parts.between(number / len(methods), (number + 1) / len(methods), f"{method}: ")
        # The folds depend only on the seed and the images.
        results[method] = evaluate(part, settings.model_copy(update=own | {"compare": None, "report": None}))
    result = CompareResult(results)
    if settings.report:
        workspace.artefacts.write(settings.report, comparison_page(result.compared, settings.folds))
    return result
