"""The surfaces of least total cost, found exactly, and found again quickly when some costs change."""

from collections.abc import Sequence

import numpy as np

from cytomorph.arrays import IntArray
from cytomorph.compiled import kernel, wait_for_helper
from cytomorph.surfaces.graph import Surface, SurfaceGraph, height_limits
from cytomorph.surfaces.maxflow.growing import add_excess, plant_forests, push_maximum_flow
from cytomorph.surfaces.maxflow.network import build_network, load_costs


class SurfaceSearch:
    """A minimum-cut solver for a graph's surfaces, which keeps its flow from one solution to the next.

    Parameters
    ----------
    graph
        Later changes to it have no effect here.
    costs
        For each surface, an (n_columns, n_nodes) array of integers that fit 32 bits.
    """

    def __init__(self, graph: SurfaceGraph, costs: Sequence[IntArray]) -> None:
        self._surfaces, self._n_nodes = tuple(graph.surfaces), graph.n_nodes
        self._costs = np.concatenate(
            [self._oriented(s, cost, s.n_columns) for s, cost in zip(self._surfaces, costs, strict=True)]
        )
        links = graph.links
        wait_for_helper("solving")
        self._lowest, self._highest = height_limits(links, graph.n_columns, graph.n_nodes)
        self._network = build_network(links, self._lowest, self._highest, graph.n_nodes)
        load_costs(self._network, self._costs, self._lowest, self._highest)
        self._forests = plant_forests(self._network)

    def solve(self) -> list[IntArray]:
        """Give each surface's heights. Among equally good answers, the choice does not depend on earlier costs."""
        push_maximum_flow(self._network, self._forests)
        heights = _cut_heights(self._forests.labels.reshape(self._costs.shape), self._lowest, self._highest)
        return [self._n_nodes - 1 - heights[s.columns] if s.reverse else heights[s.columns] for s in self._surfaces]

    def set_costs(self, surface: int, columns: IntArray, costs: IntArray) -> None:
        """Replace the costs of some columns of one surface. Of a column given twice, the first costs count."""
        costs = self._oriented(self._surfaces[surface], costs, len(columns))
        rows, firsts = np.unique(self._surfaces[surface].columns[columns], return_index=True)
        gains = -np.diff(costs[firsts].astype(np.int64) - self._costs[rows], axis=1, prepend=0)
        self._costs[rows] = costs[firsts]
        nodes = np.arange(self._n_nodes)
        is_open = (nodes > self._lowest[rows, None]) & (nodes <= self._highest[rows, None])
        changed = is_open & (gains != 0)
        add_excess(self._network, self._forests, (rows[:, None] * self._n_nodes + nodes)[changed], gains[changed])

    def _oriented(self, surface: Surface, costs: IntArray, n_columns: int) -> IntArray:
        if costs.shape != (n_columns, self._n_nodes):
            raise ValueError(f"costs have shape {costs.shape}, but {(n_columns, self._n_nodes)} is needed")
        narrow = costs.astype(np.int32, order="C", casting="same_kind")
        if not np.array_equal(narrow, costs):
            raise ValueError("costs must fit 32 bits")
        return np.ascontiguousarray(narrow[:, ::-1]) if surface.reverse else narrow


@kernel
def _cut_heights(labels: IntArray, lowest: IntArray, highest: IntArray) -> IntArray:
    """Find each column's highest node on the source side, by bisection."""
    heights = np.empty_like(lowest)
    for column in range(len(labels)):
        low, high = lowest[column], highest[column]
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if labels[column, middle] > 0 else (low, middle - 1)
        heights[column] = low
    return heights
