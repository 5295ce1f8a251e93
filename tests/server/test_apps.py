"""The legacy apps, started with the command line that the software router makes from their descriptors."""

import json
import re
import threading
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from pydantic import Field

from cytomorph import VotingCascade
from cytomorph.jobs.settings import Settings
from cytomorph.launch import legacy as entry
from cytomorph.launch.commands import App, Command, Outcome
from cytomorph.launch.descriptors import legacy_descriptor
from cytomorph.workspace.cytomine.job import JobFiles
from cytomorph.workspace.cytomine.metadata import Metadata
from lab import blank_images
from standin import Faults, router
from standin.router import FAILED, SUCCEEDED

BUILDER, PREDICTOR = "landmark-model-builder", "landmark-predictor"


def launch(study, app, account="worker", flavour="grails", **form):
    lab = study.lab
    return router.launch(lab.server, app, study.id, lab.users[account]["id"], form, flavour=flavour)


def choices(study, app, id):
    """List a drop-down as the form would."""
    (field,) = (one for one in router.read_descriptor(app)["inputs"] if one["id"] == id)
    uri = urlsplit(field["uri"].replace("$currentProject$", str(study.id)))
    rows = study.person.collection(uri.path.removeprefix("/api/"), **dict(parse_qsl(uri.query)))
    return {row[field["uri-print-attribute"]]: row["id"] for row in rows}


def test_the_loop_through_both_apps(legacy, leaves, cytomorph, tmp_path):
    study = legacy.new_study(leaves.files | {"broken.png": leaves.files["leaf0.png"]})
    cytomorph(legacy, "cytomine", "import", "--project", study.id, "--landmarks", leaves.write_csv(tmp_path / "in.csv"))
    terms = list(choices(study, BUILDER, "terms").values())
    training = launch(study, BUILDER, terms=terms, preset="fast").wait()
    assert (training.job["status"], training.job["progress"], training.process.returncode) == (SUCCEEDED, 100, 0)
    assert training.job["statusComment"].startswith("Trained 6 landmarks on 6 images")
    files = JobFiles(study.person, training.job)
    assert {"landmarks.model", "landmarks.model.summary.txt"} <= {file["filename"] for file in files.files()}
    reports = [call.body for call in legacy.server.calls if call.path == f"job/{training.job['id']}.json" and call.body]
    assert any(0 < report["progress"] < 100 for report in reports)
    key = legacy.server.db.get(training.job["userJob"])["privateKey"].encode()
    assert not any(key in content for content in (training.log.encode(), *map(files.download, files.files())))

    broken = study.images["broken.png"]["id"]
    legacy.server.db.get(broken)["width"] = None
    images = [choices(study, PREDICTOR, "images")[name] for name in (*leaves.unmarked, "broken.png")]
    first = launch(study, PREDICTOR, model=choices(study, PREDICTOR, "model")[BUILDER], images=images).wait()
    assert (first.job["status"], first.process.returncode) == (SUCCEEDED, 1)
    assert "1 image failed. broken.png" in first.job["statusComment"]
    uploaded = [study.point("leaf6.png", name) for name in leaves.names]
    # Training also learns from the unmarked images, of which broken.png comes first.
    unmarked = np.full((3, *leaves.points.shape[1:]), np.nan)
    pixels, points = (
        [*leaves.pixels[:6], leaves.pixels[0], *leaves.pixels[6:]],
        [*leaves.points[:6], unmarked[0], *unmarked],
    )
    direct = VotingCascade("fast").fit(pixels, np.array(points)).predict(leaves.pixels[6])
    np.testing.assert_allclose([(point.x, point.y) for point in uploaded], direct.points, atol=0.001)
    assert float(study.properties(uploaded[0])["confidence"]) == pytest.approx(direct.confidence[0], abs=1e-4)
    assert list(choices(study, PREDICTOR, "model")) == [BUILDER]

    # A job's points are corrected in a review, and only an administrator can delete one.
    moves = {("leaf6.png", "tip"): leaves.points[6, 3], ("leaf7.png", "base"): leaves.points[7, 0]}
    for place, position in moves.items():
        study.move(study.accept(study.point(*place)), *position)
    legacy.users["manager"]["admin"] = True
    study.delete(study.point("leaf8.png", "left"))
    legacy.server.db.remove(legacy.server.db.get(broken))
    second = launch(study, PREDICTOR, flavour="biaflows").wait()
    assert second.job["statusComment"] == "15 points to proofread on 3 images."
    assert "38 by people, 1 rejected." in second.log
    assert "6 of 9 checked" in study.home()
    assert sum(point.user == second.job["userJob"] for point in study.points()) == 15
    retraining = launch(study, BUILDER, flavour="biaflows", preset="fast").wait()
    assert "Points: 36 placed, 2 corrected." in retraining.log
    cytomorph(legacy, "cytomine", "export", "--project", study.id, "--out", "out.csv")
    rows = [line.split(",") for line in (tmp_path / "out.csv").read_text().splitlines()[1:]]
    assert {(r[0], r[1]): [float(r[2]), float(r[3])] for r in rows if r[-1] == "corrected"} == {
        place: position.tolist() for place, position in moves.items()
    }
    assert not any(row[:2] == ["leaf8.png", "left"] and row[2] for row in rows)


