"""What the landmark page's requests do to the landmark file. No browser and no training take part."""

import os
import shutil
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from cytomorph import load_model, read_image, save_model
from cytomorph.dataset import Origin
from cytomorph.files.choices import LandmarkInput
from cytomorph.files.landmarks import read_landmarks
from cytomorph.landmarks.prediction import Prediction
from cytomorph.pages.landmarks import workers
from cytomorph.pages.landmarks.learning import Learner, _fingerprint, model_path, stored_model
from cytomorph.pages.landmarks.routes import LandmarkPage, open_session
from cytomorph.pages.landmarks.session import Predicted
from cytomorph.pages.server import create_app
from cytomorph.workspace.folder import FolderImages, folder_workspace
from cytomorph.workspace.folder.annotations import predicted_specimen
from cytomorph.workspace.progress import SilentProgress

POINTS = np.array([[10.0, 20.0], [60.0, 15.0], [40.0, 50.0]])
NAMES = ["base", "tip", "notch"]
PLACED, CORRECTED, ACCEPTED, PREDICTED, REJECTED = Origin
TPS = "LM=3\n10 40\n60 45\n40 10\nIMAGE={}\nID={}\nSCALE=0.5\n"


class Page:
    """Sends what a tab would send. Making another on the same file is a restart."""

    def __init__(self, path, **options):
        self.path = path
        self.session = open_session(
            FolderImages(path.parent / "images", SilentProgress()), LandmarkInput(landmarks=path, **options)
        )
        page = LandmarkPage(Learner(self.session, None, None, None)).blueprint()
        self.client = create_app(page, "token", 80).test_client()

    def get(self, path):
        return self.client.get(f"/token/api/{path}")

    def post(self, path, body):
        return self.client.post(f"/token/api/{path}", json=body)

    def send(self, kind, image=0, tab="one", **edit):
        shown = self.get(f"images/{image}").json
        seen = {
            landmark: [*point["at"], point["confidence"], point["radius"]]
            for landmark, point in enumerate(shown["points"])
            if point["origin"] == "predicted"
        }
        edit = {"kind": kind, "image": image, "seen": seen, "seen_names": shown["names"], **edit}
        return self.post("edits", {"tab": tab, "edits": [edit]})

    def edit(self, kind, image=0, **edit):
        assert self.send(kind, image, **edit).json["refusals"] == []

    def refusal(self, kind, image=0, **edit):
        return " ".join(self.send(kind, image, **edit).json["refusals"])

    def mark_first(self):
        for name, at in zip(NAMES, POINTS.tolist(), strict=True):
            self.edit("add", names=[name], at=at)
        return self

    def predict(self, scores, points=POINTS):
        """Stand in for the model, on the images that `scores` has by number."""
        made_up = Prediction(points, np.full(3, 0.9), np.full(3, 2.0))
        images = {self.session.images.images[number]: score for number, score in scores.items()}
        predicted = [Predicted(predicted_specimen(one, made_up), score) for one, score in images.items()]
        self.session.add_predictions(self.session.work.names, predicted)

    def stored(self):
        """Read the file anew, as a restart would."""
        return {one.image: one for one in Page(self.path).session.work.specimens.values()}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for number in range(10):
        cv2.imwrite(str(tmp_path / f"images/{number}.png"), np.full((60, 80), 20 * number, np.uint8))
    return tmp_path


@pytest.fixture(params=["points.csv", "points.tps"])
def page(folder, request):
    return Page(folder / request.param).mark_first()


def test_clicks_make_a_file_that_training_reads(page, folder):
    workspace = folder_workspace(folder / "images", page.path, progress=SilentProgress())
    assert_array_equal(workspace.annotations.read(workspace.images.list()).points, [POINTS])
    assert Page(page.path).get("state").json["names"] == NAMES


