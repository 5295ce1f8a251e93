"""Bend training patches at random, so that a few specimens stand for many."""

from functools import cache

import cv2
import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray
from cytomorph.landmarks.cascade import patch
from cytomorph.landmarks.pyramid import Pyramid, level_for
from cytomorph.shapes.pose import as_pairs

# In patch pixels, so that every stage sees the same strain.
_KNOTS = (np.linspace(-36, 36, 4) + 1j * np.linspace(-36, 36, 4)[:, None]).ravel()
_BUMP_WIDTH, _BUMP_HEIGHT = 16.0, 20.0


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
    weights = as_pairs(weights / 2.0 ** levels[:, None]).astype(np.float32)
    patches = np.empty((len(centres), *patch.SHAPE, pyramid.depth), np.uint8)
    for one, level, own in zip(patches, levels.tolist(), weights, strict=True):
        sources = (_pixel_modes() @ own).reshape(*patch.SHAPE, 2)
        cv2.remap(pyramid.level(level), sources, None, cv2.INTER_LINEAR, one, cv2.BORDER_REPLICATE)
    return patches


def _modes(places: Array) -> FloatArray:
    bumps = _BUMP_HEIGHT * np.exp(-((np.abs(places[:, None] - _KNOTS) / _BUMP_WIDTH) ** 2) / 2)
    return np.column_stack([places.real, places.imag, bumps])


@cache
def _pixel_modes() -> FloatArray:
    steps = np.arange(patch.SIDE) - patch.CENTRE
    places = (steps + 1j * steps[:, None]).ravel()
    return np.column_stack([np.ones(len(places)), _modes(places)]).astype(np.float32)
