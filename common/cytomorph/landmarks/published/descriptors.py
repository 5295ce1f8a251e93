"""The five ways to describe the windows around a pixel, as features that trees read on demand.

SURF is the extended, upright descriptor of Bay et al., from its definition. A window holds 20 x 20 samples of the Haar
wavelet responses dx and dy, weighted by a Gaussian. Each of its 4 x 4 regions sums dx and |dx| apart for negative and
other dy, and dy and |dy| likewise by the sign of dx.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray, IntArray
from cytomorph.compiled import kernel
from cytomorph.errors import ModelError
from cytomorph.forest.features import DIFFERENCE, VALUE, WEIGHTED_SUM, Anchored, Features
from cytomorph.landmarks.parameters import DescriptorName, Parameters
from cytomorph.storage import Arrays, checked

# The weight of each box in the edges, lines and chequer of Viola and Jones. Each sums to zero.
HAAR_PATTERNS = ([[1, -1]], [[1], [-1]], [[1, -2, 1]], [[1], [-2], [1]], [[1, -1], [-1, 1]])
_PATTERN_SIZES = np.array([np.shape(pattern)[::-1] for pattern in HAAR_PATTERNS])
_HAAR_TAPS = 9
_GAUSSIAN_REACH = 2.5

SURF_LENGTH = 128
_SAMPLES, _REGION = 20, 5
_SIGMA_IN_SAMPLES = 3.3
_PLACES = np.arange(_SAMPLES) - (_SAMPLES - 1) / 2
_WEIGHTS = np.exp(-(_PLACES[:, None] ** 2 + _PLACES**2) / (2 * _SIGMA_IN_SAMPLES**2)).astype(np.float32)


@dataclass(frozen=True)
class Descriptor:
    """One way to describe a pixel by the windows around it.

    Attributes
    ----------
    window
        How far features reach from the described pixel, at each resolution.
    levels
        How often the image is halved for each window.
    pool : (n_levels, n, 2 or 5) array
        What was drawn at random: gaussian-sub's (x, y) offsets, or haar's (pattern, left, top, box width, box height).
    """

    name: DescriptorName
    window: int
    levels: range
    pool: IntArray | None = None

    @classmethod
    def draw(cls, parameters: Parameters, rng: np.random.Generator) -> Self:
        """Make the parameters' descriptor, with its random features if it has any."""
        window, levels = _window(parameters), _levels(parameters)
        pool = None
        if parameters.descriptor == "gaussian-sub":
            offsets = rng.normal(0, parameters.gaussian_sigma, (len(levels), parameters.gaussian_offsets, 2))
            pool = np.rint(offsets).clip(-window, window).astype(np.int64)
        elif parameters.descriptor == "haar":
            patterns = rng.integers(len(HAAR_PATTERNS), size=(len(levels), parameters.haar_features))
            boxes = rng.integers(1, (2 * window + 1) // _PATTERN_SIZES[patterns], endpoint=True)
            corners = rng.integers(-window, window + 1 - boxes * _PATTERN_SIZES[patterns], endpoint=True)
            pool = np.dstack([patterns, corners, boxes])
        return cls(parameters.descriptor, window, levels, pool)

    @property
    def margin(self) -> int:
        """Give the pixels that a tile needs around those that it describes."""
        return surf_margin(self.window) if self.name == "surf" else self.window + (self.name == "haar")

    @property
    def n_features(self) -> int:
        """How many features it has, over all resolutions."""
        return len(self.levels) * self._taps[0].shape[1]

    def encode(self, tiles: ByteArray) -> Array:
        """Turn (n, height, width) tiles into what features read: themselves, integral images, or a row of SURF each."""
        if self.name == "surf":
            return describe_surf(_integrals(tiles), self.window)
        return _integrals(tiles) if self.name == "haar" else tiles

    def empty_store(self, size: int) -> Array:
        """Allocate room for encoded tiles."""
        return np.empty(size, np.int32 if self.name == "haar" else np.uint8)

    def buffer(self, store: Array, anchors: IntArray) -> Anchored:
        """Wrap the flat, encoded tiles and the (n_levels, n_samples) anchors for the trees."""
        if self.name == "haar":
            return Anchored(np.empty(0, np.uint8), store, anchors, self._level_of_feature)
        return Anchored(store, np.empty(0, np.int32), anchors, self._level_of_feature)

    def features(self, widths: Sequence[int]) -> Features:
        """Give the features for tiles that have these widths at each level."""
        taps, weights = self._taps
        offsets = taps[..., 0] + taps[..., 1] * np.array(widths)[:, None, None]
        kind = {"raw": VALUE, "surf": VALUE, "haar": WEIGHTED_SUM}.get(self.name, DIFFERENCE)
        return Features(kind, offsets.reshape(self.n_features, -1).astype(np.int32), weights)

    @cached_property
    def _level_of_feature(self) -> ByteArray:
        return np.repeat(np.arange(len(self.levels), dtype=np.uint8), self.n_features // len(self.levels))

    @cached_property
    def _taps(self) -> tuple[IntArray, FloatArray]:
        """Give (n_levels or 1, n, n_taps, 2) displacements as (x, y), and the weights that haar needs."""
        if self.pool is not None and self.name == "haar":
            return _haar_taps(self.pool)
        if self.pool is not None:
            places = self.pool
        elif self.name == "surf":
            places = np.array([[(slot, 0) for slot in range(SURF_LENGTH)]])
        else:
            steps = np.arange(-self.window, self.window + 1)
            places = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(1, -1, 2)
        taps = places[:, :, None] if self.name in ("raw", "surf") else np.stack([places, 0 * places], axis=2)
        return taps, np.empty((0, 0), np.float32)

    def to_arrays(self) -> dict[str, Array]:
        """Give the stored form."""
        return {} if self.pool is None else {"pool": self.pool.astype(np.int16)}

    @classmethod
    def from_arrays(cls, parameters: Parameters, arrays: Arrays) -> Self:
        """Undo `to_arrays`, or raise a ModelError."""
        name, window, levels = parameters.descriptor, _window(parameters), _levels(parameters)
        pool = None
        if name == "gaussian-sub":
            pool = checked(arrays, "pool", (len(levels), None, 2), -window, window).astype(np.int64)
        elif name == "haar":
            pool = checked(arrays, "pool", (len(levels), None, 5), -window, 2 * window + 1).astype(np.int64)
            known = np.isin(pool[..., 0], range(len(HAAR_PATTERNS))).all() and pool[..., 3:].min() > 0
            if not known or (pool[..., 1:3] + pool[..., 3:] * _PATTERN_SIZES[pool[..., 0]]).max() > window + 1:
                raise ModelError("its Haar-like features do not fit their window")
        return cls(name, window, levels, pool)


def _window(parameters: Parameters) -> int:
    if parameters.descriptor == "gaussian-sub":
        return int(np.ceil(_GAUSSIAN_REACH * parameters.gaussian_sigma))
    return parameters.window


def _levels(parameters: Parameters) -> range:
    return range(parameters.first_resolution, parameters.first_resolution + parameters.resolutions)


def _haar_taps(pool: IntArray) -> tuple[IntArray, FloatArray]:
    """Neighbouring boxes share corners, so a pattern takes nine taps at most."""
    steps, weights = np.zeros((len(HAAR_PATTERNS), _HAAR_TAPS, 2), np.int64), np.zeros((len(HAAR_PATTERNS), _HAAR_TAPS))
    for number, pattern in enumerate(HAAR_PATTERNS):
        corners = np.diff(np.diff(np.pad(pattern, 1), axis=0), axis=1)
        steps[number, : corners.size] = np.argwhere(corners)[:, ::-1]
        weights[number, : corners.size] = corners.ravel()
    taps = pool[:, :, None, 1:3] - 1 + steps[pool[..., 0]] * pool[:, :, None, 3:]
    return taps, weights[pool[..., 0].ravel()].astype(np.float32)


@kernel
def _integrals(tiles: ByteArray) -> IntArray:
    """Give, for each pixel of each tile, the sum of those above and left of it, itself included."""
    sums = np.empty(tiles.shape, np.int32)
    for tile in range(len(tiles)):
        for row in range(tiles.shape[1]):
            above, total = np.uint64(max(row - 1, 0)), 0
            for column in range(tiles.shape[2]):
                total += tiles[tile, row, column]
                sums[tile, row, column] = total + (sums[tile, above, column] if row else 0)
    return sums


def surf_margin(window: int) -> int:
    """Give how far from a window's centre its wavelets read an integral image."""
    return window + _half_wavelet(window) + 1


def describe_surf(sums: IntArray, window: int) -> ByteArray:
    """Describe the centres of (n, side, side) integral images. A value v of the unit vector becomes 128 + 127 v."""
    last_before = np.floor(_PLACES * _scale(window)).astype(np.int64) + surf_margin(window)
    return _describe(sums, last_before, _half_wavelet(window), _WEIGHTS)


def _scale(window: int) -> float:
    return (2 * window + 1) / _SAMPLES


def _half_wavelet(window: int) -> int:
    return max(1, round(_scale(window)))


@kernel
def _describe(sums: IntArray, last_before: IntArray, half: int, weights: FloatArray) -> ByteArray:
    """`last_before` holds, for each sample along an axis, the last pixel of its wavelet's first half."""
    described = np.empty((len(sums), SURF_LENGTH), np.uint8)
    vector = np.empty(SURF_LENGTH, np.float32)
    for tile in range(len(sums)):
        for slot in range(SURF_LENGTH):
            vector[slot] = 0
        for row in range(_SAMPLES):
            y = last_before[row]
            top, middle, bottom = sums[tile, y - half], sums[tile, y], sums[tile, y + half]
            for column in range(_SAMPLES):
                x = np.uint64(last_before[column])
                left, right = x - np.uint64(half), x + np.uint64(half)
                dx = bottom[right] - top[right] + bottom[left] - top[left] - 2 * (bottom[x] - top[x])
                dy = bottom[right] - bottom[left] + top[right] - top[left] - 2 * (middle[right] - middle[left])
                region = 8 * (row // _REGION * (_SAMPLES // _REGION) + column // _REGION)
                of_dx, of_dy = np.uint64(region + 2 * (dy >= 0)), np.uint64(region + 4 + 2 * (dx >= 0))
                vector[of_dx] += weights[row, column] * np.float32(dx)
                vector[of_dx + np.uint64(1)] += weights[row, column] * np.float32(abs(dx))
                vector[of_dy] += weights[row, column] * np.float32(dy)
                vector[of_dy + np.uint64(1)] += weights[row, column] * np.float32(abs(dy))
        squares = 1e-12
        for value in vector:
            squares += float(value * value)
        gain = 127 / np.sqrt(squares)
        for slot in range(SURF_LENGTH):
            described[tile, slot] = np.uint8(128.5 + gain * vector[slot])
    return described
