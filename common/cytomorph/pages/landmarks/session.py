"""One folder being proofread: the saved work, the newest predictions, and what to look at next."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array
from cytomorph.dataset import Dataset, ImageRef, Origin, Specimen
from cytomorph.errors import CytomorphError
from cytomorph.files.landmarks.table import LEAST_CONFIDENCE
from cytomorph.files.names import some_of
from cytomorph.pages.landmarks import rules
from cytomorph.pages.landmarks.edits import Absent, Change, Edit, Labelling, UndoRedo, Unusable, specimen_key
from cytomorph.pages.landmarks.store import LandmarkStore
from cytomorph.pages.server import NotSavedError
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.several import match_specimens, number_specimens
from cytomorph.workspace.folder.images import FolderImages

RECENT_IMAGES = 10
# An image with only a point or two of a person's is still being worked on.
_LEAST_POINTS = 3
# Beyond one an image, whose standing is remembered.
_MOST_SPECIMENS = 10_000


class Predicted(NamedTuple):
    """A specimen of predictions, with a point or a gap for each of the work's landmarks."""

    specimen: Specimen
    score: float
    is_draft: bool = False


class ImageStatus(NamedTuple):
    """How far an image has come, and the score of its prediction."""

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
    """The changes that one tab can undo and redo."""

    undo: list[Change] = field(default_factory=list)
    redo: list[Change] = field(default_factory=list)


