"""Putting one image's predictions in place, however often it is interrupted or repeated."""

from collections.abc import Collection, Sequence
from functools import partial

from cytomorph.errors import CytomorphError
from cytomorph.workspace.proofreading.ledger import Planned, Retiring, Spared, new_ref
from cytomorph.workspace.proofreading.marks import Annotation, Mark, Slot
from cytomorph.workspace.proofreading.rules import Standing, apply_validation, assess, next_step
from cytomorph.workspace.proofreading.store import ImageStore
from cytomorph.workspace.proofreading.survey import Survey, Surveyor

# A replacement takes three rounds; the rest are for failed requests and for other workers.
MAX_ROUNDS = 24


def read_standings(store: ImageStore) -> dict[Slot, Standing]:
    """Say what each slot of an image holds, without writing anything."""
    survey = Surveyor(store).survey()
    standings = assess(survey, store.job_counts)
    if store.validation_time is not None:
        apply_validation(standings.values(), survey.ledger, store.validation_time)
    return standings


class Publication:
    """Makes `marks` an image's predictions for `terms`, wherever no person has had a say.

    Earlier predictions of these terms that no mark replaces are withdrawn.
    """

    def __init__(self, store: ImageStore, marks: Sequence[Mark], terms: Collection[int]) -> None:
        self._store = store
        self.wanted = {mark.slot: mark for mark in marks}
        self._terms = terms
        self._surveyor = Surveyor(store)
        self._earlier: set[int] | None = None

    def carry_out(self) -> dict[Slot, Standing] | None:
        """Give the standings as verified afterwards, or None for a validated image, which is left alone."""
        store = self._store
        if store.is_validated():
            return None
        for _ in range(MAX_ROUNDS):
            survey = self._surveyor.survey()
            if self._earlier is None:
                self._earlier = {annotation.id for annotation in survey.annotations}
            standings = {slot: Standing() for slot in self.wanted} | assess(survey, store.job_counts)
            standings = {slot: standing for slot, standing in standings.items() if slot.term in self._terms}
            decide = partial(next_step, job=store.author.job, earlier=self._earlier, may_delete=store.may_delete)
            steps = [decide(standing, self.wanted.get(slot)) for slot, standing in standings.items()]
            deletions = [annotation for surplus, _ in steps for annotation in surplus]
            uploads = _restorations(survey) or [(Planned.of(mark), mark) for _, mark in steps if mark]
            self._write(deletions, uploads)
            if not deletions and not uploads:
                return standings
        raise CytomorphError("the server keeps losing its predictions. Run the job again; nothing will be doubled.")

    def _write(self, deletions: list[Annotation], uploads: list[tuple[Planned, Mark]]) -> None:
        store, surveyor = self._store, self._surveyor
        retirements = [Retiring(new_ref(), annotation.id) for annotation in deletions]
        store.record([*surveyor.learned, *retirements, *(plan for plan, _ in uploads)])
        surveyor.learned.clear()
        if uploads and not store.create([mark for _, mark in uploads]):
            surveyor.failed.update(plan.ref for plan, _ in uploads)
        for retiring, listed in zip(retirements, deletions, strict=True):
            if not listed.is_still(store.annotation(listed.id)):
                surveyor.learned.append(Spared(retiring.ref))
            elif last := store.delete(listed):
                surveyor.deleted[listed.id] = last


def _restorations(survey: Survey) -> list[tuple[Planned, Mark]]:
    marks = {lost.id: Mark(survey.ledger.uploads[lost.id].slot, lost.geometry) for lost in survey.lost}
    return [(Planned.of(mark, restores=id), mark) for id, mark in marks.items()]
