"""Time the same jobs through every way in, as whole processes: command line, Python, legacy app and `watch`.

    python benchmarks/interfaces.py DATA/SET... [--knee SCAN]

The app and `watch` talk to the stand-in server, which shares the cores. A job's own processor time leaves that out.
"""

import argparse
import os
import resource
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from cytomorph.files.volumes import read_scan, volume_to_bytes
from landmark_sets import load_split
from processes import program

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from lab import StandInLab, request, status
from standin import StandIn, router

TRAIN_SCRIPT = """
import sys
from cytomorph.jobs.landmarks.settings import TrainSettings
from cytomorph.jobs.landmarks.train import train
from cytomorph.workspace.folder import folder_workspace
train(folder_workspace(sys.argv[1], sys.argv[2], overwrite=True), TrainSettings(model=sys.argv[3]))
"""
PREDICT_SCRIPT = """
import sys
from cytomorph.jobs.landmarks.predict import predict
from cytomorph.jobs.landmarks.settings import PredictSettings
from cytomorph.workspace.folder import folder_workspace
predict(folder_workspace(sys.argv[1], out=sys.argv[3], overwrite=True), PredictSettings(model=sys.argv[2]))
"""
SEGMENT_SCRIPT = """
import sys
from cytomorph import load_knee_model, read_scan, segment_knee, write_volume
write_volume(segment_knee(read_scan(sys.argv[1]).volume, load_knee_model()).labels(), sys.argv[2])
"""


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)


def command(*arguments):
    run(program(), *arguments, "--overwrite")


def script(text, *arguments):
    run(sys.executable, "-c", text, *arguments)


def app(study, name, **form):
    job = router.launch(study.lab.server, name, study.id, study.lab.users["manager"]["id"], form).wait().job
    assert job["status"] == router.SUCCEEDED, job["statusComment"]


def watch(study, text, **settings):
    request(study, text, **{name: ",".join(map(str, ids)) for name, ids in settings.items()})
    run(program(), "cytomine", "watch", "--once", env=study.lab.process_environment())
    assert status(study).startswith("done"), status(study)


@contextmanager
def project(generation, images):
    with StandIn(generation) as server:
        yield StandInLab(server).new_study(images)


class Table:
    def __init__(self):
        self.rows = defaultdict(list)

    def time(self, job, interface, work, *arguments, **options):
        start, used = perf_counter(), children_seconds()
        work(*arguments, **options)
        self.rows[job].append(f"{interface} {perf_counter() - start:.1f} s ({children_seconds() - used:.1f} s)")

    def show(self):
        while self.rows:
            job = next(iter(self.rows))
            print(f"{job}: {', '.join(self.rows.pop(job))}", flush=True)


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_landmarks(table, data, work):
    model, out, test = work / "model", work / "out.csv", load_split(data, "test")
    folder, points, training = data / "train", data / "train.csv", f"{data.name}, training"
    options = f"--images={folder}", f"--landmarks={points}", f"--model={model}"
    table.time(training, "command", command, "landmarks", "train", *options)
    table.time(training, "Python", script, TRAIN_SCRIPT, folder, points, model)
    batches = {f"{data.name}, predicting {len(paths)}": paths for paths in (test.paths[:1], test.paths[1:])}
    for job, paths in batches.items():
        new = work / job
        new.mkdir()
        for path in paths:
            (new / path.name).symlink_to(path.absolute())
        table.time(job, "command", command, "landmarks", "predict", f"--images={new}", options[2], f"--out={out}")
        table.time(job, "Python", script, PREDICT_SCRIPT, new, model, out)

    images = {path.name: path.read_bytes() for path in (*folder.iterdir(), *test.paths)}
    for generation, interface, launch, train, predict in (
        ("legacy", "app", app, "landmark-model-builder", "landmark-predictor"),
        ("current", "watch", watch, "train landmarks", "predict landmarks"),
    ):
        with project(generation, images) as study:
            environment = os.environ | study.lab.environment("manager")
            run(program(), "cytomine", "import", f"--project={study.id}", options[1], env=environment)
            table.time(training, interface, launch, study, train)
            for job, paths in batches.items():
                ids = [study.images[path.name]["id"] for path in paths]
                table.time(job, interface, launch, study, predict, images=ids)


def time_knee(table, path, work):
    job, scan = f"{path.name}, segmenting", read_scan(path)
    table.time(job, "command", command, "knee", "segment", path, f"--out={work / 'knee'}")
    table.time(job, "Python, labels only", script, SEGMENT_SCRIPT, path, work / "labels.nii.gz")
    stack = {"knee.ome.tif": volume_to_bytes(scan.volume, ".ome.tif", is_oriented=scan.is_oriented)}
    with project("legacy", stack) as study:
        table.time(job, "app", app, study, "knee-segmenter")
    with project("current", stack) as study:
        table.time(job, "watch", watch, study, "segment knees")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="*")
    parser.add_argument("--knee", type=Path)
    options, table = parser.parse_args(), Table()
    with TemporaryDirectory() as work:
        # A first run compiles.
        command("demo", f"--out={work}/demo")
        for data in options.sets:
            time_landmarks(table, data, Path(work))
            table.show()
        if options.knee:
            time_knee(table, options.knee, Path(work))
            table.show()


if __name__ == "__main__":
    main()
