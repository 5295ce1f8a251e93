"""Distances and noise on grids, from which tissues are painted at any point."""

import cv2
import numpy as np
from scipy import ndimage, special

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.surfaces.volume import Volume

FAR_MM = 100.0
_FINE_MM, _BLUR_MM = 0.7, 0.5


def distance_to(mask: BoolArray, spacing: FloatArray) -> FloatArray:
    """Measure millimetres to a mask's border from outside it."""
    if not mask.any():
        return np.full(mask.shape, FAR_MM, np.float32)
    between_centres = ndimage.distance_transform_edt(~mask, spacing)
    return np.maximum(between_centres - 0.35 * spacing.mean(), 0).astype(np.float32)


def signed_distance(mask: Volume) -> Volume:
    """Measure millimetres to a mask's border, negative inside. Near the border that is good to well within a voxel."""
    fine = resized(Volume(mask.values.astype(np.float32), mask.affine), np.maximum(mask.spacing, _FINE_MM))
    blur = max(_BLUR_MM, 0.6 * float(fine.spacing.min()))
    shares = ndimage.gaussian_filter(fine.values, blur / fine.spacing, mode="nearest", truncate=3.0)
    # A blurred edge is a normal distribution function of the distance from it.
    table = -np.hypot(blur, 0.3 * _FINE_MM) * special.ndtri(np.linspace(0.002, 0.998, 1021))
    near = table.astype(np.float32)[(1020 * shares + 0.5).astype(np.int16)]
    coarse = resized(Volume(shares, fine.affine), np.maximum(fine.spacing, 2 * _FINE_MM))
    is_inside = coarse.values > 0.5
    far = distance_to(is_inside, coarse.spacing) - distance_to(~is_inside, coarse.spacing)
    far = resized(Volume(ndimage.gaussian_filter(far, 0.7), coarse.affine), fine.spacing).values
    return Volume(near + (np.abs(near) / blur - 1.8).clip(0, 1) * (far - near), fine.affine)


def resized(volume: Volume, spacing: FloatArray) -> Volume:
    """Resample to about this spacing, over the same field of view."""
    shape = np.maximum(np.rint(volume.values.shape * volume.spacing / spacing), 2).astype(int)
    ratios = volume.values.shape / shape
    method = cv2.INTER_AREA if ratios.prod() > 1 else cv2.INTER_LINEAR
    planes = np.array([cv2.resize(plane, shape[:0:-1].tolist(), interpolation=method) for plane in volume.values])
    rows = planes.reshape(len(planes), -1)
    values = cv2.resize(rows, (rows.shape[1], int(shape[0])), interpolation=method).reshape(shape)
    scaling = np.diag([*ratios, 1.0])
    scaling[:3, 3] = (ratios - 1) / 2
    return Volume(values, volume.affine @ scaling)


def noise_tile(size: int, n_channels: int, rng: np.random.Generator) -> FloatArray:
    """Draw smooth noise of unit variance that repeats after `size` cells. The first cell follows the last."""
    white = rng.standard_normal((size, size, size, n_channels), np.float32)
    noise = ndimage.gaussian_filter(white, (1, 1, 1, 0), mode="wrap")
    return np.pad(noise / noise.std(), [(0, 1), (0, 1), (0, 1), (0, 0)], mode="wrap")