def test_wrong_keys_fail_the_job(legacy):
    run = launch(legacy.new_study({}), PREDICTOR, cytomine_private_key="not-the-key").wait()
    assert (run.job["status"], run.process.returncode) == (FAILED, 1)
    assert "does not accept these keys" in run.log
    assert "Traceback" not in run.log
    assert "not-the-key" not in run.log


def test_a_job_that_slurm_stops_says_so(legacy):
    study, reading = legacy.new_study(blank_images(1)), threading.Event()
    legacy.server.before = lambda call: reading.set() or "error" if "imageinstance" in call.path else None
    run = launch(study, PREDICTOR)
    assert reading.wait(60)
    run.process.terminate()
    assert run.wait().job["status"] == FAILED
    assert run.job["statusComment"].startswith("Stopped from outside")


@pytest.mark.usefixtures("here")
class TestFailures:
    def failure(self, *arguments, **form):
        run = launch(*arguments, **form).wait()
        assert (run.job["status"], run.process.returncode) == (FAILED, 1)
        return run.job["statusComment"]

    def test_a_contributor_in_a_read_only_project(self, legacy):
        study = legacy.new_study(blank_images(1), isReadOnly=True)
        assert "takes a project manager" in self.failure(study, PREDICTOR, "contributor")

    def test_a_missing_model(self, legacy):
        study = legacy.new_study(blank_images(1))
        assert "Train one first" in self.failure(study, PREDICTOR)
        assert "Job 77 has no model" in self.failure(study, PREDICTOR, model=77)

    def test_a_foreign_model(self, legacy):
        study = legacy.new_study(blank_images(1))
        study.metadata().attach("landmarks.model", b"\x80\x04 a pickle")
        assert self.failure(study, PREDICTOR).startswith("landmarks.model: ")

    def test_a_model_of_other_landmarks(self, legacy, model_file):
        study = legacy.new_study(blank_images(1), ["Tip"])
        study.metadata().attach("landmarks.model", model_file)
        assert "base, left, shoulder, waist, right has no term" in self.failure(study, PREDICTOR)

    def test_a_chosen_term_without_points(self, legacy):
        study = legacy.new_study(blank_images(1), ["a", "b"])
        study.draw("image0.png", "a", 5, 5)
        assert "the term b on these images" in self.failure(study, BUILDER, terms=list(study.open().terms))

    def test_a_bad_setting(self, legacy):
        assert "seed cannot be '-1'" in self.failure(legacy.new_study({}), BUILDER, seed=-1)

    def test_a_fault_of_our_own(self, legacy, monkeypatch):
        monkeypatch.setattr(entry, "Project", None)
        assert self.failure(legacy.new_study({}), BUILDER).startswith("Unexpected TypeError")


