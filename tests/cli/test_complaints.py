"""Ways in which users of other landmark programs have lost or spoiled their data."""

import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from cytomorph import VotingCascade, load_model
from cytomorph.files.choices import LandmarkInput
from cytomorph.files.landmarks import read_landmarks
from cytomorph.jobs.demo.wings import NAMES
from cytomorph.workspace.folder import FolderImages, folder_workspace
from sample_files import COCO, DLIB, TPS, WIDE, dicom_bytes, pillow_bytes, tiff_bytes


def blank(name, height=100, width=1400, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (width, height)).save(name, **options)


def annotations(landmarks, images="in"):
    workspace = folder_workspace(images, landmarks)
    return workspace.annotations.read(workspace.images.list())


def points_in(path):
    return {specimen.image: specimen.points for specimen in read_landmarks(path).specimens}


@pytest.fixture
def tps(run):
    """Two images of different heights, and their TPS file."""
    blank("in/a.jpg", 100)
    blank("in/b.jpg", 200)
    Path("in.tps").write_text(TPS)
    return {"landmarks": "in.tps", "images": "in"}


@pytest.fixture
def predict(run, study):
    """Predict on images, given as arrays or as the bytes of their files."""

    def predict(images, out="out.csv", **options):
        Path("in").mkdir(exist_ok=True)
        for name, image in images.items():
            Path("in", name).write_bytes(image if isinstance(image, bytes) else pillow_bytes(image, "PNG"))
        outcome = run("landmarks predict", images="in", model=study.model, out=out, **options)
        assert outcome.code == 0, outcome.err
        return outcome

    return predict


def test_tps_counts_y_from_the_bottom_of_each_image(run, tps):
    assert [points[0, 1] for points in annotations("in.tps").points] == [100 - 20, 200 - 21]
    run("landmarks convert", **tps, out="long.csv")
    run("landmarks convert", landmarks="long.csv", images="in", out="back.tps")
    assert Path("back.tps").read_text() == TPS


def test_a_wide_table_needs_its_y_axis_which_is_then_stated(run, tps):
    Path("wide.csv").write_text(WIDE)
    options = {"landmarks": "wide.csv", "images": "in"}
    assert "Pass --y-axis up" in run("landmarks train", **options, model="m").err
    assert "counts from the bottom" in run("landmarks convert", **options, y_axis="up", out="out.csv").err
    assert points_in("out.csv")["a.jpg"][0, 1] == 80


def test_the_points_can_be_seen_on_their_images_before_training_starts(run, study, monkeypatch):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(VotingCascade, "fit", interrupted)
    assert (
        run("landmarks train", images=study.folder / "train", landmarks=study.folder / "train.csv", model="m").code
        == 130
    )
    sheet = np.asarray(Image.open("m.annotations.jpg")).astype(int)[2:, 2:]
    for x, y in points_in(study.folder / "train.csv")["wing-01.jpg"].round().astype(int):
        assert sheet[y, x, 0] - sheet[y, x, 2] > 130, "an orange dot"


def test_minus_one_is_a_gap_before_any_flip_and_again_on_export(run, tps):
    assert np.isnan(annotations("in.tps").points[1]).tolist() == [[False] * 2, [True] * 2, [False] * 2]
    assert "negNA = TRUE" in run("landmarks convert", **tps, out="out.tps").err


def test_other_negative_values_are_explained_not_taken_for_gaps(run):
    Path("aligned.tps").write_text("LM=3\n-1 0.5\n-0.2 -1\n1.2 0.5\nID=0\n")
    outcome = run("landmarks convert", landmarks="aligned.tps", out="out.tps")
    assert outcome.code == 1
    assert "cannot be pixel positions" in outcome.err


def test_an_empty_scale_harms_nothing_and_a_mixture_is_reported(run):
    Path("in.tps").write_text(TPS.replace("0.004", ""))
    assert "could mix units. Without one: b.jpg" in run("landmarks convert", landmarks="in.tps", out="out.tps").err
    assert Path("out.tps").read_text() == TPS.replace("SCALE=0.004\n", "")


