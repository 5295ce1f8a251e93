"""Learn landmarks from annotated images: from all of them, or from a few more than a model knows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version

import numpy as np

from cytomorph.arrays import ByteArray
from cytomorph.dataset import Dataset, ImageRef
from cytomorph.files.models import model_to_bytes
from cytomorph.files.names import OVERLAY_SUFFIX
from cytomorph.jobs.batch import Failure
from cytomorph.jobs.landmarks.learning_curve import learning_curve
from cytomorph.jobs.landmarks.provenance import SIZES_KEY, SizeRange, rotation_summary
from cytomorph.jobs.landmarks.reporting import counted_landmarks, counted_specimens, write_report
from cytomorph.jobs.landmarks.settings import TrainSettings
from cytomorph.jobs.landmarks.training_set import (
    check_images,
    fit_detector,
    read_annotations,
    specimen_images,
    unlabelled_images,
)
from cytomorph.landmarks.active_learning import NAMED_TO_LABEL, UNMEASURED, named_to_label
from cytomorph.landmarks.cascade import VotingCascade
from cytomorph.landmarks.cascade.specimens import tell_their_pose
from cytomorph.landmarks.coordinate_checks import spread_over
from cytomorph.landmarks.detectors import Detector, detector_class
from cytomorph.landmarks.parameters import Choice
from cytomorph.landmarks.scoring import Scores, score_landmarks
from cytomorph.parallel import map_in_threads
from cytomorph.report.overlay import contact_sheet, draw_overlay, encode_picture
from cytomorph.report.scores import error_sentence, score_table
from cytomorph.shapes.curves import find_curves
from cytomorph.workspace.progress import Step
from cytomorph.workspace.protocols import JobParts, Workspace

# Where the progress bar stands after checking the labelled images, reading the others, and training.
CHECKED, GATHERED, TRAINED = 0.04, 0.06, 0.97
SHEET_IMAGES = 6


@dataclass(frozen=True)
class TrainResult:
    """A trained model. `scores` are its out-of-bag errors, or None if no image could be held out.

    `images` are those with people's points, once for each specimen. `label_next` are others, with the one that would
    teach most first.
    """

    model: Detector
    images: list[ImageRef]
    scores: Scores | None
    failures: list[Failure]
    label_next: Sequence[ImageRef] = ()

    @property
    def headline(self) -> str:
        """The outcome in a line."""
        trained = f"Trained {counted_landmarks(self.model.names_)} on {counted_specimens(self.images)}."
        error = UNMEASURED if self.scores is None else f"Held out: {error_sentence(self.scores)}."
        return f"{trained} {error}"

    @cached_property
    def summary(self) -> str:
        """The table of errors, the images to label next and the headline."""
        lines = [] if self.scores is None else [score_table(self.scores), ""]
        counts = zip(self.model.names_, self.model.image_counts_, strict=True)
        labels = {
            name: curve.label
            for curve in find_curves(self.model.names_)
            for name in np.take(self.model.names_, curve.indices)
        }
        fewest = {labels.get(name, name): count for name, count in counts if count < len(self.images)}
        if partial := [f"{name} ({count})" for name, count in fewest.items()]:
            lines.append(f"Marked on fewer than the {len(self.images)} images: {', '.join(partial)}.")
        if self.label_next:
            lines.append(f"To teach it most, label these next: {', '.join(one.name for one in self.label_next)}.")
        return "\n".join([*lines, self.headline])


def summary_name(model_name: str) -> str:
    """Name the text file that goes with a model."""
    return f"{model_name}.summary.txt"


def train(
    workspace: Workspace, settings: TrainSettings, per_landmark: Mapping[str, Choice] | None = None
) -> TrainResult:
    """Train a detector, and store it with a summary of its errors. Bad images are left out, and listed.

    `per_landmark` gives single landmarks of a pixel method parameters of their own, as tuning does.
    """
    artefacts, progress = workspace.artefacts, workspace.progress
    for name in filter(None, (settings.model, summary_name(settings.model), settings.report)):
        artefacts.check_writable(name)

    dataset, failures = check_images(
        workspace,
        read_annotations(workspace, settings.groups, settings.semilandmarks),
        Step(progress, "Checking images", 0.0, CHECKED),
        trust_labels=settings.trust_labels,
        jobs=settings.jobs,
    )
    artefacts.write(settings.model + OVERLAY_SUFFIX, _annotation_sheet(workspace, dataset, settings.jobs))
    sizes = SizeRange.of(workspace.images, dataset.images)
    trained = TRAINED / 4 if settings.learning_curve else TRAINED
    gathering = Step(progress, "Reading unlabelled images", CHECKED, GATHERED)
    self_trains = detector_class(settings.method).learns_from_unlabelled
    unlabelled = unlabelled_images(workspace, dataset, failures, gathering, settings.jobs) if self_trains else []
    training = Step(progress, "Training", GATHERED, trained)
    model = fit_detector(workspace, dataset, training, settings, per_landmark, unlabelled)
    label_next = [unlabelled[index - len(dataset)] for index in model.label_next_[:NAMED_TO_LABEL]]
    result = TrainResult(model, dataset.images, _held_out_scores(model, dataset), failures, label_next)
    _record_provenance(result, dataset)
    model.summary_[SIZES_KEY] = sizes.model_dump(mode="json")

    progress.update("Saving the model", trained)
    artefacts.write(settings.model, model_to_bytes(model))
    remarks = [*dataset.notes, *(f"Left out: {failure.message}" for failure in failures)]
    artefacts.write(summary_name(settings.model), "\n".join([result.summary, *remarks, ""]).encode(errors="replace"))
    if settings.report:
        remaining = JobParts(workspace).between(trained, 1.0)
        curve = learning_curve(remaining, dataset, settings) if settings.learning_curve else {}
        _write_report(workspace, settings.report, result, dataset, curve)
    progress.update("Trained", 1.0)
    return result


def update(workspace: Workspace, model: Detector) -> Detector:
    """Let a cascade also learn the workspace's annotated images that its summary does not name.

    Its held-out scores stay those of its training, and `updated_with` names the images that came later. The model
    itself is given back if there is nothing that it can learn.
    """
    known = model.summary_.get("training_images", [])
    dataset = read_annotations(workspace).reordered(model.names_)
    dataset = dataset.select(tell_their_pose(dataset.points) & [image.name not in known for image in dataset.images])
    if not isinstance(model, VotingCascade) or not len(dataset):
        return model
    checking = Step(workspace.progress, "Checking images")
    dataset, _ = check_images(workspace, dataset, checking, trust_labels=False, jobs=None)
    images, corners = specimen_images(workspace.images, dataset)
    updated = model.updated(replace(images, colour=model.uses_colour_), dataset.points - corners)
    names, summary = [image.name for image in dataset.images], updated.summary_
    summary["updated_with"] = [*summary.get("updated_with", []), *names]
    summary["label_next"] = [name for name in named_to_label(summary) if name not in names]
    if known:  # A model that was fitted from arrays has no names for its images.
        summary["training_images"] = [*known, *names]
    return updated


def _write_report(
    workspace: Workspace, name: str, result: TrainResult, dataset: Dataset, curve: dict[int, float]
) -> None:
    held_out = result.model.held_out_points_[: len(dataset)]
    tested = np.isfinite(held_out - dataset.points).sum(axis=(1, 2)) > 0
    write_report(
        workspace,
        name,
        [specimen.own_ref for specimen in dataset.select(tested).specimens],
        dataset.notes,
        result.failures,
        title="Landmark training",
        headline=result.headline,
        method="Each image is predicted only by the trees that never saw it, so the whole model errs a little less.",
        names=dataset.names,
        points=held_out[tested],
        reference=dataset.points[tested],
        learning_curve=curve,
        close_ups=any(specimen.number for specimen in dataset.specimens),
    )


def _annotation_sheet(workspace: Workspace, dataset: Dataset, jobs: int | None) -> bytes:
    """Show a few images with their points, since no check sees every misreading."""
    chosen, (images, corners) = spread_over(len(dataset), SHEET_IMAGES), specimen_images(workspace.images, dataset)

    def draw(index: int) -> ByteArray:
        points, caption = dataset.points[index] - corners[index], dataset.specimens[index].label
        return draw_overlay(images[index], points, names=dataset.names, caption=caption, longest_side=640)

    return encode_picture(contact_sheet(list(map_in_threads(draw, chosen, jobs))), ".jpg")


def _held_out_scores(model: Detector, dataset: Dataset) -> Scores | None:
    held_out = model.held_out_points_[: len(dataset)]
    if not np.isfinite(held_out - dataset.points).any():
        return None
    return score_landmarks(held_out, dataset.points, dataset.names)


def _record_provenance(result: TrainResult, dataset: Dataset) -> None:
    """Store what is needed to repeat the training. Times and folders stay out, so that equal runs give equal files."""
    result.model.summary_.update(
        training_images=[image.name for image in result.images],
        images_left_out=[failure.image.name for failure in result.failures],
        label_next=[image.name for image in result.label_next],
        notes=list(dataset.notes),
        held_out_scores=None if result.scores is None else asdict(result.scores),
        **rotation_summary(dataset),
        versions={package: version(package) for package in ("cytomorph", "numba", "numpy")},
    )
