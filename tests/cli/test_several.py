"""Images that hold several specimens."""

import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from cytomorph import (
    Dataset,
    Specimen,
    VotingCascade,
    crop_specimens,
    load_dataset,
    load_model,
    read_landmarks,
    save_model,
    write_landmarks,
)
from cytomorph.workspace.folder import FolderImages
from leaves import draw_leaf, draw_leaves, draw_tray


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has only seen single leaves, all in one pose."""
    path = tmp_path_factory.mktemp("model") / "leaves.model"
    save_model(VotingCascade("fast").fit(*draw_leaves(range(10))), path)
    return path


def save_trays(folder="trays", **seeds):
    Path(folder).mkdir(exist_ok=True)
    specimens = []
    for name, own in seeds.items():
        image, points = draw_tray(own)
        cv2.imwrite(f"{folder}/{name}.png", image[..., ::-1])
        specimens += [Specimen(f"{name}.png", one, height=len(image)) for one in points]
    return Dataset("", tuple("123456"), specimens)


def error(path, truth):
    return np.linalg.norm(read_landmarks(path).dataset.points - truth.points, axis=-1).mean()


def test_every_specimen_is_found_in_any_pose_and_numbered_in_reading_order(run, model):
    truth = save_trays(a=range(20, 25), b=[31])
    cv2.imwrite("trays/c.png", np.full((300, 400), 220, np.uint8))
    outcome = run("landmarks predict --several", images="trays", model=model, out="out.csv", report="report.html")
    *found, empty = read_landmarks("out.csv").specimens
    assert "on 6 specimens in 2 images. No specimen was found in c.png." in outcome.out
    assert Path("out.csv").read_text().startswith("image,specimen,landmark,x,y,")
    assert [(one.number, one.mirrored) for one in found] == [(n, n in (2, 5)) for n in (1, 2, 3, 4, 5, 1)]
    assert np.nanmean(np.linalg.norm([one.points for one in found] - truth.points, axis=-1), axis=1).max() < 2
    assert not empty.is_digitised


def test_smaller_specimens_than_the_trained_ones_are_found(model):
    image, points = draw_tray(range(20, 24))
    found = load_model(model).predict_several(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    assert np.abs([2 * one.points + 0.5 for one in found] - points).mean() < 1.5


def test_ids_stay_when_a_later_prediction_finds_another_specimen(run, model):
    save_trays(a=range(20, 23))
    image = cv2.imread("trays/a.png")
    cv2.imwrite("trays/a.png", np.hstack([np.full_like(image[:, :170], 220), image[:, 170:]]))
    run("landmarks predict --keep-flagged --several", images="trays", model=model, out="out.tps")
    cv2.imwrite("trays/a.png", image)
    run("landmarks predict --keep-flagged --several --overwrite", images="trays", model=model, out="out.tps")
    columns = {one.id: int(one.points[:, 0].mean() // 170) for one in read_landmarks("out.tps").specimens}
    assert columns == {"a_1": 1, "a_2": 2, "a_3": 0}


def test_a_run_resumes_only_what_was_predicted_in_the_same_way(run, model, monkeypatch):
    truth, read = save_trays(a=[20, 21], b=[22, 23]), FolderImages.read

    def interrupted(self, image, **options):
        if image.name == "b.png":
            raise KeyboardInterrupt
        return read(self, image, **options)

    for first, resumes in (("", False), ("--several", True)):
        with monkeypatch.context() as patch:
            patch.setattr(FolderImages, "read", interrupted)
            run(
                f"landmarks predict --keep-flagged --overwrite {first}",
                images="trays",
                model=model,
                out="out.csv",
                jobs=1,
            )
        outcome = run(
            "landmarks predict --keep-flagged --several --overwrite", images="trays", model=model, out="out.csv"
        )
        assert ("Resuming" in outcome.err, error("out.csv", truth) < 1) == (resumes, True)


def test_without_the_option_a_second_specimen_is_named(run, model):
    save_trays(two=[20, 22], one=[23])
    cv2.imwrite("trays/usual.png", draw_leaf(24)[0][..., ::-1])
    outcome = run("landmarks predict", images="trays", model=model, out="out.csv")
    assert "More than one specimen is in two.png, and" in outcome.err


def test_an_ordinary_image_is_not_searched_for_a_second_specimen(model, monkeypatch):
    monkeypatch.setattr("cytomorph.landmarks.cascade.finder.Finder.screen", None)
    assert not load_model(model).predict(draw_leaf(24)[0]).has_company


def test_one_tray_trains_a_model_whose_error_is_measured(run):
    write_landmarks(save_trays(a=range(9)), "marked.tps")
    outcome = run("landmarks train", images="trays", landmarks="marked.tps", model="m", preset="fast", report="r.html")
    assert float(re.search(r"on 9 specimens in 1 image\. Held out: mean error ([\d.]+)", outcome.out)[1]) < 1.5
    truth = save_trays("new", b=range(20, 24))
    run("landmarks predict --keep-flagged --several", images="new", model="m", out="out.csv")
    assert error("out.csv", truth) < 1


def test_evaluation_pairs_specimens_by_place_and_flags_one_that_is_not_found(run, model):
    truth = save_trays(a=range(20, 25))
    absent = replace(truth.specimens[4], points=truth.points[4] + [170, 0])
    write_landmarks(replace(truth, specimens=[absent, *truth.specimens[::-1]]), "marked.tps")
    outcome = run("landmarks evaluate", images="trays", landmarks="marked.tps", model=model, report="r.html")
    assert "Tested on 6 specimens in 1 image" in outcome.out
    assert "1 that would be flagged: a.png #6." in outcome.out
    assert float(re.search(r"median ([\d.]+)", outcome.out)[1]) < 1


def test_python_crops_the_specimens_for_fitting(run):
    write_landmarks(save_trays(a=[1, 2]), "marked.tps")
    images, dataset = load_dataset("trays", "marked.tps")
    crops, points = crop_specimens(images, dataset.points)
    (x, y), (whole_x, whole_y) = points[1, 0].astype(int), dataset.points[1, 0].astype(int)
    assert crops[1].shape[1] < 250
    assert (
        crops[1][y - 3 : y + 3, x - 3 : x + 3] == images[1][whole_y - 3 : whole_y + 3, whole_x - 3 : whole_x + 3]
    ).all()
