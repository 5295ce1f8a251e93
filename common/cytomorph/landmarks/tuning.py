"""Search a published method's parameters by cross-validation and successive halving.

The search only says which trials to run and reads their errors, so the caller may run them anywhere, in any order,
or answer from a record.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import ceil
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cytomorph.arrays import FloatArray, Image
from cytomorph.landmarks.detectors import detector_class
from cytomorph.landmarks.parameters import (
    Choice,
    Parameters,
    Preset,
    Winner,
    checked_choice,
    parameters_for,
    works_per_landmark,
)
from cytomorph.landmarks.published.confidence import locate_on_image
from cytomorph.landmarks.published.estimator import PublishedDetector
from cytomorph.landmarks.published.training import Fold, Pyramids, TrainingSet, share_of_trees
from cytomorph.shapes.pose import as_complex

Grid: TypeAlias = Mapping[str, Sequence[Any]]

_KEPT_IMAGE_BYTES = 1_500_000_000


class Budget(NamedTuple):
    """A round's shares of the folds, the trees and the pixels tried, its least s / R, and whether it rotates."""

    folds: float
    trees: float
    pixels: float
    spacing: float
    rotates: bool = False


ROUNDS = (Budget(1 / 3, 0.16, 0.3, 1 / 4), Budget(1, 0.24, 0.4, 1 / 5), Budget(1, 0.4, 0.6, 0))
FULL_BUDGET = Budget(1, 1, 1, 0, rotates=True)
# Each round tries this share of all candidates, and at least three.
_SURVIVING = (1, 1 / 4, 1 / 12)
_FINALISTS = 3


class Trial(NamedTuple):
    """Cross-validate one choice of parameters, on one landmark or, if that is None, on all together."""

    landmark: int | None
    choice: Choice
    budget: Budget

    @property
    def key(self) -> str:
        """A text that tells this trial from all others."""
        return json.dumps(self, sort_keys=True)


# Gives, for each trial, every image's mean error in pixels; NaN for those that it did not test.
RunTrials: TypeAlias = Callable[[Sequence[Trial]], Sequence[FloatArray]]


