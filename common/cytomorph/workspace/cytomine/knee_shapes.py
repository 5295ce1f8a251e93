"""A knee's structures and nudges as the annotations of a stack. Terms are given by label value."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from cytomorph.arrays import ByteArray
from cytomorph.knee.labels import CARTILAGE_OF, NAMES
from cytomorph.knee.nudges import Nudge
from cytomorph.surfaces.outlines import fill_outline, trace_outline
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.cytomine.coordinates import from_cytomine, to_cytomine
from cytomorph.workspace.proofreading.marks import Annotation, Mark, Slot, fingerprint
from cytomorph.workspace.proofreading.rules import Origin, Standing

NUDGE_NAMES = {label: f"nudge {name}" for label, name in NAMES.items()}


def outline_marks(labels: ByteArray, slices: Sequence[int], terms: Mapping[int, int]) -> list[Mark]:
    """Make one annotation of each structure on each slice, however many pieces it has there."""
    return [
        Mark(Slot(term, slice_id), to_cytomine(outline, len(plane)))
        for slice_id, plane in zip(slices, labels, strict=True)
        for label, term in terms.items()
        if not (outline := trace_outline(plane == label)).is_empty
    ]


def fill_outlines(
    standings: Mapping[Slot, Standing], slices: Sequence[int], terms: Mapping[int, int], shape: tuple[int, ...]
) -> ByteArray:
    """Draw the outlines as they stand. Where two overlap, what a person drew wins, and then cartilage over bone."""
    labels = np.zeros(shape, np.uint8)
    for slice_id, plane in zip(slices, labels, strict=True):
        layers = []
        for label in (*CARTILAGE_OF, *CARTILAGE_OF.values()):
            standing = standings.get(Slot(terms[label], slice_id), Standing())
            findings = [standing.prediction] if standing.prediction else standing.verdicts
            layers += [(label, finding) for finding in findings]
        for label, finding in sorted(layers, key=lambda layer: layer[1].origin in (Origin.PLACED, Origin.CORRECTED)):
            plane[fill_outline(from_cytomine(finding.annotation.geometry, len(plane)), plane.shape)] = label
    return labels


class Stroke(NamedTuple):
    """An annotation with a nudge term. `id` is its original's, if it is a reviewed copy."""

    id: int
    surface: int
    annotation: Annotation

    def nudges(self, slices: Sequence[int], grid: Volume) -> Iterator[Nudge]:
        """A closed shape counts as the line around it."""
        shape = from_cytomine(self.annotation.geometry, grid.values.shape[1])
        lines = shapely.get_parts(shape.boundary if shapely.get_dimensions(shape) == 2 else shape)
        plane = slices.index(self.annotation.slice)
        name = f"{NUDGE_NAMES[self.surface]}, annotation {self.id}"
        for part, line in enumerate(lines, start=1):
            x, y = shapely.get_coordinates(line).T
            points = grid.to_points(np.column_stack([np.full_like(x, plane), y, x]))
            yield Nudge(name if len(lines) == 1 else f"{name}, part {part}", self.surface, points)


def find_strokes(annotations: Sequence[Annotation], terms: Mapping[int, int]) -> list[Stroke]:
    """List the strokes in the order in which they were drawn. A reviewed copy stands for its original."""
    copied = {annotation.copy_of for annotation in annotations}
    strokes = [
        Stroke(annotation.copy_of or annotation.id, label, annotation)
        for annotation in annotations
        for label, term in terms.items()
        if term in annotation.terms and annotation.id not in copied
    ]
    return sorted(strokes, key=lambda stroke: stroke.id)


def digest(strokes: Sequence[Stroke]) -> str:
    """Give a short text that changes when a stroke is drawn, moved, deleted or given another term."""
    described = [(stroke.id, stroke.surface, fingerprint(stroke.annotation.geometry)) for stroke in strokes]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]
