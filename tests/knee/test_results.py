"""Result folders lose nobody's work, and are never stale or double."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOLegacy import vtkPolyDataReader

from cytomorph.files.knee_models import knee_model_to_bytes, load_knee, load_knee_model
from cytomorph.files.nudges import nudges_to_bytes, read_nudges
from cytomorph.files.volumes import read_labels, read_scan, write_volume
from cytomorph.jobs.knee import segment
from cytomorph.knee.nudges import Nudge
from cytomorph.surfaces.filling import fill_mesh
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.knee_records import is_checked, is_pending, set_checked
from cytomorph.workspace.folder.knee_results import EarlierResult, store_nudges, stored_nudges
from cytomorph.workspace.folder.knee_scans import LabelledFolders
from drawn_knees import drawn_knee, knee, rows_of

LABELS = Path("result/labels.nii.gz")


@pytest.fixture(autouse=True)
def study(batch, result, tmp_path, monkeypatch):
    """The folder `result` belongs to `scan.nii`."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(batch[1] / "scans/knee.nii", "scan.nii")
    rewrite_source(lambda source: source | {"scan": str(Path("scan.nii").resolve())})


@pytest.fixture
def searches(batch, monkeypatch):
    """Skip the search for the knee, and list the sides that it was asked for."""
    asked = []

    def found_before(scan, model, *, side, **options):
        asked.append(side)
        return load_knee(batch[1] / "out/knee/state.cytomorph")

    monkeypatch.setattr(segment, "segment_knee", found_before)
    return asked


def rewrite_source(change):
    path = Path("result/source.json")
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def erase_a_plane():
    """Take the tibial cartilage off the slice that has most, and give the voxels."""
    labels = read_labels(LABELS)
    erased = labels.values == 4
    erased[np.arange(len(erased)) != erased.sum(axis=(1, 2)).argmax()] = False
    write_volume(Volume(labels.values * ~erased, labels.affine), LABELS)
    return erased


