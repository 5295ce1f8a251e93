"""The small records that go with result folders.

`source.json` says which scan a result holds, how it was segmented, and which of its files are as we wrote them.
`checked.json` and `strokes-pending.txt` say how far it is proofread, and `tracking.json` which results are the visits
of one knee.
"""

import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from cytomorph.errors import CytomorphError, FileError
from cytomorph.files.disk import MAX_MODEL_BYTES, MEGABYTE, explaining, read_file, write_file
from cytomorph.files.knee_models import default_model_bytes, load_facts, load_knee_model
from cytomorph.files.nudges import nudges_to_bytes
from cytomorph.files.volumes import Scan, SeriesChoice, read_scan
from cytomorph.workspace.knees import EDITS_FILE, LABELS_FILE, NUDGES_FILE, STATE_FILE, SegmentationRecipe

SOURCE_FILE = "source.json"
_SOURCE_VERSION = 1

CHECKED_FILE, PENDING_FILE = "checked.json", "strokes-pending.txt"
PENDING = (
    "The latest strokes are not yet in the labels and measurements. "
    "Run `cytomorph knee refine` or `cytomorph knee proofread` on this folder."
)

TRACKING_FILE = "tracking.json"
_TRACKING_VERSION = 1


class ResultSource(BaseModel):
    """A result's `source.json`. The attributes from `affine` on are absent in the results of version 0.1.

    Attributes
    ----------
    scan_checksum, affine
        They tell whether a scan, wherever it lies now, is the one that was segmented and corrected.
    label_checksums
        Of the last two label maps written, so that one edited by hand is noticed even after an interrupted run.
    checksums
        Likewise for the other files, by name.
    """

    format_version: int = _SOURCE_VERSION
    name: str
    scan: str
    scan_checksum: int
    label_checksums: list[int] = []
    affine: list[tuple[float, float, float, float]] | None = None
    is_oriented: bool | None = None
    choice: SeriesChoice = SeriesChoice()
    recipe: SegmentationRecipe | None = None
    checksums: dict[str, list[int]] = {}

    @classmethod
    def of_scan(cls, name: str, path: Path, choice: SeriesChoice, scan: Scan) -> "ResultSource":
        """Describe a scan that is about to be segmented."""
        return cls(
            name=name,
            scan=str(path.resolve()),
            scan_checksum=checksum_of(scan),
            affine=scan.volume.affine.tolist(),
            is_oriented=scan.is_oriented,
            choice=choice,
        )

    @classmethod
    def of_result(cls, folder: Path) -> "ResultSource":
        """Read a result's record, or raise a FileError."""
        try:
            source = cls.model_validate(json.loads(read_file(folder / SOURCE_FILE, MEGABYTE)))
        except ValueError as error:
            raise FileError(
                f"{folder / SOURCE_FILE}: is damaged. Copy it again, or remove it and segment again."
            ) from error
        if source.format_version > _SOURCE_VERSION:
            raise FileError(f"{folder}: was made by a newer Cytomorph. Upgrade to work on it.")
        return source

    def to_bytes(self) -> bytes:
        """Give the content of `source.json`."""
        return json.dumps(self.model_dump(), indent=1).encode()

    def read_scan(self) -> Scan:
        """Read the scan again, and refuse one that has changed."""
        scan = read_scan(self.scan, *self.choice)
        if checksum_of(scan) != self.scan_checksum:
            raise FileError(f"{self.scan}: is not the scan that was segmented.")
        return scan

    def is_same_scan(self, other: "ResultSource") -> bool:
        """Tell whether two records are of one scan.

        Voxels that lie elsewhere are another scan: nudges, in millimetres, would no longer fit them.
        """
        if self.scan_checksum != other.scan_checksum:
            return False
        if self.affine is None or other.affine is None:
            return True
        return len(self.affine) == len(other.affine) and np.allclose(self.affine, other.affine, rtol=1e-3, atol=2e-3)

    def written(self, name: str) -> list[int]:
        """Give the checksums of what we last wrote under this name."""
        return self.label_checksums if name == LABELS_FILE else self.checksums.get(name, [])

    def is_changed(self, path: Path) -> bool:
        """Tell whether a file is there, and is not as we wrote it."""
        return path.exists() and zlib.crc32(read_file(path, MAX_MODEL_BYTES)) not in self.written(path.name)

    def noting(self, files: dict[str, bytes], on_disk: dict[str, int]) -> "ResultSource":
        """Add the checksums of files about to be written to those of ours that are `on_disk`."""
        known = {name: [checksum] for name, checksum in on_disk.items()}
        checksums = known | {name: [*known.get(name, []), zlib.crc32(content)] for name, content in files.items()}
        return self.model_copy(update={"label_checksums": checksums.pop(LABELS_FILE), "checksums": checksums})


