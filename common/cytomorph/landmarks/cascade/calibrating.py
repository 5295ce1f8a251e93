"""Run the cascade on its own training images, each with the trees that never saw it, and learn from the errors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray
from cytomorph.landmarks.cascade.blending import Blend, Evidence, gather_evidence, usual_cue_slopes
from cytomorph.landmarks.cascade.framing import Framing
from cytomorph.landmarks.cascade.growing import Voters
from cytomorph.landmarks.cascade.placing import LEAST_MATCH, Placer
from cytomorph.landmarks.cascade.settings import FOLDS, CascadeSettings
from cytomorph.landmarks.cascade.specimens import TrainingSpecimens
from cytomorph.landmarks.cascade.tracing import Tracer
from cytomorph.landmarks.confidence import LOST, Calibration, LossRisk
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.curves import slid_to
from cytomorph.shapes.model import ShapeModel
from cytomorph.shapes.pose import as_complex

# New images leave their radius a little more often than the held-out ones that it was fitted to.
HELD_OUT_COVERAGE = 0.92
_MAX_IMAGES = 400
# A wrong pose takes longer to settle than a right one, and only its median strength is wanted.
_MAX_IMAGES_FOR_STRENGTHS, _MAX_WRONG_POSES = 48, 15
_MIN_STRENGTH_GAP = 0.2
# Where all trees saw the only specimen: the share of its votes' strength that a new one reaches, and how that varies.
_UNSEEN_STRENGTH, _UNSEEN_NOISE = 0.6, 0.1
# A true error is about this many times the distance between two self-taught models' points.
_ERROR_PER_DISAGREEMENT = 5.0
# A label weighs more on the pseudo-labelled images that resemble its own, and those decide its held-out point.
_SELF_TRAINING_GAIN = 1.3
# In radii: the median error that is assumed where nothing can be measured.
_UNMEASURED_ERROR = 0.03
# In radii: what covers the unseen slips in a few labels, and how many labels halve that.
_LABEL_RADIUS, _LABEL_RADIUS_HALVED_AT = 0.03, 8
# A landmark is absent when the logarithm of its votes' strength falls short by this much, or more where they vary.
_LEAST_SHORTFALL, _UNMEASURED_SHORTFALL, _SHORTFALL_REACH = 0.7, 1.6, 2.1
# How far a landmark's own shortfalls set its limit, against those of all, and on how many images they count half that.
_MOST_OWN_SHARE, _POOLED_IMAGES = 0.7, 12
# Fewer images than this do not show how far the votes for an intact landmark can fall.
_ENOUGH_IMAGES = 25


class Limits(BaseModel):
    """The thresholds that training sets for predictions. The defaults are those of the first release's models.

    Attributes
    ----------
    shortfall
        A landmark whose votes fall short by more is absent. There is one limit for all, or one for each.
    least_radius
        The smallest error bound that a point is given, in specimen radii.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    shortfall: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    least_radius: float = Field(default=0.0, ge=0)


class Calibrated(NamedTuple):
    """The fitted parts of a cascade, and its out-of-bag predictions.

    `points` has a row of those, as complex numbers, for each image; NaN where none can be tested.
    `unlabelled` is the held-out evidence on the unlabelled images.
    """

    placer: Placer
    blend: Blend
    calibration: Calibration
    risk: LossRisk
    limits: Limits
    points: Array
    unlabelled: dict[int, Evidence]


def fit_placer(
    specimens: TrainingSpecimens, voters: Voters, n_jobs: int | None, n_views: int = _MAX_IMAGES_FOR_STRENGTHS
) -> Placer:
    """Add to the voters a shape model, the usual framing and the usual strength of a match on `n_views` images."""
    mean, poses, aligned = specimens.alignment
    views = _spread(np.arange(specimens.n_originals), _MAX_IMAGES)
    sizes = [specimens.images.size(int(index)) for index in specimens.image_indices[views]]
    symmetric = len(poses) > specimens.n_originals
    if symmetric:
        # A symmetric structure that seems mirrored has its left and right labels swapped, and its twin does not.
        views = np.where(specimens.mirrored[views], views + specimens.n_originals, views)
    framing = Framing.fit([poses[view] for view in views], sizes, symmetric=symmetric)
    return _with_strengths(Placer(*voters, ShapeModel.fit(mean, aligned), framing), specimens, n_views, n_jobs)


