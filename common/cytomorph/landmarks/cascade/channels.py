"""Turn patches into the byte channels that the trees read.

Channel 0 is intensity, 1 and 2 are band-pass images and 3 to 6 signed gradients in four directions. 7 is gradient
energy, 8 to 11 are unsigned gradients and 12 to 15 the share of curvature in each direction, which shows faint lines.
A colour model adds red against green and yellow against blue. Channels 1 to 15 are divided by the local contrast, so
that they describe structure.
"""

import numpy as np

from cytomorph.arrays import ByteArray, FloatArray
from cytomorph.compiled import inlined, kernel, subkernel
from cytomorph.landmarks.cascade.filters import blur, gradients, invert, magnitude, mix, multiply, rectify

GREY_CHANNELS = 16
# These read the same whether a structure is light on dark or dark on light.
UNSIGNED_CHANNELS = range(7, 16)

_DIAGONAL = 0.5**0.5
_DIRECTIONS = ((1.0, 0.0), (0.0, 1.0), (_DIAGONAL, _DIAGONAL), (_DIAGONAL, -_DIAGONAL))
_LUMINANCE = (0.299, 0.587, 0.114)
_CHROMA = ((1.0, -1.0, 0.0), (0.5, 0.5, -1.0))
# In grey levels: keeps the noise of flat areas from being amplified into structure.
_CONTRAST_FLOOR = 1.0
_CURVATURE_FLOOR = 0.3


def channel_count(depth: int) -> int:
    return GREY_CHANNELS + (len(_CHROMA) if depth == 3 else 0)


def make_channels(patches: ByteArray, *, unsigned: bool) -> ByteArray:
    """Turn (n, height, width, depth) patches, at least 32 wide, into (n, channels, height, width) bytes.

    With `unsigned`, all other channels stay zero.
    """
    n_patches, height, width, depth = patches.shape
    channels = np.zeros((n_patches, channel_count(depth), height, width), np.uint8)
    _fill_channels(patches, unsigned, np.empty((11, height, width), np.float32), channels)
    return channels


@kernel
def _fill_channels(patches: ByteArray, unsigned: bool, planes: FloatArray, channels: ByteArray) -> None:
    grey, smooth, along_x, along_y = planes[0], planes[1], planes[2], planes[3]
    gains, work, spare = planes[4], planes[5], planes[6]
    for index in range(len(patches)):
        patch, out = patches[index], channels[index]
        _mix_colours(patch, _LUMINANCE, grey)
        blur(grey, 1, spare, smooth)
        if not unsigned:
            _store_plain(smooth, -128.0, 0.008, out[0])

        gradients(smooth, along_x, along_y)
        magnitude(along_x, along_y, work)
        blur(work, 1, spare, work)
        _contrast_gains(work, spare, gains)
        _store(work, gains, 1.0, out[7])
        for direction, (cosine, sine) in enumerate(_DIRECTIONS):
            mix(along_x, cosine, along_y, sine, work)
            rectify(work)
            blur(work, 1, spare, work)
            blur(work, 2, spare, work)
            _store(work, gains, 1.0, out[8 + direction])

        blur(smooth, 1, spare, smooth)
        gradients(smooth, along_x, along_y)
        _store_curvatures(along_x, along_y, planes[7:], work, spare, out[12:])
        if unsigned:
            continue

        for direction, (cosine, sine) in enumerate(_DIRECTIONS):
            mix(along_x, cosine, along_y, sine, work)
            _store(work, gains, 0.7, out[3 + direction])
        blur(smooth, 2, spare, smooth)
        mix(grey, 1.0, smooth, -1.0, work)
        _store(work, gains, 1.0, out[1])
        blur(smooth, 4, spare, work)
        mix(smooth, 1.0, work, -1.0, spare)
        _store(spare, gains, 0.7, out[2])
        for colour in range(len(out) - GREY_CHANNELS):
            _mix_colours(patch, _CHROMA[colour], work)
            blur(work, 1, spare, work)
            _store_plain(work, 0.0, 0.02, out[GREY_CHANNELS + colour])


@subkernel
def _contrast_gains(energy: FloatArray, spare: FloatArray, gains: FloatArray) -> None:
    """Give one over the gradient energy around each pixel, near and, at half the weight, far."""
    near, far = np.empty_like(gains), np.empty_like(gains)
    blur(energy, 2, spare, near)
    blur(near, 4, spare, near)
    blur(near, 8, spare, far)
    blur(far, 16, spare, far)
    mix(near, 1.0, far, 0.5, gains)
    invert(gains, _CONTRAST_FLOOR)


@subkernel
def _store_curvatures(
    along_x: FloatArray, along_y: FloatArray, planes: FloatArray, work: FloatArray, spare: FloatArray, out: ByteArray
) -> None:
    xx, xy, yy, gains = planes[0], planes[1], planes[2], planes[3]
    gradients(along_y, xy, yy)
    gradients(along_x, xx, xy)
    magnitude(xx, yy, work)
    magnitude(work, xy, gains)
    blur(gains, 1, spare, gains)
    blur(gains, 2, spare, gains)
    invert(gains, _CURVATURE_FLOOR)
    for direction, (cosine, sine) in enumerate(_DIRECTIONS):
        mix(xx, cosine * cosine, yy, sine * sine, spare)
        mix(spare, 1.0, xy, 2 * cosine * sine, work)
        rectify(work)
        multiply(work, gains)
        blur(work, 1, spare, work)
        blur(work, 2, spare, work)
        _store_plain(work, -0.5, 2.0, out[direction])


@subkernel
def _mix_colours(patch: ByteArray, weights: tuple[float, float, float], result: FloatArray) -> None:
    values, results = patch.reshape(-1), result.reshape(-1)
    if patch.shape[2] == 1:
        for index in range(len(results)):
            results[index] = values[index]
        return
    red, green, blue = np.float32(weights[0]), np.float32(weights[1]), np.float32(weights[2])
    for index in range(len(results)):
        results[index] = red * values[3 * index] + green * values[3 * index + 1] + blue * values[3 * index + 2]


@inlined
def _squashed(value: np.float32) -> np.int32:
    """Map any number smoothly into a byte."""
    return np.int32(np.float32(128) + np.float32(127) * value / (np.float32(1) + abs(value)))


@subkernel
def _store(plane: FloatArray, gain_plane: FloatArray, scale: float, channel: ByteArray) -> None:
    values, gains, stored = plane.reshape(-1), gain_plane.reshape(-1), channel.reshape(-1)
    for index in range(len(stored)):
        stored[index] = _squashed(values[index] * gains[index] * np.float32(scale))


@subkernel
def _store_plain(plane: FloatArray, shift: float, scale: float, channel: ByteArray) -> None:
    values, stored = plane.reshape(-1), channel.reshape(-1)
    for index in range(len(stored)):
        stored[index] = _squashed((values[index] + np.float32(shift)) * np.float32(scale))
