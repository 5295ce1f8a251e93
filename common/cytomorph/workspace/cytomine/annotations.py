"""The annotations of an image as the proofreading rules want them, and predictions published under those rules.

Our positions have y down and the first pixel's centre at 0, 0. Cytomine's have y up and the corner at 0, 0.
"""

import itertools
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from http import HTTPStatus
from typing import Self

import numpy as np
import shapely

from cytomorph.dataset import ImageRef
from cytomorph.errors import RefusedError, UnavailableError
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.connection import CONCURRENCY, PAGE_SIZE, Json, unless_missing
from cytomorph.workspace.cytomine.generations import SHORT_TEXT
from cytomorph.workspace.cytomine.images import working_on
from cytomorph.workspace.cytomine.metadata import Metadata
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.proofreading import ledger
from cytomorph.workspace.proofreading.ledger import Author, Fact, LedgerEntry, Stamp
from cytomorph.workspace.proofreading.marks import Annotation, Mark, Slot, as_text
from cytomorph.workspace.proofreading.publishing import Publication, read_slots
from cytomorph.workspace.proofreading.rules import SlotState
from cytomorph.workspace.proofreading.survey import Activity

# Undoes the rounding error of the trip, so that imported points train the very model that their file would.
DECIMALS = 6

# The web UI hides keys that start with @.
LEDGER_KEY = "@cytomorph.ledger"
BATCH_SIZE = 50
# Then annotations go one by one, because current servers do not say why they refuse part of a batch.
BATCH_ATTEMPTS = 3
# The stretch of history, in milliseconds around a ledger entry, in which the writes that it announces fall.
HISTORY_BEFORE, HISTORY_AFTER = 2_000, 1_800_000
# Servers thin outlines that have more vertices than this.
MAX_VERTICES = 1_000_000

# A write that got no answer is given as long to arrive as the pause after this many failures.
GRACE = 5


def to_cytomine(geometry: shapely.Geometry, height: int) -> shapely.Geometry:
    """Take a shape from our pixels to Cytomine's coordinates."""
    return shapely.transform(geometry, lambda xy: xy * (1, -1) + (0.5, height - 0.5))


def from_cytomine(geometry: shapely.Geometry, height: int) -> shapely.Geometry:
    """Take a shape from Cytomine's coordinates to our pixels."""
    return shapely.transform(geometry, lambda xy: np.round(xy * (1, -1) + (-0.5, height - 0.5), DECIMALS))


