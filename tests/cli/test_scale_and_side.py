import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

from cytomorph import load_dataset, read_landmarks, write_landmarks
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.procrustes import mirror_images


@pytest.fixture
def save_wings(study):
    """Save the unseen wings with this many pixels to a millimetre, or else at 72 dpi."""

    def save(*resolutions):
        Path("images").mkdir()
        for number, (wing, resolution) in enumerate(zip(study.unseen, resolutions, strict=True), start=13):
            if resolution:
                options = {"imagej": True, "resolution": (resolution, resolution), "metadata": {"unit": "mm"}}
                tifffile.imwrite(f"images/wing-{number}.tif", wing.image, **options)
            else:
                Image.fromarray(wing.image).save(f"images/wing-{number}.tif", dpi=(72, 72))
        return {"images": "images", "model": study.model}

    return save


def scales(path):
    return [specimen.scale for specimen in read_landmarks(path).specimens]


def mean_error(outcome):
    value, unit = re.search(r"mean error ([\d.]+) (\w+)", outcome.out).groups()
    return float(value), unit


def test_only_a_real_calibration_becomes_a_scale(run, save_wings):
    options = save_wings(100, 200, None)
    outcome = run("landmarks predict", **options, out="a.tps")
    assert scales("a.tps") == [0.01, 0.005, None]
    assert "only some specimens have a scale" in outcome.err
    run("landmarks predict", **options, out="b.tps", scale=3)
    assert scales("b.tps") == [3, 3, 3]


def test_errors_are_measured_with_each_images_calibration(run, save_wings, study):
    options = save_wings(100, 100, 100) | {"landmarks": study.folder / "test.csv"}
    pixels, _ = mean_error(run("landmarks evaluate", **options, pixel_size=1))
    assert mean_error(run("landmarks evaluate", **options)) == (pytest.approx(pixels / 100, rel=0.06), "mm")


def test_a_files_scales_are_used_only_if_every_specimen_has_one(run, study):
    options = {"images": study.folder / "test", "model": study.model}
    _, dataset = load_dataset(study.folder / "test", study.folder / "test.csv")

    def evaluate(*sizes):
        specimens = [replace(one, scale=size) for one, size in zip(dataset.specimens, sizes, strict=True)]
        write_landmarks(replace(dataset, specimens=specimens), "scaled.csv")
        return run("landmarks evaluate", **options, landmarks="scaled.csv")

    mixed, scaled = evaluate(None, 2, 2), evaluate(100, 1e-6, 1e-6)
    assert mean_error(mixed)[1] == "px"
    assert "have no scale: wing-13.jpg" in mixed.err
    first = float(re.search(r"wing-13\.jpg \(([\d.]+)", mixed.out)[1])
    assert mean_error(scaled) == (pytest.approx(100 * first / 3, abs=0.18), "units")


@pytest.mark.parametrize("out", ["out.tps", "out.csv"])
def test_mirrored_wings_are_exported_reflected_and_still_train_rightly(run, study, out):
    Path("images").mkdir()
    wing = study.unseen[0]
    for name, pixels in {"a": wing.image, "b": wing.image, "c": wing.image[:, ::-1]}.items():
        Image.fromarray(pixels).save(f"images/{name}.png")
    outcome = run("landmarks predict --reflect-mirrored", images="images", model=study.model, out=out)
    right, _, left = read_landmarks(out).specimens
    assert "reflected to the usual side (1): c.png" in outcome.err
    assert np.abs(left.points - right.points).mean() < 1
    assert left.predicted.all()
    _, dataset = load_dataset("images", out, accept_predictions=True)
    assert_allclose(dataset.points[2, :, 0], wing.image.shape[1] - 1 - left.points[:, 0])


def test_the_side_of_a_digitised_specimen_is_told_by_its_shape(study, tmp_path):
    _, dataset = load_dataset(study.folder / "test", study.folder / "test.csv")
    first, *others = dataset.specimens
    mixed = replace(dataset, specimens=[replace(first.reflected_in_image(), reflected=None), *others])
    write_landmarks(mixed, tmp_path / "out.csv", reflect_mirrored=True)
    written = read_landmarks(tmp_path / "out.csv").specimens
    assert [one.reflected for one in written] == [True, None, None]
    assert not mirror_images(as_complex(np.array([one.points for one in written]))).any()


def test_the_report_ends_with_a_methods_paragraph_that_owns_up_to_training_images(run, study):
    _, dataset = load_dataset(study.folder / "train", study.folder / "train.csv")
    specimens = [replace(one, group=["<i>", "b"][index % 2]) for index, one in enumerate(dataset.specimens)]
    write_landmarks(replace(dataset, specimens=specimens), "grouped.csv")
    options = {"images": study.folder / "train", "landmarks": "grouped.csv", "model": study.model}
    error, _ = mean_error(run("landmarks evaluate", **options, report="report.html"))
    page = Path("report.html").read_text()
    paragraph = re.search(r"<blockquote>(.*)</blockquote>\s*</body>", page)[1]
    assert float(re.search(r"a mean of ([\d.]+) px", paragraph)[1]) == error
    assert re.search(r"repeatability of shape, from a Procrustes ANOVA, was 0\.9", paragraph)
    assert "12 had the names of training images" in paragraph
    assert "The 2 groups explained" in paragraph
    assert "&lt;i&gt;" in page
    assert "<i>" not in page
