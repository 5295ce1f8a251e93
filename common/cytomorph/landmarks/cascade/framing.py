"""How the training specimens lay in their images, and so where to look first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray
from cytomorph.errors import ModelError
from cytomorph.shapes.pose import Pose
from cytomorph.shapes.procrustes import typical_pose
from cytomorph.storage import Arrays, checked

UNFAMILIAR_ODDNESS = 5.0
_PLACE_SPREAD = 0.15
_ANGLES = 18
_SCALE_STEP = 0.3
_WIDEST_SCALE = 2.0


@dataclass(frozen=True)
class Framing:
    """The usual pose of the training specimens, and the range around it.

    Attributes
    ----------
    usual : (4,) array
        The typical specimen's angle, its radius over the image's size, and its centre over the width and the height.
    radii, relative_radii : (2,) arrays
        The logarithms of a small and a large specimen's radius: in pixels, and over the image's size.
    seen : (2, 18) array
        Whether training specimens lay on each side, plain then mirrored, at each multiple of 20 degrees.
    symmetric
        A symmetric structure is its own mirror image, so sides that were not seen are not searched.
    """

    usual: FloatArray
    radii: FloatArray
    relative_radii: FloatArray
    seen: BoolArray
    symmetric: bool

    @classmethod
    def fit(cls, poses: Sequence[Pose], sizes: Sequence[tuple[int, int]], *, symmetric: bool) -> Self:
        """Learn from poses in images of these sizes (width, height)."""
        relative = [
            Pose(factor / np.sqrt(width * height), complex(centre.real / width, centre.imag / height), mirrored)
            for (factor, centre, mirrored), (width, height) in zip(poses, sizes, strict=True)
        ]
        factor, centre, _ = typical_pose([pose for pose in relative if not pose.mirrored] or relative)
        seen = np.zeros((2, _ANGLES), bool)
        for pose in poses:
            seen[int(pose.mirrored), _angle_cells(np.array(pose.factor))] = True
        usual = np.array([np.angle(factor), abs(factor), centre.real, centre.imag])
        return cls(usual, _radius_range(poses), _radius_range(relative), seen, symmetric)

    def usual_pose(self, width: int, height: int) -> Pose:
        """Give the typical specimen's pose in an image of this size."""
        angle, radius, x, y = self.usual
        return Pose(complex(radius * np.sqrt(width * height) * np.exp(1j * angle)), complex(x * width, y * height))

    def oddness(self, pose: Pose, width: int, height: int) -> float:
        """Say how much less likely than the usual pose this one is, as a natural logarithm."""
        log_radius = np.log(abs(pose.factor) / np.sqrt(width * height) + 1e-9)
        scale_spread = max(float(np.ptp(self.relative_radii)) / 3.3, 0.15)
        odd_scale = ((log_radius - self.relative_radii.mean()) / scale_spread) ** 2 / 2
        place = complex(pose.centre.real / width, pose.centre.imag / height)
        odd_place = (abs(place - complex(*self.usual[2:])) / _PLACE_SPREAD) ** 2 / 2
        return min(odd_scale, 3) + min(odd_place, 3) + (0 if self.is_familiar(pose) else UNFAMILIAR_ODDNESS)

    def is_familiar(self, pose: Pose) -> bool:
        """Tell whether a pose is like those seen in training."""
        return bool(self.are_familiar(np.array(pose.factor), np.array(pose.mirrored)))

    def was_seen(self, pose: Pose) -> bool:
        """Tell whether a pose has the side of a training specimen and, to 20 degrees, its angle."""
        return bool(self.seen[int(pose.mirrored), _angle_cells(np.array(pose.factor))])

    def are_familiar(self, factors: Array, mirrored: BoolArray) -> BoolArray:
        """Tell which poses lie on the side of a training specimen, and near its angle."""
        sides, angles = mirrored.astype(int), _angle_cells(factors)
        return self.seen[sides, angles - 1] | self.seen[sides, angles] | self.seen[sides, (angles + 1) % _ANGLES]

    @property
    def sides(self) -> tuple[bool, ...]:
        """Whether a specimen is mirrored, for each side that it may lie on."""
        return tuple(side for side in (False, True) if self.seen[int(side)].any() or not self.symmetric)

    def searched_radii(self, width: int, height: int) -> FloatArray:
        """List half to twice the usual radius, the trained radii, and their share of this image, if it was rescaled."""
        usual, reach = self.radii.mean(), np.log(_WIDEST_SCALE)
        widened = [min(usual - reach, self.radii[0]), max(usual + reach, self.radii[1])]
        rescaled = self.relative_radii + np.log(width * height) / 2
        ranges = np.rint((np.array([widened, rescaled]) - usual) / _SCALE_STEP)
        return np.exp(usual + _SCALE_STEP * np.union1d(*(np.arange(low, high + 1) for low, high in ranges)))

    def to_arrays(self) -> dict[str, Array]:
        """Give the arrays to store."""
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Check stored arrays, and rebuild the framing from them."""
        usual = checked(arrays, "usual", (4,), -100, 100)
        if usual[1] < 1e-6:
            raise ModelError("its usual specimen has no size")
        return cls(
            usual,
            checked(arrays, "radii", (2,), -20, 20),
            checked(arrays, "relative_radii", (2,), -20, 20),
            checked(arrays, "seen", (2, _ANGLES)).astype(bool),
            bool(checked(arrays, "symmetric", ())),
        )


def _angle_cells(factors: Array) -> IntArray:
    return np.rint(np.angle(factors) / (2 * np.pi) * _ANGLES).astype(int) % _ANGLES


def _radius_range(poses: Sequence[Pose]) -> FloatArray:
    return np.quantile(np.log([max(abs(pose.factor), 1e-6) for pose in poses]), [0.05, 0.95])
