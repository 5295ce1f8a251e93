"""Score the knee segmenter on labelled scans, and on mirrored and reoriented copies of them.

    python benchmarks/knee_accuracy.py --scans DIR --labels DIR [--model FILE] [--costs KIND...] [--copies N]

`--scans` and `--labels` may also be one file each. With `--out`, `cytomorph knee evaluate` can compare the results.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from cytomorph.files.knee_models import load_knee_model
from cytomorph.files.volumes import read_labels, read_volume, write_volume
from cytomorph.knee.labels import NAMES, clean
from cytomorph.knee.pipeline import segment_knee
from cytomorph.knee.scoring import dice, score_labels
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.knee_scans import find_scans


def mirrored(scan):
    """The other knee, on a grid with the same header."""
    return Volume(np.flip(scan.values, 0), scan.affine), lambda labels: np.flip(labels, 0)


def reoriented(scan):
    """The same knee with its axes swapped and reversed, lying 12 degrees askew in the scanner."""
    reorder = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [-1, 0, 0, 0], [0, 0, 0, 1.0]])
    reorder[2, 3] = scan.values.shape[2] - 1
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec([7, -5, 8], degrees=True).as_matrix()
    values = scan.values.transpose(2, 0, 1)[::-1]
    return Volume(values, turn @ scan.affine @ reorder), lambda labels: labels[::-1].transpose(1, 2, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scans", type=Path, required=True)
    parser.add_argument("--labels", type=Path, required=True)
    parser.add_argument("--model")
    parser.add_argument("--costs", nargs="+", default=[None])
    parser.add_argument("--copies", type=int, default=0, help="also segment copies of the first N scans")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()

    model = load_knee_model(options.model)
    pairs = list(zip(find_scans([options.scans]).items(), find_scans([options.labels]).values(), strict=True))
    for costs in options.costs:
        rows = []
        for index, ((name, scan_path), label_path) in enumerate(pairs):
            scan = read_volume(scan_path)
            knee = segment_knee(scan, model, costs=costs)
            labels = knee.labels()
            scores = score_labels(labels, clean(read_labels(label_path))).values()
            rows.append([(score.dice, score.signed, score.unsigned) for score in scores])
            print(name, knee.findings.side, *np.round(rows[-1], 3).tolist(), *knee.findings.warnings, flush=True)
            if options.out:
                write_volume(labels, options.out / knee.findings.costs / f"{name}.nii.gz")
            for change in (mirrored, reoriented) if index < options.copies else ():
                copy, undo = change(scan)
                other = segment_knee(copy, model, costs=costs)
                values = undo(other.labels().values)
                overlaps = [f"{dice(values == value, labels.values == value):.4f}" for value in NAMES]
                print(f"  {change.__name__}: {other.findings.side}, Dice with the original", *overlaps, flush=True)
        print(f"{knee.findings.costs} costs, mean of {len(rows)}: Dice (lowest), signed and unsigned error in mm")
        for name, figures in zip(NAMES.values(), np.moveaxis(rows, 1, 0), strict=False):
            overlap, signed, unsigned = figures.mean(axis=0)
            print(f"  {name:18} {overlap:.3f} ({figures[:, 0].min():.3f}) {signed:+.3f} {unsigned:.3f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
