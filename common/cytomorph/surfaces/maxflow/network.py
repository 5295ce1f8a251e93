"""The flow network of a surface graph, without a stored list of arcs.

Node k of a column lies on the source side of the cut when the column's height is at least k. A link stands for one arc
of unlimited capacity from each node of its tail column to the node `slack` lower on its head column, so one record
describes them all. Each column is also linked to itself, one node down. Flow can be sent back along any arc, so a flow
on that link is the same as a capacity upward: that is where the costs go.
"""

from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, IntArray, mostly_zeros
from cytomorph.compiled import inlined, kernel, wide
from cytomorph.surfaces.graph import Links

UNLIMITED = 1 << 62

# One link as seen from one of its columns. It joins each node from `first` to `last` with node + `step`, and their flow
# is at node + `flow`.
ARC = np.dtype((np.record, [("first", np.int32), ("last", np.int32), ("step", np.int32), ("flow", np.int32)]))


class Network(NamedTuple):
    """The arcs between columns, with the flow on them and each node's excess.

    Attributes
    ----------
    arcs, arc_starts
        Column c has its outgoing arcs from arc_starts[2c] and its incoming arcs from arc_starts[2c + 1].
    twins
        The same arc as seen from its other end.
    flows
        By link, then by the tail's node. The columns' links to themselves come first.
    excess
        By node: what the source still offers it or, if negative, what the sink still takes.
    """

    n_nodes: int
    arcs: Array
    arc_starts: IntArray
    twins: IntArray
    flows: IntArray
    excess: IntArray


def build_network(links: Links, lowest: IntArray, highest: IntArray, n_nodes: int) -> Network:
    """Lay out the arcs between the nodes whose side the limits leave open, with no costs yet."""
    columns = np.arange(len(lowest))
    tails, heads = np.concatenate([columns, links.tails]), np.concatenate([columns, links.heads])
    slacks = np.concatenate([np.ones_like(columns), links.slacks])
    if len(tails) * n_nodes > np.iinfo(np.int32).max:
        raise ValueError(f"{len(tails)} links of {n_nodes} nodes each are too many for one graph")
    arcs, arc_starts, twins = _lay_out_arcs(Links(tails, heads, slacks), lowest, highest, n_nodes)
    flows, excess = mostly_zeros((len(tails) * n_nodes,), np.int64), np.zeros(len(columns) * n_nodes, np.int64)
    return Network(n_nodes, arcs, arc_starts, twins, flows, excess)


@kernel
def _lay_out_arcs(links: Links, lowest: IntArray, highest: IntArray, n_nodes: int) -> tuple[Array, IntArray, IntArray]:
    starts = np.zeros(2 * len(lowest) + 1, np.int32)
    for link in range(len(links.tails)):
        starts[2 * links.tails[link] + 1] += 1
        starts[2 * links.heads[link] + 2] += 1
    for group in range(1, len(starts)):
        starts[group] += starts[group - 1]
    arcs, twins, free = np.empty(starts[-1], ARC), np.empty(starts[-1], np.int32), starts.copy()
    for link in range(len(links.tails)):
        tail, head, slack = links.tails[link], links.heads[link], links.slacks[link]
        out, back = free[2 * tail], free[2 * head + 1]
        free[2 * tail] += 1
        free[2 * head + 1] += 1
        twins[out], twins[back] = back, out
        first = tail * n_nodes + max(lowest[tail], lowest[head] + slack) + 1
        last = tail * n_nodes + highest[tail]
        step, flow = (head - tail) * n_nodes - slack, (link - tail) * n_nodes
        arcs[out].first, arcs[out].last, arcs[out].step, arcs[out].flow = first, last, step, flow
        arcs[back].first, arcs[back].last = first + step, last + step
        arcs[back].step, arcs[back].flow = -step, flow - step
    return arcs, starts, twins


@kernel
def load_costs(network: Network, costs: IntArray, lowest: IntArray, highest: IntArray) -> None:
    """Put the costs on an empty network, with all flow that stays inside one column pushed in advance.

    The running minimum from each end of a column to its best node is what the terminals see. The rest of each cost is
    a capacity upward.
    """
    for column in range(len(costs)):
        cost, low, high = costs[column], lowest[column], highest[column]
        start = column * network.n_nodes
        best = low
        for node in range(low, high + 1):
            best = node if cost[node] < cost[best] else best
        envelope = cost[low]
        for node in range(low + 1, best + 1):
            network.excess[start + node] = max(envelope - cost[node], 0)
            envelope = min(envelope, cost[node])
            if node < best:
                network.flows[start + node + 1] = cost[node] - envelope
        envelope = cost[high]
        for node in range(high - 1, best - 1, -1):
            network.excess[start + node + 1] = min(cost[node] - envelope, 0)
            envelope = min(envelope, cost[node])
            network.flows[start + node + 1] = cost[node] - envelope


@inlined
def arcs_of(network: Network, node: int) -> tuple[int, int, int]:
    """Give the node's first arc, its first incoming arc, and the end of its arcs."""
    group = 2 * (np.uint32(node) // np.uint32(network.n_nodes))
    starts = network.arc_starts
    return wide(starts[group]), wide(starts[group + 1]), wide(starts[group + 2])


@inlined
def room_on(network: Network, node: int, arc: int, is_along_arc: bool) -> int:
    """Give an arc's residual capacity: unlimited along it, and its flow against it."""
    return UNLIMITED if is_along_arc else network.flows[node + network.arcs[arc].flow]


@inlined
def send(network: Network, node: int, arc: int, amount: int) -> None:
    """Move excess from a node to the other end of one of its arcs."""
    record = network.arcs[arc]
    network.flows[node + record.flow] += amount if arc < arcs_of(network, node)[1] else -amount
    network.excess[node] -= amount
    network.excess[node + record.step] += amount
