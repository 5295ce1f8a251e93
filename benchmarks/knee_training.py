"""Time `knee train` against an earlier release, and on fewer knees. Run it on an idle machine.

    python benchmarks/knee_training.py OLD SIMULATED --work DIR

OLD is as for against_release.py, and `cytomorph knee simulate` has written SIMULATED. The models stay in the work
folder, for knee_accuracy.py. Train once with each beforehand, so that their kernels are compiled.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cytomorph
from processes import timed_process


def train(source, simulated, count, model):
    """Train the package in `source` on the first knees."""
    with TemporaryDirectory() as folder:
        for part in ("scans", "labels"):
            Path(folder, part).mkdir()
            for path in sorted((simulated / part).iterdir())[:count]:
                Path(folder, part, path.name).symlink_to(path.resolve())
        arguments = f"--scans={folder}/scans", f"--labels={folder}/labels", f"--model={model}", "--overwrite", "--quiet"
        command = sys.executable, "-m", "cytomorph", "knee", "train", *arguments
        return timed_process(*command, env=os.environ | {"PYTHONPATH": str(source)})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("release", type=Path)
    parser.add_argument("simulated", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--counts", type=int, nargs="+", default=[2, 7, 28], help="the release runs only the last")
    options = parser.parse_args()
    options.work.mkdir(exist_ok=True)
    for count in options.counts:
        now = train(Path(cytomorph.__file__).parents[1], options.simulated, count, options.work / f"now-{count}.model")
        print(f"{count} knees: {now}", flush=True)
    then = train(options.release / "common", options.simulated, count, options.work / f"then-{count}.model")
    print(f"the release, on {count} knees: {then}; a share of {now.seconds / then.seconds:.2f}")


if __name__ == "__main__":
    main()
