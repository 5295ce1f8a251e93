"""Correct segmented knees by their nudges and edits."""

from dataclasses import replace
from functools import cache, partial
from threading import Lock

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError, FileError
from cytomorph.files.knee_models import state_from_bytes
from cytomorph.jobs.knee.batch import KneeResults, Summaries, for_each_knee, joined
from cytomorph.jobs.knee.results import SolvedVisit, apply_nudges, store, were_tracked_together
from cytomorph.jobs.knee.settings import RefineSettings
from cytomorph.knee.nudges import NudgeError
from cytomorph.knee.segmentation import Segmentation
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.knees import STATE_FILE, KneeStore, KneeSummary, KneeWorkspace, Visit
from cytomorph.workspace.progress import Progress


def refine(workspace: KneeWorkspace[KneeStore], settings: RefineSettings, *, strict: bool = False) -> KneeResults:
    """Solve each knee's saved graph under the nudges that hold now.

    A stroke that lies out of its surface's reach is left out with a warning. With `strict` it fails the knee instead,
    whose result stays as it was. A tracked knee is solved with its other visits, whose results change too.
    """
    progress, refined, one_at_a_time = workspace.progress, set[ImageRef](), Lock()

    def solved(visit: Visit, *, strict: bool) -> SolvedVisit:
        image = visit.image
        knee = state_from_bytes(visit.store.read_file(image, STATE_FILE), f"{image.name}/{STATE_FILE}")
        try:
            warnings = apply_nudges(knee, visit.store.read_nudges(image), strict=strict)
        except NudgeError as error:
            raise NudgeError(f"{image.name}: {error}") from error
        read_scan = cache(partial(_scan_or_note, visit, knee, progress))
        if knee.gaps is None and (scan := read_scan()):
            knee.look_for_gaps(scan)
        summary = KneeSummary(
            knee.findings.side, tuple(warnings), len(knee.nudges), keep_doubtful=settings.keep_doubtful
        )
        return SolvedVisit(visit, read_scan, knee, summary)

    def refine_one(image: ImageRef, n_jobs: int) -> Summaries:
        if image in refined:
            return {}
        own = solved(Visit(workspace.knees, image), strict=strict)
        if not (tracking := own.knee.findings.tracking):
            return store([own], n_jobs)
        with one_at_a_time:  # Several visits of one knee may be due.
            if image in refined:
                return {}
            visits = workspace.knees.visits_of(image)
            series = [own if visit.image == image else solved(visit, strict=False) for visit in visits]
            if not were_tracked_together([one.knee.findings for one in (own, *series)], visits):
                raise CytomorphError(
                    f"{image.name}: was tracked with the visits {', '.join(tracking.visits)}, which are no longer all "
                    "there as they were. Track the knee again, or segment this scan anew by itself. Corrections hold."
                )
            summaries = store(series, n_jobs, last=image)
            refined.update(summaries)
        return summaries

    stored, failures = for_each_knee(workspace, workspace.knees.list(), refine_one, "Refining", settings.jobs)
    return KneeResults("Refined", joined(stored), failures)


def _scan_or_note(visit: Visit, knee: Segmentation, progress: Progress) -> Volume | None:
    try:
        return replace(visit.store.read_scan(visit.image).volume, affine=knee.has_data.affine)
    except FileError as error:
        progress.note(f"{error} The report is made without slices.")
        return None
