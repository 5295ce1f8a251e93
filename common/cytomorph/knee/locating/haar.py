"""Nine kinds of 3D Haar-like feature, and the integral volumes that they read."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.forest.features import Features, box_sums, flat_offsets
from cytomorph.surfaces.sampling import resampled
from cytomorph.surfaces.volume import Volume

# The edge of a cell in millimetres, for a knee of average size, and how many cells a window reaches from its centre.
CELL = 3.0
REACH = 16
N_CHANNELS = 2
N_KINDS = 9
N_BOXES = 3
_PART_SIZES = (1, 2, 3, 4, 6)


@dataclass(frozen=True)
class Cells:
    """A scan as a detector sees it: integral volumes of intensity and of edge strength, on a coarse padded grid.

    Attributes
    ----------
    integrals
        The channels, one after another along the first axis.
    grid
        Where the cells lie, without the padding. Its values are their intensities.
    """

    integrals: FloatArray
    grid: Volume

    @classmethod
    def of(cls, coarse: Volume, axes: FloatArray) -> Self:
        """Resample a scan. The columns of `axes` are the model's axes in the scan, as long as the knee is large."""
        steps = axes * CELL
        corners = coarse.to_points(np.array(list(np.ndindex(2, 2, 2))) * (np.array(coarse.values.shape) - 1))
        shape = np.ceil(np.ptp(corners @ np.linalg.inv(steps).T, axis=0)).astype(int) + 1
        affine = np.eye(4)
        affine[:3] = np.column_stack([steps, corners.mean(axis=0) - steps @ (shape - 1) / 2])
        # Two samples a cell along each axis, so that thin lines still count as edges.
        halves = np.diag([0.5, 0.5, 0.5, 1.0])
        halves[:3, 3] = -0.25
        fine = resampled(coarse, affine @ halves, 2 * shape)
        blocks = fine.reshape(shape[0], 2, shape[1], 2, shape[2], 2).transpose(1, 3, 5, 0, 2, 4).reshape(8, *shape)
        intensity, edges = blocks.mean(axis=0), blocks.std(axis=0)
        integrals = [_integral(intensity), _integral(edges / max(float(edges.mean()), 1e-6))]
        return cls(np.concatenate(integrals), Volume(intensity, affine))

    def samples(self, cells: IntArray) -> IntArray:
        """Give each cell's offset in the flattened integral volumes."""
        return flat_offsets(cells + REACH, self.integrals.shape)


def _integral(channel: FloatArray) -> FloatArray:
    planes = np.pad(channel, REACH, mode="edge")
    sums = np.zeros(np.add(planes.shape, 1))
    # This is several times as fast as three rounds of np.cumsum.
    for index, plane in enumerate(planes):
        np.add(sums[index], cv2.integral(plane, sdepth=cv2.CV_64F), out=sums[index + 1])
    return sums


@dataclass(frozen=True)
class HaarFeatures:
    """Haar-like features, each a weighted sum of boxes in one channel.

    Attributes
    ----------
    boxes : (n_features, N_BOXES, 2, 3) array
        The first cell of each box and the cell after its last, from the window's centre.
    weights : (n_features, N_BOXES) array
    channels : (n_features,) array
    """

    boxes: IntArray
    weights: FloatArray
    channels: IntArray

    @classmethod
    def draw(cls, count: int, random: np.random.Generator) -> Self:
        """Draw features at random, of every kind in turn."""
        boxes, weights = zip(*(_draw_feature(index % N_KINDS, random) for index in range(count)), strict=True)
        return cls(np.array(boxes, np.int8), np.array(weights, np.float32), random.integers(N_CHANNELS, size=count))

    def __getitem__(self, chosen: IntArray | slice) -> "HaarFeatures":
        return HaarFeatures(self.boxes[chosen], self.weights[chosen], self.channels[chosen])

    def on(self, cells: Cells) -> Features:
        """Lay the features out for reading from one scan's integral volumes."""
        boxes = self.boxes.astype(np.int64)
        boxes[..., 0] += self.channels[:, None, None].astype(np.int64) * (len(cells.integrals) // N_CHANNELS)
        return box_sums(boxes[:, :, 0], boxes[:, :, 1], self.weights, cells.integrals.shape)


def _draw_feature(kind: int, random: np.random.Generator) -> tuple[IntArray, FloatArray]:
    """Draw an edge, a line or a chequer along one of three axes, as a whole box less one or two of its parts."""
    pattern, axis = divmod(kind, 3)
    first, second = np.eye(3, dtype=int)[[axis, (axis + 1) % 3]]
    parts, inner, weights = (
        (1 + first, [0 * first, 0 * first], [1, -2, 0]),
        (1 + 2 * first, [first, first], [1, -3, 0]),
        (1 + first + second, [first, second], [1, -2, -2]),
    )[pattern]
    part = random.choice(_PART_SIZES, 3)
    start = random.integers(-REACH, REACH + 2 - parts * part)
    boxes = [[start, start + parts * part]] + [[start + place * part, start + (place + 1) * part] for place in inner]
    return np.array(boxes), np.array(weights) / np.prod(parts * part)
