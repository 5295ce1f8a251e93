"""The four things that a job needs from the place where it runs."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable

from cytomorph.arrays import Image
from cytomorph.dataset import Dataset, ImageRef
from cytomorph.errors import CytomorphError
from cytomorph.landmarks.cropping import Crop
from cytomorph.landmarks.prediction import Prediction
from cytomorph.shapes.semilandmarks import Semilandmarks
from cytomorph.workspace.progress import PartOfProgress, Progress

NEEDS_FOLDER = (
    "--scheduler needs a folder that the cluster's workers can read too. "
    "It does not work on a Cytomine project, whose keys are never sent to other machines."
)


class WorkspaceLostError(CytomorphError):
    """The whole workspace is out of reach, so the job ends instead of leaving out one image after another."""


class SavePrediction(Protocol):
    """A function that stores one image's predictions."""

    def __call__(self, image: ImageRef, /, *predictions: Prediction) -> None:
        """Store the prediction for each specimen on an image, of which there is at least one."""


class ImageSource(Protocol):
    """The images that a job works on."""

    # How many images are worth handling at once, beyond the cores, because each waits on a network.
    concurrency: int

    def list(self) -> Sequence[ImageRef]:
        """List the images to work on, in a stable order."""

    def read(self, image: ImageRef, *, colour: bool = True) -> Image:
        """Read one image at full depth, or raise a CytomorphError. Called from several threads, and repeatedly.

        Without `colour` it may come as grey, where that is quicker.
        """

    def size(self, image: ImageRef) -> tuple[int, int]:
        """Give the width and the height of an image that can be read, without reading its pixels."""

    def pixel_size(self, image: ImageRef) -> float | None:
        """Give the millimetres in a pixel of such an image, if it has a real calibration."""


@runtime_checkable
class WindowSource(ImageSource, Protocol):
    """Images that take long to get whole, and of which less can be asked for."""

    def read_overview(self, image: ImageRef, reduction: int) -> Image | None:
        """Read the means of squares of 2 or 4 pixels a side, from the top left. None means: read the whole image."""

    def read_window(self, image: ImageRef, window: Crop) -> Image:
        """Read a part of an image at full size."""


class AnnotationStore(Protocol):
    """Where people's points come from, and where predictions go."""

    def read(self, images: Sequence[ImageRef], semilandmarks: Semilandmarks = None) -> Dataset:
        """Read the points that people placed, corrected or accepted on these images, in their order."""

    def writing(
        self, names: Sequence[str], *, keep_flagged: bool = False, several: bool = False
    ) -> AbstractContextManager[SavePrediction]:
        """Give a function that stores one image's predictions. Called from several threads, in any order.

        With `several`, specimens are numbered, and keep the numbers of those that lay in their places before.
        """


class ArtefactStore(Protocol):
    """Models and reports. A name is a path in a folder, and an attached file's name on Cytomine."""

    def check_writable(self, name: str) -> None:
        """Raise now, before the work, if writing `name` afterwards would be refused."""

    def read(self, name: str) -> bytes:
        """Read a model or a report, or raise a CytomorphError."""

    def write(self, name: str, content: bytes) -> None:
        """Store a model or a report."""


@dataclass(frozen=True)
class Workspace:
    """What every landmark job takes: images, annotations, a store for models and reports, and a progress bar.

    `resumed` holds what an interrupted run had predicted, on images that `images` no longer lists.
    """

    images: ImageSource
    annotations: AnnotationStore
    artefacts: ArtefactStore
    progress: Progress
    resumed: Mapping[ImageRef, Sequence[Prediction]] = field(default_factory=dict)

    def for_workers(self, scheduler: str | None) -> "Workspace":
        """Give a workspace from which this cluster, if any, can read the images, or raise a CytomorphError."""
        if scheduler:
            raise CytomorphError(NEEDS_FOLDER)
        return self

    def prefer_displayed(self, as_displayed: bool) -> None:
        """Say how a model's training images with a rotation tag were marked. A server's viewer leaves no choice."""


@dataclass(frozen=True)
class JobParts:
    """Gives each part a stretch of the progress bar. A note that several parts make is shown once."""

    workspace: Workspace
    _said: set[str] = field(default_factory=set)

    def between(self, start: float, end: float, label: str = "") -> Workspace:
        """Give the workspace of a part that fills the bar from `start` to `end`."""
        return replace(self.workspace, progress=PartOfProgress(self.workspace.progress, start, end, label, self._said))
