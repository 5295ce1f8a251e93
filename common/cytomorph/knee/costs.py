"""The integer costs of one bone's two surfaces."""

import numpy as np

from cytomorph.arrays import IntArray
from cytomorph.knee import gradients
from cytomorph.knee.choices import Costs
from cytomorph.knee.graphs import KneeGraph, whole_costs
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.profiles import Profiles

_GRADIENT_BONE_WEIGHT, _LEARNED_BONE_WEIGHT = 2.0, 4.0
# Millimetres from the bone found. Further out, straying costs more than any edge gains.
_LEARNED_BONE_REACH = 2.5
# Per millimetre. Where nothing speaks for cartilage, this lays its surface on the bone.
_LEAST_INSIDE_COST = 0.1


def surface_costs(
    scan: PreparedScan, model: KneeModel, graph: KneeGraph, bone: int, kind: Costs
) -> tuple[IntArray, IntArray]:
    """Give the costs of the first or the second bone, and of its cartilage."""
    mesh = graph.base_mesh(bone)
    profiles = Profiles(scan, graph.columns[bone], np.arange(len(mesh.vertices)))
    if kind == "gradient":
        edges = _GRADIENT_BONE_WEIGHT * gradients.bone_costs(profiles)
        cartilage = gradients.cartilage_costs(profiles, model.shapes[bone])
    else:
        near = np.abs(profiles.offsets) < _LEARNED_BONE_REACH
        edges = np.full(profiles.columns.points.shape[:2], _LEARNED_BONE_WEIGHT, np.float32)
        edges[:, near] *= model.bone_costs[bone](profiles.trimmed(near))
        cartilage = model.cartilage[bone].costs(
            profiles, graph.base_mesh(1 - bone), hierarchical=kind == "hierarchical"
        )
    # The single-surface search has found the bone already, so a second edge nearby must not draw it away.
    straying = np.minimum(profiles.offsets**2, 2 * np.abs(profiles.offsets))
    inner = mesh.smooth_values(profiles.where_seen(edges), 1) + straying
    outer, inside = cartilage
    inside = np.where((profiles.offsets > 0) & profiles.is_seen, inside, inside.clip(_LEAST_INSIDE_COST))
    # A running sum, added to the outer surface and taken from the inner, charges exactly the nodes between them.
    enclosed = (np.cumsum(inside, axis=1) - inside / 2) * graph.size.spacing
    return whole_costs(inner - enclosed), whole_costs(outer + enclosed)
