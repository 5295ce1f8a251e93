"""Label maps on disk: finding them, pairing them by name, and reading them with what else is known of their knee."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError, FileError
from cytomorph.files.disk import check_writable, files_below
from cytomorph.files.knee_models import load_facts, load_knee
from cytomorph.files.knee_tables import read_row
from cytomorph.files.names import counted, some_of
from cytomorph.files.volumes import Scan, volume_name, volume_suffix
from cytomorph.knee.choices import Side
from cytomorph.knee.evidence import Gaps
from cytomorph.knee.labels import clean
from cytomorph.knee.measuring.assessment import KneeMap, split_warnings
from cytomorph.workspace.folder.artefacts import FolderArtefacts
from cytomorph.workspace.folder.knee_records import SOURCE_FILE, ResultSource
from cytomorph.workspace.folder.knee_scans import (
    distinct_names,
    doubles_among,
    name_below,
    named_as_labels,
    read_knee_labels,
    results_in,
)
from cytomorph.workspace.knees import (
    LABELS_FILE,
    MEASUREMENTS_FILE,
    REPORT_FILE,
    STATE_FILE,
    THICKNESS_FILE,
    KneeWorkspace,
    KnownLabels,
    LabelMapSource,
)
from cytomorph.workspace.progress import Progress


@dataclass(frozen=True)
class FolderLabelMaps(LabelMapSource):
    """Label maps by their names. `as_ours` believes values that a file does not name, as those of a method's result."""

    paths: Mapping[str, Path]
    label_values: str | None = None
    as_ours: bool = False

    @classmethod
    def find(cls, paths: Sequence[Path], progress: Progress, label_values: str | None = None) -> Self:
        """Name the maps in files and folders by their way from the folder given, and a result after its folder."""
        names = {file: _name(file, path) for path in paths for file in _maps_at(path, progress)}
        return cls(distinct_names(names), label_values)

    def predictions_in(self, folder: Path, progress: Progress) -> Self:
        """Find a method's results for these true maps, and give them the same names."""
        results = _paired(folder, self.find([folder], progress).paths, self.paths, progress)
        return type(self)(results, as_ours=True)

    def list(self) -> Sequence[ImageRef]:
        """List the maps, each with its path as its key."""
        return [ImageRef(str(path), name) for name, path in self.paths.items()]

    def read_labels(self, image: ImageRef) -> Scan:
        """Read a map in our values."""
        return read_knee_labels(Path(image.key), self.label_values, as_ours=self.as_ours)

    def read_known(self, image: ImageRef) -> KnownLabels:
        """Read a map and, if it is a result's, that result's side, warnings and gaps."""
        path = Path(image.key)
        is_ours = _is_result(path)
        found = read_knee_labels(path, None if is_ours else self.label_values, as_ours=is_ours)
        knee = KneeMap(clean(found.volume), found.warnings, name=image.name)
        knee, side = _with_findings(knee, path, found.is_oriented)
        return KnownLabels(knee, side or (None if found.is_oriented else "unknown"), found.notes)


@dataclass(frozen=True)
class KneeArtefacts(FolderArtefacts):
    """The files made from scans and label maps, which replace neither a `protected` input nor a scan's result."""

    def check_writable(self, name: str) -> None:
        """Raise a FileError if a file of this name could not be written, or would cost one that is needed."""
        path = Path(name)
        if path.name == REPORT_FILE and path.with_name(SOURCE_FILE).exists():
            raise FileError(f"{path.parent}: holds the result of a scan. Choose another folder.")
        if path.resolve() in self._inputs:
            raise FileError(f"{path}: is one of the label maps to work from. Choose another place with --out.")
        check_writable(path, overwrite=self.overwrite)

    @cached_property
    def _inputs(self) -> frozenset[Path]:
        return frozenset(path.resolve() for path in self.protected)


def label_map_workspace(
    paths: Sequence[Path], progress: Progress, label_values: str | None = None, *, overwrite: bool = False
) -> KneeWorkspace[FolderLabelMaps]:
    """Open label maps, folders of them, or folders of results."""
    maps = FolderLabelMaps.find(paths, progress, label_values)
    return KneeWorkspace(maps, KneeArtefacts(overwrite, tuple(maps.paths.values())), progress)


