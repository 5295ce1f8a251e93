import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.validation import check_is_fitted

from cytomorph import Dmbl, LindnerCootes, PixelClassifier, PixelRegressor, VotingCascade, save_model
from cytomorph.files.models import model_from_bytes, model_to_bytes
from leaves import draw_leaves

IMAGES, POINTS = draw_leaves(range(12))
PIXELS = {"trees": 4, "pixels": 300, "resolutions": 2}
MODELS = [
    VotingCascade("fast", seed=3, symmetric_pairs=[]),
    PixelClassifier("fast", per_landmark={"2": {"trees": 5}}, **PIXELS),
    PixelRegressor("fast", **PIXELS),
    LindnerCootes("fast", trees=3, offset_samples=1000, haar_features=100),
    Dmbl("fast", trees=3, offset_samples=1000, gaussian_offsets=100),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.method)


@cache
def fitted(model):
    return clone(model).fit(IMAGES[6:], POINTS[6:])


@each_model
def test_a_clone_has_the_parameters_and_no_training(model, tmp_path):
    check_is_fitted(fitted(model))
    twin = clone(fitted(model))
    assert twin.get_params() == model.get_params()
    for use in (
        lambda: check_is_fitted(twin),
        lambda: twin.predict(IMAGES[0]),
        lambda: twin.score(IMAGES, POINTS),
        lambda: save_model(twin, tmp_path / "m"),
    ):
        with pytest.raises(NotFittedError):
            use()


@each_model
def test_cross_validation_scores_minus_the_mean_error(model):
    predicted = [fitted(model).predict(image).points for image in IMAGES[:6]]
    scores = cross_val_score(model, IMAGES, POINTS, cv=2, error_score="raise")
    assert scores[0] == pytest.approx(-np.nanmean(np.linalg.norm(predicted - POINTS[:6], axis=-1)))


@each_model
def test_a_loaded_model_can_be_cloned_and_trained_to_the_same_bytes(model):
    content = model_to_bytes(fitted(model))
    assert model_to_bytes(clone(model_from_bytes(content, "m")).fit(IMAGES[6:], POINTS[6:])) == content


@each_model
def test_new_parameters_do_not_change_a_trained_model(model):
    content = model_to_bytes(fitted(model))
    changed = model_from_bytes(content, "m").set_params(preset="accurate", seed=9)
    assert (changed.preset, changed.seed, model_to_bytes(changed)) == ("accurate", 9, content)


def test_a_new_preset_takes_effect_on_a_loaded_model():
    loaded = model_from_bytes(model_to_bytes(fitted(MODELS[0])), "m")
    assert repr(loaded.set_params(preset="accurate")) == "VotingCascade(preset='accurate', seed=3)"


@pytest.mark.parametrize("params", [{"tres": 3}, {"preset": "quick"}, {"seed": 1, "trees": 0}])
def test_a_bad_parameter_changes_nothing(params):
    model = PixelRegressor(trees=4)
    with pytest.raises(ValueError, match=list(params)[-1]):
        model.set_params(**params)
    assert repr(model) == "PixelRegressor(trees=4)"


def test_a_grid_search_reaches_the_papers_parameters():
    search = GridSearchCV(MODELS[2], {"trees": np.array([1, 6])}, cv=2, error_score="raise").fit(IMAGES, POINTS)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_.parameters_[0].trees == search.best_params_["trees"]


@pytest.mark.parametrize("gather", [list, tuple, np.stack])
@pytest.mark.parametrize("channels", [np.s_[...], np.s_[..., 1]], ids=["colour", "grey"])
def test_several_images_get_what_each_gets_alone(gather, channels):
    model, images = fitted(MODELS[0]), [image[channels] for image in IMAGES[:3]]
    together = model.predict(gather(images), n_jobs=2)
    assert_array_equal([one.points for one in together], [model.predict(image).points for image in images])


@pytest.mark.parametrize("given", ["wing.jpg", ["wing.jpg"]])
def test_a_file_name_is_not_taken_for_pixels(given):
    with pytest.raises(TypeError, match="read_image"):
        fitted(MODELS[0]).predict(given)


def test_predicting_does_not_import_scikit_learn(tmp_path):
    save_model(fitted(MODELS[0]), tmp_path / "m")
    program = (
        "import sys, numpy, cytomorph, cytomorph.jobs.landmarks.predict;"
        "cytomorph.load_model('m').predict([numpy.eye(99)]); sys.exit('sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=False).returncode == 0
