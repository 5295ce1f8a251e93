"""The array types used throughout."""

import math
import mmap
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
BoolArray: TypeAlias = NDArray[np.bool_]
ByteArray: TypeAlias = NDArray[np.uint8]
FloatArray: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.integer[Any]]

# (height, width) grey or (height, width, 3) RGB, of any integer or float type.
Image: TypeAlias = NDArray[Any]


def mostly_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Make a large array of which little will be written. Only that part takes time and memory."""
    if sys.platform != "linux":
        return np.zeros(shape, dtype)
    # Here NumPy would ask for huge pages, each of which is cleared whole when it is first touched.
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY))
