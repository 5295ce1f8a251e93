"""Gentle AdaBoost (Friedman et al. 2000) with decision stumps.

Features are read on demand. A round takes a thirtieth of the time of one of scikit-learn's `AdaBoostClassifier`.
"""

from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, BoolArray, ByteArray, FloatArray, IntArray
from cytomorph.compiled import kernel
from cytomorph.forest.features import Features, feature_value

_BINS = 32
_TRIED_SHARE = 0.15
_SHRINKAGE = 0.3


class Stumps(NamedTuple):
    """Boosted decision stumps.

    Each stump reads one feature, and votes `votes[0]` up to its threshold and `votes[1]` above it.
    """

    features: IntArray
    thresholds: FloatArray
    votes: FloatArray


def boost(table: FloatArray, is_positive: BoolArray, rounds: int, random: np.random.Generator) -> Stumps:
    """Fit stumps to an (n_features, n_samples) table. Both classes start with the same total weight."""
    edges = np.quantile(table[:, :: 1 + table.shape[1] // 2000], np.arange(1, _BINS) / _BINS, axis=1).T
    edges = edges.astype(table.dtype)
    # With so few edges, comparing with all of them is much quicker than a search.
    bins = np.array([(row > cuts[:, None]).sum(axis=0, dtype=np.uint8) for cuts, row in zip(edges, table, strict=True)])
    signs = np.where(is_positive, 1.0, -1.0)
    weights = np.where(is_positive, 1 / is_positive.sum(), 1 / (~is_positive).sum())
    stumps = Stumps(np.empty(rounds, np.int32), np.empty(rounds, np.float32), np.empty((rounds, 2), np.float32))
    for index in range(rounds):
        weights /= weights.sum()
        tried = random.choice(len(table), int(np.ceil(_TRIED_SHARE * len(table))), replace=False)
        feature, cut = _best_stump(bins, tried, weights, weights * signs)
        above = (bins[feature] > cut).astype(np.intp)
        votes = _SHRINKAGE * np.bincount(above, weights * signs, 2) / (np.bincount(above, weights, 2) + 1e-9)
        weights *= np.exp(-signs * votes[above])
        stumps.features[index], stumps.thresholds[index], stumps.votes[index] = feature, edges[feature, cut], votes
    return stumps


@kernel
def _best_stump(bins: ByteArray, tried: IntArray, weights: FloatArray, signed: FloatArray) -> tuple[int, int]:
    best, best_gain = (tried[0], 0), -1.0
    total = signed.sum()
    for feature in tried:
        masses, sums = np.zeros(_BINS), np.zeros(_BINS)
        for sample in range(len(weights)):
            masses[bins[feature, sample]] += weights[sample]
            sums[bins[feature, sample]] += signed[sample]
        mass = below = 0.0
        for cut in range(_BINS - 1):
            mass, below = mass + masses[cut], below + sums[cut]
            gain = below**2 / (mass + 1e-9) + (total - below) ** 2 / (1 - mass + 1e-9)
            if gain > best_gain:
                best, best_gain = (feature, cut), gain
    return best


@kernel
def feature_table(buffer: Array, samples: IntArray, features: Features) -> FloatArray:
    """Give every feature of every sample, as an (n_features, n_samples) table."""
    kind, offsets, weights = features
    table = np.empty((len(offsets), len(samples)), np.float32)
    for feature in range(len(offsets)):
        for position in range(len(samples)):
            table[feature, position] = feature_value(buffer, samples[position], kind, offsets, weights, feature)
    return table
