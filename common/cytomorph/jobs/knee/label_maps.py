"""Label maps that users name: finding them, reading them, and working through many."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from cytomorph.errors import CytomorphError
from cytomorph.files.disk import files_below
from cytomorph.files.errors import FileError
from cytomorph.files.volumes import Scan, read_label_map, volume_name, volume_suffix
from cytomorph.jobs.batch import Step, for_each
from cytomorph.knee.labels import check_values, relabelled
from cytomorph.parallel import worker_count
from cytomorph.workspace.folder.knee_scans import distinct_names
from cytomorph.workspace.knees import LABELS_FILE, THICKNESS_FILE
from cytomorph.workspace.protocols import ImageRef, Progress

Result = TypeVar("Result")


def find_label_maps(paths: Sequence[Path]) -> dict[str, Path]:
    """Name the maps in files and folders. A result of `knee segment` is named after its folder.

    Maps that would share a name get their folders' names in front.
    """
    return distinct_names({file: _name_parts(file) for path in paths for file in _maps_at(path)})


def _maps_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    volumes = [file for file in files_below(path) if volume_suffix(file.name) and file.name != THICKNESS_FILE]
    # Beside a result's label map, any other volume is the scan.
    results = {file.parent for file in volumes if file.name == LABELS_FILE}
    maps = [file for file in volumes if file.name == LABELS_FILE or file.parent not in results]
    if not maps:
        raise FileError(f"{path}: holds no label maps (NIfTI, MetaImage, NRRD or OME-TIFF).")
    return maps


def _name_parts(file: Path) -> tuple[str, ...]:
    folders = file.parent.resolve().parts[1:]
    return folders if file.name == LABELS_FILE and folders else (*folders, volume_name(file))


def read_knee_labels(path: Path, label_values: str | None) -> Scan:
    """Read a map in our values, and refuse one whose values plainly mean something else."""
    found = read_label_map(path)
    labels = relabelled(found.volume, label_values)
    check_values(labels)
    return Scan(labels, found.is_oriented)


def for_each_map(
    maps: dict[str, Path], work: Callable[[str], Result], step: str, progress: Progress, jobs: int | None
) -> tuple[dict[str, Result], list[str]]:
    """Run `work` on each name in threads. Give the results, and a message for each map that failed."""

    def work_on(image: ImageRef) -> Result:
        try:
            return work(image.name)
        except FileError:
            raise
        except CytomorphError as error:
            raise FileError(f"{image.key}: {error}") from error

    images = [ImageRef(str(path), name) for name, path in maps.items()]
    results, failures = for_each(images, work_on, Step(progress, step), worker_count(jobs))
    return {image.name: result for image, result in results.items()}, [failure.message for failure in failures]
