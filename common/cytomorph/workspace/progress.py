"""A job's progress: shown on a terminal, shown in Cytomine or not shown, and divided among the job's steps."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import Protocol, Self

from rich import progress
from rich.console import Console

from cytomorph.errors import CytomorphError

_LOG = logging.getLogger("cytomorph")

INTERVAL = 1.0


class Progress(Protocol):
    """Where a job says how far it is, and what the user should know."""

    def update(self, step: str, fraction: float) -> None:
        """Say what the job is doing, and how much of the whole job is done."""

    def note(self, message: str) -> None:
        """Tell the user something that should outlast the progress bar."""


class SilentProgress:
    """The progress of a worker on another machine."""

    def update(self, step: str, fraction: float) -> None:
        """Show nothing."""

    def note(self, message: str) -> None:
        """Say nothing."""


def printable(text: str) -> str:
    """Keep a name from a file from steering the terminal, or from being impossible to encode."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)


class TerminalProgress(logging.Handler):
    """Prints notes on standard error. Inside a `with` block, it also shows the log and, on a terminal, a bar."""

    def __init__(self, *, quiet: bool = False) -> None:
        super().__init__(logging.WARNING if quiet else logging.INFO)
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("Starting", total=1.0)
        self._shows_bar = self._console.is_terminal and not quiet

    def __enter__(self) -> Self:
        _LOG.setLevel(logging.INFO)
        _LOG.addHandler(self)
        if self._shows_bar:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        _LOG.removeHandler(self)
        if self._shows_bar:
            self._bar.stop()

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        # A worker in another process prints on a console of its own.
        return type(self), ()

    def update(self, step: str, fraction: float) -> None:
        """Move the bar."""
        self._bar.update(self._task, description=printable(step), completed=fraction)

    def note(self, message: str) -> None:
        """Print a message above the bar."""
        self._console.print(printable(message))

    def emit(self, record: logging.LogRecord) -> None:
        """Print an entry of the log."""
        self.note(record.getMessage())


class StatusProgress:
    """While open, passes the latest step and percentage to `show`. Notes go to `log`."""

    def __init__(self, show: Callable[[str, int], None], log: Callable[[str], None]) -> None:
        self._show = show
        self._log = log
        self._latest: tuple[str, int] | None = None
        self._closed = Event()
        self._thread = Thread(target=self._keep_showing, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        # Waiting keeps a late update from overwriting the result.
        self._closed.set()
        self._thread.join()

    def update(self, step: str, fraction: float) -> None:
        """Remember the step, which is shown within a second."""
        self._latest = step, int(100 * fraction)

    def note(self, message: str) -> None:
        """Log a message."""
        self._log(message)

    def _keep_showing(self) -> None:
        shown = None
        while not self._closed.wait(INTERVAL):
            if (latest := self._latest) and latest != shown:
                with suppress(CytomorphError):
                    self._show(*latest)
                    shown = latest


@dataclass(frozen=True)
class Step:
    """One part of a job, which fills the progress bar from `start` to `end` when called with its own fraction."""

    progress: Progress
    name: str
    start: float = 0.0
    end: float = 1.0

    def __call__(self, fraction: float) -> None:
        """Show that this fraction of the step is done."""
        self.progress.update(self.name, self.start + fraction * (self.end - self.start))


@dataclass(frozen=True)
class PartOfProgress:
    """Shows a whole job's progress in one stretch of a longer bar."""

    whole: Progress
    start: float
    end: float
    label: str = ""
    said: set[str] = field(default_factory=set)

    def update(self, step: str, fraction: float) -> None:
        """Move the whole bar within this stretch."""
        self.whole.update(self.label + step, self.start + fraction * (self.end - self.start))

    def note(self, message: str) -> None:
        """Pass a message on, unless it has been said."""
        if message not in self.said:
            self.said.add(message)
            self.whole.note(message)
