"""The results that are being proofread. Their folders hold the truth: every request first catches up with them."""

import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import FloatArray
from cytomorph.errors import CytomorphError, FileError
from cytomorph.files.knee_models import load_knee
from cytomorph.files.knee_tables import empty_parts, read_row
from cytomorph.files.names import natural_key
from cytomorph.files.nudges import nudges_to_bytes
from cytomorph.files.volumes import read_label_map
from cytomorph.knee.labels import CARTILAGE_OF, NAMES
from cytomorph.knee.nudges import Nudge, NudgeError
from cytomorph.pages.knee.planes import Planes, cut, outlines, unseen_segments
from cytomorph.pages.knee.updating import Preview, Revision, Updater, UpdateTask, has_new_edits
from cytomorph.pages.server import ChangedElsewhereError, NotSavedError
from cytomorph.report.knee import COLOURS, OverviewRow
from cytomorph.surfaces.volume import Volume, on_grid
from cytomorph.workspace.folder.knee_records import ResultSource, is_checked, is_pending, set_checked, set_pending
from cytomorph.workspace.folder.knee_results import EarlierResult, store_nudges, stored_nudges
from cytomorph.workspace.folder.knee_scans import distinct_names, doubles_among, find_results
from cytomorph.workspace.knees import EDITS_FILE, LABELS_FILE, MEASUREMENTS_FILE, NUDGES_FILE, STATE_FILE

# The knee on the screen, the next one, and one for a second tab.
_MOST_OPEN = 3


class OpenKnee:
    """A result in memory: its scan, and its solver, which continues from stroke to stroke.

    Attributes
    ----------
    nudges
        All the stored strokes. The solver has those that are within reach.
    meshes
        The surfaces, in the voxel indices of `planes`.
    """

    def __init__(self, folder: Path, revision: Revision) -> None:
        stored = EarlierResult(folder)
        try:
            scan = stored.read_scan(stored.list()[0]).volume
        except FileError as error:
            raise FileError(f"{error} If it has moved, run `cytomorph knee refine {folder} --scan PATH`.") from error
        self.revision, self.solver = revision, load_knee(folder / STATE_FILE)
        self.planes = Planes.of(scan, self.solver)
        self.edits: Volume | None = None
        if (folder / EDITS_FILE).exists():
            edits = on_grid(read_label_map(folder / EDITS_FILE).volume, self.solver.has_data)
            self.edits = edits and self.planes.upright(edits)
        for surface, mesh in self.solver.meshes().items():  # Or the first stroke would wait for the search trees.
            self.solver.check(Nudge("first", surface, mesh.vertices[:1]))
        as_stored = self.solver.nudges
        self.follow(stored.nudges)
        if self.solver.nudges != as_stored or not (folder / LABELS_FILE).exists():
            set_pending(folder, pending=True)

    def follow(self, nudges: Sequence[Nudge]) -> None:
        """Solve under these strokes."""
        held = {nudge.stroke: nudge for nudge in self.solver.nudges}
        self.solver.set_nudges(nudge for nudge in nudges if held.get(nudge.stroke) == nudge or self.reaches(nudge))
        self.nudges = list(nudges)
        to_indices = self.planes.scan.to_indices
        self.meshes = {value: mesh.moved(to_indices(mesh.vertices)) for value, mesh in self.solver.meshes().items()}
        self._unseen = KDTree(self.solver.unseen.points, balanced_tree=False)

    def reaches(self, nudge: Nudge) -> bool:
        """Tell whether the stroke's surface can go there."""
        try:
            self.solver.check(nudge)
        except NudgeError:
            return False
        return True

    def overlay(self, axis: int, index: int) -> dict[str, Any]:
        """Give what is drawn over a plane.

        Its outlines, and the stretches where the scan does not show the cartilage clearly, are in hundredths of a
        voxel. Each voxel edited by hand comes as column, row and value.
        """
        lines = outlines(self.meshes, axis, index)
        unseen = unseen_segments(self.meshes, self.planes.scan, self._unseen, axis, index)
        edits = cut(self.edits, axis, index) if self.edits else np.zeros((0, 0), int)
        rows, columns = np.nonzero(edits)
        return {
            "outlines": {value: np.rint(100 * line).astype(int).ravel().tolist() for value, line in lines.items()},
            "unseen": np.rint(100 * unseen).astype(int).ravel().tolist(),
            "edits": np.column_stack([columns, rows, edits[rows, columns]]).tolist(),
        }

    def strokes(self) -> list[dict[str, Any]]:
        """List the strokes, with how far the surface stays from each. That is None for one out of reach."""
        held = {nudge.stroke for nudge in self.solver.nudges}
        return [
            {
                "name": nudge.stroke,
                "surface": nudge.surface,
                "voxels": self.planes.scan.to_indices(nudge.points).round(2).tolist(),
                "shortfall": round(self.solver.shortfall(nudge.stroke), 1) if nudge.stroke in held else None,
            }
            for nudge in self.nudges
        ]


