"""Who made each annotation, which position counts, and what a new prediction may do about it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import shapely

from cytomorph.arrays import FloatArray
from cytomorph.dataset import Origin
from cytomorph.workspace.proofreading.ledger import Ledger, Planned
from cytomorph.workspace.proofreading.marks import Annotation, Mark, Slot, fingerprint
from cytomorph.workspace.proofreading.specimens import Claim, Layout, lay_out
from cytomorph.workspace.proofreading.survey import Survey


@dataclass(frozen=True)
class AttributedAnnotation:
    """An annotation with its origin, and the upload that it began as."""

    annotation: Annotation
    origin: Origin
    plan: Planned | None = None
    job: int | None = None

    @property
    def is_pinned(self) -> bool:
        """A person added a comment or a term, which would vanish with the prediction."""
        return self.annotation.discussed or len(self.annotation.terms) > 1


@dataclass
class SlotState:
    """What one slot holds. Predictions are oldest first."""

    people: list[AttributedAnnotation] = field(default_factory=list)
    predictions: list[AttributedAnnotation] = field(default_factory=list)
    rejected: bool = False

    @property
    def verdicts(self) -> list[AttributedAnnotation]:
        """People's annotations that count: a reviewer has the last word."""
        return [finding for finding in self.people if finding.annotation.copy_of is not None] or self.people

    @property
    def is_touched(self) -> bool:
        """A person has done something about a prediction here."""
        is_answered = any(finding.plan or self.predictions for finding in self.people)
        return self.rejected or is_answered or any(finding.is_pinned for finding in self.predictions)

    @property
    def prediction(self) -> AttributedAnnotation | None:
        """The prediction that still awaits proofreading."""
        return None if self.people or self.rejected or not self.predictions else self.predictions[-1]


def assess(survey: Survey, job_counts: Callable[[int], bool]) -> dict[Slot, SlotState]:
    """Sort an image's annotations into slots by origin. Neither `user` nor `updated` shows an edit; only shape does."""
    ledger = survey.ledger
    slot_states: dict[Slot, SlotState] = defaultdict(SlotState)
    findings = list(_findings(survey))
    for (unnumbered, finding), number in zip(findings, _layout(findings, ledger).numbers, strict=True):
        slot = unnumbered._replace(specimen=number)
        if finding.origin is not Origin.PREDICTED:
            slot_states[slot].people.append(finding)
        elif finding.job is None or job_counts(finding.job):
            slot_states[slot].predictions.append(finding)

    present = {annotation.id: annotation for annotation in survey.annotations}
    for id, plan in ledger.uploads.items():
        if id in ledger.removed or (id in present and plan.term in present[id].terms):
            continue
        # Wiping a job, or clearing out points that a later job superseded, says nothing about a landmark.
        job, slot_state = ledger.author(plan).job, slot_states[plan.slot]
        if job is None or (job_counts(job) and all(p.annotation.id < id for p in slot_state.predictions)):
            slot_state.rejected = True
    return dict(slot_states)


def layout_of(survey: Survey) -> Layout:
    """Say where an image's specimens lie."""
    return _layout(list(_findings(survey)), survey.ledger)


def _layout(findings: list[tuple[Slot, AttributedAnnotation]], ledger: Ledger) -> Layout:
    claims = [
        Claim(slot, one.annotation.geometry, one.plan, one.origin is not Origin.PREDICTED) for slot, one in findings
    ]
    return lay_out(claims, ledger)


def apply_validation(slot_states: Collection[SlotState], ledger: Ledger, time: int) -> None:
    """Approve the predictions that stood when their image was validated.

    A reviewer who accepted most of them singly has rejected the others, as a legacy job's cannot be deleted.
    """
    left = [
        (slot_state, prediction)
        for slot_state in slot_states
        if (prediction := slot_state.prediction) and prediction.plan and ledger.stamps[prediction.plan.ref].time <= time
    ]
    n_accepted = sum(
        any(one.plan and one.annotation.copy_of for one in slot_state.people) for slot_state in slot_states
    )
    for slot_state, prediction in left:
        if n_accepted > len(left):
            slot_state.rejected = True
        else:
            slot_state.people.append(replace(prediction, origin=Origin.ACCEPTED))


class Waiting(NamedTuple):
    """The prediction to look at first, of the `n_waiting` on its image."""

    confidence: float
    term: int
    annotation: int
    n_waiting: int


def least_confident(slot_states: Mapping[Slot, SlotState]) -> Waiting | None:
    """Find the waiting prediction to look at first, if any."""
    waiting = [
        (prediction.plan.scores.get("confidence", 0.0), slot.term, prediction.annotation.id)
        for slot, slot_state in slot_states.items()
        if (prediction := slot_state.prediction) and prediction.plan
    ]
    return Waiting(*min(waiting), len(waiting)) if waiting else None


