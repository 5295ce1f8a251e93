"""Train the two stages of cartilage forests.

The knees are split in halves, and each half grows half of the first stage's trees. The second stage sees each knee
through the other half's trees, so it learns how far to trust the first on a new scan.
"""

from collections.abc import Sequence
from itertools import count

import numpy as np

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.forest.trees import Forest
from cytomorph.knee.atlas.averaging import pose_on
from cytomorph.knee.atlas.outlines import joint_end
from cytomorph.knee.bones import own_shape
from cytomorph.knee.choices import TrainingSizes
from cytomorph.knee.examples import Example
from cytomorph.knee.fitting import BoneFit
from cytomorph.knee.graphs import LEARNED_GRAPH, KneeGraph
from cytomorph.knee.labels import CARTILAGE_OF
from cytomorph.knee.learned import neighbourhoods as naf
from cytomorph.knee.learned import node_network
from cytomorph.knee.learned.cartilage import CartilageForests
from cytomorph.knee.learned.joint import Joint
from cytomorph.knee.learned.node_features import node_features
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.learned.regions import ColumnExamples, RegionForests, node_targets, padded, split_into_regions
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.profiles import Profiles
from cytomorph.knee.schedule import Schedule, spread
from cytomorph.surfaces.volume import Volume

_MOST_IN_A_HALF = 24


def train_cartilage(
    examples: Sequence[Example], model: KneeModel, sizes: TrainingSizes, schedule: Schedule
) -> tuple[CartilageForests, ...]:
    # Halves in the order of the names keep one person's visits together.
    halves = (examples[: len(examples) // 2], examples[len(examples) // 2 :])
    joints, pool = _Joints(model), naf.draw_pool(np.random.default_rng(schedule.seed))
    first_stage = [
        _first_stage(spread(half, _MOST_IN_A_HALF), joints, pool, sizes, schedule.part(0.2 * index, 0.2 * (index + 1)))
        for index, half in enumerate(halves)
    ]

    def read(example: Example, random: np.random.Generator) -> list[tuple[ColumnExamples, node_network.Piece]]:
        unseen_by = first_stage[example in halves[0]]
        return [
            _lessons(
                joint, mask, naf.probability_volume(forest, pool, naf.Patches.of(joint)), len(examples), sizes, random
            )
            for (joint, mask), forest in zip(joints.of(example, keep=False), unseen_by, strict=True)
        ]

    knees = schedule.part(0.4, 0.6).each("Reading the cartilage", read, examples)
    networks = _networks(
        model, [[piece for _, piece in bone] for bone in zip(*knees, strict=True)], sizes, schedule.part(0.6, 0.85)
    )
    trained = []
    for bone, shape in enumerate(model.shapes):
        regions = split_into_regions(shape, schedule.seed)
        part = schedule.part(0.85 + 0.075 * bone, 0.925 + 0.075 * bone)
        columns = ColumnExamples(*map(np.concatenate, zip(*(knee.pop(0)[0] for knee in knees), strict=True)))
        hierarchical = RegionForests.fit(shape, regions, columns, sizes.forest_trees, part.part(0, 0.5), stacked=True)
        alone = RegionForests.fit(shape, regions, columns, sizes.forest_trees, part.part(0.5, 1), stacked=False)
        neighbourhoods = Forest.join([half[bone] for half in first_stage])
        trained.append(CartilageForests(shape, pool, neighbourhoods, regions, hierarchical, alone, networks[bone]))
    return tuple(trained)


class _Joints:
    """Cuts joints from training scans just as segmenting will: on columns through the bones that the model finds."""

    def __init__(self, model: KneeModel) -> None:
        self._model = model
        self._graphs: dict[Example, KneeGraph] = {}

    def of(self, example: Example, *, keep: bool) -> list[tuple[Joint, Volume]]:
        """Give each bone's joint and the mask of its cartilage. `keep` saves the graph for the next call."""
        scan, labels = example.scan(), example.labels()
        graph = self._graphs.pop(example, None) or self._graph(example, scan)
        if keep:
            self._graphs[example] = graph
        return [
            (
                Joint.of(Profiles(scan, columns, np.arange(len(columns.points))), shape, graph.base_mesh(1 - bone)),
                Volume((labels.values == CARTILAGE_OF[shape.bone]).view(np.uint8), labels.affine),
            )
            for bone, (shape, columns) in enumerate(zip(self._model.shapes, graph.columns, strict=True))
        ]

    def _graph(self, example: Example, scan: PreparedScan) -> KneeGraph:
        bones = []
        for shape, costs, outline in zip(self._model.shapes, self._model.bone_costs, example.outlines, strict=True):
            axes, centre = pose_on(joint_end(shape.mean.vertices, shape.bone), outline, example.is_left)
            bones.append(own_shape(scan, BoneFit.near(scan, shape, costs, axes, centre), costs))
        return KneeGraph.around(bones, self._model.shapes, LEARNED_GRAPH, 1)


def _first_stage(
    examples: Sequence[Example], joints: _Joints, pool: IntArray, sizes: TrainingSizes, schedule: Schedule
) -> list[Forest]:
    def read(example: Example, _: np.random.Generator) -> list[tuple[naf.Patches, FloatArray]]:
        return [naf.labelled_patches(joint, mask) for joint, mask in joints.of(example, keep=True)]

    knees = schedule.each("Learning the cartilage's neighbourhoods", read, examples)
    n_trees = -(-sizes.naf_trees // 2)
    return [naf.grow(bone, pool, n_trees, sizes.naf_patches, schedule) for bone in zip(*knees, strict=True)]


def _networks(
    model: KneeModel, pieces: list[list[node_network.Piece]], sizes: TrainingSizes, schedule: Schedule
) -> list[Layers]:
    """The two networks take minutes, so progress counts their steps."""
    name, steps, n_steps = "Learning the cartilage's surfaces", count(), sizes.network_steps

    def on_step() -> None:
        schedule.report(name, next(steps) / (2 * n_steps + 2))

    def fit(bone: int, random: np.random.Generator) -> Layers:
        return node_network.fit(model.shapes[bone], pieces[bone], n_steps, random, on_step)

    return Schedule(schedule.seed, schedule.n_jobs).each(name, fit, (0, 1))


def _lessons(
    joint: Joint,
    cartilage: Volume,
    probability: FloatArray,
    n_knees: int,
    sizes: TrainingSizes,
    random: np.random.Generator,
) -> tuple[ColumnExamples, node_network.Piece]:
    """Take one knee's share of the columns: scattered ones for the forests, and neighbouring ones for the network."""
    table, targets = node_features(joint, probability), node_targets(joint, cartilage)
    drawn = np.sort(random.permutation(len(table))[: -(-sizes.cartilage_columns // n_knees)])
    return (
        ColumnExamples(joint.profiles.vertices[drawn], padded(table[drawn]), targets[drawn]),
        node_network.Piece.cut(joint.shape, table, targets, sizes.network_columns // n_knees, random),
    )
