"""What results are called."""

from pathlib import Path

import pytest

from cytomorph.files.volumes import SeriesChoice, read_scan, write_volume
from cytomorph.workspace.folder.knee_records import ResultSource
from cytomorph.workspace.folder.knee_results import NewResults
from cytomorph.workspace.folder.knee_scans import find_scans, name_scans
from sample_volumes import random_volume


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, path in enumerate(["p1/dess.nii", "p2/dess.nii", "scans/a.nii", "site/p3/v1/dess.nii", "site/a.nii"]):
        write_volume(random_volume(seed), path)


def folders(*paths):
    results = NewResults(name_scans([*map(Path, paths)], Path("out")), Path("out"), is_single=False)
    return [Path(image.key).name for image in results.list()]


def save_source(folder, scan):
    Path(folder).mkdir(parents=True)
    source = ResultSource.of_scan(Path(folder).name, Path(scan), SeriesChoice(), read_scan(scan))
    Path(folder, "source.json").write_bytes(source.to_bytes())


@pytest.mark.parametrize("first", ["p1/dess.nii", "p1"])
def test_a_name_keeps_the_subjects_folder_whatever_else_is_in_the_batch(first):
    assert folders(first, "scans/a.nii") == ["p1-dess", "a"]
    assert folders(first, "p2/dess.nii") == ["p1-dess", "p2-dess"]
    assert folders(".")[0] == "p1-dess"
    assert folders("site") == ["a", "p3-v1-dess"]


def test_a_result_keeps_its_folder_and_no_other_scan_takes_it():
    save_source("out/dess", "p1/dess.nii")
    save_source("out/a", "scans/a.nii")
    assert folders("p1", "p2", "site") == ["dess", "p2-dess", "site-a", "p3-v1-dess"]
    Path("p1").rename("renamed")
    assert folders("p2", "renamed") == ["p2-dess", "dess"]


def test_nothing_in_a_result_is_taken_for_a_scan():
    save_source("p1/result", "p1/dess.nii")
    for name in ("labels", "thickness", "hand-edits", "earlier-labels-0123abcd"):
        write_volume(random_volume(0), f"p1/result/{name}.nii.gz")
    assert list(find_scans([Path("p1")])) == ["dess"]
