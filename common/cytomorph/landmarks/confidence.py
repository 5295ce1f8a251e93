"""Learn from held-out errors how far to trust each predicted point, and whether a specimen was lost."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.storage import Arrays, checked

COVERAGE = 0.9
# Confidence is the chance that a point's error is at most this many times the model's median error.
TOLERANCE = 3.0

_LEVELS = np.linspace(0.01, 0.99, 99)
_RIDGE = 4.0
_USUAL_LOG_SPREAD = 0.7
# A specimen is lost when its median error is above this share of its RMS radius.
LOST = 0.15


@dataclass(frozen=True)
class Calibration:
    """Predicts the logarithm of a point's mean error from its landmark and from cues such as the strength of its votes.

    Attributes
    ----------
    baselines : (n_landmarks,) array
    slopes : (n_cues,) array
    residuals : (99,) array
        Percentiles of the logarithm of error over expected error.
    median_error
        In the unit of the errors that were fitted.
    """

    baselines: FloatArray
    slopes: FloatArray
    residuals: FloatArray
    median_error: float

    @classmethod
    def fit(cls, cues: FloatArray, errors: FloatArray, usual_slopes: FloatArray | None = None) -> Self:
        """Fit (n_images, n_landmarks, n_cues) cues to (n_images, n_landmarks) errors, which are NaN where unknown.

        A change of one in a cue should be a large one. A cue that hardly varied on these images, as on intact
        specimens, keeps its usual slope, so that it still gives a torn one away.
        """
        known = ~np.isnan(errors)
        n_landmarks = errors.shape[1]
        median_error = max(float(np.median(errors[known])), 1e-9)
        usual_slopes = np.zeros(cues.shape[-1]) if usual_slopes is None else usual_slopes
        centre = cues[known].mean(axis=0)
        varying = cues[known] - centre
        relative_errors = np.maximum(errors[known] / median_error, 0.01)
        weights, residuals = _gamma_regression(
            np.nonzero(known)[1], n_landmarks, varying, relative_errors / np.exp(varying @ usual_slopes)
        )
        slopes = usual_slopes + weights[n_landmarks:]
        return cls(weights[:n_landmarks] - centre @ slopes, slopes, np.quantile(residuals, _LEVELS), median_error)

    @classmethod
    def assumed(cls, cues: FloatArray, median_error: float, usual_slopes: FloatArray) -> Self:
        """Take it that points with cues like these have this median error, and that errors are log-normal."""
        baselines = np.full(cues.shape[1], -cues.mean(axis=(0, 1)) @ usual_slopes)
        residuals = np.array([NormalDist(0, _USUAL_LOG_SPREAD).inv_cdf(level) for level in _LEVELS])
        return cls(baselines, usual_slopes, residuals, median_error)

    def radius(self, cues: FloatArray, coverage: float = COVERAGE) -> FloatArray:
        """Give the error that this share of points with these (..., n_landmarks, n_cues) cues stayed within."""
        bound = self._expected(cues) + np.interp(coverage, _LEVELS, self.residuals)
        return self.median_error * np.exp(bound.clip(-20, 20))

    def confidence(self, cues: FloatArray) -> FloatArray:
        """Give the chance that points with these cues are within `TOLERANCE` times the median error."""
        # The outer knots keep points ranked beyond the residuals that were seen.
        knots = [self.residuals[0] - 4, *self.residuals, self.residuals[-1] + 4]
        log_odds = [-16, *np.log(_LEVELS / (1 - _LEVELS)), 16]
        return 1 / (1 + np.exp(-np.interp(np.log(TOLERANCE) - self._expected(cues), knots, log_odds)))

    def _expected(self, cues: FloatArray) -> FloatArray:
        return self.baselines + cues @ self.slopes

    def to_arrays(self) -> dict[str, Array]:
        """Give the arrays that are stored."""
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_landmarks: int, n_cues: int) -> Self:
        """Rebuild it from stored arrays, or raise ModelError."""
        return cls(
            checked(arrays, "baselines", (n_landmarks,)),
            checked(arrays, "slopes", (n_cues,)),
            checked(arrays, "residuals", _LEVELS.shape),
            float(checked(arrays, "median_error", (), low=1e-9)),
        )


def _gamma_regression(
    landmarks: IntArray, n_landmarks: int, cues: FloatArray, errors: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Fit `errors ~ exp(baselines[landmarks] + cues @ slopes)`.

    Give the baselines and then the slopes, and each log residual as if its point were left out.
    """
    # Imported here, as predicting has no use for SciPy.
    from scipy import sparse

    design = sparse.hstack([sparse.eye(n_landmarks, format="csr")[landmarks], cues], format="csr")
    inverse = np.linalg.inv((design.T @ design).toarray() + _RIDGE * np.eye(design.shape[1]))
    targets = np.log(errors)
    for _ in range(12):
        weights = inverse @ (design.T @ targets)
        expected = design @ weights
        # The cap keeps one gross miss from setting its landmark's baseline.
        surprises = np.minimum(errors / np.exp(expected), 5) - 1
        targets = expected + surprises
    with_cues = 2 * inverse[landmarks, n_landmarks:] + cues @ inverse[n_landmarks:, n_landmarks:]
    leverage = inverse[landmarks, landmarks] + (with_cues * cues).sum(axis=1)
    return weights, np.log(errors) - expected + surprises * leverage / (1 - leverage)


@dataclass(frozen=True)
class LossRisk:
    """A log-normal model of an image's median error, given its points' median radius. Both are in specimen radii."""

    ratio: float
    spread: float

    @classmethod
    def fit(cls, radii: FloatArray, errors: FloatArray) -> Self:
        """Learn from (n_images, n_landmarks) held-out radii and errors; an error is NaN where it is unknown."""
        log_ratios = np.log((np.nanmedian(errors, axis=1) + 1e-9) / np.median(radii, axis=1))
        low, middle, high = np.quantile(log_ratios, [0.16, 0.5, 0.84])
        return cls(float(np.exp(middle)), max(float(high - low) / 2, 0.1))

    @classmethod
    def assumed(cls) -> Self:
        """Give what most collections lead to."""
        return cls(0.4, 0.3)

    def chance(self, radii: FloatArray) -> float:
        """Give the chance that a specimen whose points have these radii is lost."""
        deviations = math.log(self.ratio * float(np.median(radii)) / LOST) / self.spread
        return NormalDist().cdf(deviations)

    def to_arrays(self) -> dict[str, Array]:
        """Give the arrays that are stored."""
        return {"ratio_and_spread": np.array([self.ratio, self.spread])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Rebuild it from stored arrays, or raise ModelError."""
        return cls(*checked(arrays, "ratio_and_spread", (2,), low=1e-20).tolist())
