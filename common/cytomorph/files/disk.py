"""Whole files in and out, within limits that are checked before the memory for them is taken."""

import itertools
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cytomorph.errors import FileError, OutOfMemoryError
from cytomorph.files.names import natural_key

MEGABYTE = 1_000_000

MAX_IMAGE_PIXELS = 250_000_000
MAX_IMAGE_BYTES = 2_000 * MEGABYTE

MAX_LANDMARK_FILE_BYTES = 100 * MEGABYTE
MAX_LANDMARKS = 10_000
MAX_POINTS = 10_000_000

MAX_MODEL_BYTES = 2_000 * MEGABYTE

MAX_VOLUME_VOXELS = 500_000_000


@contextmanager
def explaining(path: Path, action: str) -> Iterator[None]:
    """Turn the operating system's complaints about `path` into a FileError."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{path}: cannot be {action}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise OutOfMemoryError.at(path, action) from error


def read_file(path: Path, limit: int) -> bytes:
    """Read a file of at most `limit` bytes."""
    with explaining(path, "read"):
        size = path.stat().st_size
        if size > limit:
            raise FileError(f"{path}: {size / MEGABYTE:,.0f} MB is over the limit of {limit // MEGABYTE:,} MB.")
        return path.read_bytes()


def files_below(folder: Path) -> list[Path]:
    """List a folder and its subfolders in natural order, without hidden files and the lock files of Office."""

    def walk(current: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        with explaining(current, "listed"):
            for path in sorted(current.iterdir(), key=lambda path: natural_key(path.name)):
                if path.name.startswith((".", "~$")):
                    continue
                if not path.is_dir():
                    yield path
                elif (target := path.resolve()) not in ancestors:  # A link may lead back up.
                    yield from walk(path, ancestors | {target})

    return list(walk(folder, frozenset({folder.resolve()})))


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Raise now, before a long job, if its result could not be written to `path`."""
    with explaining(path, "written"):
        if path.is_dir():
            raise FileError(f"{path}: is a folder. Give the name of a file.")
        if os.path.lexists(path) and not overwrite:
            raise FileError(f"{path}: already exists. Choose another name, or pass --overwrite to replace it.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise FileError(f"{path}: cannot be written: {folder} is not a folder that you may write to.")


def write_file(path: Path, content: bytes, *, overwrite: bool = True) -> None:
    """Write under a temporary name and rename, so that `path` never holds half a file.

    Without `overwrite`, a file at `path` stays, however late it appeared. The content then goes to a free name beside
    it, such as `points-new.csv`, and a FileError gives that name.
    """
    temporary = path.parent / f".{secrets.token_hex(8)}.tmp"
    with explaining(path, "written"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if overwrite and not path.is_dir():
                temporary.replace(path)
            elif not _claim(path, temporary):
                spare = next(name for name in _names_beside(path) if _claim(name, temporary))
                raise FileError(
                    f"{path}: appeared while the job was running, and was left as it is. The result is in {spare}."
                )
        finally:
            temporary.unlink(missing_ok=True)


def _claim(path: Path, finished: Path) -> bool:
    """Give a finished file the name `path` unless that is taken, with no moment between the test and the act."""
    try:
        try:
            path.hardlink_to(finished)
        except OSError:  # Memory sticks and some network drives have no hard links.
            path.touch(exist_ok=False)
            finished.replace(path)
    except FileExistsError:
        return False
    return True


def _names_beside(path: Path) -> Iterator[Path]:
    """Keep the suffixes, by which programs know a file."""
    stem, dot, suffixes = path.name.partition(".")
    for number in itertools.count(1):
        yield path.with_name(f"{stem}-new{number if number > 1 else ''}{dot}{suffixes}")
