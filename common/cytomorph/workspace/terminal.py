"""Progress on a terminal."""

import logging
import re
from typing import Self

from rich import progress
from rich.console import Console

_LOG = logging.getLogger("cytomorph")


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
        self._bar.update(self._task, description=printable(step), completed=fraction)

    def note(self, message: str) -> None:
        self._console.print(printable(message))

    def emit(self, record: logging.LogRecord) -> None:
        self.note(record.getMessage())
