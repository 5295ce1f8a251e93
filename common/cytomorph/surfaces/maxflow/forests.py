"""The state of the search. A side is +1 for the source's forest and -1 for the sink's."""

from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import BoolArray, IntArray
from cytomorph.compiled import inlined, wide
from cytomorph.surfaces.maxflow.network import Network, arcs_of, room_on

SOURCE, SINK = 1, -1
ROOT, ORPHAN = -1, -2


class Queue(NamedTuple):
    """A ring that holds no node twice. `ends` are the positions of its first node and past its last."""

    nodes: IntArray
    ends: IntArray
    holds: BoolArray

    @classmethod
    def empty(cls, n_nodes: int) -> Self:
        """Make an empty queue with room for every node."""
        return cls(np.empty(n_nodes + 1, np.int32), np.zeros(2, np.int64), np.zeros(n_nodes, bool))


class Forests(NamedTuple):
    """The two search forests, which grow from the source and from the sink.

    Attributes
    ----------
    labels
        By node: its level times its side, or 0 outside both forests. A child is one level beyond its parent.
    parents
        By node: its arc to its parent, or ROOT or ORPHAN.
    frontier_levels
        Indexed by side: the level of the nodes that have yet to be scanned.
    source_frontier, sink_frontier
        Those nodes, and some that have left that level since.
    cut_off
        Room for a list of orphans that found no parent at their own level.
    """

    labels: IntArray
    parents: IntArray
    frontier_levels: IntArray
    source_frontier: Queue
    sink_frontier: Queue
    orphans: Queue
    cut_off: IntArray

    @classmethod
    def empty(cls, n_nodes: int) -> Self:
        """Start with every node outside both forests."""
        labels, parents, cut_off = (np.zeros(n_nodes, np.int32) for _ in range(3))
        source, sink, orphans = (Queue.empty(n_nodes) for _ in range(3))
        return cls(labels, parents, np.ones(3, np.int64), source, sink, orphans, cut_off)


@inlined
def push(queue: Queue, node: int) -> None:
    """Add a node to the queue, unless it is in it."""
    if not queue.holds[node]:
        queue.holds[node] = True
        queue.nodes[queue.ends[1]] = node
        queue.ends[1] = queue.ends[1] + 1 if queue.ends[1] + 1 < len(queue.nodes) else 0


@inlined
def is_empty(queue: Queue) -> bool:
    """Tell whether the queue holds no node."""
    return queue.ends[0] == queue.ends[1]


@inlined
def pop(queue: Queue) -> int:
    """Take the first node from the queue."""
    node = wide(queue.nodes[queue.ends[0]])
    queue.holds[node] = False
    queue.ends[0] = queue.ends[0] + 1 if queue.ends[0] + 1 < len(queue.nodes) else 0
    if is_empty(queue):
        # Starting again from the front keeps the ring in the processor's cache.
        queue.ends[0] = queue.ends[1] = 0
    return node


@inlined
def join_frontier(forests: Forests, node: int, side: int) -> None:
    """Put a node on the outermost level of one forest."""
    forests.labels[node] = side * forests.frontier_levels[side]
    if side == SOURCE:
        push(forests.source_frontier, node)
    else:
        push(forests.sink_frontier, node)


@inlined
def leave_forest(network: Network, forests: Forests, node: int) -> None:
    """Take a node out of its forest. A debt that one forest cannot pay makes the node a root of the other."""
    forests.labels[node] = 0
    if network.excess[node] != 0:
        forests.parents[node] = ROOT
        join_frontier(forests, node, np.sign(network.excess[node]))


@inlined
def make_orphan(forests: Forests, node: int) -> None:
    """Cut a node from its parent, and queue it for adoption."""
    forests.parents[node] = ORPHAN
    push(forests.orphans, node)


@inlined
def room_to_parent(network: Network, forests: Forests, node: int, side: int) -> int:
    """Give the residual capacity of the arc between a node and its parent."""
    arc = wide(forests.parents[node])
    return room_on(network, node, arc, (arc < arcs_of(network, node)[1]) == (side == SINK))
