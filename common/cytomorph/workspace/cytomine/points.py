"""A project's landmarks as they stand now. One term is one landmark, or one curve."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import shapely

from cytomorph.dataset import Curve, Dataset, ImageRef, Origin, Specimen
from cytomorph.errors import CytomineError
from cytomorph.files.images import ImageHeader
from cytomorph.files.landmarks import LandmarkTable
from cytomorph.files.landmarks.matching import match_images
from cytomorph.files.names import counted, differ_only_by_number, natural_sorted, some_of
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.curves import find_curves
from cytomorph.shapes.semilandmarks import Semilandmarks, with_semilandmarks
from cytomorph.workspace.cytomine.annotations import ImageAnnotations, from_cytomine
from cytomorph.workspace.cytomine.connection import CONCURRENCY
from cytomorph.workspace.cytomine.images import file_name, is_stack, pixel_size, working_on
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.progress import Progress
from cytomorph.workspace.proofreading.marks import SPECIMEN_KEY
from cytomorph.workspace.proofreading.publishing import read_slots
from cytomorph.workspace.proofreading.rules import CurrentPoint, SlotState, current_point, is_ambiguous

# A curve's term starts with this where its bare name could be taken for a landmark's.
CURVE_PREFIX = "curve "

# An image, and the number of one of its specimens.
Holder = tuple[ImageRef, int]


@dataclass(frozen=True)
class ProjectPoints:
    """A project's points and curves as they stand now.

    Attributes
    ----------
    terms
        The names of the landmarks and the curves by term id, in order.
    curves
        The terms that are drawn as lines.
    points
        For each specimen, its points and lines by term id.
    ambiguous
        A message for each landmark that was left out because one person marked it twice.
    rejected
        The specimens and terms whose prediction a person removed.
    several
        The images that may hold several specimens.
    """

    project: Project
    terms: dict[int, str]
    curves: set[int]
    points: dict[Holder, dict[int, CurrentPoint]]
    ambiguous: list[str]
    rejected: set[tuple[Holder, int]] = field(default_factory=set)
    several: set[ImageRef] = field(default_factory=set)

    def dataset(self, semilandmarks: Semilandmarks = None) -> Dataset:
        """Give every specimen, and at least one for each image."""
        names = tuple(name for term, name in self.terms.items() if term not in self.curves)
        traced = Dataset(str(self.project), names, [*map(self._specimen, self.points)])
        (dataset,) = with_semilandmarks([traced], semilandmarks)
        terms = {self._curve_name(term): term for term in self.curves}
        term_of = {
            index: terms.get(curve.name, 0) for curve in find_curves(dataset.names) for index in curve.indices.tolist()
        }

        def with_rejections(holder: Holder, one: Specimen) -> Specimen:
            is_rejected = [(holder, term_of.get(index)) in self.rejected for index in range(len(one.origin))]
            origins = zip(one.origin, is_rejected, strict=True)
            return replace(
                one, origin=tuple(origin or (Origin.REJECTED if is_so else None) for origin, is_so in origins)
            )

        return (
            replace(dataset, specimens=[*map(with_rejections, self.points, dataset.specimens)]) if term_of else dataset
        )

    def _curve_name(self, term: int) -> str:
        bare = self.terms[term].removeprefix(CURVE_PREFIX)
        return self.terms[term] if any(self.terms[other] == bare for other in self.curves) else bare

    def _specimen(self, holder: Holder) -> Specimen:
        (image, number), found = holder, self.points[holder]
        record, landmarks = (
            self.project.images[int(image.key)],
            [term for term in self.terms if term not in self.curves],
        )
        points = [found.get(term) for term in landmarks]
        origins = [
            point.origin if point else Origin.REJECTED if (holder, term) in self.rejected else None
            for term, point in zip(landmarks, points, strict=True)
        ]
        places = [
            from_cytomine(one.position, record["height"]).coords[0] if one else (np.nan, np.nan) for one in points
        ]
        curves = [term for term in self.terms if term in self.curves and term in found]
        return Specimen(
            image.name,
            np.array(places).reshape(-1, 2),
            key=image.key,
            number=number if image in self.several else None,
            width=record["width"],
            height=record["height"],
            origin=tuple(origins),
            confidence=np.array([_score(point, "confidence") for point in points]),
            radius=np.array([_score(point, "radius") for point in points]),
            curves=tuple(_curve(self._curve_name(term), found[term], record["height"]) for term in curves),
        )

    def notes(self) -> list[str]:
        """Say where the points came from, and where people disagree."""
        every = [(image, term, point) for (image, _), points in self.points.items() for term, point in points.items()]
        tally = {origin: sum(point.origin is origin for *_, point in every) for origin in Origin}
        notes = ["Points: " + ", ".join(f"{count:,} {origin}" for origin, count in tally.items() if count) + "."]
        if retraced := sum(term in self.curves and point.disagreement is not None for _, term, point in every):
            notes.append(
                f"{counted(retraced, 'curve')} had more than one opinion. A reviewed line wins, or else the newest."
            )
        if self.several:
            count = sum(image in self.several and bool(points) for (image, _), points in self.points.items())
            notes.append(
                f"Sorted the points on {counted(len(self.several), 'image')} into {counted(count, 'specimen')}."
            )
        every = [(image, term, point) for image, term, point in every if term not in self.curves]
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
    """Read the chosen terms, by id or name, or else every term that has a point or a line or had a prediction."""
    terms = {_find_term(project, choice) for choice in chosen}

    def read(image: ImageRef) -> dict[Holder, dict[int, SlotState]]:
        with working_on(project, image) as record:
            held = read_slots(ImageAnnotations(project, record))
        numbers = sorted({slot.specimen for slot in held}) or [1]
        return {(image, n): {slot.term: one for slot, one in held.items() if slot.specimen == n} for n in numbers}

    # The points on a stack are nudges.
    images = [image for image in images if not is_stack(project.images[int(image.key)])]
    slot_states = {holder: held for own in map_in_threads(read, images, CONCURRENCY) for holder, held in own.items()}
    found = {
        image: {
            term: point
            for term, slot_state in held.items()
            if (point := current_point(slot_state)) and (with_predictions or point.origin is not Origin.PREDICTED)
        }
        for image, held in slot_states.items()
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
        landmarks |= {term for held in slot_states.values() for term, slot_state in held.items() if slot_state.rejected}
    curves = _curve_terms(every)
    names = _in_order(project, (terms or landmarks & project.terms.keys()) - curves)
    names |= _in_order(project, curves & (terms or project.terms.keys()))

    rejected = {(image, term) for image, held in slot_states.items() for term, one in held.items() if one.rejected}
    several = {image for (image, number), held in slot_states.items() if number > 1 or _is_numbered(held.values())}
    result = ProjectPoints(
        project, names, curves & names.keys(), {one: {} for one in slot_states}, [], rejected, several
    )
    for holder, points in found.items():
        image = holder[0]
        for term in (term for term in names if term in points):
            if is_ambiguous(slot_states[holder][term]):
                link = project.viewer_link(int(image.key), points[term].findings[-1].annotation.id)
                kind = "lines for curve" if term in curves else "points for landmark"
                result.ambiguous.append(
                    f"{image.name}: one person placed two {kind} "
                    f"{names[term]}, so it is left out there. "
                    f"Delete one: {link}"
                )
            else:
                result.points[holder][term] = points[term]
    return result


@dataclass
class PointReader:
    """The reading half of a project's annotation store. `terms` limits what is read."""

    project: Project
    progress: Progress
    terms: Sequence[int | str] = ()

    def read(self, images: Sequence[ImageRef], semilandmarks: Semilandmarks = None) -> Dataset:
        """Read the points that people placed, corrected or accepted."""
        self.progress.update("Reading annotations", 0.0)
        current = read_points(self.project, images, self.terms, with_predictions=False)
        dataset = current.dataset(semilandmarks).by_people()
        return dataset.with_notes(*(current.notes() if dataset.specimens else current.ambiguous))


