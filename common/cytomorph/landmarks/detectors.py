"""What every landmark detector offers, and which class serves which method."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import ClassVar, Protocol, Self

from cytomorph.arrays import Array, FloatArray, Image
from cytomorph.errors import ModelError
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.presets import Preset
from cytomorph.landmarks.stored import Arrays, Meta

# Imported on use, so that a job loads the kernels of one method only.
_CLASSES = {
    "cascade": ("cytomorph.landmarks.cascade", "VotingCascade"),
    "pixel-classifier": ("cytomorph.landmarks.published.pixels", "PixelClassifier"),
    "pixel-regressor": ("cytomorph.landmarks.published.pixels", "PixelRegressor"),
    "lc": ("cytomorph.landmarks.published.lc", "LindnerCootes"),
    "dmbl": ("cytomorph.landmarks.published.dmbl", "Dmbl"),
}


class Detector(Protocol):
    """
    Attributes
    ----------
    names_
        The landmarks, in order.
    image_counts_
        How many training images had each landmark.
    held_out_points_ : (n_images, n_landmarks, 2) array
        Predictions on the training images by trees that did not see them; NaN where there is none. Not stored.
    uses_colour_
        If not, a grey copy of an image gives the same points.
    summary_
        JSON that is stored with the model.
    """

    method: ClassVar[str]
    names_: tuple[str, ...]
    image_counts_: tuple[int, ...]
    held_out_points_: FloatArray
    uses_colour_: bool
    summary_: Meta

    def __init__(
        self, *, preset: Preset = ..., seed: int = ..., symmetric_pairs: Sequence[tuple[str, str]] = ...
    ) -> None: ...

    def fit(
        self,
        images: Sequence[Image],
        points: FloatArray,
        names: Sequence[str] | None = None,
        *,
        n_jobs: int | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Self: ...

    def predict(self, image: Image) -> Prediction: ...

    def to_arrays(self) -> tuple[Meta, dict[str, Array]]: ...

    @classmethod
    def from_arrays(cls, meta: Meta, arrays: Arrays) -> Self: ...


def detector_class(method: str) -> type[Detector]:
    if method not in _CLASSES:
        raise ModelError(f"its method is {method!r}, but this version knows only {', '.join(_CLASSES)}")
    module, name = _CLASSES[method]
    return getattr(import_module(module), name)
