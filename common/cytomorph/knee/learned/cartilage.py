"""Cartilage costs from the two stages of forests (Kashyap et al. 2016, section 2.3)."""

from dataclasses import dataclass

import numpy as np

from cytomorph.arrays import IntArray
from cytomorph.forest.trees import Forest
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.gradients import CartilageCosts
from cytomorph.knee.learned import node_network
from cytomorph.knee.learned.joint import Joint, learned_nodes
from cytomorph.knee.learned.neighbourhoods import Patches, probability_volume
from cytomorph.knee.learned.node_features import node_features
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.learned.regions import N_TARGETS, RegionForests
from cytomorph.knee.profiles import Profiles
from cytomorph.surfaces.mesh import Mesh

# Per millimetre of certain cartilage, and for a certain surface.
_INSIDE_WEIGHT, _SURFACE_WEIGHT = 4.0, 2.0
# Below a half, as a surface that misses a plate's rim errs by more than one that passes it.
_LIKELY = 0.45
_NETWORK_SHARE = 0.8


@dataclass(frozen=True)
class CartilageForests:
    """What has been learned of one bone's cartilage.

    Attributes
    ----------
    pool, neighbourhoods
        The features and the trees of the first stage.
    regions
        The region of each vertex in the shape's cartilage zone.
    hierarchical, alone
        The second stage, with and without the first stage's probabilities among its features.
    network
        Its vote is blended with that of the hierarchical forests.
    """

    shape: BoneShape
    pool: IntArray
    neighbourhoods: Forest
    regions: IntArray
    hierarchical: RegionForests
    alone: RegionForests
    network: Layers

    def costs(self, profiles: Profiles, other_bone: Mesh, *, hierarchical: bool) -> CartilageCosts:
        """Predict the cartilage's costs for each node of a bone's columns."""
        joint = Joint.of(profiles, self.shape, other_bone)
        probability = probability_volume(self.neighbourhoods, self.pool, Patches.of(joint)) if hierarchical else None
        forests = self.hierarchical if hierarchical else self.alone
        chances = np.zeros((*profiles.columns.points.shape[:2], N_TARGETS), np.float32)
        rated = np.ix_(self.shape.zone, learned_nodes(profiles))
        table = node_features(joint, probability)
        votes = forests.predict(self.regions, table)
        if hierarchical:
            votes += _NETWORK_SHARE * (node_network.predict(self.network, self.shape, table) - votes)
        chances[rated] = votes
        return CartilageCosts(_SURFACE_WEIGHT * (1 - chances[..., 1]), _INSIDE_WEIGHT * (_LIKELY - chances[..., 0]))
