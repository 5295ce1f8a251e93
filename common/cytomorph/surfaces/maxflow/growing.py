"""Grow the forests, and send flow across where they meet."""

import numpy as np

from cytomorph.arrays import IntArray
from cytomorph.compiled import inlined, subkernel, uncounted_kernel, wide
from cytomorph.surfaces.maxflow.forests import ROOT, SINK, SOURCE, Forests, join_frontier, leave_forest, room_to_parent
from cytomorph.surfaces.maxflow.network import UNLIMITED, Network, arcs_of, room_on, send
from cytomorph.surfaces.maxflow.repairing import adopt_orphans, pass_debt_up


def plant_forests(network: Network) -> Forests:
    """Make a root of every node with an excess or a deficit."""
    forests = Forests.empty(len(network.excess))
    for side, queue in ((SOURCE, forests.source_frontier), (SINK, forests.sink_frontier)):
        roots = np.flatnonzero(network.excess > 0 if side == SOURCE else network.excess < 0)
        forests.labels[roots], forests.parents[roots] = side, ROOT
        queue.nodes[: len(roots)], queue.holds[roots], queue.ends[1] = roots, True, len(roots)
    return forests


def push_maximum_flow(network: Network, forests: Forests) -> None:
    """Grow both forests until no more flow can pass between them.

    Afterwards the source's forest is the smallest source side of any minimum cut.
    """
    frontiers = {SOURCE: forests.source_frontier, SINK: forests.sink_frontier}
    while sizes := {side: queue.ends[1] for side, queue in frontiers.items() if queue.ends[1]}:
        side = min(sizes, key=sizes.__getitem__)
        queue = frontiers[side]
        # In this order, neighbours in memory are scanned together.
        nodes = np.sort(queue.nodes[: sizes[side]])
        queue.holds[nodes], queue.ends[1] = False, 0
        forests.frontier_levels[side] += 1
        _grow(network, forests, nodes, side)


@uncounted_kernel
def add_excess(network: Network, forests: Forests, nodes: IntArray, amounts: IntArray) -> None:
    """Change the nodes' excess by the amounts, and mend the forests."""
    for turn in range(len(nodes)):
        node = nodes[turn]
        network.excess[node] += amounts[turn]
        if forests.labels[node] == 0:
            leave_forest(network, forests, node)
        elif np.sign(wide(forests.labels[node])) == np.sign(network.excess[node]):
            forests.parents[node] = ROOT
    for node in nodes:
        if forests.labels[node] != 0:
            pass_debt_up(network, forests, node)
    adopt_orphans(network, forests)


@uncounted_kernel
def _grow(network: Network, forests: Forests, frontier: IntArray, side: int) -> None:
    labels = forests.labels
    label = side * (forests.frontier_levels[side] - 1)
    for turn in range(len(frontier)):
        node = wide(frontier[turn])
        arc, incoming, end = arcs_of(network, node)
        while arc < end and labels[node] == label:
            record = network.arcs[arc]
            other = node + record.step
            if record.first <= node <= record.last and side * labels[other] <= 0:
                room = room_on(network, node, arc, (arc < incoming) == (side == SOURCE))
                if room > 0 and labels[other] != 0:
                    _cross(network, forests, node, arc, room, side)
                    continue
                if room > 0:
                    forests.parents[other] = network.twins[arc]
                    join_frontier(forests, other, side)
            arc += 1


@subkernel
def _cross(network: Network, forests: Forests, node: int, arc: int, room: int, side: int) -> None:
    """Send flow over an arc that joins the two forests."""
    other = node + network.arcs[arc].step
    amount = min(room, _supply(network, forests, node, side), _supply(network, forests, other, -side))
    send(network, node, arc, side * amount)
    pass_debt_up(network, forests, node)
    pass_debt_up(network, forests, other)
    adopt_orphans(network, forests)


@inlined
def _supply(network: Network, forests: Forests, node: int, side: int) -> int:
    """Give the most that a node can draw from its root."""
    amount = UNLIMITED
    while forests.parents[node] != ROOT:
        amount = min(amount, room_to_parent(network, forests, node, side))
        node += network.arcs[forests.parents[node]].step
    return min(amount, side * network.excess[node])
