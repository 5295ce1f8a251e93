"""Place the whole shape on an image with the coarse stages, and judge how well it matches."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import Array, BoolArray
from cytomorph.landmarks.cascade.finder import Finder, distinct
from cytomorph.landmarks.cascade.framing import UNFAMILIAR_ODDNESS, Framing
from cytomorph.landmarks.cascade.stage import Stage, Votes
from cytomorph.landmarks.cascade.template import Template
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.model import ShapeModel
from cytomorph.shapes.pose import Pose

# Matches run from 0, typical of a wrong place, to 1, typical of a held-out training specimen.
LEAST_MATCH, _CLEAR_MATCH = 0.5, 0.65
# The range of the limit below which an estimate is given up.
_HOPELESS_MATCHES = 0.15, 0.3
# A symmetric animal matches its mirror image too, so an unfamiliar pose must be this much better.
_UNFAMILIAR_HANDICAP = 0.15
# How much the template's score counts beside the match, in choosing among poses.
_TEMPLATE_WEIGHT = 2.0
# A pose is verified, and then started from, if it has these shares of the strongest one's votes.
_SCREENED, _RIVAL = 0.4, 0.5
# A familiar pose's votes count this many times, or a wing that is cut off would lose to the animal's other wing.
_FAMILIAR_WEIGHT = 2.0
_VERIFIED, _VERIFIED_FAMILIAR, _STARTS, _FINALISTS = 24, 12, 6, 3
# Where matches are less noisy than this, a whole specimen is among the finder's first few poses, or absent.
_PATIENCE, _STEADY_MATCHES = 2, 0.1
# The passes after the first: which stage votes, and on how many of the strongest estimates.
_HEATS = ((0, 3), (0, 2), (1, 3), (1, 2), (1, 1))
# In radii: a pose whose centre is this far away is of something else.
_APART = 1.5
# In radii: how far to either side an animal's other wing is sought.
_TWIN_STEPS = np.outer([-1, 1], np.arange(2, 4.1, 0.25)).ravel()
# The share of its landmarks that a cut specimen must keep inside the frame to be followed.
_LEAST_INSIDE = 0.4
# An estimate is settled once a pass moves its points by less than this many patch pixels.
_SETTLED = 1.5
# The covariance of a coarse vote's error, in patch pixels, is about this times the square of its spread.
_VOTE_NOISE = 0.01


class Estimate(NamedTuple):
    """The specimen's pose and points, and the votes of the stages that led there.

    Attributes
    ----------
    judged
        The landmarks whose votes count towards its `strength`.
    runners_up
        The other estimates that a search tried.
    is_settled
        Whether the last votes hardly moved its points.
    """

    pose: Pose
    points: Array
    votes: tuple[Votes, ...] = ()
    judged: BoolArray | slice = slice(None)
    runners_up: tuple["Estimate", ...] = ()
    is_settled: bool = False

    @property
    def strength(self) -> float:
        """The mean strength of its landmarks' votes, in which the first stage counts twice as much as the second."""
        first, last = (float(votes.strengths[self.judged].mean()) for votes in (self.votes[0], self.votes[-1]))
        return (2 * first + last) / 3


