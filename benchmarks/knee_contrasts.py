"""See whether the cartilage follows the anatomy and not the contrast, on real scans and on simulated ones.

    python benchmarks/knee_contrasts.py DATA [--model FILE] [--only PART...] [--people N]

DATA holds dess-dicom, same-knee, spin-echo, clinical-pd and label-maps-extended. A number in brackets is left empty
unless --keep-doubtful is given.
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from cytomorph.files.knee_models import load_knee_model
from cytomorph.files.volumes import read_labels, read_scan
from cytomorph.knee.labels import FEMORAL_CARTILAGE, FEMUR, NAMES, bounding_box, clean
from cytomorph.knee.measuring import SUB_REGIONS, measure_knee
from cytomorph.knee.measuring.support import find_doubts
from cytomorph.knee.pipeline import segment_knee
from cytomorph.knee.scoring import dice
from cytomorph.knee.simulation import simulate_scan
from cytomorph.surfaces.volume import Volume

TEST_PEOPLE = (9086407, 9099363, 9102958, 9135902, 9153013, 9171097, 9251077, 9255535, 9271853, 9275309)
HOLE_RADIUS_MM = 7.5
# As a share of the cartilage's median intensity. That is between the DESS's menisci and its cartilage.
GREY = 0.65


class Result:
    def __init__(self, scan, model):
        knee = segment_knee(scan, model)
        self.scan, self.labels, self.warnings = scan, knee.labels(), knee.findings.warnings
        self.measured = measure_knee(self.labels, lies_as=knee.findings.lies_as)
        self.doubts = find_doubts(self.measured, knee.unseen)

    def plates(self, measure):
        return plates(self.measured, measure)

    def overlaps(self, truth):
        return [dice(self.labels.values == value, truth.values == value) for value in NAMES if value in truth.values]

    def show(self, title, values, decimals=2):
        cells = [
            f"{plate} ({value:.{decimals}f})" if plate in self.doubts else f"{plate} {value:.{decimals}f}"
            for plate, value in zip(SUB_REGIONS, values, strict=True)
        ]
        print(f"{title:34}", *cells, *self.warnings, sep="  ", flush=True)


def plates(measured, measure):
    return np.array([getattr(measured.regions[plate], measure) for plate in SUB_REGIONS])


@cache
def segmented(path, model_path):
    return Result(read_scan(path).volume, load_knee_model(model_path))


def same_knee(options):
    dess = segmented(options.data / "dess-dicom", options.model)
    dess.show("DESS: thickness", dess.plates("thickness"))
    dess.show("DESS: denuded", dess.plates("denuded_percent"), 0)
    for name in ("t1rho-1ms", "dess-echo-2"):
        other = segmented(options.data / f"same-knee/{name}.nii.gz", options.model)
        other.show(f"{name} less DESS: thickness", other.plates("thickness") - dess.plates("thickness"))


def thick_slices(options):
    clinical = segmented(options.data / "clinical-pd/scan.nii.gz", options.model)
    truth = clean(read_labels(options.data / "clinical-pd/labels.nii.gz"))
    print("clinical-pd: Dice", *np.round(clinical.overlaps(truth), 3), *clinical.warnings, flush=True)
    first, fourth = (segmented(options.data / f"spin-echo/echo-{echo}.nii.gz", options.model) for echo in (1, 4))
    for measure, decimals in (("thickness", 2), ("denuded_percent", 1)):
        first.show(f"echo 1: {measure}", first.plates(measure), decimals)
        fourth.show(f"echo 4 less 1: {measure}", fourth.plates(measure) - first.plates(measure), decimals)


def hole(options):
    """Paint over the cartilage that was found in the middle of the central medial femur."""
    dess = segmented(options.data / "dess-dicom", options.model)
    femur, values = dess.measured.bones[FEMUR], dess.scan.values.astype(np.float32)
    distances = np.linalg.norm(femur.mesh.vertices - np.average(femur.mesh.vertices, 0, femur.regions["ccMF"]), axis=1)
    centre = femur.mesh.vertices[distances.argmin()]
    voxels = tuple(femur.voxels[np.linalg.norm(femur.mesh.vertices[femur.feet] - centre, axis=1) < HOLE_RADIUS_MM].T)
    truth, is_cartilage = dess.labels.values.copy(), dess.labels.values == FEMORAL_CARTILAGE
    truth[voxels] = 0
    painted = measure_knee(Volume(truth, dess.labels.affine)).regions["cMF"].denuded_percent
    cartilage, fluid = np.median(values[is_cartilage]), np.quantile(values[bounding_box(is_cartilage)], 0.998)
    for name, level in (("fluid", fluid), ("grey", GREY * cartilage)):
        values[voxels] = level + np.random.default_rng(0).normal(0, 0.06 * cartilage, len(voxels[0]))
        found = Result(Volume(values, dess.scan.affine), load_knee_model(options.model))
        share, empty = found.measured.regions["cMF"].denuded_percent, ", left empty" * ("cMF" in found.doubts)
        print(f"hole of {painted:.1f}%, {name} ({level / cartilage:.2f} of cartilage): {share:.1f}%{empty}", flush=True)


def simulated(options):
    errors = []
    for contrast in ("dess", "random"):
        overlaps = []
        for turn, person in enumerate(TEST_PEOPLE[: options.people]):
            labels = read_labels(options.data / f"label-maps-extended/{person}_00m.nii.gz")
            rng = np.random.default_rng([person, len(contrast)])
            knee = simulate_scan(labels, rng, contrast=contrast, mirror=turn % 3 == 1)
            found = Result(knee.scan, load_knee_model(options.model))
            overlaps.append(found.overlaps(knee.labels))
            error = found.plates("thickness") - plates(measure_knee(knee.labels), "thickness")
            found.show(f"{person}, {contrast}: error", error)
            errors += [
                one
                for plate, one in zip(SUB_REGIONS, error, strict=True)
                if plate not in found.doubts and np.isfinite(one)
            ]
        for name, figures in zip(NAMES.values(), np.transpose(overlaps), strict=True):
            print(
                f"simulated, {contrast}: Dice of {name} {figures.mean():.3f} (lowest {figures.min():.3f})", flush=True
            )
    total, close = 2 * len(overlaps) * len(SUB_REGIONS), np.mean(np.abs(errors) <= 0.2)
    print(f"simulated: {len(errors)} of {total} plates are reported, and {close:.1%} of those are within 0.2 mm")


def main():
    parts = {part.__name__.replace("_", "-"): part for part in (same_knee, hole, thick_slices, simulated)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--people", type=int, default=len(TEST_PEOPLE))
    options = parser.parse_args()
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
