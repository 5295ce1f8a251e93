"""Curves from a traced file to a predicted one."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph import Dataset, VotingCascade, find_curves, load_dataset, load_model, read_landmarks, write_landmarks
from cytomorph.cli import main
from cytomorph.shapes.curves import nearest_on
from cytomorph.shapes.pose import Pose, as_complex
from shells import NAMES, SIZE, draw_shell, save_shells

UNSEEN = range(20, 26)


@pytest.fixture(scope="module")
def shells(tmp_path_factory):
    """Shells with densely traced rims in train.tps and test.tps, and a model of 12 semilandmarks."""
    folder = tmp_path_factory.mktemp("shells")
    for name, seeds in {"train": range(10), "test": UNSEEN}.items():
        records = []
        for specimen in (one.flipped() for one in save_shells(seeds, folder / name)):
            landmarks, rim = (
                "".join(f"{x} {y}\n" for x, y in rows) for rows in (specimen.points, specimen.curves[0].points)
            )
            count = len(specimen.curves[0].points)
            records.append(f"LM=3\n{landmarks}CURVES=1\nPOINTS={count}\n{rim}IMAGE={specimen.image}\n")
        (folder / f"{name}.tps").write_text("".join(records))
    options = [f"--images={folder}/train", f"--landmarks={folder}/train.tps", f"--model={folder}/m", "--preset=fast"]
    assert main(["landmarks", "train", *options, "--semilandmarks=12", "--quiet"]) == 0
    return folder


def across(points, rim):
    return np.abs(nearest_on(as_complex(rim), as_complex(points), closed=False) - as_complex(points))


def test_a_predicted_curve_follows_the_edge_evenly_and_ends_on_its_landmarks(shells):
    model = load_model(shells / "m")
    (curve,), evenness = find_curves(model.names_), []
    for seed, pose in zip(
        UNSEEN, [Pose(62 * np.exp(0.3j * n), 120 + 90j, n % 2 == 1) for n in (0, 1, 0, -1, 10, 11)], strict=True
    ):
        image, _, rim = draw_shell(seed, pose)
        points = (prediction := model.predict(image)).points
        assert_array_equal(points[curve.indices[[0, -1]]], points[:2])
        assert across(points[curve.sliding], rim)[~prediction.absent[curve.sliding]].mean() < 0.35
        steps = np.abs(np.diff(as_complex(points[curve.indices])))
        # Points do not slide where one of them is flagged.
        evenness += [] if prediction.absent.any() else [steps.std() / steps.mean()]
    assert len(evenness) >= 3
    assert max(evenness) < 0.03


def test_on_noisy_images_curves_lie_nearer_the_edge_than_the_same_points_as_landmarks(shells):
    rng = np.random.default_rng(0)

    def noisy(image):
        return image + cv2.GaussianBlur(rng.normal(0, 70, image.shape), (0, 0), 1.5) + rng.normal(0, 8, image.shape)

    images, dataset = load_dataset(shells / "train", shells / "train.tps", semilandmarks=12)
    images = [*map(noisy, images)]
    models = [VotingCascade("fast").fit(images, dataset.points, names) for names in (dataset.names, None)]
    unseen = [(noisy(image), points, rim) for image, points, rim in map(draw_shell, range(20, 32))]
    traced, plain = (
        np.median([across(one.predict(image).points[4:-1], rim) for image, _, rim in unseen]) for one in models
    )
    assert traced < 0.85 * plain


def test_evaluation_takes_the_models_points_and_measures_across(run, shells):
    options = {"images": shells / "test", "landmarks": shells / "test.tps", "model": shells / "m"}
    outcome = run("landmarks evaluate", **options, report="report.html")
    count, mean, *_, within_radius, _ = re.search(r"curve 1, across(.*)", outcome.out)[1].split()
    assert (count, float(mean) < 0.5, float(within_radius[:-1]) > 70) == ("60", True, True)
    assert float(re.search(r"line to line, .* was (\S+) px for curve 1", outcome.out)[1]) < 0.6
    assert "From line to line" in Path("report.html").read_text()
    assert "semilandmarks slid" in Path("report.html").read_text()


def test_predictions_are_written_as_curves_and_can_be_trained_on_again(run, shells):
    outcome = run("landmarks predict", images=shells / "test", model=shells / "m", out="out.tps")
    assert "Placed 3 landmarks and 1 curve on 6 images." in outcome.out
    assert Path("out.tps").read_text().count("CURVES=1\nPOINTS=12\n") == 6
    assert Path("out.sliders.csv").read_text().split()[:2] == ["before,slide,after", "4,5,6"]
    _, dataset = load_dataset(shells / "test", "out.tps", accept_predictions=True)
    assert_allclose(dataset.points[0], load_model(shells / "m").predict(draw_shell(20)[0]).points, atol=1e-3)


def test_curves_that_a_program_holds_are_written_too(tmp_path):
    write_landmarks(Dataset("", NAMES, save_shells([0], tmp_path / "images")), tmp_path / "out.tps")
    (specimen,) = read_landmarks(tmp_path / "out.tps").specimens
    assert_allclose(specimen.points[[3, -1]], draw_shell(0)[1][:2] * [1, -1] + [0, SIZE[1]])


def test_too_few_semilandmarks_are_wrong_usage(run, shells):
    for command in ("convert --out=out.csv", f"train --model=m --images={shells}/train"):
        outcome = run(f"landmarks {command}", landmarks=shells / "train.tps", semilandmarks=2)
        assert (outcome.code, "from 3 to 1,000" in outcome.err) == (2, True)
