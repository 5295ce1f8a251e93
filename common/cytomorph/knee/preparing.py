"""A scan in the form that the segmenter reads: intensities on a common scale, and where there are any."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray
from cytomorph.errors import CytomorphError
from cytomorph.surfaces.sampling import is_inside, sample
from cytomorph.surfaces.volume import Volume

_COARSE_VOXEL = 1.5
_BRIGHTEST = 2.0
_SMALLEST_VIEW, _LARGEST_VIEW = 30.0, 600.0


class NoKneeError(CytomorphError):
    """A scan shows no knee that could be segmented. The message continues a sentence that starts with its name."""


@dataclass(frozen=True)
class PreparedScan:
    """A scan with normalised intensities, and a mask of where it has data.

    Attributes
    ----------
    volume
        0 is no signal, and 1 is bright tissue.
    has_data
        False in the padding that some scans have around their field of view.
    coarse
        A copy at low resolution, for the detector.
    """

    volume: Volume
    has_data: Volume
    coarse: Volume

    @classmethod
    def of(cls, scan: Volume) -> Self:
        """Normalise a scan, or refuse one that is not the size of a knee scan."""
        extent = scan.spacing * scan.values.shape
        if extent.min() < _SMALLEST_VIEW or extent.max() > _LARGEST_VIEW:
            size = " x ".join(f"{length:.3g}" for length in extent)
            raise NoKneeError(f"measures {size} mm, which is not the size of a knee scan. Check its voxel size.")
        values = np.subtract(scan.values, np.float32(scan.values.min()), dtype=np.float32, order="C")
        has_signal = values > 0
        if not has_signal.any():
            raise NoKneeError("is blank: all its voxels have the same value.")
        factors = np.maximum(np.rint(_COARSE_VOXEL / scan.spacing), 1).astype(int)
        blocks = block_means(Volume(values, scan.affine), factors)
        ceiling = np.quantile(blocks.values[blocks.values > 0], 0.99)
        bright = np.float32(np.quantile(blocks.values[blocks.values > 0.1 * ceiling], 0.9))
        values /= bright
        coarse = Volume(np.sqrt((blocks.values / bright).clip(0, _BRIGHTEST)), blocks.affine)
        return cls(Volume(values, scan.affine), Volume(_between_signals(has_signal), scan.affine), coarse)

    def sees(self, points: FloatArray) -> BoolArray:
        """Tell for each point whether the scan has data there."""
        weights = sample(Volume(self.has_data.values.view(np.uint8), self.has_data.affine), points)
        return is_inside(self.volume, points) & (weights > 0.9)


def block_means(volume: Volume, factors: IntArray) -> Volume:
    """Downsample a volume by averaging blocks of `factors` voxels."""
    values: Array = volume.values
    starts = np.array(values.shape) % factors // 2
    for axis, (factor, start) in enumerate(zip(factors, starts, strict=True)):
        if factor > 1:
            lines = np.moveaxis(values, axis, 0)[start:][: values.shape[axis] // factor * factor]
            total = np.add(lines[::factor], lines[1::factor], dtype=np.float32)
            for part in range(2, factor):
                total += lines[part::factor]
            values = np.moveaxis(total, 0, axis)
    to_fine = np.diag([*factors, 1.0])
    to_fine[:3, 3] = starts + (factors - 1) / 2
    return Volume(np.divide(values, factors.prod(), dtype=np.float32, order="C"), volume.affine @ to_fine)


def _between_signals(has_signal: BoolArray) -> BoolArray:
    """Fill each line of voxels from its first signal to its last, as black marrow is data and black padding is not."""
    filled = has_signal.copy()
    for axis, length in enumerate(has_signal.shape):
        places = np.arange(1, length + 1, dtype=np.min_scalar_type(length))
        places = places.reshape([-1 if other == axis else 1 for other in range(3)])
        # Maxima vectorise along any axis, which argmax does not.
        ahead, behind = ((has_signal * way).max(axis, keepdims=True) for way in (places, np.flip(places)))
        filled |= (places <= ahead) & (np.flip(places) <= behind)
    return filled
