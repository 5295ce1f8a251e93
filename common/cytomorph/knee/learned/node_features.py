"""The features of a graph node: the 30 of Table 1 in Kashyap et al. 2016, and some on its layer and its place.

They are read from the part of a scan in which one bone's cartilage can lie, resampled to look alike in every knee.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import cv2
import numpy as np
from scipy import ndimage
from scipy.linalg import orthogonal_procrustes
from scipy.spatial import KDTree

from cytomorph.arrays import Array, BoolArray, FloatArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.gradients import cartilage_level
from cytomorph.knee.profiles import Profiles, between_nodes
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.sampling import resampled, sample
from cytomorph.surfaces.volume import Volume

VOXEL = 0.5
# The nodes that get learned costs, in millimetres outward from the bone.
DEPTHS = (-1.5, 7.5)
# Room around the mean shape's cartilage: for a large knee, its columns and the patches around their nodes.
_GROWTH, _MARGIN = 1.2, 13.0

_HESSIAN_WIDTHS = (0.5, 1.0, 2.0)
_GRADIENT_WIDTHS = (0.36, 0.7, 1.4)
_LAPLACIAN_WIDTHS = (0.36, 0.7)
NAMES = (
    *(f"hessian {rank} at {width}" for width in _HESSIAN_WIDTHS for rank in range(3)),
    *(f"{source} gradient at {width}" for source in ("intensity", "probability") for width in _GRADIENT_WIDTHS),
    *("intensity", "smoothed intensity", "probability"),
    *(f"laplacian at {width}" for width in _LAPLACIAN_WIDTHS),
    "gabor",
    *("mean", "variance", "skewness", "kurtosis"),
    *("horizontal haar", "vertical haar", "diagonal haar"),
    *("probability along the column", "intensity along the column"),
    *("depth", "depth above usual cartilage", "coverage", "room to the other bone", "share of the gap", "voxel length"),
    *("layer intensity", "layer intensity along the column", "wide layer intensity"),
    *("layer probability", "depth left by the probability"),
)
# What varies slowly is read at every third node, about once a voxel, and interpolated.
_STRIDE = 3
_FILTER_REACH = 2 * max(_HESSIAN_WIDTHS) / VOXEL
_GABOR_WAVELENGTH = 2.0
_HAAR_SHIFT = 0.375 / VOXEL
_UNITS = np.eye(3, dtype=np.float32)


@dataclass(frozen=True)
class Joint:
    """One bone's cartilage zone: its columns, and the scan resampled around them.

    Attributes
    ----------
    profiles
        The columns of the shape's cartilage zone, cut to `DEPTHS`.
    box
        Intensities along the axes of the mean shape. Its size depends on that shape alone.
    level
        The intensity of cartilage in the scan, which is 1 in `box`.
    gaps
        Each column's distance from the other bone.
    """

    shape: BoneShape
    profiles: Profiles
    box: Volume
    level: float
    gaps: FloatArray

    @classmethod
    def of(cls, whole: Profiles, shape: BoneShape, other_bone: Mesh) -> Self:
        """Cut the joint out of a bone's columns and their scan."""
        profiles = whole.only(shape.zone).trimmed(learned_nodes(whole))
        mean, found = shape.mean.vertices[shape.zone], profiles.columns.points[:, profiles.columns.base].astype(float)
        axes = orthogonal_procrustes(mean - mean.mean(axis=0), found - found.mean(axis=0))[0].T
        size = np.ceil((_GROWTH * np.ptp(mean, axis=0) + 2 * _MARGIN) / VOXEL).astype(int)
        along = found @ axes
        affine = np.eye(4)
        affine[:3] = axes @ np.column_stack([VOXEL * np.eye(3), (along.min(0) + along.max(0) - VOXEL * size) / 2])
        level = cartilage_level(profiles, shape)
        box = Volume(resampled(whole.scan.volume, affine, size) / np.float32(level), affine)
        return cls(shape, profiles, box, level, KDTree(other_bone.vertices).query(found)[0])

    def along_surface(self, values: FloatArray, rounds: int) -> FloatArray:
        """Blur (n_columns, n_nodes) values between neighbouring columns, each depth by itself."""
        field = np.zeros((len(self.shape.zone), values.shape[1] + 1), np.float32)
        field[self.shape.zone] = np.column_stack([values, np.ones(len(values))])
        field = self.shape.mean.smooth_values(field, rounds)[self.shape.zone]
        return field[:, :-1] / field[:, -1:]


