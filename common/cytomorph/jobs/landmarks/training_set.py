"""Annotated images, checked and ready to train or test on."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cytomorph.arrays import FloatArray, Image
from cytomorph.dataset import Dataset, ImageRef, Origin, Specimen
from cytomorph.errors import TrainingDataError
from cytomorph.files.choices import LandmarkInput, RotationTags, Unit, YAxis
from cytomorph.files.disk import MAX_MODEL_BYTES, MEGABYTE
from cytomorph.files.landmarks.individuals import read_groups, read_individuals
from cytomorph.files.landmarks.pixels import check_inside
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.batch import Failure, WorkerPool, attempt
from cytomorph.jobs.landmarks.label_findings import label_findings
from cytomorph.jobs.landmarks.settings import EvaluateSettings, TrainSettings, split_pairs
from cytomorph.landmarks.cascade.settings import MOST_UNLABELLED
from cytomorph.landmarks.coordinate_checks import Sample, describe_both_ways, specimen_poses, spread_over
from cytomorph.landmarks.cropping import Crop, plan_crops
from cytomorph.landmarks.detectors import Detector, detector_class
from cytomorph.landmarks.parameters import Choice, parse_choice
from cytomorph.landmarks.pyramid import mostly_in_colour
from cytomorph.shapes.semilandmarks import Semilandmarks
from cytomorph.workspace.folder import folder_workspace
from cytomorph.workspace.progress import Progress, Step
from cytomorph.workspace.protocols import ImageSource, Workspace

# A note may list thousands of images. The training summary has it whole.
LONGEST_NOTE = 600

# Fitted to the benchmarks' models: peak memory.
_BASE_MEMORY, _MEMORY_PER_MODEL_BYTE = 450 * MEGABYTE, 8
_NOTABLE_MEMORY = 2_000 * MEGABYTE


@dataclass(frozen=True)
class LazyImages(Sequence[Image]):
    """Reads an image each time that it is asked for, so that a training set need not fit in memory.

    Where `crops` has one for an image, only that part is given.
    """

    source: ImageSource
    images: Sequence[ImageRef]
    colour: bool = True
    crops: Sequence[Crop | None] = field(default=(), repr=False)
    # An image's specimens follow each other, and it is decoded once for all of them.
    _last: list[tuple[ImageRef, Image]] = field(default_factory=list, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return replace(self, images=self.images[index], crops=self.crops[index])
        image, crop = self.images[index], self.crops[index] if self.crops else None
        if crop is None:
            return self.source.read(image, colour=self.colour)
        pixels = next((pixels for known, pixels in self._last if known == image), None)
        if pixels is None:
            pixels = self.source.read(image, colour=self.colour)
            self._last[:] = [(image, pixels), *self._last[:1]]
        return crop.of(pixels).copy()


def crops_of(source: ImageSource, dataset: Dataset) -> list[Crop | None]:
    """Frame each specimen that may share its image with others."""
    if not any(one.number for one in dataset.specimens):
        return [None] * len(dataset)
    crops = plan_crops(dataset.points, [source.size(image) for image in dataset.images])
    return [crop if one.number else None for one, crop in zip(dataset.specimens, crops, strict=True)]


def specimen_images(
    source: ImageSource, dataset: Dataset, others: Sequence[ImageRef] = ()
) -> tuple[LazyImages, FloatArray]:
    """Give an image for each specimen, followed by the `others`, and the (n, 1, 2) top-left corner of each.

    A specimen among several is cropped from its image. Subtracting the corners moves points into the crops.
    """
    crops = [*crops_of(source, dataset), *[None] * len(others)]
    corners = np.array([[crop[:2] if crop else (0, 0)] for crop in crops], float).reshape(-1, 1, 2)
    return LazyImages(source, [*dataset.images, *others], crops=crops), corners


def check_folds(dataset: Dataset, folds: int) -> None:
    """Refuse more folds than there are individuals."""
    if folds > (count := len(set(dataset.individuals_of()))):
        what = "individuals" if dataset.individuals else "images"
        raise TrainingDataError(
            f"{dataset.source}: {folds} folds need as many annotated {what}, and there are {count}."
        )


def read_annotations(workspace: Workspace, groups: Path | None = None, semilandmarks: Semilandmarks = None) -> Dataset:
    """Read people's points, and any table of their individuals and groups."""
    images = workspace.images.list()
    dataset = workspace.annotations.read(images, semilandmarks)
    if groups is not None:
        listed = read_individuals(groups, [image.name for image in images])
        dataset = replace(dataset, individuals={images[index]: name for index, name in listed.items()})
        named = {images[index]: name for index, name in read_groups(groups, [image.name for image in images]).items()}
        dataset = replace(
            dataset, specimens=[replace(one, group=named.get(one.ref, one.group)) for one in dataset.specimens]
        )
        if listed and (others := [image.name for image in dataset.distinct_images if image not in dataset.individuals]):
            dataset = dataset.with_notes(
                f"Not in {groups.name}, so each is taken for another individual ({len(others)}): {some_of(others)}."
            )
    if n_accepted := sum(specimen.origin.count(Origin.ACCEPTED) for specimen in dataset.specimens):
        dataset = dataset.with_notes(
            f"The reference includes {counted(n_accepted, 'accepted prediction')}. These lie where a model put them, "
            "so the error may be too low. For a true error, test on points that were placed by hand."
        )
    for note in dataset.notes:
        workspace.progress.note(textwrap.shorten(note, LONGEST_NOTE))
    if not dataset.specimens:
        raise TrainingDataError(f"{dataset.source}: none of the images has any landmarks.")
    return dataset