class ImageAnnotations:
    """An `ImageStore` on Cytomine.

    With `per_slice`, each slice of a stack has slots of its own. With `exact`, uploads are not rounded as predictions
    must be.
    """

    def __init__(self, project: Project, image: Json, *, per_slice: bool = False, exact: bool = False) -> None:
        self._project = project
        self._connection = project.connection
        self._image = image
        self._metadata = Metadata(project.connection, image)
        self._per_slice = per_slice
        self._exact = exact
        self._failures = 0
        # A write that got no answer may still be saved later.
        self.has_unanswered_writes = False

    @property
    def author(self) -> Author:
        """The account that we write as."""
        user = self._connection.user
        return Author(user["id"], user["job"] if user["algo"] else None)

    @property
    def validation_time(self) -> int | None:
        """When a reviewer validated the image, as known when the job began."""
        return int(self._image["reviewStop"]) if self._image.get("reviewed") else None

    def is_validated(self) -> bool:
        """Ask afresh whether a reviewer has validated the image."""
        return bool(self._connection.get(f"imageinstance/{self._image['id']}.json").get("reviewed"))

    def is_in_use(self) -> bool:
        """Ask afresh whether a person has begun to proofread the image, or has it open with annotations on it."""
        path, slot_states = f"imageinstance/{self._image['id']}", read_slots(self).values()
        if self._connection.get(f"{path}.json").get("inReview") or any(one.is_touched for one in slot_states):
            return True
        is_annotated = any(slot_state.people or slot_state.predictions for slot_state in slot_states)
        return is_annotated and self._project.is_on_screen(self._image["id"])

    def annotations(self) -> list[Annotation]:
        """List every annotation, reviewed copies included."""
        return [self._parse(row) for row in annotation_rows(self._project, image=self._image["id"])]

    def annotation(self, id: int) -> Annotation | None:
        """Read one annotation afresh, or give None if it is gone."""
        row = self._connection.find(f"annotation/{id}.json")
        return self._parse(row) if row and not row.get("deleted") else None

    def entries(self) -> list[LedgerEntry]:
        """Read the ledger from the image's properties."""
        return [ledger.decode(row["value"], int(row["created"])) for row in self._metadata.properties(LEDGER_KEY)]

    def activity(self, stamp: Stamp) -> Activity | None:
        """Look up in the project's history what an entry's author did just after writing it."""
        try:
            commands = list(_annotation_commands(self._history(stamp)))
        except RefusedError:
            return None
        activity = Activity([], [])
        for command, row in commands:
            if row["image"] == self._image["id"]:
                # Legacy servers delete by editing a flag.
                if command.endswith("DeleteCommand") or row.get("deleted"):
                    activity.deleted.append(self._parse(row))
                elif command.endswith("AddCommand"):
                    activity.created.append(self._parse(row))
        return activity

    def job_counts(self, job: int) -> bool:
        """Tell whether a legacy job's predictions stand."""
        return job == self.author.job or job in self._project.successful_jobs

    def may_delete(self, annotation: Annotation) -> bool:
        """Tell whether the server lets us delete an annotation."""
        if annotation.by_job or self.author.job is not None:
            return annotation.user == self.author.user
        return self._project.may_edit(annotation.user)

    def record(self, facts: Sequence[Fact]) -> None:
        """Add to the ledger, or raise."""
        if facts and not self._project.may_edit(self._image.get("user")):
            raise self._project.needs_manager(
                "Recording predictions on somebody else's image in this restricted project"
            )
        limit = self._connection.traits.longest_property
        self._metadata.add_properties(LEDGER_KEY, list(ledger.encode(self.author, facts, limit)))

    def create(self, marks: Sequence[Mark]) -> bool:
        """Upload in batches, once. False means that any part may or may not have been saved."""
        bodies = [self._body(mark) for mark in marks]
        batches = [bodies[start : start + BATCH_SIZE] for start in range(0, len(bodies), BATCH_SIZE)]
        try:
            for body in batches if self._failures < BATCH_ATTEMPTS else bodies:
                with self._project.turn_to_write():
                    self._connection.call("POST", "annotation.json", json=body)
                self._failures = 0
        except UnavailableError as error:
            self._wait_or_give_up(error)
            return False
        return True

    def delete(self, annotation: Annotation) -> Annotation | None:
        """Delete, once, and give the annotation as it was at that moment, if that is known."""
        path = f"annotation/{annotation.id}.json"
        try:
            with self._project.turn_to_write() as has_waited:
                if has_waited and not annotation.is_still(self._parse(self._connection.call("GET", path))):
                    return None
                reply = self._connection.call("DELETE", path)
        except UnavailableError as error:
            self._wait_or_give_up(error)
            return None
        except RefusedError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        self._failures = 0
        return self._parse(reply["annotation"]) if "location" in (reply.get("annotation") or {}) else None

    def complete(self, uploads: Sequence[tuple[Annotation, Mark]]) -> None:
        """Add the properties that servers before 3.2 drop from an upload. The last upload tells whether they did."""
        if not self._connection.traits.may_drop_properties:
            return

        def missing(annotation: Annotation, mark: Mark) -> tuple[Metadata, dict[str, str]]:
            kind = "AlgoAnnotation" if annotation.by_job else "UserAnnotation"
            place = Metadata(self._connection, {"class": f"be.cytomine.ontology.{kind}", "id": annotation.id})
            present = {row["key"] for row in place.properties()}
            return place, {key: text for key, text in _properties_of(mark).items() if key not in present}

        # The last upload is completed last, so that a run which breaks off here is noticed by the next.
        # A person or another worker may have deleted any of them since.
        with unless_missing():
            if not (uploads and _properties_of(uploads[-1][1]) and missing(*uploads[-1])[1]):
                return
        for upload in uploads:
            with unless_missing():
                place, texts = missing(*upload)
                for key, text in texts.items():
                    place.add_properties(key, [text[:SHORT_TEXT]])

    def _history(self, stamp: Stamp) -> Iterator[Json]:
        path = f"project/{self._project.id}/commandhistory.json"
        query = {
            "user": stamp.author.user,
            "startDate": stamp.time - HISTORY_BEFORE,
            "endDate": stamp.time + HISTORY_AFTER,
        }
        for offset in itertools.count(0, PAGE_SIZE):
            page = self._connection.get(path, **query, fullData="true", max=PAGE_SIZE, offset=offset)
            yield from page
            if len(page) != PAGE_SIZE:
                return

    def _wait_or_give_up(self, error: UnavailableError) -> None:
        self.has_unanswered_writes = True
        self._failures += 1
        if self._failures >= self._connection.retry_policy.attempts:
            raise error
        self._connection.retry_policy.pause(self._failures)

    def _parse(self, row: Json) -> Annotation:
        return Annotation(
            id=row["id"],
            user=row["user"],
            terms=frozenset(row.get("term") or ()),
            slice=row.get("slice") if self._per_slice else None,
            geometry=shapely.from_wkt(row["location"]),
            copy_of=row.get("parentIdent"),
            by_job=row.get("class", "").endswith("AlgoAnnotation"),
            discussed=bool(row.get("nbComments") or row.get("reviewed")),
        )

    def _body(self, mark: Mark) -> Json:
        texts = _properties_of(mark)
        properties: object = texts
        if self._connection.traits.pastes_properties:
            properties = [{"key": key, "value": json.dumps(text[:SHORT_TEXT])[1:-1]} for key, text in texts.items()]
        body = {
            "location": shapely.to_wkt(mark.geometry, rounding_precision=-1) if self._exact else as_text(mark.geometry),
            "image": self._image["id"],
            "project": self._project.id,
            "user": self.author.user,
            "term": [mark.slot.term],
            "properties": properties,
            "maxPoint": MAX_VERTICES,
        }
        return body if mark.slot.slice is None else body | {"slice": mark.slot.slice}


