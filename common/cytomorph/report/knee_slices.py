"""Slices through a scan in three planes, with the outlines of a label map."""

from dataclasses import dataclass

import cv2
import numpy as np

from cytomorph.arrays import Array, ByteArray
from cytomorph.knee.labels import (
    FEMORAL_CARTILAGE,
    FEMUR,
    PATELLA,
    PATELLAR_CARTILAGE,
    TIBIA,
    TIBIAL_CARTILAGE,
    bounding_box,
)
from cytomorph.surfaces.volume import Volume

# Bones come last: where two outlines coincide, it is the bone's surface.
COLOURS = {
    FEMORAL_CARTILAGE: (255, 176, 0),
    TIBIAL_CARTILAGE: (255, 92, 205),
    PATELLAR_CARTILAGE: (255, 90, 70),
    FEMUR: (70, 180, 255),
    TIBIA: (60, 220, 150),
    PATELLA: (190, 160, 255),
}

_PIXEL_MM = 0.16
_MARGIN_MM = (12, 32, 26)
# For each plane, the axis that it cuts and where, as shares of the joint's extent.
_PLANES = {
    "Sagittal": (0, (0.12, 0.24, 0.42, 0.58, 0.76, 0.88)),
    "Coronal": (2, (0.42, 0.57, 0.72)),
    "Axial": (1, (0.15, 0.4, 0.65)),
}


@dataclass(frozen=True)
class Slice:
    """`index` counts along the axis that the plane cuts."""

    axis: int
    index: int
    picture: ByteArray


def draw_slices(scan: Volume, labels: Volume) -> dict[str, list[Slice]]:
    """Draw the scan's own voxel planes through the joint. Both volumes are in the canonical orientation."""
    is_cartilage = (labels.values == FEMORAL_CARTILAGE) | (labels.values == TIBIAL_CARTILAGE)
    joint = is_cartilage if is_cartilage.any() else np.ones_like(is_cartilage)
    extent, shown = bounding_box(joint), bounding_box(joint, np.rint(_MARGIN_MM / scan.spacing).astype(int))
    values, outlined = scan.values[shown], labels.values[shown]
    window = np.percentile(values[:, ::3, ::3].astype(np.float32), (0.5, 99.7))
    planes: dict[str, list[Slice]] = {}
    for name, (axis, shares) in _PLANES.items():
        planes[name] = []
        for share in shares:
            index = int(extent[axis].start + share * (extent[axis].stop - extent[axis].start))
            cuts = [np.take(block, index - shown[axis].start, axis) for block in (values, outlined)]
            spacing = np.delete(scan.spacing, axis)
            if axis:
                # As radiologists view them: head or front up, and the patient's right on the left.
                cuts, spacing = [cut[::-1].T for cut in cuts], spacing[::-1]
            planes[name].append(Slice(axis, index, _draw(cuts[0], cuts[1], spacing, window)))
    return planes


def _draw(values: Array, labels: Array, spacing: Array, window: Array) -> ByteArray:
    size = np.maximum(np.rint(spacing * values.shape / _PIXEL_MM), 1).astype(int)[::-1].tolist()
    shades = (cv2.resize(values.astype(np.float32), size) - window[0]) / max(window[1] - window[0], 1e-30)
    picture = np.repeat((255 * shades.clip(0, 1) ** 0.8).astype(np.uint8)[..., None], 3, axis=2)
    for value, colour in COLOURS.items():
        mask = cv2.resize((labels == value).astype(np.float32), size) > 0.5
        # The padding keeps an outline from closing along the picture's edge.
        padded = np.pad(mask, 3, mode="edge").astype(np.uint8)
        outlines, _ = cv2.findContours(padded, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(-3, -3))
        cv2.polylines(picture, outlines, True, colour, 2, cv2.LINE_AA)
    return picture
