"""What the published methods share as estimators: configure, fit, calibrate, predict, store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from cytomorph.arrays import Array, FloatArray, Image
from cytomorph.errors import ModelError, TrainingDataError
from cytomorph.landmarks.parameters import PARAMETERS_OF, Choice, Parameters, parameters_for, works_per_landmark
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.presets import Preset
from cytomorph.landmarks.published.judging import Judge, Locator
from cytomorph.landmarks.published.lesson import Lesson, Pyramids, Share
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.landmarks.stored import Arrays, Description, Meta, nested, part, validated
from cytomorph.landmarks.training_data import checked_points
from cytomorph.shapes.pose import as_complex, as_pairs

# The model sees every image, as published. Smaller forests, each blind to one fold, give the held-out errors.
_FOLDS, _HELD_OUT_TREE_SHARE = 3, 0.25
_KEPT_IMAGE_BYTES = 100_000_000
_LEARNING_SHARE = 0.9


class _Stored(Description):
    parameters: tuple[Choice, ...]


class PublishedDetector(ABC):
    """
    Parameters
    ----------
    preset
        Trades time for accuracy: "fast", "balanced" or "accurate".
    seed
        The same inputs and seed give the same model, whatever the number of workers.
    symmetric_pairs
        Refused: the published methods have no use for them.
    per_landmark
        For the pixel methods, parameters that hold for single landmarks, by their names.
    **parameters
        Values of `cytomorph.landmarks.parameters.Parameters` that take the place of the preset's.

    The fitted attributes are those of `cytomorph.landmarks.detectors.Detector`, and `parameters_`, which holds each
    landmark's parameters in full.
    """

    method: ClassVar[str]
    names_: tuple[str, ...]
    image_counts_: tuple[int, ...]
    held_out_points_: FloatArray
    uses_colour_ = False
    summary_: Meta
    parameters_: tuple[Parameters, ...]

    def __init__(
        self,
        preset: Preset = "balanced",
        *,
        seed: int = 0,
        symmetric_pairs: Sequence[tuple[str, str]] = (),
        per_landmark: Mapping[str, Choice] | None = None,
        **parameters: Any,
    ) -> None:
        if symmetric_pairs:
            raise TrainingDataError(
                f"Only the method cascade learns from left-right pairs, and {self.method} does not."
            )
        if per_landmark and not works_per_landmark(self.method):
            raise ValueError(f"{self.method} learns its landmarks together, so they share their parameters")
        self.preset, self.seed = preset, seed
        self.parameters = parameters_for(self.method, preset, parameters)
        self.per_landmark = {
            name: parameters_for(self.method, preset, parameters | own) for name, own in (per_landmark or {}).items()
        }

    @classmethod
    @abstractmethod
    def learn(cls, lesson: Lesson, parameters: Sequence[Parameters]) -> Sequence[Locator]:
        """Learn one model for each of the lesson's shares, given each landmark's parameters."""

    @classmethod
    @abstractmethod
    def _locator_from_arrays(cls, parameters: Sequence[Parameters], seed: int, arrays: Arrays) -> Locator: ...

    def fit(
        self,
        images: Sequence[Image],
        points: FloatArray,
        names: Sequence[str] | None = None,
        *,
        n_jobs: int | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """Learn each landmark from the images that have it. The arguments are those of `VotingCascade.fit`."""
        report = progress or (lambda _: None)
        points, names = checked_points(len(images), points, names)
        if unknown := [name for name in self.per_landmark if name not in names]:
            raise TrainingDataError(
                f"there are parameters for {unknown[0]!r}, but the landmarks are {', '.join(names)}"
            )
        shapes, pyramids = as_complex(points), Pyramids(images, _KEPT_IMAGE_BYTES)
        annotated = np.count_nonzero(~np.isnan(shapes), axis=1) > 0
        side = pyramids.typical_side(np.flatnonzero(annotated), n_jobs)
        self.parameters_ = tuple(self.per_landmark.get(name, self.parameters).scaled_to(side) for name in names)
        folds = np.where(annotated, np.cumsum(annotated) % _FOLDS, -1)
        shares = [Share(annotated), *(Share(folds != fold, _HELD_OUT_TREE_SHARE) for fold in range(_FOLDS))]
        lesson = Lesson(pyramids, shapes, shares, self.seed, n_jobs, lambda done: report(_LEARNING_SHARE * done))
        self._locator, *fold_locators = self.learn(lesson, self.parameters_)
        self._judge, held_out = Judge.fit(lesson, folds, fold_locators)
        report(1.0)
        self.names_, self.summary_, self.held_out_points_ = names, {}, as_pairs(held_out)
        self.image_counts_ = tuple(np.count_nonzero(~np.isnan(shapes), axis=0).tolist())
        return self

    def predict(self, image: Image) -> Prediction:
        """Place the landmarks on one grey or RGB image. It uses one core, and threads may share the model."""
        return self._judge.judge(self._locator, Pyramid(image, colour=False))

    def to_arrays(self) -> tuple[Meta, dict[str, Array]]:
        used = set(PARAMETERS_OF[self.method])
        stored = _Stored(
            names=self.names_,
            image_counts=self.image_counts_,
            preset=self.preset,
            seed=self.seed,
            parameters=tuple(parameters.model_dump(include=used) for parameters in self.parameters_),
            summary=self.summary_,
        )
        return stored.model_dump(mode="json"), self._locator.to_arrays() | nested("judge", self._judge.to_arrays())

    @classmethod
    def from_arrays(cls, meta: Meta, arrays: Arrays) -> Self:
        """Undo `to_arrays`, or raise ModelError."""
        stored = validated(_Stored, meta)
        parameters = tuple(validated(Parameters, given) for given in stored.parameters)
        if len(parameters) != len(stored.names):
            raise ModelError("it does not give the parameters of each of its landmarks")
        model = cls(stored.preset, seed=stored.seed)
        model.parameters, model.parameters_ = parameters[0], parameters
        model.per_landmark = dict(zip(stored.names, parameters, strict=True))
        model.names_, model.image_counts_, model.summary_ = stored.names, stored.image_counts, stored.summary
        model.held_out_points_ = np.empty((0, len(stored.names), 2))
        try:
            model._locator = cls._locator_from_arrays(parameters, stored.seed, arrays)
            model._judge = Judge.from_arrays(part("judge", arrays), len(stored.names))
        except KeyError as error:
            raise ModelError(f"its array {error} is missing") from None
        return model
