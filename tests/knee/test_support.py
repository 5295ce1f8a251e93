"""A number that the scan does not support is left empty, and the others stay."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from cytomorph.files.knee_models import load_knee, load_knee_model, save_knee
from cytomorph.files.knee_tables import empty_parts
from cytomorph.files.volumes import write_volume
from cytomorph.knee.measuring import SUB_REGIONS, measure_knee
from cytomorph.knee.measuring.assessment import KneeMap, assess
from cytomorph.knee.measuring.support import PARTS
from cytomorph.knee.pipeline import segment_knee
from cytomorph.surfaces.volume import Volume
from drawn_knees import drawn_knee, knee, numbers_of, relabelled, rows_of

MEDIAL = ["MT", "cMF", "femoral cartilage", "tibial cartilage"]


def empty_of(row):
    """What a sagittal gap does to the trochlea, the back of the condyles and the patella depends on its exact place."""
    return [part for part in empty_parts(row) if part in (*MEDIAL, "LT", "cLF")]


@pytest.fixture
def drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return drawn_knee(0, left=True)


@pytest.fixture(scope="module")
def centre():
    """The index of the voxel in the middle of the medial tibial plate."""
    labels = drawn_knee(0, left=True).labels
    tibia = measure_knee(labels).bones[3]
    return np.rint(labels.to_indices(np.average(tibia.mesh.vertices, 0, tibia.regions["cMT"]))).astype(int)


@pytest.fixture
def intact(batch):
    return rows_of(batch[1] / "out/knee/measurements.csv")[0]


def test_an_intact_scan_has_all_its_numbers(intact):
    assert (intact["warnings"], len(numbers_of(intact))) == ("", 3 + 24 * 6)


def test_blank_slices_empty_their_plates_through_every_later_step(drawn, centre, intact):
    values = drawn.scan.values.copy()
    values[centre[0] - 5 : centre[0] + 5] = 0
    write_volume(Volume(values, drawn.scan.affine), "scan.nii")
    assert knee("segment scan.nii --out all/new") == 0
    (row,) = rows_of("all/new/measurements.csv")
    assert (empty_of(row), row["ccMF_ThCtAB_mm"]) == (MEDIAL, "")
    assert "Left empty: MT, cMF" in row["warnings"]
    assert (row["pMF_ThCtAB_mm"], bool(row["pLF_ThCtAB_mm"])) == ("", True)
    for plate in ("LT", "cLF"):
        true = measure_knee(drawn.labels).regions[plate].thickness
        error, intact_error = (abs(float(one[f"{plate}_ThCtAB_mm"]) - true) for one in (row, intact))
        assert error < intact_error + 0.05

    assert knee("refine all/new --keep-doubtful") == 0
    (kept,) = rows_of("all/new/measurements.csv")
    assert (empty_parts(kept), kept["warnings"][:18]) == ([], "Doubtful, but kept")
    (shutil.copytree("all/new", Path("all/stateless")) / "state.cytomorph").unlink()
    unchecked = load_knee(shutil.copytree("all/new", Path("all/unchecked")) / "state.cytomorph")
    unchecked.gaps = None
    save_knee(unchecked, "all/unchecked/state.cytomorph")
    assert knee("measure all --out table.csv") == 0
    assert [(empty_of(one), one["warnings"]) for one in rows_of("table.csv")] == [(MEDIAL, row["warnings"])] * 3


def test_a_void_of_noise_invents_no_denuded_bone(drawn, centre):
    scan = drawn.scan
    distances = np.linalg.norm((np.moveaxis(np.indices(scan.values.shape), 0, -1) - centre) * scan.spacing, axis=-1)
    noise = np.random.default_rng(0).choice(scan.values[drawn.labels.values == 1], scan.values.shape) // 2
    found = segment_knee(Volume(np.where(distances < 9, noise, scan.values), scan.affine), load_knee_model())
    regions = assess([KneeMap(found.labels(), gaps=found.gaps)])[0].knee.regions
    assert [plate for plate in list(SUB_REGIONS)[:4] if np.isnan(regions[plate].denuded_percent)] == MEDIAL[:2]


def test_label_maps_give_only_what_they_hold(drawn, centre):
    labels, gapped = drawn.labels, drawn.labels.values.copy()
    gapped[centre[0]] = 0
    cut = np.s_[centre[0] - 4 :] if centre[0] < len(gapped) / 2 else np.s_[: centre[0] + 5]
    write_volume(labels.crop(np.s_[::3, :, :]), "maps/coarse.nii")
    write_volume(labels.crop((cut, slice(None), slice(None))), "maps/cut.nii")
    half = np.s_[centre[0] + 4 :] if centre[0] < len(gapped) / 2 else np.s_[: centre[0] - 3]
    write_volume(labels.crop((half, slice(None), slice(None))), "maps/half.nii")
    write_volume(relabelled(labels, {4: 0}), "maps/femoral.nii")
    write_volume(Volume(gapped, labels.affine), "maps/gapped.nii")
    assert knee("measure maps --out table.csv") == 0
    rows = rows_of("table.csv")
    tibial = ["MT", "LT", "tibial cartilage"]
    assert [empty_of(row) for row in rows[1:4]] == [MEDIAL, tibial, MEDIAL]
    assert empty_parts(rows[0]) == empty_parts(rows[4]) == list(PARTS)
    assert (numbers_of(rows[0]), "3.6 mm apart" in rows[0]["warnings"]) == ({}, True)
    assert knee("measure maps/coarse.nii --keep-doubtful --out kept.csv") == 0
    assert empty_parts(*rows_of("kept.csv")) == []


@pytest.mark.parametrize(
    ("scales", "code"),
    [((0.1, 0.1, 0.1), 1), ((1000, 1000, 1000), 1), ((1, 2, 2), 1), ((1.4, 1.4, 1.4), 0), ((1.35, 1, 1), 0)],
)
def test_a_voxel_size_that_no_knee_fits_is_refused_and_an_unlikely_one_flagged(drawn, capsys, scales, code):
    write_volume(Volume(drawn.labels.values, drawn.labels.affine * [*scales, 1]), "map.nii")
    assert knee("measure map.nii --out table.csv") == code
    assert "Check its voxel size" in " ".join(capsys.readouterr().err.split())
