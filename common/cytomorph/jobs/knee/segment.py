"""Segment the knees of a workspace, one scan at a time or all visits of a knee together."""

import zlib
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError
from cytomorph.files.knee_models import default_model_bytes, facts_from_bytes, knee_model_from_bytes, load_knee_model
from cytomorph.files.volumes import Scan
from cytomorph.jobs.batch import for_each
from cytomorph.jobs.knee.results import KneeResults, SolvedVisit, apply_nudges, store
from cytomorph.jobs.knee.settings import SegmentSettings
from cytomorph.jobs.knee.sharing import MOST_AT_ONCE, share_knees
from cytomorph.knee.model import KneeModel
from cytomorph.knee.pipeline import chosen_costs, graph_size, segment_knee
from cytomorph.knee.preparing import NoKneeError
from cytomorph.knee.segmentation import Findings, Segmentation
from cytomorph.knee.tracking import segment_visits
from cytomorph.parallel import map_in_threads, one_thread_each, worker_count
from cytomorph.surfaces.graph import InfeasibleError
from cytomorph.workspace.knees import STATE_FILE, KneeSummary, KneeWorkspace, SegmentationRecipe, Visit
from cytomorph.workspace.progress import Progress, Step
from cytomorph.workspace.protocols import ArtefactStore


@dataclass(frozen=True)
class Segmenter:
    """A loaded model with its settings, which threads and a cluster's workers can share."""

    model: KneeModel
    settings: SegmentSettings
    recipe: SegmentationRecipe

    @classmethod
    def load(cls, artefacts: ArtefactStore, settings: SegmentSettings) -> Self:
        content = artefacts.read(settings.model) if settings.model else default_model_bytes()
        model = knee_model_from_bytes(content, settings.model) if settings.model else load_knee_model()
        costs = chosen_costs(model, settings.costs)
        thickest = graph_size(costs, settings.max_thickness).max_thickness
        return cls(
            model,
            settings,
            SegmentationRecipe(zlib.crc32(content), costs, settings.side, thickest, settings.keep_doubtful),
        )

    def has_tracked(self, visits: Sequence[Visit]) -> bool:
        """Whether each visit has a current result, made together with just these others."""
        if not all(visit.store.is_current(visit.image, self.recipe) for visit in visits):
            return False
        try:
            states = (facts_from_bytes(visit.store.read_file(visit.image, STATE_FILE), STATE_FILE) for visit in visits)
            trackings = [state.findings.tracking for state in states]
        except CytomorphError:
            return False
        names, first = tuple(visit.name for visit in visits), trackings[0]
        return all(first and one and (one.visits, one.columns) == (names, first.columns) for one in trackings)

    def segment(self, visits: Sequence[Visit], progress: Progress, n_jobs: int) -> dict[ImageRef, KneeSummary]:
        """Segment and store one or more visits of a knee, in time order. Corrections still hold."""
        scans = list(map_in_threads(lambda visit: visit.store.read_scan(visit.image), visits, n_jobs))
        with _naming(visits[0].image):
            solved = []
            for visit, scan, knee in zip(visits, scans, self._surfaces(visits, scans, n_jobs), strict=True):
                knee.findings = replace(knee.findings, warnings=tuple(self._doubts(scan, knee.findings)))
                warnings = tuple(apply_nudges(knee, visit.store.read_nudges(visit.image)))
                summary = KneeSummary(
                    knee.findings.side, warnings, len(knee.nudges), scan.notes, self.recipe, self.recipe.keep_doubtful
                )
                solved.append(SolvedVisit(visit, scan.volume, knee, summary))
            return store(solved, progress, n_jobs)

    def _surfaces(self, visits: Sequence[Visit], scans: Sequence[Scan], n_jobs: int) -> list[Segmentation]:
        options = self.settings.model_dump(include={"costs", "side", "max_thickness"})
        if len(visits) == 1:
            return [
                segment_knee(scans[0].volume, self.model, is_oriented=scans[0].is_oriented, n_jobs=n_jobs, **options)
            ]
        named = {visit.name: (scan.volume, scan.is_oriented) for visit, scan in zip(visits, scans, strict=True)}
        return segment_visits(named, self.model, n_jobs=n_jobs, **options)

    def _doubts(self, scan: Scan, findings: Findings) -> Iterator[str]:
        yield from (*scan.warnings, *findings.warnings)
        if self.settings.side == "auto" and {scan.stated_side, findings.side} == {"left", "right"}:
            yield (
                f"The header calls this a {scan.stated_side} knee, but by its anatomy and position it is a "
                f"{findings.side} one. Check the side."
            )


def segment(workspace: KneeWorkspace, settings: SegmentSettings) -> KneeResults:
    """Segment each scan that has no current result, and store each result at once. Corrections still hold."""
    workspace.progress.update("Loading the model", 0.0)
    segmenter = Segmenter.load(workspace.artefacts, settings)
    workspace.progress.update("Looking for earlier results", 0.0)
    images, n_threads = workspace.knees.list(), min(worker_count(settings.jobs), MOST_AT_ONCE)
    are_current = map_in_threads(lambda image: workspace.knees.is_current(image, segmenter.recipe), images, n_threads)
    waiting = [image for image, is_current in zip(images, are_current, strict=True) if not is_current]

    def segment_one(place: KneeWorkspace, image: ImageRef, n_jobs: int) -> KneeSummary:
        return segmenter.segment([Visit(place.knees, image)], place.progress, n_jobs)[image]

    knees, failures = share_knees(workspace, waiting, segment_one, "Segmenting", settings.jobs, settings.scheduler)
    return KneeResults("Segmented", knees, failures, len(images) - len(waiting))


def segment_series(
    series: Sequence[Sequence[Visit]], artefacts: ArtefactStore, progress: Progress, settings: SegmentSettings
) -> KneeResults:
    """Segment each knee's visits together, unless their results are current. A knee fails as its first visit."""
    segmenter = Segmenter.load(artefacts, settings)
    waiting = {visits[0].image: visits for visits in series if not segmenter.has_tracked(visits)}

    def segment_one(first: ImageRef) -> dict[ImageRef, KneeSummary]:
        return segmenter.segment(waiting[first], progress, worker_count(settings.jobs))

    with one_thread_each():
        knees, failures = for_each(list(waiting), segment_one, Step(progress, "Tracking"), 1)
    n_kept = sum(len(visits) for visits in series if visits[0].image not in waiting)
    return KneeResults("Tracked", dict(ChainMap(*knees.values())), failures, n_kept, "visit")


@contextmanager
def _naming(image: ImageRef) -> Iterator[None]:
    try:
        yield
    except NoKneeError as error:
        raise NoKneeError(f"{image.name}: {error}") from error
    except InfeasibleError as error:
        raise NoKneeError(f"{image.name}: the bones found overlap, so it shows no knee.") from error
