"""Tests that take `lab` run on each generation of the stand-in, or on the real server named by the environment."""

import os
import signal
from contextlib import contextmanager

import numpy as np
import pytest

from cytomorph.files.models import model_to_bytes
from cytomorph.jobs.knee import results, segment, train
from cytomorph.knee.evidence import Gaps
from cytomorph.knee.graphs import KneeGraph
from cytomorph.knee.measuring.assessment import Assessment
from cytomorph.knee.segmentation import Findings, Segmentation
from cytomorph.landmarks.cascade import VotingCascade
from cytomorph.launch import legacy as entry
from cytomorph.surfaces.columns import trace_columns
from cytomorph.surfaces.graph import pair_columns
from cytomorph.surfaces.volume import Volume
from lab import REAL_SERVER, StandInLab, png, status
from lab import request as make_request
from leaves import draw_leaves
from standin import GENERATIONS, StandIn, router
from two_balls import (
    CENTRES,
    SHAPE,
    SIZE,
    ball,
)

NAMES = ("base", "left", "shoulder", "tip", "waist", "right")


@contextmanager
def stand_in(*kind):
    with StandIn(*kind) as server:
        yield StandInLab(server)


@pytest.fixture(params=["real"] if os.environ.get(REAL_SERVER) else GENERATIONS)
def lab(request):
    if request.param == "real":
        from real_lab import open_real_lab

        with open_real_lab(os.environ[REAL_SERVER]) as lab:
            yield lab
    else:
        with stand_in(request.param) as lab:
            yield lab


@pytest.fixture
def legacy():
    with stand_in("legacy") as lab:
        yield lab


@pytest.fixture(params=["3.0", "3.2", "3.3"])
def any_legacy(request):
    with stand_in("legacy", request.param) as lab:
        yield lab


@pytest.fixture
def current():
    with stand_in("current") as lab:
        yield lab


@pytest.fixture
def cytomorph(monkeypatch, capsys, tmp_path):
    """Run a command with an account's keys. Gives the exit code and all that was printed."""
    from cytomorph.cli import main

    def run(lab, *arguments, account="worker"):
        for name, value in lab.environment(account).items():
            monkeypatch.setenv(name, value)
        return main([str(argument) for argument in arguments]), "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def ask(cytomorph):
    """Set the properties, let a worker look once, and give the status."""

    def ask(study, command, image=None, **settings):
        make_request(study, command, image, **settings)
        assert cytomorph(study.lab, "cytomine", "watch", "--once", "--project", study.id)[0] == 0
        assert study.metadata(image).properties("cytomorph") == []
        return status(study, image)

    return ask


@pytest.fixture
def here(monkeypatch):
    """Start apps inside the test's process, where that is all the same and quicker."""

    class Finished:
        def __init__(self, app, arguments, **options):
            self.returncode = entry.run_app(app, arguments)

        def communicate(self, timeout):
            return "", ""

    monkeypatch.setattr(router, "start", Finished)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)


class Leaves:
    """Six synthetic leaves with their points, and three without."""

    def __init__(self):
        self.names = NAMES
        self.pixels, self.points = draw_leaves(range(9))
        self.points = self.points.round(2)
        self.files = {f"leaf{number}.png": png(pixels) for number, pixels in enumerate(self.pixels)}
        self.marked, self.unmarked = list(self.files)[:6], list(self.files)[6:]

    def only(self, names):
        return {name: self.files[name] for name in names}

    def write_csv(self, path):
        rows = [
            f"{image},{name},{x},{y}"
            for image, points in zip(self.marked, self.points, strict=False)
            for name, (x, y) in zip(NAMES, points, strict=True)
        ]
        path.write_text("\n".join(["image,landmark,x,y", *rows]))
        return path


@pytest.fixture(scope="session")
def leaves():
    return Leaves()


@pytest.fixture(scope="session")
def model(leaves):
    return VotingCascade(preset="fast").fit(leaves.pixels[:6], leaves.points[:6], NAMES)


@pytest.fixture(scope="session")
def model_file(model):
    return model_to_bytes(model)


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

    def note_labels(workspace, settings):
        scans = workspace.knees
        seen.clear()
        seen.update({image.name: scans.read_labels(image).values for image in scans.list()})
        return train.KneeTrainResult(None, "Trained.")

    monkeypatch.setattr(train, "train", note_labels)
    return seen
