"""Whatever a file's names, units and frame, its points land on their own image's pixels, or it is refused."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from cytomorph import Dataset, load_dataset, load_model, read_landmarks, write_landmarks
from cytomorph.errors import CytomorphError
from sample_files import (
    FCSV,
    LABEL_STUDIO,
    LABELME,
    MARKUPS,
    NAPARI,
    POINTS,
    STEREOMORPH,
    pillow_bytes,
    tiff_bytes,
)

BLANK = np.zeros((100, 1400), np.uint8)
FIRST = np.array(POINTS[0])


@pytest.fixture
def load(run):
    """Load a landmark file with the images in `in`, which holds a blank a.jpg unless a test has put others there."""

    def load(text, name="a.txt", **options):
        if not Path("in").exists():
            save("a.jpg", pillow_bytes(BLANK, "JPEG"))
        Path(name).write_text(text)
        return load_dataset("in", name, **options)[1]

    return load


@pytest.fixture
def wings(study):
    """The training wings, and a few of their landmarks."""
    _, dataset = load_dataset(study.folder / "train", study.folder / "train.csv", trust_labels=True)
    return dataset.reordered(dataset.names[::2])


def save(name, content):
    Path("in").mkdir(exist_ok=True)
    Path("in", name).write_bytes(content)


def save_calibrated(pixel_size, unit):
    save("a.tif", tiff_bytes(BLANK, imagej=True, resolution=(1 / pixel_size,) * 2, metadata={"unit": unit}))


def rows(points, pattern="a,{0},{1:.4f},{2:.4f}"):
    return "".join(pattern.format(number, *point) + "\n" for number, point in enumerate(points, start=1))


def tps(points, tail=""):
    return f"LM={len(points)}\n{rows(points, '{1:.5f} {2:.5f}')}IMAGE=a.jpg\n{tail}"


def coco(points, width, height):
    keypoints = [value for x, y in points.tolist() for value in (x, y, 2)]
    images = [{"id": 1, "file_name": "a.jpg", "width": width, "height": height}]
    return json.dumps({"images": images, "annotations": [{"image_id": 1, "keypoints": keypoints}]})


def write_moved(wings, move, name="moved.csv"):
    write_landmarks(replace(wings, specimens=[one.mapped(move) for one in wings.specimens]), name)
    return name


CLICKS = np.array([[11, 23], [1301, 41], [53, 62]])
UP = FIRST * [1, -1] + [0, 100]


@pytest.mark.parametrize(
    "text",
    [
        tps(UP * 0.05, "SCALE=0.05"),
        tps(UP, "SCALE=0.05"),
        "image,landmark,x (cm),y (cm),scale\n" + rows(FIRST * 0.5, "a,{0},{1},{2},0.5"),
        "image,landmark,x,y,unit,scale\n" + rows(FIRST * 0.5, "a,{0},{1},{2},mm,0.5"),
        "image,landmark,x,y,image_width,image_height\n" + rows(FIRST * 2, "a,{0},{1},{2},2800,200"),
        coco(FIRST / 2, 700, 50),
        coco(FIRST * 3, 4200, 300),
        json.dumps(
            [
                json.loads(
                    LABEL_STUDIO.replace("original_", "no_")
                    .replace('"y": 10.0', '"y": 20')
                    .replace("20.125", "40.25")
                    .replace('"y": 30.0', '"y": 60')
                )[0]
            ]
        ),
        LABELME,
        MARKUPS,
        FCSV,
        NAPARI,
    ],
    ids=lambda text: text[:25],
)
def test_points_are_converted_where_the_file_says_how(load, text):
    assert_allclose(load(text).points[0], FIRST, atol=1e-3)


@pytest.mark.parametrize(
    ("text", "pixel_size", "unit", "options"),
    [
        (" ,X,Y\n" + rows(CLICKS * 0.8, "{0},{1:.3f},{2:.3f}"), 0.8, "um", {}),
        (" ,X,Y\n" + rows(CLICKS * 0.031, "{0},{1:.3f},{2:.3f}"), 0.031, "mm", {}),
        (" ,X,Y\n" + rows(CLICKS, "{0},{1:.3f},{2:.3f}"), 0.8, "um", {}),
        ("image,landmark,x_mm,y_mm\n" + rows(CLICKS * 0.5), 0.5, "mm", {}),
        ("image,landmark,x,y\n" + rows(CLICKS * 0.031), 0.031, "mm", {}),
        ("image,landmark,x,y\n" + rows(CLICKS * 0.5), 0.5, "um", {"unit": "um"}),
    ],
    ids=["ImageJ in um", "ImageJ in mm", "ImageJ in pixels", "heading", "too small for pixels", "option"],
)
def test_points_are_converted_where_the_image_says_how(load, text, pixel_size, unit, options):
    save_calibrated(pixel_size, unit)
    assert_allclose(load(text, **options).points[0], CLICKS, atol=0.02)


def test_lengths_that_could_be_pixels_are_known_by_becoming_whole_ones(load):
    assert_allclose(load(tps(CLICKS * 0.37, "SCALE=0.37"), y_axis="down").points[0], CLICKS)
    assert_allclose(load(tps(CLICKS * 0.36, "SCALE=0.37"), y_axis="down").points[0], CLICKS * 0.36)


def test_imagej_is_not_guessed_at_where_pixels_and_lengths_both_fit(load):
    save_calibrated(1.05, "um")
    with pytest.raises(CytomorphError, match="may have measured in px or um"):
        load(" ,X,Y\n" + rows(FIRST + 0.137, "{0},{1:.3f},{2:.3f}"))


def test_slicer_believes_a_resolution_that_we_do_not(load):
    save("a.jpg", pillow_bytes(BLANK, "JPEG", dpi=(72, 72)))
    points = [{"position": [x * 25.4 / 72, y * 25.4 / 72, 0]} for x, y in FIRST]
    assert_allclose(load(json.dumps({"markups": [{"controlPoints": points}]})).points[0], FIRST, atol=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (tps(UP * 0.05), "look scaled to millimetres"),
        (tps(UP * 0.1, "SCALE=0.002"), "look scaled to millimetres"),
        ("image,landmark,x (mm),y (mm)\n" + rows(FIRST), "holds lengths in mm, not pixel positions"),
        (coco(FIRST, 1400, 400), "says that the image is 1400 x 400 pixels, but it is 1400 x 100"),
        (coco(FIRST, 700, 50), "says that the image is 700 x 50 pixels, but it is 1400 x 100"),
    ],
    ids=["mm", "another scale", "heading", "cropped", "wrong size"],
)
def test_other_points_that_are_not_in_pixels_are_refused(load, text, message):
    with pytest.raises(CytomorphError, match=message):
        load(text)


def test_a_user_can_say_that_points_in_a_corner_are_pixels(load):
    assert_allclose(load("image,landmark,x,y\n" + rows(FIRST / 20), unit="px").points[0], FIRST / 20)


def test_lengths_are_not_converted_into_a_file_that_calls_them_pixels(run):
    Path("a.mrk.json").write_text(MARKUPS)
    assert "is in mm, not in pixels" in run("landmarks convert", landmarks="a.mrk.json", out="out.csv").err


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (lambda points, size: points / 2, "multiplied by about 2"),
        (lambda points, size: (points - size * [0, 1]) / 4 + size * [0, 1], "multiplied by about (4|3.9)"),
        (lambda points, size: size - 1 - points, "turned by half"),
        (lambda points, size: (size - 1) * [1, 0] + points * [-1, 1], "mirrored"),
        (lambda points, size: points * 1.4, "images have such points, so none is used"),
    ],
    ids=["halved", "scaled from the bottom", "turned", "mirrored", "enlarged"],
)
def test_the_images_show_points_that_are_out_of_place(run, study, wings, move, message):
    size = np.array([wings.specimens[0].width, wings.specimens[0].height])
    landmarks = write_moved(wings, lambda points: move(points, size))
    with pytest.raises(CytomorphError, match=message):
        load_dataset(study.folder / "train", landmarks)
    outcome = run("landmarks evaluate", images=study.folder / "train", landmarks=landmarks, model=study.model)
    assert (outcome.code, outcome.out) == (1, "")
    assert run("landmarks convert", images=study.folder / "train", landmarks=landmarks, out="out.tps").code == 1


UNDOING = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


def save_tagged(folder, to, tag_of):
    """Store images so that a viewer shows them as they were."""
    Path(to).mkdir()
    for number, path in enumerate(sorted(folder.iterdir())):
        picture, exif = Image.open(path), Image.Exif()
        exif[274] = tag = tag_of(number)
        stored = picture.transpose(UNDOING[tag]) if tag in UNDOING else picture
        stored.save(Path(to, path.name), exif=exif, quality=95)
        assert ImageOps.exif_transpose(Image.open(Path(to, path.name))).size == picture.size


@pytest.mark.parametrize("tags", [*([tag] for tag in UNDOING), [1, 1, 3], [6, 8, 1]], ids=str)
@pytest.mark.parametrize("landmarks", ["wings.csv", "wings.tps"])
def test_points_on_displayed_images_turn_the_images(run, study, wings, tags, landmarks):
    save_tagged(study.folder / "train", "in", lambda number: tags[number % len(tags)])
    write_landmarks(wings, landmarks)
    images, dataset = load_dataset("in", landmarks)
    assert_allclose(dataset.points, wings.points)
    assert np.abs(images[2] - np.asarray(Image.open(study.folder / "train/wing-03.jpg"), float)).mean() < 2


@pytest.mark.parametrize("tag", [3, 6])
def test_points_on_stored_images_leave_them_alone(run, study, wings, tag):
    exif = Image.Exif()
    exif[274] = tag
    for path in (study.folder / "train").iterdir():
        save(path.name, pillow_bytes(Image.open(path), "JPEG", exif=exif, quality=95))
    write_landmarks(wings, "wings.tps")
    _, dataset = load_dataset("in", "wings.tps")
    assert_allclose(dataset.points, wings.points)
    assert dataset.specimens[0].as_displayed is False


def test_where_the_points_do_not_show_how_images_were_turned_the_user_says(run, study, wings):
    save_tagged(study.folder / "train", "in", lambda number: 3)
    size = np.array([wings.specimens[0].width, wings.specimens[0].height])
    stored = [one.mapped(lambda points: size - 1 - points) for one in wings.specimens]
    for name, specimens in {"one.csv": stored[:1], "mixed.csv": [*wings.specimens[:9], *stored[9:]]}.items():
        write_landmarks(Dataset(name, wings.names, specimens), name)
        with pytest.raises(CytomorphError, match="Pass --rotation-tags apply"):
            load_dataset("in", name)
    assert load_dataset("in", "one.csv", rotation_tags="ignore")[1].specimens[0].as_displayed is False


def test_predictions_are_written_as_the_labels_were_made(run, study):
    save_tagged(study.folder / "train", "in", lambda number: 6)
    save_tagged(study.folder / "test", "new", [6, 3, 1].__getitem__)
    study.save_few_landmarks("few.csv")
    assert run("landmarks train", images="in", landmarks="few.csv", model="m", preset="fast").code == 0
    run("landmarks predict", images="new", model="m", out="p.tps")
    run("landmarks convert", images="new", landmarks="p.tps", out="p.csv")
    truth = read_landmarks(study.folder / "test.csv")
    for predicted, true in zip(read_landmarks("p.csv").specimens, truth.specimens, strict=True):
        assert_allclose(predicted.points, true.reordered(truth.names, load_model("m").names_).points, atol=6)
    assert [one.as_displayed for one in read_landmarks("p.csv").specimens] == [True, True, None]


@pytest.mark.parametrize("text", [STEREOMORPH.replace("list>\n", "list><image.name>a.jpg</image.name>\n", 1), LABELME])
def test_a_files_own_name_beats_the_name_inside_it(load, text):
    for name in ("a.jpg", "b.jpg"):
        save(name, pillow_bytes(BLANK, "JPEG"))
    dataset = load(text, "b.txt")
    assert dataset.specimens[0].image == "b.jpg"
    assert any("name different images" in note for note in dataset.notes)
    assert load(text, "export.txt").specimens[0].image == "a.jpg"


def test_convert_names_only_images_that_exist(run, load):
    assert_array_equal(load("LM=3\n" + rows(UP, "{1} {2}") + "ID=a\n", "in.tps").points[0], FIRST)
    Path("in.tps").write_text(Path("in.tps").read_text() + "LM=3\n" + rows(UP, "{1} {2}") + "ID=female 3\n")
    run("landmarks convert", landmarks="in.tps", out="alone.tps")
    run("landmarks convert", landmarks="in.tps", images="in", out="matched.tps")
    assert Path("alone.tps").read_text().count("IMAGE=") == 0
    assert [line for line in Path("matched.tps").read_text().splitlines() if "IMAGE" in line] == ["IMAGE=a.jpg"]


def test_every_file_that_is_passed_over_is_listed(run, study):
    shutil.copytree(study.folder / "test", "in")
    others = ["scan.xyz", "no suffix", "sub/slide.svs", *(f"phone{number}.heic" for number in range(12))]
    Path("in/sub").mkdir()
    for name in others:
        Path("in", name).touch()
    outcome = run("landmarks predict", images="in", model=study.model, out="in/out.csv")
    assert [name for name in others if name not in outcome.err] == []
    assert "out.csv" not in run("landmarks predict --overwrite", images="in", model=study.model, out="in/out.csv").err
