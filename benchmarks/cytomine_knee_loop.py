"""Segment, nudge and refine one scan through `watch`, and fill the uploaded outlines back into a label volume.

It runs on the stand-in server, or on the real one that CYTOMORPH_TEST_SERVER names.
"""

import argparse
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import shapely
from scipy import ndimage

from cytomorph.files.volumes import read_scan, volume_to_bytes
from cytomorph.knee.labels import FEMUR, NAMES
from cytomorph.knee.scoring import dice
from cytomorph.launch.watch import serve
from cytomorph.workspace.cytomine.annotations import Publisher

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from knee_lab import Viewer
from lab import REAL_SERVER, StandInLab, request, status
from real_lab import open_real_lab
from standin import StandIn

STACK = "knee.ome.tif"
NUDGE_DEPTH = 1.5


@contextmanager
def open_lab():
    if REAL_SERVER in os.environ:
        with open_real_lab(os.environ[REAL_SERVER]) as lab:
            yield lab
    else:
        with StandIn("current") as server:
            yield StandInLab(server)


def run(viewer, command):
    study, before = viewer.study, viewer.annotations()
    request(study, command)
    start, publish, shown = time.perf_counter(), Publisher.publish, []

    def timed_publish(*arguments):
        publish(*arguments)
        shown.append(time.perf_counter() - start)

    with patch.object(Publisher, "publish", timed_publish):
        serve(study.lab.connect(), [study.id], lambda message: None)
    print(
        f"Outlines after {shown[0]:.1f} s, all after {time.perf_counter() - start:.1f} s.",
        status(study),
        viewer.verdict,
    )
    after, filled, labels = viewer.annotations(), viewer.filled(), viewer.labels()
    print(f"  {len(after)} annotations, {sum(rows != before.get(slot) for slot, rows in after.items())} of them new")
    scores = (f"{name} {dice(filled == value, labels.values == value):.4f}" for value, name in NAMES.items())
    print("  Dice of the filled outlines:", ", ".join(scores))
    return labels


def depths_in_femur(labels, plane):
    inside, spacing = labels.values[plane] == FEMUR, labels.spacing[1:]
    return ndimage.distance_transform_edt(inside, spacing) - ndimage.distance_transform_edt(~inside, spacing)


def line_above_the_condyle(labels):
    """Give the plane of the femur's lowest point, and a short line inside the bone there as (x, y)."""
    planes, rows, columns = np.nonzero(labels.values == FEMUR)
    lowest = rows == rows.max()
    plane, middle = int(np.median(planes[lowest])), int(np.median(columns[lowest]))
    is_deep = depths_in_femur(labels, plane) >= NUDGE_DEPTH
    across = middle + np.rint(np.linspace(-6, 6, 5) / labels.spacing[2]).astype(int)
    return plane, np.array([(x, np.flatnonzero(is_deep[:, x])[-1]) for x in across])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    scan = read_scan(parser.parse_args().scan)
    with open_lab() as lab:
        study = lab.new_study({STACK: volume_to_bytes(scan.volume, STACK, is_oriented=scan.is_oriented)})
        viewer = Viewer(study, STACK)
        first = run(viewer, "segment knees")
        plane, line = line_above_the_condyle(first)
        viewer.draw("nudge femur", plane, shapely.LineString(line))
        second = run(viewer, "refine knees")
    before, after = (np.abs(depths_in_femur(labels, plane)[*line.T[::-1]]).max() for labels in (first, second))
    print(f"The line lay up to {before:.2f} mm from the femur's outline, and now lies up to {after:.2f} mm from it.")


if __name__ == "__main__":
    main()
