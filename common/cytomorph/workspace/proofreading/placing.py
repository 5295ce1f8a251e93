"""Adding annotations on a person's behalf, safely repeatable."""

from collections.abc import Sequence
from dataclasses import replace

from cytomorph.dataset import Origin
from cytomorph.errors import CytomorphError
from cytomorph.workspace.proofreading.ledger import Ledger, Planned
from cytomorph.workspace.proofreading.marks import Annotation, Mark, fingerprint
from cytomorph.workspace.proofreading.publishing import MAX_ROUNDS, standings_in
from cytomorph.workspace.proofreading.rules import Standing, layout_of
from cytomorph.workspace.proofreading.store import ImageStore
from cytomorph.workspace.proofreading.survey import Surveyor


def place(store: ImageStore, marks: Sequence[Mark]) -> tuple[int, list[Mark]]:
    """Fill the slots that no person has filled. Gives how many those were, and the marks that disagree with people."""

    def holdings() -> list[tuple[Mark, Standing]]:
        survey = Surveyor(store).survey()
        standings, layout = standings_in(survey, store), layout_of(survey)
        has_several = layout.has_several or len({mark.slot.specimen for mark in marks}) > 1
        slots = [mark.slot for mark in (layout.numbered(marks) if has_several else marks)]
        # Once it is there, a point is known by its position, whichever specimen it is taken for.
        holders = {
            (slot.term, fingerprint(finding.annotation.geometry)): standing
            for slot, standing in standings.items()
            for finding in standing.people + standing.predictions
        }
        return [
            (mark, holders.get((slot.term, fingerprint(mark.geometry))) or standings.get(slot, Standing()))
            for mark, slot in zip(marks, slots, strict=True)
        ]

    held = holdings()
    elsewhere = [mark for mark, standing in held if standing.people and not _has(standing, mark)]
    earlier = {finding.annotation.id for _, standing in held for finding in standing.people}
    missing = [mark for mark, standing in held if not standing.people and not _has(standing, mark)]
    n_added = len(missing)
    if missing:
        _claim_old_predictions(store, missing)
    for _ in range(MAX_ROUNDS):
        # An upload that timed out may have been saved after it was sent again.
        twins = [
            twin for mark, standing in held for twin in _placed_at(standing, mark, store)[1:] if twin.id not in earlier
        ]
        if not missing and not twins:
            return n_added, elsewhere
        if missing:
            store.create(missing)
        for twin in twins:
            if twin.is_still(store.annotation(twin.id)):
                store.delete(twin)
        held = holdings()
        missing = [mark for mark, standing in held if not standing.people and not _has(standing, mark)]
    raise CytomorphError("the server keeps losing its points. Import again; nothing will be doubled.")


def _claim_old_predictions(store: ImageStore, marks: Sequence[Mark]) -> None:
    """Record as a person's the marks that lie exactly where a prediction once did, lest they be taken for it."""
    uploads = Ledger.of(store.entries()).uploads
    predicted = {(plan.term, plan.fingerprint): id for id, plan in uploads.items()}
    ids = [(mark, predicted.get((mark.slot.term, fingerprint(mark.geometry)))) for mark in marks]
    store.record([Planned.of(replace(mark, slot=uploads[id].slot), id) for mark, id in ids if id is not None])


def _has(standing: Standing, mark: Mark) -> bool:
    findings = standing.people + standing.predictions
    return any(fingerprint(finding.annotation.geometry) == fingerprint(mark.geometry) for finding in findings)


def _placed_at(standing: Standing, mark: Mark, store: ImageStore) -> list[Annotation]:
    return [
        finding.annotation
        for finding in standing.people
        if finding.origin is Origin.PLACED
        and finding.annotation.copy_of is None
        and finding.annotation.user == store.author.user
        and fingerprint(finding.annotation.geometry) == fingerprint(mark.geometry)
    ]