@dataclass(frozen=True)
class Placer:
    """The finder, the coarse stages and the template, which together place a whole shape.

    Attributes
    ----------
    wrong_strength, right_strength
        The typical `Estimate.strength` in a wrong place, and on a held-out specimen. Until they are measured, no
        estimate is hopeless.
    match_noise
        The standard deviation of the match on held-out specimens.
    spares_outside
        Rate a familiar pose by its landmarks inside the frame, if they are most of them. Otherwise a wing that is cut
        off loses to its mirror image on the animal's other side.
    """

    finder: Finder
    stages: list[Stage]
    template: Template
    shape: ShapeModel
    framing: Framing
    wrong_strength: float = -30.0
    right_strength: float = 0.0
    match_noise: float = 0.0
    spares_outside: bool = False

    def out_of_bag(self, fold: int, shape: ShapeModel) -> Self:
        """Keep only what was fitted without one fold's images."""
        stages = [stage.out_of_bag(fold) for stage in self.stages]
        finder, template = Finder(self.finder.stage.out_of_bag(fold)), self.template.out_of_bag(fold)
        return replace(self, finder=finder, stages=stages, template=template, shape=shape)

    def place(self, pyramid: Pyramid) -> Estimate:
        """Try the usual pose, then familiar ones, then all, until one matches clearly. Two stages have then voted."""
        size = pyramid.width, pyramid.height
        (best,) = self.settle(pyramid, [self.framing.usual_pose(*size)])
        # Where matches are noisy, the usual pose can look good by luck.
        if self.match(best) >= max(_CLEAR_MATCH, 5 * self.match_noise):
            return best
        starts = self._starts(pyramid)
        familiar = distinct([pose for pose in starts if self.framing.was_seen(pose)], _STARTS)
        best = self._search(pyramid, familiar, best)
        unfamiliar_merit = 1 - _UNFAMILIAR_HANDICAP - self.match_noise**2 * UNFAMILIAR_ODDNESS
        if self._merit(best, pyramid) >= min(_CLEAR_MATCH, unfamiliar_merit):
            return best
        others = distinct([pose for pose in starts if not self.framing.was_seen(pose)], _STARTS)
        if self._is_cut_off(best):
            others = [pose for pose in others if abs(pose.centre - best.pose.centre) < _APART * abs(best.pose.factor)]
        best = self._search(pyramid, others, best)
        twins = self.settle(pyramid, self._cut_twins(pyramid, best))
        return max(filter(self._is_cut_off, twins), key=self.match, default=best)

    def _cut_twins(self, pyramid: Pyramid, found: Estimate) -> list[Pose]:
        """Propose where the frame may cut the other side of a symmetric animal. The finder often misses that."""
        if not (self.spares_outside and found.pose.mirrored) or self.framing.seen[1].any():
            return []
        usual, radius = self.framing.usual_pose(pyramid.width, pyramid.height).factor, abs(found.pose.factor)
        factor = usual * radius / abs(usual)
        across = 1j * radius * np.sqrt(factor / found.pose.factor.conjugate())
        poses = [Pose(factor, complex(found.pose.centre + step * across)) for step in _TWIN_STEPS]
        return [pose for pose in poses if _LEAST_INSIDE <= pyramid.contains(pose.apply(self.shape.mean)).mean() < 1]

    def _may_be_cut(self, pose: Pose, pyramid: Pyramid) -> bool:
        """Tell a familiar pose that reaches out of the frame. The finder ranks such a specimen low."""
        return self.framing.is_familiar(pose) and not pyramid.contains(pose.apply(self.shape.mean)).all()

    def _is_cut_off(self, estimate: Estimate) -> bool:
        """Tell a specimen that is found but reaches out of the frame. Its whole twin nearby must not replace it."""
        is_partial = isinstance(estimate.judged, np.ndarray) and not estimate.judged.all()
        return is_partial and self.match(estimate) >= max(LEAST_MATCH, 5 * self.match_noise)

    def match(self, estimate: Estimate) -> float:
        """Scale an estimate's strength so that 0 is typical of a wrong place, and 1 of a specimen."""
        return (estimate.strength - self.wrong_strength) / (self.right_strength - self.wrong_strength)

    def settle(self, pyramid: Pyramid, poses: list[Pose]) -> list[Estimate]:
        """Run the first two stages from these poses, each while it still moves the points. The weakest drop out."""
        return self._raced(pyramid, [self._advance(pyramid, 0, self._start(pose)) for pose in poses])

    def _start(self, pose: Pose) -> Estimate:
        return Estimate(pose, pose.apply(self.shape.mean))

    def _raced(self, pyramid: Pyramid, estimates: list[Estimate]) -> list[Estimate]:
        """Refine estimates that have had one pass of the first stage. Each further pass takes only the strongest."""
        for stage, count in _HEATS:
            estimates = sorted(estimates, key=lambda estimate: -estimate.strength)[:_FINALISTS]
            for rank, one in enumerate(estimates[:count]):
                if len(one.votes) == stage or not (one.is_settled or (stage and self._is_hopeless(one))):
                    estimates[rank] = self._advance(pyramid, stage, one)
        return [self._spared(pyramid, estimate) for estimate in estimates]

    def _is_hopeless(self, estimate: Estimate) -> bool:
        """Tell whether a match is too poor for more passes to save. The noisier matches are, the poorer it must be."""
        lowest, highest = _HOPELESS_MATCHES
        return self.match(estimate) < min(max(LEAST_MATCH - 3 * self.match_noise, lowest), highest)

    def _spared(self, pyramid: Pyramid, estimate: Estimate) -> Estimate:
        """Leave the landmarks outside the frame out of its strength, as `spares_outside` describes."""
        inside = pyramid.contains(estimate.points)
        is_spared = self.spares_outside and inside.mean() >= 0.5 and self.framing.is_familiar(estimate.pose)
        return estimate._replace(judged=inside) if is_spared else estimate

    def _advance(self, pyramid: Pyramid, depth: int, estimate: Estimate) -> Estimate:
        """Let a stage vote, then refit the pose and bring stray points back to the shape."""
        stage = self.stages[depth]
        votes = stage.vote(pyramid, estimate.pose, estimate.points)
        weights, spreads = np.exp(votes.strengths), votes.spreads
        inside = pyramid.contains(estimate.points)
        if self.spares_outside and _LEAST_INSIDE <= inside.mean() < 1 and self.framing.is_familiar(estimate.pose):
            # Votes from beyond the frame would squeeze the shape into it.
            weights, spreads = (
                np.where(inside, weights, 1e-6 * weights),
                spreads * np.where(inside, 1, 100)[:, None, None],
            )
        pose = estimate.pose.refitted_robustly(self.shape.mean, votes.points, weights, stiffness=0.01)
        noise = _VOTE_NOISE * spreads @ spreads / stage.settings.resolution**2
        points = pose.apply(self.shape.reconcile(pose.inverse(votes.points), noise).points)
        moved = np.abs(points - estimate.points).mean() * stage.settings.resolution / abs(pose.factor)
        return Estimate(pose, points, (*estimate.votes[:depth], votes), is_settled=bool(moved < _SETTLED))

    def _merit(self, estimate: Estimate, pyramid: Pyramid) -> float:
        """Weigh the match against the pose's oddness: the noisier matches are, the more the pose counts."""
        oddness = self.framing.oddness(estimate.pose, pyramid.width, pyramid.height)
        handicap = 0 if self.framing.is_familiar(estimate.pose) else _UNFAMILIAR_HANDICAP
        return self.match(estimate) - self.match_noise**2 * oddness - handicap

    def merit_among_several(self, estimate: Estimate, template_score: float) -> float:
        """Rate a detection whose place and angle tell nothing. Only a side that was never seen counts against it."""
        handicap = 0 if self.framing.seen[int(estimate.pose.mirrored)].any() else _UNFAMILIAR_HANDICAP
        return self.match(estimate) + _TEMPLATE_WEIGHT * template_score - handicap

    def _starts(self, pyramid: Pyramid) -> list[Pose]:
        """Give the poses that the finder proposes, strongest first. Familiar ones get a hearing of their own."""
        radii = self.framing.searched_radii(pyramid.width, pyramid.height)
        peaks = self.finder.screen(pyramid, radii, self.framing.sides)
        is_familiar = self.framing.are_familiar(peaks.factors, peaks.mirrored)
        is_heard = is_familiar & (is_familiar.cumsum() <= _VERIFIED_FAMILIAR)
        is_heard[:_VERIFIED] = True
        is_heard &= peaks.strengths * _FAMILIAR_WEIGHT**is_familiar >= _SCREENED * peaks.strengths.max(initial=0)
        verified = self.finder.verify(pyramid, [pose for _, pose in peaks.hypotheses(is_heard)])
        return [
            pose
            for strength, pose in verified
            if strength * _FAMILIAR_WEIGHT ** self.framing.is_familiar(pose) >= _RIVAL * verified[0].strength
        ]

    def _search(self, pyramid: Pyramid, poses: list[Pose], best: Estimate) -> Estimate:
        hopeful: list[Estimate] = []
        for rank, pose in enumerate(poses):
            is_in_vain = rank >= _PATIENCE and not hopeful and self.match_noise < _STEADY_MATCHES
            if is_in_vain and not self._may_be_cut(pose, pyramid):
                continue
            if not self._is_hopeless(begun := self._advance(pyramid, 0, self._start(pose))):
                hopeful.append(begun)
        if not (found := self._raced(pyramid, hopeful)):
            return best
        winner = max(
            [best, *found],
            key=lambda one: self._merit(one, pyramid) + _TEMPLATE_WEIGHT * self.template.score(pyramid, one.pose),
        )
        return winner._replace(runners_up=tuple(one for one in (best, *best.runners_up, *found) if one is not winner))
