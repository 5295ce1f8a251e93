"""Augment the training set: plan turned, scaled and warped patches, and cut them in one pass over the images."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple, Self

import cv2
import numpy as np

from cytomorph.arrays import Array, BoolArray, ByteArray, FloatArray, IntArray
from cytomorph.landmarks.cascade import patch
from cytomorph.landmarks.cascade.settings import VoterSettings
from cytomorph.landmarks.cascade.specimens import TrainingSpecimens
from cytomorph.landmarks.pyramid import Pyramid, level_for, without_colour
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.pose import as_pairs

# Patches held at once. Beyond it the images are read again, so memory grows with neither images nor landmarks.
_BATCH_BYTES = 320e6
# A colour model sees this share of its patches in grey, so that it also reads grey images.
_GREY_SHARE = 0.2
# Warps stand in for the specimens that nobody has labelled, so they fade with the number of labelled images.
_MOST_STRAIN, _STRAIN_HALVED_AT = 0.07, 30
# In patch pixels, so that every stage sees the same strain.
_KNOTS = (np.linspace(-36, 36, 4) + 1j * np.linspace(-36, 36, 4)[:, None]).ravel()
_BUMP_WIDTH, _BUMP_HEIGHT = 16.0, 20.0
# So many patches' maps still fit in the processor's cache.
_WARPS_AT_ONCE = 8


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
        cls, specimens: TrainingSpecimens, views: IntArray, centres: Array, pixels: Array, rng: np.random.Generator
    ) -> Self:
        """Plan a patch on each of these views. `pixels` are the steps along its rows, in the mean shape's radii."""
        x_steps = specimens.factors[views] * pixels
        y_steps = x_steps * np.where(specimens.mirrored[views], -1j, 1j)
        images, in_grey = specimens.image_indices[views], np.zeros(len(views), bool)
        warps = draw_warps(len(views), _strain(specimens.n_labelled), rng)
        return cls(views, images, specimens.folds[views], centres, x_steps, y_steps, in_grey, warps)


def _strain(n_labelled: int) -> float:
    return _MOST_STRAIN * _STRAIN_HALVED_AT / (_STRAIN_HALVED_AT + n_labelled)


def draw_views(specimens: TrainingSpecimens, usable: BoolArray, count: int, rng: np.random.Generator) -> IntArray:
    """Use each of people's views about equally often, and so too each pseudo-labelled one."""
    labelled, pseudo_labelled = (
        np.flatnonzero(usable & ~specimens.pseudo_labelled),
        np.flatnonzero(usable & specimens.pseudo_labelled),
    )
    n_pseudo = round(count * specimens.pseudo_labelled_share) if len(pseudo_labelled) else 0
    drawn = (
        np.resize(rng.permutation(labelled), count - n_pseudo),
        np.resize(rng.permutation(pseudo_labelled), n_pseudo),
    )
    return np.sort(np.concatenate(drawn))


def plan_patches(
    specimens: TrainingSpecimens,
    places: Array,
    settings: VoterSettings,
    rng: np.random.Generator,
    rows: Array | None = None,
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


def batches(specimens: TrainingSpecimens, plans: Sequence[PatchPlan]) -> Iterator[list[int]]:
    """Split the plans into equal runs whose patches fit in memory together."""
    n_bytes = sum(len(plan.centres) for plan in plans) * patch.SIDE**2 * (3 if specimens.colour else 1)
    for batch in np.array_split(np.arange(len(plans)), min(int(np.ceil(n_bytes / _BATCH_BYTES)), len(plans))):
        yield batch.tolist()


def cut_patches(specimens: TrainingSpecimens, plans: Sequence[PatchPlan], n_jobs: int | None) -> list[ByteArray]:
    """Cut the patches of each plan, reading each image once."""
    merged = PatchPlan(*map(np.concatenate, zip(*plans, strict=True)))
    patches = np.empty((len(merged.centres), *patch.SHAPE, 3 if specimens.colour else 1), np.uint8)

    def cut_from(image_index: int) -> None:
        rows = np.flatnonzero(merged.image_indices == image_index)
        rows = rows[np.argsort(np.abs(merged.x_steps[rows]), kind="stable")]
        pyramid = specimens.images.pyramid(image_index)
        patches[rows] = cut_warped(
            pyramid, merged.centres[rows], merged.x_steps[rows], merged.y_steps[rows], merged.warps[rows]
        )
        for row in rows[merged.in_grey[rows]]:
            patches[row] = without_colour(patches[row])

    list(map_in_threads(cut_from, np.unique(merged.image_indices).tolist(), n_jobs))
    return np.split(patches, np.cumsum([len(plan.centres) for plan in plans])[:-1])


def draw_warps(count: int, strain: float, rng: np.random.Generator) -> Array:
    """Give the complex weights of each patch's two shears and smooth bumps."""
    return strain * rng.normal(size=(count, 2 + len(_KNOTS), 2)).view(complex)[..., 0]


def warp_at(places: Array, warps: Array) -> Array:
    """Give how far each warp moves its place. Both are in patch pixels, and places count from the centre."""
    return (_modes(places) * warps).sum(axis=1)


def cut_warped(pyramid: Pyramid, centres: Array, x_steps: Array, y_steps: Array, warps: Array) -> ByteArray:
    """Do as `Pyramid.cut`, but read each pixel from where its patch's warp moves it."""
    weights = np.column_stack([centres, warps.real * x_steps[:, None] + warps.imag * y_steps[:, None]])
    weights[:, 1] += x_steps
    weights[:, 2] += y_steps
    levels = level_for(x_steps, y_steps)
    weights = np.moveaxis(as_pairs(weights / 2.0 ** levels[:, None]), 2, 0)
    patches = np.empty((len(centres), *patch.SHAPE, pyramid.depth), np.uint8)
    # Patches of one level are cut a few at a time, as one tall image.
    for run in np.split(np.arange(len(levels)), np.flatnonzero(np.diff(levels)) + 1):
        for first in run[::_WARPS_AT_ONCE].tolist():
            some = slice(first, min(first + _WARPS_AT_ONCE, run[-1] + 1))
            # In single precision, a patch's rounding would depend on which others are cut with it.
            sources = weights[:, some].reshape(-1, weights.shape[2]) @ _pixel_modes()
            x, y = sources.astype(np.float32).reshape(2, -1, patch.SIDE)
            tall = patches[some].reshape(*x.shape, pyramid.depth)
            cv2.remap(pyramid.level(levels[first]), x, y, cv2.INTER_LINEAR, tall, cv2.BORDER_REPLICATE)
    return patches


def _modes(places: Array) -> FloatArray:
    bumps = _BUMP_HEIGHT * np.exp(-((np.abs(places[:, None] - _KNOTS) / _BUMP_WIDTH) ** 2) / 2)
    return np.column_stack([places.real, places.imag, bumps])


@cache
def _pixel_modes() -> FloatArray:
    steps = np.arange(patch.SIDE) - patch.CENTRE
    places = (steps + 1j * steps[:, None]).ravel()
    return np.vstack([np.ones(len(places)), _modes(places).T]).copy()
