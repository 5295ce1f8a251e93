"""Intensities along columns."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray
from cytomorph.knee.preparing import PreparedScan
from cytomorph.surfaces.columns import Columns
from cytomorph.surfaces.mesh import tangents
from cytomorph.surfaces.sampling import sample_beside

# Columns lie further apart than voxels do, so each is read on a small ring. That lowers noise and keeps edges.
_RING_RADIUS = 0.5


@dataclass(frozen=True)
class Profiles:
    """A scan's intensities along columns.

    Attributes
    ----------
    columns
        Their base node is where the bone's surface is expected.
    vertices
        The vertex of the mean shape that each column belongs to.
    """

    scan: PreparedScan
    columns: Columns
    vertices: IntArray

    @classmethod
    def straight(
        cls, scan: PreparedScan, starts: FloatArray, normals: FloatArray, vertices: IntArray, reach: float, step: float
    ) -> Self:
        """Make straight columns that run `reach` millimetres to either side of `starts`."""
        base = round(reach / step)
        points = starts[:, None] + step * np.arange(-base, base + 1)[:, None] * normals[:, None]
        return cls(scan, Columns(points.astype(np.float32), base, step), vertices)

    def respaced(self, spacing: float, margin: int) -> Self:
        """Give the same columns with another node spacing, and carried straight on by `margin` nodes at both ends."""
        first, last = np.rint(self.offsets[[0, -1]] / spacing).astype(int)
        return self.at_depths(np.arange(first - margin, last + margin + 1) * spacing)

    def at_depths(self, depths: FloatArray) -> Self:
        """Give the same columns with nodes at these evenly spaced depths, carried straight on past their ends."""
        points = between_nodes(self.columns.points, self.columns.base + depths / self.columns.spacing)
        return replace(self, columns=Columns(points, int(np.abs(depths).argmin()), float(depths[1] - depths[0])))

    def only(self, chosen: Array) -> Self:
        """Keep the chosen columns."""
        columns = replace(self.columns, points=self.columns.points[chosen])
        return replace(self, columns=columns, vertices=self.vertices[chosen])

    def trimmed(self, nodes: BoolArray) -> Self:
        """Keep one run of nodes, which holds the base."""
        points, base = self.columns.points.compress(nodes, axis=1), self.columns.base - int(nodes.argmax())
        return replace(self, columns=replace(self.columns, points=points, base=base))

    @cached_property
    def offsets(self) -> FloatArray:
        """Each node's distance outward from the base node."""
        return ((np.arange(self.columns.points.shape[1]) - self.columns.base) * self.columns.spacing).astype(np.float32)

    @cached_property
    def values(self) -> FloatArray:
        """(n_columns, n_nodes), from the inside outward."""
        return self.ring(_RING_RADIUS).mean(axis=0)

    @cached_property
    def is_seen(self) -> BoolArray:
        """Whether the scan has data at each node."""
        return self.scan.sees(self.columns.points)

    @cached_property
    def directions(self) -> FloatArray:
        """Each column's outward direction at its base node."""
        points, base = self.columns.points, self.columns.base
        return (points[:, base + 1] - points[:, base]) / np.float32(self.columns.spacing)

    @cached_property
    def blur(self) -> FloatArray:
        """The length of a voxel along each column, which is large across thick slices."""
        return np.linalg.norm(self.directions @ self.scan.volume.affine[:3, :3], axis=1)

    def ring(self, radius: float) -> FloatArray:
        """Read four lines around each column, as a (4, n_columns, n_nodes) array."""
        return sample_beside(self.scan.volume, self.columns.points, radius * self._around)

    @cached_property
    def _around(self) -> FloatArray:
        across, sideways = tangents(self.directions)
        return np.array([across, sideways, -across, -sideways])

    def smoothed(self, width: float, order: int = 0) -> FloatArray:
        """Blur along the columns by `width` millimetres, and take the derivative of this order per millimetre."""
        spacing = self.columns.spacing
        blurred = ndimage.gaussian_filter1d(self.values, width / spacing, axis=1, order=order, mode="nearest")
        return blurred / np.float32(spacing**order)

    def where_seen(self, costs: FloatArray) -> FloatArray:
        """Give nodes outside the scan a cost that neither draws nor repels a surface."""
        costs, cut = costs.copy(), ~self.is_seen.all(axis=1)
        costs[cut] = np.where(self.is_seen[cut], costs[cut], np.median(costs[cut], axis=1, keepdims=True))
        return costs


def between_nodes(values: FloatArray, heights: FloatArray) -> FloatArray:
    """Interpolate (n_columns, n_nodes, ...) values at heights that all columns share. Past the ends, lines go on."""
    n_columns, n_nodes = values.shape[:2]
    below = np.floor(heights).astype(int).clip(0, n_nodes - 2)
    lower, upper = (values.take(nodes, axis=1) for nodes in (below, below + 1))
    # With a share for every number of a column, NumPy's loops are long.
    shares = (heights - below).astype(np.float32).repeat(math.prod(values.shape[2:]))
    rows = (n_columns, len(shares))
    return (lower.reshape(rows) * (1 - shares) + upper.reshape(rows) * shares).reshape(lower.shape)
