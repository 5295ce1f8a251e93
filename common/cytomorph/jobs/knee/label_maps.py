"""Label maps that users name: finding them, reading them, and working through many."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError, FileError
from cytomorph.files.disk import files_below
from cytomorph.files.volumes import volume_name, volume_suffix
from cytomorph.jobs.batch import for_each
from cytomorph.parallel import worker_count
from cytomorph.workspace.folder.knee_records import SOURCE_FILE
from cytomorph.workspace.folder.knee_scans import distinct_names, doubles_among, name_below, results_in
from cytomorph.workspace.knees import LABELS_FILE, THICKNESS_FILE
from cytomorph.workspace.progress import Progress, Step

Result = TypeVar("Result")


def find_label_maps(paths: Sequence[Path], progress: Progress) -> dict[str, Path]:
    """Name the maps in files and folders, by their way from the folder given. A result is named after its folder."""
    return distinct_names({file: _name(file, path) for path in paths for file in _maps_at(path, progress)})


def is_result(path: Path) -> bool:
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
        except (ValueError, ArithmeticError, LookupError, MemoryError) as error:
            # The geometry has no answer for some shapes that are no knee, and one such map must not end the batch.
            raise FileError(f"{image.key}: cannot be used as a knee ({type(error).__name__}: {error}).") from error

    images = [ImageRef(str(path), name) for name, path in maps.items()]
    results, failures = for_each(images, work_on, Step(progress, step), worker_count(jobs))
    return {image.name: result for image, result in results.items()}, [failure.message for failure in failures]
