import numpy as np
import pytest

from cytomorph.shapes.curves import find_curves, semilandmark_names
from cytomorph.shapes.validation import Anova, validate


def digitisations(seed=0, n=24, bias=0.5):
    """Simulate three groups of specimens in any pose, as a model and as a person digitised them."""
    rng, k, groups = np.random.default_rng(seed), 7, np.arange(n) % 3

    def noise(*shape):
        return rng.normal(size=shape) + 1j * rng.normal(size=shape)

    true = 100 * noise(k) + 3.5 * noise(3, k)[groups] + 4 * noise(n, k)
    pose = np.exp(0.2 * rng.normal(size=(n, 1)) + 1j * rng.uniform(0, 6, (n, 1)))
    return (true + 1.5 * noise(n, k) + bias * noise(k)) * pose * 1.01, (true + noise(n, k)) * pose, groups.tolist()


def test_every_figure_is_that_of_r():
    """R's come from procGPA in shapes 1.2.7, adonis2 in vegan 2.6-4, lda in MASS 7.3-58, anova, t.test and prcomp."""
    predicted, manual, groups = digitisations()
    result = validate(predicted, manual, groups=groups)
    assert [effect.degrees for effect in result.anova] == [23, 1, 23]
    assert [effect.sum_of_squares for effect in result.anova] == pytest.approx([0.112321, 0.000363, 0.004489], abs=1e-6)
    assert (result.anova.repeatability, result.mean_distance) == pytest.approx((0.9205004, 0.005499994), rel=1e-5)
    assert result.p_value == pytest.approx(0.0495, abs=0.007)
    assert (result.size.repeatability, *result.size.interval) == pytest.approx((0.998962, 1.005807, 1.010616))
    assert [one.share for one in result.components] == pytest.approx([0.21545, 0.18231, 0.15048], abs=1e-5)
    assert [one.correlation for one in result.components] == pytest.approx([0.950991, 0.974706, 0.944476], abs=1e-5)
    for own, (r_squared, correct) in zip(result.groups[-2:], [(0.1936514, 14), (0.2242232, 15)], strict=True):
        assert (own.r_squared, 24 * own.correct) == pytest.approx((r_squared, correct), rel=1e-5)
        assert own.p_value < 0.002


def test_an_operators_bias_counts_against_repeatability():
    sizes = np.arange(10.0)[:, None]
    assert Anova.of(np.array([sizes, sizes])).repeatability == 1
    assert Anova.of(np.array([sizes, sizes + 3])).repeatability < 0.7


def test_an_unbiased_model_is_seldom_called_biased():
    p_values = np.array([validate(*digitisations(seed, 12, bias=0)[:2]).p_value for seed in range(60)])
    assert (p_values < 0.05).sum() <= 7
    assert validate(*digitisations(bias=2)[:2]).p_value < 0.001


def test_left_wings_among_right_ones_change_nothing():
    predicted, manual, _ = digitisations()
    expected = validate(predicted, manual).anova.repeatability
    predicted[:5], manual[:5] = predicted[:5].conj(), manual[:5].conj()
    assert validate(predicted, manual).anova.repeatability == pytest.approx(expected)


def test_a_rare_landmark_and_a_broken_specimen_are_left_out():
    predicted, manual, _ = digitisations()
    manual[3:, 2] = predicted[0, 5] = np.nan
    result = validate(predicted, manual)
    assert (np.flatnonzero(~result.specimens).tolist(), np.flatnonzero(~result.landmarks).tolist()) == ([0], [2])


def test_position_along_a_curve_is_no_error():
    rng, names = np.random.default_rng(0), semilandmark_names("rim", 12)
    heights = rng.uniform(0.6, 0.8, (20, 1))
    angles = np.linspace(0, np.pi, 12) + np.pad(rng.normal(0, 0.04, (2, 20, 10)), [(0, 0), (0, 0), (1, 1)])
    shapes = np.cos(angles) + 1j * heights * np.sin(angles)
    assert validate(*shapes).anova.repeatability < 0.6
    assert validate(*shapes, curves=find_curves(names)).anova.repeatability > 0.98


@pytest.mark.filterwarnings("error")
def test_too_little_to_compare_gives_no_figures():
    predicted, manual, _ = digitisations()
    assert validate(predicted[:4], manual[:4]) is None
    assert validate(predicted[:, :2], manual[:, :2]) is None
    assert validate(predicted, np.tile(manual[0], (24, 1))) is None
    assert validate(predicted, manual, groups=range(24)).groups is None
    assert validate(manual, manual).p_value == 1
