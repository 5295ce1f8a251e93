"""A Gaussian model of aligned shapes, which tells where a landmark belongs given the others."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import Array, FloatArray
from cytomorph.shapes.pose import as_complex, as_pairs

# The prior of smooth deformations weighs as much as this many shapes.
_PRIOR_SHAPES = 8
_SMOOTHNESS = 0.6
# In radii: how far a landmark is taken to vary when one shape cannot show it.
_LONE_SPREAD = 0.05
# The squared Mahalanobis distance, in two dimensions, that one point in 400 exceeds by chance.
_STRAY = 12.0


class Reconciled(NamedTuple):
    """Observed points after the shape model has had its say.

    Attributes
    ----------
    points : (n_landmarks,) complex array
    surprise : (n_landmarks,) array
        The squared Mahalanobis distance of each observed point from where the others put it.
    """

    points: Array
    surprise: FloatArray


class _Fit(NamedTuple):
    """Per landmark: the residuals times their precision, its precision given the others, and its surprise."""

    pulls: FloatArray
    precisions: FloatArray
    surprise: FloatArray


@dataclass(frozen=True)
class ShapeModel:
    """A Gaussian point distribution model.

    Attributes
    ----------
    mean : (n_landmarks,) complex array
    covariance : (2 * n_landmarks, 2 * n_landmarks) array
        Over x1, y1, x2, y2 and so on. It leaves shift, turn and scale free.
    """

    mean: Array
    covariance: FloatArray

    @classmethod
    def fit(cls, mean: Array, aligned: Array) -> Self:
        """Learn from (n_shapes, n_landmarks) complex shapes in the mean's frame; NaN marks a missing point."""
        residuals = as_pairs(aligned - mean).reshape(len(aligned), -1)
        counts = np.repeat(np.count_nonzero(~np.isnan(aligned), axis=0), 2).clip(1, None)
        scaled = np.nan_to_num(residuals) / np.sqrt(counts)
        observed = scaled.T @ scaled
        variances = observed.diagonal().reshape(-1, 2).mean(axis=1) + (_LONE_SPREAD / counts[::2]) ** 2
        spread = np.sqrt((variances + variances.mean()) / 2 + 1e-6)
        nearness = np.exp(-((np.abs(mean[:, None] - mean) / _SMOOTHNESS) ** 2) / 2)
        prior = np.kron(np.outer(spread, spread) * (0.7 * nearness + 0.3 * np.eye(len(mean))), np.eye(2))
        share = _PRIOR_SHAPES / (_PRIOR_SHAPES + counts.mean())
        motions = as_pairs(np.array([mean, 1j * mean, np.ones_like(mean), np.full_like(mean, 1j)])).reshape(4, -1)
        return cls(mean, (1 - share) * observed + share * prior + motions.T @ motions)

    def relative_distance(self, points: Array) -> float:
        """Give an aligned shape's Procrustes distance from the mean, over that of a usual shape."""
        motions = 2 * (np.sum(np.abs(self.mean) ** 2) + len(self.mean))
        usual_square = max(float(np.trace(self.covariance) - motions), 1e-6)
        return float(np.linalg.norm(points - self.mean) / np.sqrt(usual_square))

    def reconcile(self, points: Array, noise: FloatArray, *, trust: float = 1.0) -> Reconciled:
        """Weigh observed points against the model, and overrule those that stray from all the others.

        Parameters
        ----------
        points : (n_landmarks,) complex array
            In the mean's frame.
        noise : (n_landmarks, 2, 2) array
            The covariance of each observed point's error.
        trust
            From 0, which moves strays only and so keeps real variation, to 1, the full Bayesian estimate.
        """
        residuals = as_pairs(points - self.mean).reshape(-1)
        doubt, stray_surprise = np.zeros_like(noise), np.zeros(len(points))
        latest = self._fit(residuals, noise)
        for _ in range(1 + len(points) // 5):
            worst = int(np.argmax(latest.surprise))
            excess = latest.surprise[worst] / _STRAY
            if excess <= 1:
                break
            stray_surprise[worst] = max(stray_surprise[worst], latest.surprise[worst])
            # A point just past the limit hardly moves, and one far past it is ignored.
            doubt[worst] += np.linalg.inv(latest.precisions[worst]) * excess * (excess - 1)
            latest = self._fit(residuals, noise + doubt)
        surprise = np.maximum(stray_surprise, latest.surprise)
        allowed = trust * noise + doubt
        pulls = self._fit(residuals, allowed).pulls if trust < 1 and allowed.any() else latest.pulls
        return Reconciled(points - as_complex((allowed @ pulls[..., None])[..., 0]), surprise)

    def _fit(self, residuals: FloatArray, noise: FloatArray) -> _Fit:
        blocks, each = (len(noise), 2, len(noise), 2), np.arange(len(noise))
        covariance = self.covariance.copy()
        covariance.reshape(blocks)[each, :, each] += noise
        precision = np.linalg.inv(covariance)
        pulls, own = (precision @ residuals).reshape(-1, 2), precision.reshape(blocks)[each, :, each]
        return _Fit(pulls, own, (pulls * np.linalg.solve(own, pulls[..., None])[..., 0]).sum(axis=1))
