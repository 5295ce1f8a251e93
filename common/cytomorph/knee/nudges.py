"""What a person draws to correct a surface."""

from dataclasses import dataclass

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.errors import CytomorphError
from cytomorph.knee.labels import NAMES

_LONGEST_STROKE = 2000.0


class NudgeError(CytomorphError):
    """A nudge cannot be applied."""


@dataclass(frozen=True, eq=False)
class Nudge:
    """A point or a line through which a surface should pass.

    Attributes
    ----------
    stroke
        Its name, by which it can be withdrawn.
    surface
        The label value of the structure whose outer surface it marks.
    points : (n_points, 3) array
        Millimetres in LPS. Several points are joined by straight lines.
    """

    stroke: str
    surface: int
    points: FloatArray

    def __post_init__(self) -> None:
        points = np.atleast_2d(np.asarray(self.points, float))
        object.__setattr__(self, "points", points)
        if self.surface not in NAMES:
            raise NudgeError(f"Stroke {self.stroke!r} is for surface {self.surface!r}, which is not one of 1 to 6.")
        if points.shape[1:] != (3,) or not len(points) or not np.isfinite(points).all():
            raise NudgeError(f"Stroke {self.stroke!r} needs one or more points, each of three numbers.")
        if np.abs(np.diff(points, axis=0)).sum() > _LONGEST_STROKE:
            raise NudgeError(f"Stroke {self.stroke!r} is metres long. Its points must be in millimetres.")

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Nudge)
            and (self.stroke, self.surface) == (other.stroke, other.surface)
            and np.array_equal(self.points, other.points)
        )

    def traced(self, step: float) -> FloatArray:
        """Give points along the line, at most `step` apart."""
        points = self.points
        along = np.concatenate([[0], np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()])
        places = np.union1d(along, np.arange(0, along[-1], step))
        return np.column_stack([np.interp(places, along, axis) for axis in points.T])
