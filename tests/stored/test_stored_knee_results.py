"""A result folder of version 0.1 must stay usable. Never remake it.

That version segmented the simulated scan of a synthetic knee, with a model of 300 vertices a bone, and refined it by
one nudge. Its report and meshes are left out, and the scan's path is shortened.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cytomorph import load_knee, load_knee_model, segment_knee
from cytomorph.files.volumes import read_labels, read_volume, write_volume
from cytomorph.knee.scoring import dice
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.knee_records import is_checked
from drawn_knees import drawn_knee, knee, numbers_of, rows_of

STORED = Path(__file__).parent / "knee-results-1"


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "study"))


def assert_as_stored(row):
    (stored,) = rows_of(STORED / "results/dess/measurements.csv")
    assert list(row)[: len(stored)] == list(stored)
    assert numbers_of({column: row[column] for column in stored}) == pytest.approx(
        numbers_of(stored), rel=0.01, abs=0.05
    )


def test_refining_keeps_its_labels_and_numbers():
    assert knee("refine results/dess --scan p1/dess.nii.gz") == 0
    assert_array_equal(*(read_labels(root / "results/dess/labels.nii.gz").values for root in (STORED, Path())))
    assert_as_stored(*rows_of("results/dess/measurements.csv"))


def test_it_keeps_its_folder_and_its_nudge_when_a_namesake_joins():
    scan = read_volume(Path("p1/dess.nii.gz"))
    write_volume(Volume(scan.values[::-1], scan.affine), "p2/dess.nii.gz")
    assert knee("segment . --out results") == 0
    assert [nudge.stroke for nudge in load_knee("results/dess/state.cytomorph").nudges] == ["thinner"]
    assert knee("measure results --out table.csv") == 0
    assert [(row["knee"], row["side"]) for row in rows_of("table.csv")] == [("dess", "right"), ("p2-dess", "left")]


def test_an_edit_to_its_labels_counts():
    labels = read_labels(Path("results/dess/labels.nii.gz"))
    labels.values[tuple(np.argwhere(labels.values == 4)[:30].T)] = 0
    write_volume(labels, "results/dess/labels.nii.gz")
    assert knee("refine results/dess") == 0
    assert np.count_nonzero(read_labels(Path("results/dess/hand-edits.nii.gz")).values) == 30


def test_of_two_results_of_one_scan_the_corrected_one_is_measured(capsys):
    double = shutil.copytree("results/dess", Path("results/p1-dess"))
    (double / "applied-nudges.csv").unlink()
    source = json.loads((double / "source.json").read_text())
    (double / "source.json").write_text(json.dumps(source | {"name": "p1-dess"}))
    assert knee("measure results --out table.csv") == 0
    (row,) = rows_of("table.csv")
    assert row["knee"] == "dess"
    assert "second result" in capsys.readouterr().err


def test_a_mark_of_format_1_still_holds_after_refining():
    shutil.copy(STORED.with_name("knee-checked-1.json"), "results/dess/checked.json")
    assert knee("refine results/dess --scan p1/dess.nii.gz") == 0
    assert is_checked(Path("results/dess"))


def test_the_model_of_that_version_still_segments():
    model, drawn = load_knee_model(STORED.with_name("knee-model-1.cytomorph")), drawn_knee(0, left=True)
    found = segment_knee(drawn.scan, model)
    assert (found.findings.costs, found.graph.bones) == ("gradient", [1, 3])
    assert min(dice(found.labels().values == bone, drawn.labels.values == bone) for bone in (1, 3)) > 0.96
