"""Scans on disk, each with a folder for its result. Whatever we did not write there is kept.

Edits by hand to a label map are kept apart from it, so that they outlast every new solution.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Self

import numpy as np

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError, FileError
from cytomorph.files.disk import MAX_MODEL_BYTES, check_writable, explaining, read_file, write_file
from cytomorph.files.knee_models import load_knee
from cytomorph.files.names import counted
from cytomorph.files.nudges import nudges_to_bytes, read_nudges
from cytomorph.files.volumes import Scan, SeriesChoice, read_label_map, read_scan, volume_to_bytes
from cytomorph.knee.label_values import in_our_values
from cytomorph.knee.labels import BACKGROUND, NAMES, TIBIAL_CARTILAGE, AnatomyError, without_extras
from cytomorph.knee.nudges import Nudge, NudgeError
from cytomorph.surfaces.volume import Volume, on_grid
from cytomorph.workspace.folder.knee_records import (
    SOURCE_FILE,
    ResultSource,
    completed,
    find_visits,
    is_checked,
    is_pending,
    set_checked,
    set_pending,
)
from cytomorph.workspace.folder.knee_scans import assign_folders
from cytomorph.workspace.knees import (
    EDITS_FILE,
    KEPT_PREFIX,
    LABELS_FILE,
    MEASUREMENTS_FILE,
    NUDGES_FILE,
    RESULT_FILES,
    STATE_FILE,
    KneeStore,
    KneeSummary,
    SegmentationRecipe,
    Visit,
)

_OBVIOUS = SeriesChoice()

# In the file of edits, 0 is a voxel that nobody touched.
ERASED = 255


def keep_aside(path: Path) -> Path:
    """Copy a file to a name that its content decides, so that no copy replaces another."""
    content = read_file(path, MAX_MODEL_BYTES)
    stem, dot, suffix = path.name.removeprefix("applied-").partition(".")
    kept = path.with_name(f"{KEPT_PREFIX}{stem}-{zlib.crc32(content):08x}{dot}{suffix}")
    if not kept.exists() or read_file(kept, MAX_MODEL_BYTES) != content:
        write_file(kept, content, overwrite=False)
    return kept


def stored_nudges(folder: Path) -> list[Nudge]:
    """Read the strokes that hold for a result."""
    return read_nudges(folder / NUDGES_FILE) if (folder / NUDGES_FILE).exists() else []


def store_nudges(folder: Path, nudges: Sequence[Nudge], earlier: Sequence[Nudge]) -> Path | None:
    """Replace a result's `earlier` strokes. A file that holds more than those is kept, under the name returned."""
    path, content = folder / NUDGES_FILE, nudges_to_bytes(nudges)
    old = read_file(path, MAX_MODEL_BYTES) if path.exists() else nudges_to_bytes([])
    kept = None if old == nudges_to_bytes(earlier) else keep_aside(path)
    if content != old:
        set_pending(folder, pending=True)
        write_file(path, content)
        set_pending(folder, pending=True)  # A job that was just finishing may have taken the note away.
    return kept