def test_decimal_commas_latin_1_and_windows_paths(run):
    blank("in/aile é.jpg")
    Path("in.tps").write_bytes("LM=1\r\n1260,50000 79,00000\r\nIMAGE=C:\\Users\\Zoé\\aile é.jpg\r\n".encode("latin-1"))
    assert [(one.image, one.points.tolist()) for one in annotations("in.tps").specimens] == [
        ("aile é.jpg", [[1260.5, 21]])
    ]
    run("landmarks convert", landmarks="in.tps", out="out.tps")
    assert "1260.5 79\n" in Path("out.tps").read_text("utf-8")


def test_curve_points_are_never_taken_for_landmarks(run):
    text = TPS.replace("IMAGE=a", "CURVES=1\nPOINTS=2\n1 2\n3 4\nIMAGE=a")
    Path("curves.tps").write_text(text)
    Path("broken.tps").write_text(text.replace("CURVES=1\nPOINTS=2\n", ""))
    assert (
        "Left out curve 1: it has fewer than three points"
        in run("landmarks convert", landmarks="curves.tps", out="out.tps").err
    )
    assert Path("out.tps").read_text() == TPS
    assert "line 1: LM=3 is followed by 5" in run("landmarks convert", landmarks="broken.tps", out="no.tps").err


def test_ten_comes_after_nine_in_every_export(run):
    parts = "".join(f'<part name="{n}" x="{10 + int(n)}" y="5"/>' for n in sorted(map(str, range(12))))
    Path("in.xml").write_text(f'<dataset><images><image file="a.jpg"><box>{parts}</box></image></images></dataset>')
    blank("in/a.jpg")
    for format in ("long", "wide", "tps", "morphoj"):
        run("landmarks convert", landmarks="in.xml", images="in", out=format, format=format)
        assert read_landmarks(format, y_axis="down").specimens[0].points[:, 0].tolist() == list(range(10, 22))


def test_tps_landmarks_are_numbered_or_take_a_list_of_names(run, tps):
    assert annotations("in.tps").names == ("1", "2", "3")
    Path("names.txt").write_text("tip\nbase, left\nnotch\n")
    run("landmarks convert", **tps, names="names.txt", out="out.csv")
    assert read_landmarks("out.csv").names == ("tip", "base, left", "notch")
    assert (
        "has 3 landmarks, but the list of names has 2" in run("landmarks convert", **tps, names="a,b", out="no.csv").err
    )


def test_no_image_or_record_vanishes_without_a_message(run):
    for name in ("in/sub/A&B.JPG", "in/extra.png"):
        blank(name)
    Path("in/IM0001").write_bytes(dicom_bytes(np.zeros((4, 4), np.uint16)))
    Path("in.tps").write_text(TPS.replace("a.jpg", "a&b.jpg"))
    found = annotations("in.tps")
    assert [image.name for image in found.images] == ["sub/A&B.JPG"]
    assert found.notes == [
        "Listed in the landmark file, but not among the images (1): b.jpg.",
        "Unlabelled images (2): extra.png, IM0001.",
    ]


def test_an_orientation_tag_moves_no_point_and_is_reported(predict, study):
    exif = Image.Exif()
    exif[274] = 6
    image = study.unseen[0].image
    outcome = predict(
        {"plain.jpg": pillow_bytes(image, "JPEG"), "tagged.jpg": pillow_bytes(image, "JPEG", exif=exif)}, "out.tps"
    )
    assert "turn 1 image: tagged.jpg" in outcome.err
    assert_array_equal(*points_in("out.tps").values())
    back = annotations(LandmarkInput(landmarks="out.tps", accept_predictions=True))
    assert_allclose(back.points, [study.unseen[0].points] * 2, atol=6)
    assert "tagged.jpg" in back.notes[-1]
    assert load_model(study.model).summary_["exif_orientation"] == "ignored"


@pytest.mark.parametrize("channels", [slice(None), 1], ids=["colour", "grey"])
def test_8_12_and_16_bits_give_the_same_points(predict, study, channels):
    image = study.unseen[0].image[..., channels]
    deep = image.astype(np.uint16)
    versions = {
        "8.png": image,
        "12.tif": tiff_bytes(deep * 16),
        "16.tif": tiff_bytes(deep * 257),
        "16.png": cv2.imencode(".png", (deep if deep.ndim == 2 else deep[..., ::-1]) * 256)[1].tobytes(),
        "16.dcm": dicom_bytes(deep * 257, "MONOCHROME2" if deep.ndim == 2 else "RGB"),
    }
    predict(versions)
    points = points_in("out.csv")
    for name in versions:
        assert np.linalg.norm(points[name] - points["8.png"], axis=1).max() < 0.1, name