def read_annotated_image(workspace: Workspace, dataset: Dataset, image: ImageRef, *, colour: bool) -> Image:
    """Read an image, and check that its points lie on it."""
    pixels = workspace.images.read(image, colour=colour)
    for specimen in dataset.on(image):
        check_inside(specimen, dataset.names, dataset.source)
    return pixels


def check_images(
    workspace: Workspace, dataset: Dataset, step: Step, *, trust_labels: bool, jobs: int | None
) -> tuple[Dataset, list[Failure]]:
    """Read every annotated image once, so that a bad one is set aside now and cannot stop the training later.

    Give the specimens that can be used, with the label checks' warnings among their notes.
    """
    checks = not trust_labels
    poses = dict(zip(dataset.specimens, specimen_poses(dataset.points), strict=True)) if checks else {}
    sampled = {dataset.specimens[index] for index in spread_over(len(dataset))} if checks else set()

    def look_at(image: ImageRef) -> dict[Specimen, tuple[FloatArray, Sample | None]]:
        pixels = read_annotated_image(workspace, dataset, image, colour=False)
        return {
            one: (
                describe_both_ways(pixels, one.points, poses.get(one)),
                Sample.of(pixels, one.points) if one in sampled else None,
            )
            for one in dataset.on(image)
        }

    seen, failures = WorkerPool(jobs).reading(workspace.images).for_each(dataset.distinct_images, look_at, step)
    if not seen:
        raise TrainingDataError(f"{dataset.source}: none of the annotated images can be used.")
    usable = dataset.select([image in seen for image in dataset.images])
    descriptors, samples = zip(*(seen[one.ref][one] for one in usable.specimens), strict=True)
    findings = label_findings(usable, descriptors, [sample for sample in samples if sample]) if checks else []
    for finding in findings:
        workspace.progress.note(finding)
    return usable.with_notes(*findings), failures


def unlabelled_images(
    workspace: Workspace, dataset: Dataset, failures: Sequence[Failure], step: Step, jobs: int | None
) -> list[ImageRef]:
    """Choose a few of the images without people's points, evenly. Those that cannot be read are passed over."""
    taken = {*dataset.images, *(failure.image for failure in failures)}
    bare = [image for image in workspace.images.list() if image not in taken]
    chosen = [bare[index] for index in spread_over(len(bare), MOST_UNLABELLED)]

    def is_readable(image: ImageRef) -> bool:
        return not isinstance(attempt(partial(workspace.images.read, colour=False), image), Failure)

    readable, _ = WorkerPool(jobs).reading(workspace.images).for_each(chosen, is_readable, step)
    return [image for image in chosen if readable[image]]