def _findings(survey: Survey) -> Iterator[tuple[Slot, AttributedAnnotation]]:
    ledger = survey.ledger
    copies = {annotation.copy_of: annotation for annotation in survey.annotations if annotation.copy_of is not None}
    originals = {annotation.id: annotation for annotation in survey.annotations if annotation.copy_of is None}
    for id in sorted(originals.keys() | copies.keys()):
        original, copy, plan = originals.get(id), copies.get(id), ledger.uploads.get(id)
        # A move made after accepting leaves the copy behind.
        outdated = plan and copy and original and not _has_moved(copy, plan) and _has_moved(original, plan)
        annotation = copies[id] if copy and not outdated else originals[id]
        if plan is None and annotation.by_job:
            continue
        for slot in annotation.slots:
            yield slot, _finding(annotation, slot, plan, ledger, foreign=bool(original and original.by_job))
        if original and annotation is copy:
            yield from _overruled(original, copy, plan, ledger)


def _overruled(
    original: Annotation, copy: Annotation, plan: Planned | None, ledger: Ledger
) -> Iterator[tuple[Slot, AttributedAnnotation]]:
    """Keep as a second opinion a person's point that differs from its reviewed copy: either may have moved last."""
    if not original.by_job and fingerprint(original.geometry) != fingerprint(copy.geometry):
        for slot in set(original.slots) & set(copy.slots):
            finding = _finding(original, slot, plan, ledger, foreign=False)
            if finding.origin is not Origin.PREDICTED:
                yield slot, finding


def _finding(
    annotation: Annotation, slot: Slot, plan: Planned | None, ledger: Ledger, *, foreign: bool
) -> AttributedAnnotation:
    if plan is None:
        return AttributedAnnotation(annotation, Origin.ACCEPTED if foreign else Origin.PLACED)
    if plan.restores is not None or slot.term != plan.term or _has_moved(annotation, plan):
        origin = Origin.CORRECTED
    else:
        origin = Origin.PREDICTED if annotation.copy_of is None else Origin.ACCEPTED
    return AttributedAnnotation(annotation, origin, plan, ledger.author(plan).job)


def _has_moved(annotation: Annotation, plan: Planned) -> bool:
    return fingerprint(annotation.geometry) != plan.fingerprint


def next_step(
    slot_state: SlotState,
    mark: Mark | None,
    *,
    job: int | None,
    earlier: Set[int],
    may_delete: Callable[[Annotation], bool],
) -> tuple[list[Annotation], Mark | None]:
    """Decide what to delete from one slot or, once it is clear, what to upload.

    `earlier` holds the ids that existed when this run came to the image. Of predictions made since, the newest wins
    whoever made it, so that runs which overlap agree.
    """
    deletable = [p for p in slot_state.predictions if may_delete(p.annotation) and not p.is_pinned]
    if (
        mark is None
        or slot_state.people
        or slot_state.rejected
        or any(p.is_pinned and p.job == job for p in slot_state.predictions)
    ):
        return [p.annotation for p in deletable], None

    staying = max((p.annotation.id for p in slot_state.predictions if p not in deletable), default=0)
    good = [
        p
        for p in slot_state.predictions
        if p.job == job and p.annotation.id >= staying and (p.annotation.id not in earlier or _says(p, mark))
    ]
    surplus = [p.annotation for p in deletable if p not in good[-1:]]
    return surplus, None if good or surplus else mark


def _says(prediction: AttributedAnnotation, mark: Mark) -> bool:
    plan = prediction.plan
    return plan is not None and (plan.fingerprint, plan.scores) == (fingerprint(mark.geometry), mark.scores)


@dataclass(frozen=True)
class CurrentPoint:
    """The one position that a landmark has, however many people marked it.

    Attributes
    ----------
    findings
        The annotations that it is the mean of.
    disagreement
        The largest distance between people's points, overruled ones included. None if there is only one.
    """

    position: shapely.Point
    findings: list[AttributedAnnotation]
    disagreement: float | None = None

    @property
    def origin(self) -> Origin:
        """The origin of its annotations that owes most to a person."""
        origins = {finding.origin for finding in self.findings}
        return next(origin for origin in Origin if origin in origins)


def is_ambiguous(slot_state: SlotState) -> bool:
    """Tell whether one person placed the landmark in two places, which is a slip and no second opinion."""
    placed = {(f.annotation.user, f.annotation.geometry) for f in slot_state.verdicts if f.origin is Origin.PLACED}
    return any(count > 1 for count in Counter(user for user, _ in placed).values())


def current_point(slot_state: SlotState) -> CurrentPoint | None:
    """Take the reviewed point, or else the mean of people's points, or else the prediction."""
    if slot_state.people:
        everyone = _positions(slot_state.people)
        spread = float(np.linalg.norm(everyone[:, None] - everyone, axis=-1).max()) if len(everyone) > 1 else None
        # Accepting whole layers also accepts a prediction that a person has replaced.
        counted = [one for one in slot_state.verdicts if one.origin is not Origin.ACCEPTED] or slot_state.verdicts
        return CurrentPoint(shapely.Point(_positions(counted).mean(axis=0)), counted, spread)
    if slot_state.prediction:
        return CurrentPoint(slot_state.prediction.annotation.geometry.centroid, [slot_state.prediction])
    return None


def _positions(findings: list[AttributedAnnotation]) -> FloatArray:
    return shapely.get_coordinates([finding.annotation.geometry.centroid for finding in findings])
