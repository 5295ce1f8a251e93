"""Edits by hand to a result's label map, which are kept apart from it so that they outlast every new solution."""

from pathlib import Path

import numpy as np

from cytomorph.errors import CytomorphError
from cytomorph.files.errors import FileError
from cytomorph.files.knee_models import load_knee
from cytomorph.files.volumes import read_label_map
from cytomorph.knee.label_values import in_our_values
from cytomorph.knee.labels import BACKGROUND, NAMES, TIBIAL_CARTILAGE, AnatomyError, without_extras
from cytomorph.surfaces.volume import Volume, on_grid
from cytomorph.workspace.folder.knee_sources import Source
from cytomorph.workspace.knees import EDITS_FILE, LABELS_FILE, STATE_FILE

# In the file of edits, 0 is a voxel that nobody touched.
ERASED = 255


def gather_edits(folder: Path, source: Source, solved: Volume) -> Volume | None:
    """Give the earlier edits, with whatever was changed in the label map since it was written.

    Without the state, which tells what was written, all that differs from the new solution counts as an edit.
    """
    edits = Volume(np.zeros_like(solved.values), solved.affine)
    if (folder / EDITS_FILE).exists():
        edits = _read_on(folder / EDITS_FILE, solved)
        if not np.isin(edits.values[edits.values > 0], [*NAMES, ERASED]).all():
            raise FileError(f"{folder / EDITS_FILE}: has values other than 0 to 6 and {ERASED}.")
    if source.is_changed(folder / LABELS_FILE):
        edited = _read_on(folder / LABELS_FILE, solved, translated=True).values
        is_new = edited != laid_over(_last_solution(folder, solved), edits).values
        edits.values[is_new] = np.where(edited[is_new] == BACKGROUND, ERASED, edited[is_new])
    return edits if edits.values.any() else None


def laid_over(labels: Volume, edits: Volume) -> Volume:
    painted = np.where(edits.values == ERASED, np.uint8(BACKGROUND), edits.values)
    return Volume(np.where(edits.values > 0, painted, labels.values), labels.affine)


def _last_solution(folder: Path, solved: Volume) -> Volume:
    try:
        return on_grid(load_knee(folder / STATE_FILE).labels(), solved) or solved
    except CytomorphError:
        return solved


def _read_on(path: Path, grid: Volume, *, translated: bool = False) -> Volume:
    """Editors may swap the axes, crop the map or add values."""
    advice = "Mend it, or move it out of the folder."
    try:
        labels = read_label_map(path).volume
        if translated and labels.values.max() > max(TIBIAL_CARTILAGE, grid.values.max()):
            labels = Volume(without_extras(in_our_values(labels, {}, None)[0].values), labels.affine)
    except AnatomyError as error:
        raise FileError(f"{path}: was edited, and has new values that cannot be placed. {advice}") from error
    except FileError as error:
        raise FileError(f"{error} {advice}") from error
    if (placed := on_grid(labels, grid)) is None:
        raise FileError(f"{path}: was edited, and no longer lies on the scan's grid. {advice}")
    return placed
