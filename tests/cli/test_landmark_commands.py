import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from cytomorph import load_model
from cytomorph.files.landmarks import read_landmarks
from cytomorph.jobs.demo.wings import NAMES
from sample_files import TPS


@pytest.fixture
def training(study, tmp_path):
    """Options for a copy of the training set, which a test may spoil."""
    shutil.copytree(study.folder / "train", tmp_path / "train")
    study.save_few_landmarks(tmp_path / "train.csv")
    return {"images": "train", "landmarks": "train.csv", "preset": "fast"}


@pytest.fixture
def testing(study):
    return {"images": study.folder / "test", "model": study.model}


def edit(path, pattern, replacement):
    Path(path).write_text(re.sub(pattern, replacement, Path(path).read_text()))


def test_help_loads_no_numerical_library():
    script = "import sys; from cytomorph.cli import main; main(['landmarks', 'train', '--help']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "--preset" in words
    assert not {"numba", "sklearn", "cv2", "SimpleITK", "scipy"} & set(words)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("landmarks train --model m", "needs --images and --landmarks"),
        ("landmarks predict --model m --images i --out o.csv --jobs 0", "--jobs: Input should be greater"),
        ("landmarks evaluate --images i --landmarks l", "needs --model or --folds"),
        ("landmarks evaluate --model m --folds 3", "but not both"),
        ("landmarks convert --landmarks l --out o.csv --y-axis left", "--y-axis"),
        ("landmarks paint", "paint"),
    ],
)
def test_wrong_usage_exits_with_2(run, command, message):
    outcome = run(command)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


def test_training_gives_the_same_file_in_any_folder_with_any_workers(run, training, study):
    shutil.copy(study.folder / "train.csv", "train.csv")
    outcome = run("landmarks train", **training, model="new/again.model", jobs=1)
    assert outcome.code == 0
    assert Path("new/again.model").read_bytes() == study.model.read_bytes()
    summary = Path("new/again.model.summary.txt").read_text()
    assert "Trained 12 landmarks on 12 images. Held out: mean error" in summary
    assert summary in outcome.out
    assert load_model(study.model).summary_["held_out_scores"]["overall"]["mean"] < 5


def test_training_names_each_bad_image_and_goes_on(run, training):
    Path("train/wing-01.jpg").write_text("[bold]lost[/]")
    edit("train.csv", r"(wing-02.jpg,L3 tip),[\d.]+", r"\1,4000")
    outcome = run("landmarks train", **training, model="m")
    assert outcome.code == 1
    assert "wing-01.jpg: is not a JPEG" in outcome.err
    assert re.search(r"train.csv, wing-02.jpg: landmark L3 tip at \(4000, .*outside the image", outcome.err)
    assert load_model("m").summary_["images_left_out"] == ["wing-01.jpg", "wing-02.jpg"]


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"(wing-03.jpg,L3 tip.*\n)", r"\1\1", "train.csv, line 12: wing-03.jpg has two points for landmark L3 tip"),
        ("wing-", "fly-", "train.csv: none of its images (fly-01.jpg"),
        ("wing-02.jpg", "WING-01.JPG", "two specimens, wing-01.jpg and WING-01.JPG, both belong to one"),
    ],
    ids=["two points", "other images", "digitised twice"],
)
def test_unusable_annotations_stop_the_training(run, training, pattern, replacement, message):
    edit("train.csv", pattern, replacement)
    outcome = run("landmarks train", **training, model="m")
    assert outcome.code == 1
    assert message in outcome.err
    assert not Path("m").exists()


def test_nothing_is_replaced_without_overwrite_and_no_input_with_it(run, training, testing):
    Path("old.tps").write_text(TPS)
    assert "already exists" in run("landmarks train", **training, model="old.tps").err
    assert "already exists" in run("landmarks predict", **testing, out="old.tps").err
    assert "also an input" in run("landmarks convert --overwrite", landmarks="old.tps", out="old.tps").err
    assert "also an input" in run("landmarks predict --overwrite", **testing, specimens="old.tps", out="old.tps").err
    assert Path("old.tps").read_text() == TPS
    assert run("landmarks predict --overwrite", **testing, out="old.tps").code == 0


