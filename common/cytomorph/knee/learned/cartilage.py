"""Cartilage costs from two stages of forests (Kashyap et al. 2016, section 2.3). The second has one for each region."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.vq import kmeans2

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.forest.features import Features, pixel_values
from cytomorph.forest.growing import TreeSettings
from cytomorph.forest.trees import Forest
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.gradients import CartilageCosts
from cytomorph.knee.learned import node_network
from cytomorph.knee.learned.bagging import grow_bagged, mean_leaves
from cytomorph.knee.learned.neighbourhoods import Patches, probability_volume
from cytomorph.knee.learned.node_features import NAMES, Joint, learned_nodes, node_features
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.profiles import Profiles
from cytomorph.knee.schedule import Schedule
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.sampling import sample
from cytomorph.surfaces.volume import Volume

N_REGIONS = 40
N_TARGETS = 2
# A forest learns from this many times its own region's columns, the nearest ones, as knees are few.
_OVERLAP = 4
_NODES_A_TREE = 30_000
_TREES = TreeSettings(candidates=24, scored_samples=192, min_leaf=8)
# A node also reads these features of the nodes so many steps further in and out.
_READ_ALONG = (
    *("intensity", "intensity along the column", "layer intensity", "layer intensity along the column"),
    *("smoothed intensity", "probability"),
)
_STEPS = (-10, -7, -4, -2, 2, 4, 7, 10)
_PADDING = max(_STEPS)
_SURFACE_WIDTH = 0.3

# Per millimetre of certain cartilage, and for a certain surface.
_INSIDE_WEIGHT, _SURFACE_WEIGHT = 4.0, 2.0
# Below a half, as a surface that misses a plate's rim errs by more than one that passes it.
_LIKELY = 0.45
_NETWORK_SHARE = 0.8


class ColumnExamples(NamedTuple):
    """Columns of labelled knees: their vertices, their nodes' `padded` features, and the nodes' targets."""

    vertices: IntArray
    table: FloatArray
    targets: FloatArray


def node_targets(joint: Joint, cartilage: Volume) -> FloatArray:
    """Give each node's share of cartilage, and its nearness to the cartilage's outer surface, from 0 to 1."""
    profiles = joint.profiles
    inside = sample(cartilage, profiles.columns.points)
    is_in = inside > 0.5
    ends = (is_in[:, :-1] & ~is_in[:, 1:]).argmax(axis=1)
    distances = profiles.offsets - profiles.offsets[ends, None] - profiles.columns.spacing / 2
    nearness = np.exp(-((distances / _SURFACE_WIDTH) ** 2) / 2) * (is_in.any(axis=1) & ~is_in[:, -1])[:, None]
    return np.stack([inside, nearness], axis=-1).astype(np.float32)


def split_into_regions(shape: BoneShape, seed: int) -> IntArray:
    """Give the region of each vertex in the cartilage zone, by k-means."""
    regions = kmeans2(shape.mean.vertices[shape.zone], N_REGIONS, 30, minit="++", seed=seed)[1]
    return np.unique(regions, return_inverse=True)[1]


def feature_pool(*, stacked: bool) -> Features:
    """Give the features that the trees may split on."""
    taps = [(0, name) for name in NAMES] + [(step, name) for name in _READ_ALONG for step in _STEPS]
    # What tells most is offered most often.
    taps += 3 * [(0, name) for name in ("probability", "depth", "depth above usual cartilage", "intensity")]
    kept = [(step, NAMES.index(name)) for step, name in taps if stacked or "probability" not in name]
    return pixel_values(np.array(kept), (1, len(NAMES)))


def padded(table: FloatArray) -> FloatArray:
    """Repeat each column's ends, so that every node can read those further in and out."""
    return np.pad(table, ((0, 0), (_PADDING, _PADDING), (0, 0)), mode="edge")


def _samples(table: FloatArray, columns: IntArray) -> IntArray:
    _, n_nodes, n_features = table.shape
    return ((columns[:, None] * n_nodes + np.arange(_PADDING, n_nodes - _PADDING)) * n_features).ravel()


@dataclass(frozen=True)
class RegionForests:
    """A forest for each region of a bone. `stacked` forests also read the first stage's probabilities."""

    forests: Sequence[Forest]
    stacked: bool

    @classmethod
    def fit(
        cls,
        shape: BoneShape,
        regions: IntArray,
        examples: ColumnExamples,
        n_trees: int,
        schedule: Schedule,
        *,
        stacked: bool,
    ) -> Self:
        """Grow a forest for each region, on the columns nearest to it."""
        features = feature_pool(stacked=stacked)
        places = shape.mean.vertices[examples.vertices]

        def grow(region: int, random: np.random.Generator) -> Forest:
            centre = shape.mean.vertices[shape.zone][regions == region].mean(axis=0)
            count = 1 + int(_OVERLAP * np.mean(regions == region) * len(places))
            columns = np.sort(np.argsort(np.linalg.norm(places - centre, axis=1), kind="stable")[:count])
            targets = examples.targets[columns].reshape(-1, N_TARGETS)
            samples, chances = _samples(examples.table, columns), np.ones(len(targets))
            buffer = examples.table.ravel()
            return grow_bagged(
                buffer,
                samples,
                targets,
                chances,
                features,
                _TREES,
                n_trees,
                _NODES_A_TREE,
                int(random.integers(2**32)),
                1,
            )

        return cls(schedule.each("Growing the regions' forests", grow, range(regions.max() + 1)), stacked)

    def predict(self, regions: IntArray, table: FloatArray) -> FloatArray:
        """Estimate the `node_targets` of a zone's columns from their features."""
        features, buffer = feature_pool(stacked=self.stacked), padded(table)
        chances = np.zeros((*table.shape[:2], N_TARGETS), np.float32)
        for region, forest in enumerate(self.forests):
            columns = np.flatnonzero(regions == region)
            found = mean_leaves(forest, buffer.ravel(), _samples(buffer, columns), features)
            chances[columns] = found.reshape(len(columns), *chances.shape[1:])
        return chances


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
