"""The knee app. Most tests swap the search for a knee for two balls, which the real solver then nudges."""

import csv
import json
import re
from collections import defaultdict
from functools import cache
from io import BytesIO, StringIO
from unittest.mock import Mock

import numpy as np
import pytest
import shapely
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.errors import CytomineError
from cytomorph.files import knee_models
from cytomorph.files.knee_tables import joined_table, table_rows
from cytomorph.files.volumes import stack_volume, volume_to_bytes
from cytomorph.jobs.knee import results, segment, train
from cytomorph.knee.evidence import Gaps
from cytomorph.knee.graphs import GraphSize, KneeGraph
from cytomorph.knee.measuring.assessment import Assessment
from cytomorph.knee.scoring import dice
from cytomorph.knee.segmentation import Findings, Segmentation
from cytomorph.launch.watch import Memory, serve
from cytomorph.surfaces.columns import trace_columns
from cytomorph.surfaces.contact import pair_columns
from cytomorph.surfaces.volume import Volume, to_canonical
from cytomorph.workspace.cytomine.metadata import Metadata
from drawn_knees import drawn_knee, later_visit
from knee_lab import Viewer
from lab import blank_images, request
from meshes import mesh_of_mask
from standin import router
from standin.router import FAILED, SUCCEEDED

SHAPE, SPACING, PLACE = (9, 80, 50), np.array([3.0, 0.5, 0.5]), (31.0, -70.0, 12.0)
# On the middle plane, the femur spans the columns 11 to 39 of row 20.
CENTRES, RADIUS, MIDDLE = ((4, 20, 25), (4, 58, 25)), 7.1, 4
NUDGE = shapely.LineString([(42.7, 16), (43.4, 20), (42.2, 24)])
SIZE = GraphSize(max_thickness=12, max_gap=30, smoothness=3, n_nodes=31, spacing=0.25)


@cache
def scan():
    volume = stack_volume(np.random.default_rng(0).integers(4000, size=SHAPE, dtype=np.uint16), SPACING)
    volume.affine[:3, 3] = PLACE
    return volume


def stack(*, is_oriented=True):
    return volume_to_bytes(scan(), "knee.ome.tif", is_oriented=is_oriented)


def plain_stack(planes, **metadata):
    content = BytesIO()
    tifffile.imwrite(content, planes, ome=True, metadata={"axes": "ZYX", **metadata})
    return content.getvalue()


@cache
def ball():
    inside = np.linalg.norm(np.indices((21, 21, 21)) - 10, axis=0) < RADIUS
    rough = mesh_of_mask(Volume(inside, np.eye(4)), blur=1).smoothed(10)
    return rough.moved(RADIUS * (rough.vertices - 10) / np.linalg.norm(rough.vertices - 10, axis=1, keepdims=True))


@pytest.fixture
def scans_seen(monkeypatch):
    seen = []

    def two_balls(volume, model, *, side, is_oriented, **options):
        seen.append(volume)
        bones = [ball().moved(ball().vertices + volume.to_points(np.array(centre))) for centre in CENTRES]
        columns = tuple(trace_columns(bone, SIZE.n_nodes, SIZE.base, SIZE.spacing) for bone in bones)
        rims = (np.zeros(len(ball().vertices), bool),) * 2
        graph = KneeGraph(SIZE, (ball().faces,) * 2, columns, (pair_columns(*columns, 6),), rims)
        costs = [np.tile(abs(np.arange(SIZE.n_nodes) - SIZE.base - k), (len(rims[0]), 1)) for k in (0, 5, 0, 5)]
        found = side if side != "auto" else "right" if is_oriented else "unknown"
        return Segmentation(
            graph, costs, Volume(np.ones(SHAPE, bool), volume.affine), Findings(found, "gradient"), Gaps.joined()
        )

    def few_files(name, scan, labels, *others):
        return {"measurements.csv": f"scan,voxels\n{name},{np.count_nonzero(labels.values)}\n".encode()}

    monkeypatch.setattr(segment, "segment_knee", two_balls)
    monkeypatch.setattr(results, "assess", lambda maps, **_: [Assessment(m.labels, None, m.warnings) for m in maps])
    monkeypatch.setattr(results, "report_files", few_files)
    monkeypatch.setattr(results, "mesh_files", lambda labels, meshes: {})
    return seen


@pytest.fixture
def labels_trained_on(monkeypatch):
    seen = {}

    def note_labels(scans, artefacts, progress, settings):
        seen.clear()
        seen.update({image.name: scans.read_labels(image).values for image in scans.list()})
        return train.KneeTrainResult(None, "Trained.")

    monkeypatch.setattr(train, "train", note_labels)
    return seen


def femur_width(labels):
    return np.count_nonzero(labels[MIDDLE, 20] == 1)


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
    assert "Tracked 2 visits." in ask(study, "track knees")
    assert ask(study, "track knees").endswith("Kept 2 earlier results.")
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


@pytest.mark.parametrize("any_legacy", ["3.0"], indirect=True)
def test_a_server_without_slices_is_named(any_legacy, ask):
    assert "Knees take 3.2 or later" in ask(any_legacy.new_study({"knee.ome.tif": stack()}), "segment knees")


def test_an_outline_left_out_of_a_full_review_is_not_trained_on(current, ask, scans_seen, labels_trained_on):
    study = current.new_study({"knee.ome.tif": stack()})
    viewer = Viewer(study, "knee.ome.tif")
    ask(study, "segment knees")
    viewer.review([rows[0] for slot, rows in viewer.annotations().items() if slot != ("tibial cartilage", MIDDLE)])
    ask(study, "train knees")
    expected = viewer.labels().values
    expected[MIDDLE][expected[MIDDLE] == 4] = 0
    assert_array_equal(labels_trained_on["knee.ome.tif"], expected)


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
