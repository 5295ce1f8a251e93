from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.errors import ModelError, TrainingDataError
from cytomorph.landmarks.cascade import VotingCascade, augmentation, patch
from cytomorph.landmarks.cascade.blending import gather_evidence
from cytomorph.landmarks.cascade.settings import VoterSettings
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose
from leaves import USUAL, draw_leaf, draw_leaves

TRAINING = draw_leaves(range(24))
UNSEEN = draw_leaves(range(100, 140))


@pytest.fixture(scope="module")
def model():
    return VotingCascade("fast").fit(*TRAINING)


def errors(model, images, points):
    return np.linalg.norm([model.predict(image).points for image in images] - points, axis=-1)


def assert_same_model(one, other):
    (meta, arrays), (other_meta, other_arrays) = one.to_arrays(), other.to_arrays()
    assert meta == other_meta
    for name, array in arrays.items():
        assert_array_equal(array, other_arrays[name], err_msg=name)


def test_points_are_found_to_a_fraction_of_a_pixel_without_bias(model):
    misses = [model.predict(image).points for image in UNSEEN[0]] - UNSEEN[1]
    assert np.linalg.norm(misses, axis=-1).mean() < 0.4
    assert np.abs(misses.mean(axis=(0, 1))).max() < 0.08


def test_about_nine_in_ten_true_points_lie_within_their_radius(model):
    radii = np.array([model.predict(image).radius for image in UNSEEN[0]])
    assert 0.82 <= np.mean(errors(model, *UNSEEN) <= radii) <= 0.98


def test_held_out_errors_do_not_flatter_noisy_labels():
    noise = np.random.default_rng(0).normal(0, 1.5, TRAINING[1].shape)
    model = VotingCascade("fast").fit(TRAINING[0], TRAINING[1] + noise)
    held_out_errors = np.linalg.norm(model.held_out_points_ - TRAINING[1] - noise, axis=-1)
    assert held_out_errors.mean() >= np.linalg.norm(noise, axis=-1).mean()


def test_a_hidden_landmark_gets_the_lowest_confidence(model):
    image, points = draw_leaf(200)
    cv2.circle(image, np.rint(points[3]).astype(int).tolist(), 16, (220, 220, 220), -1)
    prediction = model.predict(image)
    assert prediction.confidence.argmin() == prediction.radius.argmax() == 3
    assert prediction.confidence[3] < 0.5 < np.median(prediction.confidence)
    assert_array_equal(prediction.absent, np.arange(6) == 3)


def test_landmarks_outside_the_frame_are_absent_and_the_others_stay(model):
    for image, points in zip(UNSEEN[0][:8], UNSEEN[1], strict=False):
        prediction = model.predict(image[:, : int(points[3, 0]) - 10])
        assert_array_equal(prediction.flagged, np.arange(6) == 3)


def test_landmarks_outside_the_frame_do_not_count_against_the_match(model):
    pyramid = Pyramid(UNSEEN[0][0][:, : int(UNSEEN[1][0, 3, 0]) - 10], colour=True)
    plain, sparing = (replace(model._placer, spares_outside=choice) for choice in (False, True))
    assert sparing.match(sparing.place(pyramid)) > plain.match(plain.place(pyramid))


def test_a_specimen_that_is_cut_off_is_neither_flagged_nor_swapped_for_its_mirror_image(model):
    for image, points in zip(UNSEEN[0][:6], UNSEEN[1], strict=False):
        both_sides = np.hstack([image[:, ::-1], image[:, : int(points[4, 0]) - 3]])
        prediction = model.predict(both_sides)
        assert (prediction.found, prediction.mirrored) == (True, False)
        assert_array_equal(prediction.absent[[0, 1, 3, 5]], [False, False, True, False])


def test_a_cut_specimen_is_still_tried_after_several_hopeless_poses(model):
    image, points = UNSEEN[0][0], UNSEEN[1][0]
    plain = np.full((image.shape[0], 2 * image.shape[1], 3), np.median(image, axis=(0, 1)), image.dtype)
    pyramid = Pyramid(np.hstack([plain, image[:, : int(points[3, 0]) - 10]]), colour=True)
    placer = replace(model._predicting_placer, match_noise=0.05)
    right = placer.place(pyramid).pose
    wrong = right._replace(centre=right.centre - 1.5 * image.shape[1])
    (nothing,) = placer.settle(pyramid, [wrong])
    assert placer._is_hopeless(nothing)
    assert placer.match(placer._search(pyramid, [wrong] * 3 + [right], nothing)) > 0.5


def test_a_stored_model_needs_a_limit_for_each_landmark(model):
    meta, arrays = model.to_arrays()
    meta["limits"]["shortfall"].pop()
    with pytest.raises(ModelError, match="a limit for each landmark"):
        VotingCascade.from_arrays(meta, arrays)


