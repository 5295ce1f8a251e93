"""What the published methods share as estimators: configure, fit, calibrate, predict, store."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import compress
from typing import Any, Self

import numpy as np

from cytomorph.arrays import Array, FloatArray, Image
from cytomorph.errors import ModelError, TrainingDataError
from cytomorph.landmarks.detectors import Detector, DetectorMeta
from cytomorph.landmarks.parameters import PARAMETERS_OF, Choice, Parameters, Preset, parameters_for, works_per_landmark
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.published.confidence import ConfidenceScorer, Locator
from cytomorph.landmarks.published.training import Fold, Pyramids, TrainingSet
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.landmarks.training_data import checked_groups, checked_points, deal_folds
from cytomorph.shapes.pose import as_complex, as_pairs
from cytomorph.storage import Arrays, Meta, nested, part, validated

# The model sees every image, as published. Smaller forests, each trained without one fold, give the held-out errors.
_FOLDS, _FOLD_TREE_SHARE = 3, 0.25
_KEPT_IMAGE_BYTES = 100_000_000
_LEARNING_SHARE = 0.9


class _PublishedMeta(DetectorMeta):
    parameters: tuple[Choice, ...]


class PublishedDetector(Detector):
    """The base of the published methods, which calibrates and stores what their `fit_locators` gives.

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
        Values of `cytomorph.landmarks.parameters.Parameters` that take the place of the preset's. None keeps the
        preset's.

    `predict`, `score`, `get_params`, `set_params` and the fitted attributes are those of
    `cytomorph.landmarks.detectors.Detector`. `parameters_` holds each landmark's parameters in full.
    """

    uses_colour_ = False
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
        super().__init__(preset, seed=seed, symmetric_pairs=symmetric_pairs)
        self.per_landmark = per_landmark
        for own in ({}, *(per_landmark or {}).values()):
            parameters_for(self.method, preset, _given(parameters) | own)
        vars(self).update({name: parameters.get(name) for name in PARAMETERS_OF[self.method]})

    @classmethod
    def _param_names(cls) -> tuple[str, ...]:
        return (*super()._param_names(), "per_landmark", *PARAMETERS_OF[cls.method])

    def _parameters_of(self, landmark: str) -> Parameters:
        shared = _given({name: getattr(self, name) for name in PARAMETERS_OF[self.method]})
        return parameters_for(self.method, self.preset, shared | (self.per_landmark or {}).get(landmark, {}))

    @classmethod
    @abstractmethod
    def fit_locators(cls, training_set: TrainingSet, parameters: Sequence[Parameters]) -> Sequence[Locator]:
        """Fit one model for each fold of the training set, given each landmark's parameters."""

    @classmethod
    @abstractmethod
    def _locator_from_arrays(cls, parameters: Sequence[Parameters], seed: int, arrays: Arrays) -> Locator: ...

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
        """Learn each landmark from the images that have it. The arguments are those of `VotingCascade.fit`."""
        report = progress or (lambda _: None)
        points, names = checked_points(len(images), points, names)
        if unknown := [name for name in self.per_landmark or () if name not in names]:
            raise TrainingDataError(
                f"there are parameters for {unknown[0]!r}, but the landmarks are {', '.join(names)}"
            )
        shapes, pyramids = as_complex(points), Pyramids(images, _KEPT_IMAGE_BYTES)
        annotated = np.count_nonzero(~np.isnan(shapes), axis=1) > 0
        side = pyramids.typical_side(np.flatnonzero(annotated), n_jobs)
        self.parameters_ = tuple(self._parameters_of(name).scaled_to(side) for name in names)
        folds, individuals = np.full(len(points), -1), list(compress(checked_groups(len(points), groups), annotated))
        if len(set(individuals)) < _FOLDS:
            raise TrainingDataError(f"this method needs {_FOLDS} individuals or more. The cascade learns from one.")
        folds[annotated] = (deal_folds(individuals, _FOLDS) + 1) % _FOLDS
        splits = [Fold(annotated), *(Fold(folds != fold, _FOLD_TREE_SHARE) for fold in range(_FOLDS))]
        training_set = TrainingSet(
            pyramids, shapes, splits, self.seed, n_jobs, lambda done: report(_LEARNING_SHARE * done)
        )
        self._locator, *fold_locators = self.fit_locators(training_set, self.parameters_)
        self._scorer, held_out = ConfidenceScorer.fit(training_set, folds, fold_locators)
        report(1.0)
        self.names_, self.summary_, self.held_out_points_ = names, {}, as_pairs(held_out)
        self.image_counts_ = tuple(np.count_nonzero(~np.isnan(shapes), axis=0).tolist())
        self._fitted_params = self.get_params()
        return self

    def _predict_one(self, image: Image) -> Prediction:
        return self._scorer.predict(self._locator, Pyramid(image, colour=False))

    def to_arrays(self) -> tuple[Meta, dict[str, Array]]:
        """Give the JSON and the arrays of a model file."""
        self._check_fitted()
        used = set(PARAMETERS_OF[self.method])
        stored = _PublishedMeta(
            names=self.names_,
            image_counts=self.image_counts_,
            preset=self._fitted_params["preset"],
            seed=int(self._fitted_params["seed"]),
            parameters=tuple(parameters.model_dump(include=used) for parameters in self.parameters_),
            summary=self.summary_,
        )
        return stored.model_dump(mode="json"), self._locator.to_arrays() | nested("judge", self._scorer.to_arrays())

    @classmethod
    def from_arrays(cls, meta: Meta, arrays: Arrays) -> Self:
        """Undo `to_arrays`, or raise ModelError."""
        stored = validated(_PublishedMeta, meta)
        parameters = tuple(validated(Parameters, given) for given in stored.parameters)
        if len(parameters) != len(stored.names):
            raise ModelError("it does not give the parameters of each of its landmarks")
        model = cls(stored.preset, seed=stored.seed)
        model._adopt(dict(zip(stored.names, parameters, strict=True)))
        model.parameters_, model._fitted_params = parameters, model.get_params()
        model.names_, model.image_counts_, model.summary_ = stored.names, stored.image_counts, stored.summary
        model.held_out_points_ = np.empty((0, len(stored.names), 2))
        model._locator = cls._locator_from_arrays(parameters, stored.seed, arrays)
        model._scorer = ConfidenceScorer.from_arrays(part("judge", arrays), len(stored.names))
        return model

    def _adopt(self, parameters: Mapping[str, Parameters]) -> None:
        """Take the arguments with which each landmark would get these parameters again."""
        usual, per_landmark = parameters_for(self.method, self.preset, {}), defaultdict[str, Choice](dict)
        for name in PARAMETERS_OF[self.method]:
            values = {landmark: getattr(own, name) for landmark, own in parameters.items()}
            first = next(iter(values.values()))
            if set(values.values()) != {first}:
                for landmark, value in values.items():
                    per_landmark[landmark][name] = value
            elif first != getattr(usual, name):
                setattr(self, name, first)
        self.per_landmark = dict(per_landmark) or None


def _given(parameters: Mapping[str, Any]) -> Choice:
    return {name: value for name, value in parameters.items() if value is not None}
