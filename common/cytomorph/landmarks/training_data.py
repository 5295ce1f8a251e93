"""The checks that every detector makes of its training data, and the folds of cross-validation."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.errors import TrainingDataError

# For the published methods.
MIN_IMAGES = 5
MIN_IMAGES_PER_LANDMARK = 3


def checked_points(
    n_images: int, points: FloatArray, names: Sequence[str] | None, *, from_one_image: bool = False
) -> tuple[FloatArray, tuple[str, ...]]:
    """Give the points, with both coordinates NaN where one is, and the names, which default to 1, 2, 3 and so on."""
    points = np.array(points, np.float64)
    if points.ndim != 3 or points.shape[0] != n_images or points.shape[2] != 2:
        raise ValueError(f"points has shape {points.shape}, but {n_images} images need ({n_images}, n_landmarks, 2)")
    names = tuple(str(number + 1) for number in range(points.shape[1])) if names is None else tuple(names)
    if len(set(names)) != points.shape[1] or len(names) != points.shape[1]:
        raise ValueError(f"{points.shape[1]} landmarks need as many different names, not {names}")
    marked = np.isfinite(points[..., 0] + points[..., 1])
    points[~marked] = np.nan
    n_annotated, counts = int(marked.any(axis=1).sum()), marked.sum(axis=0)
    if not n_annotated:
        raise TrainingDataError("none of the images has any landmarks.")
    if not from_one_image and n_annotated < MIN_IMAGES:
        raise TrainingDataError(
            f"too few training images: {n_annotated} have landmarks, but this method needs at least {MIN_IMAGES}. "
            "The cascade learns from one."
        )
    least = 1 if from_one_image else MIN_IMAGES_PER_LANDMARK
    if rare := [f"{name!r} ({n})" for name, n in zip(names, counts, strict=True) if n < least]:
        raise TrainingDataError(
            f"each landmark must be marked on at least {'one image' if from_one_image else f'{least} images'}, "
            f"but these are on fewer: {', '.join(rare)}. Mark them on more images or leave them out."
        )
    return points, names


def swapped_order(names: Sequence[str], pairs: Sequence[tuple[str, str]]) -> list[int]:
    """Give the order of landmarks in which each left-right pair has changed places."""
    listed = [name for pair in pairs for name in pair]
    for name in listed:
        if name not in names:
            raise TrainingDataError(f"the left-right pairs name {name!r}, but the landmarks are {', '.join(names)}")
        if listed.count(name) > 1:
            raise TrainingDataError(f"the left-right pairs name {name!r} more than once")
    partner = {one: other for pair in pairs for one, other in (pair, pair[::-1])}
    return [names.index(partner.get(name, name)) for name in names]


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
    """Give each group in turn, the largest first, to the fold that has the fewest images.

    This is the rule of scikit-learn's `GroupKFold`. That class refuses fewer groups than folds, as when three images
    are labelled, and importing it would add one to two seconds to each training.
    """
    sizes, fold_of = np.zeros(n_folds, int), {}
    for group, size in Counter(groups).most_common():
        fold_of[group] = int(sizes.argmin())
        sizes[fold_of[group]] += size
    return np.array([fold_of[group] for group in groups], int)
