"""What the knee jobs need from the place where they run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Generic, Protocol, Self, TypeVar

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError
from cytomorph.files.volumes import Scan
from cytomorph.knee.choices import Side
from cytomorph.knee.labels import NAMES
from cytomorph.knee.measuring.assessment import Assessment, KneeMap
from cytomorph.knee.nudges import Nudge
from cytomorph.knee.segmentation import Segmentation
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.progress import Progress
from cytomorph.workspace.protocols import NEEDS_FOLDER, ArtefactStore

LABELS_FILE = "labels.nii.gz"
STATE_FILE = "state.cytomorph"
THICKNESS_FILE = "thickness.nii.gz"
MEASUREMENTS_FILE = "measurements.csv"
REPORT_FILE = "report.html"
MESH_FILES = {value: [name.replace(" ", "-") + end for end in (".vtk", ".ply")] for value, name in NAMES.items()}
CHANGE_FILE, CHANGE_REPORT_FILE = "change.csv", "change.html"
# A knee that could not be measured has none of these, and only a later visit has a change.
OPTIONAL_FILES = (MEASUREMENTS_FILE, THICKNESS_FILE, CHANGE_FILE, CHANGE_REPORT_FILE)
# Folders also keep people's corrections, and under the prefix whatever of theirs had to make way.
NUDGES_FILE, EDITS_FILE, KEPT_PREFIX = "applied-nudges.csv", "hand-edits.nii.gz", "earlier-"
RESULT_FILES = (LABELS_FILE, STATE_FILE, REPORT_FILE, EDITS_FILE, *OPTIONAL_FILES, *chain(*MESH_FILES.values()))


@dataclass(frozen=True)
class SegmentationRecipe:
    """All but the scan and people's corrections that decides a result.

    Attributes
    ----------
    model
        The checksum of its file.
    max_thickness
        In nodes.
    """

    model: int
    costs: str
    side: str
    max_thickness: int
    keep_doubtful: bool


@dataclass(frozen=True)
class KneeSummary:
    """A stored result in brief.

    `notes` give no reason for doubt. `recipe` is None after refining, which can change only `keep_doubtful`.
    """

    side: Side
    warnings: tuple[str, ...]
    n_nudges: int
    notes: tuple[str, ...] = ()
    recipe: SegmentationRecipe | None = None
    keep_doubtful: bool = False


class KneeSource(Protocol):
    """The knees that a job works on."""

    # Whether a copy in another process can do the work, because all that it reads and writes is on disk.
    is_portable: bool = False

    def list(self) -> Sequence[ImageRef]:
        """List them, in a stable order."""

    def for_cluster(self) -> Self:
        """Give the same knees as other machines can reach them, or raise a CytomorphError."""
        raise CytomorphError(NEEDS_FOLDER)


class ScanSource(KneeSource, Protocol):
    """Scans."""

    def read_scan(self, image: ImageRef) -> Scan:
        """Read one scan, or raise a CytomorphError that names it."""


class KneeStore(ScanSource, Protocol):
    """Scans, and the results that are kept beside each."""

    # Whether the surfaces follow what `with_edits` lays over them, as they follow nudges.
    edits_steer: bool = False

    def is_done(self, image: ImageRef) -> bool:
        """Tell whether the scan has a whole result, which segmenting should leave alone."""

    def is_current(self, image: ImageRef, recipe: SegmentationRecipe) -> bool:
        """Tell whether it is done and, as far as the store can tell, from the scan as it is now and by this recipe."""
        return self.is_done(image)

    def visits_of(self, image: ImageRef) -> Sequence["Visit"]:
        """Find all visits of the knee that this result was tracked with, in time order. Empty if they are not known."""
        return ()

    def read_file(self, image: ImageRef, name: str) -> bytes:
        """Read one of the files that `save` stored."""

    def read_nudges(self, image: ImageRef) -> Sequence[Nudge]:
        """Give all the nudges that should hold now. Earlier ones that are not among them are withdrawn."""

    def with_edits(self, image: ImageRef, labels: Volume) -> Volume:
        """Lay what people drew by hand over a solved label map. Gives `labels` itself if there is nothing."""
        return labels

    def show_outlines(self, image: ImageRef, labels: Volume) -> None:
        """Show the label map that the next `save` will get, if that can be done before the knee is measured."""
        return

    def preview(self, image: ImageRef, knee: Segmentation, assessed: Assessment) -> None:
        """Take note of the measurements as soon as they are known, before the files are made."""
        return

    def save(self, image: ImageRef, labels: Volume, files: Mapping[str, bytes], summary: KneeSummary) -> None:
        """Store a label map on the scan's grid, and the result's files by name. The state comes last."""

    def remarks(self, image: ImageRef) -> Sequence[str]:
        """Give what the user should know about the last `save`."""
        return ()


@dataclass(frozen=True)
class Visit:
    """One scan of a knee, and where its result is kept. `name` tells it from the knee's other visits."""

    store: KneeStore
    image: ImageRef
    name: str = ""


class LabelledScans(ScanSource, Protocol):
    """Training examples."""

    def read_labels(self, image: ImageRef) -> Volume:
        """Read the scan's label map, with the values of `knee.labels`."""


@dataclass(frozen=True)
class KnownLabels:
    """A label map. Of a result, it has all that the segmenter found out, so that no doubt is hidden.

    Attributes
    ----------
    stated_side
        None where the anatomy is to tell it.
    """

    knee: KneeMap
    stated_side: str | None
    notes: tuple[str, ...]

    def side(self, assessed: Assessment) -> str:
        """Give the stated side, or else that of the anatomy."""
        return self.stated_side or (assessed.knee.side if assessed.knee else "unknown")


class LabelMapSource(KneeSource, Protocol):
    """Label maps without their scans. A map's key says where it is, for messages."""

    def read_labels(self, image: ImageRef) -> Scan:
        """Read a map in the values of `knee.labels`, with notes on how its own were read."""

    def read_known(self, image: ImageRef) -> KnownLabels:
        """Read a map with what else is known of its knee."""


@dataclass(frozen=True)
class MapVisit:
    """A visit that comes as a label map, and so is only measured. `save` stores its files by name."""

    labels: KnownLabels
    image: ImageRef
    name: str
    save: Callable[[Mapping[str, bytes]], None]


class VisitSource(KneeSource, Protocol):
    """Knees that have several visits each."""

    @property
    def most_visits(self) -> int:
        """The number of visits of the knee that has most."""

    def visits(self, knee: ImageRef, n_jobs: int) -> Sequence[Visit] | Sequence[MapVisit]:
        """Give a knee's visits in time order, or raise a CytomorphError."""


Knees = TypeVar("Knees", bound=KneeSource, covariant=True)


@dataclass(frozen=True)
class KneeWorkspace(Generic[Knees]):
    """What every knee job takes: its knees, a store for models and tables, and where to show its progress."""

    knees: Knees
    artefacts: ArtefactStore
    progress: Progress

    def for_workers(self, scheduler: str | None) -> "KneeWorkspace[Knees]":
        """Give a workspace whose knees this cluster, if any, can reach, or raise a CytomorphError."""
        return replace(self, knees=self.knees.for_cluster()) if scheduler else self
