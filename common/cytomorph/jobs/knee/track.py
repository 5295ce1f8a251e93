"""Follow knees over time: segment all visits of a knee together, or measure their label maps together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError, FileError
from cytomorph.files.knee_models import facts_from_bytes
from cytomorph.files.names import counted
from cytomorph.jobs.knee.batch import MOST_AT_ONCE, KneeResults, Summaries, for_each_knee, joined
from cytomorph.jobs.knee.results import change_files, measured_files, were_tracked_together
from cytomorph.jobs.knee.segment import Segmenter
from cytomorph.jobs.knee.settings import SegmentSettings
from cytomorph.knee.labels import AnatomyError
from cytomorph.knee.measuring.assessment import assess
from cytomorph.knee.registration import DifferentKneesError
from cytomorph.workspace.knees import (
    STATE_FILE,
    KneeSummary,
    KneeWorkspace,
    MapVisit,
    SegmentationRecipe,
    Visit,
    VisitSource,
)


@dataclass(frozen=True, kw_only=True)
class TrackResults(KneeResults):
    """The results of tracking. `knees` has every stored visit, whereas `n_tracked` and `n_kept` count whole knees."""

    n_tracked: int

    @property
    def headline(self) -> str:
        """The outcome in a line."""
        sentences = [f"{self.verb} {counted(self.n_tracked, 'knee')} over {counted(len(self.knees), 'visit')}."]
        if n_flagged := sum(bool(summary.warnings) for summary in self.knees.values()):
            sentences.append(f"Flagged {counted(n_flagged, 'visit')} for checking.")
        if self.n_kept:
            sentences.append(f"Kept the earlier results of {counted(self.n_kept, 'knee')}.")
        return " ".join(sentences)


def track(workspace: KneeWorkspace[VisitSource], settings: SegmentSettings) -> TrackResults:
    """Store a result for each visit of each knee, with its change from the first. Current results are kept."""
    workspace = workspace.for_workers(settings.scheduler)
    workspace.progress.update("Loading the model", 0.0)
    knees = workspace.knees
    work = partial(_track_knee, knees, Segmenter.load(workspace.artefacts, settings))
    most_at_once = 2 * MOST_AT_ONCE // knees.most_visits
    stored, failures = for_each_knee(
        workspace, knees.list(), work, "Tracking", settings.jobs, settings.scheduler, most_at_once
    )
    n_tracked = sum(map(bool, stored.values()))
    return TrackResults("Tracked", joined(stored), failures, len(stored) - n_tracked, n_tracked=n_tracked)


def _track_knee(knees: VisitSource, segmenter: Segmenter, knee: ImageRef, n_jobs: int) -> Summaries:
    visits = knees.visits(knee, n_jobs)
    try:
        if maps := [visit for visit in visits if isinstance(visit, MapVisit)]:
            return _measure_visits(maps, n_jobs, keep_doubtful=segmenter.settings.keep_doubtful)
        scans = [visit for visit in visits if isinstance(visit, Visit)]
        return {} if _are_current(scans, segmenter.recipe) else segmenter.segment(scans, n_jobs)
    except DifferentKneesError as error:
        raise DifferentKneesError(f"{knee.name}: {error}".removeprefix(": ")) from error


def _are_current(visits: Sequence[Visit], recipe: SegmentationRecipe) -> bool:
    if not all(visit.store.is_current(visit.image, recipe) for visit in visits):
        return False
    try:
        states = [facts_from_bytes(visit.store.read_file(visit.image, STATE_FILE), STATE_FILE) for visit in visits]
    except CytomorphError:
        return False
    return were_tracked_together([state.findings for state in states], visits)


def _measure_visits(visits: Sequence[MapVisit], n_jobs: int, *, keep_doubtful: bool) -> Summaries:
    names, visit_names = [visit.image.name for visit in visits], [visit.name for visit in visits]
    try:
        assessments = assess([visit.labels.knee for visit in visits], keep_doubtful=keep_doubtful, n_jobs=n_jobs)
    except AnatomyError as error:
        raise FileError(f"{', '.join(names)}: {error}") from error
    summaries = {}
    for end, (visit, assessed) in enumerate(zip(visits, assessments, strict=True), start=1):
        files = measured_files(visit.labels, assessed)
        if end > 1:
            so_far = assessments[:end], names[:end], visit_names[:end]
            files |= change_files(*so_far, visit.labels.side(assessed), keep_doubtful=keep_doubtful)
        visit.save(files)
        summaries[visit.image] = KneeSummary("unknown", assessed.warnings, 0, visit.labels.notes)
    return summaries
