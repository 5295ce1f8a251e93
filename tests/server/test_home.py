"""Cytomorph's section of a project's description, and what a blind project may show."""

import random
import re
import zipfile
from io import BytesIO

import pytest

from cytomorph.files.models import MANIFEST
from cytomorph.launch.apps import COMMANDS
from cytomorph.launch.following import STANDING_REQUESTS
from cytomorph.launch.watch import serve
from cytomorph.report.home import Home, HomeSection, ImageCounts, ListedImage
from cytomorph.workspace.cytomine.home import FOOTING, HEADING, announce_done, with_section
from cytomorph.workspace.cytomine.metadata import Metadata
from lab import blank_images
from made_up_predictions import IMAGE, NAMES, predict


def look(study):
    assert serve(study.lab.connect(), [study.id], print) == []


def predicted_study(lab, images):
    study = lab.new_study(images, NAMES)
    announce_done(study.open(), "predict landmarks", predict(study.open(), 5))
    return study


def test_the_next_ten_lead_to_their_most_doubtful_points(lab):
    study = predicted_study(lab, blank_images(12))
    route = f"/project/{study.id}/image/{study.images['image1.png']['id']}"
    route += f"/annotation/{study.point('image1.png', 'c').id}?action=review"
    assert study.links()[0] == ("image1.png", f"{route}#{route}" if lab.generation == "current" else f"#{route}")
    assert [name for name, _ in study.links()] == [f"image{number}.png" for number in (1, 0, *range(2, 10))]
    assert "image1.png: look at c first (confidence 0.60)" in study.home()
    assert "36 points to proofread on 12 images" in study.home()
    assert ('Do not press "Accept all"' in study.home()) == (lab.generation == "current")


def test_the_worker_keeps_the_counts_up_to_date(lab):
    study = predicted_study(lab, blank_images(3))
    study.add_images({"by hand.png": blank_images(5)["image3.png"], "new.png": blank_images(5)["image4.png"]})
    for x in (5, 9):
        study.draw("by hand.png", "a", x, 5)
    study.validate("image1.png")
    study.start_review(IMAGE)
    look(study)
    assert "2 of 5 checked (1 validated, 1 marked by hand), 2 to proofread, 1 without points" in study.home()
    assert "image0.png: look at c first (confidence 0.70) (its review has begun)" in study.home()
    assert "by hand.png: one person placed a twice" in study.home()
    assert "image1.png" not in study.home()


def test_an_image_without_a_specimen_is_listed_until_somebody_has_seen_to_it(current):
    study = current.new_study(blank_images(1), NAMES)
    announce_done(study.open(), "predict landmarks", predict(study.open(), 5, found=False))
    assert "image0.png: No specimen was found." in study.home()
    study.validate(IMAGE)
    look(study)
    assert "image0.png" not in study.home()


def test_an_absent_landmark_has_no_point_until_it_is_asked_for(current):
    study = predicted_study(current, blank_images(1))
    headline = predict(study.open(), 5, absent=["b"])
    announce_done(study.open(), "predict landmarks", headline)
    assert headline == "2 points to proofread on 1 image. Flagged 1 landmark as not there."
    assert not study.points(IMAGE, "b")
    assert "image0.png: no point for b" in study.home()
    assert predict(study.open(), 5, absent=["b"], keep_flagged=True) == "3 points to proofread on 1 image."


def test_a_project_in_which_no_job_has_run_is_left_alone(current):
    study = current.new_study(blank_images(1))
    look(study)
    assert {call.method for call in current.server.calls} == {"GET"}


def test_a_persons_text_stays_and_nothing_is_written_without_a_change(lab):
    study = lab.new_study(blank_images(1), NAMES)
    above, below = "<h2>Cytomorph</h2><p>Our wings &amp; <b>why</b>  </p>", "<p>Ask us first. \u25b2</p>"
    study.describe(above)
    announce_done(study.open(), "predict landmarks", predict(study.open(), 5))
    study.describe(study.description() + below)
    study.validate(IMAGE)
    look(study)
    assert study.description().startswith(above + HEADING)
    assert study.description().endswith(FOOTING + below)
    assert "1 of 1 checked" in study.home()
    lab.server.calls.clear()
    look(study)
    assert {call.method for call in lab.server.calls} == {"GET"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("<p>A</p><h2>\u25bc Cytomorph, typed on</h2>", "<p>B \u25b2 <em>End of Cytomorph's</em> and more</p><p>C</p>"),
        ('<h1 class="ql-align-center"><u>\u25bc</u>&nbsp;Cytomorph</h1>', "<h3>\u25b2 End of Cytomorph</h3>"),
        (f"{HEADING}<p>Its end was deleted.</p>{HEADING}", FOOTING),
    ],
    ids=["typed on", "restyled", "an end lost"],
)
def test_only_what_lies_between_the_marks_is_replaced(before, after):
    assert with_section(f"{before}<p>old</p><ul><li>old</li></ul>{after}", "NEW") == f"{before}NEW{after}"


