import numpy as np
import pytest
from numpy.testing import assert_allclose

from cytomorph.landmarks.cascade.ridge import corrections, fit_corrections, fit_ridge, pool

PLACES = np.arange(64) - 32


def spots(centres):
    distances = np.abs(PLACES + 1j * PLACES[:, None] - centres[:, None, None])
    return (255 * np.exp(-((distances / 6) ** 2))).astype(np.uint8)[:, None]


@pytest.mark.parametrize("seed", range(5))
def test_a_cell_of_a_ramp_holds_the_value_at_its_centre(seed):
    centre = complex(*np.random.default_rng(seed).uniform(-5, 5, 2))
    ramp = (128 + PLACES + 2 * PLACES[:, None]).astype(np.uint8)[None, None]
    [[cells]] = pool(ramp, np.zeros(1, int), np.array([centre]), np.arange(-16, 17, 8, dtype=np.float32))
    middles = np.array([-8, 0, 8])
    assert_allclose(cells, 128 + centre.real + middles + 2 * (centre.imag + middles[:, None]), atol=0.01)


def test_a_correction_leads_from_a_peak_that_missed_to_the_landmark():
    rng = np.random.default_rng(0)
    targets, misses = rng.uniform(-2, 2, (2, 100)) + 1j * rng.uniform(-2, 2, (2, 100))
    weights = fit_corrections(spots(targets), targets, np.arange(100) % 4, rng)[0]
    assert np.abs(corrections(spots(targets), targets + misses, weights) + misses).mean() < 0.2 * np.abs(misses).mean()


def test_the_slopes_of_a_fold_do_not_depend_on_its_own_targets():
    rng = np.random.default_rng(0)
    cells, targets, folds = rng.random((40, 2, 3, 3), np.float32), rng.normal(size=(40, 1)), np.arange(40) % 4
    shuffled = targets.copy()
    shuffled[folds == 2] = shuffled[folds == 2][::-1]
    first, second = (fit_ridge(cells, 1.0, given, folds) for given in (targets, shuffled))
    assert [np.allclose(*pair, atol=1e-5) for pair in zip(first, second, strict=True)] == [0, 0, 0, 1, 0]
