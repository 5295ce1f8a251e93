"""What a morphometrician asks of predicted shapes: are they biased, and do they keep the real variation?"""

from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, FloatArray
from cytomorph.shapes.pose import Pose, as_pairs
from cytomorph.shapes.procrustes import align_shapes, fit_either_side


class Agreement(NamedTuple):
    """Predicted shapes beside true ones. Shapes are (n_shapes, n_landmarks) complex arrays with NaN for gaps.

    Attributes
    ----------
    mean
        The true shapes' mean, with an RMS radius of 1.
    misses
        Predicted minus true, in the mean's frame.
    true_residuals, predicted_residuals
        Each shape minus the mean, after its own Procrustes fit.
    """

    mean: Array
    misses: Array
    true_residuals: Array
    predicted_residuals: Array

    @property
    def variance_kept(self) -> float:
        """The predicted shapes' Procrustes variance over the true ones'."""
        true, predicted = self._centred()
        return float(np.sum(np.abs(predicted) ** 2) / (np.sum(np.abs(true) ** 2) + 1e-30))

    @property
    def slope(self) -> float:
        """Of predicted residuals regressed on true ones: 1 if real variation comes through whole."""
        true, predicted = self._centred()
        return float(np.vdot(true, predicted).real / (np.sum(np.abs(true) ** 2) + 1e-30))

    def _centred(self) -> tuple[Array, Array]:
        true, predicted = (np.ma.masked_invalid(one) for one in (self.true_residuals, self.predicted_residuals))
        return (true - true.mean(axis=0)).filled(0), (predicted - predicted.mean(axis=0)).filled(0)


def compare_shapes(predicted: Array, true: Array) -> Agreement:
    """Compare shapes on the points that the true ones have. These must be fit for `align_shapes`."""
    mean, poses, aligned = align_shapes(true)
    predicted = np.where(np.isnan(true), np.nan, predicted)
    misses = np.array([pose.undo(shape) for pose, shape in zip(poses, predicted, strict=True)]) - aligned
    refitted = [
        _in_mean_frame(fit_either_side(mean, shape, pose), shape) for pose, shape in zip(poses, predicted, strict=True)
    ]
    return Agreement(mean, misses, aligned - mean, np.array(refitted) - mean)


def _in_mean_frame(pose: Pose, shape: Array) -> Array:
    return pose.undo(shape) if pose.factor else shape * np.nan


def principal_scores(residuals: Array, *others: Array) -> tuple[list[FloatArray], FloatArray]:
    """Place shapes on the first two principal components of `residuals`, and give the share of variance of each.

    The residuals are from a mean with an RMS radius of 1, as `align_shapes` gives it. The scores are in Procrustes
    units, in which its centroid size is 1. Gaps count as the mean shape.
    """
    centroid_size = np.sqrt(residuals.shape[1])
    tables = [as_pairs(np.nan_to_num(one) / centroid_size).reshape(len(one), -1) for one in (residuals, *others)]
    centre = tables[0].mean(axis=0)
    _, strengths, components = np.linalg.svd(tables[0] - centre, full_matrices=False)
    shares = strengths[:2] ** 2 / (np.sum(strengths**2) + 1e-30)
    return [(table - centre) @ components[:2].T for table in tables], shares
