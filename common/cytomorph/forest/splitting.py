"""Choose one node's split: the best of a few random features, each with a random threshold."""

from typing import NamedTuple

import numpy as np

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.compiled import inlined, subkernel
from cytomorph.forest.features import Buffer, Features, feature_value


class Candidates(NamedTuple):
    """Room for the splits that a node tries. The candidate is the last axis, so that loops over it vectorise."""

    features: IntArray
    thresholds: FloatArray
    values: FloatArray  # (scored samples, candidates)
    low: FloatArray
    high: FloatArray
    left_counts: FloatArray
    left_sums: FloatArray  # (targets, candidates)
    gains: FloatArray


def empty_candidates(n_candidates: int, n_scored: int, n_targets: int) -> Candidates:
    def floats(*rows: int) -> FloatArray:
        return np.empty((*rows, n_candidates), np.float32)

    features = np.empty(n_candidates, np.int32)
    return Candidates(features, floats(), floats(n_scored), floats(), floats(), floats(), floats(n_targets), floats())


@inlined
def next_uniform(state: IntArray) -> float:
    """Draw from [0, 1) with Knuth's 64-bit linear congruential generator, several times faster than NumPy's."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(state[0] >> np.uint64(32)) / 2.0**32


@inlined
def _read_random_features(
    buffer: Buffer, samples: IntArray, rows: IntArray, features: Features, tried: Candidates, state: IntArray
) -> None:
    kind, offsets, weights = features
    chosen, values = tried.features, tried.values
    for candidate in range(len(chosen)):
        chosen[candidate] = int(next_uniform(state) * len(offsets))
    for position in range(len(rows)):
        sample = samples[rows[position]]
        for candidate in range(len(chosen)):
            values[position, candidate] = feature_value(buffer, sample, kind, offsets, weights, chosen[candidate])


@inlined
def _draw_thresholds(n_rows: int, tried: Candidates, state: IntArray) -> None:
    values, low, high = tried.values, tried.low, tried.high
    for candidate in range(len(low)):
        low[candidate] = high[candidate] = values[0, candidate]
    for position in range(1, n_rows):
        for candidate in range(len(low)):
            value = values[position, candidate]
            low[candidate] = value if value < low[candidate] else low[candidate]
            high[candidate] = value if value > high[candidate] else high[candidate]
    for candidate in range(len(low)):
        tried.thresholds[candidate] = low[candidate] + next_uniform(state) * (high[candidate] - low[candidate])


@inlined
def _add_where_left(sums: FloatArray, amount: float, position: int, tried: Candidates) -> None:
    values, thresholds = tried.values, tried.thresholds
    for candidate in range(len(sums)):
        sums[candidate] += amount if values[position, candidate] <= thresholds[candidate] else np.float32(0)


@inlined
def _score_candidates(targets: FloatArray, rows: IntArray, tried: Candidates) -> None:
    """Rate the fall in variance. That is the Gini index on one-hot targets, and the mean l0 distance on label maps."""
    counts, gains = tried.left_counts, tried.gains
    counts[:] = 0
    gains[:] = 0
    for position in range(len(rows)):
        _add_where_left(counts, np.float32(1), position, tried)  # type: ignore[arg-type]
    for column in range(targets.shape[1]):
        sums, total = tried.left_sums[column], np.float32(0)
        sums[:] = 0
        for position in range(len(rows)):
            total += targets[rows[position], column]
            _add_where_left(sums, targets[rows[position], column], position, tried)
        for candidate in range(len(gains)):
            left, n_left = sums[candidate], counts[candidate]
            gains[candidate] += left * left / n_left + (total - left) * (total - left) / (len(rows) - n_left)


@subkernel
def best_random_split(
    buffer: Buffer,
    samples: IntArray,
    targets: FloatArray,
    rows: IntArray,
    features: Features,
    min_side: int,
    tried: Candidates,
    state: IntArray,
) -> int:
    """Try random splits of these rows, and return the best one's place in `tried`, or -1 if none divides them."""
    _read_random_features(buffer, samples, rows, features, tried, state)
    _draw_thresholds(len(rows), tried, state)
    _score_candidates(targets, rows, tried)
    best = -1
    for candidate in range(len(tried.gains)):
        divides = min_side <= tried.left_counts[candidate] <= len(rows) - min_side
        if divides and (best < 0 or tried.gains[candidate] > tried.gains[best]):
            best = candidate
    return best
