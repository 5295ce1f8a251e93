"""From a scan to its four surfaces."""

import numpy as np

from cytomorph.errors import ModelError
from cytomorph.knee import plausibility
from cytomorph.knee.bones import Placement, either_side, every_orientation, own_shape, place
from cytomorph.knee.choices import Costs, GivenSide
from cytomorph.knee.costs import surface_costs
from cytomorph.knee.graphs import GRADIENT_GRAPH, LEARNED_GRAPH, KneeGraph
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.segmentation import Findings, Segmentation, Side
from cytomorph.parallel import map_in_threads, one_thread_each
from cytomorph.surfaces.volume import Volume

# A header is overruled only by a fit with this many times the support.
_CLEARLY_BETTER = 1.3


@one_thread_each()
def segment_knee(
    scan: Volume,
    model: KneeModel,
    *,
    costs: Costs | None = None,
    side: GivenSide = "auto",
    is_oriented: bool = True,
    max_thickness: float | None = None,
    n_jobs: int | None = None,
) -> Segmentation:
    """Find femur, tibia and their cartilage.

    Parameters
    ----------
    costs
        By default the best that the model has.
    is_oriented
        Whether the scan's affine tells how it lies in the patient. If not, the side stays unknown unless it is given.
    max_thickness
        The thickest cartilage allowed, in millimetres. By default 4 with gradient costs, and 6 with learned ones.

    Raises
    ------
    NoKneeError
        If nothing in the scan fits. Lesser doubts are in the result's `findings`.
    """
    kind = chosen_costs(model, costs)
    prepared = PreparedScan.of(scan)
    placement, found_side, warnings = _locate(prepared, model, side, is_oriented, n_jobs)
    bones = map_in_threads(
        lambda bone: own_shape(prepared, placement.fits[bone], model.bone_costs[bone]), (0, 1), n_jobs
    )
    size = GRADIENT_GRAPH if kind == "gradient" else LEARNED_GRAPH
    size = size if max_thickness is None else size.with_thickness(max_thickness)
    graph = KneeGraph.around(list(bones), model.shapes, size, n_jobs)
    femur, tibia = map_in_threads(lambda bone: surface_costs(prepared, model, graph, bone, kind), (0, 1), n_jobs)
    return Segmentation(graph, [*femur, *tibia], prepared.has_data, Findings(found_side, kind, tuple(warnings)))


def chosen_costs(model: KneeModel, costs: Costs | None) -> Costs:
    if costs not in (None, "gradient") and not model.cartilage:
        raise ModelError(f"This model has no {costs} costs. Use gradient costs, or train a model on labelled scans.")
    return costs or ("hierarchical" if model.cartilage else "gradient")


def _locate(
    scan: PreparedScan, model: KneeModel, side: GivenSide, is_oriented: bool, n_jobs: int | None
) -> tuple[Placement, Side, list[str]]:
    placements = place(scan, model, either_side(np.eye(3)) if is_oriented else every_orientation(), n_jobs)
    warnings = []
    if is_oriented and plausibility.is_faint(placements[0]):
        turned = place(scan, model, every_orientation(), n_jobs)
        if turned[0].support > _CLEARLY_BETTER * placements[0].support and not plausibility.is_faint(turned[0]):
            placements, is_oriented = turned, False
            warnings.append("The knee does not lie as the scan's header says, so the header cannot tell its side.")
    warnings += plausibility.check(scan, placements)
    best = placements[0]
    seen: Side = "unknown" if not is_oriented else "left" if best.is_left else "right"
    if side != "auto" and seen not in (side, "unknown"):
        warnings.append(f"This was given as a {side} knee, but by its anatomy and header it is a {seen} one.")
    return best, seen if side == "auto" else side, warnings
