"""Follow knees over time in a folder: one knee or a cohort, from scans or from label maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cytomorph.dataset import ImageRef
from cytomorph.errors import FileError
from cytomorph.files.disk import check_writable, write_file
from cytomorph.files.names import counted
from cytomorph.files.volumes import SeriesChoice, read_scan
from cytomorph.jobs.batch import Failure, share_images
from cytomorph.jobs.knee.measure import MapFile
from cytomorph.jobs.knee.overview import write_changes
from cytomorph.jobs.knee.results import change_files, note_warnings
from cytomorph.jobs.knee.segment import Segmenter
from cytomorph.jobs.knee.settings import TrackSettings
from cytomorph.jobs.knee.sharing import MOST_AT_ONCE
from cytomorph.knee.labels import AnatomyError
from cytomorph.knee.measuring.assessment import assess
from cytomorph.knee.registration import DifferentKneesError
from cytomorph.parallel import one_thread_each, worker_count
from cytomorph.workspace.folder.artefacts import FolderArtefacts
from cytomorph.workspace.folder.knee_records import SOURCE_FILE, TRACKING_FILE, TrackedKnees, folder_names
from cytomorph.workspace.folder.knee_results import NewResults
from cytomorph.workspace.folder.knee_scans import assign_folders, name_scans
from cytomorph.workspace.knees import LABELS_FILE, OPTIONAL_FILES, REPORT_FILE, KneeSummary, Visit
from cytomorph.workspace.progress import Progress, SilentProgress, Step

# No scan has as few values as this.
_MOST_LABELS = 40


@dataclass(frozen=True)
class VisitPaths:
    """A visit's scan or label map, the folder for its result, and what that result is called."""

    source: Path
    folder: Path
    name: str


# One knee's visits by name, in time order.
Visits = Mapping[str, VisitPaths]


@dataclass(frozen=True)
class TrackResults:
    """`knees` has each subject's summaries, which are empty where earlier results were kept."""

    knees: dict[ImageRef, dict[ImageRef, KneeSummary]]
    failures: list[Failure]

    @property
    def headline(self) -> str:
        tracked = [visits for visits in self.knees.values() if visits]
        sentences = [f"Tracked {counted(len(tracked), 'knee')} over {counted(sum(map(len, tracked)), 'visit')}."]
        if n_flagged := sum(bool(summary.warnings) for visits in tracked for summary in visits.values()):
            sentences.append(f"Flagged {counted(n_flagged, 'visit')} for checking.")
        if n_kept := len(self.knees) - len(tracked):
            sentences.append(f"Kept the earlier results of {counted(n_kept, 'knee')}.")
        return " ".join(sentences)


def one_knee(paths: Sequence[Path], out: Path, choice: SeriesChoice) -> dict[str, Visits]:
    """Lay out one knee's visits, with the folders that `knee segment` would give them."""
    sources = [path / LABELS_FILE if (path / SOURCE_FILE).exists() else path for path in paths]
    scans = name_scans(sources, out, choice)
    if len(scans) != len(paths):
        raise FileError(
            f"These {len(paths)} paths hold {counted(len(scans), 'different scan')}. "
            "Give each visit's scan once, by itself and in time order."
        )
    folders = assign_folders(scans, out, choice, is_single=False)
    return {"": {image.name: VisitPaths(scan, Path(image.key), image.name) for image, scan in folders.items()}}


def cohort(scans: Mapping[str, Mapping[str, Path]], out: Path) -> dict[str, Visits]:
    """Lay out a folder for each subject, and in it one for each visit."""
    subjects = folder_names(scans)
    return {
        subject: {
            visit: VisitPaths(visits[visit], out / subjects[subject] / folder, f"{subjects[subject]}-{folder}")
            for visit, folder in folder_names(visits).items()
        }
        for subject, visits in scans.items()
    }


