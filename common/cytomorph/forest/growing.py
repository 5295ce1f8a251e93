"""Grow extremely randomised trees (Geurts et al. 2006)."""

from dataclasses import dataclass

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.compiled import inlined, kernel, subkernel
from cytomorph.forest.features import Buffer, Features, check_reach, feature_value
from cytomorph.forest.splitting import Candidates, best_random_split, empty_candidates, next_uniform
from cytomorph.forest.trees import Forest

# How often a node draws new candidates when none of them divides it.
_ATTEMPTS = 4


@dataclass(frozen=True)
class TreeSettings:
    """How trees grow.

    Attributes
    ----------
    candidates
        Random splits that each node tries.
    scored_samples
        Score candidates on at most this many of a node's samples. None scores whole nodes.
    min_leaf
        The fewest samples in a leaf.
    """

    candidates: int
    scored_samples: int | None = None
    min_leaf: int = 1
    max_depth: int = 64


def grow_tree(
    buffer: Buffer, samples: IntArray, targets: FloatArray, features: Features, settings: TreeSettings, seed: int
) -> Forest:
    """Grow one tree.

    Parameters
    ----------
    buffer
        The flat array that features read.
    samples : (n_samples,) array
        Offsets into the buffer. Sorted offsets read fastest.
    targets : (n_samples, n_targets) array
        What to regress; one-hot rows for classification.

    Returns
    -------
    Forest
        One tree, whose leaves hold the mean of each target and then the targets' summed variance.
    """
    if len(samples) == 0 or targets.ndim != 2 or len(targets) != len(samples):
        raise ValueError(f"{len(samples)} samples cannot be fitted to targets of shape {targets.shape}")
    check_reach(buffer, samples, features)
    samples, targets = np.ascontiguousarray(samples, np.int64), np.ascontiguousarray(targets, np.float32)
    n_scored = min(len(samples), max(settings.scored_samples or len(samples), 2 * settings.min_leaf))
    tried = empty_candidates(settings.candidates, n_scored, targets.shape[1])
    state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    rows = np.arange(len(samples), dtype=np.uint32)
    is_split, split_features, thresholds, leaf_ends = _grow(
        buffer, samples, targets, rows, features, settings.min_leaf, settings.max_depth, tried, state
    )
    return Forest.from_preorder(is_split, split_features, thresholds, _leaf_statistics(targets, rows, leaf_ends))


@inlined
def _is_pure(targets: FloatArray, rows: IntArray) -> bool:
    for row in rows:
        for column in range(targets.shape[1]):
            if targets[row, column] != targets[rows[0], column]:
                return False
    return True


@inlined
def _spread_subsample(rows: IntArray, room: IntArray, state: IntArray) -> IntArray:
    """Draw one row from each of as many even stretches as `room` holds."""
    if len(rows) <= len(room):
        return rows
    stretch = len(rows) / len(room)
    for position in range(len(room)):
        room[position] = rows[min(int((position + next_uniform(state)) * stretch), len(rows) - 1)]
    return room


@subkernel
def _partition(
    buffer: Buffer,
    samples: IntArray,
    rows: IntArray,
    features: Features,
    feature: int,
    threshold: float,
    spare: IntArray,
) -> int:
    """Move the rows that go left to the front, keeping their order, and count them."""
    kind, offsets, weights = features
    # Reading in a pass of its own lets the reads overlap.
    for position in range(len(rows)):
        spare[position] = feature_value(buffer, samples[rows[position]], kind, offsets, weights, feature) <= threshold
    n_left = n_right = 0
    for position in range(len(rows)):
        row, goes_left = rows[position], spare[position] == 1
        # Writing both sides avoids a branch that cannot be predicted.
        rows[np.uint64(n_left)] = spare[np.uint64(n_right)] = row
        n_left += goes_left
        n_right += not goes_left
    for position in range(n_right):
        rows[n_left + position] = spare[position]
    return n_left


@kernel
def _grow(
    buffer: Buffer,
    samples: IntArray,
    targets: FloatArray,
    rows: IntArray,
    features: Features,
    min_leaf: int,
    max_depth: int,
    tried: Candidates,
    state: IntArray,
) -> tuple[BoolArray, IntArray, FloatArray, IntArray]:
    """Grow depth first, sorting `rows` by leaf. Return the nodes in preorder, and where each leaf's rows end."""
    is_split = np.empty(2 * len(rows), np.bool_)
    split_features, thresholds = np.empty(len(rows), np.int32), np.empty(len(rows), np.float32)
    leaf_ends = np.empty(len(rows), np.int32)
    spare, room = np.empty(len(rows), np.uint32), np.empty(len(tried.values), np.uint32)
    n_splits = n_leaves = 0
    pending = [(0, len(rows), 0)]
    while pending:
        start, stop, depth = pending.pop()
        node, best = rows[start:stop], -1
        if len(node) >= 2 * min_leaf and depth < max_depth and not _is_pure(targets, node):
            for _ in range(_ATTEMPTS):
                scored = _spread_subsample(node, room, state)
                best = best_random_split(buffer, samples, targets, scored, features, min_leaf, tried, state)
                if best >= 0:
                    break
        is_split[n_splits + n_leaves] = best >= 0
        if best < 0:
            leaf_ends[n_leaves] = stop
            n_leaves += 1
            continue
        feature, threshold = tried.features[best], tried.thresholds[best]
        split_features[n_splits], thresholds[n_splits] = feature, threshold
        n_splits += 1
        middle = start + _partition(buffer, samples, node, features, feature, threshold, spare)
        pending.append((middle, stop, depth + 1))
        pending.append((start, middle, depth + 1))
    return is_split[: n_splits + n_leaves], split_features[:n_splits], thresholds[:n_splits], leaf_ends[:n_leaves]


@kernel
def _leaf_statistics(targets: FloatArray, rows: IntArray, leaf_ends: IntArray) -> FloatArray:
    n_targets = targets.shape[1]
    leaves = np.zeros((len(leaf_ends), n_targets + 1), np.float32)
    start = 0
    for leaf, stop in enumerate(leaf_ends):
        for column in range(n_targets):
            total = squares = 0.0
            for position in range(start, stop):
                target = np.float64(targets[rows[position], column])
                total += target
                squares += target * target
            mean = total / (stop - start)
            leaves[leaf, column] = mean
            leaves[leaf, n_targets] += max(squares / (stop - start) - mean * mean, 0.0)
        start = stop
    return leaves
