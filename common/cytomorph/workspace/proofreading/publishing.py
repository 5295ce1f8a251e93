"""Putting an image's predictions, or a person's imported points, in place, however often that is interrupted."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from cytomorph.dataset import Origin
from cytomorph.errors import CytomorphError
from cytomorph.workspace.proofreading.ledger import Ledger, Planned, Retiring, Spared, new_ref
from cytomorph.workspace.proofreading.marks import Annotation, Mark, Slot, fingerprint
from cytomorph.workspace.proofreading.rules import SlotState, apply_validation, assess, layout_of, next_step
from cytomorph.workspace.proofreading.survey import ImageStore, Survey, Surveyor

# A replacement takes three rounds; the rest are for failed requests and for other workers.
MAX_ROUNDS = 24


def read_slots(store: ImageStore) -> dict[Slot, SlotState]:
    """Say what each slot of an image holds, without writing anything."""
    return slots_in(Surveyor(store).survey(), store)


def slots_in(survey: Survey, store: ImageStore) -> dict[Slot, SlotState]:
    """Say what each slot of a surveyed image holds, with a reviewer's validation taken into account."""
    slot_states = assess(survey, store.job_counts)
    if store.validation_time is not None:
        apply_validation(slot_states.values(), survey.ledger, store.validation_time)
    return slot_states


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

    def carry_out(self) -> dict[Slot, SlotState] | None:
        """Give the slots as verified afterwards, or None for a validated image, which is left alone."""
        store = self._store
        if store.is_validated():
            return None
        for _ in range(MAX_ROUNDS):
            survey = self._surveyor.survey()
            if self._earlier is None:
                self._earlier = {annotation.id for annotation in survey.annotations}
                self._number(survey)
            slot_states = {slot: SlotState() for slot in self.wanted} | assess(survey, store.job_counts)
            slot_states = {slot: slot_state for slot, slot_state in slot_states.items() if slot.term in self._terms}
            decide = partial(next_step, job=store.author.job, earlier=self._earlier, may_delete=store.may_delete)
            ours = [slot for slot in slot_states if self._specimens is None or slot.specimen in self._specimens]
            steps = [decide(slot_states[slot], self.wanted.get(slot)) for slot in ours]
            deletions = [annotation for surplus, _ in steps for annotation in surplus]
            uploads = _restorations(survey) or [(Planned.of(mark), mark) for _, mark in steps if mark]
            self._write(deletions, uploads)
            if not deletions and not uploads:
                return slot_states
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


def place(store: ImageStore, marks: Sequence[Mark]) -> tuple[int, list[Mark]]:
    """Fill the slots that no person has filled. Gives how many those were, and the marks that disagree with people."""

    def holdings() -> list[tuple[Mark, SlotState]]:
        survey = Surveyor(store).survey()
        slot_states, layout = slots_in(survey, store), layout_of(survey)
        has_several = layout.has_several or len({mark.slot.specimen for mark in marks}) > 1
        slots = [mark.slot for mark in (layout.numbered(marks) if has_several else marks)]
        # Once it is there, a point is known by its position, whichever specimen it is taken for.
        holders = {
            (slot.term, fingerprint(finding.annotation.geometry)): slot_state
            for slot, slot_state in slot_states.items()
            for finding in slot_state.people + slot_state.predictions
        }
        return [
            (mark, holders.get((slot.term, fingerprint(mark.geometry))) or slot_states.get(slot, SlotState()))
            for mark, slot in zip(marks, slots, strict=True)
        ]

    held = holdings()
    elsewhere = [mark for mark, slot_state in held if slot_state.people and not _has(slot_state, mark)]
    earlier = {finding.annotation.id for _, slot_state in held for finding in slot_state.people}
    missing = [mark for mark, slot_state in held if not slot_state.people and not _has(slot_state, mark)]
    n_added = len(missing)
    if missing:
        _claim_old_predictions(store, missing)
    for _ in range(MAX_ROUNDS):
        # An upload that timed out may have been saved after it was sent again.
        twins = [
            twin
            for mark, slot_state in held
            for twin in _placed_at(slot_state, mark, store)[1:]
            if twin.id not in earlier
        ]
        if not missing and not twins:
            return n_added, elsewhere
        if missing:
            store.create(missing)
        for twin in twins:
            if twin.is_still(store.annotation(twin.id)):
                store.delete(twin)
        held = holdings()
        missing = [mark for mark, slot_state in held if not slot_state.people and not _has(slot_state, mark)]
    raise CytomorphError("the server keeps losing its points. Import again; nothing will be doubled.")


def _claim_old_predictions(store: ImageStore, marks: Sequence[Mark]) -> None:
    """Record as a person's the marks that lie exactly where a prediction once did, lest they be taken for it."""
    uploads = Ledger.of(store.entries()).uploads
    predicted = {(plan.term, plan.fingerprint): id for id, plan in uploads.items()}
    ids = [(mark, predicted.get((mark.slot.term, fingerprint(mark.geometry)))) for mark in marks]
    store.record([Planned.of(replace(mark, slot=uploads[id].slot), id) for mark, id in ids if id is not None])


def _has(slot_state: SlotState, mark: Mark) -> bool:
    findings = slot_state.people + slot_state.predictions
    return any(fingerprint(finding.annotation.geometry) == fingerprint(mark.geometry) for finding in findings)


def _placed_at(slot_state: SlotState, mark: Mark, store: ImageStore) -> list[Annotation]:
    return [
        finding.annotation
        for finding in slot_state.people
        if finding.origin is Origin.PLACED
        and finding.annotation.copy_of is None
        and finding.annotation.user == store.author.user
        and fingerprint(finding.annotation.geometry) == fingerprint(mark.geometry)
    ]
