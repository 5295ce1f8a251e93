from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.landmarks.published.dmbl import DistanceField
from cytomorph.landmarks.published.lc import ShapeSpace
from cytomorph.landmarks.published.training import grid
from cytomorph.shapes.pose import Pose, as_complex
from cytomorph.shapes.procrustes import align_shapes
from leaves import OUTLINE


def scatter(rng, *shape):
    return as_complex(rng.normal(size=(*shape, 2)))


@pytest.mark.parametrize("seed", range(5))
def test_the_field_finds_the_cheapest_choice_when_it_has_no_loops(seed):
    rng = np.random.default_rng(seed)
    field = DistanceField(np.array([[0, 1], [1, 2], [1, 3], [3, 4]]), rng.uniform(1, 3, 4), rng.uniform(0.2, 1, 4))
    candidates, costs = 2 * scatter(rng, 5, 4), rng.random((5, 4))
    edge_costs = field.edge_costs(candidates)

    def total(choice):
        pairs = np.array(choice)[field.edges]
        return costs[range(5), choice].sum() + edge_costs[range(4), pairs[:, 0], pairs[:, 1]].sum()

    assert_array_equal(field.choose(candidates, costs), min(product(range(4), repeat=5), key=total))


def test_the_field_overrules_a_stronger_candidate_in_the_wrong_place():
    shapes = 50 * OUTLINE + scatter(np.random.default_rng(0), 20, 6)
    shapes[::2, 0] = shapes[1::2, 1] = np.nan
    field = DistanceField.fit(shapes, 50, n_neighbours=3)
    candidates = 50 * np.column_stack([np.roll(OUTLINE, 2), OUTLINE]) * 1j
    costs = np.tile([3.0, 0.0], (6, 1))
    costs[4] = 0, 3
    assert [0, 1] not in field.edges.tolist()
    assert field.choose(candidates, costs).tolist() == [1] * 6


def bending_shapes():
    rng, bend = np.random.default_rng(0), 1j * (OUTLINE.real**2 - 0.7)
    mean, _, aligned = align_shapes(OUTLINE + rng.normal(0, 0.1, (40, 1)) * bend + 0.002 * scatter(rng, 40, 6))
    return ShapeSpace.fit(mean, aligned, 0.95), bend


def test_the_shape_model_keeps_plausible_shapes_and_limits_others():
    (space, bend), pose = bending_shapes(), Pose(30 * np.exp(0.2j), 40 + 40j)
    usual, extreme = pose.apply(OUTLINE + 0.1 * bend), pose.apply(OUTLINE + 0.8 * bend)
    assert len(space.modes) == 1
    assert_allclose(space.nearest(usual, pose)[0], usual, atol=0.3)
    assert np.abs(space.nearest(extreme, pose)[0] - extreme).max() > 5


def test_the_shape_model_passes_over_a_higher_peak_that_does_not_fit():
    (space, _), pose = bending_shapes(), Pose(30 + 0j, 50 + 40j)
    truth, places = np.rint(pose.apply(OUTLINE)), np.tile(grid(100, 80), (6, 1))
    votes = np.exp(-(np.abs(places - truth[:, None]) ** 2) / 8)
    votes[2] += 3 * np.exp(-(np.abs(places[2] - truth[2] - 9) ** 2) / 2)
    assert_array_equal(space.match(votes, places, truth + 3 - 2j, pose, (12, 2))[0], truth)
