"""Small simulated scans of knees drawn from shapes that the default model has not seen, and commands on them."""

import csv
from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from cytomorph.cli import main
from cytomorph.knee.atlas.shape import draw_labels
from cytomorph.knee.simulation import simulate_scan
from cytomorph.surfaces.volume import Volume
from held_out_shapes import held_out_shapes


@cache
def drawn_labels(seed, voxel=1.0):
    return draw_labels(*held_out_shapes(), np.random.default_rng(seed), voxel)


@cache
def drawn_knee(seed, *, left=False):
    return simulate_scan(
        drawn_labels(seed), np.random.default_rng(seed), slice_thickness=1.2, pixel_size=0.8, mirror=left
    )


@cache
def later_visit():
    """The first drawn knee's scan again, in another pose and with more noise."""
    scan, pose = drawn_knee(0).scan, np.eye(4)
    pose[:3] = np.column_stack([Rotation.from_rotvec([5, -4, 6], degrees=True).as_matrix(), [9, -20, 14]])
    noise = np.random.default_rng(100).integers(30, size=scan.values.shape, dtype=np.uint16)
    return Volume(scan.values + noise, pose @ scan.affine)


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
