"""From a scan to the surfaces of its bones and their cartilage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from cytomorph.arrays import IntArray
from cytomorph.errors import ModelError
from cytomorph.knee import plausibility
from cytomorph.knee.bones import Placement, either_side, every_orientation, own_shape, place, place_patella
from cytomorph.knee.choices import Costs, GivenSide, Side
from cytomorph.knee.costs import network_costs, steps_in, surface_costs
from cytomorph.knee.evidence import Gaps, find_gaps, on_joint, without_voids
from cytomorph.knee.graphs import GRADIENT_GRAPH, LEARNED_GRAPH, NETWORK_GRAPH, GraphSize, KneeGraph
from cytomorph.knee.labels import is_label_map
from cytomorph.knee.learned.column_network import Posterior, predict
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import NoKneeError, PreparedScan
from cytomorph.knee.segmentation import Findings, Segmentation
from cytomorph.parallel import map_in_threads, meanwhile, one_thread_each
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.sampling import load_sampler
from cytomorph.surfaces.volume import Volume

# A header is overruled only by a fit with this many times the support.
_CLEARLY_BETTER = 1.3


@dataclass(frozen=True)
class FoundBones:
    """A scan, and the meshes of its bones in the order of their label values."""

    scan: PreparedScan
    meshes: list[Mesh]
    findings: Findings


class JointReading(NamedTuple):
    """What a scan says on a graph's columns. `seen` is the scan without its voids, and `has_data` its whole view."""

    graph: KneeGraph
    seen: PreparedScan
    has_data: Volume
    gaps: Gaps
    posteriors: Sequence[Posterior]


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
    """Find femur, tibia, patella and their cartilage.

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
    found = find_bones(scan, model, kind, side, is_oriented, n_jobs)
    graph = KneeGraph.around(found.meshes, model.shapes, graph_size(kind, max_thickness), n_jobs)
    return solve_joint(read_joint(found.scan, model, graph), model, found.findings, n_jobs)


def find_bones(
    scan: Volume, model: KneeModel, kind: Costs, side: GivenSide, is_oriented: bool, n_jobs: int | None
) -> FoundBones:
    """Locate the knee, and fit each bone by itself."""
    if is_label_map(scan):
        raise NoKneeError("has so few different values that it must be a label map. `knee measure` takes those.")
    with meanwhile(load_sampler, n_jobs):
        prepared = PreparedScan.of(scan)
    placement, findings = _locate(prepared, model, kind, side, is_oriented, n_jobs)
    fits = list(placement.fits)
    if patella := place_patella(prepared, model, fits[0], n_jobs):
        if doubt := plausibility.why_no_patella(prepared, patella, fits[0]):
            findings = replace(findings, warnings=(*findings.warnings, doubt))
        else:
            fits.append(patella)
    indices = range(len(fits))
    bones = list(map_in_threads(lambda bone: own_shape(prepared, fits[bone], model.bone_costs[bone]), indices, n_jobs))
    return FoundBones(prepared, bones, findings)


def read_joint(scan: PreparedScan, model: KneeModel, graph: KneeGraph) -> JointReading:
    """Find where the scan shows the joint, and what the column network makes of it."""
    shapes = model.shapes[: len(graph.bones)]
    meshes = {bone: graph.base_mesh(index) for index, bone in enumerate(graph.bones)}
    gaps = find_gaps(scan, meshes, {shape.bone: shape.joint for shape in shapes})
    seen = without_voids(scan, gaps)
    posteriors = predict(model.network, shapes, *graph.zones(seen, shapes)) if model.network else []
    return JointReading(graph, seen, scan.has_data, gaps, posteriors)


def solve_joint(reading: JointReading, model: KneeModel, findings: Findings, n_jobs: int | None) -> Segmentation:
    """Find all surfaces together, around the bones that were found."""
    graph, seen, has_data, gaps, posteriors = reading
    indices, shapes = range(len(graph.bones)), model.shapes
    kind, asks_network = findings.costs, bool(posteriors) and findings.costs in ("network", "hierarchical")

    def costs_of(bone: int) -> list[IntArray]:
        votes = [] if kind == "network" else [surface_costs(seen, model, graph, bone, kind)]
        votes += [network_costs(posteriors[bone], shapes[bone], graph, bone)] if asks_network else []
        return [reduce(np.add, surface) for surface in zip(*votes, strict=True)]

    costs = list(map_in_threads(costs_of, indices, n_jobs))
    if asks_network:
        graph = replace(
            graph, rims=tuple(graph.rims[bone] | steps_in(posteriors[bone], shapes[bone]) for bone in indices)
        )
    uncertainty = [on_joint(shape, posterior.uncertainty) for shape, posterior in zip(shapes, posteriors, strict=False)]
    return Segmentation(graph, [one for pair in costs for one in pair], has_data, findings, gaps, uncertainty)


def graph_size(costs: Costs, max_thickness: float | None) -> GraphSize:
    """Give the graph that goes with a kind of costs."""
    size = {"gradient": GRADIENT_GRAPH, "network": NETWORK_GRAPH}.get(costs, LEARNED_GRAPH)
    return size if max_thickness is None else size.with_thickness(max_thickness)


def chosen_costs(model: KneeModel, costs: Costs | None) -> Costs:
    """Give the costs asked for, or else the best that the model has."""
    forests: list[Costs] = ["hierarchical", "forest"] if model.cartilage else []
    offered: list[Costs] = [*forests, *(("network",) if model.network else ()), "gradient"]
    if costs and costs not in offered:
        raise ModelError(
            f"This model has no {costs} costs. Use {' or '.join(offered)} costs, or train a model on labelled scans."
        )
    return costs or offered[0]


def _locate(
    scan: PreparedScan, model: KneeModel, costs: Costs, side: GivenSide, is_oriented: bool, n_jobs: int | None
) -> tuple[Placement, Findings]:
    placements = place(scan, model, either_side(np.eye(3)) if is_oriented else every_orientation(), n_jobs)
    warnings = []
    if is_oriented and plausibility.fits_poorly(placements[0]):
        turned = place(scan, model, every_orientation(), n_jobs)
        if turned[0].support > _CLEARLY_BETTER * placements[0].support and not plausibility.fits_poorly(turned[0]):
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
