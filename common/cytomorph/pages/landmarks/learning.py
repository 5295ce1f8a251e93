"""Learn from each image that people finish, and predict the rest, with no button to press."""

import hashlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np

from cytomorph.dataset import Dataset, ImageRef
from cytomorph.errors import CytomorphError
from cytomorph.files.disk import MAX_MODEL_BYTES, read_file, write_file
from cytomorph.files.landmarks.marks import DECIMALS
from cytomorph.files.models import load_model
from cytomorph.jobs.landmarks.settings import TrainSettings
from cytomorph.pages.landmarks import rules
from cytomorph.pages.landmarks.edits import Labelling
from cytomorph.pages.landmarks.session import LandmarkSession, Predicted
from cytomorph.pages.landmarks.workers import (
    CancelledError,
    ImageBatch,
    JobProcess,
    ModelInfo,
    predict_batch,
    train_batch,
    update_batch,
)
from cytomorph.workspace.folder.annotations import predicted_specimen

_PAUSE = 0.05
# Clicks come faster than this while the first image is being marked.
_QUIET_SECONDS = 0.7
_FIRST_BATCH, _LARGEST_BATCH, _DRAFT_IMAGES = 4, 32, 10
# Updates stand in for a training until they hold this share of the trained images, or this many, or people pause.
_UPDATED_SHARE, _MOST_UPDATED, _IDLE_SECONDS = 0.5, 12, 20.0


