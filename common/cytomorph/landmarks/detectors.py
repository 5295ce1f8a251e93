"""What every landmark detector offers, and which class serves which method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from importlib import import_module
from os import PathLike
from typing import Any, ClassVar, Self, overload

import numpy as np
from pydantic import BaseModel, Field, model_validator

from cytomorph.arrays import Array, FloatArray, Image
from cytomorph.errors import ModelError
from cytomorph.landmarks.parameters import Preset
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.scoring import score_landmarks
from cytomorph.landmarks.training_data import MIN_IMAGES
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.several import reading_order
from cytomorph.storage import Arrays, Meta

# Imported on use, so that a job loads the kernels of one method only.
_CLASSES = {
    "cascade": ("cytomorph.landmarks.cascade", "VotingCascade"),
    "pixel-classifier": ("cytomorph.landmarks.published.pixels", "PixelClassifier"),
    "pixel-regressor": ("cytomorph.landmarks.published.pixels", "PixelRegressor"),
    "lc": ("cytomorph.landmarks.published.lc", "LindnerCootes"),
    "dmbl": ("cytomorph.landmarks.published.dmbl", "Dmbl"),
}

ONLY_ONE = "The {} method finds one specimen an image. Train the cascade to find several."


class DetectorMeta(BaseModel):
    """The JSON that every detector stores."""

    names: tuple[str, ...] = Field(min_length=1)
    image_counts: tuple[int, ...]
    preset: Preset
    seed: int = Field(ge=0)
    summary: Meta

    @model_validator(mode="after")
    def _each_landmark_once(self) -> Self:
        if not len(self.names) == len(set(self.names)) == len(self.image_counts):
            raise ValueError("it does not describe each of its landmarks once")
        return self


class Detector(ABC):
    """A landmark detector, which scikit-learn's `clone`, `cross_val_score` and `GridSearchCV` take as an estimator.

    It does not inherit from `BaseEstimator`, since importing scikit-learn takes longer than a small prediction job.

    Attributes
    ----------
    method
        The name that `--method` and the model file use.
    finds_several, reads_colour, learns_from_unlabelled, min_images
        What the class can do, and how many labelled images it needs. Jobs ask these, and never the method's name.
    names_
        The landmarks, in order.
    image_counts_
        How many training images had each landmark.
    held_out_points_ : (n_images, n_landmarks, 2) array
        Predictions on the training images by trees that did not see them; NaN where there is none. Not stored.
    label_next_
        The indices of training images without points, with the one that would teach most first. Not stored.
    uses_colour_
        If not, a grey copy of an image gives the same points.
    summary_
        JSON that is stored with the model.
    """

    method: ClassVar[str]
    finds_several: ClassVar[bool] = False
    reads_colour: ClassVar[bool] = False
    learns_from_unlabelled: ClassVar[bool] = False
    min_images: ClassVar[int] = MIN_IMAGES
    names_: tuple[str, ...]
    image_counts_: tuple[int, ...]
    held_out_points_: FloatArray
    label_next_: tuple[int, ...] = ()
    uses_colour_: bool
    summary_: Meta
    # What the model was trained with, which `set_params` must not change in its file.
    _fitted_params: dict[str, Any]

    def __init__(
        self, preset: Preset = "balanced", *, seed: int = 0, symmetric_pairs: Sequence[tuple[str, str]] = ()
    ) -> None:
        self.preset, self.seed, self.symmetric_pairs = preset, seed, symmetric_pairs

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the constructor's arguments by name, as they were given. None stands for the preset's value."""
        return {name: getattr(self, name) for name in self._param_names()}

    def set_params(self, **params: Any) -> Self:
        """Change arguments of the constructor, for the next `fit`. A ValueError leaves all of them as they were."""
        if unknown := [name for name in params if name not in self._param_names()]:
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}. It has {', '.join(self._param_names())}."
            )
        vars(self).update(type(self)(**self.get_params() | params).get_params())
        return self

    @abstractmethod
    def fit(
        self,
        images: Sequence[Image],
        points: FloatArray,
        names: Sequence[str] | None = None,
        *,
        groups: Sequence[Hashable] | None = None,
        n_jobs: int | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """Learn the landmarks from images and their (n_images, n_landmarks, 2) points, as `VotingCascade.fit` does."""

    @overload
    def predict(self, image: Image, *, n_jobs: int | None = None) -> Prediction: ...

    @overload
    def predict(self, image: Sequence[Image], *, n_jobs: int | None = None) -> list[Prediction]: ...

    def predict(self, image: Image | Sequence[Image], *, n_jobs: int | None = None) -> Prediction | list[Prediction]:
        """Place the landmarks on one image, or on each of several.

        Parameters
        ----------
        image
            A (height, width) grey or (height, width, 3) RGB array, or a list or stack of such arrays.
        n_jobs
            Threads to use for several images; by default one per core. One image takes one core, and threads may
            share the model.

        Returns
        -------
        Prediction, or a list with one for each image
            A flagged image has points too, which are a guess: look at `found`.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If the model was neither fitted nor loaded.
        """
        self._check_fitted()
        if isinstance(image, np.ndarray) and _is_one_image(image):
            return self._predict_one(image)
        images = [image] if isinstance(image, PathLike) else image
        return list(map_in_threads(lambda one: self._predict_one(_pixels(one)), images, n_jobs))

    def predict_several(self, image: Image) -> list[Prediction]:
        """Place the landmarks on every specimen in one image, whatever its pose. Only the cascade can.

        Returns
        -------
        A prediction for each specimen, in rows from the top and from left to right. There may be none.
        """
        self._check_fitted()
        found = [prediction for prediction in self._find_several(_pixels(image)) if prediction.found]
        return [found[index] for index in reading_order([as_complex(one.points) for one in found])]

    def score(self, images: Sequence[Image], points: FloatArray, *, n_jobs: int | None = None) -> float:
        """Give the mean radial error in pixels with a minus sign, since scikit-learn takes higher for better.

        Parameters
        ----------
        images
            Grey or RGB arrays. Flagged ones count too, with the points that were guessed.
        points : (n_images, n_landmarks, 2) array
            The true positions as (x, y), y down, in the order of `names_`. NaN marks a point that is left out.
        n_jobs
            Threads to use; by default one per core.
        """
        self._check_fitted()
        points = self._checked_against(images, points)
        predicted = np.reshape([one.points for one in self.predict(images, n_jobs=n_jobs)], points.shape)
        return -score_landmarks(predicted, points, self.names_).overall.mean

    def expected_bytes(self, n_landmarks: int) -> float:
        """Estimate the size of the fitted model before training, or give 0 if there is no telling."""
        return 0.0

    @abstractmethod
    def to_arrays(self) -> tuple[Meta, dict[str, Array]]:
        """Give the fitted model as JSON and plain arrays."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, meta: Meta, arrays: Arrays) -> Self:
        """Rebuild a fitted model from what `to_arrays` gave, or raise ModelError."""

    @abstractmethod
    def _predict_one(self, image: Image) -> Prediction: ...

    def _find_several(self, image: Image) -> list[Prediction]:
        raise ModelError(ONLY_ONE.format(self.method))

    @classmethod
    def _param_names(cls) -> tuple[str, ...]:
        return ("preset", "seed", "symmetric_pairs")

    def _checked_against(self, images: Sequence[Image], points: FloatArray) -> FloatArray:
        points, expected = np.asarray(points, np.float64), (len(images), len(self.names_), 2)
        if points.shape != expected:
            raise ValueError(f"points has shape {points.shape}, but these images and this model need {expected}")
        return points

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit, or use load_model.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_params")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(None, TargetTags(required=True, multi_output=True), input_tags=InputTags(two_d_array=False))

    def __repr__(self) -> str:
        defaults = type(self)().get_params()
        changed = [f"{name}={value!r}" for name, value in self.get_params().items() if value != defaults[name]]
        return f"{type(self).__name__}({', '.join(changed)})"


def _pixels(image: object) -> Image:
    if not isinstance(image, np.ndarray):
        raise TypeError(f"an image must be an array, not a {type(image).__name__}. Read a file with read_image.")
    return image


def _is_one_image(array: Array) -> bool:
    """No image is four pixels wide, so a longer last axis tells a stack of grey images from a colour image."""
    return array.dtype != object and (array.ndim < 3 or (array.ndim == 3 and array.shape[2] <= 4))


def detector_class(method: str) -> type[Detector]:
    """Import the class of a method, or raise ModelError."""
    if method not in _CLASSES:
        raise ModelError(f"its method is {method!r}, but this version knows only {', '.join(_CLASSES)}")
    module, name = _CLASSES[method]
    return getattr(import_module(module), name)