def test_predictions_are_the_models_own_with_any_workers(run, testing, study):
    for jobs in (1, 2):
        outcome = run("landmarks predict --quiet", **testing, out=f"{jobs}.csv", jobs=jobs)
        assert (outcome.code, outcome.out, outcome.err) == (0, "", "")
    assert sorted(os.listdir()) == ["1.csv", "2.csv"]  # noqa: PTH208
    assert Path("1.csv").read_text() == Path("2.csv").read_text()
    assert (
        Path("1.csv").read_text().startswith("image,landmark,x,y,confidence,radius,predicted_at,origin\nwing-13.jpg,")
    )
    assert_allclose(read_landmarks("1.csv").specimens[0].points, study.unseen[0].points, atol=6)


def test_one_bad_image_does_not_lose_the_others(run, study):
    shutil.copytree(study.folder / "test", "in")
    Path("in/[red]:smile:.jpg").write_bytes(Path("in/wing-13.jpg").read_bytes()[:3000])
    Path("in/phone.HEIC").touch()
    outcome = run("landmarks predict", images="in", model=study.model, out="out.csv")
    assert outcome.code == 1
    assert "[red]:smile:.jpg: the image is damaged" in outcome.err
    assert "phone.HEIC" in outcome.err
    assert len(read_landmarks("out.csv").specimens) == 3


@pytest.mark.parametrize(("size", "cause"), [(0, "is not a Cytomorph landmark model"), (5000, "damaged or incomplete")])
def test_a_bad_model_is_named(run, study, size, cause):
    Path("bad.model").write_bytes(study.model.read_bytes()[:size])
    outcome = run("landmarks predict", images=study.folder / "test", model="bad.model", out="out.csv")
    assert outcome.code == 1
    assert re.fullmatch(f"Error: bad.model: .*{cause}.*\n", outcome.err)


def test_predicted_tps_takes_ids_and_scales_from_a_list(run, testing):
    Path("todo.tps").write_text("LM=0\nIMAGE=WING-14.JPG\nID=female 3\nSCALE=0,002\n")
    run("landmarks predict", **testing, out="out.tps", specimens="todo.tps", scale=0.5)
    labels = [(specimen.id, specimen.scale) for specimen in read_landmarks("out.tps").specimens]
    assert labels == [("wing-13", 0.5), ("female 3", 0.002), ("wing-15", 0.5)]


def test_evaluate_matches_landmarks_by_name(run, testing, study):
    header, *rows = (study.folder / "test.csv").read_text().splitlines()
    Path("reversed.csv").write_text("\n".join([header, *reversed(rows)]))
    Path("fewer.csv").write_text("\n".join([header, *(row for row in rows if "L2 tip" not in row)]))
    Path("other.csv").write_text("\n".join([header, *rows]).replace("L2 tip", "L1 tip"))
    straight = run("landmarks evaluate", **testing, landmarks=study.folder / "test.csv", pixel_size=0.1)
    assert re.search(r"2 mm +2.5 mm +3 mm +4 mm +radius", straight.out)
    assert all(name in straight.out for name in NAMES)
    assert float(re.search(r"mean error (\S+) mm", straight.out)[1]) < 0.2
    assert run("landmarks evaluate", **testing, landmarks="reversed.csv", pixel_size=0.1) == straight
    assert "only in the model: landmark L2 tip" in run("landmarks evaluate", **testing, landmarks="fewer.csv").err
    assert "are not the model's" in run("landmarks evaluate", **testing, landmarks="other.csv").err


def test_evaluate_warns_of_testing_on_training_images(run, training, study):
    assert run("landmarks evaluate", **training, model=study.model).code == 2
    del training["preset"]
    assert "may be too low" in run("landmarks evaluate", **training, model=study.model).err


def test_cross_validation_tests_each_image_once(run, training):
    outcome = run("landmarks evaluate", **training, folds=2)
    assert float(re.search(r"Tested on 12 images: mean error (\S+) px.*48 points", outcome.out)[1]) < 5
    assert "13 folds need as many" in run("landmarks evaluate", **training, folds=13).err


