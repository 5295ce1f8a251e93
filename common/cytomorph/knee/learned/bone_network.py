"""A small neural network that knows a bone's surface from the intensities along a column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.special import expit

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.compiled import uncounted_kernel
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.learned import perceptron
from cytomorph.knee.learned.perceptron import Backprop, Layers, forward
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.profiles import Profiles, between_nodes
from cytomorph.surfaces.mesh import Mesh

_STEP = 0.3
# Where a node reads, in steps: on its own column, and on a wider ring whose mean and spread tell what lies beside it.
_TAPS = np.array([-24, -19, -15, -12, -9, -7, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 7, 9, 12, 15, 19, 24])
_WIDE_TAPS = np.array([-12, -6, -3, 0, 3, 6, 12])
_WIDE_RADIUS = 2.0
_MARGIN = 24
# So many nodes at either end are beyond the wide taps.
_WIDE_INSET = 12
N_INPUTS = len(_TAPS) + 2 * len(_WIDE_TAPS) + 13
_HIDDEN = (96, 48)
_BATCH, _PASSES, _FEWEST_STEPS, _LEARNING_RATE = 2048, 3, 200, 0.03
_COLUMNS_AT_ONCE = 32
_TRAINING_REACH = 9.0


@dataclass(frozen=True)
class BoneNetwork:
    """A multilayer perceptron that rates nodes as points of one bone's surface."""

    shape: BoneShape
    layers: Layers

    @classmethod
    def fit(
        cls, shape: BoneShape, examples: Sequence[tuple[FloatArray, BoolArray]], random: np.random.Generator
    ) -> Self:
        """Train on pairs of inputs and whether each lies on the surface."""
        inputs, answers = (np.concatenate(part) for part in zip(*examples, strict=True))

        def draw() -> list[Backprop]:
            rows = random.integers(len(inputs), size=_BATCH)
            return [partial(perceptron.backprop, inputs[rows], lambda logits: expit(logits) - answers[rows, None])]

        shapes = [(n_inputs + 1, n_outputs) for n_inputs, n_outputs in pairwise((N_INPUTS, *_HIDDEN, 1))]
        n_steps = max(_PASSES * len(inputs) // _BATCH, _FEWEST_STEPS)
        return cls(shape, perceptron.fit(perceptron.initial_layers(shapes, random), draw, n_steps, _LEARNING_RATE))

    def __call__(self, profiles: Profiles) -> FloatArray:
        """Give each node's cost, from 0 to 1."""
        reading = _Reading.of(profiles, self.shape)
        stride = max(round(profiles.columns.spacing / _STEP), 1)
        nodes = np.arange(_MARGIN, reading.own.shape[1] - _MARGIN, stride)
        odds = np.empty((len(reading.own), len(nodes)), np.float32)
        for start in range(0, len(odds), _COLUMNS_AT_ONCE):
            columns = np.arange(start, min(start + _COLUMNS_AT_ONCE, len(odds)))
            odds[columns] = forward(self.layers, reading.inputs(columns, nodes)).reshape(len(columns), -1)
        heights = (profiles.offsets / _STEP - np.rint(profiles.offsets[0] / _STEP)) / stride
        return expit(-between_nodes(odds, heights) / 2)


@dataclass(frozen=True)
class _Reading:
    own: FloatArray
    wide_mean: FloatArray
    wide_spread: FloatArray
    context: FloatArray

    @classmethod
    def of(cls, profiles: Profiles, shape: BoneShape) -> Self:
        fine = profiles.respaced(_STEP, _MARGIN)
        is_read = np.ones(len(fine.offsets), bool)
        is_read[:_WIDE_INSET] = is_read[-_WIDE_INSET:] = False
        own, wide = _compressed(fine.values), _compressed(fine.trimmed(is_read).ring(_WIDE_RADIUS))
        vertices, base = profiles.vertices, fine.columns.base
        is_seen = profiles.is_seen[:, profiles.columns.base]
        usual = own[is_seen] if is_seen.any() else own
        # The scan's marrow and soft tissue, which tell one MR sequence from another.
        contrast = [np.median(usual[:, base - _MARGIN]), *np.quantile(usual[:, base + _MARGIN], [0.25, 0.75])]
        context = [
            shape.mean.vertices[vertices] / 25,
            1.5 * shape.mean.normals[vertices],
            2 * shape.coverage[vertices],
            np.log(profiles.blur),
            np.full(len(own), np.log(profiles.scan.volume.spacing.max())),
            np.tile(contrast, (len(own), 1)),
        ]
        return cls(own, wide.mean(axis=0), 3 * wide.std(axis=0), np.column_stack(context).astype(np.float32))

    def inputs(self, columns: IntArray, nodes: IntArray) -> FloatArray:
        """Give one row for each of these nodes, which are the same on every column or have a row for each."""
        nodes = np.array(np.broadcast_to(nodes, (len(columns), nodes.shape[-1])), order="C")
        rows = np.empty((*nodes.shape, N_INPUTS), np.float32)
        _fill_inputs(self.own, self.wide_mean, self.wide_spread, self.context, columns, nodes, rows)
        return rows.reshape(-1, N_INPUTS)


@uncounted_kernel
def _fill_inputs(
    own: FloatArray,
    wide_mean: FloatArray,
    wide_spread: FloatArray,
    context: FloatArray,
    columns: IntArray,
    nodes: IntArray,
    rows: FloatArray,
) -> None:
    """Write the network's input for each node.

    A row has the taps less their mean, that mean, the wide ring's means and spreads, and the column's context.
    """
    n_own, n_wide = len(_TAPS), len(_WIDE_TAPS)
    for turn in range(len(columns)):
        column = np.uint64(columns[turn])
        for place in range(nodes.shape[1]):
            node, row, level = nodes[turn, place], rows[turn, place], np.float32(0)
            for tap in range(n_own):
                level += own[column, np.uint64(node + _TAPS[tap])]
            row[n_own] = level = level / np.float32(n_own)
            for tap in range(n_own):
                row[tap] = np.float32(2) * (own[column, np.uint64(node + _TAPS[tap])] - level)
            for tap in range(n_wide):
                at = np.uint64(node + _WIDE_TAPS[tap] - _WIDE_INSET)
                row[n_own + 1 + tap] = np.float32(2) * (wide_mean[column, at] - level)
                row[n_own + 1 + n_wide + tap] = wide_spread[column, at]
            for index in range(context.shape[1]):
                row[n_own + 1 + 2 * n_wide + index] = context[column, index]


def _compressed(values: FloatArray) -> FloatArray:
    return np.log(values.clip(0, 2.5) + np.float32(0.1)) + np.float32(0.7)


def bone_examples(
    scan: PreparedScan, shape: BoneShape, truth: Mesh, n_columns: int, random: np.random.Generator
) -> tuple[FloatArray, BoolArray]:
    """Draw nodes on and off a labelled surface, along columns that are tilted as those of a rough fit would be."""
    vertices = random.choice(np.flatnonzero(scan.sees(truth.vertices)), n_columns)
    normals = truth.normals[vertices] + random.normal(0, 0.12, (n_columns, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    starts = truth.vertices[vertices] + normals * random.normal(0, 0.1, (n_columns, 1))
    reading = _Reading.of(Profiles.straight(scan, starts, normals, vertices, _TRAINING_REACH, _STEP), shape)
    reach = round(_TRAINING_REACH / _STEP)
    distances = random.integers([0, 2, 2, 4, 4], [1, 5, 10, reach, reach], (n_columns, 5))
    nodes = _MARGIN + reach + distances * random.choice([-1, 1], distances.shape)
    return reading.inputs(np.arange(n_columns), nodes), (distances == 0).ravel()
