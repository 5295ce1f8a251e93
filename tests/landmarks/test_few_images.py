from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph import load_model, read_image
from cytomorph.files.models import model_from_bytes, model_to_bytes
from cytomorph.landmarks.active_learning import labelling_order
from cytomorph.landmarks.cascade import VotingCascade, patch
from cytomorph.landmarks.cascade.augmentation import cut_warped, draw_warps, warp_at
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import as_complex, as_pairs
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


def test_an_update_follows_new_labels_by_their_share_and_leaves_the_model_alone(from_one):
    before, stored = from_one.predict(UNSEEN[0]), from_one.to_arrays()[1]
    # These labels put the first landmark a little further along the leaf.
    points = POINTS[1:3].copy()
    points[:, 0] += 0.03 * (points[:, 1] - points[:, 0])
    updated = model_from_bytes(model_to_bytes(from_one.updated(IMAGES[1:3], points)), "model")
    moves = as_complex(
        np.array([new.points - old.points for new, old in zip(updated.predict(UNSEEN[0]), before, strict=True)])
    )
    followed = moves[:, 0] / (0.03 * as_complex(UNSEEN[1][:, 1] - UNSEEN[1][:, 0]))
    assert 0.3 < followed.real.mean() < 1
    assert np.abs(moves[:, 1:]).mean() < np.abs(moves[:, 0]).mean() / 2
    assert (updated.image_counts_, from_one.image_counts_) == ((3,) * 6, (1,) * 6)
    for name, array in from_one.to_arrays()[1].items():
        assert_array_equal(array, stored[name], err_msg=name)


def test_an_update_counts_only_the_points_that_it_learns_whatever_the_workers(from_one):
    points = POINTS[1:3].copy()
    points[0, 0], points[1, 2:] = np.nan, np.nan
    updated = from_one.updated(IMAGES[1:3], points, n_jobs=1)
    assert updated.image_counts_ == (1, 2, 2, 2, 2, 2)
    assert model_to_bytes(updated) == model_to_bytes(from_one.updated(IMAGES[1:3], points, n_jobs=3))
    assert model_to_bytes(from_one.updated(IMAGES[2:3], points[1:])) == model_to_bytes(from_one)
    errors, radii = errors_and_radii(updated)
    assert errors.mean() < 1
    assert np.mean(errors <= radii) > 0.82
    with pytest.raises(ValueError, match="points has shape"):
        from_one.updated(IMAGES[1:3], POINTS[1:3, :5])


def test_an_update_regrows_the_trees_that_trace_a_curve():
    stored = Path(__file__).parents[1] / "stored"
    model, image = load_model(stored / "cascade-curve-1.model"), read_image(stored / "leaf.png")
    before = model.predict(image).points
    updated = model_from_bytes(model_to_bytes(model.updated([image], before[None])), "model")
    assert not np.array_equal(*(one.to_arrays()[1]["tracer.stage.leaves"] for one in (model, updated)))
    assert np.linalg.norm(updated.predict(image).points - before, axis=1).mean() < 1
