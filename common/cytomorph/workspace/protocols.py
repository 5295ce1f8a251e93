"""The four things that a job needs from the place where it runs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from cytomorph.arrays import FloatArray, Image
from cytomorph.errors import CytomorphError
from cytomorph.landmarks.prediction import Prediction


class WorkspaceLostError(CytomorphError):
    """The whole workspace is out of reach, so the job ends instead of leaving out one image after another."""


@dataclass(frozen=True)
class ImageRef:
    """One image: `key` is unique in its workspace, and `name` is what people call it."""

    key: str
    name: str


@dataclass(frozen=True)
class Annotations:
    """The points that people placed, corrected or accepted.

    Attributes
    ----------
    source
        What to call their origin in a message: a file or a project.
    names
        The landmarks, in order.
    points
        For each annotated image, (n_landmarks, 2) pixel positions, y down. NaN marks a missing point.
    notes
        What the user should know about how they were read. They go into the training summary.
    """

    source: str
    names: tuple[str, ...]
    points: dict[ImageRef, FloatArray]
    notes: list[str] = field(default_factory=list)


SavePrediction = Callable[[ImageRef, Prediction], None]


class ImageSource(Protocol):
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


class AnnotationStore(Protocol):
    def read(self, images: Sequence[ImageRef]) -> Annotations:
        """Read people's points on these images."""

    def writing(self, names: Sequence[str], *, keep_flagged: bool = False) -> AbstractContextManager[SavePrediction]:
        """Give a function that stores one image's prediction. Called from several threads, in any order."""


class ArtefactStore(Protocol):
    """Models and reports. A name is a path in a folder, and an attached file's name on Cytomine."""

    def check_writable(self, name: str) -> None:
        """Raise now, before the work, if writing `name` afterwards would be refused."""

    def read(self, name: str) -> bytes: ...

    def write(self, name: str, content: bytes) -> None: ...


class Progress(Protocol):
    def update(self, step: str, fraction: float) -> None:
        """Say what the job is doing, and how much of the whole job is done."""

    def note(self, message: str) -> None:
        """Tell the user something that should outlast the progress bar."""


@dataclass(frozen=True)
class Workspace:
    """`resumed` holds what an interrupted run had predicted, on images that `images` no longer lists."""

    images: ImageSource
    annotations: AnnotationStore
    artefacts: ArtefactStore
    progress: Progress
    resumed: Mapping[ImageRef, Prediction] = field(default_factory=dict)
