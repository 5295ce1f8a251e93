"""A label map as smooth distance fields, from which any number of scans can be painted."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.knee import labels as label
from cytomorph.knee.measuring.frames import frames_of
from cytomorph.knee.simulation.fields import FAR_MM, signed_distance
from cytomorph.knee.simulation.layout import lay_out
from cytomorph.surfaces.volume import Volume, to_canonical

# Soft tissues are laid by their distance from a bone up to about here.
_MARGIN_MM = 10.0


@dataclass(frozen=True)
class Anatomy:
    """One knee's bones and soft tissues, as distance fields.

    Attributes
    ----------
    labels
        The map, upright and with whole shafts.
    solids
        For femur, tibia and patella, two channels: the distance to the bone, and to the bone with its cartilage.
    sites
        For each of them, points in its cartilage.
    layout
        The soft tissues.
    """

    labels: Volume
    solids: tuple[Volume, ...]
    sites: tuple[FloatArray, ...]
    layout: Volume
    centre: FloatArray
    is_right: bool

    @classmethod
    def of(cls, labels: Volume, rng: np.random.Generator) -> Self:
        """Turn a label map upright, and add the tissues that it leaves out."""
        known = np.where(labels.values <= label.PATELLAR_LESION, labels.values, 0)
        frames = frames_of(Volume(label.without_extras(known), labels.affine))
        is_right, turn = frames.side == "right", frames.femur.upright()
        trusts_header = np.diag(turn).min() > np.cos(np.radians(35))
        labels = to_canonical(Volume(known, labels.affine if trusts_header else turn @ labels.affine))
        to_knee, centre = _knee_coordinates(labels, is_right)
        labels = _without_ragged_ends(labels)
        layout, labels = lay_out(labels, to_knee, centre, rng), label.clean(labels)
        sparse = labels.crop(np.s_[::2, ::3, ::3])
        sites = [sparse.to_points(np.argwhere(sparse.values == value)) for value in label.CARTILAGE_OF.values()]
        solids = tuple(_distances(labels, bone) for bone in label.CARTILAGE_OF)
        return cls(labels, solids, tuple(sites), layout, centre, is_right)


def _distances(labels: Volume, bone: int) -> Volume:
    is_solid = (labels.values == bone) | (labels.values == label.CARTILAGE_OF[bone])
    if not is_solid.any():
        return Volume(np.full((2, 2, 2, 2), FAR_MM, np.float32), np.eye(4))
    box = label.bounding_box(is_solid, np.ceil(_MARGIN_MM / labels.spacing).astype(int))
    inner, outer = (
        signed_distance(Volume(mask, labels.affine).crop(box)) for mask in (labels.values == bone, is_solid)
    )
    return Volume(np.stack([inner.values, np.minimum(outer.values, inner.values)], -1, dtype=np.float32), inner.affine)


def _knee_coordinates(labels: Volume, is_right: bool) -> tuple[FloatArray, FloatArray]:
    """Give the map to the layout's coordinates, and the middle of the knee."""
    sparse = label.without_extras(labels.values[:, ::2, ::2])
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