def learned_nodes(profiles: Profiles) -> BoolArray:
    """Mark the nodes of a column that get learned costs."""
    return (profiles.offsets > DEPTHS[0] - 1e-3) & (profiles.offsets < DEPTHS[1] + 1e-3)


def filtered(values: FloatArray, taps: Array) -> Array:
    """Apply one filter along all three axes. OpenCV does this ten times faster than SciPy."""
    planes = np.array([cv2.sepFilter2D(plane, -1, taps, taps) for plane in values])
    return cv2.sepFilter2D(planes.reshape(len(values), -1), -1, np.ones(1), taps).reshape(values.shape)


def blurred(values: FloatArray, width: float) -> FloatArray:
    """Blur a box by a Gaussian of `width` millimetres."""
    return filtered(values, cv2.getGaussianKernel(2 * round(3 * width / VOXEL) + 1, width / VOXEL))


def node_features(joint: Joint, probability: FloatArray | None) -> FloatArray:
    """Give an (n_columns, n_nodes, len(NAMES)) table. Without a probability volume, its features are zero."""
    profiles = joint.profiles
    voxels = joint.box.to_indices(profiles.columns.points).astype(np.float32)
    n_columns, n_nodes, _ = voxels.shape
    table = np.zeros((len(NAMES), n_columns, n_nodes), np.float32)
    sparse = np.ascontiguousarray(between_nodes(voxels, np.arange(0, n_nodes + _STRIDE - 1, _STRIDE)))
    # The box has room for the largest knee, which need not be filtered.
    first = (sparse.min(axis=(0, 1)) - _FILTER_REACH).clip(0).astype(int)
    used = tuple(map(slice, first, (sparse.max(axis=(0, 1)) + _FILTER_REACH).clip(first + 1).astype(int)))
    chances = None if probability is None else probability[used]
    for name, values in _slow_features(joint.box.values[used], chances, sparse - first.astype(np.float32)):
        table[NAMES.index(name)] = between_nodes(values, np.arange(n_nodes) / _STRIDE)
    for name, values in _column_features(joint, probability, voxels):
        table[NAMES.index(name)] = values
    return np.ascontiguousarray(np.moveaxis(table, 0, -1))


def _column_features(
    joint: Joint, probability: FloatArray | None, voxels: FloatArray
) -> Iterator[tuple[str, FloatArray]]:
    profiles, shape = joint.profiles, joint.shape
    intensity = profiles.values / np.float32(joint.level)
    yield "intensity", intensity.clip(0, 3)
    yield "intensity along the column", _squashed(profiles.smoothed(0.25, 1) / joint.level)
    # Cartilage is a layer, so blurring at one depth removes noise and keeps its edges.
    layer = joint.along_surface(intensity.clip(0, 3), 2)
    yield "layer intensity", layer
    yield "layer intensity along the column", np.gradient(layer, profiles.columns.spacing, axis=1)
    yield "wide layer intensity", joint.along_surface(layer, 10)
    phases = np.arange(-2.0, 2.01, profiles.columns.spacing)
    wave = np.exp(-(phases**2) / 1.3 + 2j * np.pi * phases / _GABOR_WAVELENGTH)
    parts = [ndimage.correlate1d(intensity, part - part.mean(), mode="nearest") for part in (wave.real, wave.imag)]
    yield "gabor", _squashed(np.hypot(*parts))
    if probability is not None:
        chances = _read(probability, voxels)
        yield "probability", chances
        yield "probability along the column", np.gradient(chances, axis=1)
        layer = joint.along_surface(chances, 10)
        yield "layer probability", layer
        yield "depth left by the probability", layer.sum(axis=1)[:, None] * profiles.columns.spacing - profiles.offsets
    yield "room to the other bone", (joint.gaps[:, None] - profiles.offsets).clip(-2, 10)
    yield "share of the gap", profiles.offsets / joint.gaps[:, None].clip(1)
    yield "voxel length", np.log(profiles.blur)[:, None]
    yield "depth", profiles.offsets
    yield "depth above usual cartilage", profiles.offsets - shape.thickness[profiles.vertices, None]
    yield "coverage", shape.coverage[profiles.vertices, None]


