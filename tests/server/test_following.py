"""`follow landmarks`: a user who only marks, corrects and validates."""

from collections import defaultdict

import numpy as np
import pytest

from cytomorph.launch import following
from cytomorph.launch.watch import Memory, serve
from lab import request, status

TRAIN, PREDICT = "train landmarks", "predict landmarks"


class Worker:
    """One that lives on between its looks, by a clock that the test winds."""

    def __init__(self, study, monkeypatch):
        self.study, self.memories, self.now = study, defaultdict(Memory), 0
        monkeypatch.setattr(following, "monotonic", lambda: self.now)
        request(study, "follow landmarks", preset="fast")

    def look(self, after=1):
        """Give the jobs that it ran."""
        self.now, log = self.now + after, []
        assert serve(self.study.lab.connect(), [self.study.id], log.append, self.memories) == []
        return [line.split("'")[1] for line in log if line.startswith("Starting")]


def mark(study, leaves, images):
    for image in images:
        for name, point in zip(leaves.names, leaves.points[list(leaves.files).index(image)], strict=True):
            study.draw(image, name, *point)


def ids(study, image):
    return {point.id for point in study.points(image)}


def test_marking_correcting_and_validating_are_the_only_steps(lab, leaves, monkeypatch):
    study = lab.new_study(leaves.only([*leaves.marked, "leaf6.png", "leaf7.png"]), leaves.names)
    worker = Worker(study, monkeypatch)
    assert worker.look() == []
    assert "Mark an image" in status(study)
    mark(study, leaves, leaves.marked[:1])
    assert [worker.look(), worker.look(60), worker.look(60)] == [[], [TRAIN, PREDICT], []]
    assert len(ids(study, "leaf7.png")) == 6
    mark(study, leaves, leaves.marked[1:])
    assert [worker.look(), worker.look(60), worker.look(60)] == [[], [TRAIN, PREDICT], []]
    assert "following landmarks" in study.home()

    first = ids(study, "leaf7.png")
    study.add_images(leaves.only(["leaf8.png"]))
    assert [worker.look(), worker.look(60)] == [[PREDICT], []]
    assert (len(ids(study, "leaf8.png")), ids(study, "leaf7.png")) == (6, first)

    study.move(study.point("leaf6.png", "tip"), *leaves.points[6, 3])
    assert worker.look() == []
    study.validate("leaf6.png")
    assert [worker.look(50), worker.look(50), worker.look(10)] == [[], [], [TRAIN, PREDICT]]
    assert "learned from 7 images" in study.home()
    assert "Points: 36 placed, 1 corrected, 5 accepted." in study.home()
    assert len(ids(study, "leaf7.png") - first) == 6
    predicted = [(point.x, point.y) for point in (study.point("leaf7.png", name) for name in leaves.names)]
    assert np.linalg.norm(predicted - leaves.points[7], axis=1).mean() < 3

    worker.memories.clear()
    assert worker.look() == []


@pytest.fixture
def followed(current, leaves, monkeypatch):
    study = current.new_study(leaves.files, leaves.names)
    mark(study, leaves, leaves.marked)
    worker = Worker(study, monkeypatch)
    assert worker.look() == [TRAIN, PREDICT]
    return study, worker


def retrain(study, worker, by=1):
    point = study.point("leaf0.png", "tip")
    study.move(point, point.x + by, point.y)
    return worker.look() + worker.look(60)


def test_points_stay_on_images_that_somebody_is_working_on(followed):
    study, worker = followed
    viewers = study.lab.server.db.viewers[study.images["leaf8.png"]["id"]]
    study.start_review("leaf6.png")
    study.delete(study.point("leaf7.png", "tip"))
    viewers.append(1)
    before = {image: ids(study, image) for image in ("leaf6.png", "leaf7.png", "leaf8.png")}
    assert retrain(study, worker)[0] == TRAIN
    assert {image: ids(study, image) for image in before} == before
    study.take_back_review("leaf6.png")
    viewers.clear()
    assert worker.look() == [PREDICT]
    assert [ids(study, image) == before[image] for image in before] == [False, True, False]


def test_a_review_that_begins_while_the_job_runs_is_respected(followed):
    study, worker = followed
    before = ids(study, "leaf6.png")
    window = f"imageinstance/{study.images['leaf6.png']['id']}/window"
    study.lab.server.before = lambda call: study.start_review("leaf6.png") if call.path.startswith(window) else None
    assert retrain(study, worker) == [TRAIN, PREDICT]
    assert ids(study, "leaf6.png") == before


def test_only_the_last_models_that_nobody_asked_for_are_kept(followed, monkeypatch):
    study, worker = followed
    monkeypatch.setattr(following, "MODELS_KEPT", 1)
    request(study, TRAIN, seed="1")
    assert worker.look()[0] == TRAIN
    asked_for = study.metadata().files("landmarks.model")[-1]
    for _ in range(2):
        retrain(study, worker)
    assert [file == asked_for for file in study.metadata().files("landmarks.model")] == [True, False]


def test_a_model_from_more_images_is_not_replaced_by_a_worse_one(current, leaves, model_file, monkeypatch):
    study = current.new_study(leaves.only(leaves.marked[:5] + leaves.unmarked), leaves.names)
    study.metadata().attach("landmarks.model", model_file)
    mark(study, leaves, leaves.marked[:5])
    assert Worker(study, monkeypatch).look() == [PREDICT]


def test_a_job_that_fails_is_not_repeated_at_every_look(current, leaves, model_file, monkeypatch):
    study = current.new_study(leaves.only(leaves.unmarked), leaves.names[1:])
    study.metadata().attach("landmarks.model", model_file)
    worker = Worker(study, monkeypatch)
    assert [worker.look(), worker.look()] == [[PREDICT], []]
    assert "base has no term" in study.home()
    study.open().ensure_terms(["base"])
    assert [worker.look(), worker.look()] == [[PREDICT], []]
    assert len(study.points()) == 18


def test_a_wrong_rest_is_named(current, monkeypatch):
    study = current.new_study({})
    worker = Worker(study, monkeypatch)
    study.metadata().set_property("cytomorph.rest", "a minute")
    worker.look()
    assert "rest must be a number of seconds" in status(study)
