"""Make terms and points from a landmark file."""

from dataclasses import dataclass, replace

import numpy as np

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks import LandmarkTable, Specimen
from cytomorph.files.landmarks.table import check_inside
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.batch import Failure, Step, for_each_image
from cytomorph.workspace.cytomine.annotations import ImageAnnotations
from cytomorph.workspace.cytomine.artefacts import AttachedFiles
from cytomorph.workspace.cytomine.images import working_on
from cytomorph.workspace.cytomine.landmarks import LABEL_KEY, landmark_mark
from cytomorph.workspace.cytomine.points import NamedImages
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.workspaces import training_workspace
from cytomorph.workspace.pairing import one_for_each_image
from cytomorph.workspace.proofreading.placing import place
from cytomorph.workspace.protocols import ImageRef, Progress


@dataclass(frozen=True)
class ImportResult:
    n_added: int
    n_images: int
    failures: list[Failure]

    @property
    def headline(self) -> str:
        return f"Added {counted(self.n_added, 'point')} to {counted(self.n_images, 'image')}."


def import_landmarks(project: Project, table: LandmarkTable, progress: Progress) -> ImportResult:
    """Add a file's points as the account's own. A landmark that somebody has marked already keeps its point."""
    project.require_writable()
    workspace = training_workspace(AttachedFiles(project), progress)
    table = table.without_predictions()
    for note in table.notes:
        progress.note(note)
    specimens = _match(project, table, NamedImages(project, workspace.images.list()), progress)
    terms = project.ensure_terms(table.names)
    project.show_our_layer(LABEL_KEY)
    differing: list[str] = []

    def add(image: ImageRef) -> int:
        record = project.images[int(image.key)]
        size = np.array([record["width"], record["height"]])
        specimen = replace(specimens[image], height=record["height"])
        points = (specimen if table.y_axis == "down" else specimen.flipped()).points
        check_inside(points, table.names, record["width"], record["height"], f"{table.source}, {image.name}")
        marks = {
            name: landmark_mark(term, name, np.clip(point, -0.5, size - 0.5), record["height"])
            for term, name, point in zip(terms, table.names, points, strict=True)
            if np.isfinite(point).all()
        }
        with working_on(project, image):
            added, elsewhere = place(ImageAnnotations(project, record, exact=True), list(marks.values()))
        differing.extend(f"{image.name} ({name})" for name, mark in marks.items() if mark in elsewhere)
        return added

    added, failures = for_each_image(workspace, list(specimens), add, Step(progress, "Importing"), 1)
    if differing:
        progress.note(
            f"Not imported, as somebody has marked them elsewhere: {counted(len(differing), 'point')}, "
            f"on {some_of(sorted(differing))}."
        )
    return ImportResult(sum(added.values()), sum(map(bool, added.values())), failures)


def _match(project: Project, table: LandmarkTable, images: NamedImages, progress: Progress) -> dict[ImageRef, Specimen]:
    table = replace(table, specimens=[specimen for specimen in table.specimens if specimen.is_digitised])
    if predicted := [specimen.image for specimen in table.specimens if specimen.may_be_predicted]:
        raise LandmarkFileError(
            f"{table.source}: holds a model's predictions ({some_of(predicted, 3)}), which training would take for "
            "people's points. Predict on the project instead or, if you have checked them, remove their confidence."
        )
    matches = images.match(table)
    specimens = one_for_each_image(table, matches)
    absent = [specimen.image for specimen, image in zip(table.specimens, matches, strict=True) if image is None]
    if not specimens:
        raise LandmarkFileError(
            f"{table.source}: none of its images ({some_of(absent, 3)}) is in {project}, "
            f"which holds {some_of([images.name(image) for image in images.images], 3)}."
        )
    if absent:
        progress.note(f"Not in {project} ({len(absent)}): {some_of(absent, len(absent))}.")
    return specimens
