"""The whole loop as users run it: the command line for files, and properties for jobs."""

import csv
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

from cytomorph.errors import ImageError
from cytomorph.files.models import model_from_bytes
from cytomorph.landmarks.cascade import VotingCascade
from cytomorph.launch import watch
from cytomorph.workspace.cytomine.connection import Keys
from cytomorph.workspace.cytomine.images import CytomineImages
from lab import blank_images, request, status
from made_up_predictions import NAMES, predict
from standin import Faults


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return {(row["image"], row["landmark"]): row for row in csv.DictReader(file) if row["x"]}


def study_with_model(lab, leaves, model_file, names=None):
    study = lab.new_study(leaves.only(names or leaves.unmarked), leaves.names)
    study.metadata().attach("landmarks.model", model_file)
    return study


def test_corrections_survive_and_reach_the_second_model(lab, leaves, cytomorph, ask, tmp_path, monkeypatch):
    trained_on, fit = [], VotingCascade.fit

    def spy(self, images, points, *arguments, **options):
        trained_on.append(points)
        return fit(self, images, points, *arguments, **options)

    monkeypatch.setattr(VotingCascade, "fit", spy)
    study = lab.new_study(leaves.files)
    importing = ("cytomine", "import", "--project", study.id, "--landmarks", leaves.write_csv(tmp_path / "in.csv"))
    assert cytomorph(lab, *importing) == (0, "Added 36 points to 6 images.\n")
    assert ask(study, "train landmarks", preset="fast").startswith("done: train landmarks")
    np.testing.assert_equal(trained_on[0][:6], leaves.points[:6])
    assert np.isnan(trained_on[0][6:]).all()
    assert "18 points to proofread on 3 images" in ask(study, "predict landmarks")
    predicted = [study.point(image, name) for image in leaves.unmarked for name in leaves.names]
    errors = np.linalg.norm([(p.x, p.y) for p in predicted] - leaves.points[6:].reshape(-1, 2), axis=1)
    assert errors.mean() < 3

    moves = {("leaf6.png", "tip"): leaves.points[6, 3], ("leaf7.png", "base"): leaves.points[7, 0]}
    for place, position in moves.items():
        study.move(study.point(*place), *position)
    study.delete(study.point("leaf8.png", "left"))
    assert "15 points to proofread on 3 images" in ask(study, "predict landmarks")
    assert "on 8 images" in ask(study, "train landmarks")
    second = trained_on[-1]
    assert np.isfinite(second).all(axis=2).sum() == 38
    np.testing.assert_equal([second[6, 3], second[7, 0]], list(moves.values()))
    stored = study.metadata().download(study.metadata().files("landmarks.model")[-1])
    assert "Points: 36 placed, 2 corrected." in model_from_bytes(stored, "model").summary_["notes"]
    assert "15 points" in ask(study, "predict landmarks")

    assert cytomorph(lab, "cytomine", "export", "--project", study.id, "--out", "out.csv")[0] == 0
    rows = read_rows(tmp_path / "out.csv")
    assert len(rows) == len(study.points()) == 53
    assert ("leaf8.png", "left") not in rows
    corrected = {
        place: [float(row["x"]), float(row["y"])] for place, row in rows.items() if row["origin"] == "corrected"
    }
    assert corrected == {place: position.tolist() for place, position in moves.items()}
    assert {(row["origin"], bool(row["confidence"])) for row in rows.values()} == {
        ("placed", False),
        ("corrected", False),
        ("predicted", True),
    }


def test_a_request_on_an_image_is_about_that_image(lab, leaves, model_file, ask):
    study = study_with_model(lab, leaves, model_file)
    assert ask(study, " Predict  Landmarks", "leaf7.png").startswith("done")
    assert {point.image for point in study.points()} == {"leaf7.png"}
    assert [name for name, _ in study.links()] == ["leaf7.png"]


