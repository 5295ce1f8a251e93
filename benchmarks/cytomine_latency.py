"""Predict on the stand-in server with a delay on every request, and compare with the same requests one by one."""

import argparse
import multiprocessing
import sys
import time
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

import numpy as np

from cytomorph.files.models import model_to_bytes
from cytomorph.jobs.demo.wings import draw_wings
from cytomorph.landmarks.cascade import VotingCascade
from cytomorph.launch.commands import Launch
from cytomorph.launch.landmarks import PredictForm, predict_landmarks
from cytomorph.workspace.cytomine.artefacts import LANDMARK_MODEL
from cytomorph.workspace.cytomine.connection import Connection
from cytomorph.workspace.cytomine.project import Project

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from lab import Silent, StandInLab, png
from standin import GENERATIONS, Faults, StandIn

TRAINING_IMAGES = 10


def serve(pipe: Pipe, generation: str, images: dict[str, bytes], names: tuple[str, ...], latency: float) -> None:
    """Run in a process of its own, so that the server does not share the job's interpreter lock."""
    with StandIn(generation) as server:
        lab = StandInLab(server)
        study = lab.new_study(images, names)
        study.metadata().attach(LANDMARK_MODEL, pipe.recv())
        server.faults = Faults(latency=latency)
        pipe.send((lab.url, lab.keys["worker"], study.id))
        pipe.recv()
        pipe.send((len(server.calls), len(study.points())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--latency", type=float, default=0.05, help="seconds")
    parser.add_argument("--generation", choices=GENERATIONS, nargs="+", default=GENERATIONS)
    options = parser.parse_args()

    wings = draw_wings(TRAINING_IMAGES)
    pixels = [wing.image for wing in wings]
    model = VotingCascade().fit(pixels, np.array([wing.points for wing in wings]))
    images = {f"wing{number}.png": png(pixels[number % len(pixels)]) for number in range(options.images)}
    context = multiprocessing.get_context("spawn")
    for generation in options.generation:
        ours, theirs = context.Pipe()
        context.Process(
            target=serve, args=(theirs, generation, images, model.names_, options.latency), daemon=True
        ).start()
        ours.send(model_to_bytes(model))
        url, keys, project = ours.recv()
        start = time.perf_counter()
        predict_landmarks(Launch(Project(Connection(url, keys), project), Silent()), PredictForm())
        elapsed = time.perf_counter() - start
        ours.send("done")
        n_requests, n_points = ours.recv()
        # The delays alone: one by one would also pay for every transfer and prediction.
        serial = n_requests * options.latency
        print(
            f"{generation}: {n_points} points in {elapsed:.1f} s. Its {n_requests} requests take at least "
            f"{serial:.0f} s one by one: ratio {elapsed / serial:.2f}."
        )


if __name__ == "__main__":
    main()
