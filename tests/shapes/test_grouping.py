import numpy as np
import pytest

from cytomorph.shapes.several import group_by_shape, number_specimens, reading_order
from leaves import OUTLINE


def tray(rng, count, spacing=3.2):
    """Leaves in any pose and of several sizes, so close that they nearly touch."""
    shapes = OUTLINE + 0.04 * (rng.normal(size=(count, 6)) + 1j * rng.normal(size=(count, 6)))
    shapes = np.where(rng.random((count, 1)) < 0.5, shapes, shapes.conj())
    centres = spacing * (np.arange(count) % 5 + 1j * (np.arange(count) // 5))
    return 50 * (
        centres[:, None] + shapes * np.exp(rng.normal(0, 0.1, (count, 1)) + 1j * rng.uniform(0, 7, (count, 1)))
    )


@pytest.mark.parametrize("template", [None, 50 * OUTLINE], ids=["unknown shape", "known shape"])
@pytest.mark.parametrize("count", [2, 7, 25])
@pytest.mark.parametrize("seed", range(4))
def test_shuffled_points_with_gaps_are_sorted_into_their_specimens(seed, count, template):
    rng = np.random.default_rng(seed)
    shapes = tray(rng, count)
    order = rng.permutation(shapes.size)[: shapes.size - count // 3]
    groups = group_by_shape(shapes.ravel()[order], order % 6, 6, template)
    assert (
        sorted(set((order[group.members] // 6).tolist()) == {order[group.members[0]] // 6} for group in groups)
        == [True] * count
    )
    assert sum(len(group.members) for group in groups) == len(order)


def test_rows_that_are_not_straight_are_still_read_from_the_left():
    rng = np.random.default_rng(0)
    assert reading_order(list(tray(rng, 15) + 12j * rng.uniform(-1, 1, (15, 1)))) == list(range(15))


def test_a_specimen_keeps_its_number_when_others_come_and_go():
    shapes = tray(np.random.default_rng(0), 5)
    earlier = dict(enumerate(shapes[[1, 2, 4]], start=1))
    assert number_specimens(list(shapes[[0, 1, 3, 4]] + 2), earlier) == [4, 1, 5, 3]