def _is_result(path: Path) -> bool:
    return path.name == LABELS_FILE and path.with_name(SOURCE_FILE).exists()


def _maps_at(path: Path, progress: Progress) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = files_below(path)
    volumes = [file for file in files if volume_suffix(file.name) and file.name != THICKNESS_FILE]
    # Beside a result's label map, any other volume is the scan or a record of corrections.
    results = {file.parent for file in files if file.name in (LABELS_FILE, SOURCE_FILE)}
    batches = {folder.parent for folder in results if folder != path}
    doubles = {double: other for batch in batches for double, other in doubles_among(results_in(batch)).items()}
    for double, other in doubles.items():
        progress.note(f"Passed over {double}: it is a second result of the scan in {other}.")
    maps = [file for file in volumes if file.name == LABELS_FILE or file.parent not in results]
    if not maps:
        raise FileError(f"{path}: holds no label maps (NIfTI, MetaImage, NRRD or OME-TIFF).")
    return [file for file in maps if file.parent not in doubles]


def _name(file: Path, given: Path) -> str:
    if file.name != LABELS_FILE:
        return volume_name(file) if file == given else name_below(file, given)
    is_top = given in (file, file.parent)
    return file.parent.resolve().name or "labels" if is_top else "-".join(file.parent.relative_to(given).parts)


def _with_findings(knee: KneeMap, path: Path, is_oriented: bool) -> tuple[KneeMap, str]:
    """Add what a result's state tells or, where that is gone, its table. Give its side too, or ""."""
    if path.name != LABELS_FILE:
        return knee, ""
    row = read_row(path.with_name(MEASUREMENTS_FILE))
    text, doubts = split_warnings(row.get("warnings", ""))
    warnings: tuple[str, ...] = (text,) if text else ()
    if not path.with_name(STATE_FILE).exists():
        if not row and _is_result(path):
            warnings = (f"The segmenter's warnings could not be read from {MEASUREMENTS_FILE}; see the report.",)
        side = row.get("side", "")
        lies_as: Side = "unknown"
        if is_oriented and side in ("left", "right"):
            lies_as = "left" if side == "left" else "right"
        return replace(knee, warnings=(*knee.warnings, *warnings), doubts=doubts, lies_as=lies_as), side
    facts = load_facts(path.with_name(STATE_FILE))
    warnings, gaps = warnings if row else facts.findings.warnings, facts.gaps or _gaps_in_scan(path.parent)
    if gaps is None:
        warnings += ("The scan was not found, so it was not checked for blank slices and voids.",)
    return replace(knee, warnings=warnings, gaps=gaps, lies_as=facts.findings.lies_as), facts.findings.side


def _gaps_in_scan(result: Path) -> Gaps | None:
    """Version 0.1 did not look for them."""
    try:
        scan = ResultSource.of_result(result).read_scan().volume
    except CytomorphError:
        return None
    knee = load_knee(result / STATE_FILE)
    knee.look_for_gaps(scan)
    return knee.gaps


def _paired(
    folder: Path, results: Mapping[str, Path], truths: Mapping[str, Path], progress: Progress
) -> dict[str, Path]:
    if len(results) == len(truths) == 1:
        return dict(zip(truths, results.values(), strict=True))
    results = _named_as_truths(named_as_labels(results, truths), truths)
    unknown = [name for name in results if name not in truths]
    if len(unknown) == len(results):
        raise FileError(
            f"{folder}: no result ({some_of(unknown, 3)}) is named like a true map ({some_of([*truths], 3)})."
        )
    if unknown:
        progress.note(f"{folder}: {counted(len(unknown), 'result')} had no true label map: {some_of(unknown)}.")
    return results


def _named_as_truths(results: dict[str, Path], truths: Collection[str]) -> dict[str, Path]:
    """One of a pair may have folders in its name that the other lacks, as `site-a` and `a` do."""
    pairs = [
        (name, true)
        for name in results.keys() - truths
        for true in truths
        if true not in results and (name.endswith(f"-{true}") or true.endswith(f"-{name}"))
    ]
    uses = Counter(name for pair in pairs for name in pair)
    renamed = {name: true for name, true in pairs if uses[name] == uses[true] == 1}
    return {renamed.get(name, name): path for name, path in results.items()}
