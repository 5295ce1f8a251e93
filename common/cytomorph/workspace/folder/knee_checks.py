"""How far a result is proofread: whether its files follow its strokes, and whether a person has checked it."""

import zlib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cytomorph.files.disk import explaining, read_file, write_file
from cytomorph.files.limits import MAX_MODEL_BYTES, MEGABYTE
from cytomorph.files.nudges import nudges_to_bytes
from cytomorph.workspace.folder.knee_sources import Source
from cytomorph.workspace.knees import EDITS_FILE, LABELS_FILE, NUDGES_FILE

CHECKED_FILE, PENDING_FILE = "checked.json", "strokes-pending.txt"
PENDING = (
    "The latest strokes are not yet in the labels and measurements. "
    "Run `cytomorph knee refine` or `cytomorph knee proofread` on this folder."
)


class Corrections(BaseModel):
    """The checksums of a result's strokes and edits by hand. A check holds for those that the person saw."""

    format_version: int = 1
    nudges: int
    edits: int

    @classmethod
    def of_result(cls, folder: Path) -> "Corrections":
        def checksum(name: str, if_absent: bytes) -> int:
            return zlib.crc32(read_file(folder / name, MAX_MODEL_BYTES) if (folder / name).exists() else if_absent)

        return cls(nudges=checksum(NUDGES_FILE, nudges_to_bytes([])), edits=checksum(EDITS_FILE, b""))


def is_checked(folder: Path) -> bool:
    """Whether a person has marked the result as checked, and nothing has changed it since."""
    if not (folder / CHECKED_FILE).exists() or not (folder / LABELS_FILE).exists():
        return False
    try:
        seen = Corrections.model_validate_json(read_file(folder / CHECKED_FILE, MEGABYTE))
    except ValidationError:
        return False
    return seen == Corrections.of_result(folder) and not Source.of_result(folder).is_changed(folder / LABELS_FILE)


def set_checked(folder: Path, *, checked: bool) -> None:
    """Mark a result as checked with the corrections that it has now, or take the mark away."""
    if checked:
        write_file(folder / CHECKED_FILE, Corrections.of_result(folder).model_dump_json(indent=1).encode())
    else:
        _remove(folder / CHECKED_FILE)


def is_pending(folder: Path) -> bool:
    """Whether strokes were stored that the result's other files do not follow yet."""
    return (folder / PENDING_FILE).exists()


def set_pending(folder: Path, *, pending: bool) -> None:
    """Leave a note beside a result's outdated numbers, or take it away."""
    if not pending:
        _remove(folder / PENDING_FILE)
    elif not is_pending(folder):
        write_file(folder / PENDING_FILE, f"{PENDING}\n".encode())


def _remove(path: Path) -> None:
    with explaining(path, "removed"):
        path.unlink(missing_ok=True)
