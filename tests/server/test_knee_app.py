"""The ways into the knee app, and the stacks that it takes. The search for a knee is swapped for two balls."""

from collections import defaultdict

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.files.knee_tables import joined_table, table_rows
from cytomorph.launch.watch import Memory, serve
from knee_lab import Viewer
from lab import blank_images, request
from standin import router
from standin.router import FAILED, SUCCEEDED
from two_balls import (
    MIDDLE,
    NUDGE,
    SPACING,
    femur_width,
    plain_stack,
    scan,
    stack,
)


def test_following_segments_new_knees_and_refines_corrected_ones(lab, scans_seen):
    study = lab.new_study({"knee.ome.tif": stack(), "flat.ome.tif": plain_stack(scan().values)})
    viewer, memories = Viewer(study, "knee.ome.tif"), defaultdict(Memory)
    request(study, "follow knees", rest="0")

    def jobs():
        log = []
        assert serve(lab.connect(), [study.id], log.append, memories) == []
        return [line.split("'")[1] for line in log if line.startswith("Starting")]

    assert [jobs(), jobs()] == [["segment knees"], []]
    assert "flat.ome.tif: Cytomine does not know its voxel size" in study.home()
    viewer.draw("nudge femur", MIDDLE, NUDGE)
    assert [jobs(), jobs()] == [["refine knees"], []]
    assert femur_width(viewer.filled()) > 31


def test_tables_of_different_versions_are_joined_by_heading():
    rows = table_rows(b"knee,a,b\nold,1,2\n") + table_rows(b'knee,new,a,b\n"x,y",3,4,5\n')
    assert joined_table(rows) == b'knee,a,b,new\nold,1,2,\n"x,y",4,5,3\n'


@pytest.mark.parametrize("any_legacy", ["3.0"], indirect=True)
def test_a_server_without_slices_is_named(any_legacy, ask):
    assert "Knees take 3.2 or later" in ask(any_legacy.new_study({"knee.ome.tif": stack()}), "segment knees")


def test_a_stack_from_elsewhere_has_no_side_unless_given(lab, ask, scans_seen):
    study = lab.new_study({"knee.ome.tif": stack(is_oriented=False)})
    viewer = Viewer(study, "knee.ome.tif")
    ask(study, "segment knees")
    assert_allclose(scans_seen[0].spacing, SPACING)
    assert viewer.verdict.startswith("Side: unknown.")
    ask(study, "segment knees", "knee.ome.tif", side="left")
    assert viewer.verdict.startswith("Side: left.")


def test_images_that_are_no_scans_fail_by_name_and_the_rest_go_on(lab, ask, scans_seen):
    study = lab.new_study({"a.ome.tif": plain_stack(scan().values), "b.ome.tif": stack(), **blank_images(1)})
    assert "Segmented 1 knee. 1 image failed. a.ome.tif: Cytomine does not know its voxel size" in ask(
        study, "segment knees"
    )
    assert "image0.png: is one plane" in ask(study, "segment knees", "image0.png")
    assert "a.ome.tif: has no attached state.cytomorph. Segment it first" in ask(study, "refine knees", "a.ome.tif")


def test_the_modes_of_the_legacy_app(legacy, here, scans_seen, labels_trained_on):
    study = legacy.new_study({"knee.ome.tif": stack()})
    viewer = Viewer(study, "knee.ome.tif")

    def launch(**form):
        return router.launch(legacy.server, "knee-segmenter", study.id, legacy.users["worker"]["id"], form).wait().job

    first = launch()
    assert (first["status"], first["statusComment"]) == (SUCCEEDED, "Segmented 1 knee.")
    assert launch(model=first["id"], again=True)["status"] == FAILED
    viewer.draw("nudge femur", MIDDLE, NUDGE)
    second = launch(mode="refine")
    assert femur_width(viewer.filled(first["userJob"])) == 29
    assert_array_equal(viewer.filled(second["userJob"]), viewer.labels().values)
    assert launch(mode="train", images=[viewer.image["id"]])["status"] == SUCCEEDED
    assert_array_equal(labels_trained_on["knee.ome.tif"], viewer.labels().values)
    study.person.call("DELETE", f"job/{second['id']}/alldata.json")
    assert femur_width(viewer.filled(launch()["userJob"])) > 31


def test_the_command_line_takes_a_project(current, cytomorph, scans_seen, labels_trained_on):
    study = current.new_study({"knee.ome.tif": stack()})
    viewer = Viewer(study, "knee.ome.tif")
    assert cytomorph(current, "knee", "segment", "--project", study.id, "--out", "here")[0] == 2
    assert cytomorph(current, "knee", "segment", "--project", study.id)[0] == 0
    assert [name for name, _ in study.links()][:1] == ["knee.ome.tif"]
    viewer.draw("nudge femur", MIDDLE, NUDGE)
    assert cytomorph(current, "knee", "refine", "--project", study.id)[0] == 0
    viewer.review([])
    assert cytomorph(current, "knee", "train", "--project", study.id, "--model", "lab.model")[0] == 0
    assert femur_width(labels_trained_on["knee.ome.tif"]) > 31
