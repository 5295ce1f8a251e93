"""Train cartilage costs on labelled scans: tune the column network, and grow the two stages of forests.

The knees are split in halves, and each half grows half of the first stage's trees. The second stage sees each knee
through the other half's trees, so it learns how far to trust the first on a new scan.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.forest.trees import Forest
from cytomorph.knee.atlas.averaging import pose_on
from cytomorph.knee.atlas.outlines import joint_end
from cytomorph.knee.bones import own_shape
from cytomorph.knee.choices import TrainingSizes
from cytomorph.knee.examples import Example, some_examples
from cytomorph.knee.fitting import BoneFit
from cytomorph.knee.graphs import LEARNED_GRAPH, KneeGraph
from cytomorph.knee.labels import CARTILAGE_OF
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
    joints = _Joints(model)

    def tuned(schedule: Schedule) -> Layers:
        knees = [joints.columns[example] for example in examples if example in joints.columns]
        n_steps = -(-sizes.column_steps // _TUNING_DIVISOR)
        return network and fit_network(knees, model.shapes, n_steps, schedule, network)

    if with_forests:
        return _with_forests(examples, model, joints, tuned, sizes, schedule)
    some = some_examples(examples, 2 * _MOST_IN_A_HALF)
    schedule.part("columns", 0.0, 0.7).each("Reading the joints", lambda one, _: joints.study(one, one.scan()), some)
    return replace(model, network=tuned(schedule.part("tuning", 0.7, 1.0)))


def _with_forests(
    examples: Sequence[Example],
    model: KneeModel,
    joints: "_Joints",
    tuned: Callable[[Schedule], Layers],
    sizes: TrainingSizes,
    schedule: Schedule,
) -> KneeModel:
    # Halves in the order of the names keep one person's visits together. Each needs knees with a patella.
    whole, others = ([one for one in examples if one.has_patella == has] for has in (True, False))
    first = whole[: len(whole) // 2] + others[: (len(others) + len(whole) % 2) // 2]
    halves = (first, [example for example in examples if example not in first])
    pool = naf.draw_pool(np.random.default_rng(schedule.seed))
    first_stage = [
        _first_stage(some_examples(half, _MOST_IN_A_HALF), joints, pool, sizes, schedule.part(name, start, start + 0.2))
        for half, name, start in zip(halves, ("first half", "second half"), (0.0, 0.2), strict=True)
    ]

    tables = [_ColumnTable([one for one in examples if bone < len(one.outlines)]) for bone in range(len(model.shapes))]

    def read(example: Example, random: np.random.Generator) -> list[node_network.Piece]:
        pieces, unseen_by = [], first_stage[example in halves[0]]
        for (joint, mask), forest, table in zip(joints.of(example, keep=False), unseen_by, tables, strict=False):
            probability = naf.probability_volume(forest, pool, naf.Patches.of(joint))
            columns, piece = _training_columns(joint, mask, probability, len(examples), sizes, random)
            table.put(example, columns)
            pieces.append(piece)
        return pieces

    pieces = _by_bone(schedule.part("reading", 0.4, 0.6).each("Reading the cartilage", read, examples))
    regions = [split_into_regions(shape, schedule.seed) for shape in model.shapes]
    works: dict[str, Callable[[Schedule], Any]] = {"tuning": tuned}
    for bone, shape in enumerate(model.shapes):
        grow = partial(RegionForests.fit, shape, regions[bone], tables[bone].joined())
        works[f"network {bone}"] = partial(node_network.fit, shape, pieces[bone], sizes.network_steps)
        works[f"alone {bone}"] = partial(grow, sizes.forest_trees, stacked=False)
        # These have only a small part of the vote.
        works[f"stacked {bone}"] = partial(grow, -(-sizes.forest_trees // 2), stacked=True)
    learned = schedule.part("second stage", 0.6, 1.0).together("Learning the cartilage's surfaces", works)
    cartilage = tuple(
        CartilageForests(
            shape,
            pool,
            Forest.join([half[bone] for half in first_stage]),
            regions[bone],
            *(learned[f"{kind} {bone}"] for kind in ("stacked", "alone", "network")),
        )
        for bone, shape in enumerate(model.shapes)
    )
    return replace(model, network=learned["tuning"], cartilage=cartilage)


def _by_bone(knees: Sequence[Sequence[Item]]) -> list[list[Item]]:
    return [[knee[bone] for knee in knees if bone < len(knee)] for bone in range(max(map(len, knees)))]


class _ColumnTable:
    """One bone's columns, as many from each of these knees. Joining them afterwards would take twice the memory."""

    def __init__(self, knees: list[Example]) -> None:
        self._knees, self._lock = knees, Lock()
        self._parts: list[Array] = []

    def put(self, knee: Example, columns: ColumnExamples) -> None:
        with self._lock:
            self._parts = self._parts or [np.empty((len(self._knees), *part.shape), part.dtype) for part in columns]
        for whole, part in zip(self._parts, columns, strict=True):
            whole[self._knees.index(knee)] = part

    def joined(self) -> ColumnExamples:
        return ColumnExamples(*(whole.reshape(-1, *whole.shape[2:]) for whole in self._parts))


class _Joints:
    """Cuts joints from training scans just as segmenting will: on columns through the bones that the model finds."""

    def __init__(self, model: KneeModel) -> None:
        self._model = model
        self._graphs: dict[Example, KneeGraph] = {}
        self.columns: dict[Example, TrainingKnee] = {}

    def of(self, example: Example, *, keep: bool) -> list[tuple[Joint, Volume]]:
        """Give each bone's joint and the mask of its cartilage. `keep` saves the graph and the `columns`."""
        scan, labels = example.scan(), example.labels()
        if keep:
            graph = self._graphs[example] = self.study(example, scan)
        else:
            graph = self._graphs.pop(example) if example in self._graphs else self._graph(example, scan)
        return [
            (
                Joint.of(graph.profiles(scan, bone), shape, graph.opposite(bone)),
                Volume((labels.values == CARTILAGE_OF[shape.bone]).view(np.uint8), labels.affine),
            )
            for bone, shape in enumerate(self._model.shapes[: len(graph.columns)])
        ]

    def study(self, example: Example, scan: PreparedScan) -> KneeGraph:
        """Add a knee to the `columns` that the column network learns from, and give its graph."""
        graph, shapes = self._graph(example, scan), self._model.shapes
        zones = graph.zones(scan, shapes)
        self.columns[example] = TrainingKnee.of_scan(shapes[: len(graph.columns)], *zones, example.labels().nearest)
        return graph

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
