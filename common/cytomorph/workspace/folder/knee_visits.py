"""Knees to track in a folder: one knee or a cohort, from scans or from label maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from cytomorph.dataset import ImageRef
from cytomorph.errors import FileError
from cytomorph.files.disk import check_writable, write_file
from cytomorph.files.knee_tables import read_cohort
from cytomorph.files.names import counted
from cytomorph.files.volumes import Scan, SeriesChoice, read_scan
from cytomorph.knee.labels import is_label_map
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.folder.knee_maps import FolderLabelMaps, KneeArtefacts
from cytomorph.workspace.folder.knee_overview import COHORT_FILE, write_changes
from cytomorph.workspace.folder.knee_records import SOURCE_FILE, TRACKING_FILE, TrackedKnees, folder_names
from cytomorph.workspace.folder.knee_results import NewResults
from cytomorph.workspace.folder.knee_scans import assign_folders, name_scans
from cytomorph.workspace.knees import (
    CHANGE_FILE,
    CHANGE_REPORT_FILE,
    LABELS_FILE,
    OPTIONAL_FILES,
    REPORT_FILE,
    MapVisit,
    Visit,
    VisitSource,
)


@dataclass(frozen=True)
class VisitPaths:
    """A visit's scan or label map, the folder for its result, and what that result is called."""

    source: Path
    folder: Path
    name: str


# Each subject's visits by name, in time order. A knee outside a cohort has the subject "".
Cohort = Mapping[str, Mapping[str, VisitPaths]]


def one_knee(paths: Sequence[Path], out: Path, choice: SeriesChoice) -> Cohort:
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


def cohort(table: Path, out: Path) -> Cohort:
    """Lay out a folder for each subject of a table, and in it one for each visit."""
    scans = read_cohort(table)
    subjects = folder_names(scans)
    return {
        subject: {
            visit: VisitPaths(visits[visit], out / subjects[subject] / folder, f"{subjects[subject]}-{folder}")
            for visit, folder in folder_names(visits).items()
        }
        for subject, visits in scans.items()
    }


@dataclass(frozen=True)
class FolderVisits(VisitSource):
    """The knees of some subjects, with their results in `out`. A knee's key and name are its subject."""

    subjects: Cohort
    out: Path
    choice: SeriesChoice
    label_values: str | None = None
    overwrite: bool = False
    is_portable: bool = field(default=True, init=False)

    def __post_init__(self) -> None:
        check_writable(self.out / TRACKING_FILE, overwrite=True)

    @property
    def most_visits(self) -> int:
        """The number of visits of the knee that has most."""
        return max(map(len, self.subjects.values()))

    @property
    def problems(self) -> dict[str, str]:
        """Why some subjects cannot be tracked."""
        return {subject: "There is only one visit." for subject, visits in self.subjects.items() if len(visits) < 2}

    def list(self) -> Sequence[ImageRef]:
        """List the subjects that have several visits."""
        return [ImageRef(subject, subject) for subject, visits in self.subjects.items() if len(visits) > 1]

    def for_cluster(self) -> Self:
        """Give the same visits by their full paths, as other machines have another working folder."""
        subjects = {
            subject: {
                name: VisitPaths(one.source.absolute(), one.folder.absolute(), one.name) for name, one in visits.items()
            }
            for subject, visits in self.subjects.items()
        }
        return replace(self, subjects=subjects, out=self.out.absolute())

    def visits(self, knee: ImageRef, n_jobs: int) -> Sequence[Visit] | Sequence[MapVisit]:
        """Read a knee's files, whose values tell whether they are scans or label maps."""
        visits = self.subjects[knee.key]
        paths = [visit.source for visit in visits.values()]
        scans = dict(zip(paths, map_in_threads(lambda path: read_scan(path, *self.choice), paths, n_jobs), strict=True))
        are_maps = {path.is_file() and is_label_map(scan.volume) for path, scan in scans.items()}
        if len(are_maps) > 1:
            names = ", ".join(visit.name for visit in visits.values())
            raise FileError(f"{names}: some are scans and some are label maps. Give a knee's visits as one kind.")
        if are_maps.pop():
            return [self._map_visit(name, visit) for name, visit in visits.items()]
        return [self._scan_visit(name, visit, scans) for name, visit in visits.items()]

    def write_tables(self, failures: Mapping[str, str]) -> Sequence[Path]:
        """Gather the knees' change, with why these subjects have none. Give the files to look at."""
        if "" in failures:
            return []
        folders = {
            subject: {name: visit.folder.relative_to(self.out).as_posix() for name, visit in visits.items()}
            for subject, visits in self.subjects.items()
        }
        write_changes(self.out, TrackedKnees(subjects=folders, problems={**self.problems, **failures}))
        reports = [visit.folder / CHANGE_REPORT_FILE for visit in self.subjects.get("", {}).values()][1:]
        return [path for path in (self.out / CHANGE_FILE, *(reports or [self.out / COHORT_FILE])) if path.exists()]

    def _scan_visit(self, name: str, visit: VisitPaths, scans: Mapping[Path, Scan]) -> Visit:
        store = NewResults(
            {visit.name: visit.source},
            visit.folder,
            is_single=True,
            overwrite=self.overwrite,
            choice=self.choice,
            in_memory=scans,
        )
        return Visit(store, store.list()[0], name)

    def _map_visit(self, name: str, visit: VisitPaths) -> MapVisit:
        KneeArtefacts(self.overwrite).check_writable(str(visit.folder / REPORT_FILE))
        maps = FolderLabelMaps({visit.name: visit.source}, self.label_values)
        labels, image = maps.read_known(*maps.list()), ImageRef(str(visit.folder), visit.name)
        return MapVisit(labels, image, name, partial(self._save, visit.folder))

    def _save(self, folder: Path, files: Mapping[str, bytes]) -> None:
        for name in set(OPTIONAL_FILES) - files.keys() if self.overwrite else ():
            (folder / name).unlink(missing_ok=True)
        for name, content in files.items():
            write_file(folder / name, content, overwrite=self.overwrite)
