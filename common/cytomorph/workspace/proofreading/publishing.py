"""Putting one image's predictions in place, however often it is interrupted or repeated."""

from collections.abc import Collection, Sequence
from functools import partial

from cytomorph.errors import CytomorphError
from cytomorph.workspace.proofreading.ledger import Planned, Retiring, Spared, new_ref
from cytomorph.workspace.proofreading.marks import Annotation, Mark, Slot
from cytomorph.workspace.proofreading.rules import Standing, apply_validation, assess, layout_of, next_step
from cytomorph.workspace.proofreading.store import ImageStore
from cytomorph.workspace.proofreading.survey import Survey, Surveyor

# A replacement takes three rounds; the rest are for failed requests and for other workers.
MAX_ROUNDS = 24


def read_standings(store: ImageStore) -> dict[Slot, Standing]:
    """Say what each slot of an image holds, without writing anything."""
    return standings_in(Surveyor(store).survey(), store)


def standings_in(survey: Survey, store: ImageStore) -> dict[Slot, Standing]:
    standings = assess(survey, store.job_counts)
    if store.validation_time is not None:
        apply_validation(standings.values(), survey.ledger, store.validation_time)
    return standings


class Publication:
    """Makes `marks` an image's predictions for `terms`, wherever no person has had a say.

    Earlier predictions of these terms that no mark replaces are withdrawn. Marks that are of `several` specimens take
    the numbers of those that already lie in their places. So do those of one, which leave the other specimens alone.
    """

    def __init__(
        self, store: ImageStore, marks: Sequence[Mark], terms: Collection[int], *, several: bool = False
    ) -> None:
        self._store = store
        self.wanted = {mark.slot: mark for mark in marks}
        self._terms, self._several = terms, several
        self._specimens: set[int] | None = None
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
                self._number(survey)
            standings = {slot: Standing() for slot in self.wanted} | assess(survey, store.job_counts)
            standings = {slot: standing for slot, standing in standings.items() if slot.term in self._terms}
            decide = partial(next_step, job=store.author.job, earlier=self._earlier, may_delete=store.may_delete)
            ours = [slot for slot in standings if self._specimens is None or slot.specimen in self._specimens]
            steps = [decide(standings[slot], self.wanted.get(slot)) for slot in ours]
            deletions = [annotation for surplus, _ in steps for annotation in surplus]
            uploads = _restorations(survey) or [(Planned.of(mark), mark) for _, mark in steps if mark]
            self._write(deletions, uploads)
            if not deletions and not uploads:
                return standings
        raise CytomorphError("the server keeps losing its predictions. Run the job again; nothing will be doubled.")

    def _number(self, survey: Survey) -> None:
        layout = layout_of(survey)
        if self._several or layout.has_several:
            self.wanted = {mark.slot: mark for mark in layout.numbered(list(self.wanted.values()))}
            self._specimens = None if self._several else {slot.specimen for slot in self.wanted}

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
