"""Turn patches into the byte channels that the trees read.

Channel 0 is intensity, 1 and 2 are band-pass images and 3 to 6 signed gradients in four directions. 7 is gradient
energy, 8 to 11 are unsigned gradients and 12 to 15 the share of curvature in each direction, which shows faint lines.
A colour model adds red against green and yellow against blue. Channels 1 to 15 are divided by the local contrast, so
that they describe structure.

The kernels take flat planes and their width, as one long loop vectorises better than a loop for each row.
"""

import numpy as np

from cytomorph.arrays import ByteArray, FloatArray
from cytomorph.compiled import inlined, subkernel, uncounted_kernel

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
    """Count the channels that are made of a grey (1) or colour (3) patch."""
    return GREY_CHANNELS + (len(_CHROMA) if depth == 3 else 0)


def make_channels(patches: ByteArray, *, unsigned: bool) -> ByteArray:
    """Turn (n, height, width, depth) patches, at least 32 wide, into (n, channels, height, width) bytes.

    With `unsigned`, all other channels stay zero.
    """
    n_patches, height, width, depth = patches.shape
    channels = np.zeros((n_patches, channel_count(depth), height * width), np.uint8)
    # Vectors that straddle two cache lines cost a tenth of the time.
    room = np.empty(11 * height * width + 16, np.float32)
    planes = room[-room.ctypes.data % 64 // 4 :][: 11 * height * width].reshape(11, -1)
    _fill_channels(patches.reshape(n_patches, height * width * depth), width, unsigned, planes, channels)
    return channels.reshape(*channels.shape[:2], height, width)


@uncounted_kernel
def _fill_channels(patches: ByteArray, width: int, unsigned: bool, planes: FloatArray, channels: ByteArray) -> None:
    grey, smooth, along_x, along_y = planes[0], planes[1], planes[2], planes[3]
    gains, work, spare = planes[4], planes[5], planes[6]
    for index in range(len(patches)):
        patch, out = patches[index], channels[index]
        _mix_colours(patch, _LUMINANCE, grey)
        blur(grey, width, 1, 1, spare, smooth)
        if not unsigned:
            _store_plain(smooth, -128.0, 0.008, out[0])

        _gradients(smooth, width, along_x, along_y)
        _magnitude(along_x, along_y, work)
        blur(work, width, 1, 1, spare, work)
        # The local contrast is the gradient energy around a pixel: near and, at half the weight, far.
        near, far = planes[7], planes[8]
        blur(work, width, 2, 4, spare, near)
        blur(near, width, 8, 16, spare, far)
        _mix(near, 1.0, far, 0.5, False, gains)
        _invert(gains, _CONTRAST_FLOOR)
        _store(work, gains, 1.0, out[7])
        for direction in range(4):
            cosine, sine = _DIRECTIONS[direction]
            _mix(along_x, cosine, along_y, sine, True, work)
            blur(work, width, 1, 2, spare, work)
            _store(work, gains, 1.0, out[8 + direction])

        blur(smooth, width, 1, 1, spare, smooth)
        _gradients(smooth, width, along_x, along_y)
        xx, xy, yy, flatness = planes[7], planes[8], planes[9], planes[10]
        _gradients(along_y, width, xy, yy)
        _gradients(along_x, width, xx, xy)
        _magnitude(xx, yy, work)
        _magnitude(work, xy, flatness)
        blur(flatness, width, 1, 2, spare, flatness)
        _invert(flatness, _CURVATURE_FLOOR)
        for direction in range(4):
            _curvature_share(xx, xy, yy, flatness, _DIRECTIONS[direction], work)
            blur(work, width, 1, 2, spare, work)
            _store_plain(work, -0.5, 2.0, out[12 + direction])
        if unsigned:
            continue

        for direction in range(4):
            cosine, sine = _DIRECTIONS[direction]
            _mix(along_x, cosine, along_y, sine, False, work)
            _store(work, gains, 0.7, out[3 + direction])
        blur(smooth, width, 2, 2, spare, smooth)
        _mix(grey, 1.0, smooth, -1.0, False, work)
        _store(work, gains, 1.0, out[1])
        blur(smooth, width, 4, 4, spare, work)
        _mix(smooth, 1.0, work, -1.0, False, spare)
        _store(spare, gains, 0.7, out[2])
        for colour in range(len(out) - GREY_CHANNELS):
            _mix_colours(patch, _CHROMA[colour], work)
            blur(work, width, 1, 1, spare, work)
            _store_plain(work, 0.0, 0.02, out[GREY_CHANNELS + colour])


@subkernel
def blur(source: FloatArray, width: int, reach: int, last_reach: int, spare: FloatArray, result: FloatArray) -> None:
    """Blur with the taps 1 2 1, `reach` pixels apart, and again at double the reach until that is `last_reach`.

    The planes must be at least `2 * last_reach` wide and high. `result` may be `source`.
    """
    while reach <= last_reach:
        step, last_row = reach * width, len(source) - width
        _add_taps(source, 0, step, 2 * step, len(source) - 2 * step, 1 / 16, spare)
        for top in range(0, step, width):
            _add_taps(source, 0, top, top + step, width, 1 / 16, spare)
            _add_taps(source, last_row - top - step, last_row - top, last_row, width, 1 / 16, spare)
        _add_taps(spare, 0, reach, 2 * reach, len(spare) - 2 * reach, 1.0, result)
        # That pass wrapped from each row to the next, so the columns at the sides are redone.
        for x in range(reach):
            for start in range(0, len(spare), width):
                end = start + width - 1
                result[np.uint64(start + x)] = _taps(spare, start, start + x, start + x + reach)
                result[np.uint64(end - x)] = _taps(spare, end - x - reach, end - x, end)
        source, reach = result, 2 * reach


@inlined
def _taps(plane: FloatArray, before: int, middle: int, after: int) -> np.float32:
    return plane[np.uint64(before)] + plane[np.uint64(after)] + np.float32(2) * plane[np.uint64(middle)]


@subkernel
def _add_taps(
    plane: FloatArray, before: int, middle: int, after: int, count: int, scale: float, result: FloatArray
) -> None:
    for index in range(count):
        total = _taps(plane, before + index, middle + index, after + index)
        result[np.uint64(middle + index)] = total * np.float32(scale)


@subkernel
def _gradients(plane: FloatArray, width: int, along_x: FloatArray, along_y: FloatArray) -> None:
    """Take central differences."""
    last_row = len(plane) - width
    _subtract(plane, 0, 1, 2, len(plane) - 2, along_x)
    for start in range(0, len(plane), width):
        along_x[start], along_x[start + width - 1] = along_x[start + 1], along_x[start + width - 2]
    _subtract(plane, 0, 0, width, width, along_y)
    _subtract(plane, 0, width, 2 * width, last_row - width, along_y)
    _subtract(plane, last_row - width, last_row, last_row, width, along_y)


@subkernel
def _subtract(plane: FloatArray, before: int, middle: int, after: int, count: int, result: FloatArray) -> None:
    for index in range(count):
        result[np.uint64(middle + index)] = plane[np.uint64(after + index)] - plane[np.uint64(before + index)]


@subkernel
def _mix(
    first: FloatArray, first_weight: float, second: FloatArray, second_weight: float, unsigned: bool, result: FloatArray
) -> None:
    for index in range(len(result)):
        value = np.float32(first_weight) * first[index] + np.float32(second_weight) * second[index]
        result[index] = abs(value) if unsigned else value


@subkernel
def _magnitude(along_x: FloatArray, along_y: FloatArray, result: FloatArray) -> None:
    for index in range(len(result)):
        result[index] = np.sqrt(along_x[index] * along_x[index] + along_y[index] * along_y[index])


@subkernel
def _invert(plane: FloatArray, floor: float) -> None:
    for index in range(len(plane)):
        plane[index] = np.float32(1) / (plane[index] + np.float32(floor))


@subkernel
def _curvature_share(
    xx: FloatArray, xy: FloatArray, yy: FloatArray, flatness: FloatArray, along: tuple[float, float], result: FloatArray
) -> None:
    cosine, sine = along
    of_xx, of_xy, of_yy = np.float32(cosine * cosine), np.float32(2 * cosine * sine), np.float32(sine * sine)
    for index in range(len(result)):
        result[index] = abs(of_xx * xx[index] + of_yy * yy[index] + of_xy * xy[index]) * flatness[index]


@subkernel
def _mix_colours(patch: ByteArray, weights: tuple[float, float, float], result: FloatArray) -> None:
    if len(patch) == len(result):
        for index in range(len(result)):
            result[index] = patch[index]
        return
    red, green, blue = np.float32(weights[0]), np.float32(weights[1]), np.float32(weights[2])
    for index in range(len(result)):
        result[index] = red * patch[3 * index] + green * patch[3 * index + 1] + blue * patch[3 * index + 2]


@inlined
def _squashed(value: np.float32) -> np.int32:
    """Map any number smoothly into a byte."""
    return np.int32(np.float32(128) + np.float32(127) * value / (np.float32(1) + abs(value)))


@subkernel
def _store(plane: FloatArray, gains: FloatArray, scale: float, channel: ByteArray) -> None:
    for index in range(len(channel)):
        channel[index] = _squashed(plane[index] * gains[index] * np.float32(scale))


@subkernel
def _store_plain(plane: FloatArray, shift: float, scale: float, channel: ByteArray) -> None:
    for index in range(len(channel)):
        channel[index] = _squashed((plane[index] + np.float32(shift)) * np.float32(scale))