def test_a_choice_of_images_holds_for_one_job(lab, leaves, model_file, ask):
    study = study_with_model(lab, leaves, model_file)
    assert ask(study, "predict", images="leaf7.png").startswith("failed")
    assert "on 1 image" in ask(study, "predict landmarks", keep_flagged="true")
    assert "on 3 images" in ask(study, "predict landmarks")
    assert study.metadata().properties("cytomorph.keep_flagged")


@pytest.mark.parametrize(
    ("command", "settings", "message"),
    [
        ("predict landmarks", {}, "There is no model (landmarks.model) attached"),
        ("train landmarks", {"terms": "a, b"}, "a point with the term b on these images"),
        ("train landmarks", {"terms": "z"}, "has no term 'z'"),
        ("train landmarks", {"images": "other.png"}, "There is no image other.png"),
        ("train landmarks", {"preset": "quick"}, "The setting preset cannot be 'quick'"),
        ("train landmarks", {"presett": "fast"}, "has no setting 'presett'"),
        ("train landmarks", {"parameters": "T=5"}, "settings (parameters) do not go together: The method cascade has"),
        ("train landmarks", {"method": "lc"}, "too few training images"),
        ("predict", {}, "No such command. Write one of: train landmarks, predict landmarks"),
    ],
)
def test_a_request_that_cannot_work_fails_with_the_cause(current, ask, command, settings, message):
    study = current.new_study(blank_images(1), ["a", "b"])
    study.draw("image0.png", "a", 5, 5)
    shown = ask(study, command, **settings)
    assert shown.startswith("failed")
    assert message in shown


def test_a_contributor_cannot_predict_in_a_read_only_project(lab, cytomorph):
    study = lab.new_study(blank_images(1), isReadOnly=True)
    code, text = cytomorph(lab, "landmarks", "predict", "--project", study.id, "--model", "m", account="contributor")
    assert code == 1
    assert "read-only project" in text
    assert "takes a project manager" in text


def test_a_worker_with_wrong_keys_stops(current, cytomorph):
    current.keys["worker"] = Keys("wrong", "keys")
    code, text = cytomorph(current, "cytomine", "watch")
    assert code == 1
    assert "does not accept these keys" in text


def test_the_landmark_commands_take_a_project(current, leaves, model_file, cytomorph, tmp_path):
    study = study_with_model(current, leaves, model_file)
    (tmp_path / "local.model").write_bytes(model_file)
    for name in ("landmarks.model", "local.model"):
        code, text = cytomorph(current, "landmarks", "predict", "--project", study.id, "--model", name)
        assert (code, len(study.points())) == (0, 18)
        assert "18 points to proofread on 3 images" in text
        assert "Placed" not in text
    study.accept(study.point("leaf6.png", "tip"))
    code, text = cytomorph(current, "landmarks", "evaluate", "--project", study.id, "--model", "local.model")
    assert "Tested on 1 image" in text
    assert cytomorph(current, "landmarks", "predict", "--project", 1, "--model", "m", "--out", "x.csv")[0] == 2


def test_the_command_line_records_on_the_server_why_an_image_failed(
    current, leaves, model_file, cytomorph, monkeypatch
):
    def read(source, image, **options):
        if image.name == "leaf6.png":
            raise ImageError(f"{image.name}: the image is damaged.")
        return original(source, image, **options)

    study, original = study_with_model(current, leaves, model_file), CytomineImages.read
    monkeypatch.setattr(CytomineImages, "read", read)
    assert cytomorph(current, "landmarks", "predict", "--project", study.id, "--model", "landmarks.model")[0] == 1
    assert "the image is damaged" in study.home()


