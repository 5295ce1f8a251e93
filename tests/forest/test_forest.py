from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.metrics import r2_score

from cytomorph.errors import ModelError
from cytomorph.forest.features import box_sums, flat_offsets, pixel_differences
from cytomorph.forest.growing import TreeSettings, grow_tree
from cytomorph.forest.trees import Forest
from cytomorph.knee.learned.bagging import grow_bagged
from forests import grow_forest, mean_of_leaves, table_columns


def as_samples(table):
    return np.ascontiguousarray(table, np.float32).ravel(), np.arange(len(table)) * table.shape[1]


def fit_table(table, targets, settings, **options):
    options = {"n_trees": 50, "seed": 0} | options
    return grow_forest(*as_samples(table), targets, table_columns(table.shape[1]), settings, **options)


def predict_table(forest, table):
    return mean_of_leaves(forest, *as_samples(table), table_columns(table.shape[1]))[:, :-1]


@pytest.mark.parametrize("scored_samples", [None, 128])
def test_classifies_digits_as_well_as_scikit_learn(scored_samples):
    table, labels = load_digits(return_X_y=True)
    forest = fit_table(table[::2], np.eye(10)[labels[::2]], TreeSettings(8, scored_samples))
    theirs = ExtraTreesClassifier(50, random_state=0).fit(table[::2], labels[::2])
    accuracy = np.mean(predict_table(forest, table[1::2]).argmax(axis=1) == labels[1::2])
    assert accuracy >= theirs.score(table[1::2], labels[1::2]) - 0.015


def test_regresses_as_well_as_scikit_learn():
    table, values = make_friedman1(3000, noise=0.5, random_state=0)
    forest = fit_table(table[:2000], values[:2000, None], TreeSettings(5))
    theirs = ExtraTreesRegressor(50, max_features=5, random_state=0).fit(table[:2000], values[:2000])
    assert (
        r2_score(values[2000:], predict_table(forest, table[2000:]))
        >= theirs.score(table[2000:], values[2000:]) - 0.015
    )


@pytest.mark.parametrize("seed", range(10))
def test_leaves_describe_the_samples_that_reach_them(seed):
    rng = np.random.default_rng(seed)
    table, targets = rng.integers(0, 9, (rng.integers(1, 700), 6)), rng.normal(size=(700, 2))
    targets, min_leaf = targets[: len(table)], int(rng.integers(1, 8))
    tree = fit_table(table, targets, TreeSettings(3, 32, min_leaf), n_trees=1, seed=seed)
    (reached,) = tree.apply(*as_samples(table), table_columns(6))
    for leaf, values in enumerate(tree.leaves):
        inside = targets[reached == leaf]
        assert len(inside) >= min(min_leaf, len(table))
        assert_allclose(values, [*inside.mean(axis=0), inside.var(axis=0).sum()], atol=1e-5)


def test_depth_is_limited():
    table, values = make_friedman1(500, random_state=0)
    assert len(fit_table(table, values[:, None], TreeSettings(5, max_depth=3), n_trees=1).leaves) == 8


def test_workers_do_not_change_the_forest():
    table, values = make_friedman1(500, random_state=0)
    lesson = (*as_samples(table), values[:, None] / values.max(), np.ones(500), table_columns(10), TreeSettings(3))
    one, two = (grow_bagged(*lesson, n_trees=6, n_drawn=300, seed=0, n_jobs=n) for n in (1, 2))
    assert_array_equal(one.splits, two.splits)
    assert_array_equal(one.leaves, two.leaves)