def test_every_origin_outlasts_a_restart_and_only_peoples_points_teach(page):
    page.predict({1: 0.5, 2: 0.5, 3: 0.5})
    page.edit("place", 1, landmark=0, at=[11, 21])
    page.edit("absent", 2, landmark=1)
    page.edit("approve", 2)
    page.edit("unusable", 4, unusable=True)
    assert {name: one.origin for name, one in page.stored().items()} == {
        "0.png": (PLACED,) * 3,
        "1.png": (CORRECTED, PREDICTED, PREDICTED),
        "2.png": (ACCEPTED, REJECTED, ACCEPTED),
        "4.png": (REJECTED,) * 3,
    }
    assert [image.name for image in page.session.training_set().images] == ["0.png", "2.png"]


def test_approving_accepts_what_was_on_the_screen_and_not_a_newer_prediction(page):
    page.predict({1: 0.5}, POINTS + 5)
    page.edit("approve", 1, seen={number: [*at, 0.9, 2] for number, at in enumerate(POINTS.tolist())})
    page.predict({1: 0.5}, POINTS + 7)
    assert_array_equal(page.stored()["1.png"].points, POINTS)
    assert [point["at"] for point in page.get("images/1").json["points"]] == POINTS.tolist()


def test_stored_guesses_give_way_to_a_model_and_surer_predictions_do_not(page):
    for image, rating in ((1, [0.001, None]), (2, [0.9, 1.0])):
        page.edit("place", image, landmark=0, at=[1, 1], seen={1: [5, 5, *rating]})
    page.predict({1: 0.5, 2: 0.5})
    assert [page.get(f"images/{image}").json["points"][1]["at"] for image in (1, 2)] == [[60, 15], [5, 5]]


def test_a_gap_is_absent_only_if_the_user_says_so(page):
    page.predict({1: 0.5}, POINTS * [[1], [np.nan], [1]])
    assert "still has landmarks to place" in page.refusal("approve", 1)
    page.edit("approve", 1, gaps_are_absent=True)
    assert page.stored()["1.png"].origin == (ACCEPTED, REJECTED, ACCEPTED)
    assert page.get("state").json["rate"]["corrected"] == 0


def test_images_that_teach_come_first_and_then_the_doubtful(page):
    page.predict({1: 0.9, 2: 0.2, 3: 0.5, 4: 0.95, 5: 0.99})
    page.session.label_next = ["4.png"]
    page.edit("place", 5, landmark=0, at=[1, 1])
    assert page.get("state").json["order"] == [5, 4, 2, 3, 1, 6, 7, 8, 9, 0]


def test_the_rate_counts_moved_and_deleted_predictions(page):
    page.predict(dict.fromkeys(range(1, 5), 0.5))
    page.edit("place", 1, landmark=0, at=[1, 1])
    page.edit("absent", 2, landmark=0)
    for image in range(1, 5):
        page.edit("approve", image)
    assert Page(page.path).get("state").json["rate"] == {"images": 4, "predictions": 12, "corrected": 2, "streak": 2}


@pytest.mark.parametrize("seed", range(3))
def test_undoing_any_edits_restores_the_file_and_redoing_repeats_them(page, seed):
    rng, start = np.random.default_rng(seed), page.path.read_bytes()
    page.predict(dict.fromkeys(range(1, 4), 0.5))
    choices = [
        ("place", {"landmark": 1, "at": rng.uniform(0, 50, 2).tolist()}),
        ("absent", {"landmark": 2}),
        ("approve", {"gaps_are_absent": True}),
        ("unusable", {"unusable": True}),
        ("add", {"names": [""], "at": [5, 5]}),
        ("scale", {"ends": [[0, 0], [3, 4]], "length": 2, "scope": "following"}),
    ]
    edits = [choices[index] for index in rng.integers(len(choices), size=12)]
    n_made = sum(not page.refusal(kind, int(rng.integers(4)), **edit) for kind, edit in edits)
    end = page.path.read_bytes()
    assert end != start
    for kind, expected in (("undo", start), ("redo", end)):
        for _ in range(n_made):
            page.edit(kind)
        assert page.path.read_bytes() == expected


def test_undo_never_takes_away_another_tabs_work(page):
    page.edit("place", landmark=0, at=[1, 1])
    page.edit("place", landmark=1, at=[2, 2], tab="two")
    assert "edited elsewhere" in page.refusal("undo")
    assert_array_equal(page.stored()["0.png"].points[:2], [[1, 1], [2, 2]])


