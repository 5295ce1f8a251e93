"""Finding scans in folders, naming their results, and pairing them with label maps.

Neither a result's name nor its folder depends on the other scans of a batch.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from pydicom.misc import is_dicom

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError, FileError, TrainingDataError
from cytomorph.files.disk import explaining, files_below
from cytomorph.files.names import natural_sorted, some_of
from cytomorph.files.volumes import Scan, SeriesChoice, read_label_map, read_scan, volume_name, volume_suffix
from cytomorph.files.volumes.dicom import scans_among
from cytomorph.knee.label_values import in_our_values
from cytomorph.knee.labels import NAMES, TIBIAL_CARTILAGE, AnatomyError
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.knee_records import (
    PENDING,
    SOURCE_FILE,
    ResultSource,
    checksum_of,
    is_checked,
    is_pending,
)
from cytomorph.workspace.knees import (
    EDITS_FILE,
    KEPT_PREFIX,
    LABELS_FILE,
    NUDGES_FILE,
    RESULT_FILES,
    LabelledScans,
    ScanSource,
)

# A subject's and a visit's.
_MOST_FOLDERS = 2
_COLLECTION = re.compile(r"(scan|image|volume|knee|input|dicom|nifti|mri)s?|data|raw|images(tr|ts)", re.IGNORECASE)

_OBVIOUS = SeriesChoice()


def name_below(path: Path, folder: Path) -> str:
    """Name something after its way from a folder, as `p1-dess` for `p1/dess.nii.gz`."""
    return "-".join([*path.relative_to(folder).parts[:-1], volume_name(path)])


def name_alone(scan: Path, out: Path) -> str:
    """Name a scan that was given by itself. It keeps its last folders, unless `out` or the user is in them too."""
    path = scan.absolute().parent.resolve() / scan.name if scan.name not in ("", "..") else scan.resolve()
    shared = {parent for place in (out.resolve(), Path.cwd()) for parent in (place, *place.parents)}
    folders = [parent.name for parent in path.parents[:_MOST_FOLDERS] if parent not in shared and parent.name]
    return "-".join([*(name for name in folders[::-1] if not _COLLECTION.fullmatch(name)), volume_name(path)])


def distinct_names(names: Mapping[Path, str]) -> dict[str, Path]:
    """Tell apart the files that would share a name. A file given twice counts once."""
    files = list({file.resolve(): file for file in names}.values())
    options = {file: _longer_names(names[file], file) for file in files}
    chosen = {file: next(options[file]) for file in files}
    while True:
        uses = Counter(name.casefold() for name in chosen.values())
        if not (clashing := [file for file in files if uses[chosen[file].casefold()] > 1]):
            return {name: file for file, name in chosen.items()}
        longer = {file: next(options[file]) for file in clashing}
        # Names that differ only in their letter case can be told apart by nothing but a number.
        is_stuck = len({str(file.resolve()).casefold() for file in clashing}) < len(clashing)
        chosen |= {file: longer[file] for file in clashing[is_stuck:]}


def _longer_names(name: str, file: Path) -> Iterator[str]:
    """Give the name, then with the ending if a file beside it differs only in that, then with ever more folders."""
    yield name
    path = file.absolute().parent.resolve() / file.name
    stem = volume_name(path)
    if file.is_file() and sum(volume_name(other) == stem for other in path.parent.iterdir()) > 1:
        name += path.name.removeprefix(stem)
        yield name
    parts = [*path.parent.parts[1:], *[path.name if name.endswith(path.name) else stem] * (path.name != LABELS_FILE)]
    longer = ("-".join(parts[-length:]) for length in range(1, len(parts) + 1))
    yield from (option for option in longer if len(option) > len(name))
    yield from (f"{name}-{number}" for number in count(2))


def results_in(out: Path) -> dict[Path, ResultSource]:
    """Find the results in a folder and in those directly below it."""
    with explaining(out, "listed"):
        folders = [out, *sorted(out.iterdir())] if out.is_dir() else []
    results = {}
    for folder in folders:
        try:
            results[folder] = ResultSource.of_result(folder)
        except CytomorphError:
            continue
    return results


def doubles_among(results: Mapping[Path, ResultSource]) -> dict[Path, Path]:
    """Give, for each result that doubles another of its batch, the one that counts: the corrected, or the newest.

    Version 0.1 made these whenever a scan's name changed.
    """
    first: dict[tuple[Path, str], Path] = {}
    batches = [folder for folder, source in results.items() if folder.name == source.name]
    ranked = sorted(batches, key=lambda folder: _worth(folder, results[folder]), reverse=True)
    counted = {folder: first.setdefault((folder.parent, results[folder].scan), folder) for folder in ranked}
    return {folder: other for folder, other in counted.items() if other != folder and not results[folder].recipe}


def _worth(folder: Path, source: ResultSource) -> tuple[bool, bool, float]:
    nudges = folder / NUDGES_FILE
    is_nudged = nudges.exists() and len(nudges.read_bytes().splitlines()) > 1
    is_corrected = is_nudged or (folder / EDITS_FILE).exists() or source.is_changed(folder / LABELS_FILE)
    return is_corrected, source.recipe is not None, (folder / SOURCE_FILE).stat().st_mtime


def assign_folders(
    scans: Mapping[str, Path], out: Path, choice: SeriesChoice, *, is_single: bool
) -> dict[ImageRef, Path]:
    """Give each scan the folder in `out` that holds its result, whatever that is called, or else a new one."""
    results = results_in(out)
    taken = {folder.name.casefold() for folder in results if folder != out}
    if is_single:
        # Alone, a scan leaves `out` itself only for its place in a batch.
        results = {folder: source for folder, source in results.items() if folder == out or folder.name == source.name}
    earlier = _earlier_folders(list(scans.values()), results, choice)
    assigned = {}
    for name, path in scans.items():
        if folder := earlier.get(path):
            assigned[ImageRef(str(folder), results[folder].name if folder == out else folder.name)] = path
        elif is_single:
            assigned[ImageRef(str(out), name)] = path
        else:
            others = taken | {other.casefold() for other in scans if other != name}
            free = next(option for option in _longer_names(name, path) if option.casefold() not in others)
            taken.add(free.casefold())
            assigned[ImageRef(str(out / free), free)] = path
    return assigned


def _earlier_folders(
    scans: Sequence[Path], results: Mapping[Path, ResultSource], choice: SeriesChoice
) -> dict[Path, Path]:
    """Find the scans' results.

    A result is known by its scan's path or, if the scan was moved or is reached through its exam, by its voxels.
    """
    doubles = doubles_among(results)
    # A folder that still has its result's name comes last, and so wins over a copy of it.
    folders = sorted(results.keys() - doubles.keys(), key=lambda folder: (folder.name == results[folder].name, folder))
    by_path = {Path(results[folder].scan): folder for folder in folders}
    found = {scan: by_path.pop(scan.resolve()) for scan in scans if scan.resolve() in by_path}
    lost = {path for path in by_path if not path.exists()}
    for scan in scans:
        path = scan.resolve()
        near = [old for old in by_path if old in lost or old.is_relative_to(path) or path.is_relative_to(old)]
        if scan in found or not near:
            continue
        try:
            checksum = checksum_of(read_scan(scan, *choice))
        except CytomorphError:
            continue
        near.sort(key=lambda old: old.parts[-2:] != path.parts[-2:])
        if same := next((old for old in near if results[by_path[old]].scan_checksum == checksum), None):
            found[scan] = by_path.pop(same)
    return found


def find_scans(paths: Sequence[Path], choice: SeriesChoice = _OBVIOUS) -> dict[str, Path]:
    """Name the scans at these paths as briefly as tells them apart, which suits pairing them with label maps."""
    return distinct_names({scan: volume_name(scan) for path in paths for scan in _scans_at(path, choice)})


def name_scans(paths: Sequence[Path], out: Path, choice: SeriesChoice = _OBVIOUS) -> dict[str, Path]:
    """Name the scans at these paths as their results in `out` are to be called."""
    names: dict[Path, str] = {}
    for path in paths:
        scans = _scans_at(path, choice)
        # A folder with one scan in it is likely to be its subject's.
        is_alone = len(scans) == 1 and path in (scans[0], scans[0].parent)
        names |= {scan: name_alone(scan, out) if is_alone or scan == path else name_below(scan, path) for scan in scans}
    return distinct_names(names)


def is_one_scan(paths: Sequence[Path], scans: Mapping[str, Path]) -> bool:
    """Tell whether one scan was given, and not a folder of them that happens to hold one."""
    return len(paths) == len(scans) == 1 and all(scan == paths[0] or scan.is_dir() for scan in scans.values())


def named_as_labels(scans: Mapping[str, Path], labels: Container[str]) -> dict[str, Path]:
    """Give scans the names of their label maps.

    nnU-Net ends the name of a scan in its channel's number, and Slicer that of a segmentation in .seg.
    """

    def as_labels(name: str) -> str:
        bare = name.removesuffix("_0000").removesuffix(".seg")
        return next((option for option in (name, bare, f"{bare}.seg") if option in labels), bare)

    return {as_labels(name): path for name, path in scans.items()}


def read_knee_labels(path: Path, label_values: str | None, *, as_ours: bool = False) -> Scan:
    """Read a map in our values, with notes on how its own were read.

    `as_ours` believes unnamed values up to 4, and in a result the patella's too: others use 5 for a tibial plate.
    """
    if path.name == LABELS_FILE and is_pending(path.parent):
        raise FileError(f"{path.parent}: {PENDING}")
    found = read_label_map(path)
    highest = max(NAMES) if path.with_name(SOURCE_FILE).exists() else TIBIAL_CARTILAGE
    if as_ours and not found.label_names and found.volume.values.max() <= highest:
        return found
    try:
        labels, notes = in_our_values(found.volume, found.label_names, label_values)
    except AnatomyError as error:
        raise FileError(f"{path}: {error}") from error
    return replace(found, volume=labels, notes=(*found.notes, *notes))


def _scans_at(path: Path, choice: SeriesChoice) -> list[Path]:
    """Give a folder's volume files, DICOM series and exams. Results of earlier runs are not scans."""
    if not path.is_dir():
        return [path]
    files = files_below(path)
    results = {file.parent for file in files if file.name == SOURCE_FILE}
    files = [file for file in files if not (file.parent in results and _is_output(file))]
    series = defaultdict(list)
    for file in files:
        with suppress(OSError):  # Reading its folder as a scan names a file that cannot be read.
            if not volume_suffix(file.name) and file.name != "DICOMDIR" and is_dicom(file):
                series[file.parent].append(file)
    volumes = [file for file in files if volume_suffix(file.name)]
    return [*volumes, *(scans_among(series, choice) if len(series) > 1 else series)] or [path]


