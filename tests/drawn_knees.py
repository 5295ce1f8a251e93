"""Small simulated scans of knees drawn from the default model, and commands on them."""

import csv
from functools import cache
from pathlib import Path

import numpy as np

from cytomorph.cli import main
from cytomorph.files.knee_models import load_knee_model
from cytomorph.knee.drawing import draw_labels
from cytomorph.knee.simulation import simulate_scan
from cytomorph.surfaces.volume import Volume


@cache
def drawn_knee(seed, *, left=False):
    rng = np.random.default_rng(seed)
    labels = draw_labels(load_knee_model(), rng, voxel=1.0)
    return simulate_scan(labels, rng, slice_thickness=1.2, pixel_size=1.0, mirror=left)


def knee(command):
    """Run a knee command whose words hold no spaces."""
    return main(["knee", *command.split()])


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def numbers_of(row):
    return {column: float(cell) for column, cell in list(row.items())[4:] if cell}


def relabelled(labels, pairs):
    table = np.arange(256, dtype=np.uint8)
    table[list(pairs)] = list(pairs.values())
    return Volume(table[labels.values], labels.affine)
