"""What the rules need from a store, and how they read an image while others write to it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, Protocol

from cytomorph.workspace.proofreading.ledger import (
    Author,
    Fact,
    Ledger,
    LedgerEntry,
    Made,
    Planned,
    Removed,
    Spared,
    Stamp,
)
from cytomorph.workspace.proofreading.marks import Annotation, Mark, fingerprint


class Activity(NamedTuple):
    """The annotations that an account created and deleted, each as it was at that moment."""

    created: list[Annotation]
    deleted: list[Annotation]


class ImageStore(Protocol):
    """What the rules need from the annotations of one image."""

    @property
    def author(self) -> Author:
        """The account that we write as."""

    @property
    def validation_time(self) -> int | None:
        """When a reviewer validated the image, by the ledger's clock, as known when the job began."""

    def is_validated(self) -> bool:
        """Ask afresh whether a reviewer has validated the image."""

    def annotations(self) -> list[Annotation]:
        """List every annotation, reviewed copies included."""

    def annotation(self, id: int) -> Annotation | None:
        """Read one annotation afresh, or give None if it is gone."""

    def entries(self) -> list[LedgerEntry]:
        """Read the ledger, oldest first."""

    def activity(self, stamp: Stamp) -> Activity | None:
        """Look up what an entry's author did just after writing it. None if the store keeps no history."""

    def job_counts(self, job: int) -> bool:
        """Tell whether a legacy job's predictions stand: it is this job, or it succeeded and was not wiped."""

    def may_delete(self, annotation: Annotation) -> bool:
        """Tell whether the store lets us delete an annotation."""

    def record(self, facts: Sequence[Fact]) -> None:
        """Add to the ledger, or raise."""

    def create(self, marks: Sequence[Mark]) -> bool:
        """Upload, once. False means that any part may or may not have been saved."""

    def delete(self, annotation: Annotation) -> Annotation | None:
        """Delete, once, and give the annotation as it was at that moment. None means that the outcome is unknown."""


@dataclass(frozen=True)
class Survey:
    """One consistent view of an image.

    Attributes
    ----------
    lost
        Predictions that a person moved in the instant before we deleted them, as the person left them.
    """

    annotations: list[Annotation]
    ledger: Ledger
    lost: list[Annotation]


@dataclass
class Surveyor:
    """Surveys one image repeatedly, and remembers what the ledger does not say yet.

    Attributes
    ----------
    learned
        Facts waiting to be recorded.
    deleted
        What our own deletions removed.
    failed
        The refs of our own uploads that ended in an error, whose absence needs no explanation.
    """

    store: ImageStore
    learned: list[Fact] = field(default_factory=list)
    deleted: dict[int, Annotation] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)
    _known_uploads: set[int] = field(default_factory=set)

    def survey(self) -> Survey:
        """Read the annotations and the ledger until the two agree."""
        while True:
            # Plans precede uploads, so a ledger read second explains every annotation that was listed.
            annotations = self.store.annotations()
            ledger = Ledger.of(self.store.entries())
            lost = self._explain(ledger, annotations)
            # An upload first heard of after the listing may be absent only because it is newer.
            present = {annotation.id for annotation in annotations}
            unsure = ledger.uploads.keys() - present - ledger.removed - self._known_uploads
            self._known_uploads |= ledger.uploads.keys()
            if not unsure:
                return Survey(annotations, ledger, lost)

    def _explain(self, ledger: Ledger, annotations: list[Annotation]) -> list[Annotation]:
        """Complete the ledger, and give the corrections that our deletions took with them."""
        look_up = cache(self.store.activity)
        for fact in self.learned:
            ledger.add(fact)
        originals = [annotation for annotation in annotations if annotation.copy_of is None]
        self._learn(ledger, _recognise(ledger, reversed(ledger.plans.values()), originals))
        for plan in ledger.open_plans():
            # Either it was never saved, or a person has moved or deleted it already.
            if plan.ref not in self.failed and (history := look_up(ledger.stamps[plan.ref])):
                self._learn(ledger, _recognise(ledger, [plan], history.created))

        present = {annotation.id for annotation in annotations}
        lost = {}
        for retiring in ledger.open_retirements():
            id = retiring.annotation
            if id in present or id not in ledger.uploads:
                continue
            history = Activity([], [self.deleted[id]]) if id in self.deleted else look_up(ledger.stamps[retiring.ref])
            last = next((a for a in history.deleted if a.id == id), None) if history else None
            if history and last is None:
                self._learn(ledger, [Spared(retiring.ref)])
            elif last and fingerprint(last.geometry) != ledger.uploads[id].fingerprint:
                lost[id] = last
            else:
                self._learn(ledger, [Removed(id)])
        return list(lost.values())

    def _learn(self, ledger: Ledger, facts: Iterable[Fact]) -> None:
        for fact in facts:
            ledger.add(fact)
            self.learned.append(fact)


def _recognise(ledger: Ledger, plans: Iterable[Planned], annotations: Iterable[Annotation]) -> Iterator[Made]:
    """Pair annotations that the ledger does not know with the first plan that describes them exactly."""
    described: dict[tuple[int, int | None, str], list[Planned]] = {}
    for plan in plans:
        described.setdefault((ledger.author(plan).user, plan.slice, plan.fingerprint), []).append(plan)
    for annotation in annotations:
        if described and annotation.id not in ledger.uploads:
            alike = described.get((annotation.user, annotation.slice, fingerprint(annotation.geometry)), [])
            # The history shows an annotation before its terms were added.
            if matches := [plan for plan in alike if plan.term in annotation.terms] or alike:
                yield Made(matches[0].ref, annotation.id)