def test_voting_again_mends_a_poor_start(model):
    pyramid, placer = Pyramid(UNSEEN[0][0], colour=True), model._placer
    placed = placer.place(pyramid)
    placed = placed._replace(points=placed.points + 5)
    stages = [replace(one, settings=one.settings.model_copy(update={"repeated": True})) for one in placer.stages]
    once, twice = (gather_evidence(one, pyramid, placed) for one in (placer, replace(placer, stages=stages)))
    assert twice.strengths[2].mean() > once.strengths[2].mean() + 0.3


def test_intact_landmarks_keep_their_points_even_on_a_blurred_image(model):
    images = [*UNSEEN[0], *(cv2.GaussianBlur(image, (0, 0), 1.2) for image in UNSEEN[0][:10])]
    assert np.mean([one.absent for one in model.predict(images)]) <= 0.02


def test_neither_workers_nor_memory_batches_change_the_model(model, monkeypatch):
    monkeypatch.setattr(augmentation, "_BATCH_BYTES", 15e6)
    assert_same_model(VotingCascade("fast").fit(*TRAINING, n_jobs=1), model)


@pytest.mark.parametrize(("gain", "dtype"), [(257, np.uint16), (16, np.uint16), (1 / 255, np.float64), (3, np.int32)])
def test_bit_depth_does_not_move_the_points(model, gain, dtype):
    image = UNSEEN[0][0]
    assert_allclose(model.predict(image.astype(dtype) * gain).points, model.predict(image).points, atol=0.02)


def test_a_colour_model_reads_grey_images(model):
    grey = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in UNSEEN[0][:10]]
    assert errors(model, grey, UNSEEN[1][:10]).mean() < 0.6


@pytest.mark.parametrize(
    ("pose", "size"),
    [
        (Pose(150, 330 + 255j), (660, 510)),
        (Pose(50, 480 + 120j), (600, 500)),
        (Pose(90j, 200 + 300j), (500, 500)),
        (Pose(-24 - 14j, 80 + 200j, True), (300, 300)),
    ],
    ids=["rescaled", "padded", "turned and larger", "mirrored and smaller"],
)
def test_a_specimen_is_found_in_a_pose_that_training_never_showed(model, pose, size):
    image, points = draw_leaf(300, pose, size)
    prediction = model.predict(image)
    assert np.linalg.norm(prediction.points - points, axis=1).mean() < 0.015 * abs(pose.factor)
    assert prediction.found
    assert prediction.mirrored == pose.mirrored


@pytest.mark.parametrize("seed", range(12))
def test_the_finder_proposes_the_true_pose_at_any_angle_and_on_either_side(model, seed):
    rng = np.random.default_rng(seed)
    radius, centre = abs(USUAL.factor) * rng.uniform(0.9, 1.1), complex(*rng.uniform(130, [1400, 170]))
    pose = Pose(radius * np.exp(2j * np.pi * rng.random()), centre, bool(seed % 2))
    image, points = draw_leaf(300, pose, (1530, 300))
    placer, pyramid = model._placer, Pyramid(image, colour=True)
    peaks = placer.finder.screen(pyramid, [abs(USUAL.factor)], [False, True])
    proposed = placer.finder.verify(pyramid, [one.pose for one in peaks.hypotheses(slice(8))])[:4]
    misses = [np.abs(one.pose.apply(placer.shape.mean) - points @ [1, 1j]).mean() for one in proposed]
    assert min(misses) < 0.3 * radius


@pytest.mark.parametrize(
    "image",
    [np.zeros((170, 220), np.uint8), np.random.default_rng(0).random((200, 200)), np.ones((1, 1)), np.eye(2, 900)],
    ids=["blank", "noise", "one pixel", "strip"],
)
def test_an_image_with_no_specimen_is_flagged(model, image):
    prediction = model.predict(image)
    assert not prediction.found
    assert prediction.score < 0.1
    assert np.isfinite([*prediction.points.T, prediction.confidence, prediction.radius]).all()


def test_training_takes_gaps_mixed_sizes_depths_angles_and_sides():
    rng = np.random.default_rng(0)
    poses = [Pose(rng.uniform(40, 70) * np.exp(6.3j * rng.random()), 130 + 130j, seed % 3 == 0) for seed in range(24)]
    images, points = zip(*(draw_leaf(seed, pose, (260 + seed, 270)) for seed, pose in enumerate(poses)), strict=True)
    images = [image.mean(axis=2).astype(np.uint16) * 200 if seed % 3 else image for seed, image in enumerate(images)]
    points = np.array(points)
    points[:14, 2] = points[5] = points[6, 1:] = np.nan
    model = VotingCascade("fast").fit(images, points, list("abcdef"))
    assert model.image_counts_ == (23, 22, 10, 22, 22, 22)
    assert np.isnan(model.held_out_points_[5]).all()
    assert errors(model, UNSEEN[0][:8], UNSEEN[1][:8]).mean() < 0.6


@pytest.mark.parametrize("landmarks", [[3], [0, 3]], ids=["one", "two"])
def test_very_few_landmarks_are_enough(landmarks):
    model = VotingCascade("fast").fit(TRAINING[0], TRAINING[1][:, landmarks])
    assert errors(model, UNSEEN[0][:10], UNSEEN[1][:10, landmarks]).mean() < 0.6


