"""Correct segmented knees by their nudges and edits."""

from dataclasses import replace

from cytomorph.files.errors import FileError
from cytomorph.files.knee_models import state_from_bytes
from cytomorph.jobs.knee.results import KneeResults, apply_nudges, store
from cytomorph.jobs.knee.settings import RefineSettings
from cytomorph.jobs.knee.sharing import for_each_knee
from cytomorph.knee.nudges import NudgeError
from cytomorph.workspace.knees import STATE_FILE, KneeSummary, KneeWorkspace
from cytomorph.workspace.protocols import ImageRef


def refine(workspace: KneeWorkspace, settings: RefineSettings, *, strict: bool = False) -> KneeResults:
    """Solve each knee's saved graph under the nudges that hold now.

    A stroke that lies out of its surface's reach is left out with a warning. With `strict` it fails the knee instead,
    whose result stays as it was.
    """

    def refine_one(image: ImageRef, n_jobs: int) -> KneeSummary:
        content, nudges = workspace.knees.read_file(image, STATE_FILE), workspace.knees.read_nudges(image)
        knee = state_from_bytes(content, f"{image.name}/{STATE_FILE}")
        try:
            warnings = apply_nudges(knee, nudges, strict=strict)
        except NudgeError as error:
            raise NudgeError(f"{image.name}: {error}") from error
        try:
            scan = workspace.knees.read_scan(image).volume
        except FileError as error:
            workspace.progress.note(f"{error} The report is made without slices.")
            scan = None
        if scan:
            scan = replace(scan, affine=knee.has_data.affine)
            if knee.gaps is None:
                knee.look_for_gaps(scan)
        summary = KneeSummary(
            knee.findings.side, tuple(warnings), len(knee.nudges), keep_doubtful=settings.keep_doubtful
        )
        return store(workspace, image, scan, knee, summary, n_jobs)

    return KneeResults(
        "Refined", *for_each_knee(workspace, workspace.knees.list(), refine_one, "Refining", settings.jobs)
    )
