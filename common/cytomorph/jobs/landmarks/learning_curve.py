"""How the error falls with the number of training images."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cytomorph.dataset import Dataset
from cytomorph.errors import TrainingDataError
from cytomorph.jobs.landmarks.settings import EvaluateSettings, TrainSettings
from cytomorph.jobs.landmarks.training_set import fit_detector, specimen_images
from cytomorph.landmarks.detectors import Detector, detector_class
from cytomorph.landmarks.scoring import score_landmarks
from cytomorph.landmarks.training_data import assign_folds
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.progress import Step
from cytomorph.workspace.protocols import Workspace

_HALVINGS = 4


def learning_curve(
    workspace: Workspace, dataset: Dataset, settings: TrainSettings | EvaluateSettings
) -> dict[int, float]:
    """Test on a quarter of the images, after training on the rest, on half of the rest, and so on. In pixels."""
    is_tested = assign_folds(len(dataset), 4, settings.seed, dataset.individuals_of()) == 0
    tested, dataset = dataset.select(is_tested), dataset.select(~is_tested)
    ranks = np.random.default_rng(settings.seed).permutation(len(dataset))
    least = detector_class(settings.method).min_images
    counts = [count for halving in reversed(range(_HALVINGS)) if (count := len(dataset) >> halving) >= least]
    errors = {}
    for number, count in enumerate(counts):
        step = Step(
            workspace.progress, f"Learning curve: {count} images", number / len(counts), (number + 1) / len(counts)
        )
        # A rare landmark may be absent from a small set.
        with suppress(TrainingDataError):
            model = fit_detector(workspace, dataset.select(ranks < count), step, settings)
            errors[count] = _mean_error(workspace, model, tested, settings.jobs)
    if not errors:
        workspace.progress.note("There are too few annotated images for a learning curve.")
    return errors


def _mean_error(workspace: Workspace, model: Detector, tested: Dataset, jobs: int | None) -> float:
    images, corners = specimen_images(workspace.images, tested)
    images = replace(images, colour=model.uses_colour_)
    points = list(map_in_threads(lambda index: model.predict(images[index]).points, range(len(images)), jobs))
    return score_landmarks(np.array(points) + corners, tested.points, tested.names).overall.mean
