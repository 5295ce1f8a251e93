import numpy as np
import pytest

from cytomorph.landmarks.scoring import score_landmarks

REFERENCE = np.array([[[0, 0], [5, 5], [np.nan, np.nan]], [[0, 0], [np.nan, np.nan], [np.nan, np.nan]]])
PREDICTED = np.array([[[12, 16], [5, 6], [1, 1]], [[-18, 24], [9, 9], [1, 1]]], float)


def test_errors_in_millimetres_skip_missing_points():
    scores = score_landmarks(PREDICTED, REFERENCE, "abc", radius=np.full((2, 3), 25.0), pixel_size=0.1)
    overall = scores.overall
    assert (scores.unit, scores.thresholds, list(scores.landmarks)) == ("mm", (2, 2.5, 3, 4), ["a", "b"])
    assert (overall.count, overall.mean, overall.median, overall.worst) == pytest.approx((3, 1.7, 2, 3))
    assert overall.success_rates == pytest.approx((2 / 3, 2 / 3, 1, 1))
    assert overall.within_radius == pytest.approx(2 / 3)
    assert scores.landmarks["a"].offset == pytest.approx((-0.3, 2))


def test_without_a_pixel_size_errors_stay_in_pixels():
    scores = score_landmarks(PREDICTED, REFERENCE, "abc")
    assert (scores.unit, scores.overall.mean, scores.overall.within_radius) == ("px", 17, None)


def test_each_specimen_has_its_own_scale_and_length():
    reference = np.array([[[0, 0], [100, 0]], [[0, 0], [0, 400]]], float)
    scores = score_landmarks(reference + np.array([0, 4]), reference, "ab", pixel_size=np.array([1, 0.5]), unit="units")
    assert (scores.overall.mean, scores.overall.share) == pytest.approx((3, 0.025))
    assert (scores.threshold_unit, scores.overall.success_rates) == ("px", (0, 1, 1, 1))


def test_a_curve_is_measured_across_and_its_ends_in_full():
    reference = np.array([[[0, 0], [10, 0], [20, 0], [30, 0]]], float)
    scores = score_landmarks(reference + np.array([4, 3]), reference, [f"curve_rim_{n}" for n in (1, 2, 3, 4)])
    means = {name: score.mean for name, score in scores.landmarks.items()}
    assert means == {"curve_rim_1": 5, "curve rim, across": 3, "curve_rim_4": 5}


def test_points_on_the_traced_line_do_not_hide_a_corner_that_is_cut():
    traced = np.array([[[0, 0], [10, 0], [20, 0], [20, 10], [20, 20]]] * 2, float)
    predicted = traced[:, [0, 0, 1, 3, 4]]
    traced[1, 2] = np.nan
    names = [f"curve_rim_{n}" for n in range(1, 6)]
    assert score_landmarks(predicted[:1], traced[:1], names).overall.worst == 0
    # The chord is 14.1 of 34.1 long, and a mean of 2.5 away. The corner is half of its line, and 3.54 away.
    expected = 0.1 * (2.5 * 14.14 / 34.14 + 3.54 / 2) / 2
    scores = score_landmarks(predicted, traced, names, pixel_size=0.1)
    assert scores.lines == {"curve rim": pytest.approx(expected, rel=0.03)}
