"""Whole simulated knees on a server, through the real segmenter."""

import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.files.knee_tables import table_rows
from cytomorph.files.volumes import volume_to_bytes
from cytomorph.knee.scoring import dice
from cytomorph.surfaces.volume import to_canonical
from drawn_knees import drawn_knee, later_visit
from knee_lab import Viewer


def test_a_subjects_visits_are_tracked_and_refined_together(current, ask):
    scans = {"a.ome.tif": later_visit(), "b.ome.tif": drawn_knee(0).scan}
    study = current.new_study({name: volume_to_bytes(scan, name) for name, scan in scans.items()})
    later, first = (Viewer(study, name) for name in scans)
    assert "There is no knee to track" in ask(study, "track knees")
    for viewer in (later, first):
        viewer.metadata.set_property("Subject", "P1")
        viewer.metadata.set_property("visit", "12m")
    assert "the order of the visits of p1 is not clear" in ask(study, "track knees")
    first.metadata.set_property("visit", "6m")
    assert "Tracked 1 knee over 2 visits." in ask(study, "track knees")
    assert ask(study, "track knees").endswith("Kept the earlier results of 1 knee.")
    (row,) = table_rows(study.metadata().download(*study.metadata().files("knee-change.csv")))
    assert list(row.values())[:4] == ["a.ome.tif", "p1", "6m", "12m"]
    before, after = (float(table_rows(one.attached("measurements.csv"))[0]["MT_ThCtAB_mm"]) for one in (first, later))
    assert float(row["MT_ThCtAB_mm"]) == pytest.approx(after - before, abs=2e-4)

    labels, n_voxels = first.labels().values, np.count_nonzero(later.labels().values == 1)
    plane, line, _ = np.argwhere(labels == 1).mean(axis=0).astype(int)
    first.draw("nudge femur", plane, shapely.Point(np.flatnonzero(labels[plane, line] == 1)[0] + 2.5, line))
    assert "Refined 2 knees." in ask(study, "refine knees")
    assert np.count_nonzero(later.labels().values == 1) < n_voxels
    assert b"Change from b.ome.tif to a.ome.tif" in later.attached("change.html")


def test_a_whole_knee_is_segmented_nudged_and_refined(current, ask):
    knee = drawn_knee(0, left=True)
    study = current.new_study({"knee.ome.tif": volume_to_bytes(knee.scan, "knee.ome.tif")})
    viewer, truth = Viewer(study, "knee.ome.tif"), to_canonical(knee.labels)
    assert ask(study, "segment knees").endswith("Segmented 1 knee.")
    assert viewer.verdict.startswith("Side: left.")
    assert_allclose(viewer.labels().affine, truth.affine, atol=1e-3)
    first = viewer.filled()
    assert min(dice(first == bone, truth.values == bone) for bone in (1, 3)) > 0.93

    plane, row, _ = np.argwhere(first == 1).mean(axis=0).astype(int)
    front = np.flatnonzero(first[plane, row] == 1)[0]
    viewer.draw("nudge femur", plane, shapely.Point(front + 2.5, row))
    assert ask(study, "refine knees").endswith("Refined 1 knee.")
    second = viewer.filled()
    assert np.flatnonzero(second[plane, row] == 1)[0] - front in (2, 3)
    assert_array_equal(second, viewer.labels().values)
    assert b"<html" in viewer.attached("report.html")