def fit_detector(
    workspace: Workspace,
    dataset: Dataset,
    step: Step,
    settings: TrainSettings | EvaluateSettings,
    per_landmark: Mapping[str, Choice] | None = None,
    unlabelled: Sequence[ImageRef] = (),
) -> Detector:
    """Train on the dataset's images and then the `unlabelled` ones, which not every method can use."""
    options: dict[str, Any] = {"preset": settings.preset, "seed": settings.seed}
    options |= parse_choice(settings.method, settings.parameters)
    if per_landmark:
        options["per_landmark"] = per_landmark
    if settings.pairs:
        options["symmetric_pairs"] = split_pairs(settings.pairs)
    detector = detector_class(settings.method)(**options)
    images, corners = specimen_images(workspace.images, dataset, unlabelled)
    images = replace(images, colour=detector.reads_colour and mostly_in_colour(images, range(len(dataset))))
    points = np.concatenate([dataset.points, np.full((len(unlabelled), len(dataset.names), 2), np.nan)]) - corners
    step(0.0)
    try:
        announce_footprint(detector, len(dataset.names), workspace.progress)
        groups = dataset.individuals_of(unlabelled)
        detector.fit(images, points, dataset.names, groups=groups, n_jobs=settings.jobs, progress=step)
    except TrainingDataError as error:
        raise TrainingDataError(f"{dataset.source}: {error}") from error
    detector.held_out_points_ = detector.held_out_points_ + corners
    return detector


def announce_footprint(detector: Detector, n_landmarks: int, progress: Progress) -> None:
    """Refuse a model that would be too large to store, and note one that needs much memory."""
    size = detector.expected_bytes(n_landmarks)
    if size > MAX_MODEL_BYTES:
        raise TrainingDataError(
            f"a model of {n_landmarks:,} landmarks would take about {size / MEGABYTE:,.0f} MB, over the limit of "
            f"{MAX_MODEL_BYTES // MEGABYTE:,} MB. Choose a faster preset, or train a model on each part of them."
        )
    if (memory := _BASE_MEMORY + _MEMORY_PER_MODEL_BYTE * size) > _NOTABLE_MEMORY:
        progress.note(
            f"Training {n_landmarks:,} landmarks will take about {memory / (1000 * MEGABYTE):.0f} GB of memory. "
            "A faster preset takes less."
        )


def load_dataset(
    images: str | PathLike[str],
    landmarks: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    y_axis: YAxis | None = None,
    names: Sequence[str] | None = None,
    unit: Unit | None = None,
    semilandmarks: int | None = None,
    accept_predictions: bool = False,
    rotation_tags: RotationTags | None = None,
    trust_labels: bool = False,
) -> tuple[Sequence[Image], Dataset]:
    """Load people's points from any landmark files, with their images, as `landmarks train` does.

    The keywords are that command's options.

    Returns
    -------
    images
        One for each specimen, read whenever it is indexed. If images hold several, fit on `crop_specimens` of these.
    dataset
        Its `points` are in those images' pixels, with y down.

    Raises
    ------
    CytomorphError
        If a file is faulty, an image cannot be read, or points do not lie on their image.
    """
    source = LandmarkInput(
        landmarks=(Path(landmarks),) if isinstance(landmarks, str | PathLike) else tuple(map(Path, landmarks)),
        y_axis=y_axis,
        names=None if names is None else "\n".join([*names, ""]),
        unit=unit,
        accept_predictions=accept_predictions,
    )
    workspace = folder_workspace(Path(images), source, rotation_tags=rotation_tags)
    step = Step(workspace.progress, "Checking images")
    dataset, failures = check_images(
        workspace, read_annotations(workspace, None, semilandmarks), step, trust_labels=trust_labels, jobs=None
    )
    if failures:
        raise TrainingDataError(failures[0].message)
    return LazyImages(workspace.images, dataset.images), dataset
