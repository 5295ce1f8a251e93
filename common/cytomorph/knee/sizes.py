"""Whether a knee has a size that knees have. If it has not, the header's voxel size is wrong."""

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.knee.labels import AnatomyError

_EXTENTS_MM = (40.0, 700.0)
# The femur's width across its condyles in millimetres and, as shares of that, their depth from front to back and how
# far they reach below their axis. In 28 manual maps these are 74 to 95, 0.75 to 0.91 and 0.26 to 0.34.
_POSSIBLE = np.array([(45, 125), (0.5, 1.3), (0.14, 0.6)])
_LIKELY = np.array([(60, 99), (0.68, 0.99), (0.21, 0.4)])


def check_extent(points: FloatArray, spacing: FloatArray) -> None:
    """Refuse labelled (n, 3) points, before any memory is taken for a mesh of them."""
    length = float(np.ptp(points, axis=0).max())
    if not _EXTENTS_MM[0] < length < _EXTENTS_MM[1]:
        raise AnatomyError(f"its labels span {length:.3g} mm, which no knee does. {_advice(spacing)}")


def doubts_about_size(condyles: FloatArray, spacing: FloatArray) -> list[str]:
    """Judge the (n, 3) points of a femur's lower end, in its own frame. Raise an AnatomyError if no knee is so."""
    width, depth = np.ptp(condyles[:, :2], axis=0)
    size = (
        f"femur is {width:.0f} mm wide and {depth:.0f} mm deep, with condyles {-2 * condyles[:, 2].min():.0f} mm high"
    )
    found = np.array([width, depth / width, -condyles[:, 2].min() / width])
    if (found.clip(*_POSSIBLE.T) != found).any():
        raise AnatomyError(f"its {size}, which no knee is. {_advice(spacing)}")
    if (found.clip(*_LIKELY.T) != found).any():
        return [f"The {size}, which is unlikely for an adult. {_advice(spacing)}"]
    return []


def _advice(spacing: FloatArray) -> str:
    return f"Check its voxel size, {' x '.join(f'{size:.3g}' for size in spacing)} mm."
