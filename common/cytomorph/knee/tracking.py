"""Segment all visits of one knee in one graph (Kashyap et al. 2018)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.knee.choices import Costs, GivenSide
from cytomorph.knee.graphs import GraphSize, KneeGraph
from cytomorph.knee.labels import CARTILAGE_OF
from cytomorph.knee.learned.pooling import pooled
from cytomorph.knee.model import KneeModel
from cytomorph.knee.pipeline import FoundBones, chosen_costs, find_bones, graph_size, read_joint, solve_joint
from cytomorph.knee.preparing import NoKneeError
from cytomorph.knee.registration import register_visits
from cytomorph.knee.segmentation import Segmentation, Tracking
from cytomorph.parallel import map_in_threads, one_thread_each, worker_count
from cytomorph.surfaces.graph import SurfaceGraph
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.search import SurfaceSearch
from cytomorph.surfaces.volume import Volume

# How far a bone and its cartilage may move either way from one visit to the next, in millimetres. A limit that
# favoured loss would find loss in any two scans.
_BONE_CHANGE, _CARTILAGE_CHANGE = 0.2, 0.4
# A larger change is let through where the scans show it over about this area, and on a margin around it.
_COHERENT_MM2, _MARGIN_RINGS = 12.0, 2
# The visits' voxels may differ by this factor, and their profiles across the joint must correlate this well.
_VOXEL_FACTOR, _LEAST_CORRELATION = 1.25, 0.9
_PROFILE_SPAN_MM = (-3.0, 4.0)
# Finding the bones in a scan takes about a gigabyte.
_MOST_AT_ONCE = 4


@one_thread_each()
def segment_visits(
    scans: Mapping[str, tuple[Volume, bool]],
    model: KneeModel,
    *,
    costs: Costs | None = None,
    side: GivenSide = "auto",
    max_thickness: float | None = None,
    n_jobs: int | None = None,
) -> list[Segmentation]:
    """Segment each visit on the same columns, ready for `solve_together`. The options are those of `segment_knee`.

    Parameters
    ----------
    scans
        In time order, by the visit's name: each scan, and whether its affine tells how it lies in the patient.

    Raises
    ------
    NoKneeError, DifferentKneesError
    """
    kind, cores = chosen_costs(model, costs), worker_count(n_jobs)

    def find(name: str) -> FoundBones:
        scan, is_oriented = scans[name]
        try:
            return find_bones(scan, model, kind, side, is_oriented, max(cores // len(scans), 1))
        except NoKneeError as error:
            raise NoKneeError(f"in its visit {name}: {error}") from error

    visits = list(map_in_threads(find, scans, min(cores, _MOST_AT_ONCE)))
    return on_shared_columns(visits, list(scans), model, graph_size(kind, max_thickness), cores)


def on_shared_columns(
    visits: Sequence[FoundBones], names: Sequence[str], model: KneeModel, size: GraphSize, n_jobs: int
) -> list[Segmentation]:
    """Trace columns through the mean bones, move them with each bone, and solve each visit by itself."""
    bones = [dict(zip(CARTILAGE_OF, visit.meshes, strict=False)) for visit in visits]
    means = list(register_visits(bones, [visit.findings.lies_as for visit in visits], names).values())
    shared = KneeGraph.around([mean.mesh for mean in means], model.shapes, size, n_jobs)
    graphs = [shared.posed(poses) for poses in zip(*(mean.poses for mean in means), strict=True)]
    pairs = list(zip(visits, graphs, strict=True))
    readings = list(map_in_threads(lambda pair: read_joint(pair[0].scan, model, pair[1]), pairs, n_jobs))
    bones_visits = zip(*(reading.posteriors for reading in readings), strict=True)
    posteriors = list(map(pooled, bones_visits, model.shapes))

    def solve(visit: int) -> Segmentation:
        reading = readings[visit]._replace(posteriors=[bone[visit] for bone in posteriors])
        return solve_joint(reading, model, visits[visit].findings, 1)

    knees = list(map_in_threads(solve, range(len(visits)), n_jobs))
    profiles = [_mean_profile(visit, graph, model) for visit, graph in pairs]
    for knee, visit, profile in zip(knees, visits, profiles, strict=True):
        voxel_ratios = np.sort(visit.scan.volume.spacing) / np.sort(visits[0].scan.volume.spacing)
        doubt = _why_incomparable(voxel_ratios, float(np.corrcoef(profile, profiles[0])[0, 1]))
        knee.findings = replace(knee.findings, tracking=Tracking(tuple(names), shared.checksum, doubt))
    return knees


def solve_together(knees: Sequence[Segmentation]) -> None:
    """Solve visits that share their columns in one graph, each under its own nudges and edits."""
    graph, n_surfaces = SurfaceGraph(knees[0].graph.size.n_nodes), len(knees[0].costs)
    for knee in knees:
        knee.graph.constraints(graph)
    for surface in range(n_surfaces):
        mesh = knees[0].graph.base_mesh(surface // 2)
        is_held = [_widened(mesh, knee.is_held(surface // 2), 2 * _MARGIN_RINGS) for knee in knees]
        for visit, (earlier, later) in enumerate(pairwise(knees)):
            least, most = _change_limits(mesh, earlier, later, surface)
            # Between two corrections of one place, people have said what changed.
            is_free = np.any(is_held[: visit + 1], axis=0) & np.any(is_held[visit + 1 :], axis=0)
            least[is_free], most[is_free] = -graph.n_nodes, graph.n_nodes
            graph.stack(visit * n_surfaces + surface, (visit + 1) * n_surfaces + surface, least=least, most=most)
    heights = SurfaceSearch(graph, [costs for knee in knees for costs in knee.corrected_costs()]).solve()
    for visit, knee in enumerate(knees):
        knee.settle(heights[visit * n_surfaces : (visit + 1) * n_surfaces])


def _change_limits(mesh: Mesh, earlier: Segmentation, later: Segmentation, surface: int) -> tuple[IntArray, IntArray]:
    """Give the least and the most nodes by which a surface may move outward on each column."""
    usual = round((_CARTILAGE_CHANGE if surface % 2 else _BONE_CHANGE) / earlier.graph.size.spacing)
    seen = later.unaided[surface] - earlier.unaided[surface]
    coherent = mesh.smooth_values(seen.astype(float), round(_COHERENT_MM2 / np.median(mesh.areas)))
    falls, rises = (_widened(mesh, sign * coherent > usual / 2, _MARGIN_RINGS) for sign in (-1, 1))
    return np.minimum(seen * falls, -usual), np.maximum(seen * rises, usual)


def _widened(mesh: Mesh, chosen: BoolArray, rings: int) -> BoolArray:
    return mesh.smooth_values(chosen.astype(float), rings) > 0


def _mean_profile(visit: FoundBones, graph: KneeGraph, model: KneeModel) -> FloatArray:
    """Average the intensity from the marrow through the cartilage, which tells one sequence from another."""
    profiles = graph.profiles(visit.scan, 0).only(model.shapes[0].joint)
    low, high = _PROFILE_SPAN_MM
    return np.median(profiles.smoothed(0.3)[:, (profiles.offsets > low) & (profiles.offsets < high)], axis=0)


def _why_incomparable(voxel_ratios: FloatArray, correlation: float) -> str:
    """Two sequences differ by more than years of disease do."""
    if np.abs(np.log(voxel_ratios)).max() > np.log(_VOXEL_FACTOR):
        return "its voxels have another size than the first visit's"
    return "its contrast differs from the first visit's" if correlation < _LEAST_CORRELATION else ""
