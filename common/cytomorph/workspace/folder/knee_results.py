"""Scans on disk, each with a folder for its result."""

import json
import zlib
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from cytomorph.files.disk import check_writable, explaining, read_file, write_file
from cytomorph.files.errors import FileError
from cytomorph.files.limits import MAX_MODEL_BYTES, MEGABYTE
from cytomorph.files.nudges import nudges_to_bytes, read_nudges
from cytomorph.files.volumes import Scan, read_scan
from cytomorph.knee.nudges import Nudge, NudgeError
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.knees import LABELS_FILE, OPTIONAL_FILES, STATE_FILE, KneeStore, KneeSummary
from cytomorph.workspace.protocols import ImageRef

SOURCE_FILE = "source.json"
NUDGES_FILE = "applied-nudges.csv"


class Source(BaseModel):
    """Where a result comes from.

    Attributes
    ----------
    scan_checksum
        Tells whether a scan, wherever it lies now, is the one that was segmented and nudged.
    label_checksums
        Of the last two label maps written, so that one edited by hand is noticed even after an interrupted run.
    """

    format_version: int = 1
    name: str
    scan: str
    scan_checksum: int
    label_checksums: list[int] = []

    @classmethod
    def of_result(cls, folder: Path) -> "Source":
        try:
            return cls.model_validate(json.loads(read_file(folder / SOURCE_FILE, MEGABYTE)))
        except ValueError as error:
            raise FileError(
                f"{folder / SOURCE_FILE}: is damaged. Copy it again, or remove it and segment again."
            ) from error

    def read_scan(self) -> Scan:
        path = Path(self.scan)
        scan = read_scan(path)
        if _checksum(scan.volume) != self.scan_checksum:
            raise FileError(f"{path}: is not the scan that was segmented.")
        return scan


def in_folder(folder: Path, image: ImageRef) -> ImageRef:
    return replace(image, key=str(folder / image.key))


class _ResultFolders(KneeStore):
    """An image's key is its result folder."""

    def __init__(self) -> None:
        self._sources: dict[ImageRef, Source] = {}

    def is_done(self, image: ImageRef) -> bool:
        return Path(image.key, STATE_FILE).exists()

    def read_file(self, image: ImageRef, name: str) -> bytes:
        return read_file(Path(image.key, name), MAX_MODEL_BYTES)

    def read_nudges(self, image: ImageRef) -> Sequence[Nudge]:
        path = Path(image.key, NUDGES_FILE)
        return read_nudges(path) if path.exists() else []

    def save(self, image: ImageRef, labels: Volume, files: Mapping[str, bytes], summary: KneeSummary) -> None:
        source, nudges, folder = self._sources[image], self.read_nudges(image), Path(image.key)
        checksums = [*source.label_checksums[-1:], zlib.crc32(files[LABELS_FILE])]
        described = json.dumps(source.model_dump() | {"label_checksums": checksums}, indent=1).encode()
        if nudges or (folder / NUDGES_FILE).exists():
            write_file(folder / NUDGES_FILE, nudges_to_bytes(nudges))
        for name in set(OPTIONAL_FILES) - files.keys():
            with explaining(folder / name, "replaced"):
                (folder / name).unlink(missing_ok=True)
        for name, content in {SOURCE_FILE: described, **files}.items():
            write_file(folder / name, content)


