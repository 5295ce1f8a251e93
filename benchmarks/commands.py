"""Time the commands as whole processes: start-up, growth with the input, and one core against two.

    python benchmarks/commands.py DATA start-up images landmarks pixels cores [--knees SCANS]

Large inputs are made from the sets in DATA, by repeating images, adding points between landmarks, and enlarging.
"""

import argparse
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from landmark_sets import Split, load_split
from processes import timed_command, timed_process

MEGAPIXELS = 50


class Bench:
    def __init__(self, data, work):
        self.cephalograms, self.wings = (load_split(data / name, "train") for name in ("cephalograms", "fly-wings"))
        self.work = work

    def lay_out(self, name, split, copies=1):
        folder = self.work / name
        if not folder.exists():
            split.lay_out(folder, copies)
        return folder

    def train(self, folder, n_cores=None):
        files = [f"--landmarks={folder}.csv", f"--model={folder}.model"]
        return timed_command("landmarks", "train", f"--images={folder}", *files, n_cores=n_cores)

    def predict(self, folder, trained_on=None, n_cores=None):
        model = Path(f"{trained_on or folder}.model")
        if not model.exists():
            self.train(trained_on or folder)
        files = [f"--model={model}", f"--out={self.work}/predicted.csv"]
        return timed_command("landmarks", "predict", f"--images={folder}", *files, n_cores=n_cores)


def compare(what, before, after):
    print(f"{what}: {before}, then {after}: {after.seconds / before.seconds:.2f} times as long", flush=True)


def start_up(bench):
    usual, one = bench.lay_out("usual", bench.cephalograms), bench.lay_out("one", bench.cephalograms.first(1))
    pairs = [(timed_process(sys.executable, "-c", "import numba, cv2"), bench.predict(one, usual)) for _ in range(7)]
    compare("importing Numba and OpenCV, then predicting one image", *map(median, zip(*pairs, strict=True)))


def images(bench):
    usual, many = (bench.lay_out(name, bench.cephalograms, copies) for name, copies in (("usual", 1), ("x10", 10)))
    compare("training on 150 images, then 1,500", bench.train(usual), bench.train(many))
    few, many = (bench.lay_out(f"x{copies}", bench.cephalograms, copies) for copies in (2, 20))
    compare("predicting 300 images, then 3,000", bench.predict(few, usual), bench.predict(many, usual))


def landmarks(bench):
    paths, points = bench.wings.paths, bench.wings.points
    between = [points + share * (np.roll(points, 1, axis=1) - points) for share in np.arange(10) / 10]
    few, many = bench.lay_out("wings", bench.wings), bench.lay_out("dense", Split(paths, np.hstack(between)))
    compare("training 12 landmarks, then 120", bench.train(few), bench.train(many))
    batch = bench.lay_out("batch", bench.wings, 4)
    compare("predicting 12 landmarks, then 120", bench.predict(batch, few), bench.predict(batch, many))


def pixels(bench):
    split = bench.cephalograms.first(20)
    height, width = split[0].shape[:2]
    zoom, paths = np.sqrt(MEGAPIXELS * 1e6 / (height * width)), [bench.work / path.name for path in split.paths]
    for index, path in enumerate(paths):
        cv2.imwrite(path, cv2.resize(split[index], None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC))
    small, large = bench.lay_out("small", split), bench.lay_out("large", Split(paths, zoom * split.points))
    sizes = f"20 images of {height * width / 1e6:.1f} megapixels, then {MEGAPIXELS}"
    compare(f"training on {sizes}", bench.train(small), bench.train(large))
    compare(f"predicting {sizes}", bench.predict(small), bench.predict(large))


def cores(bench):
    usual, batch = bench.lay_out("usual", bench.cephalograms), bench.lay_out("x10", bench.cephalograms, 10)
    pairs = [[bench.train(usual, n_cores) for n_cores in (2, 1)] for _ in range(3)]
    compare("training on two cores, then one", *map(median, zip(*pairs, strict=True)))
    compare("predicting 1,500 images on two cores, then one", *(bench.predict(batch, usual, n) for n in (2, 1)))


PARTS = {part.__name__.replace("_", "-"): part for part in (start_up, images, landmarks, pixels, cores)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--knees", type=Path, nargs="+", help="also segment these scans on two cores and on one")
    options = parser.parse_args()

    with TemporaryDirectory() as work:
        bench = Bench(options.data, Path(work))
        # A first run compiles.
        bench.predict(bench.lay_out("first", bench.wings.first(5)))
        for part in options.parts:
            PARTS[part](bench)
        if options.knees:
            runs = (timed_command("knee", "segment", *options.knees, f"--out={work}/{n}", n_cores=n) for n in (2, 1))
            compare(f"segmenting {len(options.knees)} knees on two cores, then one", *runs)


if __name__ == "__main__":
    main()
