"""Grow extremely randomised trees (Geurts et al. 2006)."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.compiled import inlined, subkernel, uncounted_kernel
from cytomorph.forest.features import Buffer, Features, check_reach, feature_value, read_features
from cytomorph.forest.trees import Forest

# How often a node draws new candidates when none of them divides it.
_ATTEMPTS = 4
# The loops over candidates take this many samples at a time, which spreads the cost of starting a vectorised loop.
_BLOCK = 4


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
    n_samples, n_targets = targets.shape
    n_scored = min(n_samples, max(settings.scored_samples or n_samples, 2 * settings.min_leaf))
    nodes, leaves = _Nodes.empty(n_samples, settings.max_depth), np.empty((n_samples, n_targets + 1), np.float32)
    n_splits = _grow(
        buffer,
        np.ascontiguousarray(samples, np.int64),
        np.ascontiguousarray(targets, np.float32),
        features,
        settings.min_leaf,
        settings.max_depth,
        _Candidates.empty(settings.candidates, n_scored, n_targets),
        np.random.SeedSequence(seed).generate_state(1, np.uint64),
        nodes,
        leaves,
    )
    splits = nodes.features[:n_splits], nodes.thresholds[:n_splits]
    return Forest.from_preorder(nodes.is_split[: 2 * n_splits + 1].copy(), *splits, leaves[: n_splits + 1].copy())


class _Nodes(NamedTuple):
    """Room for a tree's nodes in preorder, and for growing them.

    `rows` lists the samples by node, and `pending` holds the start, stop and depth of the nodes still to grow.
    """

    is_split: BoolArray
    features: IntArray
    thresholds: FloatArray
    rows: IntArray
    spare: IntArray
    pending: IntArray

    @classmethod
    def empty(cls, n_samples: int, max_depth: int) -> Self:
        rows, pending = np.arange(n_samples, dtype=np.uint32), np.empty((min(max_depth, n_samples) + 2, 3), np.int64)
        splits = np.empty(n_samples, np.int32), np.empty(n_samples, np.float32)
        return cls(np.empty(2 * n_samples, bool), *splits, rows, np.empty_like(rows), pending)


class _Candidates(NamedTuple):
    """Room for the splits that a node tries. The candidate is the last axis, so that loops over it vectorise."""

    features: IntArray
    thresholds: FloatArray
    low: FloatArray
    high: FloatArray
    gains: FloatArray
    values: FloatArray  # (scored samples, candidates)
    left_sums: FloatArray  # (1 + targets, candidates): the count, then each target
    amounts: FloatArray  # (1 + targets, scored samples): what each sample adds to those sums
    samples: IntArray  # the scored ones
    taps: IntArray

    @classmethod
    def empty(cls, n_candidates: int, n_scored: int, n_targets: int) -> Self:
        thresholds, low, high, gains = np.empty((4, n_candidates), np.float32)
        shapes = (n_scored + _BLOCK, n_candidates), (1 + n_targets, n_candidates), (1 + n_targets, n_scored + _BLOCK)
        values, left_sums, amounts = (np.empty(shape, np.float32) for shape in shapes)
        features = np.empty(n_candidates, np.int32)
        samples, taps = np.empty(n_scored, np.int64), np.empty(2 * n_candidates, np.int64)
        return cls(features, thresholds, low, high, gains, values, left_sums, amounts, samples, taps)


@uncounted_kernel
def _grow(
    buffer: Buffer,
    samples: IntArray,
    targets: FloatArray,
    features: Features,
    min_leaf: int,
    max_depth: int,
    tried: _Candidates,
    state: IntArray,
    nodes: _Nodes,
    leaves: FloatArray,
) -> int:
    """Grow depth first, and count the splits."""
    n_splits = n_leaves = 0
    n_pending = _push(nodes.pending, 0, 0, len(samples), 0)
    while n_pending:
        n_pending -= 1
        start, stop, depth = nodes.pending[n_pending, 0], nodes.pending[n_pending, 1], nodes.pending[n_pending, 2]
        rows, best = nodes.rows[start:stop], -1
        if len(rows) >= 2 * min_leaf and depth < max_depth and not _is_pure(targets, rows):
            for _ in range(_ATTEMPTS):
                n_scored = _draw_samples(samples, targets, rows, tried, state)
                _read_random_features(buffer, n_scored, features, tried, state)
                _draw_thresholds(n_scored, tried, state)
                best = _best_candidate(n_scored, min_leaf, tried)
                if best >= 0:
                    break
        nodes.is_split[n_splits + n_leaves] = best >= 0
        if best < 0:
            _describe_leaf(targets, rows, leaves[n_leaves])
            n_leaves += 1
            continue
        feature, threshold = tried.features[best], tried.thresholds[best]
        nodes.features[n_splits], nodes.thresholds[n_splits] = feature, threshold
        n_splits += 1
        middle = start + _partition(buffer, samples, rows, features, feature, threshold, nodes.spare)
        n_pending = _push(nodes.pending, n_pending, middle, stop, depth + 1)
        n_pending = _push(nodes.pending, n_pending, start, middle, depth + 1)
    return n_splits


@inlined
def _push(stack: IntArray, height: int, start: int, stop: int, depth: int) -> int:
    stack[height, 0], stack[height, 1], stack[height, 2] = start, stop, depth
    return height + 1


@inlined
def _next_uniform(state: IntArray) -> float:
    """Draw from [0, 1) with Knuth's 64-bit linear congruential generator, several times faster than NumPy's."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(state[0] >> np.uint64(32)) / 2.0**32


