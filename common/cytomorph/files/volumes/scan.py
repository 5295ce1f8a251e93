"""What every volume reader gives, and the checks that they share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cytomorph.errors import VolumeError
from cytomorph.files.disk import MAX_VOLUME_VOXELS
from cytomorph.knee.choices import Side
from cytomorph.surfaces.volume import CANONICAL_AXES, Volume

NO_SPACING = "does not state its voxel size along all three axes. Convert the original scan with `knee convert`."
NO_SIDE = "so it cannot tell a left knee from a right one."

_UNITS = {
    1e3: ("m", "meter", "metre"),
    25.4: ("in", "inch", "inches"),
    10.0: ("cm", "centimeter", "centimetre"),
    1.0: ("mm", "millimeter", "millimetre"),
    1e-3: ("um", "\u03bcm", "\\u00b5m", "micron", "micrometer", "micrometre"),
    1e-6: ("nm", "nanometer", "nanometre"),
}


class SeriesChoice(NamedTuple):
    """Which scan to take from an exam, by its series number and its echo. None takes the obvious one."""

    series: int | None = None
    echo: int | None = None


@dataclass(frozen=True)
class Scan:
    """A volume with what its file says about it.

    Attributes
    ----------
    volume
        Indexed (slice, row, column), as in the file.
    is_oriented
        Whether the file says how it lies in the patient. If not, the affine has the right voxel size but its axes are
        a guess that may be mirrored, so a left knee cannot be told from a right one.
    notes
        What was chosen or passed over in reading it.
    warnings
        Where its header contradicts itself.
    stated_side
        The side that its header names, if any.
    label_names
        What its header calls the values, if it is a label map.
    """

    volume: Volume
    is_oriented: bool
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    stated_side: Side = "unknown"
    label_names: Mapping[int, str] = field(default_factory=dict)


def millimetres(unit: str) -> float:
    """Give the length of a unit, or 0 if it is not known."""
    name = unit.strip().casefold()
    return next((length for length, names in _UNITS.items() if name in names or name.removesuffix("s") in names[1:]), 0)


def is_placeholder(volume: Volume) -> bool:
    """Recognise what ITK, NiBabel and `stack_volume` write when they know no place. No scanner gives these exactly."""
    directions = volume.affine[:3, :3] / volume.spacing
    defaults = (np.eye(3)[:, ::-1], np.diag([-1, -1, 1])[:, ::-1], CANONICAL_AXES)
    return not volume.affine[:3, 3].any() and any(np.allclose(directions, axes) for axes in defaults)


def squared(volume: Volume) -> Volume:
    """Undo the rounding of a header's directions, for which ITK would refuse the results that we write."""
    directions = volume.affine[:3, :3] / volume.spacing
    if np.allclose(directions.T @ directions, np.eye(3), atol=1e-5):
        return volume
    left, _, right = np.linalg.svd(directions)
    affine = volume.affine.copy()
    affine[:3, :3] = left @ right * volume.spacing
    return Volume(volume.values, affine)


def has_valid_axes(volume: Volume) -> bool:
    """Tell whether the affine is finite, and its axes are square to each other."""
    if not (np.isfinite(volume.affine).all() and volume.spacing.all() and list(volume.affine[3]) == [0, 0, 0, 1]):
        return False
    directions = volume.affine[:3, :3] / volume.spacing
    return np.allclose(directions.T @ directions, np.eye(3), atol=0.01)


def check_shape(shape: Sequence[int]) -> None:
    """Refuse, from its header alone, what is not one volume of a size that we accept."""
    extents = [extent for extent in shape if extent != 1]
    described = " x ".join(map(str, shape))
    if len(extents) < 3 or min(shape) < 1:
        raise VolumeError(f"is not a 3D volume: its size is {described}.")
    if len(extents) > 3:
        raise VolumeError(f"holds several volumes ({described}), such as echoes or channels. Save the one to use.")
    if math.prod(shape) > MAX_VOLUME_VOXELS:
        raise VolumeError(f"has {described} voxels, over the limit of {MAX_VOLUME_VOXELS:,}.")
