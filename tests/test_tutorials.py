"""Follow the manual's tutorials, with their commands as they stand. `make pictures` keeps what is seen on the way."""

import os
import re
import shlex
import shutil
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

import pictures
from browser import chromium
from cytomorph import load_model, read_image, read_landmarks
from cytomorph.cli import main
from cytomorph.files.volumes import read_labels
from cytomorph.knee.measuring import measure_knee
from drawn_knees import rows_of
from lab import StandInLab
from proofreader import PATIENCE, LandmarkHand, lowest_cartilage, saved, serving, tab
from standin import StandIn

DOCS = Path(__file__).parents[1] / "docs"


class Reader:
    """Types a tutorial's commands in their order. Each call names the one that it expects next.

    `environment` and `project` stand in for the tutorial's example of a server and of a project's id.
    """

    def __init__(self, text, demos, monkeypatch, capsys):
        self.text, self.demos, self.monkeypatch, self.capsys = text, demos, monkeypatch, capsys
        self.lines = [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]
        self.environment, self.project = {}, None

    def run(self, command):
        """Give what was printed as the result."""
        code = main(self._arguments(command))
        printed, remarks = self.capsys.readouterr()
        assert code == 0, printed + remarks
        return printed

    def demo(self):
        """Run the demo, or copy its folder from another tutorial that has the same command."""
        line = self.lines[0]
        if line in self.demos:
            self.lines.pop(0)
            folder, printed = self.demos[line]
            shutil.copytree(folder, Path.cwd(), dirs_exist_ok=True)
        else:
            printed = self.run("demo")
            self.demos[line] = shutil.copytree(Path.cwd(), f"{Path.cwd()}-demo"), printed
        self._use_shell()
        return printed

    @contextmanager
    def page(self, command):
        with chromium() as browser, serving(*self._arguments(command)) as served:
            with tab(browser, served.address) as page:
                page.set_default_timeout(PATIENCE)
                yield page
            served.process.terminate()  # As Ctrl-C does, which a background job would ignore.
            assert served.process.wait() == 0

    def _arguments(self, command):
        self._use_shell(exports=True)
        line = self.lines.pop(0)
        assert line.startswith(f"cytomorph {command} ")
        return shlex.split(re.sub(r"--project \d+", f"--project {self.project}", line))[1:]

    def _use_shell(self, *, exports=False):
        if self.lines[0].startswith("cd "):
            os.chdir(self.lines.pop(0).removeprefix("cd "))
        if exports and self.lines[0].startswith("export "):
            for name in re.findall(r"(\w+)=", self.lines.pop(0)):
                self.monkeypatch.setenv(name, self.environment[name])


@pytest.fixture(scope="module")
def demos():
    return {}


