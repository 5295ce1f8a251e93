"""A small neural network beside the regional forests. It reads their features, over all columns around a node."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import expit

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.learned import residual
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.profiles import between_nodes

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
    """A node reads one further out, one further in, and the columns around it, which `blur` averages."""

    blur: sparse.csr_array

    def gather(self, layer: int, state: FloatArray) -> FloatArray:
        """Give each node what it reads at this layer."""
        along, across = _REACHES[layer]
        read = np.zeros((*state.shape[:2], 4, _WIDTH), state.dtype)
        read[:, :, 0], read[:, :-along, 1], read[:, along:, 2] = state, state[:, along:], state[:, :-along]
        read[:, :, 3] = _blurred(state, self.blur, across)
        return read.reshape(*state.shape[:2], -1)

    def scatter(self, layer: int, deltas: FloatArray) -> FloatArray:
        """Backpropagate deltas through `gather`."""
        along, across = _REACHES[layer]
        own, outer, inner, beside = np.split(deltas, 4, axis=2)
        total = own + _blurred(beside, self.blur.T, across)
        total[:, along:] += outer[:, :-along]
        total[:, :-along] += inner[:, along:]
        return total


def _blurred(values: FloatArray, blur: sparse.csr_array, rounds: int) -> FloatArray:
    rows = values.reshape(len(values), -1)
    for _ in range(rounds):
        rows = blur @ rows
    return rows.reshape(values.shape)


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


def fit(
    shape: BoneShape, pieces: Sequence[Piece], n_steps: int, random: np.random.Generator, on_step: Callable[[], None]
) -> Layers:
    """Fit the network on patches of columns. The standardising of its inputs is folded into the first layer."""
    usual = np.concatenate([piece.table[::20] for piece in pieces], dtype=np.float32)
    means, spreads = usual.mean(axis=(0, 1)), usual.std(axis=(0, 1)).clip(0.01)
    trees = [KDTree(shape.mean.vertices[piece.vertices]) for piece in pieces]
    links = _links(shape)

    def patch(knee: int) -> tuple[FloatArray, FloatArray, sparse.csr_array]:
        vertices, table, targets = pieces[knee]
        columns = trees[knee].query(random.choice(trees[knee].data), min(_PATCH_COLUMNS, len(vertices)))[1]
        return table[columns], targets[columns], links[vertices[columns]][:, vertices[columns]]

    def draw() -> list[residual.Batch]:
        on_step()
        tables, targets, blocks = zip(*map(patch, random.integers(len(pieces), size=_PATCHES)), strict=True)
        inputs = (np.concatenate(tables, dtype=np.float32) - means) / spreads
        lattice = Lattice(_averaging(sparse.block_diag(blocks, "csr")))
        return [residual.Batch(inputs, lattice, lambda logits: expit(logits) - np.concatenate(targets))]

    start = residual.initial_layers(layer_shapes(len(means), pieces[0].targets.shape[2]), random)
    first, *others = residual.fit(start, draw, n_steps, _LEARNING_RATE)
    weights = first[:-1] / spreads[:, None]
    return (np.vstack([weights, first[-1] - means @ weights]), *others)


def predict(layers: Layers, shape: BoneShape, table: FloatArray) -> FloatArray:
    """Estimate the targets of the nodes in a shape's cartilage zone."""
    lattice = Lattice(_averaging(_links(shape)[shape.zone][:, shape.zone]))
    return expit(
        between_nodes(residual.logits(layers, table[:, ::_STRIDE], lattice), np.arange(table.shape[1]) / _STRIDE)
    )


def _links(shape: BoneShape) -> sparse.csr_array:
    """Mark each vertex's neighbours, and itself."""
    return sparse.csr_array(shape.mean.adjacency + sparse.eye_array(len(shape.zone)), dtype=np.float32)


def _averaging(links: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(1 / links.sum(axis=1)) @ links)
