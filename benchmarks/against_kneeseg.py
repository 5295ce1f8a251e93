"""Segment simulated scans with kneeseg and with Cytomorph, and compare accuracy and time per knee.

    python benchmarks/against_kneeseg.py --data DIR --work DIR [--model FILE]

DIR holds train/ and test/, each written by `cytomorph knee simulate`. kneeseg's forests are kept in the work folder,
and trained only if they are not there. Cytomorph is timed from reading a scan to having written all its results, and
kneeseg only from one array to another.
"""

import argparse
import csv
import json
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cytomorph.cli import main as cytomorph
from cytomorph.files.volumes import read_labels, read_volume, write_volume
from kneeseg_baseline import Kneeseg


def cases(folder):
    """List each scan's name, file and side."""
    with (folder / "simulated.csv").open() as index:
        rows = list(csv.DictReader(index))
    return [(row["name"], next((folder / "scans").glob(f"{row['name']}.nii*")), row["side"]) for row in rows]


@contextmanager
def timed(times):
    wall, processor = time.perf_counter(), time.process_time()
    yield
    times.append((time.perf_counter() - wall, time.process_time() - processor))


def trained_kneeseg(folder, store, voxel, count):
    peer, record = Kneeseg(voxel), store / "training.json"
    if record.exists():
        peer.load(store)
    else:
        chosen, times = cases(folder)[:count], []
        with timed(times):
            peer.train(
                (read_volume(scan), read_labels(folder / "labels" / f"{name}.nii.gz"), side)
                for name, scan, side in chosen
            )
        peer.save(store)
        megabytes = sum(path.stat().st_size for path in store.iterdir()) / 1e6
        record.write_text(json.dumps({"scans": len(chosen), "mm": voxel, "cpu_seconds": times[0][1], "MB": megabytes}))
    print("kneeseg's training:", record.read_text())
    return peer


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--model", help="Cytomorph's model, trained on the same scans; without it only kneeseg runs")
    parser.add_argument("--voxel", type=float, default=0.0, help="resample for kneeseg to this many millimetres")
    parser.add_argument("--train-voxel", type=float, help="the same for its training, if different")
    parser.add_argument("--train-count", type=int, help="train kneeseg on only the first scans")
    parser.add_argument("--test-count", type=int, help="test on only the first scans")
    options = parser.parse_args()

    train_voxel = options.voxel if options.train_voxel is None else options.train_voxel
    store = options.work / f"forests-{train_voxel:g}mm-{options.train_count or 'all'}"
    peer = trained_kneeseg(options.data / "train", store, train_voxel, options.train_count)
    peer.voxel = options.voxel
    peer_out, own_out = options.work / f"kneeseg-{options.voxel:g}mm", options.work / "cytomorph"
    times = {peer_out: [], own_out: []} if options.model else {peer_out: []}
    for name, scan, side in cases(options.data / "test")[: options.test_count]:
        write_volume(peer.segment(read_volume(scan), side, timed(times[peer_out])), peer_out / f"{name}.nii.gz")
        if options.model:
            with timed(times[own_out]):
                arguments = [scan, "--out", own_out / name, "--model", options.model, "--overwrite", "--quiet"]
                cytomorph(["knee", "segment", *map(str, arguments)])

    medians = {folder: np.median(seconds, axis=0) for folder, seconds in times.items() if seconds}
    for folder, (wall, processor) in medians.items():
        print(f"{folder.name}: a median of {wall:.1f} s a knee ({processor:.1f} s of CPU)")
    if own_out in medians:
        print(f"kneeseg takes {medians[peer_out][0] / medians[own_out][0]:.1f} times as long")
    if medians:
        print("On simulated scans:")
        cytomorph(
            ["knee", "evaluate", f"--labels={options.data}/test/labels", *(f"--predicted={out}" for out in medians)]
        )


if __name__ == "__main__":
    main()
