"""Nudges, edits and validation of knees on a server. The search for a knee is swapped for two balls."""

import csv
import json
from io import StringIO
from unittest.mock import Mock

import numpy as np
import shapely
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.errors import CytomineError
from cytomorph.launch.watch import serve
from cytomorph.workspace.cytomine.metadata import Metadata
from knee_lab import Viewer
from lab import blank_images
from two_balls import (
    MIDDLE,
    NUDGE,
    femur_width,
    scan,
    stack,
)


def test_segment_nudge_refine_and_withdraw(lab, ask, scans_seen):
    study = lab.new_study({"knee.ome.tif": stack(), **blank_images(1)})
    viewer = Viewer(study, "knee.ome.tif")
    assert ask(study, "segment knees").endswith("Segmented 1 knee.")
    first, before = viewer.labels(), viewer.annotations()
    assert_array_equal(scans_seen[0].values, scan().values)
    assert_allclose(first.affine, scan().affine, atol=1e-4)
    assert_array_equal(viewer.filled(), first.values)
    assert viewer.verdict == "Side: right. Follows 0 nudges."
    assert "No segmented knee has new nudges" in ask(study, "refine knees")

    stroke = viewer.draw("nudge femur", MIDDLE, NUDGE)
    assert ask(study, "refine knees").endswith("Refined 1 knee.")
    nudged, after = viewer.labels().values, viewer.annotations()
    assert (femur_width(first.values), np.flatnonzero(nudged[MIDDLE, 20] == 1)[-1]) == (29, 43)
    assert_array_equal(viewer.filled(), nudged)
    assert after["tibia", MIDDLE] == before["tibia", MIDDLE]

    viewer.delete(stroke)
    ask(study, "refine knees", "knee.ome.tif")
    assert_array_equal(viewer.filled(), first.values)
    assert "Kept 1 earlier result" in ask(study, "segment knees")


def test_edits_reach_the_measurements_even_of_a_validated_knee(lab, ask, scans_seen):
    study = lab.new_study({"knee.ome.tif": stack()})
    viewer = Viewer(study, "knee.ome.tif")

    def measured():
        (table,) = map(study.metadata().download, study.metadata().files("knee-measurements.csv"))
        return int(next(csv.DictReader(StringIO(table.decode())))["voxels"])

    ask(study, "segment knees")
    before, expected = measured(), viewer.labels().values
    viewer.delete(viewer.annotations()["tibial cartilage", MIDDLE][0])
    viewer.review([])
    outlines = viewer.annotations()
    serve(lab.connect(), [study.id], print)
    assert "do not show its last corrections yet" in study.home()
    assert ask(study, "refine knees").endswith("Refined 1 knee.")
    assert before - measured() == (expected[MIDDLE] == 4).sum() > 0
    expected[MIDDLE][expected[MIDDLE] == 4] = 0
    assert_array_equal(viewer.labels().values, expected)
    assert viewer.annotations() == outlines
    assert "do not show" not in study.home()
    assert "No segmented knee has new" in ask(study, "refine knees")


def test_a_nudge_that_validation_cut_off_is_flagged(current, ask, scans_seen):
    study = current.new_study({"knee.ome.tif": stack()})
    viewer = Viewer(study, "knee.ome.tif")
    ask(study, "segment knees")
    first = viewer.filled()
    viewer.draw("nudge femur", MIDDLE, NUDGE)
    viewer.review([])
    serve(current.connect(), [study.id], print)
    assert "validated before its last nudges were followed" in study.home()
    ask(study, "refine knees", "knee.ome.tif")
    assert viewer.verdict.startswith("FLAGGED")
    assert_array_equal(viewer.labels().values, first)


def test_a_knee_that_the_first_release_segmented_without_file_keys_is_refined(legacy, ask, scans_seen):
    study = legacy.new_study({"knee.ome.tif": stack()})
    viewer = Viewer(study, "knee.ome.tif")
    ask(study, "segment knees")
    for row in viewer.metadata.properties("@cytomorph.file"):
        viewer.metadata.delete_property(row)
    record = json.loads(viewer.metadata.properties("@cytomorph.knee")[0]["value"])
    viewer.metadata.set_property("@cytomorph.knee", f'{{"format":1,"job":null,"nudges":"{record["nudges"]}"}}')
    assert "No segmented knee has new" in ask(study, "refine knees")
    viewer.draw("nudge femur", MIDDLE, NUDGE)
    assert ask(study, "refine knees").endswith("Refined 1 knee.")


def test_a_stray_nudge_is_flagged_and_a_persons_file_stays(current, ask, scans_seen):
    study = current.new_study({"knee.ome.tif": stack()})
    viewer = Viewer(study, "knee.ome.tif")
    ask(study, "segment knees")
    theirs = current.server.db.insert("AttachedFile", viewer.image["id"], filename="labels.nii.gz")
    viewer.draw("nudge femur", MIDDLE, shapely.Point(43.4, 20))
    stray = viewer.draw("nudge tibia", MIDDLE, shapely.box(2, 2, 6, 6))
    current.server.db.get(viewer.image["id"])["physicalSizeX"] = 900
    assert "Flagged 1" in ask(study, "refine knees")
    assert viewer.verdict.startswith("FLAGGED")
    assert f"annotation {stray['id']}" in viewer.verdict
    assert np.flatnonzero(viewer.filled()[MIDDLE, 20] == 1)[-1] == 43
    assert [file["id"] == theirs["id"] for file in viewer.metadata.files("labels.nii.gz")] == [True, False]


def test_a_nudge_shows_before_the_knee_is_measured(current, ask, scans_seen, monkeypatch):
    study = current.new_study({"knee.ome.tif": stack()})
    viewer = Viewer(study, "knee.ome.tif")
    ask(study, "segment knees")
    viewer.draw("nudge femur", MIDDLE, NUDGE)
    monkeypatch.setattr("cytomorph.jobs.knee.results.assess", Mock(side_effect=CytomineError("Stopped.")))
    ask(study, "refine knees")
    assert np.flatnonzero(viewer.filled()[MIDDLE, 20] == 1)[-1] == 43
    assert viewer.verdict.startswith("Unfinished")


def test_a_refinement_that_was_cut_short_is_finished_by_the_next(current, ask, scans_seen, monkeypatch):
    study = current.new_study({"knee.ome.tif": stack()})
    viewer = Viewer(study, "knee.ome.tif")
    ask(study, "segment knees")
    first, stroke = viewer.labels().values, viewer.draw("nudge femur", MIDDLE, NUDGE)
    with monkeypatch.context() as patch:
        patch.setattr(Metadata, "attach", Mock(side_effect=CytomineError("The disk is full.")))
        assert ask(study, "refine knees").startswith("failed")
    assert viewer.verdict.startswith("Unfinished")
    viewer.delete(stroke)
    ask(study, "refine knees")
    assert_array_equal(viewer.filled(), first)
