"""From a scan to its four surfaces."""

import numpy as np

from cytomorph.errors import ModelError
from cytomorph.knee import plausibility
from cytomorph.knee.bones import Placement, either_side, every_orientation, own_shape, place
from cytomorph.knee.choices import Costs, GivenSide, Side
from cytomorph.knee.costs import surface_costs
from cytomorph.knee.evidence import find_gaps, hiding
from cytomorph.knee.graphs import GRADIENT_GRAPH, LEARNED_GRAPH, GraphSize, KneeGraph
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.segmentation import Findings, Segmentation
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
    side
        It decides which plates are medial, if the scan is oriented. Otherwise only the anatomy can.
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
    placement, findings = _locate(prepared, model, kind, side, is_oriented, n_jobs)
    bones = list(
        map_in_threads(lambda bone: own_shape(prepared, placement.fits[bone], model.bone_costs[bone]), (0, 1), n_jobs)
    )
    meshes = {shape.bone: mesh for shape, mesh in zip(model.shapes, bones, strict=True)}
    gaps = find_gaps(prepared, meshes, {shape.bone: shape.joint for shape in model.shapes})
    graph, seen = KneeGraph.around(bones, model.shapes, graph_size(kind, max_thickness), n_jobs), hiding(prepared, gaps)
    femur, tibia = map_in_threads(lambda bone: surface_costs(seen, model, graph, bone, kind), (0, 1), n_jobs)
    return Segmentation(graph, [*femur, *tibia], prepared.has_data, findings, gaps)


def graph_size(costs: Costs, max_thickness: float | None) -> GraphSize:
    size = GRADIENT_GRAPH if costs == "gradient" else LEARNED_GRAPH
    return size if max_thickness is None else size.with_thickness(max_thickness)


def chosen_costs(model: KneeModel, costs: Costs | None) -> Costs:
    if costs not in (None, "gradient") and not model.cartilage:
        raise ModelError(f"This model has no {costs} costs. Use gradient costs, or train a model on labelled scans.")
    return costs or ("hierarchical" if model.cartilage else "gradient")


def _locate(
    scan: PreparedScan, model: KneeModel, costs: Costs, side: GivenSide, is_oriented: bool, n_jobs: int | None
) -> tuple[Placement, Findings]:
    placements = place(scan, model, either_side(np.eye(3)) if is_oriented else every_orientation(), n_jobs)
    warnings = []
    if is_oriented and plausibility.is_faint(placements[0]):
        turned = place(scan, model, every_orientation(), n_jobs)
        if turned[0].support > _CLEARLY_BETTER * placements[0].support and not plausibility.is_faint(turned[0]):
            placements, is_oriented = turned, False
            warnings.append("The knee does not lie as the scan's header says, so the header cannot tell its side.")
    is_told = is_oriented and side != "auto"
    if is_told and _side_of(placements[0]) != side and (rival := plausibility.rival(placements[0], placements[1:])):
        placements = [rival]
    warnings += plausibility.check(scan, placements, is_side_open=not is_told)
    seen = _side_of(placements[0])
    if is_told and seen != side:
        warnings.append(
            f"This was given as a {side} knee, but by its anatomy and header it is a {seen} one. "
            "Medial and lateral follow the side that was given."
        )
    named: Side = side if side != "auto" else seen if is_oriented else "unknown"
    return placements[0], Findings(named, costs, tuple(warnings), named if is_told else seen)


def _side_of(placement: Placement) -> Side:
    return "left" if placement.is_left else "right"
