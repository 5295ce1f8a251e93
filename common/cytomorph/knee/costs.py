"""The integer costs of one bone's two surfaces."""

import numpy as np
from scipy.special import expit

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.knee import gradients
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.graphs import KneeGraph, whole_costs
from cytomorph.knee.learned.column_network import DEPTHS, STEP, Posterior
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.profiles import between_nodes

_GRADIENT_BONE_WEIGHT, _LEARNED_BONE_WEIGHT = 2.0, 4.0
# Millimetres from the bone found. Further out, straying costs more than any edge gains.
_LEARNED_BONE_REACH = 2.5
# Per millimetre. Where nothing speaks for cartilage, this lays its surface on the bone.
_LEAST_INSIDE_COST = 0.1
# Per millimetre of expected error, with the column network.
_BONE_ERROR_COST, _CARTILAGE_ERROR_COST = 3.0, 2.0
# Cartilage that is likely there keeps its whole thickness, and does not taper with the doubt about it.
_DECISIVENESS = 3.0
_STEP_MM = 0.4


def surface_costs(
    scan: PreparedScan, model: KneeModel, graph: KneeGraph, bone: int, kind: str
) -> tuple[IntArray, IntArray]:
    """Give the costs of the bone with this index, and of its cartilage, from gradients or forests."""
    mesh = graph.base_mesh(bone)
    profiles = graph.profiles(scan, bone)
    if kind == "gradient":
        edges = _GRADIENT_BONE_WEIGHT * gradients.bone_costs(profiles)
        cartilage = gradients.cartilage_costs(profiles, model.shapes[bone])
    else:
        near = np.abs(profiles.offsets) < _LEARNED_BONE_REACH
        edges = np.full(profiles.columns.points.shape[:2], _LEARNED_BONE_WEIGHT, np.float32)
        edges[:, near] *= model.bone_costs[bone](profiles.trimmed(near))
        cartilage = model.cartilage[bone].costs(profiles, graph.opposite(bone), hierarchical=kind == "hierarchical")
    # The single-surface search has found the bone already, so a second edge nearby must not draw it away.
    straying = np.minimum(profiles.offsets**2, 2 * np.abs(profiles.offsets))
    inner = mesh.smooth_values(profiles.where_seen(edges), 1) + straying
    outer, inside = cartilage
    inside = np.where((profiles.offsets > 0) & profiles.is_seen, inside, inside.clip(_LEAST_INSIDE_COST))
    # A running sum, added to the outer surface and taken from the inner, charges exactly the nodes between them.
    enclosed = (np.cumsum(inside, axis=1) - inside / 2) * graph.size.spacing
    return whole_costs(inner - enclosed), whole_costs(outer + enclosed)


def network_costs(posterior: Posterior, shape: BoneShape, graph: KneeGraph, bone: int) -> tuple[IntArray, IntArray]:
    """Give the costs of a bone and its cartilage: each node's expected distance from the true surface."""
    offsets = (np.arange(graph.size.n_nodes, dtype=np.float32) - graph.size.base) * graph.size.spacing
    inner = np.tile(np.abs(offsets), (len(shape.zone), 1))
    outer, covered = np.zeros_like(inner), np.zeros((len(inner), 1), np.float32)
    inner[shape.zone], outer[shape.zone] = (_distances(one, offsets) for one in (posterior.bone, posterior.cartilage))
    covered[shape.zone, 0] = expit(_DECISIVENESS * posterior.covered_logit)
    # On bare bone every millimetre of cartilage is an error, wherever a nudge may move the bone.
    enclosed = _CARTILAGE_ERROR_COST * (1 - covered) * offsets
    return whole_costs(_BONE_ERROR_COST * inner - enclosed), whole_costs(
        _CARTILAGE_ERROR_COST * covered * outer + enclosed
    )


def steps_in(posterior: Posterior, shape: BoneShape) -> BoolArray:
    """Mark the columns at which the cartilage's surface is steep, as on the wall of a defect."""
    thickness = np.zeros(len(shape.zone))
    thickness[shape.zone] = posterior.thickness * (posterior.covered_logit > 0)
    edges = shape.mean.edges
    steep = edges[np.abs(np.subtract(*thickness[edges.T])) > _STEP_MM]
    return np.bincount(steep.ravel(), minlength=len(thickness)) > 0


def _distances(chances: FloatArray, offsets: FloatArray) -> FloatArray:
    """Give, but for a constant, the expected distance of each node from a surface with these chances at `DEPTHS`."""
    spacing = offsets[1] - offsets[0]
    below = np.pad(np.cumsum(chances, axis=1), ((0, 0), (1, 0)))
    heights = ((offsets - spacing / 2 - DEPTHS[0]) / STEP + 0.5).clip(0, len(DEPTHS))
    return np.cumsum(2 * between_nodes(below, heights) - 1, axis=1) * spacing