def _is_output(file: Path) -> bool:
    return file.name in RESULT_FILES or file.name.startswith(KEPT_PREFIX)


class LabelledFolders(LabelledScans):
    """Training examples: scans with the label maps of the same names, and results with the scans that they name.

    Attributes
    ----------
    unchecked
        The results that were left out, as nobody has marked them as checked.
    """

    def __init__(
        self,
        scans: Path | None,
        labels: Path | None,
        results: Sequence[Path] = (),
        label_values: str | None = None,
        *,
        include_unchecked: bool = False,
    ) -> None:
        self._label_values = label_values
        self._pairs = _paired(scans, labels) if scans and labels else {}
        folders = find_results(results)
        self.unchecked = [folder for folder in folders if not (include_unchecked or is_checked(folder))]
        if folders and self.unchecked == folders:
            raise TrainingDataError(
                "None of the results is marked as checked. Check them with `cytomorph knee proofread`, "
                "or pass --include-unchecked to take them all as true."
            )
        self._results = {
            ImageRef(str(folder), str(folder)): ResultSource.of_result(folder)
            for folder in folders
            if folder not in self.unchecked
        }

    def list(self) -> Sequence[ImageRef]:
        """List the pairs, and then the results."""
        return [*self._pairs, *self._results]

    def read_scan(self, image: ImageRef) -> Scan:
        """Read an example's scan."""
        return self._results[image].read_scan() if image in self._results else read_scan(self._pairs[image])

    def read_labels(self, image: ImageRef) -> Volume:
        """Read an example's label map, in our values."""
        if image in self._results:
            return read_knee_labels(Path(image.key, LABELS_FILE), None, as_ours=True).volume
        return read_knee_labels(Path(image.key), self._label_values).volume


