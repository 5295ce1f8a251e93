"""Tell from a prediction's radii whether the detector has lost the specimen."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from cytomorph.arrays import Array, FloatArray
from cytomorph.landmarks.stored import Arrays, checked

# A specimen is lost when its median error is above this share of its RMS radius.
LOST = 0.15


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
        deviations = math.log(self.ratio * float(np.median(radii)) / LOST) / self.spread
        return NormalDist().cdf(deviations)

    def to_arrays(self) -> dict[str, Array]:
        return {"ratio_and_spread": np.array([self.ratio, self.spread])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(*checked(arrays, "ratio_and_spread", (2,), low=1e-20).tolist())
