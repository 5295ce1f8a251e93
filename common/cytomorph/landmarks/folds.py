"""The folds of cross-validation, which training, evaluating, comparing and tuning share."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from cytomorph.arrays import IntArray


def assign_folds(n_images: int, n_folds: int, seed: int, groups: Sequence[Hashable] | None = None) -> IntArray:
    """Deal the images out at random. Those with the same entry in `groups` stay together."""
    ranks = np.random.default_rng(seed).permutation(n_images)
    order = np.argsort(ranks).tolist()
    return deal_folds(order if groups is None else [groups[index] for index in order], n_folds)[ranks]


def checked_groups(n_images: int, groups: Sequence[Hashable] | None) -> Sequence[Hashable]:
    """Give a group for each image; by default, one of its own."""
    if groups is not None and len(groups) != n_images:
        raise ValueError(f"{n_images} images need as many groups, not {len(groups)}")
    return range(n_images) if groups is None else groups


def deal_folds(groups: Sequence[Hashable], n_folds: int) -> IntArray:
    """Give each group in turn, the largest first, to the fold that has the fewest images."""
    sizes, fold_of = np.zeros(n_folds, int), {}
    for group, size in Counter(groups).most_common():
        fold_of[group] = int(sizes.argmin())
        sizes[fold_of[group]] += size
    return np.array([fold_of[group] for group in groups], int)