def checksum_of(scan: Scan) -> int:
    """Give the checksum of a scan's voxels."""
    return zlib.crc32(np.ascontiguousarray(scan.volume.values).data)


def completed(source: ResultSource, folder: Path, wanted: SegmentationRecipe | None = None) -> ResultSource:
    """Add to the source of a result of version 0.1 what its state tells. What it cannot tell is taken as `wanted`."""
    if source.recipe:
        return source
    try:
        facts = load_facts(folder / STATE_FILE)
    except CytomorphError:
        return source
    source = source.model_copy(update={"affine": source.affine or facts.affine.tolist()})
    if wanted is None:
        return source
    # A left knee's faces are turned over.
    is_default = np.array_equal(np.sort(facts.faces), np.sort(load_knee_model().shapes[0].mean.faces))
    recipe = replace(
        wanted,
        model=zlib.crc32(default_model_bytes()) if is_default else -1,
        costs=facts.findings.costs,
        side="auto" if wanted.side == "auto" else facts.findings.side,
        max_thickness=facts.size.max_thickness,
    )
    return source.model_copy(update={"recipe": recipe})


class CorrectionChecksums(BaseModel):
    """The checksums of a result's strokes and edits by hand. A check holds for those that the person saw."""

    format_version: int = 1
    nudges: int
    edits: int

    @classmethod
    def of_result(cls, folder: Path) -> "CorrectionChecksums":
        """Read those of a result folder as it is now."""

        def checksum(name: str, if_absent: bytes) -> int:
            return zlib.crc32(read_file(folder / name, MAX_MODEL_BYTES) if (folder / name).exists() else if_absent)

        return cls(nudges=checksum(NUDGES_FILE, nudges_to_bytes([])), edits=checksum(EDITS_FILE, b""))


def is_checked(folder: Path) -> bool:
    """Tell whether a person has marked the result as checked, and nothing has changed it since."""
    if not (folder / CHECKED_FILE).exists() or not (folder / LABELS_FILE).exists():
        return False
    try:
        seen = CorrectionChecksums.model_validate_json(read_file(folder / CHECKED_FILE, MEGABYTE))
    except ValidationError:
        return False
    return seen == CorrectionChecksums.of_result(folder) and not ResultSource.of_result(folder).is_changed(
        folder / LABELS_FILE
    )


def set_checked(folder: Path, *, checked: bool) -> None:
    """Mark a result as checked with the corrections that it has now, or take the mark away."""
    if checked:
        write_file(folder / CHECKED_FILE, CorrectionChecksums.of_result(folder).model_dump_json(indent=1).encode())
    else:
        _remove(folder / CHECKED_FILE)


def is_pending(folder: Path) -> bool:
    """Tell whether strokes were stored that the result's other files do not follow yet."""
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

    format_version: int = _TRACKING_VERSION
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
        if tracked.format_version > _TRACKING_VERSION:
            raise FileError(f"{out}: was made by a newer Cytomorph. Upgrade to work on it.")
        return tracked

    def write(self, out: Path) -> None:
        """Store it in a folder."""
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