def read_vtk(path):
    reader = vtkPolyDataReader()
    reader.SetFileName(path)
    reader.Update()
    data = reader.GetOutput()
    assert "SPACE=LPS" in reader.GetHeader()
    faces = vtk_to_numpy(data.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    mesh = Mesh(vtk_to_numpy(data.GetPoints().GetData()).astype(float), faces)
    return mesh, vtk_to_numpy(data.GetPointData().GetArray("thickness"))


def test_vtk_finds_the_surfaces_and_their_thickness():
    mesh, thickness = read_vtk("result/tibial-cartilage.vtk")
    assert_allclose(mesh.vertices, load_knee("result/state.cytomorph").meshes()[4].vertices, atol=1e-3)
    (row,) = rows_of("result/measurements.csv")
    assert thickness[thickness > 0].mean() == pytest.approx(float(row["MT_ThCcAB_mm"]), abs=0.5)


@pytest.mark.parametrize(
    ("command", "is_state_gone"),
    [
        ("refine result", False),
        ("segment scan.nii --out result", False),
        ("segment scan.nii --out result", True),
        ("segment scan.nii --out result --overwrite", False),
    ],
)
def test_an_edit_by_hand_is_kept_measured_meshed_and_followed(searches, command, is_state_gone):
    before, solved = read_labels(LABELS), load_knee("result/state.cytomorph").heights[3]
    erased, edited = erase_a_plane(), LABELS.read_bytes()
    if is_state_gone:
        Path("result/state.cytomorph").unlink()
    assert knee(command) == 0
    after = read_labels(LABELS).values
    assert not after[erased].any()
    assert [path.read_bytes() for path in Path("result").glob("earlier-*")] == [edited]
    volume = float(rows_of("result/measurements.csv")[0]["tibial_cartilage_VC_mm3"])
    assert volume == pytest.approx(np.sum(after == 4) * before.spacing.prod())
    # The surface comes down beside the slice too, but not in the other compartment.
    assert np.sum(load_knee("result/state.cytomorph").heights[3] < solved - 2) > 10
    assert np.sum(after == 4) < np.sum(before.values == 4) - erased.sum()
    assert np.ptp(np.argwhere(after != before.values)[:, 0]) < 25
    inside = fill_mesh(read_vtk("result/tibial-cartilage.vtk")[0], after.shape, before.affine)
    assert inside[erased].mean() < 0.5 < inside[after == 4].mean()


def test_edits_outlast_later_runs_until_they_are_set_aside(searches):
    original, erased = read_labels(LABELS).values, erase_a_plane()
    assert knee("refine result") == 0
    first = read_labels(LABELS).values
    assert knee("segment scan.nii --out result --overwrite") == 0
    assert_array_equal(read_labels(LABELS).values, first)
    assert_array_equal(read_labels(Path("result/hand-edits.nii.gz")).values, 255 * erased)
    assert knee("refine result --overwrite") == 0
    assert_array_equal(read_labels(LABELS).values, original)
    assert len(list(Path("result").glob("earlier-hand-edits-*.nii.gz"))) == 1


def test_an_edit_that_cannot_be_read_is_left_alone(capsys):
    LABELS.write_bytes(b"edited")
    assert knee("refine result") == 1
    assert LABELS.read_bytes() == b"edited"
    assert "Mend it" in " ".join(capsys.readouterr().err.split())


def test_a_users_own_table_is_never_lost(searches):
    Path("measurements.csv").write_text("mine")
    assert knee("segment scan.nii --out .") == 1
    assert Path("measurements.csv").read_text() == "mine"
    assert knee("segment scan.nii --out . --overwrite") == 0
    Path("measurements.csv").write_text("mine too")
    assert knee("refine .") == 0
    assert {path.read_text() for path in Path().glob("earlier-*")} == {"mine", "mine too"}


@pytest.mark.parametrize("options", ["--side left", "--model other", "--max-thickness 5", "--keep-doubtful"])
def test_other_settings_segment_again_once(searches, options):
    Path("other").write_bytes(knee_model_to_bytes(replace(load_knee_model(), summary={})))
    assert (knee("segment scan.nii --out result"), len(searches)) == (0, 0)
    for _ in range(2):
        assert (knee(f"segment scan.nii --out result {options}"), len(searches)) == (0, 1)


def test_a_result_without_a_recipe_is_judged_by_its_state(searches):
    released = ("format_version", "name", "scan", "scan_checksum", "label_checksums")
    rewrite_source(lambda source: {key: source[key] for key in released})
    for options in ("", "--side left", "--side right"):
        assert knee(f"segment scan.nii --out result {options}") == 0
    assert searches == ["right"]


@pytest.mark.parametrize("change", ["voxels", "header"])
def test_another_scan_at_the_same_path_gets_none_of_the_corrections(searches, change):
    original, nudges = read_labels(LABELS).values, [Nudge("a", 2, [[1, 2, 3]])]
    Path("result/applied-nudges.csv").write_bytes(nudges_to_bytes(nudges))
    erase_a_plane()
    edited, scan = LABELS.read_bytes(), read_scan("scan.nii").volume
    scan.affine[:3, 3] += change == "header"
    write_volume(Volume(scan.values + (change == "voxels"), scan.affine), "scan.nii")
    assert (knee("segment scan.nii --out result"), len(searches)) == (0, 1)
    assert_array_equal(read_labels(LABELS).values, original)
    assert read_nudges(Path("result/applied-nudges.csv")) == []
    assert [read_nudges(path) for path in Path("result").glob("earlier-nudges-*.csv")] == [nudges]
    assert [path.read_bytes() for path in Path("result").glob("earlier-labels-*")] == [edited]


def test_a_moved_scan_is_still_known(searches):
    Path("scan.nii").rename("moved.nii")
    assert (knee("segment moved.nii --out result"), searches) == (0, [])
    assert json.loads(Path("result/source.json").read_text())["scan"].endswith("moved.nii")


def test_the_given_side_decides_medial_and_lateral():
    (before,) = rows_of("result/measurements.csv")
    assert knee("segment scan.nii --out result --side right") == 0
    assert knee("measure result --out table.csv") == 0
    for (row,) in (rows_of("result/measurements.csv"), rows_of("table.csv")):
        assert (row["side"], "it is a left one" in row["warnings"]) == ("right", True)
        for plate, other in (("MT", "LT"), ("cLF", "cMF")):
            assert float(row[f"{plate}_VC_mm3"]) == pytest.approx(float(before[f"{other}_VC_mm3"]), rel=0.02)


def test_a_batch_has_one_overview_with_the_worst_first(searches):
    for name in ("a", "b&<c"):
        write_volume(drawn_knee(0, left=True).scan, f"cohort/{name}.nii")
    Path("cohort/z.nii").write_bytes(b"not a scan")
    assert knee("segment cohort --out all") == 1
    Path("all/b&<c/applied-nudges.csv").write_bytes(nudges_to_bytes([]))
    labels = read_labels(Path("all/b&<c/labels.nii.gz"))
    write_volume(Volume(labels.values * (labels.values != 4), labels.affine), "all/b&<c/labels.nii.gz")
    assert knee("refine all/b&<c") == 0
    page = Path("all/overview.html").read_text("utf-8")
    assert re.findall(r"<tr[^>]*>\s*<td>(?:<a [^>]*>)?([^<]*)", page) == ["z", "b&amp;&lt;c", "a"]
    assert 'href="./b%26%3Cc/report.html"' in page


def a_stroke(name):
    return Nudge(name, 1, load_knee("result/state.cytomorph").meshes()[1].vertices[:1])


def test_training_takes_only_the_results_that_are_checked_as_they_are(capsys):
    other = shutil.copytree("result", Path("other"))
    assert knee("train --results . --model our.model") == 1
    assert "--include-unchecked" in capsys.readouterr().err
    set_checked(Path("result"), checked=True)
    examples = LabelledFolders(None, None, [Path(), Path("result")])
    assert ([image.name for image in examples.list()], examples.unchecked) == (["result"], [other])
    store_nudges(Path("result"), [a_stroke("a")], [])
    assert not is_checked(Path("result"))
    store_nudges(Path("result"), [], stored_nudges(Path("result")))
    assert is_checked(Path("result"))
    erase_a_plane()
    assert not is_checked(Path("result"))


def test_a_check_outlasts_refining_but_not_another_segmentation(searches, monkeypatch):
    erase_a_plane()
    assert knee("refine result") == 0
    set_checked(Path("result"), checked=True)
    assert knee("segment scan.nii --out result --overwrite") == 0
    assert is_checked(Path("result"))
    other = load_knee("result/state.cytomorph")
    other.has_data.values[len(other.has_data.values) // 2] = False
    monkeypatch.setattr(segment, "segment_knee", lambda *given, **options: other)
    assert knee("segment scan.nii --out result --overwrite") == 0
    assert not is_checked(Path("result"))


def test_a_stroke_drawn_while_a_job_runs_is_kept_and_its_old_numbers_are_refused(monkeypatch, capsys):
    first, meanwhile = a_stroke("first"), a_stroke("meanwhile")
    Path("first.csv").write_bytes(nudges_to_bytes([first]))
    with monkeypatch.context() as patch:
        patch.setattr(EarlierResult, "preview", lambda *given: store_nudges(Path("result"), [meanwhile], []))
        assert knee("refine result --nudges first.csv") == 0
    assert stored_nudges(Path("result")) == [meanwhile, first]
    assert knee("measure result --out table.csv") == 1
    assert "not yet in the labels" in capsys.readouterr().err
    assert knee("refine result") == 0
    assert not is_pending(Path("result"))
