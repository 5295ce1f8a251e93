"""Columns of nodes along electric lines of force (Yin et al. 2010).

Each vertex carries a charge in proportion to its area, and a column follows the field from its vertex inward and
outward. Lines of one field do not cross, so no choice of nodes folds the surface through itself. The field falls off
as 1/r^4, which keeps it local. The charges sit one edge length behind the surface, from where they act as a smooth
sheet and not as points.
"""

from dataclasses import dataclass

import numpy as np

from cytomorph.arrays import Array, FloatArray
from cytomorph.compiled import inlined, kernel
from cytomorph.parallel import map_in_threads
from cytomorph.surfaces.mesh import Mesh

_COLUMNS_PER_TASK = 1024
_DEPTH_SMOOTHING = 8
# A step along a line, as a share of the distance to the charges, over which the field changes.
_STEP = 0.4
# How near a line may come to an opposite charge, as a multiple of its depth.
_ARRIVAL = 1.5


@dataclass(frozen=True)
class Columns:
    """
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
    lines = np.empty((len(starts), n_steps + 1, 3), np.float32)
    lines[:, 0] = starts
    headings = np.ascontiguousarray(headings, float)

    def trace_some(first: int) -> None:
        some = slice(first, first + _COLUMNS_PER_TASK)
        _follow_field(lines[some], headings[some], charges, float(spacing), depth)

    list(map_in_threads(trace_some, range(0, len(starts), _COLUMNS_PER_TASK), n_jobs))
    return lines


@kernel
def _follow_field(lines: FloatArray, headings: FloatArray, charges: FloatArray, spacing: float, depth: float) -> None:
    """Continue each line from its first point, by the midpoint rule."""
    length = (lines.shape[1] - 1) * spacing
    reach = length + 4 * np.sqrt(np.abs(charges[3]).max())
    near = np.empty_like(charges)
    for column in range(len(lines)):
        line, heading, next_turn = lines[column], headings[column].copy(), 0
        n_near = _gather(charges, line[0], reach + length, near)
        for node in range(len(line) - 1):
            if node == next_turn:
                room = _steer(near, n_near, line[node], 0.0, heading, reach)
                nodes_ahead = max(int(_STEP * max(room, depth) / spacing), 1)
                if room > 0 and _steer(near, n_near, line[node], nodes_ahead * spacing / 2, heading, reach) > 0:
                    next_turn += nodes_ahead
            for axis in range(3):
                line[node + 1, axis] = line[node, axis] + spacing * heading[axis]


@kernel
def _gather(charges: FloatArray, centre: FloatArray, radius: float, near: FloatArray) -> int:
    x, y, z, limit = centre[0], centre[1], centre[2], np.float32(radius**2)
    is_near = np.empty(charges.shape[1], np.bool_)
    for charge in range(len(is_near)):
        is_near[charge] = _squared_distance(charges, charge, x, y, z) < limit
    chosen = np.flatnonzero(is_near)
    for row in range(4):
        for turn in range(len(chosen)):
            near[row, turn] = charges[row, np.uint64(chosen[turn])]
    return len(chosen)


@kernel
def _steer(
    charges: FloatArray, count: int, point: FloatArray, ahead: float, heading: FloatArray, reach: float
) -> float:
    """Turn `heading` along the field a little ahead of a point. Give the distance to the charges, or 0 at the end."""
    x = np.float32(point[0] + ahead * heading[0])
    y = np.float32(point[1] + ahead * heading[1])
    z = np.float32(point[2] + ahead * heading[2])
    zero, one = np.float32(0), np.float32(1)
    fading, arrival = np.float32(reach**-2), np.float32(_ARRIVAL**2)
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
def _squared_distance(charges: FloatArray, charge: int, x: np.floating, y: np.floating, z: np.floating) -> np.floating:
    dx, dy, dz = x - charges[0, charge], y - charges[1, charge], z - charges[2, charge]
    return dx * dx + dy * dy + dz * dz
