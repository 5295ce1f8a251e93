"""Plan jittered training patches, and cut them in one pass over the images."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import Array, ByteArray, IntArray
from cytomorph.landmarks.cascade import patch
from cytomorph.landmarks.cascade.settings import VoterSettings
from cytomorph.landmarks.cascade.specimens import Specimens
from cytomorph.landmarks.pyramid import without_colour
from cytomorph.parallel import map_in_threads

# Patches held at once. Beyond it the images are read again, so memory grows with neither images nor landmarks.
_BATCH_BYTES = 320e6
# A colour model sees this share of its patches in grey, so that it also reads grey images.
_GREY_SHARE = 0.2


class PatchPlan(NamedTuple):
    """The patches that one forest or template learns from. Every field has one entry per patch."""

    image_indices: IntArray
    folds: IntArray
    centres: Array
    x_steps: Array
    y_steps: Array
    in_grey: Array

    @classmethod
    def around(cls, specimens: Specimens, views: IntArray, centres: Array, pixels: Array) -> Self:
        """Plan a patch on each of these views. `pixels` are the steps along its rows, in the mean shape's radii."""
        x_steps = specimens.factors[views] * pixels
        y_steps = x_steps * np.where(specimens.mirrored[views], -1j, 1j)
        in_grey = np.zeros(len(views), bool)
        return cls(specimens.image_indices[views], specimens.folds[views], centres, x_steps, y_steps, in_grey)


def draw_views(views: IntArray, count: int, rng: np.random.Generator) -> IntArray:
    """Use each view about equally often."""
    return np.sort(np.resize(rng.permutation(views), count))


def plan_patches(
    specimens: Specimens, places: Array, settings: VoterSettings, rng: np.random.Generator
) -> tuple[PatchPlan, Array]:
    """Plan patches on the views whose entry in `places` is not NaN, and give that place in each, from its centre."""
    count = settings.patches
    views = draw_views(np.flatnonzero(~np.isnan(places)), count, rng)
    jitter = np.exp(rng.normal(0, settings.jitter, count) + 1j * rng.normal(0, settings.jitter, count))
    plan = PatchPlan.around(specimens, views, places[views], jitter / settings.resolution)
    # Were the landmark always at the centre, trees could learn its place from the patch's edge.
    right, down = rng.uniform(-patch.SHIFT, patch.SHIFT, (2, count))
    centres = plan.centres - right * plan.x_steps - down * plan.y_steps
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
        pyramid = specimens.pyramid(image_index)
        patches[rows] = pyramid.cut(merged.centres[rows], merged.x_steps[rows], merged.y_steps[rows], patch.SHAPE)
        for row in rows[merged.in_grey[rows]]:
            patches[row] = without_colour(patches[row])

    list(map_in_threads(cut_from, np.unique(merged.image_indices).tolist(), n_jobs))
    return np.split(patches, np.cumsum([len(plan.centres) for plan in plans])[:-1])
