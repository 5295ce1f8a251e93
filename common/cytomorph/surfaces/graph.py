"""The constraints that tie surfaces together (Li et al. 2006; Yin et al. 2010).

A surface picks one node, its height, on each of its columns. Smoothness, the distance between two surfaces of one
object and the gap between two objects are all bounds on a difference of two heights, provided that one of two facing
objects counts its nodes in reverse.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.compiled import kernel
from cytomorph.errors import CytomorphError
from cytomorph.surfaces.columns import Columns

# Two columns share a path if they run within about 35 degrees of head-on.
_LEAST_OPPOSITION = 0.82


@dataclass(frozen=True)
class Contact:
    """Pairs of columns on one path. Between heights a on `first` and b on `second` lie span - a - b nodes."""

    first: IntArray
    second: IntArray
    span: IntArray


def pair_columns(first: Columns, second: Columns, max_gap: float) -> Contact:
    """Give a partner to each column of either object that meets the other's mesh within `max_gap` millimetres.

    The objects' meshes need not be equally fine, so a column may be in several pairs.
    """
    if first.spacing != second.spacing:
        raise ValueError(f"facing columns need one node spacing, not {first.spacing} and {second.spacing}")
    pairs = np.concatenate([_partners(first, second, max_gap), _partners(second, first, max_gap)[:, [1, 0, 2]]])
    _, distinct = np.unique(pairs[:, :2], axis=0, return_index=True)
    return Contact(*pairs[distinct].T)


def _partners(own: Columns, other: Columns, max_gap: float) -> IntArray:
    """Give rows of own column, other column and span. Partners are the columns that pass closest, halfway across."""
    own_mesh, other_mesh = own.points[:, own.base], other.points[:, other.base]
    other_tree = KDTree(other_mesh)
    gaps, _ = other_tree.query(own_mesh, distance_upper_bound=max_gap)
    other_gaps, _ = KDTree(own_mesh).query(other_mesh, distance_upper_bound=max_gap)
    columns, nodes, middles, headings = _halfway(own, gaps)
    other_columns, other_nodes, other_middles, other_headings = _halfway(other, other_gaps)
    if not (len(columns) and len(other_columns)):
        return np.empty((0, 3), np.int64)
    distances, nearest = KDTree(other_middles).query(middles)
    edge_length = np.median(other_tree.query(other_mesh[other_columns], k=[4])[0])
    opposed = -np.sum(headings * other_headings[nearest], axis=1) > _LEAST_OPPOSITION
    between = np.sum((other_middles[nearest] - middles) * (headings - other_headings[nearest]), axis=1) / 2
    spans = nodes + other_nodes[nearest] + np.rint(between / own.spacing).astype(np.int64)
    return np.column_stack([columns, other_columns[nearest], spans])[opposed & (distances <= edge_length)]


def _halfway(columns: Columns, gaps: FloatArray) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
    """Give the columns that reach the middle of their gap, and the node, the point and the direction there."""
    nodes = np.maximum(columns.base + np.rint(gaps / 2 / columns.spacing), 1)
    reaching = np.flatnonzero(nodes < columns.points.shape[1])
    nodes = nodes[reaching].astype(np.int64)
    points = columns.points[reaching, nodes]
    return reaching, nodes, points, (points - columns.points[reaching, nodes - 1]) / columns.spacing


class InfeasibleError(CytomorphError):
    """No set of surfaces meets all the constraints."""


class Links(NamedTuple):
    """Constraints between pairs of columns.

    Each link demands height[tail] - height[head] <= slack, with the columns of all surfaces numbered together.
    """

    tails: IntArray
    heads: IntArray
    slacks: IntArray


@dataclass(frozen=True)
class Surface:
    """One surface's run of columns in a graph."""

    start: int
    n_columns: int
    reverse: bool

    @property
    def columns(self) -> IntArray:
        """The numbers of its columns in the graph."""
        return np.arange(self.start, self.start + self.n_columns)