class Learner:
    """Trains and predicts in the background, while people mark images.

    `given` is a user's model, which predicts until more images are finished than it has seen. Between trainings, a copy
    of the model is updated with the images that it has not learned, each time from the model as it was trained.

    Trained models go to the store's folder, and to `copy_to` unless some other file has that name.
    """

    def __init__(
        self, session: LandmarkSession, given: ModelInfo | None, trained: ModelInfo | None, copy_to: Path | None
    ):
        self.session, self.given, self.trained = session, given, trained
        self.problem: str | None = None
        self.training: int | None = None
        self.n_waiting = 0
        self.wanted: deque[ImageRef] = deque(maxlen=2 * _FIRST_BATCH)
        self._copy_to, self._copying = copy_to, threading.RLock()
        self._updated: tuple[ModelInfo, ModelInfo] | None = None
        self._is_stopped = threading.Event()
        self._learning_from: Labelling | None = None
        self._trainer, self._predictor = JobProcess("train"), JobProcess("predict")

    def __enter__(self) -> Self:
        self._trainer.start()
        self._predictor.start()
        for loop in (self._keep_training, self._keep_predicting, self._cancel_outdated):
            threading.Thread(target=self._until_stopped, args=(loop,), daemon=True).start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._is_stopped.set()
        self._trainer.close()
        self._predictor.close()

    @property
    def fraction(self) -> float:
        """How much of the present training is done."""
        return self._trainer.fraction.value

    @property
    def is_compiling(self) -> bool:
        """Whether a worker is compiling its kernels."""
        return bool(self._trainer.is_compiling.value or self._predictor.is_compiling.value)

    @property
    def model(self) -> ModelInfo | None:
        """The model that has seen most images, of those that know no landmark but the work's."""
        names = set(self.session.work.names)
        usable = [model for model in (self.given, self.trained) if model and names.issuperset(model.names)]
        return max(usable, key=lambda model: model.n_images, default=None)

    @property
    def predicting_model(self) -> ModelInfo | None:
        """`model`, or its copy that has learned the images that were finished since."""
        model, updated = self.model, self._updated
        return updated[1] if updated and updated[0] is model else model

    def count_unpredicted(self) -> int:
        """Count the images that are still to get a prediction, or one that is better than a draft's."""
        session = self.session
        if self.problem or not (self.model or self.training):
            return 0
        return sum(
            session.is_draft(image) or (session.status(image) == ("empty", None))
            for image in session.images.images
            if image.key not in session.failures and session.status(image).status not in ("done", "unusable")
        )

    def _until_stopped(self, loop: Callable[[], None]) -> None:
        while not self._is_stopped.is_set():
            try:
                loop()
            except Exception as error:  # The page must go on, and say why nothing more is predicted.
                self.problem = str(error) if isinstance(error, CytomorphError) else f"{type(error).__name__}: {error}"
                self._wait_for_change(self.session.work)

    def _wait_for_change(self, work: Labelling, seconds: float = math.inf) -> None:
        end = time.monotonic() + seconds
        while self.session.work is work and time.monotonic() < end and not self._is_stopped.wait(_PAUSE):
            pass

    def _cancel_outdated(self) -> None:
        """Stop training on the landmarks as they were a click ago."""
        work = self.session.work
        if self._learning_from and self._learning_from.names != work.names:
            self._trainer.is_cancelled.value = True
        if self.trained and self.trained.n_images == 1 and self.trained.names != self.session.training_set().names:
            self.trained = None
        self._wait_for_change(work)

    def _keep_training(self) -> None:
        session, record = self.session, _record_path(self.session)
        work = session.work
        if self._is_stopped.wait(_QUIET_SECONDS) or session.work is not work:
            return
        if (model := self.model) and model.is_draft and self.n_waiting and not self.problem:
            return  # The user is waiting for its few predictions.
        dataset, fingerprint = session.training_set(), _fingerprint(work)
        is_learnt = self.trained is not None and record.is_file() and record.read_text() == fingerprint
        outgrows_given = self.given is None or self.given is not self.model or len(dataset) > self.given.n_images
        if is_learnt:
            self._copy_model(model_path(session))
        if is_learnt or not outgrows_given or not self._is_ready(work, dataset):
            self._wait_for_change(work)
            return
        if self._can_wait(work, dataset):
            self._wait_for_change(work, _IDLE_SECONDS)
            if session.work is not work or self._is_stopped.is_set():
                return
        is_draft = (model := self.model) is None or model.names != dataset.names
        self._learning_from, self.training = work, len(dataset)
        try:
            # The first model of these landmarks is a draft, and the full one follows at once.
            images = list(dict.fromkeys(dataset.images)) if is_draft else session.images.images
            settings = TrainSettings(model=str(model_path(session)), preset="fast" if is_draft else "balanced")
            trained = self._trainer.run(train_batch, self._batch(images, dataset), settings)
            if session.work.names != work.names:
                self.trained = None  # Its file has just been replaced.
                return
            self.trained, self.problem = replace(trained, is_draft=is_draft), None
            write_file(record, b"" if is_draft else fingerprint.encode())
            if not is_draft:
                self._copy_model(trained.path)
        except CancelledError:
            pass
        finally:
            self._learning_from, self.training = None, None

    def _is_ready(self, work: Labelling, dataset: Dataset) -> bool:
        """Wait while the first image is half marked, but not for a file in which every specimen has gaps."""
        is_complete = len(dataset.names) == len(work.names)
        has_finished = any(rules.status_of(one) == "done" for one in work.specimens.values())
        return len(dataset) > 0 and (is_complete or has_finished)

    def _can_wait(self, work: Labelling, dataset: Dataset) -> bool:
        """Tell whether all that has changed since the last training is a few more images, while others are to do."""
        session, model, record = self.session, self.trained, _record_path(self.session)
        if model is None or model is not self.model or model.names != dataset.names or not record.is_file():
            return False
        return (
            len(dataset) - model.n_images <= min(_UPDATED_SHARE * model.n_images, _MOST_UPDATED - 1)
            and record.read_text() == _fingerprint(work, model.image_names)
            and any(
                session.status(image).status not in ("done", "unusable")
                for image in session.images.images
                if image.key not in session.failures
            )
        )

    def _copy_model(self, path: Path) -> None:
        with self._copying:
            if self._copy_to and (not self._copy_to.exists() or is_own_copy(self._copy_to, self.session)):
                content = read_file(path, MAX_MODEL_BYTES)
                write_file(self._copy_to, content)
                write_file(self.session.store.folder / "copied.txt", hashlib.sha256(content).hexdigest().encode())

    def _keep_predicting(self) -> None:
        session, model, names = self.session, self.model, self.session.work.names
        if model is None:
            time.sleep(_PAUSE)
            return
        session.label_next, size = model.label_next, _FIRST_BATCH
        finished: set[ImageRef] = set()
        work, wanted, learned, predicting = None, None, None, model
        while self.model is model and session.work.names == names and not self._is_stopped.is_set():
            if work is session.work and not self.n_waiting and wanted == self.wanted.copy():
                time.sleep(_PAUSE)
                continue
            is_edited, work, wanted = work is not session.work, session.work, self.wanted.copy()
            if is_edited:
                unlearned = self._unlearned(model)
                if (news := (unlearned.images, unlearned.points.tobytes())) != learned:
                    learned, predicting, size = news, self._update(model, unlearned), _FIRST_BATCH
                    finished.clear()
            waiting = self._waiting(finished, is_draft=model.is_draft)
            self.n_waiting = len(waiting)
            if batch := waiting[:size]:
                self._predict(self._batch(batch, Dataset("", names, [])), predicting, names)
                finished.update(batch)
                size = min(2 * size, _LARGEST_BATCH)

    def _unlearned(self, model: ModelInfo) -> Dataset:
        """Give the last finished images that the model has not learned: none for a draft, which is soon replaced."""
        session, dataset = self.session, self.session.training_set()
        new = {
            image: None
            for image in dataset.images
            if image.name not in model.image_names and session.status(image).status == "done" and not model.is_draft
        }
        ranks = {key: rank for rank, key in enumerate(session.store.memory.approved)}
        latest = set(sorted(new, key=lambda image: ranks.get(image.key, -1))[-_MOST_UPDATED:])
        return dataset.select([image in latest for image in dataset.images])

    def _update(self, model: ModelInfo, unlearned: Dataset) -> ModelInfo:
        path, updated = self.session.store.folder / "updated.model", model
        if len(unlearned):
            updated = self._predictor.run(update_batch, self._batch(unlearned.distinct_images, unlearned), model, path)
        self._updated = model, updated
        with self._copying:
            if model is self.trained and not model.is_draft:
                self._copy_model(updated.path)
        return updated

    def _next_images(self) -> list[ImageRef]:
        ordered = [self.session.images.images[index] for index in self.session.order()[:_FIRST_BATCH]]
        return [*reversed(self.wanted.copy()), *ordered]

    def _waiting(self, finished: set[ImageRef], *, is_draft: bool) -> list[ImageRef]:
        """Those on the screen come first. Every image gets some prediction before any gets a newer one."""
        session = self.session
        ordered = [session.images.images[index] for index in session.order()]
        # A finished image may hold more specimens than were marked.
        settled = ("unusable",) if session.has_several else ("done", "unusable")
        if is_draft:  # The cores are better spent on the model that follows.
            ordered = ordered[:_DRAFT_IMAGES]
        return [
            image
            for image in dict.fromkeys([*self._next_images(), *sorted(ordered, key=session.has_prediction)])
            if session.status(image).status not in settled
            and (image not in finished or not (session.has_prediction(image) or image.key in session.failures))
        ]

    def _predict(self, batch: ImageBatch, model: ModelInfo, names: tuple[str, ...]) -> None:
        model_names, predictions, failures = self._predictor.run(predict_batch, batch, model, self.session.has_several)
        self.session.note_failures(failures)
        predicted = [
            Predicted(predicted_specimen(image, one).reordered(model_names, names), one.score, model.is_draft)
            for image, several in predictions.items()
            for one in several
        ]
        self.session.add_predictions(names, predicted)

    def _batch(self, images: Sequence[ImageRef], dataset: Dataset) -> ImageBatch:
        folder = self.session.images
        return ImageBatch(folder.folder, bool(folder.as_displayed), images, dataset)


