import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.dataset import Curve, Dataset, Origin, Specimen
from cytomorph.shapes.curves import even_shares, find_curves, nearest_on, resample, semilandmark_names, sliders
from cytomorph.shapes.pose import as_complex, as_pairs
from cytomorph.shapes.semilandmarks import with_curves, with_semilandmarks
from shells import NAMES, draw_shell


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_distances_and_resampling_agree_with_shapely(seed, closed):
    line, points = as_complex(np.random.default_rng(seed).uniform(0, 50, (2, 9, 2)))
    reference = (shapely.LinearRing if closed else shapely.LineString)(as_pairs(line))
    distances = shapely.distance(reference, shapely.points(as_pairs(points)))
    assert_allclose(np.abs(nearest_on(line, points, closed=closed) - points), distances)
    shares = even_shares(7, closed=closed)
    expected = shapely.get_coordinates(shapely.line_interpolate_point(reference, shares, normalized=True))
    assert_allclose(as_pairs(resample(line, shares, closed=closed)), expected)


def test_only_a_whole_run_of_names_is_a_curve():
    names = ["tip", *semilandmark_names("a_1", 3), "curve_b_1", "curve_b_2", "curve_b_4", "outline_c_2", "outline_c_1"]
    (curve, outline) = find_curves([*names, "outline_c_3"])
    assert (curve.name, outline.name, outline.indices.tolist()) == ("a_1", "c", [8, 7, 9])
    assert sliders([curve, outline]).tolist() == [[1, 2, 3], [9, 8, 7], [8, 7, 9], [7, 9, 8]]


def flattened(lines, landmarks=None, count=None, closed=False):
    landmarks = np.empty((len(lines), 0, 2)) if landmarks is None else landmarks
    specimens = [
        Specimen(str(index), own, curves=(Curve("rim", line, closed),))
        for index, (own, line) in enumerate(zip(landmarks, lines, strict=True))
    ]
    return with_semilandmarks([Dataset("", NAMES[: len(landmarks[0])], specimens)], count)[0]


def test_the_same_few_points_are_kept_and_an_odd_curve_takes_their_spacing():
    few = [np.array([[0, 0], [1, 1.0 + step], [2, 1], [40, 0]]) for step in (0, 0.1, 0.2)]
    dataset = flattened([*few, np.linspace([0, 0], [40, 0], 9)])
    assert_array_equal(dataset.points[:3], few)
    assert dataset.points[3, 2, 0] == pytest.approx(2.4, abs=0.2)
    assert dataset.notes == ["Resampled curve rim to 4 points, on 1 of 4 specimens."]


@pytest.mark.parametrize(("count", "expected"), [(None, 30), (12, 12), ({"rim": 8}, 8), (0, 0)])
def test_dense_tracings_are_resampled_evenly(count, expected):
    dataset = flattened([draw_shell(seed)[2] for seed in range(3)], count=count)
    assert dataset.names == semilandmark_names("rim", expected)
    steps = np.abs(np.diff(as_complex(dataset.points)))
    assert not expected or (steps.std(axis=1) < 0.02 * steps.mean()).all()


@pytest.mark.parametrize("n_landmarks", [0, 1, 3])
def test_a_curve_that_was_traced_backwards_is_turned(n_landmarks):
    _, points, rims = zip(*map(draw_shell, range(6)), strict=True)
    points = np.array(points)[:, 3 - n_landmarks :]
    turned = flattened([rims[0][::-1], *rims[1:4], rims[4][::-1], rims[5]], points)
    assert_allclose(turned.points, flattened(rims, points).points)
    assert "Gave curve rim the usual direction on 0, 4." in turned.notes


def test_turned_and_mirrored_specimens_keep_their_direction():
    _, points, rims = zip(*map(draw_shell, range(4)), strict=True)
    signs = np.array([[1, 1], [-1, 1], [-1, -1], [1, 1]])
    dataset = flattened([rim * sign for rim, sign in zip(rims, signs, strict=True)], points * signs[:, None])
    assert_allclose(dataset.points[:, 3], dataset.points[:, 0])


def test_outlines_get_one_start_and_direction():
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    egg = as_pairs((50 + 12 * np.cos(angles) + 8 * np.sin(2 * angles)) * np.exp(1j * angles))
    ring = np.roll(egg, 120, axis=0)[::-1]
    dataset = flattened([egg, egg, np.roll(egg, 70, axis=0), np.vstack([ring, ring[:1]])], closed=True)
    assert dataset.names[0] == "outline_rim_1"
    assert np.abs(dataset.points - dataset.points[0]).max() < 7


def test_points_and_their_marks_survive_the_way_to_curves_and_back():
    names, origin = ("tip", *semilandmark_names("rim", 3)), (Origin.PLACED, Origin.PREDICTED, None, Origin.CORRECTED)
    points = np.array([[1, 1], [2, 2], [np.nan, np.nan], [4, 5]])
    dataset = Dataset("", names, [Specimen("a", points, origin=origin, radius=np.array([1.0, 2, 3, 4]))])
    (again,) = with_semilandmarks([with_curves(dataset)])[0].specimens
    assert_array_equal(again.points, points)
    assert (again.origin, again.radius.tolist()) == (origin, [1, 2, 3, 4])
