from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.landmarks.active_learning import labelling_order, without_offsets
from cytomorph.landmarks.cascade import VotingCascade, patch
from cytomorph.landmarks.cascade.augmentation import cut_warped, draw_warps, warp_at
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose, as_complex, as_pairs
from leaves import OUTLINE, draw_leaves

IMAGES, POINTS = draw_leaves(range(16))
UNSEEN = draw_leaves(range(100, 120))
BLANK = 9


def first_labelled(count):
    return np.where(np.arange(len(POINTS))[:, None, None] < count, POINTS, np.nan)


def errors_and_radii(model):
    predictions = model.predict(UNSEEN[0])
    assert all(one.found for one in predictions)
    errors = np.linalg.norm([one.points for one in predictions] - UNSEEN[1], axis=-1)
    return errors, np.array([one.radius for one in predictions])


def fit_from_one(**options):
    images = [np.full_like(image, 200) if index == BLANK else image for index, image in enumerate(IMAGES)]
    return VotingCascade("fast").fit(images, first_labelled(1), **options)


@pytest.fixture(scope="module")
def from_one():
    return fit_from_one()


def test_one_labelled_image_is_enough(from_one):
    errors, radii = errors_and_radii(from_one)
    assert errors.mean() < 1
    assert np.mean(errors <= radii) > 0.82


def test_the_models_own_points_never_count_as_a_persons(from_one):
    assert from_one.image_counts_ == (1,) * 6
    assert np.isnan(from_one.held_out_points_).all()


def test_the_strangest_unlabelled_image_is_to_be_labelled_next(from_one):
    assert sorted(from_one.label_next_) == list(range(1, 16))
    assert from_one.label_next_[0] == BLANK


def test_workers_do_not_change_a_self_taught_model(from_one):
    arrays = fit_from_one(n_jobs=3).to_arrays()[1]
    for name, array in from_one.to_arrays()[1].items():
        assert_array_equal(array, arrays[name], err_msg=name)


def test_a_lone_image_gives_a_model_with_wide_radii():
    model = VotingCascade.from_arrays(*VotingCascade("fast").fit(IMAGES[:1], POINTS[:1]).to_arrays())
    errors, radii = errors_and_radii(model)
    assert errors.mean() < 0.8
    assert np.mean(errors <= radii) > 0.97


def test_a_landmark_on_one_image_is_learned_but_has_no_held_out_error():
    points = POINTS[:3].copy()
    points[1:, 4] = np.nan
    model = VotingCascade("fast").fit(IMAGES[:3], points)
    assert_array_equal(np.isnan(model.held_out_points_).any(axis=(0, 2)), np.arange(6) == 4)
    assert errors_and_radii(model)[0][:, 4].mean() < 1


@pytest.mark.parametrize("seed", range(4))
def test_a_warped_patch_shows_what_its_warp_says(seed):
    rng = np.random.default_rng(seed)
    ramps = np.dstack([*np.meshgrid(np.arange(256), np.arange(256)), np.zeros((256, 256))]).astype(np.uint8)
    x_step, warps = np.exp(6.3j * rng.random(1)), draw_warps(1, 0.1, rng)
    y_step = x_step * (-1j if seed % 2 else 1j)
    (cut,) = cut_warped(Pyramid(ramps, colour=True), np.array([128 + 120j]), x_step, y_step, warps)
    x, y = rng.integers(-20, 20, 2)
    source = x + 1j * y + warp_at(np.array([x + 1j * y]), warps)
    expected = 128 + 120j + source.real * x_step + source.imag * y_step
    assert_allclose(cut[patch.CENTRE + y, patch.CENTRE + x, :2], as_pairs(expected)[0], atol=0.6)


def test_doubtful_images_teach_most_but_not_twice():
    odd, other = OUTLINE * [1, 1, 1, 1.5, 1, 1], OUTLINE * [1.5, 1, 1, 1, 1, 1]
    shapes, scores = [OUTLINE, odd, 2j * odd + 5, other, OUTLINE], [0.9, 0.1, 0.2, 0.3, 0.8]
    ones = np.ones(6)
    predictions = [Prediction(as_pairs(shape), ones, ones, score) for shape, score in zip(shapes, scores, strict=True)]
    assert labelling_order(predictions)[:2] == [1, 3]
    assert sorted(labelling_order(predictions)) == list(range(5))
    assert labelling_order([]) == []


def test_a_correction_moves_other_specimens_in_their_own_pose_and_no_further_than_its_radius():
    one, other = Pose(50, 100 + 100j), Pose(100j, 300 + 200j, mirrored=True)
    made, new = (
        Prediction(as_pairs(pose.apply(OUTLINE)), np.ones(6), np.full(6, 10.0), mirrored=pose.mirrored)
        for pose in (one, other)
    )
    corrected = as_pairs(one.apply(OUTLINE + np.array([0.1j, 5, np.nan, 0, 0, 0])))
    moved = without_offsets(new, (600, 600), [(made, corrected)], n_learned=1)
    assert_allclose(other.inverse(as_complex(moved.points)) - OUTLINE, [0.05j, 0.1, 0, 0, 0, 0], atol=1e-6)
    assert without_offsets(new, (300, 300), [(made, corrected)], 1).points.max() == 299
    assert_array_equal(
        without_offsets(new, (600, 600), [(replace(made, found=False), corrected)], 1).points, new.points
    )
