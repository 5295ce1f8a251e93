"""Run the fine stages, and blend all stages' votes into one point per landmark, with weights learned out of bag."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import Array, FloatArray
from cytomorph.landmarks.cascade.placing import Estimate, Placer
from cytomorph.landmarks.cascade.settings import CascadeSettings, VoterSettings
from cytomorph.landmarks.cascade.stage import Votes
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.model import ShapeModel
from cytomorph.shapes.pose import Pose, as_complex, as_pairs
from cytomorph.storage import Arrays, checked

# A landmark's own stage weights count as much as those of all landmarks once it has this many held-out images.
_POOLED_IMAGES = 40
_TRUSTS = (0.0, 0.03, 0.1, 0.3, 0.6, 1.0)
# The shape model costs some real variation, so a higher trust in it must cut the error by this share.
_TRUST_GAIN = 0.002
_INTACT_QUANTILE = 0.3
# What most collections lead to, which counts as much as this many held-out images.
_USUAL_IMAGES = 8
_FINE_RESOLUTION, _CORRECTED_WEIGHT, _ERROR_PER_DISAGREEMENT = 150, 2.0, 1.5


class Evidence(NamedTuple):
    """All stages' votes on one image. The corrected peaks follow, as if they were further stages.

    Attributes
    ----------
    points : (n_stages, n_landmarks) complex array
        In the mean shape's frame.
    strengths : (n_stages, n_landmarks) array
    spreads : (n_stages, n_landmarks, 2, 2) array
    """

    pose: Pose
    match: float
    template_score: float
    points: Array
    strengths: FloatArray
    spreads: FloatArray


def gather_evidence(placer: Placer, pyramid: Pyramid, placed: Estimate) -> Evidence:
    """Run the fine stages on a placed specimen, and collect the votes of all stages."""
    votes, start = list(placed.votes), placed.points
    for stage in placer.stages[len(votes) :]:
        if stage.settings.follows_correction and votes[-1].corrected is not None:
            start = votes[-1].corrected
        votes.append(stage.vote(pyramid, placed.pose, start))
        start = (start + votes[-1].points) / 2
    start = _usual_weights([stage.settings for stage in placer.stages]) @ _stacked(votes)[0]
    points, strengths, spreads = _stacked(
        [
            stage.vote(pyramid, placed.pose, start) if stage.settings.repeated else first
            for stage, first in zip(placer.stages, votes, strict=True)
        ]
    )
    template_score = placer.template.score(pyramid, placed.pose)
    return Evidence(placed.pose, placer.match(placed), template_score, placed.pose.inverse(points), strengths, spreads)


class Blended(NamedTuple):
    """Final points in the mean shape's frame, and (n_landmarks, n_cues) cues to how far each may be out."""

    points: Array
    cues: FloatArray


def usual_cue_slopes(n_stages: int) -> FloatArray:
    """How the logarithm of the error tends to change with each of `Blend.apply`'s cues."""
    return np.array([*[-0.6 / n_stages] * n_stages, 0.6, 0.1, 0.1, 0.0, 0.0])