def test_points_are_in_each_images_own_pixels(predict, study):
    wing = study.unseen[0]
    padded = np.pad(wing.image, ((120, 10), (30, 60), (0, 0)), "edge")
    predict({"padded.png": padded, "doubled.png": cv2.resize(wing.image, None, fx=2, fy=2)})
    points = points_in("out.csv")
    for restored in (points["padded.png"] - [30, 120], (points["doubled.png"] - 0.5) / 2):
        assert np.linalg.norm(restored - wing.points, axis=1).mean() < 2


def test_images_of_a_size_that_training_never_saw_are_named(predict, study):
    wing = study.unseen[0].image
    outcome = predict({"usual.png": wing, "doubled.png": cv2.resize(wing, None, fx=2, fy=2)})
    assert "not seen the size of 1 image, so check these first: doubled.png." in outcome.err


def test_a_wing_of_the_other_side_is_found_and_reported(predict, study):
    wing = study.unseen[0]
    outcome = predict({"left.png": wing.image[:, ::-1], "right.png": wing.image})
    assert "mirror images of the usual side (1), with points as they lie: left.png" in outcome.err
    assert Path("out.csv").read_text().count(",TRUE,(") == len(NAMES)
    mirrored = wing.points * [-1, 1] + [wing.image.shape[1] - 1, 0]
    assert np.linalg.norm(points_in("out.csv")["left.png"] - mirrored, axis=1).mean() < 2


def test_a_symmetric_structure_takes_declared_pairs(run, study):
    study.save_few_landmarks("few.csv")
    options = {"images": study.folder / "train", "landmarks": "few.csv", "preset": "fast", "model": "m"}
    assert run("landmarks train", **options, pairs="L2 tip").code == 2
    assert "name 'L9 tip'" in run("landmarks train", **options, pairs="L2 tip:L9 tip").err
    assert "not symmetric" in run("landmarks train", **options, pairs="L2 tip:L5 tip, L3 tip:L4 tip").err
    rows = Path("few.csv").read_text().splitlines()
    Path("few.csv").write_text("\n".join(row for row in rows if ",L3" not in row and ",L4" not in row))
    run("landmarks train", **options, pairs="L2 tip:L5 tip")
    assert load_model("m").symmetric_pairs == (("L2 tip", "L5 tip"),)


def test_points_in_millimetres_are_not_taken_for_pixels(run):
    blank("in/a.jpg", 1000)
    Path("in.tps").write_text("LM=3\n1.5 12.25\n14 9\n8 3.5\nIMAGE=a.jpg\n")
    assert "look scaled to millimetres" in run("landmarks train", images="in", landmarks="in.tps", model="m").err


def test_training_does_not_keep_its_images_in_memory(run, study, monkeypatch):
    read, handed_out, alive = FolderImages.read, [], []

    def watched(self, image, **options):
        alive.append(sum(reference() is not None for reference in handed_out))
        pixels = read(self, image, **options)
        handed_out.append(weakref.ref(pixels))
        return pixels

    monkeypatch.setattr(FolderImages, "read", watched)
    study.save_few_landmarks("few.csv")
    options = {"images": study.folder / "train", "landmarks": "few.csv", "preset": "fast"}
    assert run("landmarks train", **options, model="m", jobs=1).code == 0
    assert max(alive) <= 3


@pytest.mark.parametrize(
    ("n_landmarks", "message"), [(100, "will take about 6 GB of memory"), (300, "over the limit of 2,000 MB")]
)
def test_a_large_training_says_so_before_it_starts(run, monkeypatch, n_landmarks, message):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(VotingCascade, "fit", interrupted)
    rows = "".join(f"{10 + number} {10 + number % 50}\n" for number in range(n_landmarks))
    Path("in.tps").write_text("".join(f"LM={n_landmarks}\n{rows}IMAGE={name}.jpg\n" for name in "abcde"))
    for name in "abcde":
        blank(f"in/{name}.jpg")
    assert message in run("landmarks train", images="in", landmarks="in.tps", model="m", preset="accurate").err


