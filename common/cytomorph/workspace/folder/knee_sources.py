"""`source.json`: which scan a result holds, how it was segmented, and which of its files are as we wrote them."""

import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from cytomorph.errors import CytomorphError
from cytomorph.files.disk import read_file
from cytomorph.files.errors import FileError
from cytomorph.files.knee_models import default_model_bytes, load_facts, load_knee_model
from cytomorph.files.limits import MAX_MODEL_BYTES, MEGABYTE
from cytomorph.files.volumes import Choice, Scan, read_scan
from cytomorph.workspace.knees import LABELS_FILE, STATE_FILE, Recipe

SOURCE_FILE = "source.json"
_FORMAT_VERSION = 1


class Source(BaseModel):
    """The attributes from `affine` on are absent in the results of version 0.1.

    Attributes
    ----------
    scan_checksum, affine
        They tell whether a scan, wherever it lies now, is the one that was segmented and corrected.
    label_checksums
        Of the last two label maps written, so that one edited by hand is noticed even after an interrupted run.
    checksums
        Likewise for the other files, by name.
    """

    format_version: int = _FORMAT_VERSION
    name: str
    scan: str
    scan_checksum: int
    label_checksums: list[int] = []
    affine: list[tuple[float, float, float, float]] | None = None
    is_oriented: bool | None = None
    choice: Choice = Choice()
    recipe: Recipe | None = None
    checksums: dict[str, list[int]] = {}

    @classmethod
    def of_scan(cls, name: str, path: Path, choice: Choice, scan: Scan) -> "Source":
        return cls(
            name=name,
            scan=str(path.resolve()),
            scan_checksum=checksum_of(scan),
            affine=scan.volume.affine.tolist(),
            is_oriented=scan.is_oriented,
            choice=choice,
        )

    @classmethod
    def of_result(cls, folder: Path) -> "Source":
        try:
            source = cls.model_validate(json.loads(read_file(folder / SOURCE_FILE, MEGABYTE)))
        except ValueError as error:
            raise FileError(
                f"{folder / SOURCE_FILE}: is damaged. Copy it again, or remove it and segment again."
            ) from error
        if source.format_version > _FORMAT_VERSION:
            raise FileError(f"{folder}: was made by a newer Cytomorph. Upgrade to work on it.")
        return source

    def to_bytes(self) -> bytes:
        return json.dumps(self.model_dump(), indent=1).encode()

    def read_scan(self) -> Scan:
        scan = read_scan(self.scan, *self.choice)
        if checksum_of(scan) != self.scan_checksum:
            raise FileError(f"{self.scan}: is not the scan that was segmented.")
        return scan

    def is_same_scan(self, other: "Source") -> bool:
        """Voxels that lie elsewhere are another scan: nudges, in millimetres, would no longer fit them."""
        if self.scan_checksum != other.scan_checksum:
            return False
        if self.affine is None or other.affine is None:
            return True
        return len(self.affine) == len(other.affine) and np.allclose(self.affine, other.affine, rtol=1e-3, atol=2e-3)

    def written(self, name: str) -> list[int]:
        return self.label_checksums if name == LABELS_FILE else self.checksums.get(name, [])

    def is_changed(self, path: Path) -> bool:
        """Whether a file is there, and is not as we wrote it."""
        return path.exists() and zlib.crc32(read_file(path, MAX_MODEL_BYTES)) not in self.written(path.name)

    def noting(self, files: dict[str, bytes], on_disk: dict[str, int]) -> "Source":
        """Add the checksums of files about to be written to those of ours that are `on_disk`."""
        known = {name: [checksum] for name, checksum in on_disk.items()}
        checksums = known | {name: [*known.get(name, []), zlib.crc32(content)] for name, content in files.items()}
        return self.model_copy(update={"label_checksums": checksums.pop(LABELS_FILE), "checksums": checksums})


def checksum_of(scan: Scan) -> int:
    return zlib.crc32(np.ascontiguousarray(scan.volume.values).data)


def completed(source: Source, folder: Path, wanted: Recipe | None = None) -> Source:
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
