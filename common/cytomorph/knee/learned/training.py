"""Train cartilage costs on labelled scans: tune the column network, and grow the two stages of forests.

The knees are split in halves, and each half grows half of the first stage's trees. The second stage sees each knee
through the other half's trees, so it learns how far to trust the first on a new scan.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import TypeVar

import numpy as np

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.forest.trees import Forest
from cytomorph.knee.atlas.averaging import pose_on
from cytomorph.knee.atlas.outlines import joint_end
from cytomorph.knee.bones import own_shape
from cytomorph.knee.choices import TrainingSizes
from cytomorph.knee.examples import Example, some_examples
from cytomorph.knee.fitting import BoneFit
from cytomorph.knee.graphs import LEARNED_GRAPH, KneeGraph
from cytomorph.knee.labels import CARTILAGE_OF, NAMES
from cytomorph.knee.learned import neighbourhoods as naf
from cytomorph.knee.learned import node_network
from cytomorph.knee.learned.cartilage import (
    CartilageForests,
    ColumnExamples,
    RegionForests,
    node_targets,
    padded,
    split_into_regions,
)
from cytomorph.knee.learned.column_training import TrainingKnee, fit_network
from cytomorph.knee.learned.node_features import Joint, node_features
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.schedule import Schedule
from cytomorph.surfaces.volume import Volume

_MOST_IN_A_HALF = 24
_TUNING_DIVISOR = 50

Item = TypeVar("Item")


def train_cartilage(
    examples: Sequence[Example],
    model: KneeModel,
    sizes: TrainingSizes,
    schedule: Schedule,
    network: Layers,
    *,
    with_forests: bool,
) -> KneeModel:
    """Add a tuned copy of a column network to a model of the bones, and forests if they are wanted."""
    joints, end = _Joints(model), 0.2 if with_forests else 1.0
    if network:
        some = some_examples(examples, 2 * _MOST_IN_A_HALF)
        knees = schedule.part("columns", 0.0, 0.7 * end).each("Reading the joints", joints.columns, some)
        n_steps = -(-sizes.column_steps // _TUNING_DIVISOR)
        model = replace(
            model, network=fit_network(knees, model.shapes, n_steps, schedule.part("tuning", 0.7 * end, end), network)
        )
    if not with_forests:
        return model
    return replace(model, cartilage=_forests(examples, model, joints, sizes, schedule.part("forests", end, 1.0)))


def _forests(
    examples: Sequence[Example], model: KneeModel, joints: "_Joints", sizes: TrainingSizes, schedule: Schedule
) -> tuple[CartilageForests, ...]:
    # Halves in the order of the names keep one person's visits together. Each needs knees with a patella.
    whole, others = ([one for one in examples if one.has_patella == has] for has in (True, False))
    first = whole[: len(whole) // 2] + others[: (len(others) + len(whole) % 2) // 2]
    halves = (first, [example for example in examples if example not in first])
    pool = naf.draw_pool(np.random.default_rng(schedule.seed))
    first_stage = [
        _first_stage(some_examples(half, _MOST_IN_A_HALF), joints, pool, sizes, schedule.part(name, start, start + 0.2))
        for half, name, start in zip(halves, ("first half", "second half"), (0.0, 0.2), strict=True)
    ]

    def read(example: Example, random: np.random.Generator) -> list[tuple[ColumnExamples, node_network.Piece]]:
        unseen_by = first_stage[example in halves[0]]
        return [
            _training_columns(
                joint, mask, naf.probability_volume(forest, pool, naf.Patches.of(joint)), len(examples), sizes, random
            )
            for (joint, mask), forest in zip(joints.of(example, keep=False), unseen_by, strict=False)
        ]

    bones = _by_bone(schedule.part("reading", 0.4, 0.6).each("Reading the cartilage", read, examples))
    pieces = [[piece for _, piece in bone] for bone in bones]
    networks, trained = _networks(model, pieces, sizes, schedule.part("networks", 0.6, 0.85)), []
    for bone, shape in enumerate(model.shapes):
        regions, share = split_into_regions(shape, schedule.seed), 0.15 / len(model.shapes)
        part = schedule.part(NAMES[shape.bone], 0.85 + share * bone, 0.85 + share * (bone + 1))
        columns = ColumnExamples(*map(np.concatenate, zip(*(knee[0] for knee in bones.pop(0)), strict=True)))
        hierarchical, alone = (
            RegionForests.fit(shape, regions, columns, sizes.forest_trees, stage, stacked=stacked)
            for stage, stacked in ((part.part("stacked", 0, 0.5), True), (part.part("alone", 0.5, 1), False))
        )
        neighbourhoods = Forest.join([half[bone] for half in first_stage])
        trained.append(CartilageForests(shape, pool, neighbourhoods, regions, hierarchical, alone, networks[bone]))
    return tuple(trained)


def _by_bone(knees: Sequence[Sequence[Item]]) -> list[list[Item]]:
    return [[knee[bone] for knee in knees if bone < len(knee)] for bone in range(max(map(len, knees)))]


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
                Joint.of(graph.profiles(scan, bone), shape, graph.opposite(bone)),
                Volume((labels.values == CARTILAGE_OF[shape.bone]).view(np.uint8), labels.affine),
            )
            for bone, shape in enumerate(self._model.shapes[: len(graph.columns)])
        ]

    def columns(self, example: Example, _: np.random.Generator) -> TrainingKnee:
        """Read a knee for the column network, and keep its graph."""
        scan, shapes = example.scan(), self._model.shapes
        graph = self._graphs[example] = self._graph(example, scan)
        return TrainingKnee.of_scan(shapes[: len(graph.columns)], *graph.zones(scan, shapes), example.labels().nearest)

    def _graph(self, example: Example, scan: PreparedScan) -> KneeGraph:
        bones = []
        for shape, costs, outline in zip(self._model.shapes, self._model.bone_costs, example.outlines, strict=False):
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
    return [naf.grow(bone, pool, n_trees, sizes.naf_patches, schedule) for bone in _by_bone(knees)]


def _networks(
    model: KneeModel, pieces: list[list[node_network.Piece]], sizes: TrainingSizes, schedule: Schedule
) -> list[Layers]:
    """Fit each bone's network. The networks take minutes, so progress counts their steps."""
    name, steps, n_steps = "Learning the cartilage's surfaces", count(), sizes.network_steps

    def on_step() -> None:
        schedule.report(name, next(steps) / (len(pieces) * n_steps))

    def fit(bone: int, random: np.random.Generator) -> Layers:
        return node_network.fit(model.shapes[bone], pieces[bone], n_steps, random, on_step)

    return Schedule(schedule.seed, schedule.n_jobs).each(name, fit, range(len(pieces)))


def _training_columns(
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
