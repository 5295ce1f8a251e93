"""Measure how well `knee track` sees change, on scans simulated from label maps.

    python benchmarks/knee_change.py MAPS --work DIR [--people ID...] [--experiments NAME...]

`MAPS` holds ID.nii.gz, or ID_00m.nii.gz and a later ID_NNm.nii.gz. Each first visit is compared with:

    rescanned  the very same tissues in another pose, so that only noise and shading fall elsewhere
    repeat     the same knee and sequence in another pose, where fluid and the tissues' textures fall elsewhere too
    thinned    likewise, with the medial tibial cartilage 0.2 mm thinner and a 10 mm hole in the lateral one
    later      likewise, with the anatomy of the real later visit
    redrawn    the same label map with all else drawn anew: cortex, menisci, fluid and each tissue's shade

Scans and their bones are kept in `--work`, so empty it after changing the simulator or the bone model.
"""

import argparse
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from joblib import Memory
from threadpoolctl import threadpool_limits

from cytomorph.files.knee_models import load_knee_model
from cytomorph.files.volumes import read_labels
from cytomorph.knee.graphs import KneeGraph
from cytomorph.knee.labels import TIBIA, clean
from cytomorph.knee.measuring.knee import measure_knee, measure_visits
from cytomorph.knee.pipeline import chosen_costs, find_bones, graph_size, read_joint, solve_joint
from cytomorph.knee.simulation.anatomy import Anatomy
from cytomorph.knee.simulation.phantom import Phantom
from cytomorph.knee.simulation.scanner import PIXEL_MM, Protocol
from cytomorph.knee.tracking import on_shared_columns, solve_together
from cytomorph.parallel import map_in_threads
from cytomorph.surfaces.volume import CANONICAL_AXES

PLATES = ("MT", "LT", "cMF", "cLF")
THINNING_MM, HOLE_RADIUS_MM = 0.2, 5.0


def seeded(*names):
    return np.random.default_rng(zlib.crc32(" ".join(names).encode()))


def worn(anatomy):
    tibia, solid = measure_knee(anatomy.labels).bones[TIBIA], anatomy.solids[1]
    centres = {name: np.average(tibia.mesh.vertices, 0, tibia.regions[name]) for name in ("MT", "LT", "cLT")}
    points = solid.to_points(np.moveaxis(np.indices(solid.values.shape[:3]), 0, -1))
    distances = {name: np.linalg.norm(points - centre, axis=-1) for name, centre in centres.items()}
    inner, outer = np.moveaxis(solid.values, -1, 0)
    outer = outer + THINNING_MM * (distances["MT"] < distances["LT"])
    outer = np.maximum(
        outer, HOLE_RADIUS_MM - np.linalg.norm(tibia.frame.turn(points - centres["cLT"])[..., :2], axis=-1)
    )
    solid = replace(solid, values=np.stack([inner, np.minimum(outer, inner)], -1, dtype=np.float32))
    return replace(anatomy, solids=(anatomy.solids[0], solid, *anatomy.solids[2:]))


def visit(path, experiment):
    """Simulate a scan. Give its true labels, and the bones found in it."""
    person = path.name[:7] + " redrawn" * (experiment == "redrawn")
    model, costs = load_knee_model(), chosen_costs(load_knee_model(), None)
    anatomy = Anatomy.of(read_labels(path), seeded(person, "soft tissues"))
    phantom = Phantom.draw(worn(anatomy) if experiment == "thinned" else anatomy, seeded(person, experiment))
    traits = Phantom.draw(anatomy, seeded(person, "traits")).scene.traits
    phantom = replace(phantom, scene=phantom.scene._replace(traits=traits))
    if experiment == "rescanned":
        first = Phantom.draw(anatomy, seeded(person, "first"))
        mappings = first.scene.mappings @ first.poses[0] @ np.linalg.inv(phantom.poses[0])
        phantom = replace(phantom, scene=phantom.scene._replace(noise=first.scene.noise, mappings=mappings))
    [scan] = Protocol(0.7, PIXEL_MM, CANONICAL_AXES).scans(phantom, ["dess"], seeded(person, "sequence"))
    return clean(phantom.labels_on(scan)), find_bones(scan, model, costs, "auto", True, 1)


def alone(found, model):
    """Measure as `knee segment` does."""
    graph = KneeGraph.around(found.meshes, model.shapes, graph_size(found.findings.costs, None), 1)
    return plates(measure_knee(solve_joint(read_joint(found.scan, model, graph), model, found.findings, 1).labels()))


def plates(knee):
    """Give each plate's thickness, and then the denuded area of the lateral tibia."""
    lateral = knee.regions["LT"]
    return np.array([*(knee.regions[name].thickness for name in PLATES), lateral.bone_area - lateral.covered_area])


def change(maps):
    first, later = measure_visits(maps, ["unknown"] * 2, ["first", "later"])
    return plates(later) - plates(first)


def compare(first, later):
    """Give the true change, that of `knee track`, and that of two runs of `knee segment`."""
    truths, found = zip(first, later, strict=True)
    model = load_knee_model()
    knees = on_shared_columns(found, ["first", "later"], model, graph_size(found[0].findings.costs, None), 1)
    solve_together(knees)
    if doubt := knees[1].findings.tracking.doubt:
        print("This change would be left empty, since", doubt)
    return change(truths), change([knee.labels() for knee in knees]), alone(found[1], model) - alone(found[0], model)


def summarise(experiment, results):
    true, tracked, separate = np.moveaxis(results, 1, 0)
    print(f"\n{experiment}, {len(results)} people: {', '.join(PLATES)} in mm, and the bare area of LT in mm2")
    print("true mean", true.mean(axis=0).round(3))
    for name, found in (("track", tracked), ("separate", separate)):
        print(name, "mean", found.mean(axis=0).round(3), "sd", found.std(axis=0, ddof=1).round(3))
        print(name, "mean error", np.abs(found - true).mean(axis=0).round(3), "least", found.min(axis=0).round(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("maps", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--people", nargs="+")
    parser.add_argument("--experiments", nargs="+", default=["rescanned", "repeat", "thinned", "later", "redrawn"])
    options = parser.parse_args()
    simulate = Memory(options.work, verbose=0).cache(visit)
    people = options.people or sorted(
        {path.name.partition(".")[0].partition("_")[0] for path in options.maps.iterdir()}
    )
    np.set_printoptions(suppress=True)
    for experiment in options.experiments:

        def one(person, experiment=experiment):
            first, *later = sorted(options.maps.glob(f"{person}*.nii.gz"))
            other = simulate(later[0] if experiment == "later" else first, experiment)
            result = compare(simulate(first, "first"), other)
            print(person, *np.round(result, 3), flush=True)
            return result

        with threadpool_limits(1):
            summarise(experiment, np.array(list(map_in_threads(one, people, None))))


if __name__ == "__main__":
    main()
