import re
from pathlib import Path

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.files.volumes import read_scan, read_volume, write_volume
from cytomorph.surfaces.volume import Volume
from drawn_knees import drawn_knee, knee, relabelled, rows_of


@pytest.fixture
def labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return drawn_knee(0, left=True).labels


def test_measure_writes_a_row_a_knee_and_goes_on_past_a_bad_map(labels, capsys):
    write_volume(labels, Path("maps/=1&x.nii.gz"))
    write_volume(relabelled(labels, {3: 0}), Path("maps/no-tibia.nii.gz"))
    assert knee("measure maps --out table.csv --details details") == 1
    assert "no-tibia.nii.gz: label 3" in capsys.readouterr().err
    (row,) = rows_of("table.csv")
    assert (row["knee"], row["side"], len(row)) == ("'=1&x", "left", 7 + 24 * 6)

    folder = Path("details/=1&x")
    thickness = read_volume(folder / "thickness.nii.gz")
    assert_allclose(thickness.affine, labels.affine, atol=1e-4)
    assert_array_equal(thickness.values > 0, np.isin(labels.values, (2, 4, 6)))
    mesh = trimesh.load(folder / "tibia.ply", process=False)
    on_mesh = mesh.metadata["_ply_raw"]["vertex"]["data"]["thickness"]
    assert mesh.is_watertight
    assert on_mesh[on_mesh > 0].mean() == pytest.approx(float(row["MT_ThCcAB_mm"]), abs=0.5)
    assert "Knee: =1&amp;x" in (folder / "report.html").read_text("utf-8")

    assert knee("measure maps --out table.csv") == 1
    assert "already exists" in capsys.readouterr().err


def test_measure_hides_no_doubt(labels):
    write_volume(labels, Path("maps/flagged/labels.nii.gz"))
    Path("maps/flagged/measurements.csv").write_text("knee,side,warnings\nflagged,unknown,It fits poorly.\n")
    assert knee("measure maps --out table.csv") == 0
    (flagged,) = rows_of("table.csv")
    assert (flagged["side"], flagged["warnings"]) == ("unknown", "It fits poorly.")


def test_evaluate_pairs_by_name_and_compares_methods(labels, capsys):
    for name, shift in (("a", 1), ("b", 2)):
        write_volume(labels, Path(f"truth/{name}.nii.gz"))
        write_volume(labels.crop(np.s_[::-1, :, :]), Path(f"exact/{name}_0000/labels.nii.gz"))
        write_volume(Volume(np.roll(labels.values, shift, axis=2), labels.affine), Path(f"shifted/{name}.mha"))
    assert knee("evaluate --predicted exact --predicted shifted --labels truth --out scores.csv") == 0
    assert re.search(r"Dice +1\.000 \S 0\.000 +0\.9\d\d \S 0\.0\d\d +0\.\d{3}\n", capsys.readouterr().out)
    errors = {(row["knee"], row["method"]): float(row["femur_unsigned_error_mm"]) for row in rows_of("scores.csv")}
    assert 0 == errors["a", "exact"] < errors["a", "shifted"] < errors["b", "shifted"]


def test_evaluate_refuses_a_result_from_another_grid(labels, capsys):
    coarse = labels.crop(np.s_[::2, ::2, ::2])
    write_volume(coarse, Path("truth/a.nii"))
    write_volume(labels.crop(np.s_[1::2, ::2, ::2]), Path("moved/a.nii"))
    assert knee("evaluate --predicted moved --labels truth") == 1
    assert "does not lie on the grid" in capsys.readouterr().err


def test_simulate_writes_pairs_and_never_over_its_source(labels, capsys):
    write_volume(labels, Path("labels/a.nii.gz"))
    assert knee("simulate labels --out made --pixel-size 2 --slice-thickness 4") == 0
    assert rows_of("made/simulated.csv") == [{"name": "a", "contrast": "dess", "slice_thickness": "4", "side": "left"}]
    assert_allclose(read_volume(Path("made/scans/a.nii.gz")).affine, read_volume(Path("made/labels/a.nii.gz")).affine)
    assert knee("simulate labels --out . --overwrite") == 1
    assert "one of the label maps" in capsys.readouterr().err


def test_convert_writes_sagittal_planes_that_keep_their_place(labels):
    scan = drawn_knee(0, left=True).scan
    write_volume(Volume(scan.values.transpose(2, 0, 1), scan.affine[:, [2, 0, 1, 3]]), Path("scan.nrrd"))
    assert knee("convert scan.nrrd --out scan.ome.tif") == 0
    stack = read_scan(Path("scan.ome.tif"))
    assert stack.is_oriented
    assert_array_equal(stack.volume.values, scan.values, strict=True)
    assert_allclose(stack.volume.affine, scan.affine, atol=1e-6)
    assert knee("convert scan.nrrd --out scan.jpg") == 1
