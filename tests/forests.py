"""Forests over a plain table, for testing the tree engine."""

import numpy as np

from cytomorph.forest.features import pixel_values
from cytomorph.forest.growing import grow_tree
from cytomorph.forest.trees import Forest


def table_columns(n_columns):
    """Read a C-ordered table, whose samples are `row * n_columns`."""
    return pixel_values(np.arange(n_columns)[:, None], [n_columns])


def grow_forest(buffer, samples, targets, features, settings, *, n_trees, seed):
    seeds = np.random.SeedSequence(seed).generate_state(n_trees, np.uint64).tolist()
    return Forest.join([grow_tree(buffer, samples, targets, features, settings, own) for own in seeds])


def mean_of_leaves(forest, buffer, samples, features):
    return forest.leaves[forest.apply(buffer, samples, features)].mean(axis=0)
