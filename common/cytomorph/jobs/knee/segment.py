"""Segment the knees of a workspace."""

from cytomorph.files.knee_models import knee_model_from_bytes, load_knee_model
from cytomorph.jobs.knee.results import KneeResults, apply_nudges, store
from cytomorph.jobs.knee.settings import SegmentSettings
from cytomorph.jobs.knee.sharing import share_knees
from cytomorph.knee.pipeline import chosen_costs, segment_knee
from cytomorph.knee.preparing import NoKneeError
from cytomorph.surfaces.graph import InfeasibleError
from cytomorph.workspace.knees import KneeSummary, KneeWorkspace
from cytomorph.workspace.protocols import ImageRef


def segment(workspace: KneeWorkspace, settings: SegmentSettings) -> KneeResults:
    """Segment each scan that has no result yet, and store each result at once. Nudges made earlier still hold."""
    workspace.progress.update("Loading the model", 0.0)
    name = settings.model
    model = knee_model_from_bytes(workspace.artefacts.read(name), name) if name else load_knee_model()
    costs = chosen_costs(model, settings.costs)
    images = workspace.knees.list()
    waiting = [image for image in images if not workspace.knees.is_done(image)]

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
            raise NoKneeError(f"{image.name}: the femur and the tibia found overlap, so it shows no knee.") from error
        return store(place, image, scan.volume, knee, apply_nudges(knee, place.knees.read_nudges(image)), n_jobs)

    knees, failures = share_knees(workspace, waiting, segment_one, "Segmenting", settings.jobs, settings.scheduler)
    return KneeResults("Segmented", knees, failures, len(images) - len(waiting))