@pytest.fixture
def reading(demos, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    @contextmanager
    def reading(name):
        reader = Reader((DOCS / name).read_text("utf-8"), demos, monkeypatch, capsys)
        yield reader
        assert reader.lines == []

    return reading


def mean_error(printed):
    return float(re.search(r"mean error (\S+) px", printed)[1])


def test_the_demo_learns_from_one_wing_and_says_that_it_is_synthetic(reading, capsys):
    with reading("tutorial-landmarks.md") as reader:
        printed = reader.demo()
        reader.lines.clear()
    assert "one labelled synthetic wing" in printed
    assert mean_error(printed) < 2
    assert "landmarks proofread --images wing-tutorial/test " in printed.splitlines()[-1]
    assert load_model("wings.model").summary_["training_images"] == ["wing-01.jpg"]
    assert len(list(Path("overlays").glob("*.png"))) == len(read_landmarks("predictions.csv").specimens) == 8
    assert main(["demo", "--out=."]) == 1
    assert "is not empty" in capsys.readouterr().err


def test_landmarks_on_a_folder(reading):
    with reading("tutorial-landmarks.md") as reader:
        reader.demo()
        image, points = read_image("train/wing-01.jpg"), read_landmarks("one.csv").specimens[0].points
        pictures.keep("wing-landmarks.jpg", pictures.numbered_wing(image, points))
        pictures.keep("y-axis.jpg", pictures.y_axis_diagram(image, points))

        with reader.page("landmarks proofread") as page:
            hand = LandmarkHand(page, image.shape[1::-1])
            for point in points:
                hand.click(point)
            for finished in range(1, 6):
                page.keyboard.press("Enter")
                page.wait_for_selector(f"#count:has-text('{finished} of 24')")
                page.wait_for_selector("#landmarks .predicted")
                saved(page)
                if finished == 1:
                    page.mouse.move(0, 0)
                    pictures.keep("landmark-page.jpg", page.screenshot())

        reader.run("landmarks train")
        assert len(load_model("my.model").summary_["training_images"]) == 5
        reader.run("landmarks predict")
        assert Path("new-wings.tps").read_text().count("LM=12") == 8
        assert Path("check.html").exists()
        assert mean_error(reader.run("landmarks evaluate")) < 3
        assert "For your methods section" in Path("validation.html").read_text("utf-8")
        pictures.keep("wing-errors.png", pictures.in_report("validation.html", "Error ellipses"))


def test_landmarks_in_cytomine(reading):
    with reading("tutorial-cytomine.md") as reader, StandIn("current") as server:
        reader.demo()
        lab = StandInLab(server)
        study = lab.new_study({path.name: path.read_bytes() for path in sorted(Path("train").iterdir())[:3]})
        reader.environment, reader.project = lab.environment("manager"), study.id
        reader.run("cytomine check")
        assert "12 points" in reader.run("cytomine import")
        for key, value in re.findall(r"^\| `(cytomorph\S*)` \| `(.+)` \|$", reader.text, re.MULTILINE):
            study.metadata().add_properties(key, [value])
        reader.run("cytomine watch")
        assert {name for name, _ in study.links()} == {"wing-02.jpg", "wing-03.jpg"}

        point = study.point("wing-02.jpg", "L3 tip")
        study.move(point, point.x + 1, point.y)
        study.validate("wing-02.jpg")
        reader.run("cytomine export")
        origins = Counter(row["origin"] for row in rows_of("project-wings.csv"))
        assert origins == {"placed": 12, "corrected": 1, "accepted": 11, "predicted": 12}
        reader.run("cytomine download")
        assert len(load_model("project-files/landmarks.model").names_) == 12


def test_a_knee_study(reading):
    with reading("tutorial-knee.md") as reader:
        printed = reader.demo()
        assert "synthetic" in printed
        assert printed.endswith("knee proofread knee-tutorial/knee/result\n")
        assert float(re.search(r"femur +Dice (\S+),", printed)[1]) > 0.95
        assert Path("result/report.html").read_text("utf-8").count("<img") == 13
        true_knee = measure_knee(read_labels(Path("true-labels.nii.gz")))
        pictures.keep("knee-regions.png", pictures.knee_regions_diagram(true_knee))
        assert "Kept" in reader.run("knee segment")

        with reader.page("knee proofread") as page:
            page.wait_for_selector("#measured:not(.outdated) #rows tr")
            x, y = lowest_cartilage(page)
            page.keyboard.press("2")
            page.mouse.move(x - 25, y + 3)
            page.mouse.down()
            page.mouse.move(x + 25, y + 3, steps=8)
            page.mouse.up()
            page.wait_for_selector("#stroke-count:has-text('1 stroke')")
            page.wait_for_selector("#measured:not(.outdated) #rows tr")
            pictures.keep("knee-page.jpg", page.screenshot())
            page.keyboard.press("Control+z")
            page.wait_for_selector("#stroke-count:has-text('No strokes')")
            page.keyboard.press("Enter")
            page.wait_for_selector("#count:has-text('1 of 1 knee checked')")

        reader.run("knee measure")
        (row,) = rows_of("cartilage.csv")
        assert float(row["cMF_ThCtAB_mm"]) == pytest.approx(true_knee.regions["cMF"].thickness, abs=0.4)
        reader.run("knee track")
        (change,) = rows_of("change/change.csv")
        assert float(change["ccMF_ThCtAB_mm"]) < -0.15
        assert abs(float(change["cLF_ThCtAB_mm"])) < 0.1
        pictures.keep("knee-change.png", pictures.in_report("change/later-scan/change.html", "Maps of the change"))
        with reader.page("knee proofread") as page:
            page.wait_for_selector("#count:has-text('0 of 2 knees checked')")
