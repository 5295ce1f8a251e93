"""Images and their landmarks as arrays, for detectors that are used from Python."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from cytomorph.arrays import Image
from cytomorph.dataset import Dataset
from cytomorph.errors import TrainingDataError
from cytomorph.files.choices import LandmarkInput, RotationTags, Unit, YAxis
from cytomorph.jobs.batch import Step
from cytomorph.jobs.landmarks.training_set import LazyImages, check_images, read_annotations
from cytomorph.workspace.folder import folder_workspace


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
