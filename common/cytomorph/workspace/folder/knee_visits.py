"""`tracking.json`: which result folders are the visits of one knee."""

import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cytomorph.files.disk import read_file, write_file
from cytomorph.files.errors import FileError
from cytomorph.files.limits import MAX_MODEL_BYTES

TRACKING_FILE = "tracking.json"
_FORMAT_VERSION = 1


class TrackedKnees(BaseModel):
    """What `knee track` last did in a folder. A knee that was tracked outside a cohort has the subject "".

    Attributes
    ----------
    subjects
        Each one's result folders by visit, in time order, as paths from this file's folder.
    problems
        Why some subjects have no change.
    checksums
        Of the tables as we wrote them, by name.
    """

    format_version: int = _FORMAT_VERSION
    subjects: dict[str, dict[str, str]] = {}
    problems: dict[str, str] = {}
    checksums: dict[str, int] = {}

    @classmethod
    def of_folder(cls, out: Path) -> "TrackedKnees":
        """Read it. It is empty if nothing was tracked there."""
        if not (path := out / TRACKING_FILE).exists():
            return cls()
        try:
            tracked = cls.model_validate_json(read_file(path, MAX_MODEL_BYTES))
        except ValidationError as error:
            raise FileError(f"{path}: is damaged. Remove it, and track again.") from error
        if tracked.format_version > _FORMAT_VERSION:
            raise FileError(f"{out}: was made by a newer Cytomorph. Upgrade to work on it.")
        return tracked

    def write(self, out: Path) -> None:
        write_file(out / TRACKING_FILE, self.model_dump_json(indent=1).encode())


def find_visits(result: Path) -> tuple[Path, dict[str, Path]] | None:
    """Give the folder in which a result was tracked, and its knee's result folders by visit."""
    result = result.resolve()
    for out in result.parents[:2]:
        for visits in TrackedKnees.of_folder(out).subjects.values():
            if result.relative_to(out).as_posix() in visits.values():
                return out, {visit: out / folder for visit, folder in visits.items()}
    return None


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """Give the folder for each subject or visit, which any system can hold."""
    folders = {name: re.sub(r"[^\w.+ -]", "_", name).strip(". ") or "_" for name in names}
    owners: dict[str, str] = {}
    for name, folder in folders.items():
        if (other := owners.setdefault(folder.casefold(), name)) != name:
            raise FileError(f"{other!r} and {name!r} would share the folder {folder}. Rename one of them.")
    return folders
