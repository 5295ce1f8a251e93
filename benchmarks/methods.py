"""The published methods and descriptors on each data set, and the paper's findings. It measures errors, not time.

python benchmarks/methods.py DATA/cephalograms DATA/fly-wings --findings --keep FOLDER

Models learn from `train` and are scored on `test`. So that the table takes minutes, it covers a few evenly spaced
landmarks of each set, and the pixel methods make no rotated copies. All else is at its default.
"""

import argparse
from functools import cached_property
from pathlib import Path

import numpy as np
from rich.table import Table

from cytomorph.landmarks.detectors import detector_class
from cytomorph.landmarks.parameters import parameters_for, parse_choice, works_per_landmark
from cytomorph.landmarks.published.confidence import locate_on_image
from cytomorph.landmarks.published.training import Fold, Pyramids, TrainingSet
from cytomorph.parallel import map_in_threads
from cytomorph.report.methods import margin
from cytomorph.report.scores import plain_text
from cytomorph.shapes.pose import as_complex
from landmark_sets import MILLIMETRES_PER_PIXEL, describe_errors, load_split

DEFAULT = "pixel-classifier F=gaussian-sub"
RIVALS = ["lc", "dmbl"]
METHODS = [
    *(f"pixel-classifier F={name}" for name in ("raw", "sub", "gaussian-sub", "haar", "surf")),
    "pixel-regressor F=gaussian-sub",
    *RIVALS,
]
FINDINGS = [
    *(f"pixel-classifier D=1 first_resolution={level}" for level in range(6)),
    "pixel-regressor F=gaussian-sub",
    *(f"pixel-classifier T={trees}" for trees in (10, 100)),
    *(f"pixel-classifier Np={pixels}" for pixels in (1000, 30_000)),
]
KEPT_IMAGE_BYTES = 2 * 10**9


class DataSet:
    def __init__(self, folder, options):
        self.name, self.jobs, self.keep = folder.name, options.jobs, options.keep
        self.train, self.test = load_split(folder, "train"), load_split(folder, "test")
        self.chosen = np.unique(np.linspace(0, self.train.points.shape[1] - 1, options.landmarks).round().astype(int))
        self.scale = MILLIMETRES_PER_PIXEL.get(self.name, 1)
        self.heading = f"{self.name} ({'px' if self.scale == 1 else 'mm'})"
        self.measured = {}

    @cached_property
    def pyramids(self):
        return Pyramids(self.train, KEPT_IMAGE_BYTES), Pyramids(self.test, KEPT_IMAGE_BYTES)

    def errors(self, row):
        """Give (n_images, n_landmarks) errors in pixels: a rival's on all landmarks, another's on the chosen."""
        kept = self.keep and self.keep / f"{self.name} {len(self.chosen)} {row}.npy"
        if kept and kept.exists():
            return np.load(kept)
        if row not in self.measured:
            self.measured[row] = self.measure(*row.partition(" ")[::2])
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
            np.save(kept, self.measured[row])
        return self.measured[row]

    def measure(self, method, text):
        """Learn the forests that `fit` would, without those that only calibrate them."""
        (train, test), given, landmarks = self.pyramids, parse_choice(method, text), slice(None)
        if works_per_landmark(method):
            given, landmarks = given | {"rotations": 0}, self.chosen
        shapes = as_complex(self.train.points[:, landmarks])
        side = train.typical_side(np.arange(len(shapes)), self.jobs)
        training_set = TrainingSet(train, shapes, [Fold(np.ones(len(shapes), bool))], 0, self.jobs)
        parameters = [parameters_for(method, "balanced", given).scaled_to(side)] * shapes.shape[1]
        (locator,) = detector_class(method).fit_locators(training_set, parameters)
        points = map_in_threads(lambda i: locate_on_image(locator, test[i]).points, range(len(self.test)), self.jobs)
        return np.abs(list(points) - as_complex(self.test.points[:, landmarks]))

    def image_errors(self, row):
        errors = self.errors(row)[:, self.chosen if row in RIVALS else slice(None)]
        return self.scale * np.nanmean(errors[~np.isnan(errors).all(axis=1)], axis=1)


def print_table(title, rows, sets, cell):
    table = Table(title, *(data.heading for data in sets), box=None)
    for row in rows:
        table.add_row(row, *(cell(data, row) for data in sets))
    print(plain_text(table), end="\n\n", flush=True)


def change_from_default(data, row):
    changes = data.image_errors(row) - data.image_errors(DEFAULT)
    return f"{changes.mean():+.2f} +/- {margin(changes):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--landmarks", type=int, default=3, help="how many of each set's landmarks to cover")
    parser.add_argument("--findings", action="store_true", help="also vary the resolutions, trees and pixels")
    parser.add_argument("--keep", type=Path, help="a folder of finished cells, from which a later run resumes")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()

    sets = [DataSet(folder, options) for folder in options.folders]
    print_table("Mean error", METHODS, sets, lambda data, row: f"{data.image_errors(row).mean():.2f}")
    print_table("On all landmarks", RIVALS, sets, lambda data, row: describe_errors(data.errors(row), data.name))
    if options.findings:
        print_table(f"Change from {DEFAULT} (95%)", FINDINGS, sets, change_from_default)


if __name__ == "__main__":
    main()