def test_convert_needs_images_only_to_turn_the_y_axis(run, study):
    source, images = study.folder / "test.csv", study.folder / "test"
    assert run("landmarks convert", landmarks=source, out="wide.csv", format="wide").code == 0
    assert "--images" in run("landmarks convert", landmarks=source, out="out.tps").err
    assert run("landmarks convert", landmarks=source, out="out.tps", images=images).code == 0
    assert run("landmarks convert", landmarks="out.tps", out="morphoj.txt").code == 0
    assert run("landmarks convert", landmarks="out.tps", out="back.csv", images=images, names=",".join(NAMES)).code == 0
    assert re.sub(r",[^,]*\n", "\n", Path("back.csv").read_text()) == source.read_text()


def test_one_labelled_image_trains_beside_images_that_cannot_be_read(run, training):
    edit("train.csv", r"wing-(0[2-9]|1).*\n", "")
    Path("train/wing-02.jpg").write_text("lost")
    outcome = run("landmarks train", **training, model="m", report="r.html")
    assert outcome.code == 0
    assert "on 1 image. Its error cannot be measured" in outcome.out
    summary = load_model("m").summary_
    assert (summary["training_images"], summary["held_out_scores"]) == (["wing-01.jpg"], None)
    assert f"label these next: {', '.join(summary['label_next'])}." in outcome.out
    assert len(set(summary["label_next"]) - {"wing-01.jpg", "wing-02.jpg"}) == 5


def test_the_images_of_one_individual_are_held_out_together(run, training):
    # Every wing is there twice, with the same wrong point, which only its twin can teach.
    rng, (header, *rows) = np.random.default_rng(0), Path("train.csv").read_text().splitlines()
    rows = [row.split(",") for row in rows if " tip," in row]
    rows = [f"{image},{name},{float(x) + rng.normal(0, 3)},{y}" for image, name, x, y in rows]
    Path("train.csv").write_text("\n".join([header, *rows, *(row.replace(".jpg", "b.jpg") for row in rows)]))
    names = [path.stem for path in Path("train").iterdir()]
    for name in names:
        shutil.copy(f"train/{name}.jpg", f"train/{name}b.jpg")
    lines = [f"{name}{end};{name}" for name in names for end in ("", "b")]
    Path("flies.csv").write_text("\n".join(["photo;fly", *lines]))

    def announced(**options):
        return float(re.search(r"mean error (\S+)", run("landmarks train --overwrite", **training, **options).out)[1])

    assert announced(model="m", groups="flies.csv") > 1.2 * announced(model="m")
    refused = run("landmarks evaluate", **training, folds=13, groups="flies.csv")
    assert "13 folds need as many annotated individuals, and there are 12" in refused.err


@pytest.fixture
def torn(study):
    """A folder with a wing whose tip lies outside the frame, and a blank image. Gives the wing's lost landmarks."""
    wing = study.unseen[0]
    edge = int(wing.points[NAMES.index("L2 tip"), 0]) - 12
    Path("torn").mkdir()
    cv2.imwrite("torn/cut.png", cv2.imread(study.folder / "test/wing-13.jpg")[:, :edge])
    cv2.imwrite("torn/empty.png", np.full((250, 400), 200, np.uint8))
    return wing.points[:, 0] > edge


@pytest.mark.parametrize("out", ["o.csv", "o.tps", "o.txt", "o.csv --format wide"])
def test_a_landmark_that_is_not_there_is_a_gap_in_every_format(run, torn, study, out):
    def gaps(options):
        outcome = run(f"landmarks predict --overwrite --out {out} {options}", images="torn", model=study.model)
        assert f"Flagged {torn.sum()} landmarks as outside the frame, broken off or covered: cut.png (L2" in outcome.out
        specimens = read_landmarks(out.split()[0], y_axis="up" if "tps" in out else "down").specimens
        return [(~one.present).tolist() for one in specimens]

    assert gaps("--report r.html") == [torn.tolist(), [True] * 12]
    assert "<b>Not there:</b> L2 tip" in Path("r.html").read_text()
    assert gaps("--keep-flagged") == [[False] * 12] * 2


def test_a_gap_that_a_person_fills_is_theirs_and_is_not_overwritten(run, torn, study):
    run("landmarks predict", images="torn", model=study.model, out="o.csv")
    edit("o.csv", "cut.png,L3 tip,,", "cut.png,L3 tip,200,100")
    assert read_landmarks("o.csv").specimens[0].origin[NAMES.index("L3 tip")] == "placed"
    assert "would be lost" in run("landmarks predict --overwrite", images="torn", model=study.model, out="o.csv").err
