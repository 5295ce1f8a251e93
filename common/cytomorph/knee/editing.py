"""Voxels that a person painted, as nodes at which to hold the surfaces."""

from collections.abc import Sequence

import numpy as np

from cytomorph.arrays import Array, IntArray
from cytomorph.knee.graphs import KneeGraph
from cytomorph.knee.labels import CARTILAGE_OF
from cytomorph.surfaces.volume import Volume


def held_nodes(graph: KneeGraph, heights: Sequence[IntArray], solved: Volume, edited: Volume) -> list[IntArray]:
    """For each surface, give the node at which the edited map puts it on each column that crosses an edit, or -1."""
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