@dataclass
class ParameterSearch:
    """What trials run on. `given` holds for all of them, and `image_side` scales the lengths that it leaves open."""

    method: str
    preset: Preset
    given: Choice
    images: Sequence[Image] = field(repr=False)
    points: FloatArray = field(repr=False)
    image_side: float
    folds: Sequence[int]
    seed: int

    @property
    def subjects(self) -> Sequence[int | None]:
        """The landmarks that are tuned one by one, or None for all together."""
        return range(self.points.shape[1]) if works_per_landmark(self.method) else [None]

    def parameters(self, choice: Choice) -> Parameters:
        """Complete a choice with the given parameters and the preset."""
        return parameters_for(self.method, self.preset, self.given | choice).scaled_to(self.image_side)

    def usual_grid(self) -> Grid:
        """Give R, Rmax and F as the paper advises, or the rivals' scales, apart from what is given."""
        usual = self.parameters({})
        grid: Grid = {
            "frame_radius": [round(share * usual.frame_radius) for share in (0.7, 1, 1.4)],
            "max_offset": [round(share * usual.max_offset) for share in (2 / 3, 1, 4 / 3)],
        }
        if works_per_landmark(self.method):
            grid = {
                "descriptor": ["raw", "sub", "gaussian-sub", "haar"],
                "radius": sorted({round(share * usual.radius) for share in (0.5, 0.8, 1.3)}),
                "max_radius": [round(share * usual.max_radius) for share in (0.5, 1, 2)],
            }
        return {name: values for name, values in grid.items() if name not in self.given}

    def candidates(self, grid: Grid) -> list[Choice]:
        """Give each combination, apart from those whose Rmax does not exceed their R."""
        typed = [[checked_choice(self.method, {name: value})[name] for value in grid[name]] for name in grid]
        choices = [dict(zip(grid, values, strict=True)) for values in product(*typed)]
        fixed = Parameters(**self.given)
        scaled = [fixed.model_copy(update=choice).scaled_to(self.image_side) for choice in choices]
        return [choice for choice, own in zip(choices, scaled, strict=True) if own.radius < own.max_radius]

    @cached_property
    def _pyramids(self) -> Pyramids:
        return Pyramids(self.images, _KEPT_IMAGE_BYTES)

    def __call__(self, trial: Trial) -> FloatArray:
        """Run one trial on one core. Threads may share the search, and its images are then read once."""
        method = detector_class(self.method)
        assert issubclass(method, PublishedDetector)
        shapes = as_complex(self.points if trial.landmark is None else self.points[:, [trial.landmark]])
        folds = np.array(self.folds)
        marked = ~np.isnan(shapes).all(axis=1)
        tested = np.unique(folds[marked])[: ceil(trial.budget.folds * len(set(self.folds)))].tolist()
        training_set = TrainingSet(self._pyramids, shapes, [Fold(folds != fold) for fold in tested], self.seed)
        locators = method.fit_locators(training_set, [self._within_budget(trial)] * shapes.shape[1])
        errors = np.full(len(shapes), np.nan, np.float32)
        for fold, locator in zip(tested, locators, strict=True):
            for image in np.flatnonzero(marked & (folds == fold)).tolist():
                points = locate_on_image(locator, self._pyramids[image]).points
                errors[image] = np.nanmean(np.abs(points - shapes[image]))
        return errors

    def _within_budget(self, trial: Trial) -> Parameters:
        """Spend only the trial's budget, except on what is being searched."""
        full, budget = self.parameters(trial.choice), trial.budget
        reduced = {
            "trees": share_of_trees(budget.trees, full.trees),
            "pixels": ceil(budget.pixels * full.pixels),
            "spacing": max(full.spacing, ceil(budget.spacing * full.radius)),
            "rotations": full.rotations if budget.rotates or "max_angle" in trial.choice else 0,
        }
        return full.model_copy(update={name: value for name, value in reduced.items() if name not in trial.choice})


def round_sizes(n_candidates: int) -> dict[Budget, int]:
    """Give how many candidates each round tries. A round that would drop none is left out."""
    sizes = [min(n_candidates, max(_FINALISTS, ceil(share * n_candidates))) for share in _SURVIVING]
    return {budget: size for budget, size, then in zip(ROUNDS, sizes, [*sizes[1:], 0], strict=True) if size > then}


def successive_halving(subjects: Sequence[int | None], candidates: Sequence[Choice], run: RunTrials) -> list[Winner]:
    """Try all candidates cheaply, and ever fewer of the best with a larger budget. Ties go to the earlier one."""
    ranked = {subject: [Winner(subject, choice, 0.0) for choice in candidates] for subject in subjects}
    for budget, size in round_sizes(len(candidates)).items():
        trials = [Trial(subject, best.choice, budget) for subject in subjects for best in ranked[subject][:size]]
        ranked = {subject: [] for subject in subjects}
        for trial, errors in zip(trials, run(trials), strict=True):
            ranked[trial.landmark].append(Winner(trial.landmark, trial.choice, float(np.nanmean(errors))))
        for results in ranked.values():
            results.sort(key=lambda result: result.error)
    return [ranked[subject][0] for subject in subjects]


def sweep(subjects: Sequence[int | None], candidates: Sequence[Choice], run: RunTrials) -> FloatArray:
    """Try every candidate with the full budget. Give (n_candidates, n_subjects, n_images) errors."""
    errors = run([Trial(subject, choice, FULL_BUDGET) for choice in candidates for subject in subjects])
    return np.reshape(errors, (len(candidates), len(subjects), -1))


def best_of_sweep(subjects: Sequence[int | None], candidates: Sequence[Choice], errors: FloatArray) -> list[Winner]:
    """Give each subject the candidate with the lowest mean error."""
    means = np.nanmean(errors, axis=2).T
    return [
        Winner(subject, candidates[own.argmin()], float(own.min()))
        for subject, own in zip(subjects, means, strict=True)
    ]
