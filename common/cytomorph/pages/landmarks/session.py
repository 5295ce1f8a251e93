"""One folder being proofread: the saved work, the newest predictions, and what to look at next."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cytomorph.dataset import Dataset, ImageRef, Origin, Specimen
from cytomorph.errors import CytomorphError
from cytomorph.files.landmarks.table import LEAST_CONFIDENCE
from cytomorph.files.names import some_of
from cytomorph.pages.landmarks import rules
from cytomorph.pages.landmarks.edits import Absent, Change, Edit, Retrace, Work
from cytomorph.pages.landmarks.store import LandmarkStore
from cytomorph.pages.server import NotSavedError
from cytomorph.workspace.folder.images import FolderImages

RECENT_IMAGES = 10
# An image with only a point or two of a person's is still being worked on.
_LEAST_POINTS = 3


class Predicted(NamedTuple):
    """A specimen of predictions, with a point or a gap for each of the work's landmarks."""

    specimen: Specimen
    score: float
    is_draft: bool = False


class Standing(NamedTuple):
    status: rules.Status
    score: float | None


class CorrectionRate(NamedTuple):
    """Of the predictions on the images that were finished last. `streak` counts the latest that needed nothing."""

    images: int
    predictions: int
    corrected: int
    streak: int


@dataclass
class History:
    undo: list[Change] = field(default_factory=list)
    redo: list[Change] = field(default_factory=list)


class Session:
    """The state of one folder, shared by all tabs.

    Only people's edits are written. A background model's predictions enter the file with the image's first edit.

    Readers take no lock: `work` is replaced whole, once it is on disk. `revision` then grows.
    """

    def __init__(self, images: FolderImages, store: LandmarkStore) -> None:
        self.images, self.store = images, store
        self.revision = 0
        self.label_next: Sequence[str] = ()
        self.failures: dict[str, str] = {}
        self.histories: dict[str, History] = defaultdict(History)
        self._predicted: dict[str, Predicted] = {}
        self._lock = threading.Lock()
        self._standing = lru_cache(2 * len(images.images))(_standing)
        self.reload()

    def reload(self) -> None:
        """Take the file as another program has left it."""
        with self._lock:
            dataset = self.store.read()
            specimens = {one.ref.key: one for one in dataset.specimens}
            self.work = Work(self.images, dataset.names, specimens, len(dataset.names) if self.store.away else 0)
            self.notes = dataset.notes
            self._predicted = {}
            self.histories.clear()
            self.revision += 1

    def edit(self, tab: str, edits: Sequence[Edit]) -> tuple[list[str], int | None]:
        """Apply and save edits, or raise a NotSavedError and change nothing.

        Give the reasons for any that were refused, and the image on which the last undo or redo took effect.
        """
        with self._lock:
            work, refusals, retraced = self.work, [], None
            history = History(list(self.histories[tab].undo), list(self.histories[tab].redo))
            for edit in edits:
                try:
                    self._note_deletion(edit, work)
                    work, retraced = _applied(edit, work, history)
                except CytomorphError as error:
                    refusals.append(str(error))
            if work is not self.work:
                self._save(work)
            self.histories[tab] = history
            return refusals, retraced

    def _note_deletion(self, edit: Edit, work: Work) -> None:
        """The file does not tell a prediction that was deleted from a gap that the model had rightly left."""
        if isinstance(edit, Absent) and edit.landmark in edit.seen:
            self.store.memory.deleted.setdefault(edit.ref(work).key, set()).add(edit.landmark)

    def _save(self, work: Work) -> None:
        memory, earlier = self.store.memory, self.store.memory.approved
        edited = [key for key, one in work.specimens.items() if one is not self.work.specimens.get(key)]
        finished = [key for key in edited if rules.status_of(work.specimens[key]) == "done"]
        memory.approved = list(dict.fromkeys([*earlier, *finished]))
        try:
            self.store.write(work.names, work.specimens)
        except NotSavedError:
            memory.approved = earlier
            raise
        if len(work.names) != len(self.work.names):
            self._predicted = {}
        self.work = work
        self.revision += 1

    def add_predictions(self, names: tuple[str, ...], predictions: Mapping[str, Predicted]) -> None:
        """They are dropped if the landmarks are no longer `names`."""
        with self._lock:
            if names == self.work.names:
                self._predicted = {**self._predicted, **predictions}
                self.revision += 1

    def note_failures(self, failures: Mapping[str, str]) -> None:
        if failures.items() - self.failures.items():
            self.failures = {**self.failures, **failures}
            self.revision += 1

    def is_changed_elsewhere(self) -> bool:
        """The page's own saving, while it lasts, is no such change."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self.store.is_changed_elsewhere()
        finally:
            self._lock.release()

    def has_prediction(self, image: ImageRef) -> bool:
        return image.key in self._predicted

    def is_draft(self, image: ImageRef) -> bool:
        return bool((predicted := self._predicted.get(image.key)) and predicted.is_draft)

    def shown(self, image: ImageRef, work: Work | None = None) -> Specimen:
        """Give the saved points, with the newest predictions where nobody has decided."""
        return _shown((work or self.work).on(image), self._predicted.get(image.key))

    def guess(self, image: ImageRef) -> Specimen | None:
        """Give the points that are withheld because no specimen was found, for a user who asks to see them."""
        predicted, saved = self._predicted.get(image.key), self.work.on(image)
        specimen = predicted.specimen if predicted else saved
        guesses = rules.guesses(specimen)
        if not guesses.any() or len(guesses) != len(saved.points):
            return None
        confidence, radius = np.full(len(guesses), LEAST_CONFIDENCE), np.full(len(guesses), np.nan)
        return replace(specimen.without(~guesses), confidence=confidence, radius=radius)

    def standing(self, image: ImageRef) -> Standing:
        return self._standing(self.work.specimens.get(image.key), self._predicted.get(image.key))

    def order(self) -> list[int]:
        """List the images: those begun, those that would teach most, the doubtful ones, the rest, and the finished."""
        ranks = {name: rank for rank, name in enumerate(self.label_next)}

        def urgency(index: int) -> tuple[int, float]:
            image = self.images.images[index]
            status, score = self.standing(image)
            if status in ("done", "unusable") or image.key in self.failures:
                return 4 + (status != "done"), 0
            if status == "started":
                return 0, 0
            if image.name in ranks:
                return 1, ranks[image.name]
            # A draft's worst guesses are soon mended without anybody's help, so its best come first.
            return (3, 0) if score is None else (2, -score if self.is_draft(image) else score)

        return sorted(range(len(self.images.images)), key=urgency)

    def training_set(self) -> Dataset:
        """Give people's points, on the landmarks that have any."""
        work = self.work
        # In the folder's order, so that the model does not depend on the order of the work.
        specimens = [work.specimens[image.key] for image in self.images.images if image.key in work.specimens]
        dataset = Dataset(str(self.store.path), work.names, specimens).by_people()
        least = min(_LEAST_POINTS, len(work.names))
        dataset = dataset.select([(~rules.undecided(one)).sum() >= least for one in dataset.specimens])
        is_marked = np.isfinite(dataset.points[..., 0]).any(axis=0)
        return dataset if is_marked.all() else dataset.reordered(np.array(work.names)[is_marked].tolist())

    def correction_rate(self) -> CorrectionRate:
        """Deleting a prediction, or placing a point that the model left out, is a correction too."""
        counts: list[tuple[int, int]] = []
        specimens, memory = self.work.specimens, self.store.memory
        for key in reversed(memory.approved):
            if key in specimens and rules.status_of(specimens[key]) == "done":
                origin = specimens[key].origin
                if kept_or_moved := origin.count(Origin.ACCEPTED) + origin.count(Origin.CORRECTED):
                    deleted = [one for landmark, one in enumerate(origin) if landmark in memory.deleted.get(key, ())]
                    n_judged = kept_or_moved + origin.count(Origin.PLACED) + deleted.count(Origin.REJECTED)
                    counts.append((n_judged, n_judged - origin.count(Origin.ACCEPTED)))
            if len(counts) >= RECENT_IMAGES and any(corrected for _, corrected in counts):
                break
        recent = counts[:RECENT_IMAGES]
        streak = [*(corrected > 0 for _, corrected in counts), True].index(True)
        return CorrectionRate(len(recent), sum(n for n, _ in recent), sum(n for _, n in recent), streak)

    def dataset(self, *, with_predictions: bool) -> Dataset:
        """Give what to export. Unusable images are left out."""
        work = self.work
        specimens = [self.shown(image, work) for image in self.images.images]
        dataset = Dataset(str(self.store.path), work.names, [one for one in specimens if one.is_digitised])
        dataset = dataset if with_predictions else dataset.by_people()
        sized = work.with_specimens(*dataset.specimens)
        dataset = replace(dataset, specimens=[sized.on(image) for image in dataset.images])
        away = [one.image for one in self.store.away if one.is_digitised]
        return dataset.with_notes(f"Left out, as the image cannot be read: {some_of(away)}.") if away else dataset