def model_path(session: LandmarkSession) -> Path:
    """Give the file for the model that the page trains."""
    return session.store.folder / "landmarks.model"


def stored_model(session: LandmarkSession) -> ModelInfo | None:
    """Give the model of an earlier run. One that cannot be read is trained anew."""
    with suppress(CytomorphError, OSError):
        model = ModelInfo.of(load_model(model_path(session)), model_path(session))
        return replace(model, is_draft=not _record_path(session).read_text())
    return None


def _record_path(session: LandmarkSession) -> Path:
    """Give the file with the fingerprint of what the stored model has learned, which is empty for a draft."""
    return session.store.folder / "trained-on.txt"


def is_own_copy(path: Path, session: LandmarkSession) -> bool:
    """Tell whether a model file is the one that this page wrote last, and may therefore replace."""
    with suppress(OSError):
        return (session.store.folder / "copied.txt").read_text() == hashlib.sha256(path.read_bytes()).hexdigest()
    return False


def _fingerprint(work: Labelling, image_names: Container[str] | None = None) -> str:
    """Digest the finished images only, or those of them with these names, so that a drag starts no training."""
    digest = hashlib.sha256(repr(work.names).encode())
    for key, specimen in sorted(work.specimens.items()):
        if rules.status_of(specimen) == "done" and (image_names is None or specimen.ref.name in image_names):
            digest.update(ascii(key).encode() + np.nan_to_num(specimen.points, nan=-1).round(DECIMALS).tobytes())
    return digest.hexdigest()
