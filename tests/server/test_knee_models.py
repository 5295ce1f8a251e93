"""Training knee models on a server, and adopting them."""

import csv
import re
from io import StringIO
from unittest.mock import Mock

import shapely
from numpy.testing import assert_array_equal

from cytomorph.files import knee_models
from cytomorph.jobs.knee import segment
from knee_lab import Viewer
from two_balls import (
    MIDDLE,
    NUDGE,
    femur_width,
    stack,
)


def test_what_people_did_survives_and_is_trained_on(lab, ask, scans_seen, labels_trained_on):
    study = lab.new_study({"knee.ome.tif": stack(), "other.ome.tif": stack()})
    viewer = Viewer(study, "knee.ome.tif")
    ask(study, "segment knees")
    outlines = viewer.annotations()
    viewer.reshape(outlines["femur", 3][0], shapely.box(9.5, 9.5, 40.5, 30.5))
    viewer.delete(outlines["femoral cartilage", 5][0])
    viewer.draw("nudge femur", MIDDLE, NUDGE)
    for command in ("refine knees", "segment knees"):
        ask(study, command, "knee.ome.tif")
        now = viewer.annotations()
        assert [(row["id"], shapely.from_wkt(row["location"]).area) for row in now["femur", 3]] == [
            (outlines["femur", 3][0]["id"], 31 * 21)
        ]
        assert ("femoral cartilage", 5) not in now
        assert femur_width(viewer.labels().values) > 31
        assert viewer.verdict == "Side: right. Follows 1 nudge and 2 edited outlines."
        assert_array_equal(viewer.labels().values, viewer.filled())
    (table,) = map(study.metadata().download, study.metadata().files("knee-measurements.csv"))
    assert [row["scan"] for row in csv.DictReader(StringIO(table.decode()))] == ["knee.ome.tif", "other.ome.tif"]

    assert "has been validated" in ask(study, "train knees")
    viewer.review([])
    assert "Skipped 1 validated image" in ask(study, "segment knees", "knee.ome.tif")
    ask(study, "train knees")
    expected = viewer.labels().values
    assert (expected[3, 10:31, 10:41] == 1).sum() == (expected[3] == 1).sum() == 31 * 21
    assert not (expected[5] == 2).any()
    assert list(labels_trained_on) == ["knee.ome.tif"]
    assert_array_equal(labels_trained_on["knee.ome.tif"], expected)


def test_an_outline_left_out_of_a_full_review_is_not_trained_on(current, ask, scans_seen, labels_trained_on):
    study = current.new_study({"knee.ome.tif": stack()})
    viewer = Viewer(study, "knee.ome.tif")
    ask(study, "segment knees")
    viewer.review([rows[0] for slot, rows in viewer.annotations().items() if slot != ("tibial cartilage", MIDDLE)])
    ask(study, "train knees")
    expected = viewer.labels().values
    expected[MIDDLE][expected[MIDDLE] == 4] = 0
    assert_array_equal(labels_trained_on["knee.ome.tif"], expected)


def test_a_trained_model_is_used_only_once_it_is_adopted(lab, ask, scans_seen, monkeypatch):
    study, read = lab.new_study({"knee.ome.tif": stack()}), []
    monkeypatch.setattr(knee_models, "knee_model_from_bytes", lambda *file: Mock(summary={"knees": 2}))
    monkeypatch.setattr(segment, "knee_model_from_bytes", lambda content, name: read.append(content) or Mock())

    def model_used(**settings):
        read.clear()
        assert ask(study, "segment knees", again="true", **settings).endswith("Segmented 1 knee.")
        return read

    study.metadata().attach("knee.model", b"first")
    assert model_used() == []
    assert "not used until a manager adopts it" in study.home()
    assert ask(study, "adopt knee model").endswith("from 2 knees.")
    study.metadata().attach("knee.model", b"second")
    assert model_used() == [b"first"]
    assert model_used(model="knee.model") == [b"second"]
    assert model_used(model="default") == []
    ask(study, "adopt knee model")
    study.metadata().delete_property(*study.metadata().properties("cytomorph.model"))
    assert model_used() == []


def test_a_damaged_model_is_not_adopted(current, ask):
    study = current.new_study({"knee.ome.tif": stack()})
    study.metadata().attach("knee.model", b"damaged")
    assert re.match(r"failed.*knee\.model: is not", ask(study, "adopt knee model"))
