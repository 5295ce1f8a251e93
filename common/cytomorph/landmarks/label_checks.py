"""Find likely slips in people's points from their shapes alone: swapped landmarks and outlying points."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.shapes.model import ShapeModel
from cytomorph.shapes.pose import Pose, as_complex
from cytomorph.shapes.procrustes import align_shapes, fit_either_side

MIN_SHAPES, MIN_LANDMARKS = 8, 4

_FOLDS = 8
# A shape model's memory grows with the square of its landmarks, and its time with the cube.
_MOST_LANDMARKS = 100
# Squared distances from where the other landmarks put a point, in units of that landmark's usual one.
_OUTLYING, _ORDINARY = 40.0, 15.0


class Slip(NamedTuple):
    """One landmark that lies far out, or two that have changed places."""

    image: int
    landmarks: tuple[int, ...]


def find_slips(points: FloatArray) -> list[Slip]:
    """Check (n_images, n_landmarks, 2) points, each image against a shape model of the others."""
    shapes, landmarks = as_complex(points), np.arange(points.shape[1])
    n_groups = math.ceil(len(landmarks) / _MOST_LANDMARKS)
    # Taking every so many landmarks lets each group span the specimen.
    slips = [slip for first in range(n_groups) for slip in _slips_among(shapes, landmarks[first::n_groups])]
    odd = sorted({landmark for slip in slips for landmark in slip.landmarks})
    if n_groups > 1 and 1 < len(odd) <= _MOST_LANDMARKS:
        # A swap between two groups shows in each as one outlying point.
        together = _slips_among(shapes, np.union1d(odd, landmarks[::n_groups]))
        for swap in (slip for slip in together if len(slip.landmarks) == 2):
            halves = [Slip(swap.image, (landmark,)) for landmark in swap.landmarks]
            slips = [*(slip for slip in slips if slip not in (swap, *halves)), swap]
    return sorted(slips, key=lambda slip: slip.image)


def _slips_among(shapes: Array, landmarks: IntArray) -> list[Slip]:
    marked = ~np.isnan(shapes[:, landmarks])
    images = np.flatnonzero(marked.sum(axis=1) >= MIN_LANDMARKS)
    landmarks = landmarks[marked[images].sum(axis=0) >= MIN_SHAPES]
    shapes = shapes[np.ix_(images, landmarks)]
    checkable = np.array([len(np.unique(shape[~np.isnan(shape)])) >= MIN_LANDMARKS for shape in shapes], bool)
    images, shapes = images[checkable], shapes[checkable]
    if len(images) < MIN_SHAPES or np.isnan(shapes).all(axis=0).any():
        return []
    # Slips widen the model and so hide each other; the second round learns without the oddest shapes.
    suspects = np.zeros(len(shapes), bool)
    for _ in range(2):
        models, usual, surprises = _cross_validated_surprises(shapes, suspects)
        worst = np.nanmax(surprises, axis=1)
        suspects = (worst > _ORDINARY) & (worst > np.quantile(worst, 0.75))
        if not suspects.any():
            break
    return [
        Slip(int(images[index]), tuple(landmarks[list(slip)].tolist()))
        for index in np.flatnonzero(worst > _OUTLYING)
        for slip in _explain(models[index % len(models)], usual, shapes[index])
    ]


def _cross_validated_surprises(shapes: Array, suspects: Array) -> tuple[list[ShapeModel], FloatArray, FloatArray]:
    mean, _, aligned = align_shapes(shapes)
    folds = np.arange(len(shapes)) % _FOLDS
    mean = np.where(
        np.isnan(aligned[~suspects]).all(axis=0), mean, np.ma.masked_invalid(aligned[~suspects]).mean(axis=0)
    )
    models = [ShapeModel.fit(mean, aligned[(folds != fold) & ~suspects]) for fold in range(_FOLDS)]
    surprises = np.array([_surprises(models[fold], shape) for fold, shape in zip(folds, shapes, strict=True)])
    usual = np.maximum(np.nanmedian(surprises, axis=0), 1)
    return models, usual, surprises / usual


def _surprises(model: ShapeModel, shape: Array) -> FloatArray:
    marked = ~np.isnan(shape)
    pose = fit_either_side(model.mean, shape, Pose(1, 0j))
    pose = pose.refitted_robustly(model.mean[marked], shape[marked], np.ones(marked.sum()))
    noise = np.where(marked, 1e-5, 1e3)[:, None, None] * np.eye(2)
    return np.where(marked, model.reconcile(np.where(marked, pose.inverse(shape), model.mean), noise).surprise, np.nan)


def _explain(model: ShapeModel, usual: FloatArray, shape: Array) -> list[tuple[int, ...]]:
    """Name a swap if undoing it makes both points ordinary, and otherwise each outlying point."""
    surprises = np.nan_to_num(_surprises(model, shape) / usual)
    for pair in map(list, combinations(np.sort(np.argsort(-surprises)[:5]).tolist(), 2)):
        swapped = shape.copy()
        swapped[pair] = shape[pair[::-1]]
        if surprises[pair].max() > _OUTLYING and not np.isnan(shape[pair]).any():
            after = np.nan_to_num(_surprises(model, swapped) / usual)
            if after[pair].max() < _ORDINARY:
                return [tuple(pair), *((index,) for index in np.flatnonzero(after > _OUTLYING).tolist())]
    return [(index,) for index in np.flatnonzero(surprises > _OUTLYING).tolist()]
