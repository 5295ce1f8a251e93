"""Proofreading in the web UI of a real, unpatched server, with a worker beside it. Nothing is ever accepted."""

import csv
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from browser import chromium
from cytomorph.files.volumes import volume_to_bytes
from cytomorph.jobs.demo.wings import NAMES, draw_wings
from cytomorph.workspace.cytomine.stacks import ProofreadKnees
from drawn_knees import drawn_knee
from knee_lab import Viewer as Stack
from lab import REAL_SERVER, png

# A folder with train/, train.csv and test/, to use in place of the synthetic wings.
OWN_IMAGES = "CYTOMORPH_TEST_IMAGES"

pytestmark = pytest.mark.skipif(not os.environ.get(REAL_SERVER), reason=f"{REAL_SERVER} names no real server.")


@dataclass
class Specimens:
    marked: dict
    unmarked: dict
    rows: list


@pytest.fixture
def specimens():
    if folder := os.environ.get(OWN_IMAGES):
        marked, unmarked = (sorted(Path(folder, part).iterdir())[:count] for part, count in (("train", 8), ("test", 5)))
        marked, unmarked = ({path.name: path.read_bytes() for path in paths} for paths in (marked, unmarked))
        rows = csv.reader(Path(folder, "train.csv").read_text().splitlines())
        return Specimens(marked, unmarked, [row for row in rows if row[0] in marked])
    wings = {f"wing{number:02}.png": wing for number, wing in enumerate(draw_wings(13, width=900), start=1)}
    files = [(name, png(wing.image)) for name, wing in wings.items()]
    rows = [
        (image, *row[:1], *row[1]) for image, _ in files[:8] for row in zip(NAMES, wings[image].points, strict=True)
    ]
    return Specimens(dict(files[:8]), dict(files[8:]), rows)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def log_in(browser):
    from web_ui import Person

    yield lambda study, account: Person(browser, study, account)
    for context in browser.contexts:
        context.close()


@contextmanager
def worker(study):
    command = [sys.executable, "-m", "cytomorph", "cytomine", "watch", "--project", str(study.id), "--interval", "1"]
    with subprocess.Popen(command, env=study.lab.process_environment()) as process:
        try:
            yield
        finally:
            process.kill()


def correct_and_validate(person):
    """Move the most doubtful point of the first image, and delete another. Gives the two, and the moved one's place."""
    from web_ui import picture

    viewer, study = person.follow_link(), person.study
    points = {point.id: point for point in study.points(viewer.name)}
    moved = min(points.values(), key=lambda point: float(study.properties(point)["confidence"]))
    assert viewer.selected() == [moved.id]
    drawn = viewer.drawn()
    assert len(drawn) == len(dict(drawn)) > 1
    assert all(label.lstrip() == points[id].landmark != label for id, label in drawn)

    viewer.choose("Move")
    viewer.page.keyboard.press("Alt+c")
    picture(viewer.page, "review")
    place = (moved.x + 6, moved.y - 4)
    viewer.pan_to(moved.x, moved.y)  # It may lie under a panel.
    viewer.drag((moved.x, moved.y), place)
    assert (viewer.writes, viewer.errors(), viewer.drawn()) == ([("PUT", 200)], [], drawn)

    deleted = max(points.values(), key=lambda point: np.hypot(point.x - moved.x, point.y - moved.y))
    viewer.pan_to(deleted.x, deleted.y)
    viewer.select(deleted.x, deleted.y)
    assert viewer.selected() == [deleted.id]
    viewer.delete_selected()
    viewer.validate()
    assert (viewer.writes[1:], viewer.errors()) == ([("DELETE", 200)], [])
    viewer.close()
    return moved, deleted, place


