"""What the knee jobs need from the place where they run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from cytomorph.files.volumes import Scan
from cytomorph.knee.nudges import Nudge
from cytomorph.knee.segmentation import Side
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.protocols import ArtefactStore, ImageRef, Progress

LABELS_FILE = "labels.nii.gz"
STATE_FILE = "state.cytomorph"
THICKNESS_FILE = "thickness.nii.gz"
MEASUREMENTS_FILE = "measurements.csv"
REPORT_FILE = "report.html"
# A knee that could not be measured has none of these.
OPTIONAL_FILES = (MEASUREMENTS_FILE, THICKNESS_FILE)


@dataclass(frozen=True)
class KneeSummary:
    side: Side
    warnings: tuple[str, ...]
    n_nudges: int


class ScanSource(Protocol):
    def list(self) -> Sequence[ImageRef]:
        """List the scans to work on, in a stable order."""

    def read_scan(self, image: ImageRef) -> Scan:
        """Read one scan, or raise a CytomorphError that names it."""


class KneeStore(ScanSource, Protocol):
    """Scans, and the results that are kept beside each."""

    def is_done(self, image: ImageRef) -> bool:
        """Whether the scan has a whole result, which segmenting should leave alone."""

    def read_file(self, image: ImageRef, name: str) -> bytes:
        """Read one of the files that `save` stored."""

    def read_nudges(self, image: ImageRef) -> Sequence[Nudge]:
        """Give all the nudges that should hold now. Earlier ones that are not among them are withdrawn."""

    def with_edits(self, image: ImageRef, labels: Volume) -> Volume:
        """Lay what people drew by hand over a solved label map. Gives `labels` itself if there is nothing."""
        return labels

    def save(self, image: ImageRef, labels: Volume, files: Mapping[str, bytes], summary: KneeSummary) -> None:
        """Store a label map on the scan's grid, and the result's files by name. The state comes last."""


class LabelledScans(ScanSource, Protocol):
    """Training examples."""

    def read_labels(self, image: ImageRef) -> Volume:
        """Read the scan's label map, with the values of `knee.labels`."""


@dataclass(frozen=True)
class KneeWorkspace:
    knees: KneeStore
    artefacts: ArtefactStore
    progress: Progress
