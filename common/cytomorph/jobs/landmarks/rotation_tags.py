"""A model remembers how its images with a rotation tag were marked, so that predictions are written the same way."""

from cytomorph.dataset import Dataset
from cytomorph.landmarks.detectors import Detector
from cytomorph.workspace.protocols import Workspace

_KEY = "exif_orientation"


def rotation_summary(dataset: Dataset) -> dict[str, str]:
    return {_KEY: "applied" if any(specimen.as_displayed for specimen in dataset.specimens) else "ignored"}


def follow_rotation_tags(model: Detector, workspace: Workspace) -> None:
    if model.summary_.get(_KEY) == "applied":
        workspace.prefer_displayed(True)