def test_whatever_is_cut_from_the_marks_no_text_outside_them_is_lost():
    rng = random.Random(0)
    for _ in range(300):
        section = with_section("", "<p>old</p>")
        start = rng.randrange(len(section))
        text = f"<p>above</p>{section[:start]}{section[start + rng.randrange(40) :]}<p>below</p>"
        twice = with_section(with_section(text, "<p>new</p>"), "<p>newer</p>")
        assert twice.startswith("<p>above</p>")
        assert (twice.count("<p>below</p>"), twice.count("<p>newer</p>"), twice.count("<p>new</p>")) == (1, 1, 0)


def test_names_stay_text():
    name = f"<img src=x onerror=alert(1)> STOP_PREVIEW {FOOTING}"
    section = HomeSection(ImageCounts(), name, [ListedImage(name, "#", name)], [], [{name: name}], [name])
    body = Home(name, landmarks=section).html()
    assert not re.search("<img|STOP_PREVIEW", body)
    assert with_section(with_section("", body), "<p>next</p>") == with_section("", "<p>next</p>")


def test_every_command_is_listed():
    assert all(f"<strong>{command}</strong>" in Home("").html() for command in (*COMMANDS, *STANDING_REQUESTS))


def marked_study(lab, leaves, cytomorph, tmp_path, **settings):
    study = lab.new_study(leaves.files, **settings)
    leaves.write_csv(tmp_path / "in.csv")
    assert cytomorph(lab, "cytomine", "import", "--project", study.id, "--landmarks", "in.csv")[0] == 0
    return study


def test_what_the_reports_say_is_read_at_home_and_only_models_pile_up(lab, leaves, cytomorph, ask, tmp_path):
    study = marked_study(lab, leaves, cytomorph, tmp_path)
    # The label checks take eight images.
    for number in (6, 7, 8):
        for name, point in zip(leaves.names, leaves.points[number], strict=True):
            study.draw(f"leaf{number}.png", name, *point)
    study.move(study.point("leaf8.png", "waist"), *leaves.points[8, 4] - 20)
    study.metadata().attach("proofreading-2026-11-02-101500.html", b"a list of the first release")
    for seed in "01":
        error = re.search(r"mean error (\S+ px)", ask(study, "train landmarks", preset="fast", seed=seed))[1]
        ask(study, "predict landmarks")
    assert f"6 landmarks, learned from 9 images. Its mean error on held-out images is {error}" in study.home()
    assert re.search(r"shoulder 9 [\d.]+ px", study.home())
    assert "leaf8.png: landmark waist lies far from where the others put it" in study.home()
    assert sorted(file["filename"].removeprefix("landmarks.") for file in study.metadata().files()) == [
        "model",
        "model",
        "model.annotations.jpg",
        "model.summary.txt",
        "prediction-report.html",
        "training-report.html",
    ]


def test_one_marked_image_gives_predictions_and_says_which_to_check_first(lab, leaves, ask):
    study = lab.new_study(leaves.files, leaves.names)
    for name, point in zip(leaves.names, leaves.points[0], strict=True):
        study.draw("leaf0.png", name, *point)
    assert "on 1 image. Its error cannot be measured" in ask(study, "train landmarks", preset="fast")
    assert "learned from 1 image. Its error cannot be measured" in study.home()
    wanted = [name for name, _ in study.links()]
    assert len(wanted) == study.home().count("teach the model much, so mark it by hand") == 5
    assert "48 points to proofread on 8 images" in ask(study, "predict landmarks")
    assert [name for name, _ in study.links()[:5]] == wanted
    study.validate(wanted[0])
    look(study)
    assert [name for name, _ in study.links()[:4]] == wanted[1:]


def seen_by_a_contributor(study):
    """All the text in the project's description, properties and files, and in those of its images."""
    project, seen = study.open("contributor"), [study.description().encode()]
    for place in (project.metadata, *(Metadata(project.connection, image) for image in project.listed_images)):
        seen += [row["value"].encode() for row in place.properties()]
        for content in map(place.download, place.files()):
            is_model = zipfile.is_zipfile(BytesIO(content))
            seen += map(zipfile.ZipFile(BytesIO(content)).read, [MANIFEST]) if is_model else [content]
    # Embedded pictures spell any short word by chance.
    return re.sub(rb"base64,[\w+/=]+", b"", b" ".join(seen))


@pytest.mark.parametrize("from_the_start", [True, False], ids=["blind", "made blind"])
def test_a_blind_project_shows_no_file_name(lab, leaves, cytomorph, ask, tmp_path, from_the_start):
    study = marked_study(lab, leaves, cytomorph, tmp_path, blindMode=from_the_start)
    ask(study, "train landmarks", preset="fast")
    ask(study, "predict landmarks")
    ask(study, "predict landmarks", "leaf7.png")
    assert (b"leaf2.png" in seen_by_a_contributor(study)) != from_the_start
    study.configure(blindMode=True)
    look(study)
    assert not re.search(rb"leaf\d", seen_by_a_contributor(study))
    assert study.links()[0][0].startswith("[BLIND] ")
    assert bool(study.metadata().files("landmarks.model.annotations.jpg")) == from_the_start
    assert "18 points to proofread" in ask(study, "predict landmarks")
    for account in ("manager", "contributor"):
        cytomorph(lab, "cytomine", "export", "--project", study.id, "--out", f"{account}.csv", account=account)
        assert ("leaf2.png" in (tmp_path / f"{account}.csv").read_text()) == (account == "manager")