@dataclass(frozen=True)
class ProjectImageNames:
    """A project's images, by the file names that a landmark file knows."""

    project: Project
    images: Sequence[ImageRef]

    def __str__(self) -> str:
        return str(self.project)

    def header(self, image: ImageRef) -> ImageHeader:
        """Give an image's size and calibration."""
        record = self.project.images[int(image.key)]
        return ImageHeader(record["width"], record["height"], pixel_size=pixel_size(record))

    def slicer_spacing(self, image: ImageRef) -> float | None:
        """Give None, as only the image's file could tell."""
        return None

    def name(self, image: ImageRef) -> str:
        """Give an image's file name."""
        return file_name(self.project.images[int(image.key)])

    def match(self, table: LandmarkTable) -> Sequence[ImageRef | None]:
        """Find the image of each specimen."""
        indices = match_images(table, [self.name(image) for image in self.images], root="")
        return [None if index is None else self.images[index] for index in indices]


def _curve_terms(every: Sequence[tuple[int, CurrentPoint]]) -> set[int]:
    """Give the terms that are mostly lines. Those of only two points are rulers and arrows."""
    kinds = Counter((term, shapely.get_num_points(point.findings[-1].annotation.geometry) > 2) for term, point in every)
    return {term for term, _ in kinds if kinds[term, True] > kinds[term, False]}


def _is_numbered(slot_states: Iterable[SlotState]) -> bool:
    findings = (finding for slot_state in slot_states for finding in slot_state.people + slot_state.predictions)
    return any(finding.plan and SPECIMEN_KEY in finding.plan.scores for finding in findings)


def _curve(name: str, current: CurrentPoint, height: int) -> Curve:
    newest = max(current.findings, key=lambda finding: finding.annotation.id)
    geometry = from_cytomine(newest.annotation.geometry, height)
    points = shapely.get_coordinates(geometry.exterior if isinstance(geometry, shapely.Polygon) else geometry)
    confidence, radius = (np.full(len(points), _score(current, key)) for key in ("confidence", "radius"))
    return Curve(name, points, False, (newest.origin,) * len(points), confidence, radius)


def _score(point: CurrentPoint | None, key: str) -> float:
    """Give a prediction's score. A model's doubt says nothing of a point that a person has checked."""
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