@pytest.mark.parametrize("shape", [(40, 50), (14, 16, 18)], ids=["image", "volume"])
@pytest.mark.parametrize("kind", ["differences", "boxes"])
def test_features_read_on_demand_equal_a_table_of_them(shape, kind):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 200, shape).astype(np.float32)
    places = rng.integers(4, np.array(shape) - 4, (300, len(shape)))
    starts = rng.integers(-4, 1, (20, 2, len(shape)))
    if kind == "differences":
        buffer, features = image, pixel_differences(starts, shape)
        table = [[image[tuple(place + a)] - image[tuple(place + b)] for a, b in starts] for place in places]
    else:
        stops, weights = starts + rng.integers(1, 5, starts.shape), rng.integers(-2, 3, (20, 2))
        buffer = np.pad(image, [(1, 0)] * len(shape))
        for axis in range(len(shape)):
            buffer = buffer.cumsum(axis)
        features = box_sums(starts, stops, weights, buffer.shape)

        def boxes(place, feature):
            return [
                image[tuple(map(slice, place + a, place + b))].sum()
                for a, b in zip(starts[feature], stops[feature], strict=True)
            ]

        table = [[weights[feature] @ boxes(place, feature) for feature in range(20)] for place in places]
    targets, settings = rng.normal(size=(300, 1)), TreeSettings(4)
    on_demand = grow_tree(buffer.ravel(), flat_offsets(places, buffer.shape), targets, features, settings, 1)
    tabled = grow_tree(*as_samples(np.array(table)), targets, table_columns(20), settings, 1)
    assert_array_equal(on_demand.splits, tabled.splits)


def test_samples_whose_features_leave_the_buffer_are_refused():
    with pytest.raises(ValueError, match="buffer holds 12"):
        grow_tree(np.zeros(12, np.float32), np.array([0, 9]), np.eye(2), table_columns(4), TreeSettings(1), 0)


@pytest.fixture(scope="module")
def digits():
    table, labels = load_digits(return_X_y=True)
    return table - 8, fit_table(table[:300] - 8, np.eye(10)[labels[:300]], TreeSettings(8), n_trees=3)


@pytest.mark.parametrize("whole_valued", [False, True])
def test_the_compact_form_predicts_the_same(digits, whole_valued):
    table, forest = digits
    restored = Forest.from_arrays(forest.to_arrays(whole_valued=whole_valued), 64)
    assert_array_equal(predict_table(restored, table), predict_table(forest, table))


def test_a_feature_outside_the_pool_is_refused(digits):
    with pytest.raises(ModelError, match="'features' holds values outside"):
        Forest.from_arrays(digits[1].to_arrays(), 10)


@pytest.mark.parametrize("seed", range(30))
def test_shuffled_trees_are_refused_or_stay_in_bounds(digits, seed):
    table, forest = digits
    shuffled = replace(forest, is_split=np.random.default_rng(seed).permutation(forest.is_split))
    try:
        restored = Forest.from_arrays(shuffled.to_arrays(), 64)
    except ModelError as error:
        assert "incomplete" in str(error)
    else:
        reached = restored.apply(*as_samples(table), table_columns(64))
        assert 0 <= reached.min() <= reached.max() < len(restored.leaves)


@pytest.mark.parametrize("n_samples", [0, 1, 45, 128, 129, 256, 257, 600])
def test_each_sample_reaches_the_leaf_that_it_would_alone(n_samples):
    rng = np.random.default_rng(n_samples)
    forest = fit_table(rng.normal(size=(80, 4)), rng.normal(size=(80, 1)), TreeSettings(2), n_trees=7)
    table = rng.normal(size=(n_samples, 4)).astype(np.float32)

    def leaf_of(row, node):
        while node >= 0:
            feature, threshold, children = forest.splits[node]
            node = children[int(row[feature] > threshold)]
        return ~node

    expected = [[leaf_of(row, root) for row in table] for root in forest.roots]
    assert forest.apply(*as_samples(table), table_columns(4)).tolist() == expected


@pytest.mark.parametrize("seed", range(3))
def test_a_forest_comes_apart_into_the_trees_that_were_joined(seed):
    rng = np.random.default_rng(seed)
    buffer, features = rng.integers(0, 256, 60, np.uint8), pixel_differences(rng.integers(0, 9, (20, 2, 1)), (60,))
    trees = [
        grow_tree(buffer, np.arange(count), rng.random((count, 2)), features, TreeSettings(4), seed)
        for count in rng.permutation([1, 1, 7, 30, 50])
    ]
    for tree, original in zip(Forest.join(trees).trees(), trees, strict=True):
        for name, array in vars(original).items():
            assert_array_equal(getattr(tree, name), array, err_msg=name)