class ResultFolder:
    """One result folder. All but `summary` and `close` are for use within `KneeSession.opened`."""

    def __init__(self, name: str, folder: Path, updater: Updater) -> None:
        self.name, self.folder, self.lock, self._updater = name, folder, threading.Lock(), updater
        self._knee: OpenKnee | None = None
        self._withdrawn: dict[str, tuple[int, Nudge]] = {}
        self._remarks: list[str] = []

    @property
    def knee(self) -> OpenKnee:
        """The knee in memory."""
        assert self._knee is not None
        return self._knee

    @property
    def preview(self) -> Preview | None:
        """The latest measurements of this scan, which may not include the latest strokes."""
        preview = self._updater.previews.get(self.folder)
        return preview if preview and preview.revision.scan == self.knee.revision.scan else None

    def entry(self) -> OverviewRow:
        """Read its row of the overview."""
        return OverviewRow(self.name, "", read_row(self.folder / MEASUREMENTS_FILE))

    def summary(self) -> dict[str, Any]:
        """Give the knee's line in the list."""
        entry, checked = self.entry(), False
        with suppress(CytomorphError):  # Opening the knee names the cause.
            checked = is_checked(self.folder)
        reasons = {
            "not measured": not entry.row,
            "empty cells": bool(empty_parts(entry.row)),
            "warning": bool(entry.row.get("warnings")),
        }
        concern = next((reason for reason, applies in reasons.items() if applies), None)
        return {"name": self.name, "checked": checked, "concern": concern, "denuded": entry.denuded}

    def catch_up(self) -> None:
        """Load the knee, or take in what other programs have done to its folder."""
        now = Revision.of_result(self.folder)
        if self._knee is None or replace(self._knee.revision, nudges=now.nudges) != now:
            if self._knee and self._knee.revision.scan != now.scan:
                self._withdrawn.clear()
            self._knee = OpenKnee(self.folder, now)
        elif self._knee.revision != now:
            if (nudges := stored_nudges(self.folder)) != self._knee.nudges:
                self._knee.follow(nudges)
                set_pending(self.folder, pending=True)
            self._knee.revision = now
        knee, preview = self._knee, self.preview
        if preview and preview.revision == now and preview.painted is not knee.solver.painted and len(preview.painted):
            knee.solver.set_painted(preview.painted)
            knee.follow(knee.nudges)

    def close(self) -> None:
        """Free its memory."""
        with self.lock:
            self._knee = None
            self._updater.previews.pop(self.folder, None)

    def layout(self) -> dict[str, Any]:
        """Describe what stays the same from stroke to stroke."""
        colours = {value: "#{:02x}{:02x}{:02x}".format(*COLOURS[value]) for value in self.knee.meshes}
        surfaces = [
            {"value": value, "name": NAMES[value], "colour": colour, "is_bone": value in CARTILAGE_OF}
            for value, colour in sorted(colours.items())
        ]
        known = {"scan": self.knee.revision.scan, "side": self.knee.solver.findings.side, "surfaces": surfaces}
        return known | self.knee.planes.describe()

    def status(self) -> dict[str, Any]:
        """Describe the knee as it is now, and see to it that its measurements and files follow."""
        revision, preview, outcome = self.knee.revision, self.preview, self._updater.outcomes.get(self.folder)
        failure = outcome.failure if outcome and outcome.task.revision == revision else None
        self._remarks += [remark for remark in (outcome.remarks if outcome else ()) if remark not in self._remarks]
        is_edited, is_following = has_new_edits(self.folder), self._updater.is_following(self.folder)
        is_measured = bool(preview and preview.revision == revision) and not is_edited
        if not (failure or is_edited or is_following) and (is_pending(self.folder) or not is_measured):
            self._updater.request(UpdateTask(self.folder, revision))
        return self.summary() | {
            "scan": revision.scan,
            "revision": str(revision),
            "strokes": self.knee.strokes(),
            "measured": preview and str(preview.revision),
            "is_measured": is_measured,
            "is_pending": is_pending(self.folder) or is_following,
            "has_new_edits": is_edited and not is_following,
            "failure": None if is_following else failure,
            "remarks": self._remarks,
        }

    def draw(self, scan: int, surface: int, voxels: FloatArray) -> str:
        """Store a stroke through these voxel indices, and give its name."""
        knee = self.knee
        if scan != knee.revision.scan or surface not in knee.meshes:
            raise NudgeError("The result was replaced while you were drawing, so the stroke was not used.")
        taken = {*self._withdrawn, *(nudge.stroke for nudge in knee.nudges)}
        name = next(name for number in count(len(taken) + 1) if (name := f"stroke {number}") not in taken)
        nudge = Nudge(name, surface, knee.planes.scan.to_points(voxels).round(3))
        if not knee.reaches(nudge):
            raise NudgeError(
                f"The surface of the {NAMES[surface]} cannot go that far, so the stroke was not used. "
                "Draw closer to its outline, or choose another surface."
            )
        self._store([*knee.nudges, nudge])
        return name

    def withdraw(self, name: str) -> None:
        """Take a stroke back, unless another tab has done so."""
        for place, nudge in enumerate(nudges := self.knee.nudges):
            if nudge.stroke == name:
                self._store([*nudges[:place], *nudges[place + 1 :]])
                self._withdrawn[name] = place, nudge

    def restore(self, name: str) -> None:
        """Put a withdrawn stroke back in its place, which decides whether it or another one holds."""
        nudges = self.knee.nudges
        if name in self._withdrawn and all(nudge.stroke != name for nudge in nudges):
            place, nudge = self._withdrawn[name]
            self._store([*nudges[:place], nudge, *nudges[place:]])

    def mark(self, revision: str, *, checked: bool) -> None:
        """Mark the knee as checked, if it is still as the person saw it, or take the mark away."""
        if checked and has_new_edits(self.folder):
            raise CytomorphError(f"Another program has changed {LABELS_FILE}. Take in its edits, and check them first.")
        if checked and revision != str(self.knee.revision):
            raise CytomorphError("The knee has just been changed elsewhere. Look at it again before you mark it.")
        self._store(self.knee.nudges)
        with _saving():
            set_checked(self.folder, checked=checked)

    def update(self, *, follows_edits: bool) -> None:
        """Run the job again, after a failure or to take in labels that another program has changed."""
        self._updater.outcomes.pop(self.folder, None)
        self._updater.request(UpdateTask(self.folder, self.knee.revision, follows_edits))

    def _store(self, nudges: Sequence[Nudge]) -> None:
        knee = self.knee
        with _saving():
            if Revision.of_result(self.folder) != knee.revision:
                raise ChangedElsewhereError(f"Another program is changing {self.folder}.")
            if kept := store_nudges(self.folder, nudges, knee.nudges):
                self._remarks.append(f"Kept the earlier {NUDGES_FILE} as {kept}.")
        knee.follow(nudges)
        knee.revision = replace(knee.revision, nudges=zlib.crc32(nudges_to_bytes(nudges)))


