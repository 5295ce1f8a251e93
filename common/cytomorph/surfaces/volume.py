"""A grid of values in patient space."""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from cytomorph.arrays import Array, FloatArray

# Columns are the directions, in LPS, of (slice, row, column): sagittal planes from the patient's left to their right,
# with the head up and the front to the left.
CANONICAL_AXES = np.array([[-1.0, 0.0, 0.0], [0.0, 0.0, 1.0], [0.0, -1.0, 0.0]])


@dataclass(frozen=True)
class Volume:
    """A 3D array, with the affine map from its indices to millimetres.

    Attributes
    ----------
    values : 3D array
        Its axes may come in any order and direction.
    affine : (4, 4) array
        Carries the index (i, j, k, 1) of a voxel's centre to millimetres in LPS.
    """

    values: Array
    affine: FloatArray

    @property
    def spacing(self) -> FloatArray:
        """The voxel's size along each of the array's axes, in millimetres."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def to_points(self, indices: Array) -> FloatArray:
        """Turn voxel indices into points in patient space."""
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_indices(self, points: FloatArray) -> FloatArray:
        """Turn points in patient space into fractional voxel indices."""
        return (points - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def nearest(self, points: FloatArray) -> Array:
        """Give the value of the voxel that lies nearest to each of (..., 3) points."""
        indices = np.rint(self.to_indices(points)).astype(int).clip(0, np.array(self.values.shape) - 1)
        return self.values[tuple(np.moveaxis(indices, -1, 0))]

    def crop(self, box: tuple[slice, ...]) -> "Volume":
        """View a box of voxels, given as three slices that may take steps. Each voxel keeps its place."""
        starts, _, steps = np.array([part.indices(n) for part, n in zip(box, self.values.shape, strict=True)]).T
        affine = self.affine * np.append(steps, 1)
        affine[:3, 3] = self.to_points(starts)
        return Volume(self.values[box], affine)


def to_canonical(volume: Volume) -> Volume:
    """Swap and flip axes to come closest to `CANONICAL_AXES`. Every voxel keeps its value and its place."""
    cosines = CANONICAL_AXES.T @ (volume.affine[:3, :3] / volume.spacing)
    order = max(permutations(range(3)), key=lambda order: np.abs(cosines[range(3), order]).sum())
    values, affine = volume.values.transpose(order), volume.affine[:, [*order, 3]]
    for axis in np.flatnonzero(cosines[range(3), order] < 0).tolist():
        affine[:, 3] += (values.shape[axis] - 1) * affine[:, axis]
        affine[:, axis] *= -1
        values = np.flip(values, axis)
    return Volume(values, affine)


def on_grid(volume: Volume, grid: Volume) -> Volume | None:
    """Lay a volume on a grid that has all its voxels, in any order of the axes. None if the grid does not."""
    mapping = np.linalg.inv(grid.affine) @ volume.affine
    whole, corners = np.rint(mapping), np.array(list(product(*((0, n - 1) for n in volume.values.shape), [1])))
    is_turn = np.array_equal(whole[:3, :3] @ whole[:3, :3].T, np.eye(3))
    low, high = (bound((corners @ whole.T)[:, :3], axis=0).astype(int) for bound in (np.min, np.max))
    if not is_turn or np.abs(corners @ (mapping - whole).T).max() > 0.25:
        return None
    if (low < 0).any() or (high >= grid.values.shape).any():
        return None
    turned = np.flip(volume.values, tuple(np.flatnonzero(whole[:3, :3].sum(axis=0) < 0).tolist()))
    values = np.zeros(grid.values.shape, volume.values.dtype)
    values[tuple(map(slice, low, high + 1))] = turned.transpose(np.abs(whole[:3, :3]).argmax(axis=1))
    return Volume(values, grid.affine)
