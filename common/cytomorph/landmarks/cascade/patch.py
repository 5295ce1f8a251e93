"""The layout of a patch: where samples lie, what features reach, and which pixels vote."""

from functools import cache

import numpy as np

from cytomorph.arrays import Array, ByteArray, IntArray
from cytomorph.forest.features import Features, pixel_differences
from cytomorph.landmarks.cascade.channels import UNSIGNED_CHANNELS, make_channels
from cytomorph.landmarks.cascade.settings import VoterSettings
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose, as_complex, as_pairs

SIDE = 64
CENTRE = SIDE // 2
SHAPE = (SIDE, SIDE)
# A training landmark lies up to SHIFT from the centre, its samples up to SAMPLE_REACH from it, and their features up
# to FEATURE_REACH from them: together less than CENTRE.
SHIFT = 2.5
SAMPLE_REACH = 12
FEATURE_REACH = 14
VOTER_REACH = 11

_POOL_SIZE = 8192


def in_disc(rng: np.random.Generator, count: int, exponent: float | Array = 0.5) -> Array:
    """Draw complex points in the unit disc: evenly by default, and nearer its centre with a higher exponent."""
    return rng.random(count) ** exponent * np.exp(2j * np.pi * rng.random(count))


def draw_comparisons(rng: np.random.Generator, settings: VoterSettings, n_channels: int) -> IntArray:
    """Draw the features, as (n_features, 2, 3) displacements (channel, y, x).

    Each compares two pixels of one channel, or two unsigned channels at one pixel.
    """
    places = FEATURE_REACH * in_disc(rng, 2 * _POOL_SIZE).reshape(-1, 2)
    channels = rng.choice(UNSIGNED_CHANNELS if settings.unsigned else n_channels, _POOL_SIZE).repeat(2).reshape(-1, 2)
    across = np.isin(channels[:, 0], UNSIGNED_CHANNELS) & (rng.random(_POOL_SIZE) < 0.5)
    others = channels[across, 0] - UNSIGNED_CHANNELS.start + rng.integers(1, len(UNSIGNED_CHANNELS), across.sum())
    channels[across, 1] = UNSIGNED_CHANNELS.start + others % len(UNSIGNED_CHANNELS)
    places[across, 1] = places[across, 0]
    return np.rint(np.dstack([channels, places.imag, places.real])).astype(np.int8)


def features_for(comparisons: IntArray, shape: tuple[int, int] = SHAPE) -> Features:
    """Turn comparisons into features for the tree engine, on channels of this shape."""
    return pixel_differences(comparisons, (1, *shape))


@cache
def voter_grid(spacing: int) -> IntArray:
    """Give the (n_voters, 2) displacements (x, y) from a patch's centre of the pixels that vote."""
    steps = np.arange(-(VOTER_REACH // spacing), VOTER_REACH // spacing + 1) * spacing
    grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    return grid[np.hypot(*grid.T) <= VOTER_REACH]


def channels_around(pyramid: Pyramid, pixel: Pose, points: Array, settings: VoterSettings) -> tuple[Array, ByteArray]:
    """Give the centres and the channels of patches on these points, or within a pixel of them.

    Coarse patches overlap, and are taken from one canvas. Not so corrected ones: correctors also read a patch's rim.
    """
    places = np.rint(as_pairs(pixel.inverse(points)))
    corner, size = places.min(axis=0), np.ptp(places, axis=0) + SIDE
    if settings.corrected or not size.prod() < len(points) * SIDE**2 / 2:
        return points, make_channels(pyramid.cut(points, *pixel.axes(), SHAPE), unsigned=settings.unsigned)
    middle = pixel.apply(as_complex(corner - CENTRE + size // 2)[None])
    canvas = pyramid.cut(middle, *pixel.axes(), (int(size[1]), int(size[0])))
    (channels,) = make_channels(canvas, unsigned=settings.unsigned)
    patches = [channels[:, y : y + SIDE, x : x + SIDE] for x, y in (places - corner).astype(int).tolist()]
    return pixel.apply(as_complex(places)), np.array(patches)
