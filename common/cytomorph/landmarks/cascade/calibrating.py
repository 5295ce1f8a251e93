"""Run the cascade on its own training images, each with the trees that never saw it, and learn from the errors."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, IntArray
from cytomorph.landmarks.cascade.blending import Blend, usual_cue_slopes
from cytomorph.landmarks.cascade.framing import Framing
from cytomorph.landmarks.cascade.growing import Voters
from cytomorph.landmarks.cascade.placing import Placer
from cytomorph.landmarks.cascade.refining import Evidence, gather_evidence
from cytomorph.landmarks.cascade.settings import FOLDS
from cytomorph.landmarks.cascade.specimens import Specimens
from cytomorph.landmarks.confidence import Calibration
from cytomorph.landmarks.flagging import LOST, LossRisk
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.model import ShapeModel
from cytomorph.shapes.pose import Pose

# New images leave their radius a little more often than the held-out ones that it was fitted to.
HELD_OUT_COVERAGE = 0.92
_MAX_IMAGES = 400
_MAX_IMAGES_FOR_STRENGTHS = 48
_MIN_STRENGTH_GAP = 0.2


class Calibrated(NamedTuple):
    """`points` are the held-out predictions, as complex numbers, on the images at `image_indices`."""

    placer: Placer
    blend: Blend
    calibration: Calibration
    risk: LossRisk
    image_indices: IntArray
    points: Array


def calibrate(
    specimens: Specimens, voters: Voters, n_jobs: int | None, progress: Callable[[float], None]
) -> Calibrated:
    mean, poses, aligned = specimens.alignment
    views = _spread_views(specimens, _MAX_IMAGES)
    sizes = [specimens.size(int(index)) for index in specimens.image_indices[views]]
    symmetric = len(poses) > specimens.n_originals
    framing = Framing.fit([poses[view] for view in views], sizes, symmetric=symmetric)
    fold_shapes = [ShapeModel.fit(mean, aligned[specimens.folds != fold]) for fold in range(FOLDS)]
    placer = _with_strengths(Placer(*voters, ShapeModel.fit(mean, aligned), framing), fold_shapes, specimens, n_jobs)
    held_out = _held_out(placer, fold_shapes, specimens)

    def examine(view: int) -> Evidence:
        blind, pyramid = held_out(view)
        return gather_evidence(blind, pyramid, blind.place(pyramid))

    evidence = []
    for seen in map_in_threads(examine, views.tolist(), n_jobs):
        evidence.append(seen)
        progress(len(evidence) / len(views))

    truth, folds = specimens.shapes[views], specimens.folds[views]
    blend, *fold_blends = _fit_blends(evidence, truth, folds, fold_shapes, n_jobs)
    blended = [fold_blends[fold].apply(seen, fold_shapes[fold]) for seen, fold in zip(evidence, folds, strict=True)]
    points = np.array([seen.pose.apply(result.points) for seen, result in zip(evidence, blended, strict=True)])
    errors = np.abs(points - truth) / np.array([[abs(seen.pose.factor)] for seen in evidence])
    cues = np.array([result.cues for result in blended])
    calibration = Calibration.fit(cues, errors, usual_cue_slopes(len(blend.weights)))
    risk = LossRisk.fit(calibration.radius(cues, HELD_OUT_COVERAGE), errors)
    return Calibrated(placer, blend, calibration, risk, specimens.image_indices[views], points)


def _held_out(
    placer: Placer, fold_shapes: list[ShapeModel], specimens: Specimens
) -> Callable[[int], tuple[Placer, Pyramid]]:
    """Give, for any view, the part of a placer that never saw it, and its image."""
    parts = [placer.held_out(fold, shape) for fold, shape in enumerate(fold_shapes)]
    return lambda view: (parts[specimens.folds[view]], specimens.pyramid(int(specimens.image_indices[view])))


def _spread_views(specimens: Specimens, most: int) -> IntArray:
    return np.linspace(0, specimens.n_originals - 1, min(most, specimens.n_originals)).round().astype(int)


def _with_strengths(placer: Placer, fold_shapes: list[ShapeModel], specimens: Specimens, n_jobs: int | None) -> Placer:
    """Measure how strong votes are from a specimen's true pose, and from that pose turned well away."""
    held_out = _held_out(placer, fold_shapes, specimens)

    def strengths(view: int) -> list[float]:
        blind, pyramid = held_out(view)
        right = specimens.alignment.poses[view]
        wrong = Pose(right.factor * 1j ** (1 + view % 3), right.centre, right.mirrored)
        return [blind.settle(pyramid, [pose])[0].strength for pose in (wrong, right)]

    views = _spread_views(specimens, _MAX_IMAGES_FOR_STRENGTHS).tolist()
    measured = np.array(list(map_in_threads(strengths, views, n_jobs)))
    wrong, right = np.median(measured, axis=0).tolist()
    gap = max(right - wrong, _MIN_STRENGTH_GAP)
    noise = 1.48 * float(np.median(np.abs(measured[:, 1] - right))) / gap
    return replace(placer, wrong_strength=right - gap, right_strength=right, match_noise=noise)


def _fit_blends(
    evidence: list[Evidence], truth: Array, folds: IntArray, fold_shapes: list[ShapeModel], n_jobs: int | None
) -> list[Blend]:
    """Learn the blend, and one without each fold, from the specimens in place; lost ones say nothing of the stages."""
    misses = [
        np.nanmedian(np.abs(seen.points[1] - seen.pose.undo(shape)))
        for seen, shape in zip(evidence, truth, strict=True)
    ]
    in_place = np.flatnonzero(misses <= np.maximum(LOST, np.quantile(misses, 0.25)))
    shapes = [fold_shapes[fold] for fold in folds[in_place]]
    blend = Blend.fit([evidence[index] for index in in_place], truth[in_place], shapes)

    def without(fold: int) -> Blend:
        others = in_place[folds[in_place] != fold]
        return blend.reweighted([evidence[index] for index in others], truth[others]) if len(others) else blend

    return [blend, *map_in_threads(without, range(FOLDS), n_jobs)]
