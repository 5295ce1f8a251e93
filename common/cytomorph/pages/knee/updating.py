"""Measure knees and rewrite their folders by the `refine` job, in a process that cannot hold up a stroke."""

import multiprocessing
import os
import signal
import threading
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from multiprocessing.connection import Connection
from pathlib import Path

from cytomorph.arrays import IntArray
from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError
from cytomorph.files.volumes import Scan
from cytomorph.jobs.knee.refine import refine
from cytomorph.jobs.knee.settings import RefineSettings
from cytomorph.knee.measuring.assessment import Assessment
from cytomorph.knee.segmentation import Segmentation
from cytomorph.pages.knee.measurements import Measurements
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.artefacts import FolderArtefacts
from cytomorph.workspace.folder.knee_overview import refresh_overview
from cytomorph.workspace.folder.knee_records import CorrectionChecksums, ResultSource, is_pending
from cytomorph.workspace.folder.knee_results import EarlierResult
from cytomorph.workspace.knees import LABELS_FILE, KneeSummary, KneeWorkspace
from cytomorph.workspace.progress import SilentProgress

# Strokes come in bursts. Files that the next one would outdate are not worth making.
_PAUSE_SECONDS, _POLL_SECONDS = 1.0, 0.05
_NICENESS = 5


@dataclass(frozen=True)
class Revision:
    """Checksums of all that decides a result. Rewriting its files changes none of them."""

    scan: int
    recipe: int
    edits: int
    nudges: int

    @classmethod
    def of_result(cls, folder: Path) -> "Revision":
        """Read a result folder's present revision."""
        source, corrections = ResultSource.of_result(folder), CorrectionChecksums.of_result(folder)
        scan, recipe = (
            zlib.crc32(repr(part).encode()) for part in ((source.scan_checksum, source.affine), source.recipe)
        )
        return cls(scan, recipe, corrections.edits, corrections.nudges)

    def __str__(self) -> str:
        return f"{self.scan:x}-{self.recipe:x}-{self.edits:x}-{self.nudges:x}"


def has_new_edits(folder: Path) -> bool:
    """Tell whether another program has changed the labels. Looking twice rules out a job that is just writing them."""
    return all(ResultSource.of_result(folder).is_changed(folder / LABELS_FILE) for _ in range(2))


@dataclass(frozen=True)
class Preview:
    """A knee's measurements, and the nodes at which its edits by hand hold the surfaces."""

    revision: Revision
    measurements: Measurements
    painted: Sequence[IntArray]


@dataclass(frozen=True)
class UpdateTask:
    """Measure a result, and rewrite it if strokes are pending. Only `follows_edits` lets it take in changed labels."""

    folder: Path
    revision: Revision
    follows_edits: bool = False


@dataclass(frozen=True)
class UpdateResult:
    """How a task ended: why it failed, if it did, and what the user should know about the files."""

    task: UpdateTask
    failure: str | None = None
    remarks: Sequence[str] = ()