@contextmanager
def _saving() -> Iterator[None]:
    try:
        yield
    except FileError as error:
        raise NotSavedError(str(error)) from error


class KneeSession:
    """The results at and below some paths, worst first. Their order stays as it was at the start."""

    def __init__(self, paths: Sequence[Path]) -> None:
        folders, sources = find_results(paths), {}
        for folder in folders:
            with suppress(CytomorphError):  # Opening the knee names the cause.
                sources[folder] = ResultSource.of_result(folder)
        doubles = doubles_among(sources)
        names = distinct_names({folder.resolve(): folder.resolve().name for folder in folders if folder not in doubles})
        if len(folders) == len(sources) == 1:  # A lone result's folder is often just called "result".
            names = {sources[folders[0]].name: folders[0].resolve()}
        self._updater, self._lock = Updater(), threading.Lock()
        by_name = [ResultFolder(name, names[name], self._updater) for name in sorted(names, key=natural_key)]
        self.results = sorted(by_name, key=lambda result: result.entry().concern, reverse=True)
        self._open: list[ResultFolder] = []
        for result in self.results:  # An earlier run may have been killed before it had written everything.
            with suppress(CytomorphError):
                if is_pending(result.folder):
                    self._updater.request(UpdateTask(result.folder, Revision.of_result(result.folder)))

    @contextmanager
    def opened(self, result: ResultFolder) -> Iterator[ResultFolder]:
        """Have a knee in memory, up to date, and to oneself."""
        with self._lock:
            *others, _ = self._open = [*(other for other in self._open if other is not result), result]
            unused, self._open = others[: 1 - _MOST_OPEN], self._open[-_MOST_OPEN:]
        for other in unused:
            other.close()
        with result.lock:
            with _saving():
                result.catch_up()
            yield result

    def pending(self) -> list[Path]:
        """List the folders whose files do not follow their strokes yet."""
        return [result.folder for result in self.results if is_pending(result.folder)]

    def close(self) -> None:
        """Finish the files that are being written."""
        self._updater.close()