def test_landmarks_are_followed_corrected_and_approved(lab, log_in, specimens, cytomorph, tmp_path):
    from web_ui import picture

    late = dict([specimens.unmarked.popitem()])
    study = lab.new_study(specimens.marked | specimens.unmarked)
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "landmark", "x", "y"), *specimens.rows])
    assert cytomorph(lab, "cytomine", "import", "--project", study.id, "--landmarks", "in.csv")[0] == 0
    n_placed, n_landmarks = len(specimens.rows), len({row[1] for row in specimens.rows})
    manager, contributor = log_in(study, "manager"), log_in(study, "contributor")

    with worker(study):
        manager.write_in_description("Right wings of the spring cross.")
        manager.set_property("cytomorph.rest", "15")
        manager.set_property("cytomorph.preset", "fast")
        manager.set_property("cytomorph", "follow landmarks")
        manager.wait_for(f"{4 * n_landmarks} points to proofread on 4 images.*learned from 8 images.*8 of 12 checked")
        picture(manager.open_home(), "home")

        contributor.open_home()
        good = contributor.follow_link(3)
        good.validate()
        good.close()
        assert contributor.clicks == 3
        edits = [correct_and_validate(contributor)]
        manager.wait_for("10 of 12 checked")
        edits.append(correct_and_validate(manager))

        # The editor rewrites our section in its own way.
        manager.write_in_description(" Ask before changing the terms.")
        study.add_images(late)
        manager.wait_for("learned from 11 images.*11 of 13 checked .3 validated, 8 marked by hand., 2 to proofread")
        manager.wait_for(f"Points: {n_placed} placed, 2 corrected, {3 * n_landmarks - 4} accepted")
        home = study.home()
        assert (home.count("Commands."), home.count("Ask before changing the terms.")) == (1, 1)
        assert home.startswith("Right wings of the spring cross.")

    assert cytomorph(lab, "cytomine", "export", "--project", study.id, "--out", "out.csv")[0] == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = {(row["image"], row["landmark"]): row for row in csv.DictReader(file)}
    assert len(rows) == 13 * n_landmarks
    assert {row["origin"] for (image, _), row in rows.items() if image == good.name} == {"accepted"}
    for moved, deleted, place in edits:
        row, gap = rows[moved.image, moved.landmark], rows[deleted.image, deleted.landmark]
        assert (row["origin"], gap["origin"], gap["x"]) == ("corrected", "rejected", "")
        np.testing.assert_allclose([float(row["x"]), float(row["y"])], place, atol=1)


def test_a_knee_is_nudged_edited_and_approved(lab, log_in, cytomorph, tmp_path):
    from web_ui import picture

    name = "knee.ome.tif"
    study = lab.new_study({name: volume_to_bytes(drawn_knee(0).scan, name)})
    manager, contributor, stack = log_in(study, "manager"), log_in(study, "contributor"), Stack(study, name)

    with worker(study):
        manager.set_property("cytomorph", "follow knees")
        manager.wait_for("Segmented 1 knee.*1 to proofread")
        first = stack.labels().values

        contributor.open_home()
        viewer = contributor.follow_link(text="nudge")
        picture(viewer.page, "knee")
        outlines = {rows[0]["id"]: slot for slot, rows in stack.annotations().items()}
        (plane,) = {outlines[id][1] for id, _ in viewer.drawn()}
        assert len(viewer.drawn()) == len(dict(viewer.drawn()))
        row = int(np.argwhere(first[plane] == 1)[:, 0].mean())
        front = np.flatnonzero(first[plane, row] == 1)[0]
        viewer.draw_point("nudge femur", front + 2.5, row)
        viewer.close()
        manager.wait_for("Refined 1 knee.*Follows 1 nudge")
        nudged = stack.labels().values
        assert np.flatnonzero(nudged[plane, row] == 1)[0] - front in (2, 3)

        viewer = manager.follow_link()
        rows, columns = np.nonzero(nudged[plane] == 3)
        viewer.select(np.median(columns), np.median(rows))
        assert viewer.selected() == [stack.annotations()["tibia", plane][0]["id"]]
        viewer.delete_selected()
        viewer.validate()
        assert viewer.errors() == []
        manager.wait_for("1 of 1 checked")
        while "edited outline" not in stack.verdict:
            manager.wait_for("Refined 1 knee")
        manager.wait_for(r"done: refine.*knee\.ome\.tif right [\d.]+ mm")
        manager.page.get_by_text("Measurements", exact=True).click()
        with manager.page.expect_download() as download:
            manager.page.get_by_text("Save all measurements").click()

    assert cytomorph(lab, "cytomine", "download", "--project", study.id, "--out", "files")[0] == 0
    assert download.value.path().read_bytes() == (tmp_path / "files/knee-measurements.csv").read_bytes()
    nudged[plane][nudged[plane] == 3] = 0
    np.testing.assert_array_equal(stack.labels().values, nudged)
    examples = ProofreadKnees(study.open(), (), tmp_path)
    np.testing.assert_array_equal(examples.read_labels(*examples.list()).values, nudged)