def test_the_size_of_a_model_is_foreseen(study):
    model = load_model(study.model)
    assert 0.5 < model.expected_bytes(len(model.names_)) / Path(study.model).stat().st_size < 2


def test_an_interrupted_prediction_resumes(run, study, monkeypatch):
    shutil.copytree(study.folder / "test", "in")
    options, read, names = {"images": "in", "model": study.model, "jobs": 1}, FolderImages.read, []

    def interrupted_once(self, image, **options):
        names.append(image.name)
        if len(names) == 3:
            raise KeyboardInterrupt
        return read(self, image, **options)

    monkeypatch.setattr(FolderImages, "read", interrupted_once)
    assert run("landmarks predict", **options, out="out.csv").code == 130
    assert not Path("out.csv").exists()
    shutil.copy("in/wing-15.jpg", "in/wing-14.jpg")
    with Path("out.csv.partial").open("a") as journal:
        journal.write('\n["wing-15.jpg", ["cut sho')
    assert "had finished 1 image" in run("landmarks predict", **options, out="out.csv").err
    assert names[3:] == ["wing-14.jpg", "wing-15.jpg"]
    run("landmarks predict", **options, out="whole.csv")
    assert Path("out.csv").read_text() == Path("whole.csv").read_text()
    assert not Path("out.csv.partial").exists()


def test_absent_anatomy_can_be_exported_as_missing(predict, study):
    torn = study.unseen[0].image.copy()
    tip, root = NAMES.index("L3 tip"), NAMES.index("L2-L3 fork")
    torn[:, int(study.unseen[0].points[tip, 0]) - 35 :] = torn[5, 5]
    predict({"torn.png": torn}, min_confidence=0.5)
    assert np.isnan(points_in("out.csv")["torn.png"][[tip, root], 0]).tolist() == [True, False]


def test_an_image_without_a_specimen_gets_no_points_in_tps(predict):
    predict({"empty.png": np.random.default_rng(0).integers(200, 220, (250, 400, 3), np.uint8)}, "out.tps")
    assert np.isnan(points_in("out.tps")["empty.png"]).all()


def test_partly_annotated_images_are_used_and_counted(run, study):
    study.save_few_landmarks("few.csv")
    rows = Path("few.csv").read_text().splitlines()
    Path("some.csv").write_text(
        "\n".join(row for row in rows if not row.startswith(("wing-01.jpg,L3", "wing-02.jpg,L3")))
    )
    outcome = run("landmarks train", images=study.folder / "train", landmarks="some.csv", model="m", preset="fast")
    assert load_model("m").image_counts_ == (12, 10, 12, 12)
    assert "Marked on fewer than the 12 images: L3 tip (10)." in outcome.out


@pytest.mark.parametrize(
    "text",
    [
        "# Markups fiducial file version = 4.11\n# CoordinateSystem = LPS\nnode_0,1.5,2.5,3.5,0,0,0,1,1,1,1,a,,\n",
        '{"markups": [{"coordinateSystem": "LPS", "controlPoints": [{"position": [1.5, 2.5, 3.5]}]}]}',
        "LM3=1\n1.5 2.5 3.5\nID=a\n",
    ],
    ids=["fcsv", "markups", "TPS"],
)
def test_3d_data_is_refused_rather_than_flattened(run, text):
    Path("skull.txt").write_text(text)
    assert "holds 3D landmarks" in run("landmarks convert", landmarks="skull.txt", out="out.csv").err


@pytest.mark.parametrize("text", [DLIB, COCO], ids=["dlib", "COCO"])
def test_the_installed_package_works_alone_and_truncates_nothing(tmp_path, text):
    (tmp_path / "in").write_text(text)
    command = [sys.executable, "-m", "cytomorph", "landmarks", "convert", "--landmarks", "in", "--out", "out.csv"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert "a.jpg,base,1300,40.25\n" in (tmp_path / "out.csv").read_text()
