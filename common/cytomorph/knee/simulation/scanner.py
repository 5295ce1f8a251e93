"""A phantom in a scanner: slices, blur, chemical shift, coil shading and noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray
from cytomorph.knee.choices import Contrast
from cytomorph.knee.simulation.anatomy import Anatomy
from cytomorph.knee.simulation.contrasts import N_FATTY, N_TISSUES, draw_tissues
from cytomorph.knee.simulation.painting import paint_slice
from cytomorph.knee.simulation.phantom import Phantom
from cytomorph.surfaces.volume import CANONICAL_AXES, Volume

# The field of view, in LPS, and the pixel of the Osteoarthritis Initiative's sagittal DESS series.
FIELD_OF_VIEW_MM = np.array([112.0, 140.0, 140.0])
PIXEL_MM = 140 / 384

_CARTILAGE_SIGNAL = 400
_THIN_SLICE_MM, _SHARPEST_EDGE_MM = 0.8, 0.45
_MOST_PLANES = 4


@dataclass(frozen=True)
class Simulated:
    """A scan, and on the same grid the structures that it shows."""

    scan: Volume
    labels: Volume
    side: str


@dataclass(frozen=True)
class Protocol:
    """How a scan is taken. Lengths are in millimetres.

    Attributes
    ----------
    axes
        Its columns are the directions of slices, rows and columns in LPS.
    slice_width
        What a slice averages, as a multiple of the distance between slices.
    blur, chemical_shift
        Along rows and columns: the standard deviation of the blur in pixels, and how far fat is displaced.
    shading
        The standard deviation of the coil's log gain.
    """

    slice_thickness: float
    pixel_size: float
    axes: FloatArray
    slice_width: float = 1.0
    blur: tuple[float, float] = (0.3, 0.5)
    chemical_shift: tuple[float, float] = (0.0, 0.0)
    shading: float = 0.13

    @classmethod
    def draw(cls, slice_thickness: float, pixel_size: float, axes: FloatArray, rng: np.random.Generator) -> Self:
        """Vary all but the voxels."""
        # Thick slices are read at a low bandwidth, which moves fat further.
        most, skew = (min(2.5 * pixel_size, 1.2), 1.0) if slice_thickness < 2 else (min(4 * pixel_size, 2.0), 0.6)
        draw = rng.uniform(-1, 1)
        shift = rng.permutation([np.sign(draw) * abs(draw) ** skew * most, 0.0])
        blur = rng.uniform(0.3, 0.5 + 0.2 / pixel_size, 2)
        width = rng.uniform(0.85, 1.7 if slice_thickness < 2 else 1.1)
        return cls(slice_thickness, pixel_size, axes, width, tuple(blur), tuple(shift), rng.uniform(0.05, 0.3))

    def grid(self, low: FloatArray, high: FloatArray) -> Volume:
        """Give a blank volume that fills a box in LPS."""
        spacing = np.array([self.slice_thickness, self.pixel_size, self.pixel_size])
        shape = np.rint(np.abs((high - low) @ self.axes) / spacing).astype(int)
        affine = np.eye(4)
        affine[:3, :3] = self.axes * spacing
        affine[:3, 3] = (low + high) / 2 - affine[:3, :3] @ (shape - 1) / 2
        return Volume(np.broadcast_to(np.uint8(0), shape), affine)

    def tissue_shares(self, phantom: Phantom, grid: Volume, index: int, reach: float = np.inf) -> ByteArray:
        """Give one slice's (N_TISSUES, n_rows, n_columns) shares out of 255, up to `reach` from the cartilage."""
        width = self.slice_width * self.slice_thickness
        count = int(np.clip(round(width / max(_THIN_SLICE_MM, self.pixel_size)), 1, _MOST_PLANES))
        planes = index + self.slice_width * ((np.arange(count) + 0.5) / count - 0.5)
        shares = np.zeros((N_TISSUES, *grid.values.shape[1:]), np.uint8)
        paint_slice(phantom.scene, grid.affine, planes, max(self.pixel_size, _SHARPEST_EDGE_MM), float(reach), shares)
        shift = np.column_stack([np.eye(2), np.array(self.chemical_shift[::-1]) / self.pixel_size])
        for tissue, share in enumerate(shares):
            if tissue < N_FATTY:
                share[:] = cv2.warpAffine(share, shift, share.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
            share[:] = self._blurred(share)
        return shares

    def noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
        """Draw a slice of noise with unit variance. Fewer lines are measured than are shown, so it is blurred too."""
        noise = self._blurred(rng.standard_normal(shape, np.float32))
        return noise / noise.std()

    def scans(self, phantom: Phantom, contrasts: Sequence[Contrast], rng: np.random.Generator) -> list[Volume]:
        """Scan the whole knee once in each contrast."""
        grid = self.grid(-FIELD_OF_VIEW_MM / 2, FIELD_OF_VIEW_MM / 2)
        tissues, noises = zip(*(draw_tissues(contrast, rng) for contrast in contrasts), strict=True)
        signals, shape = np.array(tissues, np.float32) / 255, grid.values.shape
        gains = [_coil_gains(shape, self.shading, rng) for _ in contrasts]
        scans = np.empty((len(contrasts), *shape), np.uint16)
        for index in range(shape[0]):
            planes = np.tensordot(signals, self.tissue_shares(phantom, grid, index), 1)
            for scan, plane, gain, level in zip(scans, planes, gains, noises, strict=True):
                plane *= cv2.resize(gain[index], shape[:0:-1], interpolation=cv2.INTER_CUBIC)
                # The magnitude of a signal with complex noise is Rician.
                real, imaginary = (np.float32(level) * self.noise(plane.shape, rng) for _ in range(2))
                scan[index] = np.rint(_CARTILAGE_SIGNAL * np.sqrt((plane + real) ** 2 + imaginary**2))
        return [Volume(scan, grid.affine) for scan in scans]

    def _blurred(self, plane: Array) -> Array:
        return cv2.GaussianBlur(plane, (5, 5), sigmaX=self.blur[1], sigmaY=self.blur[0])


def simulate_scan(
    labels: Volume,
    rng: np.random.Generator,
    *,
    contrast: Contrast = "dess",
    slice_thickness: float = 0.7,
    pixel_size: float = PIXEL_MM,
    mirror: bool = False,
    worn: bool = False,
) -> Simulated:
    """Paint a sagittal scan of a label map in a random pose.

    `mirror` turns a right knee into a left one, or back. `worn` thins the cartilage at random and cuts defects into it.
    """
    anatomy = Anatomy.of(labels, rng)
    phantom = Phantom.draw(anatomy, rng, mirror=mirror, worn=worn)
    voxels = (slice_thickness, pixel_size, CANONICAL_AXES)
    protocol = Protocol.draw(*voxels, rng) if contrast == "random" else Protocol(*voxels)
    [scan] = protocol.scans(phantom, [contrast], rng)
    return Simulated(scan, phantom.labels_on(scan), "right" if anatomy.is_right != mirror else "left")


def _coil_gains(shape: tuple[int, ...], shading: float, rng: np.random.Generator) -> FloatArray:
    """Give a few smooth gains across each slice."""
    knots = rng.normal(0, shading, (3, 16)).astype(np.float32)
    return np.exp(cv2.resize(knots, (16, shape[0]), interpolation=cv2.INTER_CUBIC)).reshape(-1, 4, 4)