class _ResultFolders(KneeStore):
    """An image's key is its result folder."""

    edits_steer = True

    def __init__(self) -> None:
        self._sources: dict[ImageRef, ResultSource] = {}
        # The sources of the results whose edits by hand still hold.
        self._earlier: dict[ImageRef, ResultSource] = {}
        self._were_others: set[ImageRef] = set()
        # The strokes on disk when the job first asked. More may be drawn while it runs.
        self._found: dict[ImageRef, list[Nudge]] = {}
        self._edits: dict[ImageRef, Volume | None] = {}
        self._remarks: dict[ImageRef, list[str]] = defaultdict(list)

    def is_done(self, image: ImageRef) -> bool:
        return Path(image.key, STATE_FILE).exists()

    def read_file(self, image: ImageRef, name: str) -> bytes:
        return read_file(Path(image.key, name), MAX_MODEL_BYTES)

    def read_nudges(self, image: ImageRef) -> Sequence[Nudge]:
        if image not in self._found:
            self._found[image] = [] if image in self._were_others else stored_nudges(Path(image.key))
        return self._amended(self._found[image])

    def with_edits(self, image: ImageRef, labels: Volume) -> Volume:
        if image not in self._edits:
            earlier = self._earlier.get(image)
            self._edits[image] = gather_edits(Path(image.key), earlier, labels) if earlier else None
        return laid_over(labels, edits) if (edits := self._edits[image]) else labels

    def save(self, image: ImageRef, labels: Volume, files: Mapping[str, bytes], summary: KneeSummary) -> None:
        folder, source, nudges = Path(image.key), self._sources[image], self.read_nudges(image)
        contents = dict(files)
        if edits := self._edits.pop(image, None):
            contents = {EDITS_FILE: volume_to_bytes(edits, EDITS_FILE)} | contents
            voxels = counted(int(np.count_nonzero(edits.values)), "voxel")
            self._remarks[image].append(f"Follows {voxels} edited by hand.")
        ours = self._keep_peoples_files(image, contents)
        # Strokes for a scan that has been replaced no longer apply, and people may have added columns to others.
        latest = [] if image in self._were_others else stored_nudges(folder)
        if kept := store_nudges(folder, self._amended(latest), latest):
            self._remarks[image].append(f"Kept the earlier {NUDGES_FILE} as {kept}.")
        if summary.recipe and ours.get(LABELS_FILE) != zlib.crc32(contents[LABELS_FILE]):
            self._remarks[image] += ["It has changed, so it is no longer marked as checked."] * is_checked(folder)
            set_checked(folder, checked=False)
        recipe = summary.recipe or (source.recipe and replace(source.recipe, keep_doubtful=summary.keep_doubtful))
        outdated = set(RESULT_FILES) - contents.keys()
        # Should this be interrupted, a new segmentation must not pass for whole, nor another scan's labels for an edit.
        outdated |= {STATE_FILE} if summary.recipe else set()
        outdated |= set() if image in self._earlier else {LABELS_FILE}
        for name in outdated:
            with explaining(folder / name, "replaced"):
                (folder / name).unlink(missing_ok=True)
        write_file(folder / SOURCE_FILE, source.model_copy(update={"recipe": recipe}).noting(contents, ours).to_bytes())
        for name in sorted(contents, key=lambda name: name == STATE_FILE):
            write_file(folder / name, contents[name])
        set_pending(folder, pending=False)
        if nudges_to_bytes(stored_nudges(folder)) != nudges_to_bytes(nudges):
            set_pending(folder, pending=True)

    def remarks(self, image: ImageRef) -> Sequence[str]:
        return self._remarks.pop(image, [])

    def _amended(self, stored: Sequence[Nudge]) -> Sequence[Nudge]:
        return stored

    def _keep_peoples_files(self, image: ImageRef, contents: Mapping[str, bytes]) -> dict[str, int]:
        """Set aside each file about to go that we did not write, and give the checksums of the others."""
        folder, ours = Path(image.key), {}
        earlier = ResultSource.of_result(folder) if (folder / SOURCE_FILE).exists() else None
        for name in RESULT_FILES:
            if not (path := folder / name).exists():
                continue
            checksum = zlib.crc32(content := read_file(path, MAX_MODEL_BYTES))
            # Version 0.1 noted only the labels' checksums. Of its other files, people add to the table.
            is_unnoted = earlier and not earlier.checksums and name not in (LABELS_FILE, MEASUREMENTS_FILE, EDITS_FILE)
            is_dropped = name == EDITS_FILE and image not in self._earlier
            if earlier and (checksum in earlier.written(name) or is_unnoted) and not is_dropped:
                ours[name] = checksum
            elif content != contents.get(name):
                self._keep(image, name)
        return ours

    def _keep(self, image: ImageRef, name: str) -> None:
        self._remarks[image].append(f"Kept the earlier {name} as {keep_aside(Path(image.key, name))}.")