@dataclass(frozen=True)
class Blend:
    """A weighted mean of the stages' points. Each stage counts most in the direction in which its votes agree best.

    Attributes
    ----------
    weights, usual_strengths, usual_spreads : (n_stages, n_landmarks) arrays
    errors : (n_landmarks,) array
        The median error of each blended point, in specimen radii.
    trust
        How far the shape model may move points that are not strays.
    """

    weights: FloatArray
    usual_strengths: FloatArray
    usual_spreads: FloatArray
    errors: FloatArray
    trust: float = 0.0

    @classmethod
    def without_labels(cls, evidence: Sequence[Evidence], settings: CascadeSettings) -> Self:
        """Take the weights that most collections lead to, and judge each landmark's error by the stages' quarrel."""
        usual_spreads = np.median(_traces(np.array([seen.spreads for seen in evidence])), axis=0)
        weights = _usual_weights(settings.stages)[:, None] * np.ones_like(usual_spreads)
        strengths = np.median([seen.strengths for seen in evidence], axis=0)
        blend = cls(weights, strengths, usual_spreads, np.ones(weights.shape[1]))
        disagreements = [(weights * np.abs(seen.points - blend._combined(seen)[0])).sum(axis=0) for seen in evidence]
        return replace(blend, errors=(_ERROR_PER_DISAGREEMENT * np.median(disagreements, axis=0)).clip(1e-5, 1))

    def fitted(self, evidence: Sequence[Evidence], truth: Array, shapes: Sequence[ShapeModel]) -> Self:
        """Learn from images whose (n_images, n_landmarks) complex points neither trees nor `shapes` have seen."""
        weights = self.fitted_weights(evidence, truth)
        truth, misses, precisions = _against_truth(evidence, truth, self.usual_spreads)
        errors = np.ma.masked_array(np.linalg.norm(_blended(misses, precisions, weights), axis=-1), np.isnan(truth))
        own_share = errors.count(axis=0) / (errors.count(axis=0) + _USUAL_IMAGES)
        usual_errors = self.errors ** (1 - own_share) * np.ma.median(errors, axis=0).filled(1) ** own_share
        blend = replace(self, weights=weights, errors=usual_errors.clip(1e-5, 1))
        if len(evidence) < _USUAL_IMAGES:
            return blend
        unchecked = [blend._combined(seen) for seen in evidence]

        def cost(trust: float) -> float:
            points = [
                shape.reconcile(blended, deviations @ deviations, trust=trust).points
                for (blended, deviations), shape in zip(unchecked, shapes, strict=True)
            ]
            return float(np.nanmean(np.abs(points - truth))) * (1 + _TRUST_GAIN * _TRUSTS.index(trust))

        return replace(blend, trust=min(_TRUSTS, key=cost))

    def fitted_weights(self, evidence: Sequence[Evidence], truth: Array) -> FloatArray:
        """Move from the present weights towards those that suit these images, the further the more there are."""
        own_share = len(evidence) / (len(evidence) + _USUAL_IMAGES)
        own = _stage_weights(*_against_truth(evidence, truth, self.usual_spreads))
        return own_share * own + (1 - own_share) * self.weights

    def shortfalls(self, evidence: Evidence) -> FloatArray:
        """Say how much weaker than usual each landmark's votes are, beyond what blur or light do to the whole image.

        The first stage sees too much of the specimen to miss one landmark.
        """
        drops = (self.usual_strengths - evidence.strengths)[1:].mean(axis=0)
        return drops - max(float(np.quantile(drops, _INTACT_QUANTILE)), 0)

    def _combined(self, evidence: Evidence) -> tuple[Array, FloatArray]:
        """Give the blended points, and the root of each one's covariance."""
        spreads = evidence.spreads / self.usual_spreads[..., None, None]
        blended = as_complex(_blended(as_pairs(evidence.points), _precisions(spreads), self.weights))
        # A usual spread has a trace of one, and this makes of it the covariance of a usual error.
        return blended, 1.7 * np.einsum("sl,slij,l->lij", self.weights, spreads, self.errors)

    def apply(self, evidence: Evidence, shape: ShapeModel) -> Blended:
        """Blend the votes on one image, and check the result against the shape model."""
        blended, deviations = self._combined(evidence)
        points, surprise = shape.reconcile(blended, deviations @ deviations, trust=self.trust)
        disagreement = (self.weights * np.abs(evidence.points - blended)).sum(axis=0) / self.errors
        cues = [
            *(evidence.strengths - self.usual_strengths),
            np.log(_traces(deviations) / self.errors),
            np.log(disagreement + 0.5),
            np.log1p(surprise),
            np.full(len(points), evidence.match),
            np.full(len(points), 3 * evidence.template_score),
        ]
        return Blended(points, np.transpose(cues))

    def to_arrays(self) -> dict[str, Array]:
        """Give the arrays that are stored."""
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_stages: int, n_landmarks: int) -> Self:
        """Rebuild it from stored arrays, or raise ModelError."""
        return cls(
            checked(arrays, "weights", (n_stages, n_landmarks), 1e-12, 1),
            checked(arrays, "usual_strengths", (n_stages, n_landmarks), -30, 0),
            checked(arrays, "usual_spreads", (n_stages, n_landmarks), 0.01, 1e4),
            checked(arrays, "errors", (n_landmarks,), 1e-5, 1),
            float(checked(arrays, "trust", (), 0, 1)),
        )


