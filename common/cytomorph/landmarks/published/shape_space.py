"""The PCA shape model of Lindner and Cootes, and its fit to vote maps."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri

from cytomorph.arrays import Array, FloatArray
from cytomorph.landmarks.stored import Arrays, checked
from cytomorph.shapes.pose import Pose, as_complex, as_pairs

_IMPLAUSIBLE_SHARE = 0.01
_SHRINKING = 0.7


@dataclass(frozen=True)
class ShapeSpace:
    """
    Attributes
    ----------
    mean : (n_landmarks,) complex array
    modes : (n_modes, 2 * n_landmarks) array
        Orthonormal rows over x1, y1, x2, y2 and so on.
    deviations : (n_modes,) array
    """

    mean: Array
    modes: FloatArray
    deviations: FloatArray

    @classmethod
    def fit(cls, mean: Array, aligned: Array, kept_variance: float) -> Self:
        """Learn from (n_shapes, n_landmarks) complex shapes in the mean's frame. A missing point lies at the mean."""
        residuals = np.nan_to_num(as_pairs(aligned - mean)).reshape(len(aligned), -1)
        _, singular, modes = np.linalg.svd(residuals, full_matrices=False)
        variances = singular**2 / len(aligned) + 1e-12
        count = 1 + int(np.searchsorted(np.cumsum(variances), kept_variance * variances.sum()))
        return cls(mean, modes[:count], np.sqrt(variances[:count]))

    def nearest(self, points: Array, pose: Pose) -> tuple[Array, Pose]:
        """Give the plausible shape that is nearest to these points, placed among them, and its pose."""
        limit, shape = np.sqrt(chdtri(len(self.modes), _IMPLAUSIBLE_SHARE)), self.mean
        for _ in range(2):
            pose = pose.refitted(shape, points, np.ones(len(points)), stiffness=1e-3)
            weights = self.modes @ as_pairs(pose.inverse(points) - self.mean).ravel()
            weights *= limit / max(limit, np.linalg.norm(weights / self.deviations))
            shape = self.mean + as_complex((weights @ self.modes).reshape(-1, 2))
        return pose.apply(shape), pose

    def match(
        self, votes: FloatArray, places: Array, points: Array, pose: Pose, radii: tuple[float, float]
    ) -> tuple[Array, Pose]:
        """Alternate between the best votes near the model's points and the model nearest to those, ever nearer.

        Parameters
        ----------
        votes, places : (n_landmarks, n) arrays
            Each landmark's vote map, and where its cells lie.
        radii
            How far to look at first, and at last.

        Returns
        -------
        The places of the last best votes, and the model's pose.
        """
        radius, landmarks = radii[0], np.arange(len(points))
        while True:
            distances = np.abs(places - points[:, None])
            # Where there are no votes within reach, the nearest cell wins.
            best = places[landmarks, np.argmax(votes * (distances <= radius) - 1e-12 * distances, axis=1)]
            points, pose = self.nearest(best, pose)
            if radius <= radii[1]:
                return best, pose
            radius = max(radii[1], _SHRINKING * radius)

    def to_arrays(self) -> dict[str, Array]:
        return {"mean": as_pairs(self.mean), "modes": self.modes, "deviations": self.deviations}

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_landmarks: int) -> Self:
        modes = checked(arrays, "modes", (None, 2 * n_landmarks), -1.001, 1.001).astype(float)
        deviations = checked(arrays, "deviations", (len(modes),), 1e-7, 100).astype(float)
        return cls(as_complex(checked(arrays, "mean", (n_landmarks, 2), -100, 100).astype(float)), modes, deviations)
