"""Large images on a current server, which are predicted from an overview and a few windows."""

import re
from threading import Semaphore

import cv2
import numpy as np
import pytest

from cytomorph.jobs.landmarks.overviews import REDUCTION, predict_from_windows, read_for_picture
from cytomorph.landmarks.pyramid import Pyramid, level_for
from cytomorph.workspace.cytomine.artefacts import LANDMARK_MODEL, AttachedFiles
from cytomorph.workspace.cytomine.images import CytomineImages, choose_images
from lab import png
from leaves import draw_leaf
from standin.database import HttpError

# Neither side is a multiple of the reduction.
SIZE = (1543, 1190)


@pytest.fixture(scope="module")
def large_leaf():
    pixels = cv2.resize(draw_leaf(20)[0], SIZE, interpolation=cv2.INTER_CUBIC)
    # Detail that no overview holds.
    pixels[::2, ::2] ^= 2
    return pixels


def opened(lab, pixels):
    project = lab.new_study({"leaf.png": png(pixels)}).open()
    (image,) = images = choose_images(project, ())
    return CytomineImages(project, images, cache_bytes=0), image


def window_pixels(lab):
    windows = (re.search(r"window-\d+-\d+-(\d+)-(\d+)", call.path) for call in lab.server.calls)
    return sum(int(window[1]) * int(window[2]) for window in windows if window)


@pytest.mark.parametrize(("shape", "dtype"), [((403, 1026, 3), np.uint8), ((1027, 301), np.uint16)])
@pytest.mark.parametrize("reduction", [2, 4])
def test_an_overview_holds_the_means_of_squares_from_the_top_left(lab, shape, dtype, reduction):
    pixels = np.random.default_rng(0).integers(50, 200, shape, dtype)
    source, image = opened(lab, pixels)
    overview = source.read_overview(image, reduction)
    if lab.generation != "current":
        assert overview is None
        return
    height, width = shape[0] // reduction, shape[1] // reduction
    squares = pixels[: height * reduction, : width * reduction].reshape(height, reduction, width, reduction, *shape[2:])
    np.testing.assert_allclose(overview, squares.mean(axis=(1, 3)), atol=1)


def test_a_small_image_and_one_that_may_bring_its_own_pyramid_have_no_overview(current):
    study = current.new_study({"small.png": png(np.zeros((40, 1024), np.uint8))})
    current.server.db.add_image(study.id, "slide.czi", b"ZISRAWFILE", None, [np.zeros((40, 2000), np.uint8)])
    source = CytomineImages(study.open(), images := choose_images(study.open(), ()))
    assert [source.read_overview(image, 4) for image in images] == [None, None]
    assert not any("crop" in call.path for call in current.server.calls)


def test_every_fine_patch_is_cut_from_the_true_pixels(current, model, large_leaf, monkeypatch):
    passes, predict, cut = [], model.predict, Pyramid.cut

    def noting_predict(pixels):
        passes.append((pixels.copy(), []))
        return predict(pixels)

    def noting_cut(pyramid, *plan):
        if (2 ** level_for(*np.broadcast_arrays(*plan[1:3])) < REDUCTION).any():
            passes[-1][1].append(plan)
        return cut(pyramid, *plan)

    with monkeypatch.context() as patched:
        patched.setattr(model, "predict", noting_predict)
        patched.setattr(Pyramid, "cut", noting_cut)
        assert predict_from_windows(*opened(current, large_leaf), model, Semaphore()).found
    seen, plans = passes[-1]
    is_wrong = np.atleast_3d(seen != large_leaf).any(axis=2)
    wrong = Pyramid(255 * is_wrong.astype(np.uint8), colour=False)
    assert is_wrong.mean() > 0.2
    assert plans
    assert not any(wrong.cut(*plan).any() for plan in plans)


def test_watch_places_the_folders_points_from_a_part_of_the_pixels(current, ask, model, model_file, large_leaf):
    study = current.new_study({"leaf.png": png(large_leaf)}, model.names_)
    AttachedFiles(study.open()).write(LANDMARK_MODEL, model_file)
    assert ask(study, "predict landmarks").startswith("done")
    points = [(point.x, point.y) for name in model.names_ for point in study.points(landmark=name)]
    whole = model.predict(large_leaf)
    assert (np.linalg.norm(points - whole.points, axis=1) < whole.radius / 2).all()
    assert 0 < window_pixels(current) < 0.4 * np.prod(SIZE)


@pytest.mark.parametrize("fault", ["refused", "failing", "shifted", "stretched", "smaller"])
def test_a_faulty_overview_is_not_used(current, model, large_leaf, fault):
    source, image = opened(current, large_leaf)
    read = source.read_overview

    def spoil(call):
        if "crop" in call.path and fault in ("refused", "failing"):
            raise HttpError(404 if fault == "refused" else 500, "No")
        if "crop" in call.path and fault == "smaller":
            call.query["maxSize"] = "256"

    current.server.before = spoil
    if fault == "shifted":
        source.read_overview = lambda *arguments: np.roll(read(*arguments), 1, axis=0)
    if fault == "stretched":
        source.read_overview = lambda *arguments: cv2.normalize(read(*arguments), None, 0, 255, cv2.NORM_MINMAX)
    assert predict_from_windows(source, image, model, Semaphore()) is None


@pytest.mark.parametrize("scene", ["empty", "cut", "small"])
def test_a_doubtful_or_small_specimen_takes_the_whole_image(current, model, large_leaf, scene):
    small = cv2.copyMakeBorder(draw_leaf(20)[0], 0, 100, 0, 820, cv2.BORDER_REPLICATE)
    pixels = {"empty": np.full((300, 1100), 220, np.uint8), "cut": large_leaf[:, :1150], "small": small}[scene]
    assert predict_from_windows(*opened(current, pixels), model, Semaphore()) is None
    assert window_pixels(current) == 0


def test_a_reports_picture_lies_where_the_image_does(current, large_leaf):
    picture = read_for_picture(*opened(current, large_leaf))
    assert window_pixels(current) == 0
    assert np.abs(picture.astype(int) - large_leaf).max() < 10
