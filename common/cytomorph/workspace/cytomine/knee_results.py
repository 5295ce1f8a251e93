"""A knee's result on a stack: its outlines and nudges as annotations, its files, and a record that it is whole.

Terms are given by label value.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from pydantic import BaseModel

from cytomorph.arrays import ByteArray
from cytomorph.dataset import Origin
from cytomorph.errors import CytomineError
from cytomorph.knee.labels import CARTILAGE_OF, NAMES
from cytomorph.knee.nudges import Nudge
from cytomorph.surfaces.outlines import fill_outline, trace_outline
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.cytomine.annotations import from_cytomine, to_cytomine
from cytomorph.workspace.cytomine.connection import Json
from cytomorph.workspace.cytomine.metadata import Metadata, has_checksum, record_among, shorten
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.knees import OPTIONAL_FILES
from cytomorph.workspace.proofreading.marks import Annotation, Mark, Slot, digest, fingerprint
from cytomorph.workspace.proofreading.rules import SlotState

NUDGE_NAMES = {label: f"nudge {name}" for label, name in NAMES.items()}
_DRAWN = (Origin.PLACED, Origin.CORRECTED)

VERDICT_KEY = "knee"
RECORD_KEY = "@cytomorph.knee"
FORMAT_VERSION = 1
FLAGGED = "FLAGGED"
UNFOLLOWED_NUDGES = "It was validated before its last nudges were followed. Unvalidate it and refine, or delete them."
TABLE_FILE, CHANGES_FILE, COHORT_FILE = "knee-measurements.csv", "knee-change.csv", "knee-cohort.csv"


def outline_marks(labels: ByteArray, slices: Sequence[int], terms: Mapping[int, int]) -> list[Mark]:
    """Make one annotation of each structure on each slice, however many pieces it has there."""
    return [
        Mark(Slot(term, slice_id), to_cytomine(outline, len(plane)))
        for slice_id, plane in zip(slices, labels, strict=True)
        for label, term in terms.items()
        if not (outline := trace_outline(plane == label)).is_empty
    ]


def lay_outlines(
    labels: ByteArray, slot_states: Mapping[Slot, SlotState], slices: Sequence[int], terms: Mapping[int, int]
) -> ByteArray:
    """Give `labels` with each slot of `slot_states` as it stands, in place of that structure on that slice.

    Where two overlap, what a person drew wins, and then cartilage over bone.
    """
    labels = labels.copy()
    for slice_id, plane in zip(slices, labels, strict=True):
        layers = []
        for label in (*CARTILAGE_OF, *CARTILAGE_OF.values()):
            if label in terms and (slot_state := slot_states.get(Slot(terms[label], slice_id))):
                plane[plane == label] = 0
                layers += [
                    (label, one) for one in ([slot_state.prediction] if slot_state.prediction else slot_state.verdicts)
                ]
        for label, finding in sorted(layers, key=lambda layer: layer[1].origin in _DRAWN):
            plane[fill_outline(from_cytomine(finding.annotation.geometry, len(plane)), plane.shape)] = label
    return labels


class Stroke(NamedTuple):
    """An annotation with a nudge term. `id` is its original's, if it is a reviewed copy."""

    id: int
    surface: int
    annotation: Annotation

    def nudges(self, slices: Sequence[int], grid: Volume) -> Iterator[Nudge]:
        """Give a nudge for each of its parts. A closed shape counts as the line around it."""
        shape = from_cytomine(self.annotation.geometry, grid.values.shape[1])
        lines = shapely.get_parts(shape.boundary if shapely.get_dimensions(shape) == 2 else shape)
        plane = slices.index(self.annotation.slice)
        name = f"{NUDGE_NAMES[self.surface]}, annotation {self.id}"
        for part, line in enumerate(lines, start=1):
            x, y = shapely.get_coordinates(line).T
            points = grid.to_points(np.column_stack([np.full_like(x, plane), y, x]))
            yield Nudge(name if len(lines) == 1 else f"{name}, part {part}", self.surface, points)