def _slow_features(box: FloatArray, probability: FloatArray | None, at: FloatArray) -> Iterator[tuple[str, FloatArray]]:
    for width in _HESSIAN_WIDTHS:
        for rank, values in enumerate(_eigenvalues(_hessian(blurred(box, width), at))):
            yield f"hessian {rank} at {width}", _squashed(values)
    for width in _GRADIENT_WIDTHS:
        smooth = blurred(box, width)
        ahead, behind = _around(smooth, at)
        yield f"intensity gradient at {width}", _squashed(np.linalg.norm(ahead - behind, axis=0))
        if width in _LAPLACIAN_WIDTHS:
            centre = _read(smooth, at)
            yield f"laplacian at {width}", _squashed((ahead + behind - 2 * centre).sum(axis=0))
        if width == _LAPLACIAN_WIDTHS[-1]:
            yield "smoothed intensity", centre.clip(0, 3)
        if probability is not None:
            ahead, behind = _around(blurred(probability, width), at)
            yield f"probability gradient at {width}", np.linalg.norm(ahead - behind, axis=0)
    yield from _box_features(box, at)


def _box_features(box: FloatArray, at: FloatArray) -> Iterator[tuple[str, FloatArray]]:
    """Give the moments and the Haar-like features of a cube of three voxels."""
    taps, centred = np.full(3, 1 / 3), box.clip(0, 3) - np.float32(1)
    means = filtered(centred, taps)
    mean, power, moments = _read(means, at), centred, []
    for _ in range(3):
        power = power * centred
        moments.append(_read(filtered(power, taps), at))
    second, third, fourth = moments
    variance = (second - mean**2).clip(1e-3)
    yield "mean", mean
    yield "variance", np.sqrt(variance)
    yield "skewness", _squashed((third - 3 * mean * second + 2 * mean**3) / variance**1.5)
    yield "kurtosis", _squashed((fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2)
    back, up = _HAAR_SHIFT * _UNITS[1:]
    a, b, c, d = (_read(means, at + shift) for shift in (back + up, back - up, up - back, -back - up))
    yield "horizontal haar", _squashed(a + b - c - d)
    yield "vertical haar", _squashed(a - b + c - d)
    yield "diagonal haar", _squashed(a - b - c + d)


def _hessian(smooth: FloatArray, at: FloatArray) -> FloatArray:
    """Give second differences as a (3, 3, ...) array."""
    ahead, behind = _around(smooth, at)
    twice = 2 * _read(smooth, at)
    hessian = np.empty((3, *ahead.shape), np.float32)
    hessian[range(3), range(3)] = ahead + behind - twice
    for i, j in combinations(range(3), 2):
        diagonal = _read(smooth, at + _UNITS[i] + _UNITS[j]) + _read(smooth, at - _UNITS[i] - _UNITS[j]) - twice
        hessian[i, j] = hessian[j, i] = (diagonal - hessian[i, i] - hessian[j, j]) / 2
    return hessian


def _eigenvalues(matrices: FloatArray) -> FloatArray:
    """Solve symmetric (3, 3, ...) matrices in closed form, which is many times faster than LAPACK on so many."""
    mean = np.trace(matrices) / 3
    (a, b, c), (_, d, e), (_, _, f) = deviation = matrices - mean * _UNITS.reshape(3, 3, *[1] * mean.ndim)
    spread = np.sqrt((deviation**2).sum(axis=(0, 1)) / 6).clip(1e-8)
    determinant = a * (d * f - e * e) - b * (b * f - c * e) + c * (b * e - c * d)
    angle = np.arccos((determinant / (2 * spread**3)).clip(-1, 1)) / 3
    return np.array([mean + 2 * spread * np.cos(angle + third * 2 * np.pi / 3) for third in (1, 2, 0)])


def _around(values: FloatArray, at: FloatArray) -> tuple[FloatArray, FloatArray]:
    ahead, behind = (np.array([_read(values, at + sign * unit) for unit in _UNITS]) for sign in (1, -1))
    return ahead, behind


def _read(values: FloatArray, at: FloatArray) -> FloatArray:
    return sample(Volume(values, np.eye(4)), at)


def _squashed(values: FloatArray) -> FloatArray:
    """Draw in long tails, as trees pick their thresholds evenly between a feature's extremes."""
    return np.sign(values) * np.sqrt(np.abs(values))
