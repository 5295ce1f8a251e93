"""The training and prediction jobs, in processes that give way to the page and end with it."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from cytomorph.dataset import Dataset, ImageRef
from cytomorph.errors import MEMORY_ADVICE, CytomorphError, TrainingDataError
from cytomorph.files.models import load_model, save_model
from cytomorph.jobs.landmarks.settings import PredictSettings, TrainSettings
from cytomorph.landmarks.active_learning import named_to_label
from cytomorph.landmarks.prediction import Prediction
from cytomorph.shapes.semilandmarks import Semilandmarks
from cytomorph.workspace.folder import FolderArtefacts, FolderImages
from cytomorph.workspace.progress import SilentProgress
from cytomorph.workspace.protocols import SavePrediction, Workspace

Result = TypeVar("Result")

_NICENESS = 5
# In a worker: how much of its job is done, whether it compiles, and whether the page still wants the result.
_shared: dict[str, Any] = {}


class CancelledError(Exception):
    """The page no longer wants a job's result."""


class JobProcess:
    """A process for one kind of job, which keeps the job's Python code from holding up the page."""

    def __init__(self, job: str) -> None:
        self._job, self._context = job, multiprocessing.get_context("spawn")
        self.fraction, self.is_cancelled, self.is_compiling = map(self._context.RawValue, "dbb")
        self._is_closed = False

    def run(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Call a function in the process, and wait for its result."""
        self.fraction.value, self.is_cancelled.value = 0, False
        try:
            return self._pool.submit(function, *arguments).result()
        except BrokenProcessPool as error:
            if not self._is_closed:
                self.start()
            raise CytomorphError(
                f"The background job was ended, perhaps for lack of memory. {MEMORY_ADVICE}"
            ) from error
        finally:
            self.is_compiling.value = False

    def close(self) -> None:
        """End the process, even in the middle of a job."""
        self._is_closed = True
        self._lifeline.close()
        self._pool.shutdown(cancel_futures=True)

    def start(self) -> None:
        """Start the process, and have it import its job."""
        # A worker that is ended in the middle of a job leaves locks, which Python then clears up with a warning.
        os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
        end, self._lifeline = self._context.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(
            1, self._context, _prepare, (end, self.fraction, self.is_cancelled, self.is_compiling)
        )
        self._pool.submit(_load, self._job)


def _prepare(lifeline: Any, fraction: Any, is_cancelled: Any, is_compiling: Any) -> None:
    def end_with_the_page() -> None:
        lifeline.poll(None)
        os._exit(0)

    threading.Thread(target=end_with_the_page, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(AttributeError):  # Windows has none, and favours the window in front by itself.
        os.nice(_NICENESS)
    _shared.update(fraction=fraction, is_cancelled=is_cancelled, is_compiling=is_compiling)
    logging.getLogger("cytomorph").setLevel(logging.INFO)
    logging.getLogger("cytomorph").addHandler(_CompileFlag())


class _CompileFlag(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _shared["is_compiling"].value |= record.module == "compiled"


def _load(job: str) -> None:
    import_module(f"cytomorph.jobs.landmarks.{job}")


class _SharedProgress(SilentProgress):
    def update(self, step: str, fraction: float) -> None:
        _shared["fraction"].value = fraction
        if _shared["is_cancelled"].value:
            raise CancelledError


@dataclass(frozen=True)
class ImageBatch:
    """Some images of a folder, with people's points on them. It stands in for a job's landmark files."""

    folder: Path
    as_displayed: bool | None
    images: Sequence[ImageRef]
    dataset: Dataset

    def workspace(self) -> Workspace:
        """Give a workspace of just these images."""
        images = FolderImages(self.folder, SilentProgress())
        images.images, images.as_displayed = self.images, self.as_displayed
        return Workspace(images, self, FolderArtefacts(overwrite=True), _SharedProgress())

    def read(self, images: Sequence[ImageRef], semilandmarks: Semilandmarks = None) -> Dataset:
        """Give people's points on these images."""
        return replace(self.dataset, specimens=[one for image in images for one in self.dataset.on(image)])

    @contextmanager
    def writing(
        self, names: Sequence[str], *, keep_flagged: bool = False, several: bool = False
    ) -> Iterator[SavePrediction]:
        """Store nothing, as the page takes the predictions from the job's result."""
        yield lambda image, *predictions: None


@dataclass(frozen=True)
class ModelInfo:
    """What the page knows of a model, which only the workers load.

    A draft is trained quickly, on marked images alone. It doubts most others, since it cannot know how they vary.
    """

    path: Path
    names: tuple[str, ...]
    n_images: int
    label_next: Sequence[str]
    notes: Sequence[str]
    image_names: frozenset[str] = frozenset()
    is_draft: bool = False

    @classmethod
    def of(cls, model: Any, path: Path) -> "ModelInfo":
        """Sum a model up."""
        summary = model.summary_
        images = summary.get("training_images", ())
        n_images = len(images) or int(max(model.image_counts_))
        notes = summary.get("notes", ())
        return cls(path, model.names_, n_images, named_to_label(summary), notes, frozenset(map(str, images)))


def train_batch(batch: ImageBatch, settings: TrainSettings) -> ModelInfo:
    """Run the training job on a batch."""
    from cytomorph.jobs.landmarks.train import train

    result = train(batch.workspace(), settings)
    info = ModelInfo.of(result.model, Path(settings.model))
    return replace(info, notes=[*info.notes, *(f"Left out: {failure.message}" for failure in result.failures)])


def update_batch(batch: ImageBatch, model: ModelInfo, path: Path) -> ModelInfo:
    """Store under `path` a copy of the model that has also learned the batch. Give `model` if it cannot learn that."""
    from cytomorph.jobs.landmarks.train import update

    earlier = load_model(model.path)
    try:
        updated = update(batch.workspace(), earlier)
    except TrainingDataError:  # The next training says why.
        return model
    if updated is earlier:
        return model
    save_model(updated, path)
    return replace(ModelInfo.of(updated, path), notes=model.notes)


def predict_batch(
    batch: ImageBatch, model: ModelInfo, several: bool
) -> tuple[tuple[str, ...], dict[ImageRef, Sequence[Prediction]], dict[str, str]]:
    """Give the model's landmarks, its predictions, and by their keys why images could not be read."""
    from cytomorph.jobs.landmarks.predict import predict

    result = predict(batch.workspace(), PredictSettings(model=str(model.path), several=several))
    return result.names, result.specimens, {failure.image.key: failure.message for failure in result.failures}