def test_a_landmark_is_removed_only_if_no_other_image_has_it(page):
    page.edit("place", 1, landmark=0, at=[1, 1])
    assert "other images" in page.refusal("remove", landmark=0)
    page.edit("remove", landmark=1)
    assert_array_equal(page.stored()["0.png"].points, POINTS[[0, 2]])
    assert "has changed" in page.refusal("place", landmark=1, at=[2, 2], tab="two", seen_names=NAMES)


def test_a_scale_holds_for_a_series_up_to_the_next_and_not_for_another_camera(page, folder):
    cv2.imwrite(str(folder / "images/3.png"), np.zeros((70, 90), np.uint8))
    page.edit("scale", 5, ends=[[0, 0], [30, 40]], length=5)
    page.edit("scale", 1, ends=[[0, 0], [30, 40]], length=1, scope="following")
    scales = {name: one.scale for name, one in page.stored().items()}
    assert scales == {"0.png": None, "1.png": 0.02, "2.png": 0.02, "4.png": 0.02, "5.png": 0.1}


@pytest.mark.parametrize("name", ["=1+1", 'a,"b"', "<b>é</b>", "007"])
def test_a_name_comes_back_as_it_was_shown(page, name):
    page.edit("rename", landmark=0, name=name)
    assert Page(page.path).get("state").json["names"] == page.get("state").json["names"] != NAMES
    assert b",=" not in page.path.read_bytes()


@pytest.mark.parametrize(
    "edit",
    [
        {"kind": "rename", "landmark": 0, "name": "TIP"},
        {"kind": "rename", "landmark": 0, "name": " "},
        {"kind": "place", "landmark": 3, "at": [1, 1]},
        {"kind": "place", "landmark": 0, "at": ["NaN", 1]},
        {"kind": "place", "landmark": 0, "at": [1, 1], "image": 10},
        {"kind": "scale", "ends": [[1, 1], [1, 1]], "length": 1},
    ],
)
def test_a_bad_edit_is_explained_and_changes_nothing(page, edit):
    before = page.path.read_bytes()
    answer = page.post("edits", {"tab": "one", "edits": [{"image": 0, **edit}]}).json
    assert answer.get("error") or answer["refusals"]
    assert page.path.read_bytes() == before


def test_a_file_that_another_program_changed_is_read_before_it_is_written(page):
    os.utime(page.path, (1, 1))
    page.edit("place", landmark=1, at=[61, 16])
    theirs = page.path.read_text().replace("10", "12")
    page.path.write_text(theirs)
    assert page.send("place", landmark=2, at=[41, 51]).status_code == 409
    assert page.get("state").json["changedElsewhere"]
    assert page.path.read_text() == theirs
    page.post("reload", {})
    page.edit("place", landmark=2, at=[41, 51])
    assert_array_equal(page.stored()["0.png"].points, [[12, 20], [61, 16], [41, 51]])


@pytest.mark.parametrize("is_running", [True, False])
def test_work_that_another_program_saves_over_is_kept_aside(page, folder, is_running):
    old = page.path.read_bytes()
    page.edit("place", 1, landmark=0, at=[1, 1])
    ours = page.path.read_bytes()
    page.path.write_bytes(old)
    page = page if is_running else Page(page.path)
    page.post("reload", {})
    (copy,) = folder.glob(".*/overwritten-*")
    assert copy.name in " ".join(page.get("state").json["notes"])
    page.edit("place", landmark=0, at=[2, 2])
    assert copy.read_bytes() == ours