def test_a_worker_outlasts_an_outage_in_the_middle_of_a_job(current, leaves, model_file, monkeypatch):
    study = study_with_model(current, leaves, model_file)
    request(study, "predict landmarks")
    down, log, connection = threading.Event(), [], current.connect()

    def before(call):
        if call.path == "annotation.json" and call.method == "POST" and len(log) == 1:
            down.set()
        return "error" if down.is_set() else None

    def wait(seconds):
        if not down.is_set():
            raise KeyboardInterrupt
        assert status(study).startswith("running")
        down.clear()

    current.server.before = before
    monkeypatch.setattr(watch, "sleep", wait)
    with pytest.raises(KeyboardInterrupt):
        watch.watch(lambda: connection, [], log.append, interval=1)
    assert status(study).startswith("done")
    assert len(study.points()) == 18


@contextmanager
def worker_process(study):
    command = [sys.executable, "-m", "cytomorph", "cytomine", "watch"]
    with subprocess.Popen([*command, "--project", str(study.id)], env=study.lab.process_environment()) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_worker_that_is_told_to_stop_ends_without_an_error(current):
    study, looking = current.new_study(blank_images(1)), threading.Event()
    current.server.before = lambda call: looking.set()
    with worker_process(study) as process:
        assert looking.wait(60)
        process.terminate()
        assert process.wait(60) == 0


def test_a_killed_worker_leaves_its_request_to_the_next(lab, leaves, model_file, cytomorph):
    study = study_with_model(lab, leaves, model_file)
    study.draw("leaf6.png", "tip", 5, 5)
    request(study, "predict landmarks")
    uploading = threading.Event()

    def before(call):
        if (call.method, call.path) == ("POST", "annotation.json") and not uploading.is_set():
            process.kill()
            uploading.set()

    lab.server.before = before
    with worker_process(study) as process:
        assert uploading.wait(240)
    assert status(study).startswith("running")
    while len(study.points()) == 1:
        time.sleep(0.01)
    lab.server.faults = Faults(rate=0.2, kinds=("error", "lost reply"))
    while watch.serve(lab.connect(), [study.id], print):
        pass
    assert status(study).startswith("done")
    assert [(p.image, p.landmark) for p in study.points()] == [
        (i, n) for i in leaves.unmarked for n in sorted(leaves.names)
    ]
    assert study.point("leaf6.png", "tip").x == 5


def test_export_has_every_image_and_landmark(lab, cytomorph, tmp_path):
    study = lab.new_study(blank_images(2), NAMES)
    predict(study.open(), 5, images=["image0.png"])
    study.delete(study.point("image0.png", "c"))
    study.validate("image0.png")
    code, text = cytomorph(lab, "cytomine", "export", "--project", study.id, "--out", "out.tps")
    assert code == 0
    assert "written as gaps (1): image1.png" in text
    lines = [
        line for line in (tmp_path / "out.tps").read_text().splitlines() if not line.startswith(("ID=", "COMMENT="))
    ]
    assert lines == ["LM=3", "10 35", "20 35", "-1 -1", "IMAGE=image0.png", "LM=3", *["-1 -1"] * 3, "IMAGE=image1.png"]


