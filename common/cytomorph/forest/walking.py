"""Walk samples down trees."""

import numpy as np

from cytomorph.arrays import Array, IntArray
from cytomorph.compiled import inlined, shared_kernel
from cytomorph.forest.features import Buffer, Features, feature_value

# Sixteen bytes, so that a split never straddles two cache lines. Values above the threshold go to the second child.
SPLIT = np.dtype([("feature", np.int32), ("threshold", np.float32), ("children", np.int32, (2,))])
_WALKS = 256


@shared_kernel
def find_leaves(splits: Array, roots: IntArray, buffer: Buffer, samples: IntArray, features: Features) -> IntArray:
    """Give the leaf that each sample reaches from each root, as an (n_roots, n_samples) array.

    Many walks, each of one sample in one tree, go down one level at a time, so that their memory reads overlap.
    """
    kind, offsets, weights = features
    leaves = np.empty((len(roots), len(samples)), np.int32)
    flat = leaves.reshape(leaves.size)
    nodes, asked = np.empty(_WALKS, np.int32), np.empty(_WALKS, np.int32)
    walking, starts = np.empty(_WALKS, np.uint32), np.empty(_WALKS, np.int64)
    # Trees go together only when all samples do, so that the leaves of one batch lie in one run.
    trees_at_once = max(_WALKS // max(len(samples), 1), 1)
    for first in range(0, len(samples), _WALKS):
        for tree in range(0, len(roots), trees_at_once):
            reached = flat[tree * len(samples) + first :]
            n_walking = _set_out(
                roots[tree : tree + trees_at_once], samples[first : first + _WALKS], nodes, starts, walking
            )
            n_walking = _retire_arrivals(nodes, walking, n_walking, reached)
            while n_walking > 0:
                # Splits are seldom in the cache. A pass that does nothing else waits for many at once.
                for turn in range(n_walking):
                    asked[turn] = splits[np.uint32(nodes[turn])].feature
                for turn in range(n_walking):
                    split = splits[np.uint32(nodes[turn])]
                    value = feature_value(buffer, starts[walking[turn]], kind, offsets, weights, asked[turn])
                    nodes[turn] = split.children[np.uint32(value > split.threshold)]
                n_walking = _retire_arrivals(nodes, walking, n_walking, reached)
    return leaves


@inlined
def _set_out(roots: IntArray, samples: IntArray, nodes: IntArray, starts: IntArray, walking: IntArray) -> int:
    """Begin a walk for each sample in each tree, and count them."""
    n_walks = 0
    for root in roots:
        for sample in samples:
            nodes[n_walks], starts[n_walks], walking[n_walks] = root, sample, n_walks
            n_walks += 1
    return n_walks


@inlined
def _retire_arrivals(nodes: IntArray, walking: IntArray, n_walking: int, reached: IntArray) -> int:
    """Record where the samples are, and keep those that are not yet at a leaf. Return how many that is.

    This is a pass of its own, as a write whose address waits for a slow read holds up all reads behind it.
    """
    n_kept = 0
    for turn in range(n_walking):
        node, position = nodes[turn], walking[turn]
        reached[position] = ~node
        nodes[np.uint64(n_kept)], walking[np.uint64(n_kept)] = node, position
        n_kept += node >= 0
    return n_kept
