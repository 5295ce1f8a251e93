"""One landmark on every image, with all specimens turned and scaled alike, so that a stray stands out."""

from typing import NamedTuple

import numpy as np

from cytomorph.dataset import Dataset, Specimen
from cytomorph.shapes.pose import Pose, as_complex
from cytomorph.shapes.procrustes import align_shapes, has_extent

# Half the side of a cell, in specimen radii. A lone point has no radius, and gets pixels.
_REACH, _LONE_REACH = 0.18, 48
_LEAST_SPECIMENS, _STRAY = 8, 4.0


class Cell(NamedTuple):
    """`offset` is the point's distance from its usual place in the shape, in units of the median such distance."""

    specimen: Specimen
    pose: Pose
    offset: float
    is_stray: bool


def contact_sheet(dataset: Dataset, landmark: int) -> list[Cell]:
    """Give a cell for each specimen that has the landmark, with the farthest from the usual place first."""
    dataset = dataset.select(np.isfinite(dataset.points[:, landmark, 0]))
    shapes = as_complex(dataset.points)
    points, is_marked = shapes[:, landmark], np.count_nonzero(np.isfinite(shapes), axis=0) > 0
    poses, offsets = [Pose(_LONE_REACH / _REACH, 0j)] * len(shapes), np.zeros(len(shapes))
    if len(shapes) and has_extent(shapes):
        _, poses, aligned = align_shapes(shapes[:, is_marked])
        places = aligned[:, int(is_marked[:landmark].sum())]
        offsets = np.abs(places - complex(np.median(places.real), np.median(places.imag)))
        offsets = np.nan_to_num(offsets / max(float(np.median(offsets)), 1e-3))
    can_judge = len(shapes) >= _LEAST_SPECIMENS
    cells = [
        Cell(one, Pose(pose.factor * _REACH, complex(point), pose.mirrored), offset, can_judge and offset > _STRAY)
        for one, pose, point, offset in zip(dataset.specimens, poses, points, offsets.tolist(), strict=True)
    ]
    return sorted(cells, key=lambda cell: -cell.offset)