def test_left_and_right_twins_teach_each_other():
    kite = {"outline": np.array([-1.2j, 0.9 - 0.3j, 0.4 + 1j, -0.4 + 1j, -0.9 - 0.3j]), "veins": [(1, 4)]}
    images, points = draw_leaves(range(16), **kite)
    points[3:, 1] = np.nan
    model = VotingCascade("fast", symmetric_pairs=[("2", "5"), ("3", "4")]).fit(images, points)
    image, truth = draw_leaf(99, USUAL._replace(factor=-40), **kite)
    prediction = model.predict(image)
    assert not prediction.mirrored
    assert_allclose(prediction.points, truth, atol=1)


def test_one_image_with_left_and_right_swapped_mirrors_no_prediction():
    kite = {"outline": np.array([-1.2j, 0.9 - 0.3j, 0.4 + 1j, -0.4 + 1j, -0.9 - 0.3j]), "veins": [(1, 4)]}
    images, points = draw_leaves(range(8), **kite)
    points[0] = points[0, [0, 4, 3, 2, 1]]
    model = VotingCascade("fast", symmetric_pairs=[("2", "5"), ("3", "4")]).fit(images, points)
    for turn in np.exp(1j * np.arange(1, 6)):
        image, truth = draw_leaf(99, USUAL._replace(factor=45 * turn), **kite)
        assert_allclose(model.predict(image).points, truth, atol=2)


def test_images_with_one_point_teach_it_even_where_poses_vary():
    rng = np.random.default_rng(0)
    poses = [Pose(45 * np.exp(6.3j * rng.random()), 100 + 100j, seed % 3 == 0) for seed in range(30)]
    images, points = zip(*(draw_leaf(seed, pose, (200, 200)) for seed, pose in enumerate(poses)), strict=True)
    points = np.array(points)
    points[10:][np.arange(6) != np.arange(20)[:, None] % 6] = np.nan
    assert errors(VotingCascade("fast").fit(images, points), UNSEEN[0][:6], UNSEEN[1][:6]).mean() < 0.6


def test_pairs_that_make_no_symmetry_are_refused():
    with pytest.raises(TrainingDataError, match="not symmetric at"):
        VotingCascade(symmetric_pairs=[("1", "2")]).fit(*TRAINING)


def test_landmarks_that_never_share_an_image_are_refused():
    points = TRAINING[1].copy()
    points[:12, 3:] = points[12:, :3] = np.nan
    with pytest.raises(TrainingDataError, match=r"\(1, 2, 3\) never share an image with \(4, 5, 6\)"):
        VotingCascade().fit(TRAINING[0], points)


def test_a_landmark_that_no_image_has_is_named():
    points = TRAINING[1].copy()
    points[:, 4] = np.nan
    with pytest.raises(TrainingDataError, match=r"'5' \(0\)"):
        VotingCascade().fit(TRAINING[0], points)


def test_a_restored_model_predicts_the_same(model):
    restored = VotingCascade.from_arrays(*model.to_arrays())
    assert_same_model(restored, model)
    for name, value in vars(restored.predict(UNSEEN[0][0])).items():
        assert_array_equal(value, getattr(model.predict(UNSEEN[0][0]), name))


@pytest.mark.parametrize("damage", [None, lambda array: array.ravel()[1:], lambda array: array * np.nan])
def test_each_missing_or_damaged_array_is_refused(model, damage):
    meta, arrays = model.to_arrays()
    for name in arrays:
        damaged = {key: array for key, array in arrays.items() if key != name}
        if damage:
            damaged[name] = damage(arrays[name])
        with pytest.raises(ModelError):
            VotingCascade.from_arrays(meta, damaged)


def test_the_template_rates_the_true_pose_above_others(model):
    pyramid, template = Pyramid(UNSEEN[0][0], colour=True), model._placer.template
    pose = model._placer.place(pyramid).pose
    others = [Pose(pose.factor * turn, pose.centre + shift) for turn, shift in ((1.6, 0), (0.6, 0), (1j, 0), (1, 40))]
    assert template.score(pyramid, pose) > 0.6 > max(template.score(pyramid, other) for other in others)


@pytest.mark.parametrize("seed", range(4))
def test_patches_from_one_canvas_lie_where_single_ones_would(seed):
    rng, pyramid = np.random.default_rng(seed), Pyramid(TRAINING[0][0], colour=False)
    pixel = Pose(2 * np.exp(2j * np.pi * rng.random()), 0j, mirrored=bool(seed % 2))
    points, settings = USUAL.apply(patch.in_disc(rng, 20)), VoterSettings(resolution=25)
    centres, shared = patch.channels_around(pyramid, pixel, points, settings)
    assert 0 < np.abs(centres - points).max() < 1.5
    single = [patch.channels_around(pyramid, pixel, centre[None], settings)[1][0] for centre in centres]
    assert_allclose(shared[:, 0, 2:-2, 2:-2], np.array(single, float)[:, 0, 2:-2, 2:-2], atol=3)