class TestImport:
    def run(self, cytomorph, study, path, text):
        path.write_text(text)
        return cytomorph(study.lab, "cytomine", "import", "--project", study.id, "--landmarks", path)

    def test_tps_counts_y_from_the_bottom_and_names_match_in_any_case(self, lab, cytomorph, tmp_path):
        study = lab.new_study(blank_images(1))
        tps = "LM=2\n10.25 30\n-1 -1\nIMAGE=C:\\wings\\IMAGE0.PNG\nLM=2\n1 1\n2 2\nIMAGE=absent.png\n"
        code, text = self.run(cytomorph, study, tmp_path / "in.tps", tps)
        assert (code, study.positions()) == (0, [("image0.png", "1", 10.25, 10)])
        assert "absent.png" in text
        assert cytomorph(lab, "cytomine", "export", "--project", study.id, "--out", "out.tps")[0] == 0
        assert [float(number) for number in (tmp_path / "out.tps").read_text().split()[1:3]] == [10.25, 30]

    def test_repeating_it_doubles_nothing_and_moves_nothing(self, lab, cytomorph, tmp_path):
        study = lab.new_study(blank_images(1))
        rows = "image,landmark,x,y\nimage0.png,a,1,2\nimage0.png,b,3,4\n"
        faults = iter(["lost reply"])
        lab.server.before = lambda call: next(faults, None) if call.path == "annotation.json" and call.body else None
        self.run(cytomorph, study, tmp_path / "in.csv", rows)
        study.move(study.point("image0.png", "a"), 9, 9)
        _, text = self.run(cytomorph, study, tmp_path / "in.csv", rows)
        assert study.positions() == [("image0.png", "a", 9, 9), ("image0.png", "b", 3, 4)]
        assert "somebody has marked them elsewhere: 1 point, on image0.png (a)" in text

    def test_a_point_outside_its_image_fails_that_image_only(self, current, cytomorph, tmp_path):
        study = current.new_study(blank_images(2))
        rows = "image,landmark,x,y\nimage0.png,a,100,2\nimage1.png,a,3,4\n"
        code, text = self.run(cytomorph, study, tmp_path / "in.csv", rows)
        assert (code, study.positions()) == (1, [("image1.png", "a", 3, 4)])
        assert "image0.png: landmark a at (100, 2)" in text

    def test_predictions_do_not_become_training_data(self, current, cytomorph, tmp_path):
        study = current.new_study(blank_images(1))
        rows = "image,landmark,x,y,confidence\nimage0.png,a,1,2,0.9\n"
        assert "holds a model's predictions" in self.run(cytomorph, study, tmp_path / "in.csv", rows)[1]
        rows = "image,landmark,x,y,origin\nimage0.png,a,1,2,predicted\nimage0.png,b,3,4,accepted\n"
        self.run(cytomorph, study, tmp_path / "in.csv", rows)
        assert study.positions() == [("image0.png", "b", 3, 4)]


def test_check_passes_a_good_project(lab, cytomorph):
    code, text = cytomorph(lab, "cytomine", "check", "--project", lab.new_study(blank_images(1), ["a"]).id)
    assert code == 0
    notes = [line for line in text.splitlines() if not line.startswith("ok")]
    assert ["validate without accepting" in note for note in notes] == [True] * (lab.generation == "current")


def test_check_names_what_gets_in_a_proofreaders_way(current, cytomorph):
    study = current.new_study(blank_images(1), customUi={"project-explore-review": {"CONTRIBUTOR_PROJECT": False}})
    current.server.db.insert("ProjectDefaultLayer", study.id, user=1, hideByDefault=False)
    text = cytomorph(current, "cytomine", "check", "--project", study.id)[1]
    assert "contributors need the Review panel" in text
    assert "sends each move twice" in text


def test_download_gives_the_newest_files_and_keeps_them_in_the_folder(lab, cytomorph, tmp_path):
    study = lab.new_study(blank_images(1))
    for content in (b"old", b"new"):
        study.metadata().attach("landmarks.model", content)
    study.metadata("image0.png").attach("../../up.csv", b"table")
    assert cytomorph(lab, "cytomine", "download", "--project", study.id, "--out", "files")[0] == 0
    folder = f"files/{study.images['image0.png']['id']}-image0.png"
    assert {str(path.relative_to(tmp_path)): path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == {
        "files/landmarks.model": b"new",
        f"{folder}/__.._up.csv": b"table",
    }
    assert "already exists" in cytomorph(lab, "cytomine", "download", "--project", study.id, "--out", "files")[1]


def test_check_says_what_to_fix(lab, cytomorph):
    study = lab.new_study(blank_images(1), isRestricted=True, hideAdminsLayers=True)
    code, text = cytomorph(lab, "cytomine", "check", "--project", study.id)
    assert code == 1
    assert "managers' layers are hidden" in text
    assert "only managers can correct" in text
    assert (
        "takes a project manager"
        in cytomorph(lab, "cytomine", "check", "--project", study.id, account="contributor")[1]
    )
