"""Segment the scans of a workspace."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from cytomorph.dataset import ImageRef
from cytomorph.files.knee_models import default_model_bytes, knee_model_from_bytes, load_knee_model
from cytomorph.files.volumes import Scan
from cytomorph.jobs.knee.batch import MOST_AT_ONCE, KneeResults, Summaries, for_each_knee, joined
from cytomorph.jobs.knee.results import SolvedVisit, apply_nudges, store
from cytomorph.jobs.knee.settings import SegmentSettings
from cytomorph.knee.model import KneeModel
from cytomorph.knee.pipeline import chosen_costs, graph_size, segment_knee
from cytomorph.knee.preparing import NoKneeError
from cytomorph.knee.segmentation import Findings, Segmentation
from cytomorph.knee.tracking import segment_visits
from cytomorph.parallel import map_in_threads, worker_count
from cytomorph.surfaces.graph import InfeasibleError
from cytomorph.workspace.knees import KneeStore, KneeSummary, KneeWorkspace, SegmentationRecipe, Visit
from cytomorph.workspace.protocols import ArtefactStore


@dataclass(frozen=True)
class Segmenter:
    """A loaded model with its settings, which threads and a cluster's workers can share."""

    model: KneeModel
    settings: SegmentSettings
    recipe: SegmentationRecipe

    @classmethod
    def load(cls, artefacts: ArtefactStore, settings: SegmentSettings) -> Self:
        """Read the settings' model, or else the default one."""
        content = artefacts.read(settings.model) if settings.model else default_model_bytes()
        model = knee_model_from_bytes(content, settings.model) if settings.model else load_knee_model()
        costs = chosen_costs(model, settings.costs)
        thickest = graph_size(costs, settings.max_thickness).max_thickness
        return cls(
            model,
            settings,
            SegmentationRecipe(zlib.crc32(content), costs, settings.side, thickest, settings.keep_doubtful),
        )

    def segment(self, visits: Sequence[Visit], n_jobs: int) -> Summaries:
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
                solved.append(SolvedVisit(visit, partial(getattr, scan, "volume"), knee, summary))
            return store(solved, n_jobs)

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


def segment(workspace: KneeWorkspace[KneeStore], settings: SegmentSettings) -> KneeResults:
    """Segment each scan that has no current result, and store each result at once. Corrections still hold."""
    workspace = workspace.for_workers(settings.scheduler)
    workspace.progress.update("Loading the model", 0.0)
    segmenter, knees = Segmenter.load(workspace.artefacts, settings), workspace.knees
    workspace.progress.update("Looking for earlier results", 0.0)
    images, n_threads = knees.list(), min(worker_count(settings.jobs), MOST_AT_ONCE)
    are_current = map_in_threads(lambda image: knees.is_current(image, segmenter.recipe), images, n_threads)
    waiting = [image for image, is_current in zip(images, are_current, strict=True) if not is_current]

    def segment_one(image: ImageRef, n_jobs: int) -> Summaries:
        return segmenter.segment([Visit(knees, image)], n_jobs)

    stored, failures = for_each_knee(workspace, waiting, segment_one, "Segmenting", settings.jobs, settings.scheduler)
    return KneeResults("Segmented", joined(stored), failures, len(images) - len(waiting))


@contextmanager
def _naming(image: ImageRef) -> Iterator[None]:
    """Put the scan's name before the message of an error that says it shows no knee."""
    try:
        yield
    except NoKneeError as error:
        raise NoKneeError(f"{image.name}: {error}") from error
    except InfeasibleError as error:
        raise NoKneeError(f"{image.name}: the bones found overlap, so it shows no knee.") from error
