"""Small operations on float planes that compiled code can call.

They loop over flat views, which vectorise unless a result is also an input under another name.
"""

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.compiled import subkernel


@subkernel
def blur(source: FloatArray, reach: int, spare: FloatArray, result: FloatArray) -> None:
    """Blur with the taps 1 2 1, `reach` pixels apart. Doubling the reach each time builds a wide blur cheaply.

    The planes must be at least `2 * reach` wide. `result` may be `source`.
    """
    height, width = source.shape
    for y in range(height):
        above, below = np.uint64(max(y - reach, 0)), np.uint64(min(y + reach, height - 1))
        for x in range(width):
            spare[y, x] = (source[above, x] + source[below, x] + np.float32(2) * source[y, x]) * np.float32(1 / 16)
    # One pass over all rows vectorises better than a pass per row. The columns that it wraps are then redone.
    flat = spare.reshape(-1)
    left, middle, right, blurred = flat, flat[reach:], flat[2 * reach :], result.reshape(-1)[reach:]
    for index in range(len(right)):
        blurred[index] = left[index] + right[index] + np.float32(2) * middle[index]
    last = np.uint64(width - 1)
    for x in range(reach):
        inner, outer = np.uint64(x), np.uint64(width - 1 - x)
        after, before = np.uint64(x + reach), np.uint64(width - 1 - x - reach)
        for y in range(height):
            result[y, inner] = spare[y, 0] + spare[y, after] + np.float32(2) * spare[y, inner]
            result[y, outer] = spare[y, last] + spare[y, before] + np.float32(2) * spare[y, outer]


@subkernel
def gradients(image: FloatArray, along_x: FloatArray, along_y: FloatArray) -> None:
    """Take central differences."""
    height, width = image.shape
    left, right, differences = image.reshape(-1), image.reshape(-1)[2:], along_x.reshape(-1)[1:]
    for index in range(len(right)):
        differences[index] = right[index] - left[index]
    for y in range(height):
        along_x[y, 0], along_x[y, width - 1] = along_x[y, 1], along_x[y, width - 2]
        above, below = np.uint64(max(y - 1, 0)), np.uint64(min(y + 1, height - 1))
        for x in range(width):
            along_y[y, x] = image[below, x] - image[above, x]


@subkernel
def mix(first: FloatArray, first_weight: float, second: FloatArray, second_weight: float, result: FloatArray) -> None:
    firsts, seconds, results = first.reshape(-1), second.reshape(-1), result.reshape(-1)
    for index in range(len(results)):
        results[index] = np.float32(first_weight) * firsts[index] + np.float32(second_weight) * seconds[index]


@subkernel
def magnitude(along_x: FloatArray, along_y: FloatArray, result: FloatArray) -> None:
    xs, ys, results = along_x.reshape(-1), along_y.reshape(-1), result.reshape(-1)
    for index in range(len(results)):
        results[index] = np.sqrt(xs[index] * xs[index] + ys[index] * ys[index])


@subkernel
def rectify(plane: FloatArray) -> None:
    values = plane.reshape(-1)
    for index in range(len(values)):
        values[index] = abs(values[index])


@subkernel
def multiply(plane: FloatArray, by: FloatArray) -> None:
    values, factors = plane.reshape(-1), by.reshape(-1)
    for index in range(len(values)):
        values[index] *= factors[index]


@subkernel
def invert(plane: FloatArray, floor: float) -> None:
    values = plane.reshape(-1)
    for index in range(len(values)):
        values[index] = np.float32(1) / (values[index] + np.float32(floor))
