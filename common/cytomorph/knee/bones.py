"""Find the patient's own bones: where they lie, which side they are, and their shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from cytomorph.arrays import FloatArray
from cytomorph.knee.atlas.outlines import MIRROR, SHAFT_DIRECTION
from cytomorph.knee.fitting import SHAFT_START, BoneCosts, BoneFit
from cytomorph.knee.graphs import whole_costs
from cytomorph.knee.labels import FEMUR, TIBIA
from cytomorph.knee.locating.detector import Detection
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.profiles import Profiles
from cytomorph.parallel import map_in_threads, worker_count
from cytomorph.surfaces.columns import trace_columns
from cytomorph.surfaces.graph import SurfaceGraph
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.search import SurfaceSearch

_ORIENTATIONS_FITTED = 4
# A femur with less than this share of the best one's support is given up.
_HOPEFUL = 0.7
# The single-surface search: nodes on either side of the fitted shape, their spacing, and the surface's greatest slope.
_REACH, _SPACING, _STEEPEST = 16, 0.3, 0.5
_STRAYING_COST = 0.03
# In degrees: the turns from which a long bone's fit starts, and how far a flexed knee turns each.
_TURNS, _FLEXED = ((0, 0, 0), (14, 0, 0), (-14, 0, 0), (0, 0, 16), (0, 0, -16)), 28
# The patella glides around the femur: up and down the trochlea, and to either side.
_GLIDES = ((0, 0, 0), (-17, 0, 0), (17, 0, 0), (36, 0, 0), (58, 0, 0), (-5, 0, -16), (0, 0, 12))


@dataclass(frozen=True)
class Placement:
    """Femur and tibia, as fitted under one guess of how the knee lies."""

    fits: tuple[BoneFit, ...]

    @property
    def support(self) -> float:
        """The mean of the bones' `BoneFit.support`."""
        return float(np.mean([fit.support for fit in self.fits]))

    @property
    def is_left(self) -> bool:
        """Whether the mean shapes had to be mirrored, as for a left knee."""
        return bool(np.linalg.det(self.fits[0].pose.matrix) < 0)


def place(scan: PreparedScan, model: KneeModel, axes: Sequence[FloatArray], n_jobs: int | None) -> list[Placement]:
    """Fit the mean shapes under the likeliest of these orientations. The best placement comes first."""

    def rough_score(along: FloatArray) -> float:
        return model.detector.find(scan.coarse, along, [1.0]).score

    def fit_femur(along: FloatArray) -> tuple[BoneFit, Detection]:
        found = model.detector.find(scan.coarse, along)
        starts = _starts(FEMUR, found.axes, found.centres[0])
        return BoneFit.of(scan, model.shapes[0], model.bone_costs[0], starts), found

    def add_tibia(begun: tuple[BoneFit, Detection]) -> Placement:
        femur, found = begun
        starts = _starts(TIBIA, femur.pose.matrix, found.centres[1])
        share = max(worker_count(n_jobs) // len(hopeful), 1)
        tibia = BoneFit.of(scan, model.shapes[1], model.bone_costs[1], starts, size_known=True, n_jobs=share)
        return Placement((femur, tibia))

    if len(axes) > _ORIENTATIONS_FITTED:
        scores = np.array(list(map_in_threads(rough_score, axes, n_jobs)))
        axes = [axes[index] for index in np.argsort(-scores)[:_ORIENTATIONS_FITTED]]
    femora = list(map_in_threads(fit_femur, axes, n_jobs))
    best = max(femur.support for femur, _ in femora)
    hopeful = [begun for begun in femora if begun[0].support >= min(_HOPEFUL * best, best)]
    return sorted(map_in_threads(add_tibia, hopeful, n_jobs), key=lambda placement: -placement.support)


def _starts(bone: int, axes: FloatArray, centre: FloatArray) -> list[tuple[FloatArray, FloatArray]]:
    turns = Rotation.from_rotvec([*_TURNS, (-_FLEXED * SHAFT_DIRECTION[bone], 0, 0)], degrees=True).as_matrix()
    return [(axes @ turn, centre) for turn in turns]


def place_patella(scan: PreparedScan, model: KneeModel, femur: BoneFit, n_jobs: int | None = 1) -> BoneFit | None:
    """Fit the patella's mean shape in front of the femur, if the model has one."""
    if (offset := model.detector.patella_offset) is None:
        return None
    glides = femur.pose.matrix @ Rotation.from_rotvec(_GLIDES, degrees=True).as_matrix()
    starts = [(axes, femur.pose.centre + axes @ offset) for axes in glides]
    return BoneFit.of(scan, model.shapes[2], model.bone_costs[2], starts, size_known=True, n_jobs=n_jobs)


def either_side(axes: FloatArray) -> list[FloatArray]:
    """List the axes as they are, and mirrored."""
    return [axes, axes @ MIRROR]


def every_orientation() -> list[FloatArray]:
    """List the 48 ways in which a stack's axes can be swapped and flipped."""
    return [axes for turn in Rotation.create_group("O").as_matrix().round() for axes in either_side(turn)]


def own_shape(scan: PreparedScan, fit: BoneFit, costs: BoneCosts) -> Mesh:
    """Move the fitted shape onto the bone with a single-surface search."""
    mesh = _reaching_the_edge(scan, fit) if SHAFT_DIRECTION[fit.shape.bone] else fit.mesh
    columns = trace_columns(mesh, 2 * _REACH + 1, _REACH, _SPACING, n_jobs=1)
    profiles = Profiles(scan, columns, np.arange(len(mesh.vertices)))
    node_costs = mesh.smooth_values(profiles.where_seen(costs(profiles)), 1) + _STRAYING_COST * profiles.offsets**2
    graph = SurfaceGraph(2 * _REACH + 1)
    lengths = np.linalg.norm(np.subtract(*mesh.vertices[mesh.edges.T]), axis=1)
    graph.add_surface(len(mesh.vertices), mesh.edges, np.rint(_STEEPEST * lengths / _SPACING).clip(1, 4).astype(int))
    [heights] = SurfaceSearch(graph, [whole_costs(node_costs)]).solve()
    return mesh.moved(columns.at(heights)).smoothed(6)


def _reaching_the_edge(scan: PreparedScan, fit: BoneFit) -> Mesh:
    """Stretch the shaft until its end lies outside the scan."""
    mesh = fit.mesh
    along = SHAFT_DIRECTION[fit.shape.bone] * fit.shape.mean.vertices[:, 2]
    shares = ((along - 2 * SHAFT_START) / (along.max() - 2 * SHAFT_START)).clip(0)
    end = mesh.vertices[shares > 0.9]
    axis = end.mean(axis=0) - mesh.vertices[(shares > 0) & (shares < 0.2)].mean(axis=0)
    axis /= np.linalg.norm(axis)
    lengths = np.arange(0.0, 200.0, 2.0)
    is_seen = scan.sees(end + (lengths[:, None, None] - 4) * axis).any(axis=1)
    return mesh.moved(mesh.vertices + shares[:, None] * axis * lengths[is_seen.argmin()])