def calibrate(
    specimens: TrainingSpecimens,
    placer: Placer,
    tracer: Tracer | None,
    settings: CascadeSettings,
    pseudo_labels: FloatArray,
    folds: IntArray,
    pool: IntArray,
    n_jobs: int | None,
    progress: Callable[[float], None],
) -> Calibrated:
    """Predict the training images out of bag, and fit the blend, the confidence and the limits to the errors.

    `pseudo_labels` and `folds` have a row for each image, and `pool` lists the unlabelled ones.
    """
    views = _spread(np.flatnonzero(~specimens.pseudo_labelled[: specimens.n_originals]), _MAX_IMAGES)
    indices = np.concatenate([specimens.image_indices[views], pool])
    parts = _out_of_bag(placer, specimens)

    def examine(index: int) -> Evidence:
        part, pyramid = parts[folds[index]], specimens.images.pyramid(index)
        return gather_evidence(part, pyramid, part.place(pyramid))

    evidence = []
    for seen in map_in_threads(examine, indices.tolist(), n_jobs):
        evidence.append(seen)
        progress(len(evidence) / len(indices))

    truth = np.full((len(indices), specimens.shapes.shape[1]), np.nan, complex)
    truth[: len(views)] = np.where(_can_be_tested(specimens)[views], specimens.shapes[views], np.nan)
    shapes = [parts[fold].shape for fold in folds[indices]]
    blends = _fit_blends(evidence, truth, folds[indices], shapes, settings, n_jobs)
    blended = [
        blends[fold].apply(seen, shape) for seen, fold, shape in zip(evidence, folds[indices], shapes, strict=True)
    ]
    points = np.array([seen.pose.apply(result.points) for seen, result in zip(evidence, blended, strict=True)])
    others = as_complex(pseudo_labels[indices])
    if tracer:

        def trace(row: int) -> Array:
            pyramid = specimens.images.pyramid(int(indices[row]))
            return tracer.out_of_bag(int(folds[indices[row]])).trace(pyramid, evidence[row].pose, points[row])

        points = np.array(list(map_in_threads(trace, range(len(points)), n_jobs)))
        truth, others = slid_to(truth, points, tracer.curves), slid_to(others, points, tracer.curves)
    misses = (points - truth) / (1 - _leverages(specimens))
    radii, cues = np.array([[abs(seen.pose.factor)] for seen in evidence]), np.array([one.cues for one in blended])
    errors = _with_stand_ins(np.abs(misses) / radii, np.abs(points - others) / radii)
    slopes = usual_cue_slopes(settings.n_opinions)
    if np.isnan(errors).all():
        calibration, risk = Calibration.assumed(cues, _UNMEASURED_ERROR, slopes), LossRisk.assumed()
    else:
        tested = ~np.isnan(errors).all(axis=1)
        calibration = Calibration.fit(cues, errors, slopes)
        risk = LossRisk.fit(calibration.radius(cues[tested], HELD_OUT_COVERAGE), errors[tested])
    held_out = np.full(pseudo_labels.shape[:2], complex(np.nan, np.nan))
    held_out[indices] = np.where(np.isnan(misses), held_out[indices], truth + misses)
    unlabelled = dict(zip(pool.tolist(), evidence[len(views) :], strict=True))
    limits = Limits(
        shortfall=_shortfall_limits(blends[FOLDS], list(compress(evidence, folds[indices] < FOLDS))),
        least_radius=_least_radius(specimens, calibration.radius(cues, HELD_OUT_COVERAGE)),
    )
    return Calibrated(placer, blends[FOLDS], calibration, risk, limits, held_out, unlabelled)


def _shortfall_limits(blend: Blend, evidence: Sequence[Evidence]) -> float | tuple[float, ...]:
    """Give the shortfall of votes that each landmark hardly ever has on the out-of-bag images that hold a specimen."""
    shortfalls = [blend.shortfalls(seen) for seen in evidence if seen.match >= LEAST_MATCH]
    if not shortfalls:
        return _UNMEASURED_SHORTFALL

    def limit(axis: int | None) -> FloatArray:
        # Many of these images may lack a landmark, so the limit comes from the bulk of the values and not their tail.
        middle, high = np.quantile(shortfalls, [0.5, 0.9], axis=axis)
        return middle + _SHORTFALL_REACH * (high - middle)

    own_share = _MOST_OWN_SHARE * len(shortfalls) / (len(shortfalls) + _POOLED_IMAGES)
    least = np.interp(len(shortfalls), (0, _ENOUGH_IMAGES), (_UNMEASURED_SHORTFALL, _LEAST_SHORTFALL))
    return tuple(np.maximum(own_share * limit(0) + (1 - own_share) * limit(None), least).tolist())


def _out_of_bag(placer: Placer, specimens: TrainingSpecimens) -> list[Placer]:
    """Give the part of a placer that never saw each fold, and last the whole, for the images that no tree left out."""
    mean, _, aligned = specimens.alignment
    return [
        *(placer.out_of_bag(fold, ShapeModel.fit(mean, aligned[specimens.folds != fold])) for fold in range(FOLDS)),
        placer,
    ]


def _can_be_tested(specimens: TrainingSpecimens) -> BoolArray:
    """Tell for each view's landmarks whether a person also marked them in another fold."""
    marked = ~np.isnan(specimens.shapes) & ~specimens.pseudo_labelled[:, None]
    elsewhere = np.array([marked[specimens.folds != fold].any(axis=0) for fold in range(FOLDS + 1)])
    return elsewhere[specimens.folds]


