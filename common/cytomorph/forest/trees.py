"""Grown trees: their layout for walking, and their compact form for storage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cytomorph.arrays import Array, BoolArray, IntArray
from cytomorph.compiled import kernel
from cytomorph.errors import ModelError
from cytomorph.forest.features import Buffer, Features, check_reach
from cytomorph.forest.walking import SPLIT, find_leaves
from cytomorph.storage import Arrays, checked, checked_indices, require

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Forest:
    """Trees that share one feature pool.

    Attributes
    ----------
    is_split
        For every node in preorder, tree after tree, whether it is a split or a leaf.
    splits
        The splits in that order. A child or root below zero is the leaf `~child`.
    leaves : (n_leaves, n_values) array
        The leaves in that order.
    """

    is_split: BoolArray
    splits: Array
    leaves: Array
    roots: IntArray

    @classmethod
    def from_preorder(cls, is_split: BoolArray, features: IntArray, thresholds: Array, leaves: Array) -> Self:
        """Lay out trees whose nodes are listed in pre-order, one tree after another."""
        n_splits = int(np.count_nonzero(is_split))
        n_trees = len(leaves) - n_splits
        counts_agree = len(features) == len(thresholds) == n_splits and len(is_split) == n_splits + len(leaves)
        if not counts_agree or n_trees < 1:
            raise ModelError("is damaged: its trees do not have as many splits and leaves as their shapes need.")
        splits, roots = np.empty(n_splits, SPLIT), np.empty(n_trees, np.int32)
        splits["feature"], splits["threshold"] = features, thresholds
        if not _link_children(is_split, splits, roots):
            raise ModelError("is damaged: one of its trees is incomplete.")
        return cls(is_split, splits, np.ascontiguousarray(leaves), roots)

    @classmethod
    def join(cls, forests: Sequence["Forest"]) -> Self:
        """Put the trees of several forests into one."""
        return cls.from_preorder(
            np.concatenate([forest.is_split for forest in forests]),
            np.concatenate([forest.splits["feature"] for forest in forests]),
            np.concatenate([forest.splits["threshold"] for forest in forests]),
            np.concatenate([forest.leaves for forest in forests]),
        )

    def trees(self) -> list[Self]:
        """Undo `join`, down to single trees."""
        # A tree ends where the leaves first outnumber the splits by one more.
        finished = np.maximum.accumulate(np.cumsum(np.where(self.is_split, -1, 1)))
        shapes = np.split(self.is_split, np.searchsorted(finished, np.arange(1, len(self.roots))) + 1)
        ends = np.cumsum([len(shape) // 2 for shape in shapes[:-1]], dtype=int)
        splits, leaves = np.split(self.splits, ends), np.split(self.leaves, ends + 1 + np.arange(len(ends)))
        return [
            self.from_preorder(shape, own["feature"], own["threshold"], values)
            for shape, own, values in zip(shapes, splits, leaves, strict=True)
        ]

    def apply(self, buffer: Buffer, samples: IntArray, features: Features) -> IntArray:
        """Find the leaf that each sample reaches in each tree, as an (n_trees, n_samples) array."""
        check_reach(buffer, samples, features)
        return find_leaves(self.splits, self.roots, buffer, np.ascontiguousarray(samples, np.int64), features)

    def to_arrays(self, *, whole_valued: bool = False) -> dict[str, Array]:
        """Give the compact form. Features with whole values split alike on whole thresholds, which store smaller."""
        features, thresholds = self.splits["feature"], self.splits["threshold"]
        return {
            "shape": np.packbits(self.is_split),
            "features": _narrowed(features),
            "thresholds": _narrowed(np.floor(thresholds).astype(np.int64)) if whole_valued else thresholds.copy(),
            "leaves": np.ascontiguousarray(self.leaves.T),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_features: int) -> Self:
        """Rebuild a forest, checking every index, as the kernels do not."""
        shape = checked(arrays, "shape", (None,), 0, 255, kinds="u")
        features = checked_indices(arrays, "features", (None,), 0, n_features)
        thresholds = checked(arrays, "thresholds", (len(features),), -_LARGEST, _LARGEST, allow_empty=True)
        leaves = checked(arrays, "leaves", (None, None), -_LARGEST, _LARGEST)
        require(shape.dtype == np.uint8 and len(shape) * 8 >= len(features) + leaves.shape[1], "shape")
        is_split = np.unpackbits(shape, count=len(features) + leaves.shape[1]).view(np.bool_)
        return cls.from_preorder(is_split, features, thresholds, leaves.T)


def _narrowed(values: IntArray) -> IntArray:
    largest = int(np.abs(values).max(initial=0))
    return values.astype(np.min_scalar_type(-largest - 1))


@kernel
def _link_children(is_split: BoolArray, splits: Array, roots: IntArray) -> bool:
    """Fill in children and roots from the preorder. Return whether it describes exactly that many whole trees."""
    open_slots = np.empty(len(splits) + 3, np.int64)  # 2 * split + side
    n_open = n_splits = n_leaves = n_trees = 0
    for node_is_split in is_split:
        node = n_splits if node_is_split else ~n_leaves
        if n_open > 0:
            n_open -= 1
            splits[open_slots[n_open] >> 1].children[open_slots[n_open] & 1] = node
        elif n_trees < len(roots):
            roots[n_trees] = node
            n_trees += 1
        else:
            return False
        open_slots[n_open], open_slots[n_open + 1] = 2 * n_splits + 1, 2 * n_splits
        n_open += 2 * node_is_split
        n_splits += node_is_split
        n_leaves += not node_is_split
    return n_open == 0 and n_trees == len(roots)
