"""Self-training: quick models give the unlabelled images pseudo-labels, which show the real one how specimens vary."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.landmarks.cascade.blending import Blend, Evidence, gather_evidence
from cytomorph.landmarks.cascade.calibrating import fit_placer
from cytomorph.landmarks.cascade.growing import grow_voters
from cytomorph.landmarks.cascade.settings import SELF_TRAINING
from cytomorph.landmarks.cascade.specimens import TrainingSpecimens
from cytomorph.landmarks.confidence import LOST
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.pose import as_complex, as_pairs
from cytomorph.shapes.several import radius_of

# Each round reaches specimens that are less like the labelled ones. The more of those there are, the fewer it takes.
# Beyond five, points start to drift along with whatever pattern is boldest.
_MOST_ROUNDS, _ROUNDS_FOR_ONE = 5, 6
# One labelled image cannot hold back that drift, so its earlier rounds keep this much of a say.
_EARLIER_WEIGHT = 0.4
# The share of its pseudo-labels that a round passes on.
_FIRST_SHARE, _MIDDLE_SHARE, _LAST_SHARE = 0.5, 0.7, 0.8
# An image that matches worse than this, or this much worse than the round's best quarter, may hold no specimen.
_LEAST_MATCH, _LEAST_RELATIVE_MATCH = 0.3, 0.5
# In the shape model, which steadies a quick model's votes.
_TRUST = 0.3
# A quick model only ranks matches, so a rough scale for them will do.
_VIEWS_FOR_STRENGTHS = 8

Gather = Callable[[FloatArray], TrainingSpecimens]


def self_train(
    gather: Gather,
    shape: tuple[int, ...],
    pool: IntArray,
    n_labelled: int,
    seed: int,
    n_jobs: int | None,
    progress: Callable[[float], None],
) -> tuple[FloatArray, BoolArray]:
    """Give pseudo-labels to the images at `pool`, and say which images' are good enough to learn from.

    `gather` gives the specimens of people's points together with some pseudo-labels, which have their `shape`. A
    model would only repeat the points that it learned, so each round labels the images that it did not learn from.
    """
    pseudo_labels, taught, kept = np.full(shape, np.nan), np.zeros(shape[0], bool), np.zeros(shape[0], bool)
    averaged = pseudo_labels.copy()
    n_rounds = min(_MOST_ROUNDS, ceil(_ROUNDS_FOR_ONE / n_labelled**0.5 - 0.25))
    shares = [*[_FIRST_SHARE, *[_MIDDLE_SHARE] * n_rounds][: n_rounds - 1], _LAST_SHARE]
    for number, share in enumerate(shares):
        taught, asked = kept, pool[~kept[pool]]
        if not len(asked):
            break
        specimens = gather(np.where(taught[:, None, None], pseudo_labels, np.nan))
        pseudo_labels[asked], matches = _guess(specimens, asked, seed + number, n_jobs)
        averaged[asked] = [_averaged(*pair) for pair in zip(averaged[asked], pseudo_labels[asked], strict=True)]
        best = np.argsort(-matches, kind="stable")[: ceil(share * len(asked))]
        least = max(_LEAST_RELATIVE_MATCH * float(np.quantile(matches, 0.75)), _LEAST_MATCH)
        kept = np.isin(np.arange(len(kept)), asked[best[matches[best] >= least]])
        progress((number + 1) / n_rounds)
    return averaged if n_labelled == 1 else pseudo_labels, taught | kept


def _averaged(earlier: FloatArray, latest: FloatArray) -> FloatArray:
    """Mix an image's pseudo-labels with those of earlier rounds, unless they were of another place."""
    distances = np.linalg.norm(latest - earlier, axis=1)
    if np.isnan(distances).all() or np.nanmedian(distances) > LOST * radius_of(as_complex(latest)):
        return latest
    return latest + _EARLIER_WEIGHT * np.nan_to_num(earlier - latest)


def _guess(
    specimens: TrainingSpecimens, asked: IntArray, seed: int, n_jobs: int | None
) -> tuple[FloatArray, FloatArray]:
    placer = fit_placer(
        specimens, grow_voters(specimens, SELF_TRAINING, seed, n_jobs, lambda _: None), n_jobs, _VIEWS_FOR_STRENGTHS
    )

    def examine(index: int) -> Evidence:
        pyramid = specimens.images.pyramid(index)
        return gather_evidence(placer, pyramid, placer.place(pyramid))

    evidence = list(map_in_threads(examine, asked.tolist(), n_jobs))
    blend = replace(Blend.without_labels(evidence, SELF_TRAINING), trust=_TRUST)
    points = np.array([seen.pose.apply(blend.apply(seen, placer.shape).points) for seen in evidence])
    inside = np.array([specimens.images.contains(index, row) for index, row in zip(asked, points, strict=True)])
    return np.where(inside[..., None], as_pairs(points), np.nan), np.array([seen.match for seen in evidence])
