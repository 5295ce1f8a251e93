"""Segment the knees of a workspace."""

import zlib
from dataclasses import replace

from cytomorph.files.knee_models import default_model_bytes, knee_model_from_bytes, load_knee_model
from cytomorph.jobs.knee.results import KneeResults, apply_nudges, store
from cytomorph.jobs.knee.settings import SegmentSettings
from cytomorph.jobs.knee.sharing import MOST_AT_ONCE, share_knees
from cytomorph.knee.pipeline import chosen_costs, graph_size, segment_knee
from cytomorph.knee.preparing import NoKneeError
from cytomorph.parallel import map_in_threads, worker_count
from cytomorph.surfaces.graph import InfeasibleError
from cytomorph.workspace.knees import KneeSummary, KneeWorkspace, Recipe
from cytomorph.workspace.protocols import ImageRef


def segment(workspace: KneeWorkspace, settings: SegmentSettings) -> KneeResults:
    """Segment each scan that has no current result, and store each result at once. Corrections still hold."""
    workspace.progress.update("Loading the model", 0.0)
    content = workspace.artefacts.read(settings.model) if settings.model else default_model_bytes()
    model = knee_model_from_bytes(content, settings.model) if settings.model else load_knee_model()
    costs = chosen_costs(model, settings.costs)
    thickest = graph_size(costs, settings.max_thickness).max_thickness
    recipe = Recipe(zlib.crc32(content), costs, settings.side, thickest, settings.keep_doubtful)
    workspace.progress.update("Looking for earlier results", 0.0)
    images, n_threads = workspace.knees.list(), min(worker_count(settings.jobs), MOST_AT_ONCE)
    are_current = map_in_threads(lambda image: workspace.knees.is_current(image, recipe), images, n_threads)
    waiting = [image for image, is_current in zip(images, are_current, strict=True) if not is_current]

    def segment_one(place: KneeWorkspace, image: ImageRef, n_jobs: int) -> KneeSummary:
        scan = place.knees.read_scan(image)
        try:
            knee = segment_knee(
                scan.volume,
                model,
                costs=costs,
                side=settings.side,
                is_oriented=scan.is_oriented,
                max_thickness=settings.max_thickness,
                n_jobs=n_jobs,
            )
        except NoKneeError as error:
            raise NoKneeError(f"{image.name}: {error}") from error
        except InfeasibleError as error:
            raise NoKneeError(f"{image.name}: the bones found overlap, so it shows no knee.") from error
        doubts = (*scan.warnings, *knee.findings.warnings)
        if settings.side == "auto" and {scan.stated_side, knee.findings.side} == {"left", "right"}:
            doubts += (
                f"The header calls this a {scan.stated_side} knee, but by its anatomy and position it is a "
                f"{knee.findings.side} one. Check the side.",
            )
        knee.findings = replace(knee.findings, warnings=doubts)
        warnings = tuple(apply_nudges(knee, place.knees.read_nudges(image)))
        summary = KneeSummary(knee.findings.side, warnings, len(knee.nudges), scan.notes, recipe, recipe.keep_doubtful)
        return store(place, image, scan.volume, knee, summary, n_jobs)

    knees, failures = share_knees(workspace, waiting, segment_one, "Segmenting", settings.jobs, settings.scheduler)
    return KneeResults("Segmented", knees, failures, len(images) - len(waiting))
