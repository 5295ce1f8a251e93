"""A project as the workspace of the landmark jobs. Images and terms are chosen by id or name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomineError
from cytomorph.files.names import counted, some_of
from cytomorph.landmarks.prediction import Prediction
from cytomorph.report.home import QueuedImage, queue_page
from cytomorph.shapes.curves import find_curves, on_curves
from cytomorph.workspace.cytomine.annotations import ImageAnnotations, Publisher, to_cytomine
from cytomorph.workspace.cytomine.artefacts import LANDMARK_MODEL, AttachedFiles, read_card
from cytomorph.workspace.cytomine.images import CytomineImages, choose_images, working_on
from cytomorph.workspace.cytomine.points import CURVE_PREFIX, PointReader
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.status import record_attempt
from cytomorph.workspace.progress import Progress
from cytomorph.workspace.proofreading.marks import Mark, Slot
from cytomorph.workspace.proofreading.rules import SlotState, least_confident
from cytomorph.workspace.protocols import SavePrediction, Workspace

# The property that the viewer draws at each point.
LABEL_KEY = "landmark"
QUEUE_FILE = "proofreading.html"
NO_SPECIMEN = "No specimen was found."
COMPANY = "There is more than one specimen. Predict with the setting several to find them all."


class ShapePart(NamedTuple):
    """What one annotation holds of a specimen: a landmark, or all the points of a curve."""

    term_name: str
    indices: IntArray
    closed: bool = False


def parts_of(names: Sequence[str], project: Project) -> list[ShapePart]:
    """List the landmarks and the curves. A curve takes the term of its own name, unless a landmark could have that."""
    parts = [ShapePart(names[index], np.array([index])) for index in np.flatnonzero(~on_curves(names)).tolist()]
    for name, indices, closed in find_curves(names):
        is_prefixed = name in names or project.term_named(CURVE_PREFIX + name) is not None
        is_prefixed |= name.isdecimal() and project.term_named(name) is None
        parts.append(ShapePart(CURVE_PREFIX * is_prefixed + name, indices, closed))
    return parts


def part_mark(slot: Slot, part: ShapePart, points: FloatArray, height: int, **scores: float) -> Mark:
    """Give a specimen's landmark as a point, or its curve as a line."""
    places = points[[*part.indices, *part.indices[: part.closed]]]
    geometry = shapely.Point(places[0]) if len(places) == 1 else shapely.LineString(places)
    # The viewer centres a label on its point. A space is half as wide as a letter.
    label = "\N{NO-BREAK SPACE}" * min(4 + 2 * len(part.term_name), 100) + part.term_name
    rounded = {key: round(float(score), 4) for key, score in scores.items()}
    return Mark(slot, to_cytomine(geometry, height), rounded, {LABEL_KEY: label})


