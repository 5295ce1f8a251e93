"""Time this code against an earlier release, as whole processes, and the search for poses. Run it on an idle machine.

    mkdir OLD && git archive COMMIT common | tar -x -C OLD
    python benchmarks/against_release.py OLD DATA --knee SCAN

Each job runs once with no compiled kernels, and then again. The difference is the wait of a first run.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import cv2
import numpy as np

import cytomorph
from landmark_sets import load_split
from landmark_trust import scattered
from processes import timed_process

# Python's own compiling is no part of a first run, as installing does it.
_IMPORTS = "import cytomorph.cli, cytomorph.jobs.knee.segment, cytomorph.jobs.landmarks.train"


def runner(source, work):
    """Give a function that times a command of the package in `source`, with caches of its own."""
    environment = os.environ | {
        "PYTHONPATH": str(source),
        "NUMBA_CACHE_DIR": str(work / "kernels"),
        "PYTHONPYCACHEPREFIX": str(work.parent / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    timed_process(sys.executable, "-c", _IMPORTS, env=environment)

    def run(*arguments):
        command = sys.executable, "-m", "cytomorph", *arguments, "--overwrite", "--quiet"
        return timed_process(*command, env=environment).seconds

    return run


def compare(name, runners, arguments, repeats, *, is_first):
    firsts = [run(*arguments(side)) for side, run in enumerate(runners)] if is_first else []
    old, new = np.min([[run(*arguments(side)) for side, run in enumerate(runners)] for _ in range(repeats)], axis=0)
    print(f"{name}: {old:.1f} s then, {new:.1f} s now; {old / new:.2f} times as fast", flush=True)
    if is_first:
        then, now = np.subtract(firsts, [old, new])
        print(f"  a first run waits {then:.1f} s more then, {now:.1f} s now; a share of {now / then:.2f}", flush=True)


def cpu_ms_an_image(model, images):
    start = process_time()
    for image in images:
        model.predict(image)
    return 1000 * (process_time() - start) / len(images)


def time_poses(model, data, repeats):
    """Time predictions on arrays, on one core."""
    wings, rng = list(load_split(data / "fly-wings", "test")), np.random.default_rng(0)
    size = wings[0].shape[1::-1]
    butterflies = load_split(data / "pinned-butterflies", "test")
    cases = {
        "upright": wings,
        "turned by a quarter": [np.rot90(wing).copy() for wing in wings],
        "turned, mirrored and rescaled on 11 times the area": [scattered(wing, rng)[0] for wing in wings],
        "blank": [np.full_like(wing, 200) for wing in wings],
        "noise": [rng.normal(200, 3, wing.shape).astype(np.uint8) for wing in wings],
        "a butterfly": [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in butterflies],
    }
    cv2.setNumThreads(1)
    found = {name: sum(model.predict(image).found for image in images) for name, images in cases.items()}
    times = np.min([[cpu_ms_an_image(model, images) for images in cases.values()] for _ in range(repeats)], axis=0)
    for (name, images), time in zip(cases.items(), times, strict=True):
        print(f"{name}: {time:.1f} ms, {time / times[0]:.1f} times upright; {found[name]} of {len(images)} found")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("release", type=Path, help="a folder that holds the release's common/")
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["fly-wings", "cephalograms"])
    parser.add_argument("--knee", type=Path)
    parser.add_argument("--repeats", type=int, default=2, help="the quickest of so many runs counts")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        work, sources = Path(folder), (options.release / "common", Path(cytomorph.__file__).parents[1])
        runners = [runner(source, work / str(side)) for side, source in enumerate(sources)]
        for name in options.sets:

            def train(side, data=options.data / name):
                inputs = f"--images={data / 'train'}", f"--landmarks={data / 'train.csv'}"
                return "landmarks", "train", *inputs, f"--model={work / data.name}-{side}.model"

            compare(f"training on {name}", runners, train, options.repeats, is_first=name == options.sets[0])
        if options.knee:

            def segment(side):
                return "knee", "segment", options.knee, f"--out={work / 'knee'}-{side}"

            compare("a knee", runners, segment, options.repeats, is_first=True)
        if "fly-wings" in options.sets:
            time_poses(cytomorph.load_model(work / "fly-wings-1.model"), options.data, options.repeats)


if __name__ == "__main__":
    main()
