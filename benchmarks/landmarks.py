"""Train and test landmark detectors side by side, each in a process of its own. Run it on an idle machine.

python benchmarks/landmarks.py DATA/cephalograms balanced table1 paper dlib dlib-box
"""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import numpy as np

from cytomorph.parallel import map_in_threads, worker_count
from landmark_sets import describe_errors, load_split
from processes import timed_command

PAPER_TEST_IMAGES = 50
PEERS = {"paper", "dlib", "dlib-box"}


class Measured(NamedTuple):
    """Seconds run from image files to a model, and from image files to points, on all cores."""

    errors: np.ndarray
    training_seconds: float
    seconds_per_image: float
    model_megabytes: float = np.nan
    seconds_per_image_with_start_up: float = np.nan


def timed(work):
    start = perf_counter()
    result = work()
    return result, perf_counter() - start


def measure_cascade(preset, train, test):
    """Run the jobs behind the commands, so that checks, the model file and the CSV all count."""
    from cytomorph import VotingCascade
    from cytomorph.jobs.landmarks.predict import predict
    from cytomorph.jobs.landmarks.settings import PredictSettings, TrainSettings
    from cytomorph.jobs.landmarks.train import train as train_model
    from cytomorph.workspace.folder import folder_workspace
    from cytomorph.workspace.progress import SilentProgress

    # Compile or load the kernels first. The whole processes are timed too, below.
    VotingCascade("fast").fit(train.first(8), train.points[:8, :2]).predict(train[0])
    with TemporaryDirectory() as folder:
        work = Path(folder)
        train.lay_out(work / "train")
        model, images = str(work / "model"), test.paths[0].parent
        annotated = folder_workspace(work / "train", work / "train.csv", progress=SilentProgress())
        _, training = timed(lambda: train_model(annotated, TrainSettings(model=model, preset=preset)))
        new = folder_workspace(images, out=work / "points.csv", resume_with=model, progress=SilentProgress())
        result, predicting = timed(lambda: predict(new, PredictSettings(model=model)))
        whole = timed_command("landmarks", "predict", f"--images={images}", f"--model={model}", f"--out={work}/2.csv")
        megabytes = Path(model).stat().st_size / 1e6
    points = {image.name: prediction.points for image, prediction in result.predictions.items()}
    errors = np.linalg.norm([points[path.name] for path in test.paths] - test.points, axis=-1)
    return Measured(errors, training, predicting / len(test), megabytes, whole.seconds / len(test))


def measure_dlib(train, test, *, boxed):
    import dlib_baseline

    def predict(index):
        return dlib_baseline.predict(predictor, test.paths[index], test.points[index] if boxed else None)

    predictor, training = timed(lambda: dlib_baseline.fit(train, worker_count(None), boxed=boxed))
    points, predicting = timed(lambda: list(map_in_threads(predict, range(len(test)), None)))
    return Measured(np.linalg.norm(points - test.points, axis=-1), training, predicting / len(test))


def paper_landmarks(train, count):
    return np.linspace(0, train.points.shape[1] - 1, count).astype(int)


def measure_table1(set_name, train, test, n_chosen):
    """Run our pixel classifier with the baseline's settings on all landmarks, and score the baseline's few."""
    from cytomorph import PixelClassifier
    from cytomorph.landmarks.parameters import parse_choice

    sampling = "R=9 Rmax=300 P=2" if set_name == "fly-wings" else "R=15 Rmax=600 P=1"
    table1 = parse_choice(PixelClassifier.method, f"{sampling} W=8 s=2 Np=30000 Nr=3 alpha=30 D=5 T=50 F=raw")
    chosen, test = paper_landmarks(train, n_chosen), test.first(PAPER_TEST_IMAGES)
    PixelClassifier("fast", trees=1).fit(train.first(8), train.points[:8, :1]).predict(train[0])
    model, training = timed(lambda: PixelClassifier(**table1).fit(train, train.points))
    model.predict(train[0])
    points, predicting = timed(
        lambda: list(map_in_threads(lambda i: model.predict(test[i]).points, range(len(test)), None))
    )
    return Measured(np.linalg.norm(points - test.points, axis=-1)[:, chosen], training, predicting / len(test))


