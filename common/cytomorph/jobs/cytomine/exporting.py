"""Write a project's current points, each with its origin."""

from collections import Counter

import numpy as np

from cytomorph.errors import CytomorphError
from cytomorph.files.choices import LandmarkOutput
from cytomorph.files.landmarks import LandmarkTable, Specimen
from cytomorph.files.landmarks.writing import output_format, write_chosen
from cytomorph.files.names import some_of
from cytomorph.workspace.cytomine.images import choose_images
from cytomorph.workspace.cytomine.points import NamedImages, ProjectPoints, read_points
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.folder.output import Labels, check_output
from cytomorph.workspace.proofreading.points import CurrentPoint
from cytomorph.workspace.proofreading.rules import Origin
from cytomorph.workspace.protocols import ImageRef, Progress


def export_landmarks(
    project: Project, target: LandmarkOutput, progress: Progress, *, overwrite: bool = False
) -> tuple[LandmarkTable, list[str]]:
    """Give the table written, which has every image and landmark, and a message for each point too ambiguous for it."""
    out = check_output(target, overwrite=overwrite)
    named = NamedImages(project, choose_images(project, ()))
    labels = Labels(target, named)
    progress.update("Reading annotations", 0.0)
    current = read_points(project, named.images, (), with_predictions=True)
    if not current.terms:
        raise CytomorphError(f"There are no points with a term in {project}.")
    names = {image: named.name(image) for image in current.points}
    uses = Counter(names.values())
    specimens = [
        labels.apply(_specimen(current, image, f"{image.key}/{name}" if uses[name] > 1 else name), image)
        for image, name in names.items()
    ]
    if empty := [names[image] for image, points in current.points.items() if not points]:
        progress.note(f"Without any point, so written as gaps ({len(empty)}): {some_of(empty, len(empty))}.")
    table = LandmarkTable(str(project), tuple(current.terms.values()), specimens)
    for note in (*current.notes(), *labels.notes, *write_chosen(table, target)):
        progress.note(note)
    if output_format(out, target.format) != "long" and any(Origin.PREDICTED in (one.origin or ()) for one in specimens):
        progress.note(
            f"{out.name} cannot say which points are unchecked predictions, so training on it or importing it would "
            "take them for people's. Use a long CSV file for that."
        )
    return table, current.ambiguous


def _specimen(current: ProjectPoints, image: ImageRef, name: str) -> Specimen:
    points = [current.points[image].get(term) for term in current.terms]
    return Specimen(
        name,
        current.positions(image),
        height=current.project.images[int(image.key)]["height"],
        confidence=np.array([_score(point, "confidence") for point in points]),
        radius=np.array([_score(point, "radius") for point in points]),
        origin=tuple(point.origin.value if point else "" for point in points),
    )


def _score(point: CurrentPoint | None, key: str) -> float:
    """A model's doubt says nothing of a point that a person has checked."""
    plan = point.findings[0].plan if point and point.origin is Origin.PREDICTED else None
    return plan.scores.get(key, np.nan) if plan else np.nan
