"""Similarity transforms of the plane. Points are complex numbers here, so that turning and scaling is one product."""

from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import Array, FloatArray


def as_complex(points: FloatArray) -> Array:
    """Turn (..., 2) points into x + iy."""
    return points[..., 0] + 1j * points[..., 1]


def as_pairs(points: Array) -> FloatArray:
    """Turn x + iy into (..., 2) points."""
    return np.array(points, complex, order="C")[..., None].view(float)


class Pose(NamedTuple):
    """Places a shape in an image: mirror it if so, turn and scale it by `factor`, then move it to `centre`."""

    factor: complex
    centre: complex
    mirrored: bool = False

    def turn(self, vectors: Array) -> Array:
        """Map complex vectors into the image, leaving out the shift."""
        return self.factor * (np.conj(vectors) if self.mirrored else vectors)

    def axes(self) -> tuple[complex, complex]:
        """Give the images of the unit steps along x and along y."""
        return self.factor, self.factor * (-1j if self.mirrored else 1j)

    def apply(self, shape: Array) -> Array:
        """Map complex points from the shape's frame into the image."""
        return self.centre + self.turn(shape)

    def inverse(self, points: Array) -> Array:
        """Map complex points from the image into the shape's frame."""
        shape = (points - self.centre) / self.factor
        return np.conj(shape) if self.mirrored else shape

    def refitted(self, shape: Array, points: Array, weights: FloatArray, stiffness: float = 1e-6) -> Self:
        """Fit `shape` to `points` by weighted least squares, on the same side.

        `stiffness` holds the factor near the present one, in units of the summed weights times the shape's squared
        unit. It settles the fit where the points cannot, as when there is only one.
        """
        shape = np.conj(shape) if self.mirrored else shape
        weights = weights / weights.sum()
        shape_centre, centre = weights @ shape, weights @ points
        shape, points = shape - shape_centre, points - centre
        weighted = weights * np.conj(shape)
        factor = (weighted @ points + stiffness * self.factor) / ((weighted @ shape).real + stiffness)
        return type(self)(complex(factor), complex(centre - factor * shape_centre), self.mirrored)

    def refitted_robustly(self, shape: Array, points: Array, weights: FloatArray, stiffness: float = 1e-6) -> Self:
        """Fit as `refitted` does, but let points far from the fit count for little."""
        pose = self.refitted(shape, points, weights, stiffness)
        for _ in range(3):
            distances = np.abs(pose.apply(shape) - points)
            tolerance = 2 * np.partition(distances, len(points) // 2)[len(points) // 2] + 0.01 * abs(self.factor)
            pose = self.refitted(shape, points, weights / (1 + (distances / tolerance) ** 2), stiffness)
        return pose
