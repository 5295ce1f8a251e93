from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cytomorph.forest import cheapest
from cytomorph.forest.features import Anchored
from cytomorph.forest.growing import TreeSettings
from forests import grow_forest, mean_of_leaves, table_columns

N_SAMPLES, N_COLUMNS, N_TREES = 8000, 6, 30


def two_tables(seed):
    """Give a buffer whose samples read three columns from a row of their own, and three from a row that they share."""
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 256, (N_SAMPLES, N_COLUMNS), np.uint8)
    rows = np.array([np.arange(N_SAMPLES), np.arange(N_SAMPLES) // 7])
    sources = np.repeat(np.arange(2, dtype=np.uint8), 3)
    buffer = Anchored(values.ravel(), np.empty(0, np.int32), (N_COLUMNS * rows).astype(np.uint32), sources)
    return buffer, np.hstack([values[rows[0], :3], values[rows[1], 3:]])


def grown(seed, cost):
    buffer, table = two_tables(seed)
    targets = cost(np.linalg.norm(table[:1500, 2:4] - 100.0, axis=1))[:, None]
    forest = grow_forest(
        buffer, np.arange(1500), targets, table_columns(N_COLUMNS), TreeSettings(3), n_trees=N_TREES, seed=seed
    )
    return replace(forest, leaves=np.rint(forest.leaves[:, :1]).astype(np.uint16))


@pytest.mark.parametrize("cost", [lambda d: d > 25, lambda d: 10 * d], ids=["votes with ties", "distances"])
@pytest.mark.parametrize("seed", range(3))
def test_stopping_early_finds_the_same_samples_as_the_full_walk_in_far_fewer_walks(seed, cost, monkeypatch):
    forest, (buffer, _), features = grown(seed, cost), two_tables(seed + 10), table_columns(N_COLUMNS)
    samples = np.arange(N_SAMPLES)[::-1].copy()
    totals = forest.leaves[forest.apply(buffer, samples, features), 0].sum(axis=0)
    walks, walk = [], cheapest.find_leaves
    monkeypatch.setattr(cheapest, "find_leaves", lambda *given: walks.append(walk(*given)) or walks[-1])

    found = cheapest.cheapest_samples(forest, buffer, samples, features)

    assert_array_equal(found, np.flatnonzero(totals == totals.min()))
    assert sum(leaves.size for leaves in walks) < 0.5 * N_SAMPLES * N_TREES


def test_features_read_from_their_own_anchor():
    forest, (buffer, table) = grown(0, lambda d: d > 25), two_tables(0)
    costs = mean_of_leaves(forest, buffer, np.arange(1500), table_columns(N_COLUMNS))[:, 0]
    assert_array_equal(costs, np.linalg.norm(table[:1500, 2:4] - 100.0, axis=1) > 25)


def test_anchors_beyond_the_buffer_are_refused():
    forest, (buffer, _), features = grown(0, lambda d: d), two_tables(0), table_columns(N_COLUMNS)
    with pytest.raises(ValueError, match="features reach"):
        forest.apply(buffer._replace(values=buffer.values[:-4]), np.arange(5), features)
    with pytest.raises(ValueError, match="have anchors"):
        forest.apply(buffer, np.array([N_SAMPLES]), features)