def measure_paper(set_name, train, test, n_chosen):
    """Time a few landmarks and scale up. Reading and resizing are shared by all landmarks, so they count once."""
    import paper_baseline as paper

    rng, n_landmarks = np.random.default_rng(0), train.points.shape[1]
    sampling = paper.DROSO if set_name == "fly-wings" else paper.CEPHA
    chosen = paper_landmarks(train, n_chosen)
    scale, test = n_landmarks / len(chosen), test.first(PAPER_TEST_IMAGES)
    examples = zip(train.paths, train.points, rng.spawn(len(train)), strict=True)
    rotated = map_in_threads(lambda example: list(paper.rotated_copies(*example)), examples, None)
    copies, reading = timed(lambda: list(chain.from_iterable(rotated)))
    forests, fitting = timed(
        lambda: {i: paper.fit_landmark(copies, i, sampling, rng, worker_count(None)) for i in chosen}
    )
    for forest in forests.values():
        forest.set_params(n_jobs=1)

    def predict(image, own_rng):
        return [paper.predict_landmark(forests[i], image, train.points[:, i], own_rng) for i in chosen]

    # Each core takes images of its own, as in our jobs.
    images, decoding = timed(
        lambda: list(map_in_threads(lambda path: paper.Windows(paper.read_grey(path)), test.paths, None))
    )
    tasks = zip(images, rng.spawn(len(images)), strict=True)
    points, predicting = timed(lambda: list(map_in_threads(lambda task: predict(*task), tasks, None)))
    errors = np.linalg.norm(points - test.points[:, chosen], axis=-1)
    return Measured(errors, reading + scale * fitting, (decoding + scale * predicting) / len(test))


def measure(contender, folder, n_train, n_chosen):
    train, test = load_split(folder, "train").first(n_train), load_split(folder, "test")
    if contender == "paper":
        measured = measure_paper(folder.name, train, test, n_chosen)
    elif contender == "table1":
        measured = measure_table1(folder.name, train, test, n_chosen)
    elif contender.startswith("dlib"):
        measured = measure_dlib(train, test, boxed=contender == "dlib-box")
    else:
        measured = measure_cascade(contender, train, test)
    return measured, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("contenders", nargs="+", choices=["fast", "balanced", "accurate", "table1", *sorted(PEERS)])
    parser.add_argument("--train-images", type=int, help="train on this many of the first images")
    parser.add_argument("--paper-landmarks", type=int, default=3, help="run so many in `paper`, and scale its times")
    options = parser.parse_args()

    results = {}
    for contender in options.contenders:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            measured, gigabytes = process.submit(
                measure, contender, options.folder, options.train_images, options.paper_landmarks
            ).result()
        results[contender] = measured
        part = (
            f" ({measured.errors.shape[1]} landmarks, {len(measured.errors)} images)"
            if contender in ("paper", "table1")
            else ""
        )
        whole = f"{1000 * measured.seconds_per_image_with_start_up:.1f} ms an image as a whole process"
        size = "" if np.isnan(measured.model_megabytes) else f", model {measured.model_megabytes:.1f} MB; {whole}"
        print(
            f"{contender}: {describe_errors(measured.errors, options.folder.name)}{part}; "
            f"training {measured.training_seconds:.1f} s, {1000 * measured.seconds_per_image:.1f} ms an image, "
            f"peak memory {gigabytes:.2f} GB{size}",
            flush=True,
        )
    for peer in results.keys() & PEERS:
        for ours in results.keys() - PEERS:
            training = results[peer].training_seconds / results[ours].training_seconds
            predicting = results[peer].seconds_per_image / results[ours].seconds_per_image
            print(f"{ours} against {peer}: trains {training:.1f} and predicts {predicting:.2f} times as fast")


if __name__ == "__main__":
    main()