@dataclass
class Updater:
    """Runs one task at a time, the latest first. A task replaces any that still waits for the same folder."""

    previews: dict[Path, Preview] = field(default_factory=dict)
    outcomes: dict[Path, UpdateResult] = field(default_factory=dict)
    _waiting: dict[Path, UpdateTask] = field(default_factory=dict)
    _running: UpdateTask | None = None
    _changed: threading.Condition = field(default_factory=threading.Condition)
    _is_closed: bool = False

    def __post_init__(self) -> None:
        self._start_process()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def request(self, task: UpdateTask) -> None:
        """Put a task first in line, unless it is running or waiting already."""
        with self._changed:
            if task != self._running and task != self._waiting.get(task.folder):
                self._waiting.pop(task.folder, None)
                self._waiting[task.folder] = task
                self._changed.notify()

    def is_following(self, folder: Path) -> bool:
        """Tell whether a folder's changed labels are being taken in."""
        with self._changed:
            tasks = (self._running, self._waiting.get(folder))
            return any(task and task.folder == folder and task.follows_edits for task in tasks)

    def close(self) -> None:
        """Wait for the tasks that have files to write, and stop."""
        with self._changed:
            self._waiting = {
                folder: task for folder, task in self._waiting.items() if task.follows_edits or is_pending(folder)
            }
            self._is_closed = True
            self._changed.notify()
        try:
            self._thread.join()
        finally:
            self._process.kill()
            self._process.join()

    def _start_process(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def _serve(self) -> None:
        while task := self._next_task():
            if not self._process.is_alive():
                self._start_process()
            try:
                self._connection.send(task)
                while isinstance(answer := self._connection.recv(), Preview):
                    self.previews[task.folder] = answer
            except (EOFError, OSError):
                answer = UpdateResult(
                    task, "The process that measures knees has stopped. It may have run out of memory."
                )
                self._process.join()
            self.outcomes[task.folder] = answer

    def _next_task(self) -> UpdateTask | None:
        with self._changed:
            self._running = None
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            self._running = self._waiting.popitem()[1] if self._waiting else None
            return self._running


class _NothingToWriteError(Exception):
    """A task ends before it has changed a file."""


class _ProofreadResult(EarlierResult):
    """A result that tells the page its measurements early, and is only rewritten if nobody else has changed it."""

    def __init__(self, task: UpdateTask, page: Connection) -> None:
        self._task, self._page, self._source = task, page, ResultSource.of_result(task.folder)
        super().__init__(task.folder)
        self._stop_if_outdated()

    def read_scan(self, image: ImageRef) -> Scan:
        return _last_scan(self._source.model_copy(update={"label_checksums": [], "checksums": {}}).model_dump_json())

    def with_edits(self, image: ImageRef, labels: Volume) -> Volume:
        self._stop_if_outdated()
        return super().with_edits(image, labels)

    def preview(self, image: ImageRef, knee: Segmentation, assessed: Assessment) -> None:
        self._stop_if_outdated()
        self._page.send(Preview(self._task.revision, Measurements.of(assessed), knee.painted))
        if not (self._task.follows_edits or is_pending(self._task.folder)):
            raise _NothingToWriteError
        for _ in range(round(_PAUSE_SECONDS / _POLL_SECONDS)):
            time.sleep(_POLL_SECONDS)
            self._stop_if_outdated()

    def save(self, image: ImageRef, labels: Volume, files: Mapping[str, bytes], summary: KneeSummary) -> None:
        self._stop_if_outdated()
        super().save(image, labels, files, summary)

    def _stop_if_outdated(self) -> None:
        folder = self._task.folder
        if (
            self._page.poll()  # During a task, that means that the page's process is gone.
            or Revision.of_result(folder) != self._task.revision
            or ResultSource.of_result(folder) != self._source
            or (has_new_edits(folder) and not self._task.follows_edits)
        ):
            raise _NothingToWriteError


@lru_cache(maxsize=1)
def _last_scan(source: str) -> Scan:
    return ResultSource.model_validate_json(source).read_scan()


def _work(page: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the files are still to be finished.
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    with suppress(EOFError, OSError):
        while True:
            page.send(_run(page.recv(), page))


def _run(task: UpdateTask, page: Connection) -> UpdateResult:
    try:
        recipe = ResultSource.of_result(task.folder).recipe
        settings = RefineSettings(keep_doubtful=bool(recipe and recipe.keep_doubtful))
        results = refine(KneeWorkspace(_ProofreadResult(task, page), FolderArtefacts(), SilentProgress()), settings)
        if results.failures:
            return UpdateResult(task, results.failures[0].message)
        refresh_overview(task.folder)
        return UpdateResult(task, remarks=[note for summary in results.knees.values() for note in summary.notes])
    except _NothingToWriteError:
        return UpdateResult(task)
    except CytomorphError as error:
        return UpdateResult(task, str(error))
