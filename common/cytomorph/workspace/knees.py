"""What the knee jobs need from the place where they run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

from cytomorph.dataset import ImageRef
from cytomorph.files.volumes import Scan
from cytomorph.knee.choices import Side
from cytomorph.knee.labels import NAMES
from cytomorph.knee.measuring.assessment import Assessment
from cytomorph.knee.nudges import Nudge
from cytomorph.knee.segmentation import Segmentation
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.progress import Progress
from cytomorph.workspace.protocols import ArtefactStore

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
    """`notes` give no reason for doubt. `recipe` is None after refining, which can change only `keep_doubtful`."""

    side: Side
    warnings: tuple[str, ...]
    n_nudges: int
    notes: tuple[str, ...] = ()
    recipe: SegmentationRecipe | None = None
    keep_doubtful: bool = False


class ScanSource(Protocol):
    def list(self) -> Sequence[ImageRef]:
        """List the scans to work on, in a stable order."""

    def read_scan(self, image: ImageRef) -> Scan:
        """Read one scan, or raise a CytomorphError that names it."""


class KneeStore(ScanSource, Protocol):
    """Scans, and the results that are kept beside each."""

    # Whether the surfaces follow what `with_edits` lays over them, as they follow nudges.
    edits_steer: bool = False

    def is_done(self, image: ImageRef) -> bool:
        """Whether the scan has a whole result, which segmenting should leave alone."""

    def is_current(self, image: ImageRef, recipe: SegmentationRecipe) -> bool:
        """Whether it is done and, as far as the store can tell, from the scan as it is now and by this recipe."""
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
class KneeWorkspace:
    knees: KneeStore
    artefacts: ArtefactStore
    progress: Progress
