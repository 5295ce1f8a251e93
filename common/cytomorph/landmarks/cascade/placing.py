"""Place the whole shape on an image with the coarse stages, and judge how well it matches."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import Array, BoolArray
from cytomorph.landmarks.cascade.finder import best_sightings
from cytomorph.landmarks.cascade.framing import UNFAMILIAR_ODDNESS, Framing
from cytomorph.landmarks.cascade.stage import Stage, Votes
from cytomorph.landmarks.cascade.template import Template
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.model import ShapeModel
from cytomorph.shapes.pose import Pose

# Matches run from 0, typical of a wrong place, to 1, typical of a held-out training specimen.
LEAST_MATCH, _CLEAR_MATCH = 0.5, 0.65
# A symmetric animal matches its mirror image too, so an unfamiliar pose must be this much better.
_UNFAMILIAR_HANDICAP = 0.15
_TEMPLATE_WEIGHT = 2.0
_SIGHTINGS = 6
_FINALISTS = 3
_MOST_PASSES = 3
# In patch pixels.
_SETTLED = 1.5
# The covariance of a coarse vote's error, in patch pixels, is about this times the square of its spread.
_VOTE_NOISE = 0.01


class Estimate(NamedTuple):
    """The specimen's pose and points, and the votes of the stages that led there. The `judged` ones rate it.

    `runners_up` are the other estimates that a search tried.
    """

    pose: Pose
    points: Array
    votes: tuple[Votes, ...] = ()
    judged: BoolArray | slice = slice(None)
    runners_up: tuple["Estimate", ...] = ()

    @property
    def strength(self) -> float:
        """The first stage counts twice as much as the second."""
        first, last = (float(votes.strengths[self.judged].mean()) for votes in (self.votes[0], self.votes[-1]))
        return (2 * first + last) / 3


@dataclass(frozen=True)
class Placer:
    """
    Attributes
    ----------
    wrong_strength, right_strength
        The typical `Estimate.strength` in a wrong place, and on a held-out specimen.
    match_noise
        The standard deviation of the match on held-out specimens.
    spares_outside
        Rate a familiar pose by its landmarks inside the frame, if they are most of them. Otherwise a wing that is cut
        off loses to its mirror image on the animal's other side.
    """

    finder: Stage
    stages: list[Stage]
    template: Template
    shape: ShapeModel
    framing: Framing
    wrong_strength: float = 0.0
    right_strength: float = 1.0
    match_noise: float = 0.0
    spares_outside: bool = False

    def out_of_bag(self, fold: int, shape: ShapeModel) -> Self:
        stages = [stage.out_of_bag(fold) for stage in self.stages]
        finder, template = self.finder.out_of_bag(fold), self.template.out_of_bag(fold)
        return replace(self, finder=finder, stages=stages, template=template, shape=shape)

    def place(self, pyramid: Pyramid) -> Estimate:
        """Try the usual pose, then familiar ones, then all, until one matches clearly. Two stages have then voted."""
        size = pyramid.width, pyramid.height
        (best,) = self.settle(pyramid, [self.framing.usual_pose(*size)])
        # Where matches are noisy, the usual pose can look good by luck.
        if self.match(best) >= max(_CLEAR_MATCH, 5 * self.match_noise):
            return best
        best = self._search(pyramid, self.framing.familiar_bearings(*size), best)
        unfamiliar_merit = 1 - _UNFAMILIAR_HANDICAP - self.match_noise**2 * UNFAMILIAR_ODDNESS
        if self._merit(best, pyramid) >= min(_CLEAR_MATCH, unfamiliar_merit):
            return best
        return self._search(pyramid, self.framing.other_bearings(*size), best)

    def match(self, estimate: Estimate) -> float:
        return (estimate.strength - self.wrong_strength) / (self.right_strength - self.wrong_strength)

    def settle(self, pyramid: Pyramid, poses: list[Pose]) -> list[Estimate]:
        """Run the first stage from every pose, and go on from the best few."""
        first, second = self.stages[:2]
        estimates = [self._converge(pyramid, first, Estimate(pose, pose.apply(self.shape.mean))) for pose in poses]
        finalists = sorted(estimates, key=lambda estimate: -estimate.strength)[:_FINALISTS]
        return [self._spared(pyramid, self._converge(pyramid, second, estimate)) for estimate in finalists]

    def _spared(self, pyramid: Pyramid, estimate: Estimate) -> Estimate:
        inside = pyramid.contains(estimate.points)
        is_spared = self.spares_outside and inside.mean() >= 0.5 and self.framing.is_familiar(estimate.pose)
        return estimate._replace(judged=inside) if is_spared else estimate

    def _converge(self, pyramid: Pyramid, stage: Stage, start: Estimate) -> Estimate:
        """Repeat a stage while it still moves the points, and keep its last votes."""
        estimate = start
        for _ in range(_MOST_PASSES):
            before, estimate = estimate.points, self._advance(pyramid, stage, estimate._replace(votes=start.votes))
            if (
                np.abs(estimate.points - before).mean()
                < _SETTLED * abs(estimate.pose.factor) / stage.settings.resolution
            ):
                break
        return estimate

    def _advance(self, pyramid: Pyramid, stage: Stage, estimate: Estimate) -> Estimate:
        """Let a stage vote, then refit the pose and bring stray points back to the shape."""
        votes = stage.vote(pyramid, estimate.pose, estimate.points)
        weights = np.exp(votes.strengths)
        pose = estimate.pose.refitted_robustly(self.shape.mean, votes.points, weights, stiffness=0.01)
        noise = _VOTE_NOISE * votes.spreads @ votes.spreads / stage.settings.resolution**2
        points = pose.apply(self.shape.reconcile(pose.inverse(votes.points), noise).points)
        return Estimate(pose, points, (*estimate.votes, votes))

    def _merit(self, estimate: Estimate, pyramid: Pyramid) -> float:
        """Weigh the match against the pose's oddness: the noisier matches are, the more the pose counts."""
        oddness = self.framing.oddness(estimate.pose, pyramid.width, pyramid.height)
        handicap = 0 if self.framing.is_familiar(estimate.pose) else _UNFAMILIAR_HANDICAP
        return self.match(estimate) - self.match_noise**2 * oddness - handicap

    def merit_among_several(self, estimate: Estimate, likeness: float) -> float:
        """Rate a detection whose place and angle tell nothing. Only a side that was never seen counts against it."""
        handicap = 0 if self.framing.seen[int(estimate.pose.mirrored)].any() else _UNFAMILIAR_HANDICAP
        return self.match(estimate) + _TEMPLATE_WEIGHT * likeness - handicap

    def _search(self, pyramid: Pyramid, bearings: list[Pose], best: Estimate) -> Estimate:
        found = self.settle(pyramid, best_sightings(self.finder, pyramid, bearings, _SIGHTINGS))
        winner = max(
            [best, *found],
            key=lambda one: self._merit(one, pyramid) + _TEMPLATE_WEIGHT * self.template.likeness(pyramid, one.pose),
        )
        return winner._replace(runners_up=tuple(one for one in (best, *best.runners_up, *found) if one is not winner))
