"""What a person draws or paints to correct a surface."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.errors import CytomorphError
from cytomorph.knee.graphs import KneeGraph
from cytomorph.knee.labels import CARTILAGE_OF, NAMES
from cytomorph.surfaces.volume import Volume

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


def held_nodes(graph: KneeGraph, heights: Sequence[IntArray], solved: Volume, edited: Volume) -> list[IntArray]:
    """Give the node at which an edited map puts each surface, on each column that crosses an edit, or -1."""
    held = []
    for index, bone in enumerate(graph.bones):
        cartilage = CARTILAGE_OF[bone]
        before, after = (labels.nearest(graph.columns[index].points) for labels in (solved, edited))
        inner, outer = (_moved_border(before, after, inside) for inside in ([bone], [bone, cartilage]))
        # Painting cartilage says that the bone below it was right.
        inner = np.where((inner < 0) & (outer >= 0), np.minimum(heights[2 * index], outer), inner)
        held += [inner, np.where(outer >= 0, outer.clip(inner, inner + graph.size.max_thickness), -1)]
    return held


def _moved_border(before: Array, after: Array, inside: list[int]) -> IntArray:
    """Find the step that best parts inside from outside along each column, so that a stray dab draws no surface."""
    old, new = (
        np.cumsum(np.where(np.isin(values, inside), 1, -1), axis=1).argmax(axis=1) for values in (before, after)
    )
    # Where a shaft was trimmed, say, the column no longer crosses a border at all.
    return np.where((new != old) & (new > 0) & (new < before.shape[1] - 1), new, -1)