def track(
    knees: Mapping[str, Visits],
    out: Path,
    settings: TrackSettings,
    progress: Progress,
    *,
    choice: SeriesChoice,
    overwrite: bool = False,
) -> TrackResults:
    """Write a result for each visit of each subject, and the tables of their change. Current results are kept."""
    check_writable(out / TRACKING_FILE, overwrite=True)
    progress.update("Loading the model", 0.0)
    problems = {subject: "There is only one visit." for subject, visits in knees.items() if len(visits) < 2}
    for subject, problem in problems.items():
        progress.note(f"{subject}: {problem}")
    subjects, cores = [ImageRef(name, name) for name in knees if name not in problems], worker_count(settings.jobs)
    n_visits = max(map(len, knees.values()))
    at_once = max(min(cores, len(subjects), 2 * MOST_AT_ONCE // n_visits), 1)
    # Other machines have another working folder.
    here = Path.cwd() if settings.scheduler else Path()
    tracker = _Tracker(Segmenter.load(FolderArtefacts(), settings), settings, choice, overwrite, here)
    work = partial(tracker.track, knees, 1 if settings.scheduler else cores // at_once)

    def note(_: ImageRef, visits: Mapping[ImageRef, KneeSummary]) -> None:
        for image, summary in visits.items():
            note_warnings(progress, image, summary)

    with one_thread_each():
        results = TrackResults(
            *share_images(subjects, work, Step(progress, "Tracking"), at_once, settings.scheduler, note)
        )
    if "" in knees and results.failures:
        return results
    problems |= {failure.image.key: failure.message for failure in results.failures}
    folders = {
        subject: {name: visit.folder.relative_to(out).as_posix() for name, visit in visits.items()}
        for subject, visits in knees.items()
    }
    write_changes(out, TrackedKnees(subjects=folders, problems=problems))
    return results


@dataclass(frozen=True)
class _Tracker:
    segmenter: Segmenter
    settings: TrackSettings
    choice: SeriesChoice
    overwrite: bool
    here: Path

    def track(self, knees: Mapping[str, Visits], n_jobs: int, subject: ImageRef) -> dict[ImageRef, KneeSummary]:
        visits = {
            name: VisitPaths(self.here / visit.source, self.here / visit.folder, visit.name)
            for name, visit in knees[subject.key].items()
        }
        are_maps = {_is_label_map(visit.source) for visit in visits.values()}
        if len(are_maps) > 1:
            names = ", ".join(visit.name for visit in visits.values())
            raise FileError(f"{names}: some are scans and some are label maps. Give a knee's visits as one kind.")
        try:
            return self._from_maps(visits, n_jobs) if are_maps.pop() else self._from_scans(visits, n_jobs)
        except DifferentKneesError as error:
            raise DifferentKneesError(f"{subject.name}: {error}".removeprefix(": ")) from error

    def _from_scans(self, paths: Visits, n_jobs: int) -> dict[ImageRef, KneeSummary]:
        visits = []
        for name, visit in paths.items():
            scans = {visit.name: visit.source}
            store = NewResults(scans, visit.folder, is_single=True, overwrite=self.overwrite, choice=self.choice)
            visits.append(Visit(store, store.list()[0], name))
        return {} if self.segmenter.has_tracked(visits) else self.segmenter.segment(visits, SilentProgress(), n_jobs)

    def _from_maps(self, paths: Visits, n_jobs: int) -> dict[ImageRef, KneeSummary]:
        visits = list(paths.values())
        for visit in visits:
            if (visit.folder / SOURCE_FILE).exists():
                raise FileError(f"{visit.folder}: holds the result of a scan. Choose another folder.")
            check_writable(visit.folder / REPORT_FILE, overwrite=self.overwrite)
        maps = [MapFile.read(visit.source, visit.name, self.settings.label_values) for visit in visits]
        keep_doubtful = self.settings.keep_doubtful
        try:
            assessments = assess([one.knee for one in maps], keep_doubtful=keep_doubtful, n_jobs=n_jobs)
        except AnatomyError as error:
            raise FileError(f"{', '.join(str(visit.source) for visit in visits)}: {error}") from error
        summaries = {}
        for end, (visit, found, assessed) in enumerate(zip(visits, maps, assessments, strict=True), start=1):
            files = found.details(assessed)
            if end > 1:
                so_far = assessments[:end], [earlier.name for earlier in visits[:end]], list(paths)[:end]
                files |= change_files(*so_far, found.side(assessed), keep_doubtful=keep_doubtful)
            for name in set(OPTIONAL_FILES) - files.keys() if self.overwrite else ():
                (visit.folder / name).unlink(missing_ok=True)
            for name, content in files.items():
                write_file(visit.folder / name, content, overwrite=self.overwrite)
            summaries[ImageRef(str(visit.folder), visit.name)] = KneeSummary(
                "unknown", assessed.warnings, 0, found.notes
            )
        return summaries


def _is_label_map(path: Path) -> bool:
    return path.is_file() and 1 < len(np.unique(read_scan(path).volume.values[::2, ::4, ::4])) <= _MOST_LABELS
