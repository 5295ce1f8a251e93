"""Time `cytomorph knee segment` on a scan, and nudges on its result, beside PyMaxflow's textbook construction.

python benchmarks/knee_speed.py SCAN [--model FILE] [--no-baseline]
"""

import argparse
import cProfile
import pstats
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from cytomorph.cli import main as cytomorph
from cytomorph.files.knee_models import load_knee
from cytomorph.knee.nudges import Nudge
from cytomorph.workspace.knees import STATE_FILE
from maxflow_graphs import timing_graph
from processes import timed_command
from surface_search import in_own_process, run_pymaxflow

N_NUDGES = 60
STAGES = {
    "finding the bones": "detector.find",
    "fitting the mean shapes": "fitting.of",
    "own shapes": "bones.own_shape",
    "columns": "graphs.around",
    "costs": "column_network.predict",
    "solving": "segmentation.__post_init__",
    "measuring and writing": "results.store",
}


def print_stages(arguments):
    """Profile a second run on one core, after a first has loaded the code."""
    profile = cProfile.Profile()
    for run in (cytomorph, partial(profile.runcall, cytomorph)):
        run(["knee", "segment", *map(str, arguments), "--jobs=1", "--overwrite", "--quiet"])
    stats = pstats.Stats(profile)
    seconds = {f"{Path(file).stem}.{name}": row[3] for (file, _, name), row in stats.stats.items()}
    shares = ", ".join(f"{stage} {seconds[function] / stats.total_tt:.0%}" for stage, function in STAGES.items())
    print(f"of {stats.total_tt:.1f} s on one core: {shares}")


def textbook_seconds():
    return run_pymaxflow(*timing_graph(), pre_cancelled=False).total


def draw_nudge(knee, rng):
    """Draw a point, or a line of 8 mm on a sagittal slice, 0.6 to 2 mm off a surface near the joint."""
    surface = int(rng.integers(len(knee.heights))) + 1
    bone = (surface - 1) // 2
    columns, heights = knee.graph.columns[bone], knee.heights[surface - 1]
    covered = np.flatnonzero(knee.heights[2 * bone + 1] > knee.heights[2 * bone] + 4)
    points = columns.at(heights + rng.choice([-1, 1]) * rng.uniform(0.6, 2) / columns.spacing)[covered]
    offsets = points - rng.choice(points)
    near = points[(np.abs(offsets[:, 0]) < 0.5) & (np.linalg.norm(offsets, axis=1) < rng.choice([0.1, 4]))]
    return Nudge("stroke", surface, near[np.argsort(near[:, 1 + np.ptp(near[:, 1:], axis=0).argmax()])])


def time_nudges(knee):
    rng, seconds, misses = np.random.default_rng(0), [], []
    for _ in range(N_NUDGES):
        nudge = draw_nudge(knee, rng)
        start = perf_counter()
        knee.nudge(nudge)
        knee.meshes()
        seconds.append(perf_counter() - start)
        misses.append(round(knee.shortfall(nudge.stroke) / knee.graph.size.spacing))
        knee.withdraw(nudge.stroke)
    return np.array(seconds), np.array(misses)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scan")
    parser.add_argument("--model")
    parser.add_argument("--no-baseline", action="store_true")
    options = parser.parse_args()

    with TemporaryDirectory() as out:
        model = ["--model", options.model] if options.model else []
        usage = timed_command("knee", "segment", options.scan, "--out", out, *model)
        knee, whole = load_knee(Path(out, STATE_FILE)), usage.seconds
        print(f"knee segment: {usage}")
        print_stages([options.scan, "--out", out, *model])
    seconds, misses = time_nudges(knee)
    print(f"a nudge, to new meshes: median {1000 * np.median(seconds):.0f} ms, longest {1000 * seconds.max():.0f} ms")
    print(f"{np.sum(misses <= 1)} of {N_NUDGES} nudges were met within one node; the worst within {misses.max()}")
    if not options.no_baseline:
        textbook = in_own_process(textbook_seconds)
        print(f"PyMaxflow on the timing graph: {textbook:.1f} s")
        print(f"a scan takes {whole / textbook:.2f} of that, and a nudge 1/{textbook / np.median(seconds):.0f}")


if __name__ == "__main__":
    main()