@pytest.mark.usefixtures("here")
def test_a_job_on_a_failing_server_uploads_each_point_and_file_once(legacy, leaves, model_file):
    study = legacy.new_study(leaves.only(leaves.unmarked), leaves.names)
    study.metadata().attach("landmarks.model", model_file)
    legacy.server.faults = Faults(rate=0.2, kinds=("error", "lost reply"))
    job = launch(study, PREDICTOR).wait().job
    assert job["status"] == SUCCEEDED
    assert len({position[:2] for position in study.positions()}) == len(study.points()) == 18
    files = legacy.server.db.all("JobData", job["id"])
    assert [file["filename"] for file in files if file["size"]] == ["proofreading.html", "prediction-report.html"]
    assert len(files) == 2


@pytest.mark.usefixtures("here")
def test_a_model_that_the_first_release_attached_to_its_job_is_found(any_legacy, leaves, model_file):
    study = any_legacy.new_study(leaves.only(["leaf6.png"]), leaves.names)
    project, job = any_legacy.new_job(study)
    Metadata(project.connection, job).attach("landmarks.model", model_file)
    job["status"] = SUCCEEDED
    for form in ({}, {"model": job["id"]}):
        assert launch(study, PREDICTOR, **form).wait().job["statusComment"] == "6 points to proofread on 1 image."


@pytest.mark.usefixtures("here")
def test_in_a_restricted_project_a_contributor_trains_and_is_told_at_once_about_predicting(legacy, leaves):
    study = legacy.new_study(leaves.only(leaves.marked), leaves.names, isRestricted=True)
    for image, points in zip(leaves.marked, leaves.points, strict=False):
        legacy.server.db.get(study.images[image]["id"])["user"] = legacy.users["contributor"]["id"]
        for name, point in zip(leaves.names, points, strict=True):
            study.draw(image, name, *point)
    training = launch(study, BUILDER, "contributor", preset="fast").wait().job
    assert JobFiles(study.person, training).files("landmarks.model")
    legacy.server.calls.clear()
    job = launch(study, PREDICTOR, "contributor").wait().job
    assert job["status"] == FAILED
    assert re.match("Predicting in the restricted project .* takes a project manager", job["statusComment"])
    assert not any("imageinstance" in call.path for call in legacy.server.calls)


@pytest.mark.usefixtures("here")
def test_a_launch_by_hand_makes_a_job_where_the_server_has_them(lab, leaves, model_file):
    study = lab.new_study(leaves.only(["leaf6.png"]), leaves.names)
    study.metadata().attach("landmarks.model", model_file)
    descriptor, keys = router.read_descriptor(PREDICTOR), lab.keys["worker"]
    software = router.install(lab.server, descriptor)["id"] if lab.generation == "legacy" else 1
    values = dict(zip(entry.SERVER_INPUTS, (lab.url, keys.public, keys.private, study.id, software), strict=True))
    assert entry.run_app(PREDICTOR, router.command_line(descriptor, values | {"images": "leaf6.png"})) == 0
    jobs = list(study.open().successful_jobs.values())
    assert len(jobs) == (lab.generation == "legacy")
    owner = jobs[0]["userJob"] if jobs else lab.connect().user["id"]
    assert [point.user for point in study.points()] == [owner] * 6
    for job in jobs:
        assert lab.server.db.all("JobParameter", job["id"])[0]["value"] == "leaf6.png"


@pytest.mark.usefixtures("here")
def test_an_app_with_modes_gives_each_its_own_settings(legacy, monkeypatch):
    class Cut(Settings):
        depth: float = Field(default=0.5, title="Depth", description="How deep.")

    class Mend(Settings):
        gently: bool = Field(default=False, title="Gently", description="Slower.")

    commands = (
        Command(name, form, lambda launch, form: Outcome(str(form)))
        for name, form in (("cut it", Cut), ("mend it", Mend))
    )
    app = App("surgeon", "Has two modes.", tuple(commands))
    monkeypatch.setitem(entry.APPS, app.name, app)
    monkeypatch.setattr(router, "read_descriptor", lambda name: json.loads(legacy_descriptor(app, "account")))
    study = legacy.new_study({})
    assert launch(study, app.name).job["statusComment"] == "depth=0.5"
    assert launch(study, app.name, mode="mend", gently=True).job["statusComment"] == "gently=True"
