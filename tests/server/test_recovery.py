"""Replacing predictions while people edit, workers die and the server fails."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import pytest

from cytomorph.errors import CytomorphError
from cytomorph.workspace.cytomine.annotations import ImageAnnotations
from cytomorph.workspace.cytomine.connection import RetryPolicy
from lab import blank_images
from made_up_predictions import IMAGE, NAMES, origins, predict, row
from standin import Faults
from standin.database import HttpError


class Killed(BaseException):
    pass


def once(lab, method, pattern, action):
    """Do something just before the server handles the worker's next such request."""

    def before(call):
        if call.method == method and re.fullmatch(pattern, call.path):
            lab.server.before = lambda call: None
            return action()
        return None

    lab.server.before = before


def killed_at(monkeypatch, method, *, after):
    """End the run at its first call of a method of the store, as if the process had died."""
    original = getattr(ImageAnnotations, method)

    def die(*arguments):
        monkeypatch.setattr(ImageAnnotations, method, original)
        if after:
            original(*arguments)
        raise Killed

    monkeypatch.setattr(ImageAnnotations, method, die)
    return pytest.raises(Killed)


@pytest.fixture
def study(lab):
    return lab.new_study(blank_images(1), NAMES)


@pytest.mark.parametrize(("method", "reply"), [("GET", None), ("DELETE", None), ("DELETE", "lost reply")])
def test_a_move_during_the_replacement_survives(study, method, reply):
    predict(study.open(), 5)
    point = study.point(IMAGE, "b")
    once(study.lab, method, f"annotation/{point.id}.json", lambda: study.move(point, 21, 6) or reply)
    predict(study.open(), 7)
    predict(study.open(), 8)
    assert study.positions() == [*row(8, "a"), (IMAGE, "b", 21, 6), *row(8, "c")]
    assert origins(study)["b"] == ("corrected", 21)


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_a_deletion_during_the_replacement_is_a_rejection(study, method):
    predict(study.open(), 5)
    point = study.point(IMAGE, "b")
    once(study.lab, method, f"annotation/{point.id}.json", lambda: study.delete(point))
    predict(study.open(), 7)
    assert study.positions() == row(7, "ac")


def test_edits_after_a_run_died_uploading_are_respected(study, monkeypatch):
    with killed_at(monkeypatch, "create", after=True):
        predict(study.open(), 5)
    study.move(study.point(IMAGE, "a"), 11, 6)
    study.delete(study.point(IMAGE, "b"))
    predict(study.open(), 7)
    assert study.positions() == [(IMAGE, "a", 11, 6), *row(7, "c")]
    assert origins(study)["a"] == ("corrected", 11)


def test_edits_after_a_run_died_deleting_are_respected(study, monkeypatch):
    predict(study.open(), 5)
    with killed_at(monkeypatch, "delete", after=True):
        predict(study.open(), 7)
    study.move(study.point(IMAGE, "b"), 21, 6)
    study.delete(study.point(IMAGE, "c"))
    predict(study.open(), 7)
    assert study.positions() == [*row(7, "a"), (IMAGE, "b", 21, 6)]


def test_a_run_that_died_before_uploading_leaves_no_gap(study, monkeypatch):
    with killed_at(monkeypatch, "create", after=False):
        predict(study.open(), 5)
    predict(study.open(), 5)
    assert study.positions() == row(5)


@pytest.mark.parametrize("second_y", [7, 8], ids=["same model", "different models"])
def test_two_workers_on_a_failing_server_lose_and_double_nothing(lab, second_y):
    images = blank_images(6)
    study = lab.new_study(images, NAMES)
    predict(study.open(), 5)
    study.move(study.point(IMAGE, "a"), 11, 6)
    study.delete(study.point(IMAGE, "b"))
    study.draw(IMAGE, "c", 33, 9)
    retry_policy = RetryPolicy(timeout=lab.short_timeout, attempts=12, first_pause=0.002)
    lab.server.faults = Faults(rate=0.2, stall=1.1 * retry_policy.timeout, seed=second_y)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda y: predict(study.open(retry_policy=retry_policy), y), (7, second_y)))
    assert all(lab.server.faults.injected.values())
    assert study.positions()[:2] == [(IMAGE, "a", 11, 6), (IMAGE, "c", 33, 9)]
    assert [position[:3] for position in study.positions()[2:]] == [
        p[:3] for i in list(images)[1:] for p in row(0, image=i)
    ]
    assert {y for *_, y in study.positions()[2:]} <= {7, second_y}


def test_a_point_that_is_deleted_before_it_gets_its_properties_fails_nothing(legacy):
    study = legacy.new_study(blank_images(1), NAMES)
    once(legacy, "GET", r".*Annotation/\d+/property\.json", lambda: study.delete(study.point(IMAGE, "c")))
    predict(study.open(), 5)
    assert study.positions() == row(5)[:2]


def test_points_that_a_batch_dropped_are_sent_again(current):
    study = current.new_study(blank_images(1), NAMES)
    current.server.before = lambda call: call.body[1].update(location="?") if is_whole_batch(call) else None
    predict(study.open(), 5)
    assert study.positions() == row(5)


def is_whole_batch(call):
    return (
        (call.method, call.path) == ("POST", "annotation.json") and isinstance(call.body, list) and len(call.body) == 3
    )


def test_a_batch_that_is_never_saved_fails_with_the_reason(current):
    study = current.new_study(blank_images(1), NAMES)

    def spoil(call):
        if (call.method, call.path) == ("POST", "annotation.json"):
            for body in call.body if is_whole_batch(call) else [call.body]:
                body["location"] = "?"

    current.server.before = spoil
    with pytest.raises(CytomorphError, match=r"image0.png: .* location is not valid"):
        predict(study.open(), 5)


def test_writes_take_turns_on_a_server_where_they_deadlock(current):
    study, writing = current.new_study(blank_images(8), NAMES), Lock()

    def clash(call):
        if call.method == "DELETE":
            if not writing.acquire(blocking=False):
                raise HttpError(400, "OptimisticLockException: org.hibernate.exception.LockAcquisitionException")
            time.sleep(0.01)
            writing.release()

    predict(study.open(), 5)
    current.server.before = clash
    predict(study.open(), 7)
    assert [point.y for point in study.points()] == [7] * 24
    assert 24 < sum(call.method == "DELETE" for call in current.server.calls) <= 24 + 2 * 8


def test_replacing_works_without_a_history(current):
    def before(call):
        if call.path.endswith("commandhistory.json"):
            raise HttpError(403, "No")
        return "lost reply" if call.method == "DELETE" else None

    study = current.new_study(blank_images(1), NAMES)
    predict(study.open(), 5)
    current.server.before = before
    predict(study.open(), 7)
    assert study.positions() == row(7)