@dataclass(frozen=True)
class StackCorrections:
    """What people have done to a stack. Each digest changes when one of its kind is drawn, moved or deleted."""

    slot_states: Mapping[Slot, SlotState]
    terms: Mapping[int, int]
    nudge_terms: Mapping[int, int]

    @property
    def strokes(self) -> list[Stroke]:
        """The strokes, in the order in which they were drawn. A reviewed copy stands for its original."""
        surfaces = {term: label for label, term in self.nudge_terms.items()}
        drawn = [
            (slot.term, one.annotation) for slot, slot_state in self.slot_states.items() for one in slot_state.people
        ]
        copied = {annotation.copy_of for _, annotation in drawn}
        strokes = [
            Stroke(annotation.copy_of or annotation.id, surfaces[term], annotation)
            for term, annotation in drawn
            if term in surfaces and annotation.id not in copied
        ]
        return sorted(strokes, key=lambda stroke: (stroke.id, stroke.surface))

    @property
    def decided(self) -> dict[Slot, SlotState]:
        """The outlines that no job may replace any more."""
        return {
            slot: slot_state
            for slot, slot_state in self.slot_states.items()
            if slot.term in self.terms.values() and (slot_state.people or slot_state.rejected)
        }

    @property
    def edits(self) -> dict[Slot, list[str]]:
        """The fingerprints of the outlines that were drawn, reshaped or deleted, and not merely approved."""
        return {
            slot: sorted(fingerprint(one.annotation.geometry) for one in slot_state.verdicts)
            for slot, slot_state in self.decided.items()
            if not slot_state.people or any(one.origin in _DRAWN for one in slot_state.verdicts)
        }

    @property
    def nudge_digest(self) -> str:
        """A digest of the strokes."""
        return digest([(one.id, one.surface, fingerprint(one.annotation.geometry)) for one in self.strokes])

    @property
    def edit_digest(self) -> str:
        """A digest of the edited outlines, or "" if there are none."""
        return digest(sorted((*slot, shapes) for slot, shapes in edits.items())) if (edits := self.edits) else ""


def knee_terms(project: Project, names: Mapping[int, str]) -> dict[int, int]:
    """Give the ids of those terms that exist."""
    return {label: term for label, name in names.items() if (term := project.term_named(name)) is not None}


class ResultRecord(BaseModel):
    """The property that marks a stack's result as whole, and says which corrections it follows.

    Attributes
    ----------
    job
        The legacy job in whose layer the outlines lie.
    nudges
        A digest of the nudges that the result follows. It is empty while the result is being replaced.
    edits
        A digest of the edited outlines that its files show, if there are any.
    """

    format: int = FORMAT_VERSION
    job: int | None
    nudges: str
    edits: str = ""

    @classmethod
    def among(cls, properties: Sequence[Json]) -> "ResultRecord | None":
        """Find it among a stack's properties."""
        record = record_among(properties, RECORD_KEY, cls)
        if record and record.format > FORMAT_VERSION:
            raise CytomineError("it was segmented by a newer Cytomorph. Upgrade to work on it.")
        return record

    def is_whole(self, project: Project) -> bool:
        """Tell whether the result stands.

        An interrupted replacement is not a result, nor are the outlines of a legacy job that failed or was wiped.
        """
        return bool(self.nudges) and (self.job is None or self.job in project.successful_jobs)

    def is_outdated(self, project: Project, corrections: StackCorrections, *, is_validated: bool) -> bool:
        """Tell whether it needs refining. A validated knee's outlines stay, so only its files can fall behind."""
        if self.edits != corrections.edit_digest:
            return True
        return not is_validated and (self.nudges != corrections.nudge_digest or not self.is_whole(project))


class KneeFiles:
    """What hangs on a segmented stack: the result's files, a line that sums it up, and its record."""

    def __init__(self, project: Project, image: Json) -> None:
        self._metadata = Metadata(project.connection, image)

    def record(self) -> ResultRecord | None:
        """Give the record of the newest result."""
        return ResultRecord.among(self._metadata.properties())

    def read(self, name: str) -> bytes | None:
        """Download our newest file of this name.

        Where files have no key, those of version 0.1.0 are known by their name alone.
        """
        files = self._metadata.files(name)
        ours = [file for file in files if has_checksum(file)] or [file for file in files if "key" not in file]
        return self._metadata.download(ours[-1]) if ours else None

    def begin(self) -> None:
        """Show that outlines and files may disagree, until `finish`."""
        self._metadata.set_property(VERDICT_KEY, "Unfinished. If no job is running, run the last one again.")
        if record := self.record():
            self._metadata.set_record(RECORD_KEY, record.model_copy(update={"nudges": ""}))

    def finish(self, files: Mapping[str, bytes], verdict: str, record: ResultRecord) -> None:
        """Attach a result's files, and mark it as whole.

        Earlier versions of the files go: a state is megabytes, and the nudges that made it are annotations.
        """
        self._metadata.replace_files(files, outdated=OPTIONAL_FILES)
        self._metadata.set_property(VERDICT_KEY, shorten(verdict))
        self._metadata.set_record(RECORD_KEY, record)
