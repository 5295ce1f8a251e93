"""Columns of nodes along electric lines of force (Yin et al. 2010).

Each vertex carries a charge in proportion to its area, and a column follows the field from its vertex inward and
outward. Lines of one field do not cross, so no choice of nodes folds the surface through itself. The field falls off
as 1/r^4, which keeps it local. The charges sit one edge length behind the surface, from where they act as a smooth
sheet and not as points.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import Array, FloatArray
from cytomorph.compiled import inlined, kernel, subkernel
from cytomorph.parallel import map_in_threads
from cytomorph.surfaces.mesh import Mesh

_COLUMNS_PER_TASK, _COLUMNS_PER_GROUP = 256, 8
_DEPTH_SMOOTHING = 8
# A step along a line, as a share of the distance to the charges, over which the field changes.
_STEP = 0.4
# How near a line may come to an opposite charge, as a multiple of its depth.
_ARRIVAL = 1.5


@dataclass(frozen=True)
class Columns:
    """Lines of evenly spaced nodes, one through each vertex of a mesh.

    Attributes
    ----------
    points : (n_columns, n_nodes, 3) array
        From the inside outward.
    base
        The node that lies on the mesh.
    spacing
        Millimetres from node to node.
    """

    points: FloatArray
    base: int
    spacing: float

    def at(self, heights: Array) -> FloatArray:
        """Give the point at one height, whole or not, on each column."""
        n_columns, n_nodes, _ = self.points.shape
        heights = np.clip(heights, 0, n_nodes - 1)
        below = np.minimum(heights.astype(int), n_nodes - 2)
        share, columns = (heights - below)[:, None].astype(float), np.arange(n_columns)
        return (1 - share) * self.points[columns, below] + share * self.points[columns, below + 1]


def trace_columns(
    mesh: Mesh, n_nodes: int, base: int, spacing: float, *, facing: Mesh | None = None, n_jobs: int | None = None
) -> Columns:
    """Trace a column through each vertex.

    A `facing` mesh carries the opposite charge. Between the two, the columns of both then follow the same lines. A
    column that arrives at the facing mesh goes straight on.
    """
    if not 0 <= base < n_nodes:
        raise ValueError(f"the base node {base} is not one of {n_nodes} nodes")
    depth = float(np.sqrt(np.median(mesh.areas)))
    outer_charges = _charges(mesh, side=-1, sign=1)
    if facing is not None:
        outer_charges = np.concatenate([outer_charges, _charges(facing, side=-1, sign=-1)], axis=1)
    inward = _trace(mesh.vertices, -mesh.normals, _charges(mesh, side=1, sign=1), base, spacing, depth, n_jobs)
    outward = _trace(mesh.vertices, mesh.normals, outer_charges, n_nodes - 1 - base, spacing, depth, n_jobs)
    return Columns(np.concatenate([inward[:, :0:-1], outward], axis=1), base, spacing)


def _charges(mesh: Mesh, *, side: int, sign: int) -> FloatArray:
    """Give rows of x, y, z and charge, for charges outside the mesh (side +1) or inside it."""
    depths = np.sqrt(mesh.smooth_values(mesh.areas, _DEPTH_SMOOTHING))
    places = mesh.vertices + side * depths[:, None] * mesh.normals
    return np.ascontiguousarray(np.vstack([places.T, sign * mesh.areas]), np.float32)


def _trace(
    starts: FloatArray,
    headings: FloatArray,
    charges: FloatArray,
    n_steps: int,
    spacing: float,
    depth: float,
    n_jobs: int | None,
) -> FloatArray:
    # In this order, neighbouring lines come together, and share the search for the charges near them.
    order = KDTree(starts, _COLUMNS_PER_GROUP).indices
    lines = np.empty((len(starts), n_steps + 1, 3), np.float32)
    lines[:, 0] = starts[order]
    headings, length = headings[order].astype(float), n_steps * spacing
    reach = float(length + 4 * np.sqrt(np.abs(charges[3]).max()))

    def trace_some(first: int) -> None:
        some = slice(first, first + _COLUMNS_PER_TASK)
        low, high = lines[some, 0].min(axis=0) - reach - length, lines[some, 0].max(axis=0) + reach + length
        around = charges.compress(((charges[:3] > low[:, None]) & (charges[:3] < high[:, None])).all(axis=0), axis=1)
        _follow_field(lines[some], headings[some], around, float(spacing), depth, reach, np.empty_like(around))

    list(map_in_threads(trace_some, range(0, len(starts), _COLUMNS_PER_TASK), n_jobs))
    return lines[np.argsort(order)]


@kernel
def _follow_field(
    lines: FloatArray,
    headings: FloatArray,
    charges: FloatArray,
    spacing: float,
    depth: float,
    reach: float,
    near: FloatArray,
) -> None:
    """Continue each line from its first point, by the midpoint rule. `near` is room for some of the charges.

    The heading of one step leads to the midpoint of the next, so that a step reads the field only once.
    """
    for first in range(0, len(lines), _COLUMNS_PER_GROUP):
        group = lines[first : first + _COLUMNS_PER_GROUP]
        n_near = _gather(charges, group, headings[first:], (lines.shape[1] - 1) * spacing / 2, reach, near)
        for column in range(len(group)):
            line, heading, next_turn = group[column], headings[first + column], 0
            room = _steer(near, n_near, line[0], 0.0, heading, reach)
            for node in range(len(line) - 1):
                if node == next_turn and room > 0:
                    nodes_ahead = max(int(_STEP * max(room, depth) / spacing), 1)
                    room = _steer(near, n_near, line[node], nodes_ahead * spacing / 2, heading, reach)
                    next_turn += nodes_ahead
                for axis in range(3):
                    line[node + 1, axis] = line[node, axis] + spacing * heading[axis]


@subkernel
def _gather(
    charges: FloatArray, lines: FloatArray, headings: FloatArray, ahead: float, reach: float, near: FloatArray
) -> int:
    """Copy the charges within reach of the places `ahead` of these lines' starts, and count them.

    That misses a few that the lines' ends would feel, but only where the field has all but faded.
    """
    x, y, z = _ahead_of(lines[len(lines) // 2, 0], headings[len(lines) // 2], ahead)
    radius = reach
    for line in range(len(lines)):
        own_x, own_y, own_z = _ahead_of(lines[line, 0], headings[line], ahead)
        dx, dy, dz = own_x - x, own_y - y, own_z - z
        radius = max(radius, reach + math.sqrt(dx * dx + dy * dy + dz * dz))
    limit, count = np.float32(radius * radius), 0
    for charge in range(charges.shape[1]):
        if _squared_distance(charges, charge, x, y, z) < limit:
            for row in range(4):
                near[row, np.uint64(count)] = charges[row, charge]
            count += 1
    return count


@kernel
def _steer(
    charges: FloatArray, count: int, point: FloatArray, ahead: float, heading: FloatArray, reach: float
) -> float:
    """Turn `heading` along the field a little ahead of a point. Give the distance to the charges, or 0 at the end."""
    x, y, z = _ahead_of(point, heading, ahead)
    zero, one = np.float32(0), np.float32(1)
    fading, arrival = np.float32(1 / (reach * reach)), np.float32(_ARRIVAL * _ARRIVAL)
    along_x, along_y, along_z, nearness, arrivals = zero, zero, zero, zero, zero
    for charge in range(count):
        squared = _squared_distance(charges, charge, x, y, z)
        fade = max(one - squared * fading, zero)
        strength = charges[3, charge] * fade * fade / (squared * squared * np.sqrt(squared))
        along_x += strength * (x - charges[0, charge])
        along_y += strength * (y - charges[1, charge])
        along_z += strength * (z - charges[2, charge])
        nearness += np.abs(strength) * squared
        # A charge is an area, and so about the square of its depth.
        arrivals += one if squared < -arrival * charges[3, charge] else zero
    if arrivals > 0 or not along_x * heading[0] + along_y * heading[1] + along_z * heading[2] > 0:
        return 0.0
    size = np.sqrt(float(along_x) ** 2 + float(along_y) ** 2 + float(along_z) ** 2)
    heading[0], heading[1], heading[2] = along_x / size, along_y / size, along_z / size
    # Over a plane at a distance h, the sum of charge / r^3 is 2 pi / h. The fading makes ours less, so take half.
    return min(np.pi / float(nearness), reach / 4)


@inlined
def _ahead_of(point: FloatArray, heading: FloatArray, distance: float) -> tuple[np.floating, np.floating, np.floating]:
    x, y, z = point[0] + distance * heading[0], point[1] + distance * heading[1], point[2] + distance * heading[2]
    return np.float32(x), np.float32(y), np.float32(z)


@inlined
def _squared_distance(charges: FloatArray, charge: int, x: np.floating, y: np.floating, z: np.floating) -> np.floating:
    dx, dy, dz = x - charges[0, charge], y - charges[1, charge], z - charges[2, charge]
    return dx * dx + dy * dy + dz * dz