class NewResults(_ResultFolders):
    """Scans to segment. One scan's result goes straight into `out`; several get a folder each."""

    def __init__(self, scans: Mapping[str, Path], out: Path, *, is_single: bool, overwrite: bool = False) -> None:
        super().__init__()
        self._scans = {ImageRef(str(out if is_single else out / name), name): path for name, path in scans.items()}
        self._overwrite = overwrite
        self._were_others: set[ImageRef] = set()
        for image, path in self._scans.items():
            folder = Path(image.key)
            is_ours = (folder / SOURCE_FILE).exists()
            check_writable(folder / LABELS_FILE, overwrite=overwrite or is_ours)
            if is_ours and not overwrite and (other := Source.of_result(folder).scan) != str(path.resolve()):
                raise FileError(f"{folder}: holds the result of {other}. Choose another folder, or pass --overwrite.")

    def list(self) -> Sequence[ImageRef]:
        return list(self._scans)

    def seen_from(self, folder: Path) -> Self:
        """Give the same scans and results, with every relative path starting at this folder."""
        moved = copy(self)
        moved._scans = {in_folder(folder, image): folder / path for image, path in self._scans.items()}
        return moved

    def is_done(self, image: ImageRef) -> bool:
        return not self._overwrite and super().is_done(image)

    def read_scan(self, image: ImageRef) -> Scan:
        path, folder = self._scans[image], Path(image.key)
        scan = read_scan(path)
        self._sources[image] = Source(name=image.name, scan=str(path.resolve()), scan_checksum=_checksum(scan.volume))
        if (folder / SOURCE_FILE).exists() and Source.of_result(folder).scan_checksum != _checksum(scan.volume):
            self._were_others.add(image)
        return scan

    def read_nudges(self, image: ImageRef) -> Sequence[Nudge]:
        return [] if image in self._were_others else super().read_nudges(image)

    def save(self, image: ImageRef, labels: Volume, files: Mapping[str, bytes], summary: KneeSummary) -> None:
        state = Path(image.key, STATE_FILE)
        with explaining(state, "replaced"):
            state.unlink(missing_ok=True)  # Until the new one is written, the result does not count as whole.
        if image in self._were_others:
            _keep_aside(Path(image.key, NUDGES_FILE))
        super().save(image, labels, files, summary)


class EarlierResult(_ResultFolders):
    """One result, with strokes to add to its nudges and strokes to withdraw from them."""

    def __init__(
        self,
        folder: Path,
        added: Sequence[Nudge] = (),
        withdrawn: Sequence[str] = (),
        *,
        scan: Path | None = None,
        overwrite: bool = False,
    ) -> None:
        super().__init__()
        if not (folder / STATE_FILE).exists():
            raise FileError(f"{folder}: is not the result of one knee, as it has no {STATE_FILE}.")
        source, labels = Source.of_result(folder), folder / LABELS_FILE
        if (
            not overwrite
            and labels.exists()
            and zlib.crc32(read_file(labels, MAX_MODEL_BYTES)) not in source.label_checksums
        ):
            raise FileError(f"{labels}: has been edited, and refining would replace it. Move it, or pass --overwrite.")
        self._image = ImageRef(str(folder), source.name)
        self._sources[self._image] = source.model_copy(update={"scan": str(scan.resolve())}) if scan else source
        if scan:
            self.read_scan(self._image)
        self.nudges = _merged(super().read_nudges(self._image), added, withdrawn)

    def list(self) -> Sequence[ImageRef]:
        return [self._image]

    def read_scan(self, image: ImageRef) -> Scan:
        return self._sources[image].read_scan()

    def read_nudges(self, image: ImageRef) -> Sequence[Nudge]:
        return self.nudges


def _keep_aside(path: Path) -> None:
    """Nudges for a scan that has been replaced no longer apply, but they are a person's work."""
    if path.exists() and (content := read_file(path, MAX_MODEL_BYTES)) != nudges_to_bytes([]):
        write_file(path.with_name(f"earlier-nudges-{zlib.crc32(content):08x}.csv"), content)


def _merged(earlier: Sequence[Nudge], added: Sequence[Nudge], withdrawn: Sequence[str]) -> list[Nudge]:
    """A new stroke never displaces an earlier one of its name, since every file may number its strokes from 1."""
    nudges = {nudge.stroke: nudge for nudge in earlier}
    for stroke in dict.fromkeys(withdrawn):
        if nudges.pop(stroke, None) is None:
            raise NudgeError(f"There is no stroke named {stroke!r} to withdraw. {NUDGES_FILE} lists them.")
    for nudge in added:
        names = (nudge.stroke if turn == 1 else f"{nudge.stroke} ({turn})" for turn in count(1))
        renamed = (replace(nudge, stroke=name) for name in names)
        chosen = next(candidate for candidate in renamed if nudges.get(candidate.stroke, candidate) == candidate)
        nudges[chosen.stroke] = chosen
    return list(nudges.values())


def _checksum(volume: Volume) -> int:
    return zlib.crc32(np.ascontiguousarray(volume.values).data)
