"""Finding scans in folders, and pairing them with label maps."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from pydicom.misc import is_dicom

from cytomorph.errors import TrainingDataError
from cytomorph.files.disk import explaining, files_below
from cytomorph.files.errors import FileError
from cytomorph.files.names import natural_sorted, some_of
from cytomorph.files.volumes import Scan, read_labels, read_scan, volume_name, volume_suffix
from cytomorph.knee.labels import AnatomyError, check_values, relabelled
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.knee_results import SOURCE_FILE, Source
from cytomorph.workspace.knees import LABELS_FILE, THICKNESS_FILE
from cytomorph.workspace.protocols import ImageRef


def find_scans(paths: Sequence[Path]) -> dict[str, Path]:
    """Name the scans at these paths. Scans that would share a name get their folders' names in front."""
    return distinct_names(
        {scan: (*scan.parent.resolve().parts[1:], volume_name(scan)) for path in paths for scan in _scans_at(path)}
    )


def distinct_names(parts: Mapping[Path, tuple[str, ...]]) -> dict[str, Path]:
    """Name each file by as few of its last parts as tell it from the others. A file given twice counts once."""
    found = list({file.resolve(): file for file in parts}.values())
    lengths = dict.fromkeys(found, 1)
    while True:
        names = {file: "-".join(parts[file][-lengths[file] :]) for file in found}
        uses = Counter(name.casefold() for name in names.values())
        clashing = [file for file in found if uses[names[file].casefold()] > 1]
        if not clashing:
            return {name: file for file, name in names.items()}
        for file in clashing:
            lengths[file] += 1
            if lengths[file] > len(parts[file]):
                raise FileError(f"{file}: another file has the same name, {parts[file][-1]!r}. Keep one of them.")


def named_as_labels(scans: Mapping[str, Path], labels: Container[str]) -> dict[str, Path]:
    """In nnU-Net's layout, the name of a scan ends in its channel's number, and that of its labels does not."""
    return {name if name in labels else name.removesuffix("_0000"): path for name, path in scans.items()}


def _scans_at(path: Path) -> list[Path]:
    """Give a folder's volume files and the subfolders that hold DICOM files. Results of earlier runs are not scans."""
    if not path.is_dir():
        return [path]
    files = files_below(path)
    results = {file.parent for file in files if file.name == SOURCE_FILE}
    volumes = [file for file in files if volume_suffix(file.name) and not _is_output(file, results)]
    others = (file for file in files if not volume_suffix(file.name) and file.name != "DICOMDIR")
    with explaining(path, "read"):
        series = dict.fromkeys(file.parent for file in others if is_dicom(file))
    return [*volumes, *series] if volumes or len(series) > 1 else [path]


def _is_output(file: Path, results: set[Path]) -> bool:
    return file.parent in results and file.name in (LABELS_FILE, THICKNESS_FILE)


class LabelledFolders:
    """Training examples: scans with the label maps of the same names, and results with the scans that they name."""

    def __init__(
        self, scans: Path | None, labels: Path | None, results: Sequence[Path] = (), label_values: str | None = None
    ) -> None:
        self._label_values = label_values
        self._pairs = _paired(scans, labels) if scans and labels else {}
        self._results = {
            ImageRef(str(folder), str(folder)): Source.of_result(folder)
            for path in results
            for folder in _results(path)
        }

    def list(self) -> Sequence[ImageRef]:
        return [*self._pairs, *self._results]

    def read_scan(self, image: ImageRef) -> Scan:
        return self._results[image].read_scan() if image in self._results else read_scan(self._pairs[image])

    def read_labels(self, image: ImageRef) -> Volume:
        if image in self._results:
            return read_labels(Path(image.key, LABELS_FILE))
        labels = relabelled(read_labels(Path(image.key)), self._label_values)
        try:
            check_values(labels)
        except AnatomyError as error:
            raise FileError(f"{image.key}: {error}") from error
        return labels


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


def _results(path: Path) -> list[Path]:
    folders = [file.parent for file in files_below(path) if file.name == SOURCE_FILE]
    if not folders:
        raise FileError(f"{path}: holds no results of `knee segment`.")
    return folders
