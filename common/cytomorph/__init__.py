"""Cytomine apps that learn from a lab's annotations and hand predictions back for proofreading."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cytomorph.dataset import Curve, Dataset, Origin, Specimen
    from cytomorph.errors import CytomorphError
    from cytomorph.files.images import read_image
    from cytomorph.files.knee_models import load_knee, load_knee_model, save_knee
    from cytomorph.files.landmarks import read_landmarks, write_landmarks
    from cytomorph.files.models import load_model, save_model
    from cytomorph.files.volumes import read_scan, write_volume
    from cytomorph.jobs.landmarks.training_set import load_dataset
    from cytomorph.knee.nudges import Nudge
    from cytomorph.knee.pipeline import segment_knee
    from cytomorph.landmarks.cascade import VotingCascade
    from cytomorph.landmarks.cropping import crop_specimens
    from cytomorph.landmarks.prediction import Prediction
    from cytomorph.landmarks.published.dmbl import Dmbl
    from cytomorph.landmarks.published.lc import LindnerCootes
    from cytomorph.landmarks.published.pixels import PixelClassifier, PixelRegressor
    from cytomorph.shapes.curves import find_curves, semilandmark_names

__all__ = [
    "Curve",
    "CytomorphError",
    "Dataset",
    "Dmbl",
    "LindnerCootes",
    "Nudge",
    "Origin",
    "PixelClassifier",
    "PixelRegressor",
    "Prediction",
    "Specimen",
    "VotingCascade",
    "__version__",
    "crop_specimens",
    "find_curves",
    "load_dataset",
    "load_knee",
    "load_knee_model",
    "load_model",
    "read_image",
    "read_landmarks",
    "read_scan",
    "save_knee",
    "save_model",
    "segment_knee",
    "semilandmark_names",
    "write_landmarks",
    "write_volume",
]
__version__: str

# Imported on first use, so that the command line starts without Numba and OpenCV.
_MODULES = {
    "Curve": "cytomorph.dataset",
    "CytomorphError": "cytomorph.errors",
    "Dataset": "cytomorph.dataset",
    "Dmbl": "cytomorph.landmarks.published.dmbl",
    "LindnerCootes": "cytomorph.landmarks.published.lc",
    "Nudge": "cytomorph.knee.nudges",
    "Origin": "cytomorph.dataset",
    "PixelClassifier": "cytomorph.landmarks.published.pixels",
    "PixelRegressor": "cytomorph.landmarks.published.pixels",
    "Prediction": "cytomorph.landmarks.prediction",
    "Specimen": "cytomorph.dataset",
    "VotingCascade": "cytomorph.landmarks.cascade",
    "crop_specimens": "cytomorph.landmarks.cropping",
    "find_curves": "cytomorph.shapes.curves",
    "load_dataset": "cytomorph.jobs.landmarks.training_set",
    "load_knee": "cytomorph.files.knee_models",
    "load_knee_model": "cytomorph.files.knee_models",
    "load_model": "cytomorph.files.models",
    "read_image": "cytomorph.files.images",
    "read_landmarks": "cytomorph.files.landmarks",
    "read_scan": "cytomorph.files.volumes",
    "save_knee": "cytomorph.files.knee_models",
    "save_model": "cytomorph.files.models",
    "segment_knee": "cytomorph.knee.pipeline",
    "semilandmark_names": "cytomorph.shapes.curves",
    "write_landmarks": "cytomorph.files.landmarks",
    "write_volume": "cytomorph.files.volumes",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("cytomorph")
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
