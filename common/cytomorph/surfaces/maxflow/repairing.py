"""Pass debts up to the roots, and mend the forests where that fills an arc."""

import numpy as np

from cytomorph.compiled import inlined, subkernel, wide
from cytomorph.surfaces.maxflow.forests import (
    ORPHAN,
    ROOT,
    SINK,
    SOURCE,
    Forests,
    is_empty,
    join_frontier,
    leave_forest,
    make_orphan,
    pop,
    push,
    room_to_parent,
)
from cytomorph.surfaces.maxflow.network import Network, arcs_of, room_on, send

# The level of a node that is cut off: too far for anything to hang from it.
_FAR = 1 << 30


@subkernel
def pass_debt_up(network: Network, forests: Forests, node: int) -> None:
    """Move a node's debt towards its root, as far as the arcs have room."""
    side = np.sign(wide(forests.labels[node]))
    while forests.parents[node] >= 0 and side * network.excess[node] < 0:
        arc, room = wide(forests.parents[node]), room_to_parent(network, forests, node, side)
        amount = min(room, -side * network.excess[node])
        send(network, node, arc, -side * amount)
        if amount == room:
            make_orphan(forests, node)
        node += network.arcs[arc].step
    if forests.parents[node] == ROOT and side * network.excess[node] <= 0:
        make_orphan(forests, node)


@subkernel
def adopt_orphans(network: Network, forests: Forests) -> None:
    """Find all that is cut off first, and only then its new levels.

    Raised one at a time, the nodes of a branch with no way back would lift each other up to the frontier, which gets
    further with every edit.
    """
    while not is_empty(forests.orphans):
        cut_off = forests.cut_off[: _adopt_at_same_level(network, forests)]
        for node in cut_off:
            if _attach(network, forests, wide(node), wide(0)) and len(cut_off) > 1:
                push(forests.orphans, wide(node))
        while not is_empty(forests.orphans):
            _offer_to_neighbours(network, forests, pop(forests.orphans))
        for node in cut_off:
            _settle(network, forests, wide(node))


@inlined
def _adopt_at_same_level(network: Network, forests: Forests) -> int:
    """List the orphans that cannot keep their level in `cut_off`, and give their number."""
    n_cut_off = 0
    while not is_empty(forests.orphans):
        node = pop(forests.orphans)
        if not _attach(network, forests, node, abs(forests.labels[node]) - 1):
            _orphan_children(network, forests, node)
            forests.labels[node] = np.sign(wide(forests.labels[node])) * _FAR
            forests.cut_off[n_cut_off] = node
            n_cut_off += 1
        elif network.excess[node] != 0:
            pass_debt_up(network, forests, node)
    return n_cut_off


@inlined
def _attach(network: Network, forests: Forests, node: int, lowest_possible: int) -> bool:
    """Hang a node from its lowest neighbour that has room and lies below both the node and the frontier."""
    side = np.sign(wide(forests.labels[node]))
    start, incoming, end = arcs_of(network, node)
    best_arc, best_level = ORPHAN, min(side * forests.labels[node], forests.frontier_levels[side])
    for arc in range(start, end):
        record = network.arcs[arc]
        if record.first <= node <= record.last:
            level = side * forests.labels[node + record.step]
            if 0 < level < best_level and room_on(network, node, arc, (arc < incoming) == (side == SINK)) > 0:
                best_arc, best_level = arc, level
                if level == lowest_possible:
                    break
    if best_arc != ORPHAN:
        forests.parents[node], forests.labels[node] = best_arc, side * (best_level + 1)
    return best_arc != ORPHAN


@inlined
def _orphan_children(network: Network, forests: Forests, node: int) -> None:
    start, _, end = arcs_of(network, node)
    child_label = forests.labels[node] + np.sign(wide(forests.labels[node]))
    for arc in range(start, end):
        record = network.arcs[arc]
        other = node + record.step
        is_next_level = record.first <= node <= record.last and forests.labels[other] == child_label
        if is_next_level and forests.parents[other] == network.twins[arc]:
            make_orphan(forests, other)


@inlined
def _offer_to_neighbours(network: Network, forests: Forests, node: int) -> None:
    """Become the parent of each neighbour that this brings to a lower level."""
    side = np.sign(wide(forests.labels[node]))
    child_level = side * forests.labels[node] + 1
    if child_level > forests.frontier_levels[side]:
        return
    start, incoming, end = arcs_of(network, node)
    for arc in range(start, end):
        record = network.arcs[arc]
        other = node + record.step
        is_higher = record.first <= node <= record.last and side * forests.labels[other] > child_level
        if is_higher and room_on(network, node, arc, (arc < incoming) == (side == SOURCE)) > 0:
            forests.parents[other], forests.labels[other] = network.twins[arc], side * child_level
            push(forests.orphans, other)


@inlined
def _settle(network: Network, forests: Forests, node: int) -> None:
    side, level = np.sign(wide(forests.labels[node])), abs(forests.labels[node])
    if level == _FAR:
        leave_forest(network, forests, node)
        return
    if level == forests.frontier_levels[side]:
        join_frontier(forests, node, side)
    if network.excess[node] != 0:
        pass_debt_up(network, forests, node)