class LandmarkSession:
    """The state of one folder, shared by all tabs.

    Only people's edits are written. A background model's predictions enter the file with the image's first edit.

    Readers take no lock: `work` is replaced whole, once it is on disk. `revision` then grows.
    """

    def __init__(self, images: FolderImages, store: LandmarkStore, *, several: bool = False) -> None:
        self.images, self.store, self._several = images, store, several
        self.revision = 0
        self.label_next: Sequence[str] = ()
        self.failures: dict[str, str] = {}
        self.histories: dict[str, History] = defaultdict(History)
        # By their image's key, and then by their specimen's number.
        self._predicted: dict[str, dict[int, Predicted]] = {}
        self._lock = threading.Lock()
        self._status = lru_cache(2 * len(images.images) + _MOST_SPECIMENS)(_status)
        self.reload()

    @property
    def has_several(self) -> bool:
        """Whether an image may hold several specimens: because the user said so, or has marked such an image."""
        return self._several or any(one.number for one in self.work.specimens.values())

    def reload(self) -> None:
        """Take the file as another program has left it."""
        with self._lock:
            dataset = self.store.read()
            specimens = {specimen_key(one.ref.key, one.number): one for one in dataset.specimens}
            self.work = Labelling(self.images, dataset.names, specimens, len(dataset.names) if self.store.away else 0)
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

    def _note_deletion(self, edit: Edit, work: Labelling) -> None:
        """Remember what a person deleted.

        The file does not tell a prediction that was deleted from a gap that the model had rightly left.
        """
        if isinstance(edit, Absent) and edit.landmark in edit.seen:
            self.store.memory.deleted.setdefault(edit.key(work), set()).add(edit.landmark)
        # Nor does it keep the place of a false specimen, which the next model may find again.
        if isinstance(edit, Unusable) and edit.unusable and (specimen := edit.specimen(work)).is_digitised:
            points = zip(specimen.points.tolist(), specimen.present, strict=True)
            self.store.memory.rejected[edit.key(work)] = [
                tuple(at) if is_present else None for at, is_present in points
            ]

    def _save(self, work: Labelling) -> None:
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
        images = {work.specimens[key].ref.key for key in edited}.intersection(self._predicted)
        self._predicted = self._predicted | self._numbered(
            [one for key in images for one in self._predicted[key].values()]
        )
        self.revision += 1

    def add_predictions(self, names: tuple[str, ...], predictions: Iterable[Predicted]) -> None:
        """Replace those on the same images. They are dropped if the landmarks are no longer `names`."""
        with self._lock:
            if names == self.work.names:
                self._predicted = self._predicted | self._numbered(predictions)
                self.revision += 1

    def _numbered(self, predictions: Iterable[Predicted]) -> dict[str, dict[int, Predicted]]:
        by_image: dict[str, list[Predicted]] = {}
        for one in predictions:
            by_image.setdefault(one.specimen.ref.key, []).append(one)
        has_several = self.has_several
        return {key: self._in_places(key, own) if has_several else {1: own[0]} for key, own in by_image.items()}

    def _in_places(self, key: str, predictions: Sequence[Predicted]) -> dict[int, Predicted]:
        """Give each the number of the saved specimen in its place, or else that of an earlier prediction there."""
        saved = {number: one for number, one in self.work.by_image.get(key, {}).items() if any(one.origin)}
        known = {number: self._place_of(one) for number, one in saved.items()}
        shapes = [as_complex(one.specimen.points) for one in predictions]
        matches = match_specimens(shapes, list(known.values()))
        numbers = {index: list(known)[other] for index, other in matches.items()}
        is_guess = [bool(rules.guesses(one.specimen).all()) for one in predictions]
        new = [index for index in range(len(shapes)) if index not in matches and not (saved and is_guess[index])]
        earlier = {
            n: as_complex(one.specimen.points) for n, one in self._predicted.get(key, {}).items() if n not in saved
        }
        numbers |= zip(new, number_specimens([shapes[index] for index in new], earlier, saved), strict=True)
        return {number: predictions[index] for index, number in numbers.items()}

    def _place_of(self, specimen: Specimen) -> Array:
        rejected = self.store.memory.rejected.get(specimen_key(specimen.ref.key, specimen.number), [])
        if specimen.is_digitised or len(rejected) != len(specimen.points):
            return as_complex(specimen.points)
        return np.array([complex(*at) if at else np.nan for at in rejected], complex)

    def note_failures(self, failures: Mapping[str, str]) -> None:
        """Remember why images cannot be read, by their keys."""
        if failures.items() - self.failures.items():
            self.failures = {**self.failures, **failures}
            self.revision += 1

    def is_changed_elsewhere(self) -> bool:
        """Tell whether another program has changed the file. The page's own saving is no such change."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self.store.is_changed_elsewhere()
        finally:
            self._lock.release()

    def has_prediction(self, image: ImageRef) -> bool:
        """Tell whether a model has searched an image."""
        return image.key in self._predicted

    def is_draft(self, image: ImageRef) -> bool:
        """Tell whether an image's prediction is a draft model's."""
        return any(one.is_draft for one in self._predicted.get(image.key, {}).values())

    def numbers(self, image: ImageRef) -> list[int]:
        """List the numbers of an image's specimens, saved or predicted. It always has one."""
        return sorted({*self.work.by_image.get(image.key, ()), *self._predicted.get(image.key, ())}) or [1]

    def _prediction(self, image: ImageRef, number: int) -> Predicted | None:
        return self._predicted.get(image.key, {}).get(number)

    def shown(self, image: ImageRef, work: Labelling | None = None, number: int = 1) -> Specimen:
        """Give the saved points, with the newest predictions where nobody has decided."""
        return _shown((work or self.work).on(image, number), self._prediction(image, number))

    def guess(self, image: ImageRef, number: int = 1) -> Specimen | None:
        """Give the points that are withheld because no specimen was found, for a user who asks to see them."""
        predicted, saved = self._prediction(image, number), self.work.on(image, number)
        specimen = predicted.specimen if predicted else saved
        guesses = rules.guesses(specimen)
        if not guesses.any() or len(guesses) != len(saved.points):
            return None
        confidence, radius = np.full(len(guesses), LEAST_CONFIDENCE), np.full(len(guesses), np.nan)
        return replace(specimen.without(~guesses), confidence=confidence, radius=radius)

    def status(self, image: ImageRef) -> ImageStatus:
        """Sum up an image's specimens. It is finished when all of them are, and scores as the worst."""
        saved, predicted = self.work.by_image.get(image.key, {}), self._predicted.get(image.key, {})
        each = [self._status(saved.get(number), predicted.get(number)) for number in {*saved, *predicted} or [1]]
        if len(each) == 1:
            return each[0]
        statuses = {one.status for one in each}
        score = min((one.score for one in each if one.score is not None), default=None)
        if statuses <= {"done", "unusable"}:
            return ImageStatus("done" if "done" in statuses else "unusable", score)
        return ImageStatus("predicted" if statuses <= {"predicted", "empty"} else "started", score)

    def order(self) -> list[int]:
        """List the images: those begun, those that would teach most, the doubtful ones, the rest, and the finished."""
        ranks = {name: rank for rank, name in enumerate(self.label_next)}

        def urgency(index: int) -> tuple[int, float]:
            image = self.images.images[index]
            status, score = self.status(image)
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
        specimens = [one for image in self.images.images for one in work.by_image.get(image.key, {}).values()]
        if self.has_several:
            specimens = [replace(one, number=one.number or 1) for one in specimens]
        dataset = Dataset(str(self.store.path), work.names, specimens).by_people()
        least = min(_LEAST_POINTS, len(work.names))
        dataset = dataset.select([int((~rules.undecided(one)).sum()) >= least for one in dataset.specimens])
        is_marked = np.isfinite(dataset.points[..., 0]).any(axis=0)
        return dataset if is_marked.all() else dataset.reordered(np.array(work.names)[is_marked].tolist())

    def correction_rate(self) -> CorrectionRate:
        """Count recent corrections. Deleting a prediction, or placing a point that the model left out, is one too."""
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
        specimens = [self.shown(image, work, number) for image in self.images.images for number in self.numbers(image)]
        dataset = Dataset(str(self.store.path), work.names, [one for one in specimens if one.is_digitised])
        dataset = dataset if with_predictions else dataset.by_people()
        sized = work.with_specimens(*dataset.specimens)
        dataset = replace(dataset, specimens=[sized.on(one.ref, one.number or 1) for one in dataset.specimens])
        away = [one.image for one in self.store.away if one.is_digitised]
        return dataset.with_notes(f"Left out, as the image cannot be read: {some_of(away)}.") if away else dataset


def _applied(edit: Edit, work: Labelling, history: History) -> tuple[Labelling, int | None]:
    if not isinstance(edit, UndoRedo):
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


def _status(saved: Specimen | None, predicted: Predicted | None) -> ImageStatus:
    if saved is None:
        if predicted is None:
            return ImageStatus("empty", None)
        is_found = predicted.is_draft or not rules.guesses(predicted.specimen).all()
        return ImageStatus("predicted", predicted.score) if is_found else ImageStatus("empty", 0.0)
    status = rules.status_of(_shown(saved, predicted))
    if predicted:
        return ImageStatus(status, predicted.score)
    confidence = saved.confidence[saved.predicted & (saved.confidence >= 0)]
    return ImageStatus(status, float(confidence.mean()) if len(confidence) else None)
