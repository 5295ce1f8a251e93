"""A knee's structures and nudges as the annotations of a stack. Terms are given by label value."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from cytomorph.arrays import ByteArray
from cytomorph.dataset import Origin
from cytomorph.knee.labels import CARTILAGE_OF, NAMES
from cytomorph.knee.nudges import Nudge
from cytomorph.surfaces.outlines import fill_outline, trace_outline
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.cytomine.coordinates import from_cytomine, to_cytomine
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.proofreading.marks import Annotation, Mark, Slot, digest, fingerprint
from cytomorph.workspace.proofreading.rules import Standing

NUDGE_NAMES = {label: f"nudge {name}" for label, name in NAMES.items()}
_DRAWN = (Origin.PLACED, Origin.CORRECTED)


def outline_marks(labels: ByteArray, slices: Sequence[int], terms: Mapping[int, int]) -> list[Mark]:
    """Make one annotation of each structure on each slice, however many pieces it has there."""
    return [
        Mark(Slot(term, slice_id), to_cytomine(outline, len(plane)))
        for slice_id, plane in zip(slices, labels, strict=True)
        for label, term in terms.items()
        if not (outline := trace_outline(plane == label)).is_empty
    ]


def lay_outlines(
    labels: ByteArray, standings: Mapping[Slot, Standing], slices: Sequence[int], terms: Mapping[int, int]
) -> ByteArray:
    """Give `labels` with each slot of `standings` as it stands, in place of that structure on that slice.

    Where two overlap, what a person drew wins, and then cartilage over bone.
    """
    labels = labels.copy()
    for slice_id, plane in zip(slices, labels, strict=True):
        layers = []
        for label in (*CARTILAGE_OF, *CARTILAGE_OF.values()):
            if label in terms and (standing := standings.get(Slot(terms[label], slice_id))):
                plane[plane == label] = 0
                layers += [
                    (label, one) for one in ([standing.prediction] if standing.prediction else standing.verdicts)
                ]
        for label, finding in sorted(layers, key=lambda layer: layer[1].origin in _DRAWN):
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


@dataclass(frozen=True)
class Corrections:
    """What people have done to a stack. Each digest changes when one of its kind is drawn, moved or deleted."""

    standings: Mapping[Slot, Standing]
    terms: Mapping[int, int]
    nudge_terms: Mapping[int, int]

    @property
    def strokes(self) -> list[Stroke]:
        """In the order in which they were drawn. A reviewed copy stands for its original."""
        surfaces = {term: label for label, term in self.nudge_terms.items()}
        drawn = [(slot.term, one.annotation) for slot, standing in self.standings.items() for one in standing.people]
        copied = {annotation.copy_of for _, annotation in drawn}
        strokes = [
            Stroke(annotation.copy_of or annotation.id, surfaces[term], annotation)
            for term, annotation in drawn
            if term in surfaces and annotation.id not in copied
        ]
        return sorted(strokes, key=lambda stroke: (stroke.id, stroke.surface))

    @property
    def decided(self) -> dict[Slot, Standing]:
        """The outlines that no job may replace any more."""
        return {
            slot: standing
            for slot, standing in self.standings.items()
            if slot.term in self.terms.values() and (standing.people or standing.rejected)
        }

    @property
    def edits(self) -> dict[Slot, list[str]]:
        """The fingerprints of the outlines that were drawn, reshaped or deleted, and not merely approved."""
        return {
            slot: sorted(fingerprint(one.annotation.geometry) for one in standing.verdicts)
            for slot, standing in self.decided.items()
            if not standing.people or any(one.origin in _DRAWN for one in standing.verdicts)
        }

    @property
    def nudge_digest(self) -> str:
        return digest([(one.id, one.surface, fingerprint(one.annotation.geometry)) for one in self.strokes])

    @property
    def edit_digest(self) -> str:
        return digest(sorted((*slot, shapes) for slot, shapes in edits.items())) if (edits := self.edits) else ""


def knee_terms(project: Project, names: Mapping[int, str]) -> dict[int, int]:
    """Give the ids of those terms that exist."""
    return {label: term for label, name in names.items() if (term := project.term_named(name)) is not None}
