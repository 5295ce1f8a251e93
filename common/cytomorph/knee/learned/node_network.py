"""A small neural network beside the regional forests. It reads their features, over all columns around a node."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import expit

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.compiled import inlined, uncounted_kernel
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.learned import perceptron, residual
from cytomorph.knee.learned.perceptron import Backprop, Layers
from cytomorph.knee.profiles import between_nodes
from cytomorph.knee.schedule import Schedule

# Every second node is about one to a voxel.
_STRIDE = 2
# One step of training sees this many patches, each from a knee of its own.
_PATCHES, _PATCH_COLUMNS = 3, 56
_WIDTH, _LEARNING_RATE = 32, 0.02
# For each hidden layer: how many nodes away it reads along the column, and over how many edges across the mesh.
_REACHES = ((1, 1), (2, 1), (4, 2), (8, 4), (3, 2), (2, 1), (1, 1))


def layer_shapes(n_inputs: int, n_outputs: int) -> list[tuple[int, int]]:
    """Give the shape of each layer."""
    return [(n_inputs + 1, _WIDTH), *[(4 * _WIDTH + 1, _WIDTH)] * len(_REACHES), (_WIDTH + 1, n_outputs)]


class Lattice(NamedTuple):
    """A node reads one further out, one further in, and the columns around it.

    `blurs` are the matrices, dense or sparse, that average the columns within so many edges.
    """

    blurs: dict[int, Any]

    @classmethod
    def of(cls, links: Any) -> Self:
        """Take a matrix that marks each column's neighbours, and itself."""
        blur = links * (1 / links.sum(axis=1))[:, None]
        return cls({1: blur, 2: (twice := blur @ blur), 4: twice @ twice})

    def gather(self, layer: int, state: FloatArray) -> FloatArray:
        """Give each node what it reads at this layer."""
        along, across = _REACHES[layer]
        read = np.empty((*state.shape[:2], 4 * _WIDTH), state.dtype)
        _lay_side_by_side(state, _blurred(state, self.blurs[across]), along, read)
        return read

    def scatter(self, layer: int, deltas: FloatArray) -> FloatArray:
        """Backpropagate deltas through `gather`."""
        along, across = _REACHES[layer]
        total, beside = np.empty((2, *deltas.shape[:2], _WIDTH), deltas.dtype)
        _take_apart(deltas, along, total, beside)
        total += _blurred(beside, self.blurs[across].T)
        return total


def _blurred(values: FloatArray, blur: Any) -> FloatArray:
    return (blur @ values.reshape(len(values), -1)).reshape(values.shape)


@uncounted_kernel
def _lay_side_by_side(state: FloatArray, beside: FloatArray, along: int, read: FloatArray) -> None:
    n_columns, n_nodes, _ = state.shape
    for column in range(n_columns):
        for node in range(n_nodes):
            row = read[column, node]
            _copy(state[column, node], row, True)
            _copy(state[column, min(node + along, n_nodes - 1)], row[_WIDTH:], node + along < n_nodes)
            _copy(state[column, max(node - along, 0)], row[2 * _WIDTH :], node >= along)
            _copy(beside[column, node], row[3 * _WIDTH :], True)


@inlined
def _copy(source: FloatArray, target: FloatArray, exists: bool) -> None:
    for unit in range(len(source)):
        target[unit] = source[unit] * np.float32(exists)


@uncounted_kernel
def _take_apart(deltas: FloatArray, along: int, total: FloatArray, beside: FloatArray) -> None:
    n_columns, n_nodes, width = total.shape
    for column in range(n_columns):
        for node in range(n_nodes):
            own, sums = deltas[column, node], total[column, node]
            inner, has_inner = deltas[column, max(node - along, 0), _WIDTH:], np.float32(node >= along)
            outer = deltas[column, min(node + along, n_nodes - 1), 2 * _WIDTH :]
            has_outer = np.float32(node + along < n_nodes)
            for unit in range(width):
                sums[unit] = own[unit] + has_inner * inner[unit] + has_outer * outer[unit]
            _copy(own[3 * _WIDTH :], beside[column, node], True)


class Piece(NamedTuple):
    """Neighbouring columns of one labelled knee: their vertices in ascending order, features and targets."""

    vertices: IntArray
    table: FloatArray
    targets: FloatArray

    @classmethod
    def cut(
        cls, shape: BoneShape, table: FloatArray, targets: FloatArray, size: int, random: np.random.Generator
    ) -> Self:
        """Keep about `size` columns around a random one, from those of a whole cartilage zone."""
        zone = np.flatnonzero(shape.zone)
        distances = np.linalg.norm(shape.mean.vertices[zone] - shape.mean.vertices[random.choice(zone)], axis=1)
        kept = np.sort(np.argsort(distances)[: max(size, _PATCH_COLUMNS)])
        return cls(zone[kept], table[kept, ::_STRIDE].astype(np.float16), targets[kept, ::_STRIDE])


def fit(shape: BoneShape, pieces: Sequence[Piece], n_steps: int, schedule: Schedule) -> Layers:
    """Fit the network on patches of columns. The standardising of its inputs is folded into the first layer."""
    random, steps = np.random.default_rng(schedule.seed), iter(range(n_steps))
    usual = np.concatenate([piece.table[::20] for piece in pieces], dtype=np.float32)
    means, spreads = usual.mean(axis=(0, 1)), usual.std(axis=(0, 1)).clip(0.01)
    trees = [KDTree(shape.mean.vertices[piece.vertices]) for piece in pieces]
    links = _links(shape).astype(bool).toarray()

    def patch(knee: int) -> Backprop:
        vertices, table, targets = pieces[knee]
        columns = trees[knee].query(random.choice(trees[knee].data), min(_PATCH_COLUMNS, len(vertices)))[1]
        inputs = (table[columns].astype(np.float32) - means) / spreads
        lattice = Lattice.of(links[np.ix_(vertices[columns], vertices[columns])].astype(np.float32))
        return partial(residual.backprop, inputs, lattice, lambda logits: expit(logits) - targets[columns])

    def draw() -> list[Backprop]:
        schedule.report("Learning the cartilage's surfaces", next(steps) / n_steps)
        return [patch(knee) for knee in random.integers(len(pieces), size=_PATCHES)]

    start = perceptron.initial_layers(layer_shapes(len(means), pieces[0].targets.shape[2]), random)
    first, *others = perceptron.fit(start, draw, n_steps, _LEARNING_RATE)
    weights = first[:-1] / spreads[:, None]
    return (np.vstack([weights, first[-1] - means @ weights]), *others)


def predict(layers: Layers, shape: BoneShape, table: FloatArray) -> FloatArray:
    """Estimate the targets of the nodes in a shape's cartilage zone."""
    lattice = Lattice.of(_links(shape)[shape.zone][:, shape.zone])
    return expit(
        between_nodes(residual.logits(layers, table[:, ::_STRIDE], lattice), np.arange(table.shape[1]) / _STRIDE)
    )


def _links(shape: BoneShape) -> sparse.csr_array:
    """Mark each vertex's neighbours, and itself."""
    return sparse.csr_array(shape.mean.adjacency + sparse.eye_array(len(shape.zone)), dtype=np.float32)
