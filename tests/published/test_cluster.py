"""Jobs on a real Dask scheduler with two worker processes, all on this machine's loopback interface."""

import os
import shutil
import signal
import socket
import threading
from operator import neg

import dask
import joblib
import pytest
from distributed import Client, LocalCluster

from cytomorph.errors import CytomorphError
from cytomorph.jobs.batch import WorkerPool
from cytomorph.jobs.landmarks.evaluate import evaluate
from cytomorph.jobs.landmarks.predict import predict
from cytomorph.jobs.landmarks.settings import EvaluateSettings, PredictSettings, TuneSettings
from cytomorph.jobs.landmarks.tune import tune
from cytomorph.workspace.folder import folder_workspace
from cytomorph.workspace.progress import SilentProgress
from cytomorph.workspace.protocols import Workspace

SMALL = {"method": "pixel-classifier", "preset": "fast", "parameters": "T=4 Np=400 D=2"}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
GRID = "R=2,3,4 F=raw,sub"


@pytest.fixture(scope="module")
def cluster():
    with (
        dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, silence_logs=50, **LOOPBACK) as cluster,
    ):
        yield cluster


@pytest.fixture(scope="module")
def model(leaves, tmp_path_factory):
    path = tmp_path_factory.mktemp("local") / "model"
    tune(annotated(leaves), TuneSettings(model=str(path), grid=GRID, jobs=2, **SMALL))
    return path


def annotated(leaves, progress=None):
    return folder_workspace(leaves / "images", leaves / "points.csv", progress=progress or SilentProgress())


class Killer(SilentProgress):
    """Kills one of the cluster's workers while it has trials of the first round to do, or holds their results."""

    def __init__(self, cluster):
        self.cluster, self.has_killed = cluster, False

    def update(self, step, fraction):
        if step.startswith("Round 1") and fraction > 0.03 and not self.has_killed:
            workers = list(self.cluster.scheduler.workers.values())
            busy = [one.name for one in workers if one.processing] or [one.name for one in workers if one.has_what]
            if busy:
                os.kill(self.cluster.workers[busy[0]].pid, signal.SIGKILL)
                self.has_killed = True


def test_tuning_gives_the_local_model_although_a_worker_is_killed_midway(cluster, leaves, model, tmp_path):
    killer, address = Killer(cluster), cluster.scheduler_address
    tune(annotated(leaves, killer), TuneSettings(model=str(tmp_path / "model"), grid=GRID, scheduler=address, **SMALL))
    assert killer.has_killed
    assert (tmp_path / "model").read_bytes() == model.read_bytes()
    assert (tmp_path / "model.trials").read_bytes() == model.with_suffix(".trials").read_bytes()
    assert not [name for name in cluster.scheduler.worker_plugins if name.startswith("cytomorph")]


def test_prediction_gives_the_local_file_and_names_a_bad_image(cluster, leaves, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(leaves / "images", "new")
    (tmp_path / "new" / "3.png").write_bytes(b"not an image")
    for out, scheduler in ("local.csv", None), ("cluster.csv", cluster.scheduler_address):
        workspace = folder_workspace("new", out=out, progress=SilentProgress())
        result = predict(workspace, PredictSettings(model=str(model), scheduler=scheduler))
        assert (len(result.predictions), [failure.image.name for failure in result.failures]) == (8, ["3.png"])
    assert (tmp_path / "cluster.csv").read_text() == (tmp_path / "local.csv").read_text()


@pytest.mark.parametrize("cross_validating", [True, False])
def test_evaluation_gives_the_local_scores(cluster, leaves, model, cross_validating):
    options = {"folds": 3, **SMALL} if cross_validating else {"model": str(model)}
    shared = evaluate(annotated(leaves), EvaluateSettings(**options, scheduler=cluster.scheduler_address))
    assert shared.scores == evaluate(annotated(leaves), EvaluateSettings(**options)).scores


def test_another_joblib_backend_can_take_the_local_work(cluster):
    with (
        Client(cluster) as client,
        joblib.parallel_config("dask"),
        WorkerPool(2, None, is_portable=True).running(lambda _: os.getpid(), SilentProgress()) as run,
    ):
        client.wait_for_workers(2)
        assert os.getpid() not in list(run(range(3)))


def test_joblibs_processes_predict_what_threads_do(leaves, model, tmp_path):
    def run(name):
        predict(folder_workspace(leaves / "images", out=tmp_path / name), PredictSettings(model=str(model), jobs=2))
        scores = evaluate(
            folder_workspace(leaves / "images", leaves / "points.csv"), EvaluateSettings(model=str(model))
        )
        return (tmp_path / name).read_bytes(), scores.scores

    with joblib.parallel_config("loky"):
        in_processes = run("processes.csv")
    assert in_processes == run("threads.csv")


def test_a_source_that_is_no_folder_stays_off_the_cluster(cluster, leaves, model):
    folder = annotated(leaves)
    workspace = Workspace(object(), folder.annotations, folder.artefacts, folder.progress)
    with pytest.raises(CytomorphError, match="keys are never sent"):
        predict(workspace, PredictSettings(model=str(model), scheduler=cluster.scheduler_address))


def test_a_silent_address_is_named():
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with (
            pytest.raises(CytomorphError, match="no Dask scheduler answers"),
            WorkerPool(1, address, is_portable=True).running(neg, SilentProgress()),
        ):
            pass


def test_a_lost_scheduler_ends_the_job_with_a_message():
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        LocalCluster(n_workers=0, processes=False, protocol="tcp", silence_logs=50, **LOOPBACK) as idle,
        pytest.raises(CytomorphError, match="scheduler was lost"),
        WorkerPool(1, idle.scheduler_address, is_portable=True).running(neg, SilentProgress()) as run,
    ):
        threading.Timer(0.3, idle.close).start()
        list(run([1]))


def test_a_job_says_when_its_workers_are_gone_and_goes_on_with_a_new_one():
    class Rescuer(SilentProgress):
        def note(self, message):
            notes.append(message)
            cluster.scale(1)

    notes = []
    with (
        LocalCluster(n_workers=1, processes=False, protocol="tcp", silence_logs=50, **LOOPBACK) as cluster,
        WorkerPool(1, cluster.scheduler_address, is_portable=True).running(neg, Rescuer()) as run,
    ):
        assert list(run([1])) == [-1]
        cluster.scale(0)
        cluster.sync(cluster._correct_state)
        assert list(run([2])) == [-2]
    assert ["has no workers" in note for note in notes] == [True]
