"""The predictor as an App Engine task: its descriptor, and the entry point that works on /inputs and /outputs."""

import json
import sys
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import shapely
import yaml

from cytomorph.errors import CytomorphError
from cytomorph.files.names import some_of
from cytomorph.launch.kernels import prepare_kernel_cache
from cytomorph.launch.landmarks import PREDICTOR
from cytomorph.workspace.cytomine.annotations import to_cytomine
from cytomorph.workspace.cytomine.artefacts import LANDMARK_MODEL
from cytomorph.workspace.cytomine.generations import SHORT_TEXT
from cytomorph.workspace.proofreading.marks import DECIMALS

SCHEMA = (
    "https://raw.githubusercontent.com/cytomine/cytomine/main/app-engine/src/main/resources/schemas/tasks/task.v0.json"
)
INPUTS, OUTPUTS, MODEL = Path("/inputs"), Path("/outputs"), Path("/app", LANDMARK_MODEL)


def task_descriptor(namespace: str, version: str) -> str:
    """Give the YAML that describes the task to App Engine."""
    author = {"first_name": "Cytomorph", "last_name": "contributors", "organization": "Cytomorph"}
    descriptor = {
        "$schema": SCHEMA,
        "name": PREDICTOR.name,
        "name_short": namespace.rpartition(".")[2],
        "namespace": namespace,
        "version": version,
        "description": "Places landmarks with a built-in model. The points have no labels and cannot be edited.",
        # The schema demands an address, and the project has none.
        "authors": [author | {"email": "none@cytomorph.invalid"}],
        "configuration": {
            "input_folder": INPUTS.as_posix(),
            "output_folder": OUTPUTS.as_posix(),
            "resources": {"ram": "2Gi", "cpus": 1, "gpus": 0, "internet": False},
        },
        "inputs": {"image": {"display_name": "Image", "description": "One specimen.", "type": "image"}},
        # A second geometry output, or any file output, breaks the web UI's list of results.
        "outputs": {
            "landmarks": {
                "display_name": "Landmarks",
                "description": "The points, in the model's order.",
                "type": {"id": "array", "subtype": "geometry"},
                "dependencies": {"derived_from": "inputs/image"},
            },
            "table": {
                "display_name": "Names and confidence",
                "description": "As many as fit, the least confident first, each with its place among the points.",
                "type": "string",
            },
        },
    }
    return yaml.safe_dump(descriptor, sort_keys=False, width=120)


def run_task(inputs: Path = INPUTS, outputs: Path = OUTPUTS, model_file: Path = MODEL) -> int:
    """Give the exit code. The engine shows only the log of a task that failed."""
    prepare_kernel_cache()
    try:
        _predict(inputs, outputs, model_file)
    except CytomorphError as error:
        print(f"Failed: {error}", file=sys.stderr)
        return 1
    return 0


def _predict(inputs: Path, outputs: Path, model_file: Path) -> None:
    from cytomorph.files.disk import write_file
    from cytomorph.files.images import read_image
    from cytomorph.files.models import load_model

    model, pixels = load_model(model_file), read_image(inputs / "image")
    prediction = model.predict(pixels)
    if not prediction.found:
        raise CytomorphError("nothing in this image looks like the specimens that the model was trained on.")
    if prediction.has_company:
        print("This image holds more than one specimen, and only one got points.")
    present = ~prediction.absent
    names, confidence, radius = (
        list(compress(model.names_, present)),
        prediction.confidence[present],
        prediction.radius[present],
    )
    for index, (name, (x, y)) in enumerate(zip(names, prediction.points[present].tolist(), strict=True)):
        point = to_cytomine(shapely.Point(x, y), len(pixels))
        geometry = {"type": "Point", "coordinates": [round(point.x, DECIMALS), round(point.y, DECIMALS)]}
        write_file(outputs / "landmarks" / str(index), json.dumps(geometry).encode())
        doubt = f"confidence {confidence[index]:.2f}, radius {radius[index]:.1f}"
        print(f"{name}: x {x:.2f}, y {y:.2f}, {doubt}")
    write_file(outputs / "landmarks" / "array.yml", f"size: {len(names)}\n".encode())
    table = confidence_text(names, confidence.tolist(), prediction.absent_among(model.names_))
    write_file(outputs / "table", table.encode())


def confidence_text(names: Sequence[str], confidence: Sequence[float], absent: Sequence[str] = ()) -> str:
    """List the least confident landmarks.

    The engine cannot store a longer text than `SHORT_TEXT`, and then never finishes the run.
    """
    order = sorted(range(len(names)), key=confidence.__getitem__)
    items = [f"{name[:40]} (no point)" for name in absent]
    items += [f"{names[index][:40]} (#{index + 1}) {confidence[index]:.2f}" for index in order]
    texts = (some_of(items, count) for count in range(len(items), 0, -1))
    return next(text for text in texts if len(text.encode()) <= SHORT_TEXT)


if __name__ == "__main__":
    sys.exit(run_task(*map(Path, sys.argv[1:])))
