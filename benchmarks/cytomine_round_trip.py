"""Load a landmark data set into the stand-in server, run both apps, and compare with a run on the folders."""

import argparse
import csv
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from cytomorph.cli import main as cytomorph
from cytomorph.workspace.cytomine.artefacts import LANDMARK_MODEL, AttachedFiles
from interfaces import watch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from lab import StandInLab
from standin import StandIn, router


def folder_run(data: Path, preset: str, scratch: Path) -> dict[tuple[str, str], tuple[float, float]]:
    model, out = ["--model", str(scratch / "model"), "--quiet"], scratch / "out.csv"
    training = ["--images", str(data / "train"), "--landmarks", str(data / "train.csv"), "--preset", preset]
    cytomorph(["landmarks", "train", *training, *model])
    cytomorph(["landmarks", "predict", "--images", str(data / "test"), "--out", str(out), *model])
    return read_points(out)


def read_points(path: Path) -> dict[tuple[str, str], tuple[float, float]]:
    with path.open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["x"]]
    return {(row["image"], row["landmark"]): (float(row["x"]), float(row["y"])) for row in rows}


def app_run(data: Path, preset: str) -> dict[tuple[str, str], tuple[float, float]]:
    paths = [*data.glob("train/*"), *data.glob("test/*")]
    with StandIn("legacy") as server:
        lab = StandInLab(server)
        study = lab.new_study({path.name: path.read_bytes() for path in paths})
        os.environ.update(lab.environment("manager"))
        cytomorph(["cytomine", "import", "--project", str(study.id), "--landmarks", str(data / "train.csv")])

        def run(app: str, **form: object) -> dict:
            start = time.perf_counter()
            job = router.launch(server, app, study.id, lab.users["manager"]["id"], form).wait().job
            print(f"{app}, {time.perf_counter() - start:.1f} s: {job['statusComment']}")
            return job

        training = run("landmark-model-builder", preset=preset)
        unseen = [study.images[path.name]["id"] for path in data.glob("test/*")]
        job = run("landmark-predictor", model=training["id"], images=unseen)
        return {(p.image, p.landmark): (p.x, p.y) for p in study.points() if p.user == job["userJob"]}


def watch_run(data: Path, model: bytes, names: list[str]) -> dict[tuple[str, str], tuple[float, float]]:
    with StandIn("current") as server:
        lab = StandInLab(server)
        study = lab.new_study({path.name: path.read_bytes() for path in data.glob("test/*")}, names)
        AttachedFiles(study.open()).write(LANDMARK_MODEL, model)
        watch(study, "predict landmarks")
        return {(p.image, p.landmark): (p.x, p.y) for p in study.points()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with train/, train.csv and test/")
    parser.add_argument("--preset", default="balanced")
    parser.add_argument("--watch", action="store_true", help="predict with the folder's model, on a current server")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        expected = folder_run(options.data, options.preset, Path(scratch))
        model, truth = Path(scratch, "model").read_bytes(), read_points(options.data / "test.csv")
    names = list(dict.fromkeys(name for _, name in expected))
    uploaded = watch_run(options.data, model, names) if options.watch else app_run(options.data, options.preset)
    both = sorted(uploaded.keys() & expected.keys() & truth.keys())
    print(f"{len(uploaded)} points were uploaded, and the folder run wrote {len(expected)}; {len(both)} are in both.")
    up, folder, true = (np.array([points[key] for key in both]) for points in (uploaded, expected, truth))
    apart, *errors = (np.linalg.norm(difference, axis=1) for difference in (up - folder, up - true, folder - true))
    print(f"Apart by a mean of {apart.mean():.3f} px, a median of {np.median(apart):.3f}, at most {apart.max():.3f}.")
    print(f"Mean error: {errors[0].mean():.3f} px as uploaded, and {errors[1].mean():.3f} px in the folder.")


if __name__ == "__main__":
    main()