def _paired(scan_folder: Path, label_folder: Path) -> dict[ImageRef, Path]:
    """Give each pair's scan. The key of a pair is the path of its labels."""
    for folder in (scan_folder, label_folder):
        if not folder.is_dir():
            raise FileError(f"{folder}: is not a folder.")
    labels = find_scans([label_folder])
    scans = named_as_labels(find_scans([scan_folder]), labels)
    for folder, lone, lack in (
        (scan_folder, scans.keys() - labels.keys(), f"no label map in {label_folder}"),
        (label_folder, labels.keys() - scans.keys(), f"no scan in {scan_folder}"),
    ):
        if lone:
            raise TrainingDataError(f"{folder}: there is {lack} with the name of {some_of(natural_sorted(lone))}.")
    return {ImageRef(str(labels[name]), name): scans[name] for name in natural_sorted(scans)}


def find_results(paths: Sequence[Path]) -> list[Path]:
    """List the result folders at and below these paths, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        folders = [file.parent for file in files_below(path) if file.name == SOURCE_FILE]
        if not folders:
            raise FileError(f"{path}: holds no results of `knee segment`.")
        found |= {folder.resolve(): folder for folder in folders}
    return list(found.values())


@dataclass(frozen=True)
class ScanFile(ScanSource):
    """One scan on disk."""

    path: Path
    choice: SeriesChoice = _OBVIOUS

    def list(self) -> Sequence[ImageRef]:
        """List the scan, under its path."""
        return [ImageRef(str(self.path), str(self.path))]

    def read_scan(self, image: ImageRef) -> Scan:
        """Read the chosen series and echo."""
        return read_scan(self.path, *self.choice)
