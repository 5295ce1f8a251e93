"""Finding scans in folders, and pairing them with label maps."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydicom.misc import is_dicom

from cytomorph.errors import TrainingDataError
from cytomorph.files.disk import files_below
from cytomorph.files.errors import FileError
from cytomorph.files.names import natural_sorted, some_of
from cytomorph.files.volumes import Choice, Scan, read_label_map, read_scan, volume_name, volume_suffix
from cytomorph.files.volumes.exams import scans_among
from cytomorph.knee.label_values import in_our_values
from cytomorph.knee.labels import NAMES, TIBIAL_CARTILAGE, AnatomyError
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.knee_checks import PENDING, is_checked, is_pending
from cytomorph.workspace.folder.knee_names import distinct_names, name_alone, name_below
from cytomorph.workspace.folder.knee_sources import SOURCE_FILE, Source
from cytomorph.workspace.knees import KEPT_PREFIX, LABELS_FILE, RESULT_FILES
from cytomorph.workspace.protocols import ImageRef

_OBVIOUS = Choice()


def find_scans(paths: Sequence[Path], choice: Choice = _OBVIOUS) -> dict[str, Path]:
    """Name the scans at these paths as briefly as tells them apart, which suits pairing them with label maps."""
    return distinct_names({scan: volume_name(scan) for path in paths for scan in _scans_at(path, choice)})


def name_scans(paths: Sequence[Path], out: Path, choice: Choice = _OBVIOUS) -> dict[str, Path]:
    """Name the scans at these paths as their results in `out` are to be called."""
    names: dict[Path, str] = {}
    for path in paths:
        scans = _scans_at(path, choice)
        # A folder with one scan in it is likely to be its subject's.
        is_alone = len(scans) == 1 and path in (scans[0], scans[0].parent)
        names |= {scan: name_alone(scan, out) if is_alone or scan == path else name_below(scan, path) for scan in scans}
    return distinct_names(names)


def is_one_scan(paths: Sequence[Path], scans: Mapping[str, Path]) -> bool:
    """Whether one scan was given, and not a folder of them that happens to hold one."""
    return len(paths) == len(scans) == 1 and all(scan == paths[0] or scan.is_dir() for scan in scans.values())


def named_as_labels(scans: Mapping[str, Path], labels: Container[str]) -> dict[str, Path]:
    """nnU-Net ends the name of a scan in its channel's number, and Slicer that of a segmentation in .seg."""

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


def _scans_at(path: Path, choice: Choice) -> list[Path]:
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


class LabelledFolders:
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
            ImageRef(str(folder), str(folder)): Source.of_result(folder)
            for folder in folders
            if folder not in self.unchecked
        }

    def list(self) -> Sequence[ImageRef]:
        return [*self._pairs, *self._results]

    def read_scan(self, image: ImageRef) -> Scan:
        return self._results[image].read_scan() if image in self._results else read_scan(self._pairs[image])

    def read_labels(self, image: ImageRef) -> Volume:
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
