"""Features that are read on demand.

A sample is an offset into a flat buffer, and a feature is a few more offsets (taps) from there. The buffer may hold
patches, whole images, integral images, volumes or a dense table, of any number type. Where one offset cannot place a
sample, as when it is seen at several resolutions, the buffer is `Anchored`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types
from numba.extending import overload

from cytomorph.arrays import Array, ByteArray, FloatArray, IntArray
from cytomorph.compiled import inlined

# Kernels branch on these: one that took a function instead would recompile in every process.
VALUE, DIFFERENCE, WEIGHTED_SUM = range(3)


class Features(NamedTuple):
    """The pool from which nodes draw their candidates.

    Attributes
    ----------
    kind
        VALUE reads one tap, DIFFERENCE subtracts the second from the first, and WEIGHTED_SUM uses `weights`.
    offsets, weights : (n_features, n_taps) arrays
    """

    kind: int
    offsets: IntArray
    weights: FloatArray


class Anchored(NamedTuple):
    """A buffer in which each sample has several anchors. Samples are then the columns of `anchors`.

    Attributes
    ----------
    values, sums : flat arrays of uint8 and int32
        WEIGHTED_SUM reads `sums`, and the other kinds `values`. Holding both lets one compiled kernel serve all.
    anchors : (n_anchors, n_samples) array of uint32
    anchor_of_feature : (n_features,) array of uint8
        The anchor from which each feature's taps count.
    """

    values: ByteArray
    sums: IntArray
    anchors: IntArray
    anchor_of_feature: ByteArray


Buffer: TypeAlias = Array | Anchored


def flat_offsets(positions: IntArray, shape: Sequence[int]) -> IntArray:
    """Turn (..., ndim) positions or displacements in a C-ordered array of this shape into offsets."""
    strides = np.cumprod([1, *shape[:0:-1]])[::-1]
    return np.asarray(positions, np.int64) @ strides


def pixel_values(displacements: IntArray, shape: Sequence[int]) -> Features:
    """Read one element at each of (n_features, ndim) displacements from the sample."""
    return _features(VALUE, flat_offsets(displacements, shape)[:, None])


def pixel_differences(displacements: IntArray, shape: Sequence[int]) -> Features:
    """Subtract two elements, given as (n_features, 2, ndim) displacements from the sample."""
    return _features(DIFFERENCE, flat_offsets(displacements, shape))


def box_sums(starts: IntArray, stops: IntArray, weights: FloatArray, shape: Sequence[int]) -> Features:
    """Add up weighted boxes (Haar-like features) from an integral image or volume of this shape.

    Parameters
    ----------
    starts, stops : (n_features, n_boxes, ndim) arrays
        Half-open bounds of each box, as displacements from the sample.
    weights : (n_features, n_boxes) array
    """
    ndim = starts.shape[-1]
    at_stop = np.array(list(np.ndindex((2,) * ndim)), bool)
    corners = np.where(at_stop, stops[:, :, None], starts[:, :, None])
    signs = (-1.0) ** (~at_stop).sum(axis=1)
    return _features(
        WEIGHTED_SUM,
        flat_offsets(corners, shape).reshape(len(starts), -1),
        (weights[:, :, None] * signs).reshape(len(starts), -1),
    )


def _features(kind: int, offsets: IntArray, weights: FloatArray | None = None) -> Features:
    weights = np.empty((0, 0)) if weights is None else weights
    return Features(kind, np.ascontiguousarray(offsets, np.int32), np.ascontiguousarray(weights, np.float32))


def check_reach(buffer: Buffer, samples: IntArray, features: Features) -> None:
    """Refuse samples whose features would lie outside the buffer, as the kernels do not check bounds."""
    if len(samples) == 0:
        return
    first, last = int(samples.min()), int(samples.max())
    if isinstance(buffer, Anchored):
        anchors, rows = buffer.anchors, buffer.anchor_of_feature
        if first < 0 or last >= anchors.shape[1]:
            raise ValueError(f"samples run from {first} to {last}, but {anchors.shape[1]} have anchors")
        first = int((anchors.min(axis=1)[rows, None] + features.offsets).min())
        last = int((anchors.max(axis=1)[rows, None] + features.offsets).max())
        buffer = buffer.sums if features.kind == WEIGHTED_SUM else buffer.values
    else:
        first, last = first + int(features.offsets.min()), last + int(features.offsets.max())
    if first < 0 or last >= buffer.size:
        raise ValueError(f"features reach from {first} to {last}, but the buffer holds {buffer.size} values")


def _anchored_source(buffer: Any, sample: Any, row: Any) -> tuple[Array, Array, Any]:
    anchor = buffer.anchors[np.uint64(buffer.anchor_of_feature[row]), np.uint64(sample)]
    return buffer.values, buffer.sums, np.int64(anchor)


def _source(buffer: Any, sample: Any, row: Any) -> tuple[Array, Array, Any]:
    """Give what single taps read, what weighted sums read, and the offset from which this feature's taps count."""
    return buffer, buffer, sample


@overload(_source, jit_options={"forceinline": True})
def _source_by_type(buffer: Any, sample: Any, row: Any) -> Callable[..., tuple[Array, Array, Any]]:
    # Chosen when a kernel compiles, so plain buffers pay nothing for anchors.
    return _source if isinstance(buffer, types.Array) else _anchored_source


@inlined
def feature_value(
    buffer: Buffer, sample: int, kind: int, offsets: IntArray, weights: FloatArray, feature: int
) -> float:
    """Compute one feature of one sample."""
    # Unsigned indices spare Numba its test for negative ones.
    row = np.uint64(feature)
    values, sums, origin = _source(buffer, sample, row)
    if kind == DIFFERENCE:
        return _difference(values, origin + offsets[row, 0], origin + offsets[row, 1])  # type: ignore[return-value]
    if kind == VALUE:
        return np.float32(values[np.uint64(origin + offsets[row, 0])])  # type: ignore[return-value]
    total = 0.0
    for tap in range(offsets.shape[1]):
        total += np.float64(weights[row, tap]) * sums[np.uint64(origin + offsets[row, tap])]
    return np.float32(total)  # type: ignore[return-value]


@inlined
def read_features(
    buffer: Buffer, samples: IntArray, features: Features, chosen: IntArray, taps: IntArray, values: FloatArray
) -> None:
    """Fill the first rows of an (n_samples, n_chosen) table. `taps` is room for two offsets of each chosen feature."""
    kind, offsets, weights = features
    if kind != DIFFERENCE:
        for position in range(len(samples)):
            for turn in range(len(chosen)):
                values[position, turn] = feature_value(buffer, samples[position], kind, offsets, weights, chosen[turn])
        return
    # The fewer instructions a read takes, the more reads the processor can wait for at once.
    for turn in range(len(chosen)):
        taps[2 * turn], taps[2 * turn + 1] = offsets[chosen[turn], 0], offsets[chosen[turn], 1]
    for position in range(len(samples)):
        sample = samples[position]
        for turn in range(len(chosen)):
            source, _, origin = _source(buffer, sample, np.uint64(chosen[turn]))
            values[position, turn] = _difference(source, origin + taps[2 * turn], origin + taps[2 * turn + 1])


@inlined
def _difference(values: Array, first: int, second: int) -> np.float32:
    # The zero makes bytes signed, which is quicker than making both floats.
    return np.float32(np.int8(0) + values[np.uint64(first)] - values[np.uint64(second)])