class SurfaceGraph:
    """Surfaces on columns of `n_nodes` nodes. Heights and distances are in nodes, counted from the inside outward."""

    def __init__(self, n_nodes: int) -> None:
        self.n_nodes = n_nodes
        self.surfaces: list[Surface] = []
        self._links: list[IntArray] = []

    @property
    def n_columns(self) -> int:
        """The number of columns of all surfaces together."""
        return sum(surface.n_columns for surface in self.surfaces)

    @property
    def links(self) -> Links:
        """All the constraints added so far."""
        return Links(*np.concatenate(self._links, axis=1))

    def add_surface(self, n_columns: int, edges: IntArray, smoothness: int | IntArray, *, reverse: bool = False) -> int:
        """Add a surface whose height changes by at most `smoothness` along each edge, and return its number.

        Of two objects that face each other, one must have `reverse` set on all its surfaces.
        """
        surface = Surface(self.n_columns, n_columns, reverse)
        self._bound(surface.columns[edges[:, 0]], surface.columns[edges[:, 1]], -smoothness, smoothness)
        self.surfaces.append(surface)
        return len(self.surfaces) - 1

    def stack(self, inner: int, outer: int, *, least: int | IntArray = 0, most: int | IntArray) -> None:
        """Keep `outer` from `least` to `most` nodes outside `inner`, which lies on the same columns."""
        lower, upper = self.surfaces[inner], self.surfaces[outer]
        if (lower.n_columns, lower.reverse) != (upper.n_columns, upper.reverse):
            raise ValueError("stacked surfaces must share their columns and their direction")
        if lower.reverse:
            lower, upper = upper, lower
        self._bound(upper.columns, lower.columns, least, most)

    def face(
        self, first: int, second: int, contact: Contact, *, least: int | IntArray = 0, most: int | IntArray | None
    ) -> None:
        """Keep the gap between the surfaces of two objects from `least` to `most` nodes, where they face each other."""
        one, other = self.surfaces[first], self.surfaces[second]
        if one.reverse == other.reverse:
            raise ValueError("exactly one of two facing surfaces must be reversed")
        forward, backward = one.columns[contact.first], other.columns[contact.second]
        if one.reverse:
            forward, backward = backward, forward
        shift = self.n_nodes - 1 - contact.span.astype(np.int64)
        self._bound(backward, forward, least + shift, self.n_nodes if most is None else most + shift)

    def _bound(self, upper: IntArray, lower: IntArray, least: int | IntArray, most: int | IntArray) -> None:
        for tails, heads, slacks in ((upper, lower, most), (lower, upper, -least)):
            links = np.array(np.broadcast_arrays(tails, heads, slacks), dtype=np.int64)
            can_bind = links[2] < np.where(links[0] == links[1], 0, self.n_nodes - 1)
            self._links.append(links[:, can_bind])


def height_limits(links: Links, n_columns: int, n_nodes: int) -> tuple[IntArray, IntArray]:
    """Give the lowest and the highest height that the links leave to each column."""
    lowest, highest = np.zeros(n_columns, np.int64), np.full(n_columns, n_nodes - 1, np.int64)
    while _tighten(links, lowest, highest):
        if (lowest > highest).any():
            raise InfeasibleError(
                f"No surfaces on columns of {n_nodes} nodes can keep the distances asked for. "
                "Allow a wider range of distances, or use longer columns."
            )
    return lowest, highest


@kernel
def _tighten(links: Links, lowest: IntArray, highest: IntArray) -> bool:
    changed = False
    for link in range(len(links.tails)):
        tail, head, slack = links.tails[link], links.heads[link], links.slacks[link]
        if highest[tail] > highest[head] + slack:
            highest[tail] = highest[head] + slack
            changed = True
        if lowest[head] < lowest[tail] - slack:
            lowest[head] = lowest[tail] - slack
            changed = True
    return changed
