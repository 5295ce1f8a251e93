"""Let quick models label the unlabelled images, so that the real one learns how specimens vary."""

from collections.abc import Callable
from math import ceil

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.landmarks.cascade.blending import Blend
from cytomorph.landmarks.cascade.calibrating import fit_placer
from cytomorph.landmarks.cascade.growing import grow_voters
from cytomorph.landmarks.cascade.refining import Evidence, gather_evidence
from cytomorph.landmarks.cascade.settings import SELF_LABELLING
from cytomorph.landmarks.cascade.specimens import Specimens
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.pose import as_pairs

# The share of its guesses that each round passes on.
_KEPT_SHARES = (0.35, 0.6, 0.7)
# An image that matches worse than this, or this much worse than the round's best quarter, may hold no specimen.
_LEAST_MATCH, _LEAST_RELATIVE_MATCH = 0.3, 0.5

Gather = Callable[[FloatArray], Specimens]


def self_label(
    gather: Gather,
    shape: tuple[int, ...],
    pool: IntArray,
    seed: int,
    n_jobs: int | None,
    progress: Callable[[float], None],
) -> tuple[FloatArray, BoolArray]:
    """Guess the points of the images at `pool`. Give all guesses, and which images' are good enough to learn from.

    `gather` gives the specimens of people's points together with some guesses, which have their `shape`. A model
    would only repeat the points that it learned, so each round labels the images that it did not learn from.
    """
    guesses, taught, kept = np.full(shape, np.nan), np.zeros(shape[0], bool), np.zeros(shape[0], bool)
    for number, share in enumerate(_KEPT_SHARES):
        taught, asked = kept, pool[~kept[pool]]
        if not len(asked):
            break
        specimens = gather(np.where(taught[:, None, None], guesses, np.nan))
        guesses[asked], matches = _guess(specimens, asked, seed + number, n_jobs)
        best = np.argsort(-matches, kind="stable")[: ceil(share * len(asked))]
        least = max(_LEAST_RELATIVE_MATCH * float(np.quantile(matches, 0.75)), _LEAST_MATCH)
        kept = np.isin(np.arange(len(kept)), asked[best[matches[best] >= least]])
        progress((number + 1) / len(_KEPT_SHARES))
    return guesses, taught | kept


def _guess(specimens: Specimens, asked: IntArray, seed: int, n_jobs: int | None) -> tuple[FloatArray, FloatArray]:
    placer = fit_placer(specimens, grow_voters(specimens, SELF_LABELLING, seed, n_jobs, lambda _: None), n_jobs)

    def examine(index: int) -> Evidence:
        pyramid = specimens.images.pyramid(index)
        return gather_evidence(placer, pyramid, placer.place(pyramid))

    evidence = list(map_in_threads(examine, asked.tolist(), n_jobs))
    blend = Blend.without_labels(evidence, SELF_LABELLING)
    points = np.array([seen.pose.apply(blend.apply(seen, placer.shape).points) for seen in evidence])
    inside = np.array([specimens.images.contains(index, row) for index, row in zip(asked, points, strict=True)])
    return np.where(inside[..., None], as_pairs(points), np.nan), np.array([seen.match for seen in evidence])