def annotation_rows(project: Project, **query: object) -> list[Json]:
    """List the annotations of people and of legacy jobs, and then the reviewed copies."""
    connection = project.connection
    query |= {"project": project.id} | dict.fromkeys(("showBasic", "showMeta", "showWKT", "showTerm"), "true")
    with_jobs = {"includeAlgo": "true"} if connection.traits.has_jobs else {}
    originals = connection.collection("annotation.json", **query, **with_jobs)
    return originals + connection.collection("annotation.json", **query, reviewed="true")


def _properties_of(mark: Mark) -> dict[str, str]:
    return {**mark.labels, **{key: f"{score:g}" for key, score in mark.scores.items() if key[0] != "@"}}


def _annotation_commands(history: Iterable[Json]) -> Iterator[tuple[str, Json]]:
    """Give each command's class with the annotation as the command left it."""
    for command in history:
        data = json.loads(command.get("data") or "{}")
        row = next((value for key, value in data.items() if key.startswith("new") and isinstance(value, dict)), data)
        if "location" in row and "image" in row:
            yield command["className"], row


class Publisher:
    """Publishes predictions of any shape to a project's images, under the proofreading rules.

    Use it in a `with` block, from any threads. Afterwards, `slot_states` holds what each image has for `terms`.
    """

    def __init__(self, project: Project, terms: Collection[int], *, per_slice: bool = False) -> None:
        self.slot_states: dict[ImageRef, dict[Slot, SlotState]] = {}
        self._project = project
        self._terms = terms
        self._per_slice = per_slice
        self._unsettled: list[tuple[ImageRef, ImageAnnotations, Publication]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        # The server may save a request after we gave up on it and sent it again.
        while kind is None and self._unsettled:
            waiting, self._unsettled = self._unsettled, []
            self._project.connection.retry_policy.pause(GRACE)
            list(map_in_threads(lambda work: self._carry_out(*work), waiting, CONCURRENCY))

    def publish(self, image: ImageRef, marks: Sequence[Mark], *, several: bool = False) -> None:
        """Make these marks an image's predictions, wherever no person has had a say."""
        store = ImageAnnotations(self._project, self._project.images[int(image.key)], per_slice=self._per_slice)
        self._carry_out(image, store, Publication(store, marks, self._terms, several=several))

    def _carry_out(self, image: ImageRef, store: ImageAnnotations, publication: Publication) -> None:
        store.has_unanswered_writes = False
        with working_on(self._project, image):
            if (slot_states := publication.carry_out()) is not None:
                predictions = {slot: slot_state.prediction for slot, slot_state in slot_states.items()}
                uploads = [(predictions[slot], mark) for slot, mark in publication.wanted.items()]
                store.complete([(prediction.annotation, mark) for prediction, mark in uploads if prediction])
                self.slot_states[image] = slot_states
        if store.has_unanswered_writes:
            self._unsettled.append((image, store, publication))
