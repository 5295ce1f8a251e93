"""A project's landmarks as they stand now. One term is one landmark."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely

from cytomorph.arrays import FloatArray
from cytomorph.dataset import Dataset, Origin, Specimen
from cytomorph.files.images import ImageHeader
from cytomorph.files.landmarks import LandmarkTable
from cytomorph.files.landmarks.matching import match_images
from cytomorph.files.names import counted, differ_only_by_number, natural_sorted, some_of
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.annotations import ImageAnnotations
from cytomorph.workspace.cytomine.connection import CONCURRENCY
from cytomorph.workspace.cytomine.coordinates import from_cytomine
from cytomorph.workspace.cytomine.errors import CytomineError
from cytomorph.workspace.cytomine.images import file_name, is_stack, pixel_size, working_on
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.proofreading.points import CurrentPoint, current_point, is_ambiguous
from cytomorph.workspace.proofreading.publishing import read_standings
from cytomorph.workspace.proofreading.rules import Standing
from cytomorph.workspace.protocols import ImageRef, Progress


@dataclass(frozen=True)
class ProjectPoints:
    """
    Attributes
    ----------
    terms
        The landmarks' names by term id, in order.
    points
        For each image, its points by term id.
    ambiguous
        A message for each landmark that was left out because one person marked it twice.
    rejected
        The images and terms whose prediction a person removed.
    """

    project: Project
    terms: dict[int, str]
    points: dict[ImageRef, dict[int, CurrentPoint]]
    ambiguous: list[str]
    rejected: set[tuple[ImageRef, int]] = field(default_factory=set)

    def dataset(self) -> Dataset:
        """Give a specimen for each image."""
        return Dataset(str(self.project), tuple(self.terms.values()), [*map(self._specimen, self.points)])

    def _specimen(self, image: ImageRef) -> Specimen:
        record, points = self.project.images[int(image.key)], [self.points[image].get(term) for term in self.terms]
        origins = [
            point.origin if point else Origin.REJECTED if (image, term) in self.rejected else None
            for term, point in zip(self.terms, points, strict=True)
        ]
        return Specimen(
            image.name,
            self.positions(image).reshape(-1, 2),
            key=image.key,
            width=record["width"],
            height=record["height"],
            origin=tuple(origins),
            confidence=np.array([_score(point, "confidence") for point in points]),
            radius=np.array([_score(point, "radius") for point in points]),
        )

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
    """Read the chosen terms, given by id or name, or else every term that has a point or had a prediction."""
    terms = {_find_term(project, choice) for choice in chosen}

    def read(image: ImageRef) -> dict[int, Standing]:
        with working_on(project, image) as record:
            return {slot.term: standing for slot, standing in read_standings(ImageAnnotations(project, record)).items()}

    # The points on a stack are nudges.
    images = [image for image in images if not is_stack(project.images[int(image.key)])]
    standings = dict(zip(images, map_in_threads(read, images, CONCURRENCY), strict=True))
    found = {
        image: {
            term: point
            for term, standing in held.items()
            if (point := current_point(standing)) and (with_predictions or point.origin is not Origin.PREDICTED)
        }
        for image, held in standings.items()
    }
    every = [(term, point) for points in found.values() for term, point in points.items()]
    if unmarked := terms - dict(every).keys():
        raise CytomineError(
            "Nobody has placed, corrected or accepted a point with the term "
            f"{some_of([*_in_order(project, unmarked).values()])} on these images of {project}. "
            "Mark some, or leave the term out."
        )
    landmarks = {term for term, point in every if _is_drawn_as_point(point)}
    if with_predictions:
        landmarks |= {term for held in standings.values() for term, standing in held.items() if standing.rejected}
    names = _in_order(project, terms or landmarks & project.terms.keys())

    rejected = {(image, term) for image, held in standings.items() for term, one in held.items() if one.rejected}
    result = ProjectPoints(project, names, {image: {} for image in images}, [], rejected)
    for image, points in found.items():
        for term in (term for term in names if term in points):
            if is_ambiguous(standings[image][term]):
                link = project.viewer_link(int(image.key), points[term].findings[-1].annotation.id)
                result.ambiguous.append(
                    f"{image.name}: one person placed two points for landmark {names[term]}, so it is left out there. "
                    f"Delete one: {link}"
                )
            else:
                result.points[image][term] = points[term]
    return result


@dataclass
class PointReader:
    """The reading half of a project's annotation store. `terms` limits what is read."""

    project: Project
    progress: Progress
    terms: Sequence[int | str] = ()

    def read(self, images: Sequence[ImageRef]) -> Dataset:
        self.progress.update("Reading annotations", 0.0)
        current = read_points(self.project, images, self.terms, with_predictions=False)
        dataset = current.dataset().by_people()
        return dataset.with_notes(*(current.notes() if dataset.specimens else current.ambiguous))


@dataclass(frozen=True)
class NamedImages:
    """A project's images, by the file names that a landmark file knows."""

    project: Project
    images: Sequence[ImageRef]

    def __str__(self) -> str:
        return str(self.project)

    def header(self, image: ImageRef) -> ImageHeader:
        record = self.project.images[int(image.key)]
        return ImageHeader(record["width"], record["height"], pixel_size=pixel_size(record))

    def slicer_spacing(self, image: ImageRef) -> float | None:
        return None

    def name(self, image: ImageRef) -> str:
        return file_name(self.project.images[int(image.key)])

    def match(self, table: LandmarkTable) -> Sequence[ImageRef | None]:
        """Find the image of each specimen."""
        indices = match_images(table, [self.name(image) for image in self.images], root="")
        return [None if index is None else self.images[index] for index in indices]


def _score(point: CurrentPoint | None, key: str) -> float:
    """A model's doubt says nothing of a point that a person has checked."""
    plan = point.findings[0].plan if point and point.origin is Origin.PREDICTED else None
    return plan.scores.get(key, np.nan) if plan else np.nan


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