@subkernel
def _is_pure(targets: FloatArray, rows: IntArray) -> bool:
    for position in range(len(rows)):
        for column in range(targets.shape[1]):
            if targets[rows[position], column] != targets[rows[0], column]:
                return False
    return True


@subkernel
def _draw_samples(samples: IntArray, targets: FloatArray, rows: IntArray, tried: _Candidates, state: IntArray) -> int:
    """Take the node's samples, or one from each of as many even stretches as are scored, and count them."""
    count = min(len(rows), len(tried.samples))
    stretch, amounts = len(rows) / count, tried.amounts
    for position in range(count):
        drawn = position if count == len(rows) else int((position + _next_uniform(state)) * stretch)
        row = rows[np.uint64(min(drawn, len(rows) - 1))]
        tried.samples[position], amounts[0, position] = samples[row], 1
        for column in range(targets.shape[1]):
            amounts[np.uint64(1 + column), position] = targets[row, column]
    for column in range(len(amounts)):
        for filler in range(_BLOCK - 1):
            amounts[column, np.uint64(count + filler)] = 0
    return count


@subkernel
def _read_random_features(
    buffer: Buffer, n_scored: int, features: Features, tried: _Candidates, state: IntArray
) -> None:
    chosen, values = tried.features, tried.values
    for candidate in range(len(chosen)):
        chosen[candidate] = int(_next_uniform(state) * len(features.offsets))
    read_features(buffer, tried.samples[:n_scored], features, chosen, tried.taps, values)
    for filler in range(_BLOCK - 1):
        for candidate in range(len(tried.features)):
            values[np.uint64(n_scored + filler), candidate] = values[0, candidate]


@subkernel
def _draw_thresholds(n_scored: int, tried: _Candidates, state: IntArray) -> None:
    values, low, high = tried.values, tried.low, tried.high
    for candidate in range(len(low)):
        low[candidate] = high[candidate] = values[0, candidate]
    for first in range(0, n_scored, _BLOCK):
        for candidate in range(len(low)):
            lowest, highest = low[candidate], high[candidate]
            for position in range(_BLOCK):
                value = values[np.uint64(first + position), candidate]
                lowest = value if value < lowest else lowest
                highest = value if value > highest else highest
            low[candidate], high[candidate] = lowest, highest
    for candidate in range(len(low)):
        tried.thresholds[candidate] = low[candidate] + _next_uniform(state) * (high[candidate] - low[candidate])


@inlined
def _sum_where_left(amounts: FloatArray, n_scored: int, tried: _Candidates, sums: FloatArray) -> np.float32:
    """Sum the amounts of the samples that each candidate sends left, and give the sum of all."""
    values, thresholds, total = tried.values, tried.thresholds, np.float32(0)
    for candidate in range(len(sums)):
        sums[candidate] = 0
    for first in range(0, n_scored, _BLOCK):
        block = amounts[first], amounts[first + 1], amounts[first + 2], amounts[first + 3]
        total += block[0] + block[1] + block[2] + block[3]
        for candidate in range(len(sums)):
            left = sums[candidate]
            for position in range(_BLOCK):
                is_left = values[np.uint64(first + position), candidate] <= thresholds[candidate]
                left += block[position] if is_left else np.float32(0)
            sums[candidate] = left
    return total


@subkernel
def _best_candidate(n_scored: int, min_side: int, tried: _Candidates) -> int:
    """Give the place of the candidate that lowers the variance most, or -1 if none divides the samples.

    That is the Gini index on one-hot targets, and the mean l0 distance on label maps.
    """
    counts, gains = tried.left_sums[0], tried.gains
    for column in range(len(tried.amounts)):
        sums = tried.left_sums[column]
        total = _sum_where_left(tried.amounts[column], n_scored, tried, sums)
        for candidate in range(len(gains)):
            left, right, n_left = sums[candidate], total - sums[candidate], counts[candidate]
            gain = left * left / n_left + right * right / (np.float32(n_scored) - n_left)
            gains[candidate] = gains[candidate] + gain if column else np.float32(0)
    best, best_gain = -1, np.float32(-1)
    for candidate in range(len(gains)):
        divides = (min_side <= counts[candidate]) & (counts[candidate] <= n_scored - min_side)
        is_better = divides & (gains[candidate] > best_gain)
        best, best_gain = candidate if is_better else best, gains[candidate] if is_better else best_gain
    return best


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
        rows[np.uint64(n_left + position)] = spare[position]
    return n_left


@subkernel
def _describe_leaf(targets: FloatArray, rows: IntArray, leaf: FloatArray) -> None:
    n_targets = targets.shape[1]
    leaf[n_targets] = 0
    for column in range(n_targets):
        total = squares = 0.0
        for position in range(len(rows)):
            target = np.float64(targets[rows[position], column])
            total += target
            squares += target * target
        mean = total / len(rows)
        leaf[column] = mean
        leaf[n_targets] += max(squares / len(rows) - mean * mean, 0.0)
