"""A knee placed in a scanner: its pose, slices, coil shading and noise."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.knee import labels as label
from cytomorph.knee.choices import Contrast
from cytomorph.knee.measuring.frames import frames_of
from cytomorph.knee.simulation.contrasts import draw_tissues
from cytomorph.knee.simulation.fields import Grid, slice_of, smooth_noise
from cytomorph.knee.simulation.layout import lay_out
from cytomorph.knee.simulation.painting import Painter
from cytomorph.knee.simulation.resampling import SmoothLabels
from cytomorph.surfaces.volume import CANONICAL_AXES, Volume, to_canonical

# The field of view and pixel of the Osteoarthritis Initiative's sagittal DESS series.
FIELD_OF_VIEW_MM = (112.0, 140.0, 140.0)
PIXEL_MM = 140 / 384

_MAX_TURN_DEGREES = 10.0
_MAX_SHIFT_MM = (4.0, 8.0, 6.0)
_FULL_SCALE = 1000
_BONES = (label.FEMUR, label.TIBIA, label.PATELLA, label.FEMORAL_LESION, label.TIBIAL_LESION, label.PATELLAR_LESION)
_CARTILAGES = (label.FEMORAL_CARTILAGE, label.TIBIAL_CARTILAGE, label.PATELLAR_CARTILAGE)


@dataclass(frozen=True)
class Simulated:
    """A scan, and on the same grid the four structures that it shows."""

    scan: Volume
    labels: Volume
    side: str


def simulate_scan(
    labels: Volume,
    rng: np.random.Generator,
    *,
    contrast: Contrast = "dess",
    slice_thickness: float = 0.7,
    pixel_size: float = PIXEL_MM,
    mirror: bool = False,
) -> Simulated:
    """Paint a sagittal scan of a label map in a random pose. `mirror` turns a right knee into a left one, or back."""
    known = np.where(labels.values <= label.PATELLAR_LESION, labels.values, 0)
    frames = frames_of(Volume(label.four_structures(known), labels.affine))
    is_right, turn = frames.side == "right", frames.femur.upright()
    trusts_header = np.diag(turn).min() > np.cos(np.radians(35))
    labels = label.close_gaps(to_canonical(Volume(known, labels.affine if trusts_header else turn @ labels.affine)))
    to_knee, centre = _knee_coordinates(labels, is_right)
    labels = _without_ragged_ends(labels)
    pose = _draw_pose(centre, mirror, rng)
    anatomy = SmoothLabels(Volume(labels.values, pose @ labels.affine))

    grid = _scan_grid(slice_thickness, pixel_size)
    per_slice = max(round(slice_thickness / max(0.7, pixel_size)), 1)
    thin = grid.with_shape((per_slice * grid.shape[0], *grid.shape[1:]))
    coarse = grid.with_spacing(max(1.3, pixel_size))
    layout = lay_out(anatomy.winners(coarse.affine, coarse.shape), coarse, to_knee @ np.linalg.inv(pose), rng)
    groups = np.array([np.isin(np.arange(256), members) for members in (_BONES, _CARTILAGES)], np.uint8)
    bone, cartilage = anatomy.shares(thin.affine, thin.shape, groups)
    tissues = draw_tissues(contrast, rng)
    painter = Painter(thin, bone, cartilage, layout, tissues, rng)

    shading = 0.13 * smooth_noise(coarse.with_spacing(6.0), 60.0, rng)
    scan = np.empty(grid.shape, np.uint16)
    for index in range(len(scan)):
        signal = np.mean([painter.paint(per_slice * index + part) for part in range(per_slice)], axis=0)
        signal *= np.exp(slice_of(shading, index, grid.shape))
        scan[index] = np.rint(_FULL_SCALE * _acquired(signal, tissues.noise, rng))
    truth = label.clean(Volume(anatomy.winners(grid.affine, grid.shape), grid.affine))
    return Simulated(Volume(scan, grid.affine), truth, "right" if is_right != mirror else "left")


def _knee_coordinates(labels: Volume, is_right: bool) -> tuple[FloatArray, FloatArray]:
    """Give the map to the layout's coordinates, and the middle of the knee."""
    sparse = label.four_structures(labels.values[:, ::2, ::2])
    directions = labels.affine[:3, :3] / labels.spacing * [1, -1, 1]
    axes = directions[:, [0, 2, 1]].T  # To the patient's right, back and up.
    tibia = labels.to_points(np.argwhere(sparse == label.TIBIA) * [1, 2, 2]) @ axes.T
    top = np.quantile(tibia[:, 2], 0.98)
    plateau = tibia[tibia[:, 2] > top - 15]
    low, high = np.quantile(plateau, [0.002, 0.998], axis=0)
    origin = np.array([*(low + high)[:2] / 2, top])
    scales = np.array([1 if is_right else -1, 1, 1]) * 75 / max(high[0] - low[0], 1.0)
    to_knee = np.eye(4)
    to_knee[:3] = scales[:, None] * np.column_stack([axes, -origin])
    return to_knee, (origin + np.array([0, -4, 12])) @ axes


def _without_ragged_ends(labels: Volume) -> Volume:
    """Crop to where both shafts are whole, so that they run on to the edge of any scan."""
    areas = np.count_nonzero(labels.values, axis=(0, 2))
    reach = max(round(2 / labels.spacing[1]), 1)

    def first_whole(areas: IntArray) -> int:
        return int(np.argmax((areas[:-reach] > 0) & (areas[:-reach] >= 0.92 * areas[reach:])))

    start, stop = first_whole(areas), len(areas) - first_whole(areas[::-1])
    return labels.crop((slice(0, None), slice(start, stop), slice(0, None)))


def _draw_pose(centre: FloatArray, mirror: bool, rng: np.random.Generator) -> FloatArray:
    turn = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * _MAX_TURN_DEGREES, degrees=True).as_matrix()
    pose = np.eye(4)
    pose[:3, :3] = turn * [-1 if mirror else 1, 1, 1]
    pose[:3, 3] = CANONICAL_AXES @ (rng.uniform(-1, 1, 3) * _MAX_SHIFT_MM) - pose[:3, :3] @ centre
    return pose


def _scan_grid(slice_thickness: float, pixel_size: float) -> Grid:
    spacing = np.array([slice_thickness, pixel_size, pixel_size])
    shape = np.rint(FIELD_OF_VIEW_MM / spacing).astype(int)
    affine = np.eye(4)
    affine[:3, :3] = CANONICAL_AXES * spacing
    affine[:3, 3] = -affine[:3, :3] @ (shape - 1) / 2
    return Grid(tuple(shape.tolist()), affine)


def _acquired(signal: FloatArray, noise_level: float, rng: np.random.Generator) -> FloatArray:
    """Take the magnitude of signal plus complex noise, which is Rician. Fewer lines are measured than are shown."""
    white = rng.standard_normal((*signal.shape, 2), np.float32)
    across = np.array([0.15, 0.7, 0.15])
    noise = cv2.sepFilter2D(white, -1, across * noise_level / np.linalg.norm(across), np.ones(1))
    return np.hypot(cv2.sepFilter2D(signal, -1, across, np.ones(1)) + noise[..., 0], noise[..., 1])
