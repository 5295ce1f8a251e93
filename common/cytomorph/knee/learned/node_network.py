"""A small neural network beside the regional forests. It reads their features, over all columns around a node."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import expit

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.learned import convolution
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.profiles import between_nodes

# Every second node is about one to a voxel.
_STRIDE = 2
# One step of training sees this many patches, each from a knee of its own.
_PATCHES, _PATCH_COLUMNS = 3, 56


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
    usual = np.concatenate([piece.table[::20] for piece in pieces], dtype=np.float32)
    means, spreads = usual.mean(axis=(0, 1)), usual.std(axis=(0, 1)).clip(0.01)
    trees = [KDTree(shape.mean.vertices[piece.vertices]) for piece in pieces]
    links = _links(shape)

    def patch(knee: int) -> tuple[FloatArray, FloatArray, sparse.csr_array]:
        vertices, table, targets = pieces[knee]
        columns = trees[knee].query(random.choice(trees[knee].data), min(_PATCH_COLUMNS, len(vertices)))[1]
        return table[columns], targets[columns], links[vertices[columns]][:, vertices[columns]]

    def draw() -> tuple[convolution.Lattice, FloatArray]:
        on_step()
        tables, targets, blocks = zip(*map(patch, random.integers(len(pieces), size=_PATCHES)), strict=True)
        inputs = (np.concatenate(tables, dtype=np.float32) - means) / spreads
        return convolution.Lattice(inputs, _averaging(sparse.block_diag(blocks, "csr"))), np.concatenate(targets)

    first, *others = convolution.fit(draw, n_steps, random)
    weights = first[:-1] / spreads[:, None]
    return (np.vstack([weights, first[-1] - means @ weights]), *others)


def predict(layers: Layers, shape: BoneShape, table: FloatArray) -> FloatArray:
    """Estimate the targets of the nodes in a shape's cartilage zone."""
    lattice = convolution.Lattice(table[:, ::_STRIDE], _averaging(_links(shape)[shape.zone][:, shape.zone]))
    return expit(between_nodes(convolution.log_odds(layers, lattice), np.arange(table.shape[1]) / _STRIDE))


def _links(shape: BoneShape) -> sparse.csr_array:
    """Mark each vertex's neighbours, and itself."""
    return sparse.csr_array(shape.mean.adjacency + sparse.eye_array(len(shape.zone)), dtype=np.float32)


def _averaging(links: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(1 / links.sum(axis=1)) @ links)
