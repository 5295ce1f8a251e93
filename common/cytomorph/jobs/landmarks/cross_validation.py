"""Predict every annotated image with a model that was trained without it."""

from dataclasses import replace
from functools import partial

from cytomorph.dataset import Dataset
from cytomorph.jobs.batch import Failure, Step, for_each_image
from cytomorph.jobs.cluster import sharing_out
from cytomorph.jobs.landmarks.settings import EvaluateSettings
from cytomorph.jobs.landmarks.training_set import check_folds, fit_detector, read_annotated_image
from cytomorph.landmarks.detectors import Detector
from cytomorph.landmarks.folds import assign_folds
from cytomorph.landmarks.prediction import Prediction
from cytomorph.workspace.protocols import ImageRef, Workspace

Outcome = tuple[dict[ImageRef, Prediction], list[Failure]]


def predict_annotated(workspace: Workspace, dataset: Dataset, model: Detector, image: ImageRef) -> Prediction:
    return model.predict(read_annotated_image(workspace, dataset, image, colour=model.uses_colour_))


def cross_validate(workspace: Workspace, shared: Workspace, dataset: Dataset, settings: EvaluateSettings) -> Outcome:
    """`shared` is the workspace as a cluster's workers see it."""
    assert settings.folds is not None
    folds, progress = settings.folds, workspace.progress
    check_folds(dataset, folds)
    predictions: dict[ImageRef, Prediction] = {}
    failures: list[Failure] = []
    # A cluster's worker takes several folds at once, one on each core. Here one fold at a time takes all cores.
    per_fold = settings.model_copy(update={"jobs": 1}) if settings.scheduler else settings
    with sharing_out(partial(_test_fold, shared, dataset, per_fold), progress, 1, settings.scheduler) as run:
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
    fold_of_image = assign_folds(len(dataset), folds, settings.seed, dataset.individuals_of(dataset.images))
    start, trained, end = ((fold + part) / folds for part in (0.0, 0.9, 1.0))
    label = f"fold {fold + 1} of {folds}"
    kept = replace(dataset.select(fold_of_image != fold), source=f"{dataset.source}, without {label}")
    model = fit_detector(workspace, kept, Step(progress, f"Training, {label}", start, trained), settings)
    return for_each_image(
        workspace,
        dataset.select(fold_of_image == fold).images,
        partial(predict_annotated, workspace, dataset, model),
        Step(progress, f"Testing, {label}", trained, end),
        settings.jobs,
    )