def _stacked(votes: list[Votes]) -> list[Array]:
    """Give the points, strengths and spreads of all stages, and then those of the corrected peaks."""
    votes = votes + [one._replace(points=one.corrected) for one in votes if one.corrected is not None]
    return [np.array([one[field] for one in votes]) for field in range(3)]


def _usual_weights(stages: Sequence[VoterSettings]) -> FloatArray:
    peaks = np.array([min(stage.resolution / _FINE_RESOLUTION, 1) ** 2 for stage in stages])
    weights = np.append(peaks, _CORRECTED_WEIGHT * peaks[[stage.corrected for stage in stages]])
    return weights / weights.sum()


def _against_truth(
    evidence: Sequence[Evidence], truth: Array, usual_spreads: FloatArray
) -> tuple[Array, FloatArray, FloatArray]:
    """Give the true points in the mean shape's frame, and each stage's misses and their precisions."""
    truth = np.array([seen.pose.inverse(points) for seen, points in zip(evidence, truth, strict=True)])
    misses = as_pairs(np.nan_to_num([seen.points for seen in evidence] - truth[:, None]))
    return truth, misses, _precisions(np.array([seen.spreads for seen in evidence]) / usual_spreads[..., None, None])


def _stage_weights(truth: Array, misses: FloatArray, precisions: FloatArray) -> FloatArray:
    counts = np.count_nonzero(~np.isnan(truth), axis=0)
    own_share = counts / (counts + _POOLED_IMAGES)
    own, pooled = (_best_weights(misses, precisions, pooled=choice) for choice in (False, True))
    return own_share * own + (1 - own_share) * pooled


def _traces(matrices: FloatArray) -> FloatArray:
    return matrices[..., 0, 0] + matrices[..., 1, 1]


def _precisions(spreads: FloatArray) -> FloatArray:
    return np.linalg.inv(spreads @ spreads)


def _blended(points: FloatArray, precisions: FloatArray, weights: FloatArray) -> FloatArray:
    """Average (..., n_stages, n_landmarks, 2) points over the stages."""
    weighted = precisions * weights[..., None, None]
    return np.linalg.solve(weighted.sum(axis=-4), (weighted @ points[..., None]).sum(axis=-4))[..., 0]


def _best_weights(misses: FloatArray, precisions: FloatArray, *, pooled: bool) -> FloatArray:
    """Minimise the mean blended error by multiplicative steps, which keep the weights positive.

    `misses` is an (n_images, n_stages, n_landmarks, 2) array. If `pooled`, all landmarks share their weights.
    """
    weights = np.full(misses.shape[1:3], 1 / misses.shape[1])
    # With the images last, each product below runs over long rows.
    pulls = np.einsum("nslij,nslj->slin", precisions, misses, order="C")
    precisions = np.ascontiguousarray(np.moveaxis(precisions, 0, -1))
    for _ in range(30):
        (xx, xy), (_, yy) = np.einsum("slijn,sl->ijln", precisions, weights)
        inverse = np.array([[yy, -xy], [-xy, xx]]) / (xx * yy - xy * xy)
        blended = np.einsum("ijln,jln->iln", inverse, np.einsum("sljn,sl->jln", pulls, weights))
        lengths = np.hypot(*blended) + 1e-9
        leverage = np.einsum("ijln,jln->iln", inverse, blended) / lengths
        slopes = np.einsum("iln,slin->sl", leverage, pulls)
        slopes -= np.einsum("ijln,slijn->sl", leverage[:, None] * blended, precisions)
        steps = slopes.sum(axis=1, keepdims=True) / lengths.sum() if pooled else slopes / lengths.sum(axis=1)
        weights = weights * np.exp(-steps.clip(-1, 1))
        weights = (weights / weights.sum(axis=0)).clip(1e-6, 1)
    return weights
