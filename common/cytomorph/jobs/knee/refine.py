"""Correct segmented knees by their nudges and edits."""

from collections.abc import Sequence
from dataclasses import replace
from threading import Lock

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError, FileError
from cytomorph.files.knee_models import state_from_bytes
from cytomorph.jobs.knee.results import KneeResults, SolvedVisit, apply_nudges, store
from cytomorph.jobs.knee.settings import RefineSettings
from cytomorph.jobs.knee.sharing import for_each_knee
from cytomorph.knee.nudges import NudgeError
from cytomorph.workspace.knees import STATE_FILE, KneeSummary, KneeWorkspace, Visit


def refine(workspace: KneeWorkspace, settings: RefineSettings, *, strict: bool = False) -> KneeResults:
    """Solve each knee's saved graph under the nudges that hold now.

    A stroke that lies out of its surface's reach is left out with a warning. With `strict` it fails the knee instead,
    whose result stays as it was. A tracked knee is solved with its other visits, whose results change too.
    """
    progress, refined, one_at_a_time = workspace.progress, dict[ImageRef, KneeSummary](), Lock()

    def solved(visit: Visit, *, strict: bool) -> SolvedVisit:
        image = visit.image
        knee = state_from_bytes(visit.store.read_file(image, STATE_FILE), f"{image.name}/{STATE_FILE}")
        try:
            warnings = apply_nudges(knee, visit.store.read_nudges(image), strict=strict)
        except NudgeError as error:
            raise NudgeError(f"{image.name}: {error}") from error
        try:
            scan = replace(visit.store.read_scan(image).volume, affine=knee.has_data.affine)
        except FileError as error:
            progress.note(f"{error} The report is made without slices.")
            scan = None
        if scan and knee.gaps is None:
            knee.look_for_gaps(scan)
        summary = KneeSummary(
            knee.findings.side, tuple(warnings), len(knee.nudges), keep_doubtful=settings.keep_doubtful
        )
        return SolvedVisit(visit, scan, knee, summary)

    def refine_one(image: ImageRef, n_jobs: int) -> KneeSummary:
        if image in refined:
            return refined[image]
        own = solved(Visit(workspace.knees, image), strict=strict)
        if not own.knee.findings.tracking:
            return store([own], progress, n_jobs)[image]
        with one_at_a_time:  # Several visits of one knee may be due.
            if image not in refined:
                visits = workspace.knees.visits_of(image)
                series = [own if visit.image == image else solved(visit, strict=False) for visit in visits]
                _check_tracked_together(own, series, [visit.name for visit in visits])
                refined.update(store(series, progress, n_jobs, last=image))
        return refined[image]

    knees, failures = for_each_knee(workspace, workspace.knees.list(), refine_one, "Refining", settings.jobs)
    return KneeResults("Refined", knees | refined, failures)


def _check_tracked_together(own: SolvedVisit, series: Sequence[SolvedVisit], names: Sequence[str]) -> None:
    tracking = own.knee.findings.tracking
    assert tracking
    others = (one.knee.findings.tracking for one in series)
    if tuple(names) != tracking.visits or not all(other and other.columns == tracking.columns for other in others):
        raise CytomorphError(
            f"{own.visit.image.name}: was tracked with the visits {', '.join(tracking.visits)}, which are no longer "
            "all there as they were. Track the knee again, or segment this scan anew by itself. Corrections hold."
        )
