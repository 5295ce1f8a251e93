"""What a scan's result is called, and which folder it has. Neither depends on the other scans of a batch."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

from cytomorph.errors import CytomorphError
from cytomorph.files.disk import explaining
from cytomorph.files.volumes import Choice, read_scan, volume_name
from cytomorph.workspace.folder.knee_sources import SOURCE_FILE, Source, checksum_of
from cytomorph.workspace.knees import EDITS_FILE, LABELS_FILE, NUDGES_FILE
from cytomorph.workspace.protocols import ImageRef

# A subject's and a visit's.
_MOST_FOLDERS = 2
_COLLECTION = re.compile(r"(scan|image|volume|knee|input|dicom|nifti|mri)s?|data|raw|images(tr|ts)", re.IGNORECASE)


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


def results_in(out: Path) -> dict[Path, Source]:
    """Find the results in a folder and in those directly below it."""
    with explaining(out, "listed"):
        folders = [out, *sorted(out.iterdir())] if out.is_dir() else []
    results = {}
    for folder in folders:
        try:
            results[folder] = Source.of_result(folder)
        except CytomorphError:
            continue
    return results


def doubles_among(results: Mapping[Path, Source]) -> dict[Path, Path]:
    """Give, for each result that doubles another of its batch, the one that counts: the corrected, or the newest.

    Version 0.1 made these whenever a scan's name changed.
    """
    first: dict[tuple[Path, str], Path] = {}
    batches = [folder for folder, source in results.items() if folder.name == source.name]
    ranked = sorted(batches, key=lambda folder: _worth(folder, results[folder]), reverse=True)
    counted = {folder: first.setdefault((folder.parent, results[folder].scan), folder) for folder in ranked}
    return {folder: other for folder, other in counted.items() if other != folder and not results[folder].recipe}


def _worth(folder: Path, source: Source) -> tuple[bool, bool, float]:
    nudges = folder / NUDGES_FILE
    is_nudged = nudges.exists() and len(nudges.read_bytes().splitlines()) > 1
    is_corrected = is_nudged or (folder / EDITS_FILE).exists() or source.is_changed(folder / LABELS_FILE)
    return is_corrected, source.recipe is not None, (folder / SOURCE_FILE).stat().st_mtime


def assign_folders(scans: Mapping[str, Path], out: Path, choice: Choice, *, is_single: bool) -> dict[ImageRef, Path]:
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


def _earlier_folders(scans: Sequence[Path], results: Mapping[Path, Source], choice: Choice) -> dict[Path, Path]:
    """A result is known by its scan's path or, if the scan was moved or is reached through its exam, by its voxels."""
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
