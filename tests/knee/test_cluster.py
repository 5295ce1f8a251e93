"""Knee batches on a Dask scheduler in this process, on the loopback interface."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from distributed import LocalCluster

from cytomorph.cli import main
from cytomorph.files.volumes import write_volume
from cytomorph.jobs.knee.batch import for_each_knee
from cytomorph.workspace.folder.artefacts import FolderArtefacts
from cytomorph.workspace.folder.knee_results import NewResults
from cytomorph.workspace.knees import KneeWorkspace
from drawn_knees import drawn_labels, rows_of


@pytest.fixture(scope="module")
def scheduler():
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, scheduler_kwargs={"dashboard": False}, **loopback) as cluster:
        yield cluster.scheduler_address


def test_a_worker_reads_the_scan_by_its_full_path_and_its_error_comes_back(scheduler, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("damaged.nii").write_bytes(b"not a scan")
    assert main(["knee", "segment", "damaged.nii", "--out=out", f"--scheduler={scheduler}"]) == 1
    assert str(tmp_path / "damaged.nii") in capsys.readouterr().err.replace("\n", "")


def test_workers_get_full_result_folders_and_their_warnings_are_shown_once(scheduler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    knees, notes = NewResults({"a": Path("a.nii")}, Path("out"), is_single=False), []
    progress = SimpleNamespace(update=lambda *_: None, note=notes.append)
    workspace = KneeWorkspace(knees, FolderArtefacts(), progress).for_workers(scheduler)

    def work(image, n_jobs):
        return {image: SimpleNamespace(notes=[], warnings=[image.key])}

    results, failures = for_each_knee(workspace, workspace.knees.list(), work, "Segmenting", None, scheduler)
    assert (list(results), failures, notes) == (workspace.knees.list(), [], [f"a: {tmp_path / 'out' / 'a'}"])


def test_a_worker_tracks_a_cohorts_knee(scheduler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_volume(drawn_labels(0), Path("map.nii"))
    Path("cohort.csv").write_text("subject,visit,scan\np,1,map.nii\np,2,map.nii\n")
    assert main(["knee", "track", "cohort.csv", "--out=out", f"--scheduler={scheduler}"]) == 0
    assert [(row["knee"], row["MT_ThCtAB_mm"]) for row in rows_of("out/change.csv")] == [("p-2", "0")]
