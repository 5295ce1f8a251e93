"""Annotated images, checked and ready to train or test on."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray, Image
from cytomorph.errors import TrainingDataError
from cytomorph.files.landmarks.table import check_inside
from cytomorph.jobs.batch import Failure, Step, for_each_image
from cytomorph.jobs.landmarks.footprint import announce_footprint
from cytomorph.jobs.landmarks.label_findings import label_findings
from cytomorph.jobs.landmarks.settings import EvaluateSettings, TrainSettings, split_pairs
from cytomorph.landmarks.cascade.settings import PRESETS
from cytomorph.landmarks.detectors import Detector, detector_class
from cytomorph.landmarks.parameters import Choice, parse_choice
from cytomorph.landmarks.pyramid import mostly_in_colour
from cytomorph.landmarks.upside_down import looks_both_ways, specimen_poses
from cytomorph.workspace.protocols import Annotations, ImageRef, ImageSource, Workspace

# A note may list thousands of images. The training summary has it whole.
LONGEST_NOTE = 600


@dataclass(frozen=True)
class LazyImages(Sequence[Image]):
    """Reads an image each time that it is asked for, so that a training set need not fit in memory."""

    source: ImageSource
    images: Sequence[ImageRef]
    colour: bool = True

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return replace(self, images=self.images[index])
        return self.source.read(self.images[index], colour=self.colour)


@dataclass(frozen=True)
class Examples:
    """Readable images with their (n_images, n_landmarks, 2) points, all of which lie inside their image.

    `findings` are the label checks' warnings.
    """

    source: str
    names: tuple[str, ...]
    images: list[ImageRef]
    points: FloatArray
    findings: Sequence[str] = ()

    def select(self, chosen: BoolArray) -> Self:
        return replace(self, images=[self.images[i] for i in np.flatnonzero(chosen)], points=self.points[chosen])

    def check_folds(self, folds: int) -> None:
        if folds > len(self.images):
            raise TrainingDataError(
                f"{self.source}: {folds} folds need as many annotated images, and there are {len(self.images)}."
            )


def read_annotations(workspace: Workspace) -> Annotations:
    annotations = workspace.annotations.read(workspace.images.list())
    for note in annotations.notes:
        workspace.progress.note(textwrap.shorten(note, LONGEST_NOTE))
    if not annotations.points:
        raise TrainingDataError(f"{annotations.source}: none of the images has any landmarks.")
    return annotations


def read_annotated_image(workspace: Workspace, annotations: Annotations, image: ImageRef, *, colour: bool) -> Image:
    """Read an image, and check that its points lie on it."""
    pixels = workspace.images.read(image, colour=colour)
    height, width = pixels.shape[:2]
    check_inside(annotations.points[image], annotations.names, width, height, f"{annotations.source}, {image.name}")
    return pixels


def check_examples(
    workspace: Workspace, annotations: Annotations, step: Step, settings: TrainSettings | EvaluateSettings
) -> tuple[Examples, list[Failure]]:
    """Read every annotated image once, so that a bad one is set aside now and cannot stop the training later."""
    given = annotations.points
    poses = {} if settings.trust_labels else dict(zip(given, specimen_poses(np.stack([*given.values()])), strict=True))

    def look_at(image: ImageRef) -> FloatArray:
        pixels = read_annotated_image(workspace, annotations, image, colour=False)
        return looks_both_ways(pixels, given[image], poses.get(image))

    looks, failures = for_each_image(workspace, list(annotations.points), look_at, step, settings.jobs)
    if not looks:
        raise TrainingDataError(f"{annotations.source}: none of the annotated images can be used.")
    source, names, points = annotations.source, annotations.names, np.stack([annotations.points[i] for i in looks])
    findings = []
    if not settings.trust_labels:
        findings = label_findings(source, names, [image.name for image in looks], points, list(looks.values()))
    for finding in findings:
        workspace.progress.note(finding)
    return Examples(source, names, list(looks), points, findings), failures


def fit_detector(
    workspace: Workspace,
    examples: Examples,
    step: Step,
    settings: TrainSettings | EvaluateSettings,
    per_landmark: Mapping[str, Choice] | None = None,
) -> Detector:
    options: dict[str, Any] = {"preset": settings.preset, "seed": settings.seed}
    options |= parse_choice(settings.method, settings.parameters)
    if per_landmark:
        options["per_landmark"] = per_landmark
    if settings.pairs:
        options["symmetric_pairs"] = split_pairs(settings.pairs)
    detector = detector_class(settings.method)(**options)
    images = LazyImages(workspace.images, examples.images)
    images = replace(images, colour=settings.method == "cascade" and mostly_in_colour(images, range(len(images))))
    step(0.0)
    try:
        if settings.method == "cascade":
            announce_footprint(PRESETS[settings.preset], len(examples.names), workspace.progress)
        return detector.fit(images, examples.points, examples.names, n_jobs=settings.jobs, progress=step)
    except TrainingDataError as error:
        raise TrainingDataError(f"{examples.source}: {error}") from error
