import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import maxflow_baseline
from cytomorph.surfaces.graph import Contact, InfeasibleError, SurfaceGraph
from cytomorph.surfaces.search import SurfaceSearch
from maxflow_baseline import total_cost


class TwoObjects:
    """A random problem of up to four surfaces, with its rules written out apart from the graph."""

    def __init__(self, rng, n_columns, n_nodes, n_layers, cost_range):
        self.graph, self.rules = SurfaceGraph(n_nodes), []
        outermost = [self.add_object(rng, n_columns, n_layers, reverse) for reverse in rng.permutation([False, True])]
        first, second = rng.integers(n_columns, size=(2, n_columns // 2 + 1))
        contact = Contact(first, second, n_nodes + rng.integers(-1, 2, len(first)))
        least, most = rng.integers(2), rng.choice([None, 3, n_nodes])
        self.graph.face(*outermost, contact, least=least, most=most)
        self.rules.append(
            (lambda h: contact.span - h[outermost[0]][..., first] - h[outermost[1]][..., second], least, most or 999)
        )
        self.costs = list(rng.integers(-cost_range, cost_range, (2 * n_layers, n_columns, n_nodes)))

    def add_object(self, rng, n_columns, n_layers, reverse):
        edges = rng.integers(n_columns, size=(2 * n_columns, 2))
        for _ in range(n_layers):
            limit = rng.integers(rng.integers(2), 4, len(edges))
            outer = self.graph.add_surface(n_columns, edges, limit, reverse=reverse)
            self.rules.append((lambda h, s=outer: h[s][..., edges[:, 0]] - h[s][..., edges[:, 1]], -limit, limit))
        if n_layers == 2:
            least = rng.integers(2)
            most = least + rng.integers(4, size=n_columns)
            self.graph.stack(outer - 1, outer, least=least, most=most)
            self.rules.append((lambda h: h[outer] - h[outer - 1], least, most))
        return outer

    def allows(self, heights):
        return np.all(
            [((low <= f(heights)) & (f(heights) <= high)).all(axis=-1) for f, low, high in self.rules], axis=0
        )

    def edit(self, rng, search):
        surface = rng.integers(len(self.costs))
        n_columns, n_nodes = self.costs[surface].shape
        columns = rng.permutation(n_columns)[: rng.integers(6)]
        costs = rng.integers(100, size=(len(columns), n_nodes))
        if rng.random() < 0.5:
            costs = 10_000 * (np.arange(n_nodes) != rng.integers(n_nodes, size=(len(columns), 1)))
        self.costs[surface][columns] = costs
        search.set_costs(surface, columns, costs)


@pytest.mark.parametrize(("n_columns", "n_layers"), [(1, 2), (3, 1), (2, 2)])
def test_tiny_graphs_agree_with_brute_force(n_columns, n_layers):
    every = np.array(list(itertools.product(range(4), repeat=2 * n_layers * n_columns)))
    every = every.reshape(len(every), -1, n_columns).swapaxes(0, 1)
    for seed in range(25):
        problem = TwoObjects(np.random.default_rng(seed), n_columns, 4, n_layers, 20)
        allowed = every[:, problem.allows(every)]
        if allowed.size == 0:
            with pytest.raises(InfeasibleError):
                SurfaceSearch(problem.graph, problem.costs)
            continue
        totals = sum(c[np.arange(n_columns), h].sum(axis=1) for c, h in zip(problem.costs, allowed, strict=True))
        heights = SurfaceSearch(problem.graph, problem.costs).solve()
        assert problem.allows(heights)
        assert total_cost(problem.costs, heights) == totals.min()


@pytest.mark.parametrize("seed", range(16))
def test_optimum_is_that_of_pymaxflow_cold_and_after_edits(seed):
    rng = np.random.default_rng(seed)
    problem = TwoObjects(rng, rng.integers(5, 60), rng.integers(6, 25), 2, rng.choice([2, 50, 5000]))
    search = SurfaceSearch(problem.graph, problem.costs)
    for turn in range(8):
        heights = search.solve()
        network = maxflow_baseline.build(problem.graph, problem.costs, pre_cancelled=turn % 2 == 1)
        assert problem.allows(heights)
        assert total_cost(problem.costs, heights) == total_cost(
            problem.costs, maxflow_baseline.solve(problem.graph, *network)
        )
        assert_array_equal(heights, SurfaceSearch(problem.graph, problem.costs).solve())
        for _ in range(rng.integers(1, 4)):
            problem.edit(rng, search)


def chain(n_columns, n_nodes):
    graph = SurfaceGraph(n_nodes)
    graph.add_surface(n_columns, np.column_stack([np.arange(n_columns - 1), np.arange(1, n_columns)]), 1)
    return graph


def test_costs_may_change_before_the_first_solve():
    search = SurfaceSearch(chain(5, 9), [np.tile(np.arange(9), (5, 1))])
    search.set_costs(0, np.array([2]), 1000 * (np.arange(9) != 6)[None])
    assert_array_equal(search.solve(), [[4, 5, 6, 5, 4]])


def test_the_widest_costs_do_not_overflow():
    costs = np.full((40, 3), 2**31 - 1)
    costs[:21, 0] = costs[21:, 2] = -(2**31)
    graph = SurfaceGraph(3)
    graph.add_surface(40, np.column_stack([np.arange(39), np.arange(1, 40)]), 0)
    assert_array_equal(SurfaceSearch(graph, [costs]).solve(), np.zeros((1, 40)))


def test_contradictory_distances_are_refused():
    graph = chain(3, 5)
    graph.stack(0, graph.add_surface(3, np.empty((0, 2), int), 1), least=5, most=9)
    with pytest.raises(InfeasibleError, match="5 nodes"):
        SurfaceSearch(graph, np.zeros((2, 3, 5), int))


@pytest.mark.parametrize("costs", [np.zeros((3, 4), int), np.full((3, 5), 2**40), np.zeros((3, 5))])
def test_costs_of_the_wrong_shape_size_or_type_are_refused(costs):
    with pytest.raises((ValueError, TypeError)):
        SurfaceSearch(chain(3, 5), [costs])