def test_an_edit_that_cannot_be_written_is_not_shown_as_saved(page, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    answer = page.send("place", landmark=0, at=[1, 1])
    assert (answer.status_code, "No space" in answer.json["error"]) == (503, True)
    assert page.get("images/0").json["points"][0]["at"] == [10, 20]


def test_a_tps_file_keeps_its_order_its_labels_and_specimens_without_an_image(folder):
    path, original = folder / "old.tps", "".join(TPS.format(f"{name}.png", 2) for name in ("D:\\7", "gone", 2))
    path.write_text(original)
    Page(path).edit("place", 2, landmark=0, at=[11, 21])
    assert path.read_text() == original.replace(
        TPS.format("2.png", 2), TPS.format("2.png", 2).replace("10 40", "11 39")
    )
    assert [copy.read_text() for copy in folder.glob(".*/original-*")] == [original]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("wide.csv", "image,x1,y1,x2,y2,x3,y3\n0.png,10,40,60,45,40,10\n", {"y_axis": "up"}),
        ("curves.tps", TPS.format("0.png", 0).replace("IMAGE", "CURVES=1\nPOINTS=2\n1 1\n2 2\nIMAGE"), {}),
        ("remark.tps", "# digitised twice\n" + TPS.format("0.png", 0), {}),
    ],
)
def test_a_file_that_would_lose_something_stays_and_the_work_goes_beside_it(folder, name, text, options):
    (folder / name).write_text(text)
    page = Page(folder / name, **options)
    page.edit("place", landmark=0, at=[11, 21])
    assert (folder / name).read_text() == text
    assert ".proofread.csv" in page.get("state").json["file"]
    points = Page(folder / name, **options).get("images/0").json["points"]
    assert [point["at"] for point in points] == [[11, 21], *POINTS[1:].tolist()]


def test_a_list_of_specimens_outlasts_undoing_its_only_landmark(folder):
    (folder / "list.tps").write_text(listing := "LM=0\nIMAGE=0.png\nID=a\nSCALE=0.5\nLM=0\nIMAGE=gone.png\nID=b\n")
    page = Page(folder / "list.tps")
    page.edit("add", names=[""], at=[1, 1])
    page.edit("undo")
    assert page.path.read_text() == listing


def test_what_another_program_adds_meanwhile_is_kept_too(folder):
    page = Page(folder / "points.tps").mark_first()
    page.path.write_text(theirs := page.path.read_text() + "VARIABLES=sex=f\n")
    page.post("reload", {})
    page.edit("place", landmark=0, at=[11, 21])
    assert page.path.read_text() == theirs
    assert_array_equal(page.stored()["0.png"].points[0], [11, 21])


@pytest.mark.parametrize("format", ["long", "wide", "tps", "morphoj"])
@pytest.mark.parametrize("with_predictions", [False, True])
def test_an_export_holds_unchecked_predictions_only_on_request_and_marks_them(folder, format, with_predictions):
    page = Page(folder / "points.csv").mark_first()
    page.predict({1: 0.5, 2: 0.5})
    page.edit("unusable", 2, unusable=True)
    answer = page.get(f"export?format={format}&with_predictions={with_predictions}").json
    (folder / answer["name"]).write_text(answer["text"])
    table = read_landmarks(folder / answer["name"], y_axis="up" if format == "tps" else "down")
    assert [one.predicted.all() for one in table.specimens] == [False, True][: 1 + with_predictions]
    for one in table.specimens:
        assert_allclose((replace(one, height=60).flipped() if format == "tps" else one).points, POINTS, atol=1e-3)


def test_the_contact_sheet_shows_a_stray_first(page):
    rng = np.random.default_rng(0)
    for image in range(1, 10):
        page.predict({image: 0.5}, POINTS + rng.normal(0, 0.3, (3, 2)) + (image == 6) * np.array([[0], [0], [8]]))
    cells = page.get("sheet/2").json["cells"]
    assert [cell["image"] for cell in cells if cell["isStray"]] == [cells[0]["image"]] == [6]


def test_a_photograph_is_shown_and_stored_in_one_frame_whatever_its_rotation_tag(folder):
    pixels, tags = np.zeros((60, 80, 3), np.uint8), Image.Exif()
    pixels[8:13, 18:23], tags[ExifTags.Base.Orientation] = (255, 0, 0), 6
    Image.fromarray(pixels).save(folder / "images/0.png", exif=tags)
    page = Page(folder / "points.csv")
    page.session.images.as_displayed = True
    page.edit("add", names=["spot"], at=[49, 20])
    restarted = Page(folder / "points.csv")
    assert restarted.get("images/0").json["points"][0]["at"] == [49, 20]
    assert_allclose(
        Image.open(BytesIO(restarted.get("images/0/overview").data)).getpixel((49, 20)), (255, 0, 0), atol=20
    )