class NewResults(_ResultFolders):
    """Scans to segment. One scan's result goes straight into `out`; several get a folder each.

    `in_memory` holds the scans that the caller has read already, by their paths.
    """

    is_portable = True

    def __init__(
        self,
        scans: Mapping[str, Path],
        out: Path,
        *,
        is_single: bool,
        overwrite: bool = False,
        choice: SeriesChoice = _OBVIOUS,
        in_memory: Mapping[Path, Scan] | None = None,
    ) -> None:
        super().__init__()
        self._scans = assign_folders(scans, out, choice, is_single=is_single)
        self._overwrite, self._choice, self._in_memory = overwrite, choice, in_memory or {}
        check_writable(out / SOURCE_FILE, overwrite=True)

    def list(self) -> Sequence[ImageRef]:
        """List the result folders."""
        return list(self._scans)

    def for_cluster(self) -> Self:
        """Give the same scans and results by their full paths, as other machines have another working folder."""
        moved = copy(self)
        moved._scans = {
            replace(image, key=str(Path(image.key).absolute())): path.absolute() for image, path in self._scans.items()
        }
        return moved

    def is_current(self, image: ImageRef, recipe: SegmentationRecipe) -> bool:
        """Tell whether a result is whole, and made from the scan as it is now by this recipe."""
        folder = Path(image.key)
        if self._overwrite or not self.is_done(image):
            return False
        try:
            stored, now = ResultSource.of_result(folder), self._read(image)[1]
            if _changes(completed(stored, folder, recipe), now, recipe, folder):
                return False
            if stored.scan != now.scan and not Path(stored.scan).exists():
                write_file(folder / SOURCE_FILE, stored.model_copy(update={"scan": now.scan}).to_bytes())
        except CytomorphError:  # Segmenting names the cause, and goes on with the other scans.
            return False
        return True

    def read_scan(self, image: ImageRef) -> Scan:
        """Read a scan, and refuse a folder that holds another's result."""
        folder = Path(image.key)
        if not (folder / SOURCE_FILE).exists():
            for name in RESULT_FILES:
                check_writable(folder / name, overwrite=self._overwrite)
            scan, self._sources[image] = self._read(image)
            return scan
        earlier = completed(ResultSource.of_result(folder), folder)
        scan, self._sources[image] = self._read(image)
        if earlier.is_same_scan(self._sources[image]):
            self._earlier[image] = earlier
        elif self._overwrite or earlier.scan == self._sources[image].scan:
            self._were_others.add(image)
        else:
            raise FileError(
                f"{folder}: holds the result of {earlier.scan}. Choose another folder, or pass --overwrite."
            )
        return scan

    def save(self, image: ImageRef, labels: Volume, files: Mapping[str, bytes], summary: KneeSummary) -> None:
        """Store a result, and remark on why an earlier one was replaced."""
        folder = Path(image.key)
        if summary.recipe and (folder / SOURCE_FILE).exists():
            earlier = completed(ResultSource.of_result(folder), folder, summary.recipe)
            if changes := _changes(earlier, self._sources[image], summary.recipe, folder):
                self._remarks[image].append(f"Segmented again, as this has changed: {', '.join(changes)}.")
        super().save(image, labels, files, summary)

    def _read(self, image: ImageRef) -> tuple[Scan, ResultSource]:
        scan = self._in_memory.get(self._scans[image]) or read_scan(self._scans[image], *self._choice)
        return scan, ResultSource.of_scan(image.name, self._scans[image], self._choice, scan)


class EarlierResult(_ResultFolders):
    """One result, with strokes to add to its nudges and strokes to withdraw. `overwrite` sets edits by hand aside."""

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
            advice = " Segment its scan again: nudges and edits still hold." * (folder / SOURCE_FILE).exists()
            raise FileError(f"{folder}: is not the result of one knee, as it has no {STATE_FILE}.{advice}")
        source = ResultSource.of_result(folder)
        self._image = ImageRef(str(folder), source.name)
        self._sources[self._image] = source.model_copy(update={"scan": str(scan.resolve())}) if scan else source
        if not overwrite:
            self._earlier[self._image] = source
        if scan:
            self.read_scan(self._image)
        self._added, self._withdrawn = added, withdrawn
        self.nudges = self.read_nudges(self._image)

    def list(self) -> Sequence[ImageRef]:
        """List the one result."""
        return [self._image]

    def read_scan(self, image: ImageRef) -> Scan:
        """Read the scan that was segmented."""
        return self._sources[image].read_scan()

    def visits_of(self, image: ImageRef) -> Sequence[Visit]:
        """Find the results that this one was tracked with."""
        own, visits = Path(image.key).resolve(), []
        for name, folder in (find_visits(own) or (own, {}))[1].items():
            if (folder / STATE_FILE).exists():
                store = self if folder == own else EarlierResult(folder)
                visits.append(Visit(store, store.list()[0], name))
        return visits

    def _amended(self, stored: Sequence[Nudge]) -> Sequence[Nudge]:
        return _merged(stored, self._added, self._withdrawn)


def _changes(earlier: ResultSource, now: ResultSource, recipe: SegmentationRecipe, folder: Path) -> list[str]:
    """Name what makes a result out of date."""
    made = earlier.recipe or recipe
    changes = {
        "the scan": not earlier.is_same_scan(now) or earlier.is_oriented not in (None, now.is_oriented),
        "the model": made.model != recipe.model,
        "--costs": made.costs != recipe.costs,
        "--side": made.side != recipe.side,
        "--max-thickness": made.max_thickness != recipe.max_thickness,
        "--keep-doubtful": made.keep_doubtful != recipe.keep_doubtful,
        LABELS_FILE: earlier.is_changed(folder / LABELS_FILE) or not (folder / LABELS_FILE).exists(),
        NUDGES_FILE: is_pending(folder),
        STATE_FILE: earlier.recipe is None or not (folder / STATE_FILE).exists(),
    }
    return [name for name, has_changed in changes.items() if has_changed]


def _merged(earlier: Sequence[Nudge], added: Sequence[Nudge], withdrawn: Sequence[str]) -> list[Nudge]:
    """Withdraw and add strokes.

    A new stroke never displaces an earlier one of its name, since every file may number its strokes from 1.
    """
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


def gather_edits(folder: Path, source: ResultSource, solved: Volume) -> Volume | None:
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
    """Lay edits by hand over a label map."""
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
