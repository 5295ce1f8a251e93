"""Plan jittered training patches, and cut them in one pass over the images."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import Array, BoolArray, ByteArray, IntArray
from cytomorph.landmarks.cascade import patch
from cytomorph.landmarks.cascade.settings import VoterSettings
from cytomorph.landmarks.cascade.specimens import Specimens
from cytomorph.landmarks.cascade.warping import cut_warped, draw_warps, warp_at
from cytomorph.landmarks.pyramid import without_colour
from cytomorph.parallel import map_in_threads

# Patches held at once. Beyond it the images are read again, so memory grows with neither images nor landmarks.
_BATCH_BYTES = 320e6
# A colour model sees this share of its patches in grey, so that it also reads grey images.
_GREY_SHARE = 0.2
# Warps stand in for the specimens that nobody has labelled, so they fade with the number of labelled images.
_MOST_STRAIN, _STRAIN_HALVED_AT = 0.07, 30


class PatchPlan(NamedTuple):
    """The patches that one forest or template learns from. Every field has one entry per patch."""

    views: IntArray
    image_indices: IntArray
    folds: IntArray
    centres: Array
    x_steps: Array
    y_steps: Array
    in_grey: Array
    warps: Array

    @classmethod
    def around(
        cls, specimens: Specimens, views: IntArray, centres: Array, pixels: Array, rng: np.random.Generator
    ) -> Self:
        """Plan a patch on each of these views. `pixels` are the steps along its rows, in the mean shape's radii."""
        x_steps = specimens.factors[views] * pixels
        y_steps = x_steps * np.where(specimens.mirrored[views], -1j, 1j)
        images, in_grey = specimens.image_indices[views], np.zeros(len(views), bool)
        warps = draw_warps(len(views), _strain(specimens.n_labelled), rng)
        return cls(views, images, specimens.folds[views], centres, x_steps, y_steps, in_grey, warps)


def _strain(n_labelled: int) -> float:
    return _MOST_STRAIN * _STRAIN_HALVED_AT / (_STRAIN_HALVED_AT + n_labelled)


def draw_views(specimens: Specimens, usable: BoolArray, count: int, rng: np.random.Generator) -> IntArray:
    """Use each of people's views about equally often, and so too each self-labelled one."""
    labelled, guessed = np.flatnonzero(usable & ~specimens.guessed), np.flatnonzero(usable & specimens.guessed)
    n_guessed = round(count * specimens.guessed_share) if len(guessed) else 0
    drawn = np.resize(rng.permutation(labelled), count - n_guessed), np.resize(rng.permutation(guessed), n_guessed)
    return np.sort(np.concatenate(drawn))


def plan_patches(
    specimens: Specimens, places: Array, settings: VoterSettings, rng: np.random.Generator, rows: Array | None = None
) -> tuple[PatchPlan, Array]:
    """Plan patches on the views whose entry in `places` is not NaN, and give that place in each, from its centre.

    `rows` holds each view's direction for the patches' rows, if that is not the mean shape's x axis.
    """
    count = settings.patches
    views = draw_views(specimens, ~np.isnan(places), count, rng)
    jitter = np.exp(rng.normal(0, settings.jitter, count) + 1j * rng.normal(0, settings.jitter, count))
    if rows is not None:
        jitter *= np.exp(1j * np.angle(rows[views] / specimens.factors[views]))
    plan = PatchPlan.around(specimens, views, places[views], jitter / settings.resolution, rng)
    # Were the landmark always at the centre, trees could learn its place from the patch's edge.
    right, down = rng.uniform(-patch.SHIFT, patch.SHIFT, (2, count))
    source = right + 1j * down + warp_at(right + 1j * down, plan.warps)
    centres = plan.centres - source.real * plan.x_steps - source.imag * plan.y_steps
    in_grey = specimens.colour & (rng.random(count) < _GREY_SHARE)
    return plan._replace(centres=centres, in_grey=in_grey), right + 1j * down


def batches(specimens: Specimens, plans: Sequence[PatchPlan]) -> Iterator[list[int]]:
    """Split the plans into equal runs whose patches fit in memory together."""
    n_bytes = sum(len(plan.centres) for plan in plans) * patch.SIDE**2 * (3 if specimens.colour else 1)
    for batch in np.array_split(np.arange(len(plans)), min(int(np.ceil(n_bytes / _BATCH_BYTES)), len(plans))):
        yield batch.tolist()


def cut_patches(specimens: Specimens, plans: Sequence[PatchPlan], n_jobs: int | None) -> list[ByteArray]:
    merged = PatchPlan(*map(np.concatenate, zip(*plans, strict=True)))
    patches = np.empty((len(merged.centres), *patch.SHAPE, 3 if specimens.colour else 1), np.uint8)

    def cut_from(image_index: int) -> None:
        rows = np.flatnonzero(merged.image_indices == image_index)
        pyramid = specimens.images.pyramid(image_index)
        patches[rows] = cut_warped(
            pyramid, merged.centres[rows], merged.x_steps[rows], merged.y_steps[rows], merged.warps[rows]
        )
        for row in rows[merged.in_grey[rows]]:
            patches[row] = without_colour(patches[row])

    list(map_in_threads(cut_from, np.unique(merged.image_indices).tolist(), n_jobs))
    return np.split(patches, np.cumsum([len(plan.centres) for plan in plans])[:-1])