def test_a_dim_sixteen_bit_image_is_stretched_for_display(folder):
    cv2.imwrite(str(folder / "images/0.png"), np.tile(np.arange(1000, 1080, dtype=np.uint16), (60, 1)))
    darkest, brightest = Image.open(BytesIO(Page(folder / "points.csv").get("images/0/overview").data)).getextrema()
    assert darkest < 5 < 250 < brightest


def test_a_damaged_image_is_named_and_passed_over(folder):
    (folder / "images/1.png").write_bytes(b"no picture")
    page = Page(folder / "points.csv")
    assert "1.png" in page.get("images/1").json["error"]
    assert page.get("state").json["order"][-1] == 1
    assert page.get("images/10/overview").status_code == 404


@pytest.fixture
def learning(tmp_path, monkeypatch):
    """Give a page on five copies of a leaf, whose model has learned the first two, and a way to finish an image."""
    stored = Path(__file__).parents[1] / "stored"
    (tmp_path / "images").mkdir()
    for number in range(5):
        shutil.copy(stored / "leaf.png", tmp_path / f"images/{number}.png")
    model = load_model(stored / "cascade-1.model")
    model.summary_, model.image_counts_ = (
        {"training_images": ["0.png", "1.png"], "label_next": ["2.png", "4.png"]},
        (2,) * len(model.names_),
    )
    points, page = model.predict(read_image(stored / "leaf.png")).points, Page(tmp_path / "points.csv")
    for name, at in zip(model.names_, points.tolist(), strict=True):
        page.edit("add", names=[name], at=at)

    def finish(image, nudge=0):
        for landmark, at in enumerate((points + nudge).tolist()):
            page.edit("place", image, landmark=landmark, at=at)

    finish(1)
    save_model(model, path := model_path(page.session))
    (path.parent / "trained-on.txt").write_text(_fingerprint(page.session.work))
    learner = Learner(page.session, None, stored_model(page.session), tmp_path / "copy.model")
    monkeypatch.setattr(workers, "_SharedProgress", SilentProgress)
    monkeypatch.setattr(workers.JobProcess, "run", lambda _, function, *arguments: function(*arguments))
    return page, learner, finish


def test_a_finished_image_is_learned_at_once_and_forgotten_when_it_is_withdrawn(learning, tmp_path):
    page, learner, finish = learning
    last, trained = page.session.images.images[-1], learner.trained

    def update():
        model = learner._update(trained, learner._unlearned(trained))
        made = workers.predict_batch(learner._batch([last], page.session.training_set()), model, False)[1]
        return made[last][0].points, load_model(tmp_path / "copy.model")

    before, _ = update()
    finish(2, nudge=1.5)
    after, saved = update()
    assert 0.2 < (after - before).mean() < 1
    assert learner.predicting_model.n_images == max(saved.image_counts_) == 3
    assert saved.summary_ == {
        "training_images": ["0.png", "1.png", "2.png"],
        "updated_with": ["2.png"],
        "label_next": ["4.png"],
    }
    page.edit("unusable", 2, unusable=True)
    again, saved = update()
    assert_array_equal(again, before)
    assert saved.summary_["training_images"] == ["0.png", "1.png"]


def test_training_waits_only_while_few_images_were_added_and_no_learned_one_changed(learning):
    page, learner, finish = learning

    def can_wait():
        return learner._can_wait(page.session.work, page.session.training_set())

    finish(2)
    assert can_wait()
    finish(1, nudge=1)
    assert not can_wait()
    finish(1)
    assert can_wait()
    finish(3)
    assert not can_wait()


@pytest.mark.parametrize(("found", "status"), [(True, "predicted"), (False, "empty")])
def test_a_specimen_that_lacks_one_landmark_is_still_listed_as_found(page, found, status):
    made = Prediction(POINTS, np.full(3, 0.9), np.full(3, 2.0), found=found, absent=np.array([True, False, False]))
    image = page.session.images.images[1]
    page.session.add_predictions(page.session.work.names, [Predicted(predicted_specimen(image, made), 0.5)])
    assert page.session.status(image).status == status