def _applied(edit: Edit, work: Work, history: History) -> tuple[Work, int | None]:
    if not isinstance(edit, Retrace):
        edit.check_names(work)
        after = edit.apply(work)
        history.undo.append(Change.between(work, after, edit.image).inverse())
        history.redo.clear()
        return after, None
    source, target = (history.undo, history.redo) if edit.kind == "undo" else (history.redo, history.undo)
    if not source:
        raise CytomorphError(f"There is nothing to {edit.kind}.")
    change = source.pop()
    after = change.apply(work)
    target.append(change.inverse())
    return after, change.image


def _shown(saved: Specimen, predicted: Predicted | None) -> Specimen:
    saved = rules.without_guesses(saved)
    if predicted is None or len(predicted.specimen.points) != len(saved.points):
        return saved
    prediction = rules.without_guesses(predicted.specimen)
    return rules.with_prediction(saved, prediction) if rules.is_surer(prediction, saved) else saved


def _standing(saved: Specimen | None, predicted: Predicted | None) -> Standing:
    if saved is None:
        if predicted is None:
            return Standing("empty", None)
        is_found = predicted.is_draft or not rules.guesses(predicted.specimen).any()
        return Standing("predicted", predicted.score) if is_found else Standing("empty", 0.0)
    status = rules.status_of(_shown(saved, predicted))
    if predicted:
        return Standing(status, predicted.score)
    confidence = saved.confidence[saved.predicted & (saved.confidence >= 0)]
    return Standing(status, float(confidence.mean()) if len(confidence) else None)
