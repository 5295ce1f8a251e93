"""Predict every annotated image with a model that was trained without it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from cytomorph.dataset import Dataset
from cytomorph.jobs.batch import Failure, Step, for_each_image
from cytomorph.jobs.cluster import sharing_out
from cytomorph.jobs.landmarks.settings import EvaluateSettings
from cytomorph.jobs.landmarks.training_set import check_folds, fit_detector, read_annotated_image
from cytomorph.landmarks.cropping import Crop, plan_crops
from cytomorph.landmarks.detectors import Detector
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.training_data import assign_folds
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.several import match_specimens
from cytomorph.workspace.protocols import ImageRef, Workspace

Outcome = tuple[dict[ImageRef, Prediction], list[Failure]]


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
    fold_of_image = assign_folds(len(dataset), folds, settings.seed, dataset.individuals_of())
    start, trained, end = ((fold + part) / folds for part in (0.0, 0.9, 1.0))
    label = f"fold {fold + 1} of {folds}"
    kept = replace(dataset.select(fold_of_image != fold), source=f"{dataset.source}, without {label}")
    model = fit_detector(workspace, kept, Step(progress, f"Training, {label}", start, trained), settings)
    tested = dataset.select(fold_of_image == fold)
    work, step = partial(predict_annotated, workspace, tested, model), Step(progress, f"Testing, {label}", trained, end)
    predictions, failures = for_each_image(workspace, tested.distinct_images, work, step, settings.jobs)
    return by_specimen(predictions), failures
