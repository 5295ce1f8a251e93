"""A project's landmarks as they stand now. One term is one landmark."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from cytomorph.arrays import FloatArray
from cytomorph.files.names import counted, differ_only_by_number, natural_sorted, some_of
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.annotations import ImageAnnotations
from cytomorph.workspace.cytomine.connection import CONCURRENCY
from cytomorph.workspace.cytomine.coordinates import from_cytomine
from cytomorph.workspace.cytomine.errors import CytomineError
from cytomorph.workspace.cytomine.images import working_on
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.proofreading.points import CurrentPoint, current_point, is_ambiguous
from cytomorph.workspace.proofreading.publishing import read_standings
from cytomorph.workspace.proofreading.rules import Origin
from cytomorph.workspace.protocols import ImageRef


@dataclass(frozen=True)
class ProjectPoints:
    """
    Attributes
    ----------
    terms
        The landmarks' names by term id, in order.
    points
        For each image that has any, its points by term id.
    ambiguous
        A message for each landmark that was left out because one person marked it twice.
    """

    project: Project
    terms: dict[int, str]
    points: dict[ImageRef, dict[int, CurrentPoint]]
    ambiguous: list[str]

    def positions(self, image: ImageRef) -> FloatArray:
        """Give (n_landmarks, 2) pixel positions, y down, with NaN for a missing point."""
        height = self.project.images[int(image.key)]["height"]
        found = {term: from_cytomine(point.position, height).coords[0] for term, point in self.points[image].items()}
        return np.array([found.get(term, (np.nan, np.nan)) for term in self.terms])

    def notes(self) -> list[str]:
        every = [(image, term, point) for image, points in self.points.items() for term, point in points.items()]
        tally = {origin: sum(point.origin is origin for *_, point in every) for origin in Origin}
        notes = ["Points: " + ", ".join(f"{count:,} {origin}" for origin, count in tally.items() if count) + "."]
        if disputed := [(point.disagreement, image.name, term) for image, term, point in every if point.disagreement]:
            distance, image_name, term = max(disputed)
            notes.append(
                f"{counted(len(disputed), 'point')} had more than one opinion. A reviewed point wins; otherwise "
                f"their mean is used. People disagree by {np.mean([row[0] for row in disputed]):.1f} px on average, "
                f"and most on {image_name}, landmark {self.terms[term]}: {distance:.1f} px."
            )
        if outlines := sum(not _is_drawn_as_point(point) for *_, point in every):
            notes.append(f"Drawn as another shape than a point, and taken at its centre: {counted(outlines, 'point')}.")
        return notes + self.ambiguous


def read_points(
    project: Project, images: Sequence[ImageRef], chosen: Sequence[int | str], *, with_predictions: bool
) -> ProjectPoints:
    """Read the chosen terms, given by id or name, or else every term that has a point."""
    terms = {_find_term(project, choice) for choice in chosen}

    def read(image: ImageRef) -> dict[int, tuple[CurrentPoint, bool]]:
        with working_on(project, image) as record:
            standings = read_standings(ImageAnnotations(project, record))
        return {
            slot.term: (point, is_ambiguous(standing))
            for slot, standing in standings.items()
            if (point := current_point(standing, validated=bool(record.get("reviewed"))))
            and (with_predictions or point.origin is not Origin.PREDICTED)
        }

    found = dict(zip(images, map_in_threads(read, images, CONCURRENCY), strict=True))
    every = [(term, point) for points in found.values() for term, (point, _) in points.items()]
    terms = terms or {term for term, point in every if _is_drawn_as_point(point) and term in project.terms}
    names = _in_order(project, terms)
    if unmarked := [name for term, name in names.items() if term not in dict(every)]:
        raise CytomineError(
            f"Nobody has placed, corrected or accepted a point with the term {some_of(unmarked)} on these images of "
            f"{project}. Mark some, or leave the term out."
        )

    result = ProjectPoints(project, names, {}, [])
    for image, points in found.items():
        for term in (term for term in names if term in points):
            point, ambiguous = points[term]
            if ambiguous:
                result.ambiguous.append(
                    f"{image.name}: one person placed two points for landmark {names[term]}, so it is left out there. "
                    f"Delete one: {project.viewer_link(int(image.key), point.findings[-1].annotation.id)}"
                )
            else:
                result.points.setdefault(image, {})[term] = point
    return result


def _is_drawn_as_point(point: CurrentPoint) -> bool:
    return all(isinstance(finding.annotation.geometry, shapely.Point) for finding in point.findings)


def _find_term(project: Project, choice: int | str) -> int:
    term = project.term_named(choice) if isinstance(choice, str) else choice
    if term is None or term not in project.terms:
        raise CytomineError(f"The ontology of {project} has no term {choice!r}.")
    return term


def _in_order(project: Project, terms: set[int]) -> dict[int, str]:
    """Order numbered landmarks by number, as in a landmark file, and others as their terms were made."""
    names = [term["name"] for id, term in project.terms.items() if id in terms]
    if differ_only_by_number(names):
        names = natural_sorted(names)
    return {_find_term(project, name): name for name in names}