def _leverages(specimens: TrainingSpecimens) -> FloatArray:
    """Give the share of a held-out point that comes from its own label, by way of the pseudo-labelled images."""
    counts = np.count_nonzero(~np.isnan(specimens.shapes[~specimens.pseudo_labelled]), axis=0)
    return _SELF_TRAINING_GAIN * specimens.pseudo_labelled_share / counts.clip(2, None)


def _with_stand_ins(errors: FloatArray, disagreements: FloatArray) -> FloatArray:
    """Let the disagreement of two models on the unlabelled images stand in for their errors."""
    if np.isnan(disagreements).all():
        return errors
    n_tested, ratio = np.count_nonzero(~np.isnan(errors).all(axis=1)), _ERROR_PER_DISAGREEMENT
    if n_tested:
        measured = np.nanmedian(errors) / (np.nanmedian(disagreements) + 1e-9)
        ratio *= (measured / ratio) ** (n_tested / (n_tested + 1))
    # About half of an error comes from the labels, and has nothing to do with how sure the models are of that point.
    known = ~np.isnan(disagreements)
    mixed = np.hypot(disagreements[known], np.random.default_rng(0).permutation(disagreements[known]))
    stand_ins = errors.copy()
    stand_ins[known] = ratio * mixed * np.median(disagreements[known]) / (np.median(mixed) + 1e-9)
    return stand_ins


def _least_radius(specimens: TrainingSpecimens, radii: FloatArray) -> float:
    """Give the smallest error radius that the model may claim.

    A model is surer of the images that it labelled itself, but no more right. `radii` are held-out ones.
    """
    if not specimens.pseudo_labelled.any():
        return 0.0
    return max(float(np.median(radii)), _LABEL_RADIUS / (1 + specimens.n_labelled / _LABEL_RADIUS_HALVED_AT))


def _spread(views: IntArray, most: int) -> IntArray:
    return views[np.linspace(0, len(views) - 1, min(most, len(views))).round().astype(int)]


def _with_strengths(placer: Placer, specimens: TrainingSpecimens, n_views: int, n_jobs: int | None) -> Placer:
    """Measure how strong votes are from a specimen's true pose, and from that pose turned well away."""
    parts = _out_of_bag(placer, specimens)

    def strength(turned: tuple[int, int]) -> float:
        view, quarters = turned
        part, pyramid = parts[specimens.folds[view]], specimens.images.pyramid(int(specimens.image_indices[view]))
        pose = specimens.alignment.poses[view]
        return part.settle(pyramid, [pose._replace(factor=pose.factor * 1j**quarters)])[0].strength

    left_out = np.flatnonzero(specimens.folds[: specimens.n_originals] < FOLDS)
    views = _spread(left_out, n_views).tolist() or [0]
    turned = [(view, 1 + turn % 3) for turn, view in enumerate(_spread(np.array(views), _MAX_WRONG_POSES).tolist())]
    measured = np.array(list(map_in_threads(strength, [*turned, *((view, 0) for view in views)], n_jobs)))
    wrongs, rights = np.split(measured, [len(turned)])
    wrong, right = float(np.median(wrongs)), float(np.median(rights))
    if not len(left_out):
        right = wrong + _UNSEEN_STRENGTH * (right - wrong)
    gap = max(right - wrong, _MIN_STRENGTH_GAP)
    noise = 1.48 * float(np.median(np.abs(rights - right))) / gap if len(left_out) > 2 else _UNSEEN_NOISE
    return replace(placer, wrong_strength=right - gap, right_strength=right, match_noise=noise)


def _fit_blends(
    evidence: list[Evidence],
    truth: Array,
    folds: IntArray,
    shapes: list[ShapeModel],
    settings: CascadeSettings,
    n_jobs: int | None,
) -> list[Blend]:
    """Learn a blend without each fold, and last one from all. Lost specimens say nothing of the stages."""
    usual, tested = Blend.without_labels(evidence, settings), np.flatnonzero(~np.isnan(truth).all(axis=1))
    if not len(tested):
        return [usual] * (FOLDS + 1)
    misses = [np.nanmedian(np.abs(evidence[row].points[1] - evidence[row].pose.inverse(truth[row]))) for row in tested]
    in_place = tested[misses <= np.maximum(LOST, np.quantile(misses, 0.25))]
    blend = usual.fitted([evidence[row] for row in in_place], truth[in_place], [shapes[row] for row in in_place])

    def without(fold: int) -> Blend:
        others = in_place[folds[in_place] != fold]
        weights = (
            usual.fitted_weights([evidence[row] for row in others], truth[others]) if len(others) else usual.weights
        )
        return replace(blend, weights=weights)

    return [*map_in_threads(without, range(FOLDS), n_jobs), blend]
