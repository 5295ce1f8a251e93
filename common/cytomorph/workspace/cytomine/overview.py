"""How far each image of a project has come."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError, RefusedError, UnavailableError
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.annotations import ImageAnnotations, annotation_rows
from cytomorph.workspace.cytomine.connection import CONCURRENCY, Json
from cytomorph.workspace.cytomine.images import image_ref, is_stack
from cytomorph.workspace.cytomine.metadata import Metadata, record_among
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.status import ATTEMPT_KEY, Attempt
from cytomorph.workspace.proofreading.marks import Slot, digest, fingerprint
from cytomorph.workspace.proofreading.publishing import read_slots
from cytomorph.workspace.proofreading.rules import SlotState, Waiting, is_ambiguous, least_confident

# A project's history misses some edits, such as a new term on current servers. So after this many seconds, all of its
# annotations are listed anyway.
TRUST_IN_HISTORY = 60


@dataclass(frozen=True)
class KneeState:
    """How a stack's segmentation stands."""

    verdict: str
    is_outdated: bool
    follows_nudges: bool


@dataclass(frozen=True)
class ImageState:
    """How far one image has come.

    Attributes
    ----------
    verdicts
        A digest of what people have placed, corrected, accepted or rejected, or "" if nothing.
    is_labelled
        It has something to learn from.
    is_touched
        A person has done something about one of its predictions.
    marked_twice
        The term and the annotation of a landmark that one person has placed in two places.
    knee
        Its segmentation, if it has one.
    """

    image: ImageRef
    is_stack: bool
    is_validated: bool
    is_in_review: bool
    attempt: Attempt | None
    waiting: Waiting | None = None
    verdicts: str = ""
    is_labelled: bool = False
    is_touched: bool = False
    marked_twice: tuple[int, int] | None = None
    knee: KneeState | None = None

    @property
    def id(self) -> int:
        """The image's id."""
        return int(self.image.key)


class Overview:
    """Looks at a project again and again, and reads only the images that have changed."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, ImageState]] = {}
        self._annotations: dict[int, str] = {}
        self._last_command: object = None
        self._listed_at = -float("inf")

    def forget(self) -> None:
        """Call this after a job, which changes more than annotations."""
        self._known.clear()

    def read_states(self, project: Project) -> list[ImageState]:
        """Give each image's state."""
        self._list_annotations(project)

        def state_of(listed: Json) -> tuple[object, ImageState]:
            review = listed.get("reviewStart"), listed.get("reviewed")
            stamp = image_ref(listed), self._annotations.get(listed["id"]), review
            known_stamp, state = self._known.get(listed["id"], (None, None))
            if state and known_stamp == stamp and not state.is_in_review:
                return stamp, state
            record = project.whole_record(listed)
            if state and known_stamp == stamp and record.get("inReview"):
                return stamp, state
            return stamp, _read_state(project, record)

        listed = sorted(project.listed_images, key=lambda image: image["id"])
        self._known = {state.id: (stamp, state) for stamp, state in map_in_threads(state_of, listed, CONCURRENCY)}
        return [state for _, state in self._known.values()]

    def _list_annotations(self, project: Project) -> None:
        try:
            command = project.connection.get(f"project/{project.id}/commandhistory.json", max=1)
        except RefusedError:
            command = None
        if command is not None and command == self._last_command and monotonic() < self._listed_at + TRUST_IN_HISTORY:
            return
        rows = defaultdict(list)
        for row in annotation_rows(project):
            rows[row["image"]].append(
                (row["id"], row["location"], sorted(row.get("term") or ()), row.get("nbComments"))
            )
        self._annotations = {image: digest(sorted(described)) for image, described in rows.items()}
        self._last_command, self._listed_at = command, monotonic()


def _read_state(project: Project, record: Json) -> ImageState:
    properties = Metadata(project.connection, record).properties()
    known = (image_ref(record), is_stack(record), bool(record.get("reviewed")), bool(record.get("inReview")))
    try:
        slot_states = read_slots(ImageAnnotations(project, record, per_slice=is_stack(record)))
        knee = _knee_state(project, record, properties, slot_states) if is_stack(record) else None
    except UnavailableError:
        raise
    except CytomorphError as error:
        return ImageState(*known, Attempt(problem=str(error)), is_touched=True)
    verdicts = sorted(
        (slot.term, slot.slice or 0, sorted(fingerprint(one.annotation.geometry) for one in slot_state.verdicts))
        for slot, slot_state in slot_states.items()
        if slot_state.people or (slot_state.rejected and knee)
    )
    twice = [(slot.term, one.verdicts[-1].annotation.id) for slot, one in slot_states.items() if is_ambiguous(one)]
    return ImageState(
        *known,
        record_among(properties, ATTEMPT_KEY, Attempt),
        least_confident(slot_states),
        digest(verdicts) if verdicts else "",
        is_labelled=any(slot_state.people for slot_state in slot_states.values()),
        is_touched=any(slot_state.is_touched for slot_state in slot_states.values()),
        marked_twice=None if is_stack(record) else min(twice, default=None),
        knee=knee,
    )


def _knee_state(
    project: Project, record: Json, properties: list[Json], slot_states: Mapping[Slot, SlotState]
) -> KneeState | None:
    # These take long to import, and most projects hold no knees.
    from cytomorph.knee.labels import NAMES
    from cytomorph.workspace.cytomine.knee_results import (
        NUDGE_NAMES,
        VERDICT_KEY,
        ResultRecord,
        StackCorrections,
        knee_terms,
    )

    if (result := ResultRecord.among(properties)) is None:
        return None
    corrections = StackCorrections(slot_states, knee_terms(project, NAMES), knee_terms(project, NUDGE_NAMES))
    return KneeState(
        next((row["value"] for row in properties if row["key"] == VERDICT_KEY), ""),
        result.is_outdated(project, corrections, is_validated=bool(record.get("reviewed"))),
        result.nudges == corrections.nudge_digest,
    )
