from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cytomorph.errors import ModelError, TrainingDataError
from cytomorph.files.models import model_from_bytes, model_to_bytes
from cytomorph.landmarks.detectors import detector_class
from cytomorph.landmarks.parameters import Parameters
from cytomorph.landmarks.published import pixels
from cytomorph.landmarks.published.pixels import sample_pixels
from leaves import draw_leaves

PIXEL = {"trees": 12, "pixels": 1500, "resolutions": 3}
RIVAL = {"trees": 4, "offset_samples": 1500, "frame_radius": 64, "max_offset": 8}
SMALL = {"pixel-classifier": PIXEL, "pixel-regressor": PIXEL, "lc": RIVAL, "dmbl": RIVAL}
every_method = pytest.mark.parametrize("method", SMALL)


@cache
def training():
    images, points = draw_leaves(range(15))
    points[::4, 1] = points[7] = np.nan
    return images, points


@cache
def unseen():
    return draw_leaves(range(100, 106))


@cache
def fitted(method, n_jobs=1):
    return detector_class(method)("fast", **SMALL[method]).fit(*training(), n_jobs=n_jobs)


@every_method
def test_landmarks_are_found_on_unseen_specimens_and_mostly_within_their_radius(method):
    images, points = unseen()
    predictions = [fitted(method).predict(image) for image in images]
    errors = np.linalg.norm([prediction.points for prediction in predictions] - points, axis=-1)
    guessing = np.linalg.norm(np.nanmean(training()[1], axis=0) - points, axis=-1)
    assert errors.mean() < 2 < guessing.mean() / 3
    assert np.mean(errors <= [prediction.radius for prediction in predictions]) >= 0.8
    assert all(prediction.found for prediction in predictions)


@every_method
def test_held_out_points_cover_the_annotated_images(method):
    model = fitted(method)
    assert np.isnan(model.held_out_points_).any(axis=(1, 2)).nonzero()[0].tolist() == [7]
    assert 0.1 < np.nanmedian(np.linalg.norm(model.held_out_points_ - training()[1], axis=-1)) < 3
    assert model.image_counts_ == (14, 10, 14, 14, 14, 14)


@every_method
@pytest.mark.parametrize("shape", [(170, 220), (1, 1), (9, 700)], ids=["blank", "one pixel", "strip"])
def test_an_image_without_a_specimen_is_flagged(method, shape):
    prediction = fitted(method).predict(np.full(shape, 200, np.uint8))
    assert not prediction.found
    assert np.all((prediction.points >= 0) & (prediction.points < shape[::-1]))


@every_method
def test_the_model_file_does_not_depend_on_the_workers_and_predicts_the_same(method):
    content, image = model_to_bytes(fitted(method)), unseen()[0][0]
    assert model_to_bytes(fitted(method, 3)) == content
    loaded = model_from_bytes(content, "leaves.model")
    for name, value in vars(loaded.predict(image)).items():
        assert_array_equal(value, getattr(fitted(method).predict(image), name))
    assert model_to_bytes(loaded) == content


@every_method
def test_damaged_arrays_are_refused_or_harmless(method):
    meta, arrays = fitted(method).to_arrays()
    damages = [np.ravel, np.zeros_like, np.negative, lambda a: a[..., 1:], lambda a: a + 1e5, lambda a: a * np.nan]
    refused = 0
    for name in arrays.keys() - {name for name in arrays if "landmark" in name and "landmark0" not in name}:
        for damaged in [None, *(damage(np.atleast_1d(arrays[name])) for damage in damages)]:
            changed = {key: array for key, array in (arrays | {name: damaged}).items() if array is not None}
            try:
                model = detector_class(method).from_arrays(meta, changed)
            except ModelError:
                refused += 1
                continue
            assert np.isfinite(model.predict(unseen()[0][0]).points).all(), name
    assert refused > 40


@pytest.mark.parametrize("method", ["pixel-classifier", "pixel-regressor"])
def test_stopping_early_gives_the_same_points_as_the_full_walk(method, monkeypatch):
    def walk_every_tree(forest, buffer, samples, features):
        totals = forest.leaves[forest.apply(buffer, samples, features), 0].sum(axis=0)
        return np.flatnonzero(totals == totals.min())

    early = [fitted(method).predict(image).points for image in unseen()[0]]
    monkeypatch.setattr(pixels, "cheapest_samples", walk_every_tree)
    assert_array_equal(early, [fitted(method).predict(image).points for image in unseen()[0]])


def test_each_landmark_can_have_its_own_descriptor_with_rotated_copies():
    images, points = training()
    own = {name: {"descriptor": name} for name in ("raw", "sub", "haar", "surf")}
    model = detector_class("pixel-classifier")(per_landmark=own, **PIXEL, rotations=1)
    model = model_from_bytes(model_to_bytes(model.fit(images, points[:, 2:], list(own))), "leaves.model")
    assert [parameters.descriptor for parameters in model.parameters_] == list(own)
    errors = np.linalg.norm([model.predict(image).points for image in unseen()[0]] - unseen()[1][:, 2:], axis=-1)
    assert errors.mean(axis=0).max() < 3


def test_training_pixels_follow_the_papers_sampling():
    parameters = Parameters(radius=15, spacing=2, max_radius=600, negatives=2)
    places, factors = np.array([700 + 700j, 100 + 800j]), np.exp([0j, 0.4j])
    drawn, is_example = sample_pixels(places, factors, np.full(2, 1500 + 1500j), parameters, np.random.default_rng(0))
    in_image = drawn * factors[:, None]
    distances = np.abs(in_image - places[:, None])
    assert is_example.sum() == pytest.approx(np.pi * (15 / 2) ** 2, abs=1)
    assert (~is_example).sum() == 2 * is_example.sum()
    assert distances[:, is_example].max() < 15.8 and distances[:, ~is_example].min() > 13.5 and distances.max() < 601.5
    assert np.mean(distances[0, ~is_example] < 300) == pytest.approx(1 / 4, abs=0.06)
    assert np.mean(in_image.real < -2) < 0.01


def test_tried_pixels_follow_the_landmarks_training_positions():
    known = training()[1][:, 0]
    known = known[~np.isnan(known[:, 0])]
    tried, counts = fitted("pixel-classifier")._locator.forests[0].tried
    drawn = np.repeat([tried.real, tried.imag], counts, axis=1)
    assert drawn.shape == (2, PIXEL["pixels"])
    assert drawn.mean(axis=1) == pytest.approx(known.mean(axis=0), abs=0.5)
    assert np.cov(drawn) == pytest.approx(np.cov(known.T), abs=0.15 * known.var(axis=0).max())


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("lc", {}, "For a single landmark"),
        ("dmbl", {"symmetric_pairs": [("1", "2")]}, "left-right pairs"),
        ("pixel-classifier", {"radius": 2000, "spacing": 1}, "million samples"),
        ("pixel-classifier", {"max_radius": 2}, "must exceed radius"),
        ("pixel-classifier", {"per_landmark": {"tip": {}}}, "parameters for 'tip'"),
    ],
)
def test_what_cannot_be_learned_is_explained(method, options, message):
    images, points = training()
    with pytest.raises(TrainingDataError, match=message):
        detector_class(method)(**options).fit(images, points[:, :1])
