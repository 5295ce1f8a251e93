"""What commands print, and how they end."""

import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sized
from contextlib import contextmanager, suppress
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TextIO

from pydantic import ValidationError

from cytomorph.files.names import counted
from cytomorph.workspace.progress import printable

if TYPE_CHECKING:
    from flask import Blueprint

FAILED, WRONG_USAGE, INTERRUPTED = 1, 2, 130


class UsageError(Exception):
    """Options that do not go together, or one that is missing."""


class Reported(Protocol):
    """What a job gives to print, whether it ran on a folder or on a project."""

    @property
    def summary(self) -> str:
        """The result, as text."""

    @property
    def failures(self) -> Sized:
        """The images that could not be used."""


class SteadyStream:
    """A standard stream that drops its text once it is closed or full, so that the job goes on and keeps its result."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or StringIO()
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        """Write text, unless the stream has failed."""
        with self._noting_failure():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        """Flush the stream, unless it has failed."""
        with self._noting_failure():
            self._stream.flush()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error
            # Python would try the buffered text again at exit, and complain.
            with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


def silence_decoders() -> None:
    """They describe damage to a file without naming it. Our own message does both."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    warnings.filterwarnings("ignore", module=r"(PIL|pydicom)\b")
    logging.getLogger("tifffile").disabled = True


def complain(message: str) -> None:
    """Print an error."""
    _write(f"Error: {message}", sys.stderr)


def finish(summary: str, failures: Sized = (), *, quiet: bool = False) -> int:
    """Print a job's result, and give the exit code. The failures were described as they happened."""
    if not quiet:
        _write(summary, sys.stdout)
    if len(failures):
        complain(f"{counted(len(failures), 'image')} could not be used; the causes are above.")
        return FAILED
    return 0


def usage_message(error: Exception) -> str:
    """Word pydantic's complaints about a settings class in terms of options."""
    if not isinstance(error.__cause__, ValidationError):
        return str(error)
    lines = []
    for problem in error.__cause__.errors():
        option = "".join(f"--{str(name).replace('_', '-')}: " for name in problem["loc"][:1])
        if problem["type"] == "string_pattern_mismatch":  # Its own message quotes the regular expression.
            lines.append(f"{option}{problem['input']!r} is not written in the form that the option takes.")
        else:
            lines.append(option + problem["msg"].removeprefix("Value error, "))
    return "\n".join(lines)


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def serve(page: "Blueprint", port: int, *, no_browser: bool) -> int:
    """Print a page's address, open it, and answer its requests until Ctrl-C."""
    import webbrowser

    from cytomorph.pages.server import listening

    with listening(page, port) as server:
        finish(f"Proofread at {server.address}\nEvery edit is saved at once. Press Ctrl-C to stop.")
        sys.stdout.flush()
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(server.invitation,), daemon=True).start()
        server.run()
    return 0