@dataclass(kw_only=True)
class CytomineLandmarks(PointReader):
    """A project as an `AnnotationStore`. After `writing`, `slot_states` holds what each predicted image now has.

    With `spares_busy`, an image that somebody is working on is left as it is.
    """

    files: AttachedFiles
    n_validated: int = 0
    spares_busy: bool = False
    flagged: set[ImageRef] = field(default_factory=set)
    n_absent: dict[ImageRef, int] = field(default_factory=dict)
    slot_states: dict[ImageRef, dict[Slot, SlotState]] = field(default_factory=dict)

    @cached_property
    def newest_model(self) -> int | None:
        """The id of the project's newest landmark model."""
        file = AttachedFiles(self.project).find(LANDMARK_MODEL)
        return file.id if file else None

    @contextmanager
    def writing(
        self, names: Sequence[str], *, keep_flagged: bool = False, several: bool = False
    ) -> Iterator[SavePrediction]:
        """Give a function that publishes one image's predictions under the proofreading rules."""
        project, terms, model = self.project, self._parts_by_term(names), self.newest_model
        project.show_our_layer(LABEL_KEY)

        def save(image: ImageRef, /, *made: Prediction) -> None:
            predictions = [one.unflagged() if keep_flagged else one for one in made]
            found = [prediction for prediction in predictions if prediction.found]
            absent = [part.term_name for one in found for part in terms.values() if one.absent[part.indices].any()]
            with working_on(project, image) as record:
                if self.spares_busy and ImageAnnotations(project, record).is_in_use():
                    return
            publisher.publish(image, _marks(found, terms, record["height"]), several=several)
            with working_on(project, image):
                gaps = f"no point for {some_of(absent)}: outside the frame, broken off or covered." if absent else ""
                gaps = f"{gaps} {COMPANY}".strip() if any(one.has_company for one in found) else gaps
                record_attempt(project, image, model, gaps if found else NO_SPECIMEN)
            self.n_absent[image] = len(absent)
            if not found:
                self.flagged.add(image)

        with Publisher(project, terms) as publisher:
            yield save
        self.slot_states = publisher.slot_states
        self._note_what_stayed()
        if self.files.is_on_job:
            doubts = filter(None, map(self._doubt, self.slot_states))
            newest = AttachedFiles(project).find(LANDMARK_MODEL)
            label_next = read_card(newest).label_next if newest else ()
            self.files.write(QUEUE_FILE, queue_page(project.record["name"], doubts, label_next))

    @property
    def headline(self) -> str:
        """What there is to proofread, in a line."""
        counts = [
            sum(bool(slot_state.prediction) for slot_state in held.values()) for held in self.slot_states.values()
        ]
        headline = f"{counted(sum(counts), 'point')} to proofread on {counted(sum(map(bool, counts)), 'image')}."
        headline += f" No specimen in {counted(len(self.flagged), 'image')}." if self.flagged else ""
        n_absent = sum(self.n_absent.values())
        return f"{headline} Flagged {counted(n_absent, 'landmark')} as not there." if n_absent else headline

    def _note_what_stayed(self) -> None:
        every = [slot_state for slot_states in self.slot_states.values() for slot_state in slot_states.values()]
        kept = sum(bool(slot_state.people) for slot_state in every)
        rejected = sum(slot_state.rejected and not slot_state.people for slot_state in every)
        if kept or rejected:
            self.progress.note(f"Points left as they were: {kept:,} by people, {rejected:,} rejected.")
        if self.n_validated:
            self.progress.note(f"Skipped {counted(self.n_validated, 'validated image')}.")

    def _parts_by_term(self, names: Sequence[str]) -> dict[int, ShapePart]:
        parts = {part.term_name: part for part in parts_of(names, self.project)}
        ids = {name: self.project.term_named(name) for name in parts}
        if missing := [name for name, id in ids.items() if id is None]:
            raise CytomineError(
                f"The model's landmark {some_of(missing)} has no term of that name in the ontology of {self.project}. "
                "Add the term, or train again if it was renamed."
            )
        return {id: parts[name] for name, id in ids.items() if id is not None}

    def _doubt(self, image: ImageRef) -> QueuedImage | None:
        project, slot_states = self.project, self.slot_states[image]
        if waiting := least_confident(slot_states):
            link = project.viewer_link(int(image.key), waiting.annotation, for_review=True)
            return QueuedImage(
                image.name, link, project.terms[waiting.term]["name"], waiting.confidence, waiting.n_waiting
            )
        is_open = image in self.flagged and not any(slot_state.people for slot_state in slot_states.values())
        return QueuedImage(image.name, project.viewer_link(int(image.key))) if is_open else None


def _marks(predictions: Sequence[Prediction], terms: dict[int, ShapePart], height: int) -> list[Mark]:
    """Give the annotations to upload. A line with a gap would pass for a whole curve, so it is left out."""
    return [
        part_mark(
            Slot(term, specimen=number),
            part,
            one.points,
            height,
            confidence=float(one.confidence[part.indices].mean()),
            radius=float(one.radius[part.indices].mean()),
        )
        for number, one in enumerate(predictions, start=1)
        for term, part in terms.items()
        if not one.absent[part.indices].any()
    ]


def training_workspace(
    files: AttachedFiles, progress: Progress, images: Sequence[int | str] = (), terms: Sequence[int | str] = ()
) -> Workspace:
    """Open a project's chosen images and terms, to learn from or to test on."""
    project = files.project
    source = CytomineImages(project, choose_images(project, images))
    return Workspace(source, CytomineLandmarks(project, progress, terms, files=files), files, progress)


def predicting_workspace(
    files: AttachedFiles, progress: Progress, images: Sequence[int | str] = (), *, spares_busy: bool = False
) -> tuple[Workspace, CytomineLandmarks]:
    """Leave out validated images. The store comes too, as it can say afterwards what became of the predictions."""
    project = files.project
    project.require_writable()
    chosen = choose_images(project, images)
    unfinished = [image for image in chosen if not project.images[int(image.key)].get("reviewed")]
    store = CytomineLandmarks(
        project, progress, files=files, n_validated=len(chosen) - len(unfinished), spares_busy=spares_busy
    )
    return Workspace(CytomineImages(project, unfinished, cache_bytes=0), store, files, progress), store
