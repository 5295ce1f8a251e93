"""Make terms and points from a landmark file."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cytomorph.dataset import Dataset
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks import LandmarkTable
from cytomorph.files.landmarks.pixels import check_inside
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.batch import Failure, Step, for_each_image
from cytomorph.workspace.cytomine.annotations import ImageAnnotations
from cytomorph.workspace.cytomine.artefacts import AttachedFiles
from cytomorph.workspace.cytomine.images import working_on
from cytomorph.workspace.cytomine.landmarks import LABEL_KEY, landmark_mark
from cytomorph.workspace.cytomine.points import NamedImages
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.workspaces import training_workspace
from cytomorph.workspace.pairing import located, paired, peoples_points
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


def import_landmarks(project: Project, tables: Sequence[LandmarkTable], progress: Progress) -> ImportResult:
    """Add a file's points as the account's own. A landmark that somebody has marked already keeps its point."""
    project.require_writable()
    workspace = training_workspace(AttachedFiles(project), progress)
    dataset = _dataset(tables, NamedImages(project, workspace.images.list()))
    for note in dataset.notes:
        progress.note(note)
    terms = project.ensure_terms(dataset.names)
    project.show_our_layer(LABEL_KEY)
    differing: list[str] = []

    def add(image: ImageRef) -> int:
        record = project.images[int(image.key)]
        size = np.array([record["width"], record["height"]])
        (specimen,) = dataset.on(image)
        check_inside(specimen, dataset.names, dataset.source)
        marks = {
            name: landmark_mark(term, name, np.clip(point, -0.5, size - 0.5), record["height"])
            for term, name, point in zip(terms, dataset.names, specimen.points, strict=True)
            if np.isfinite(point).all()
        }
        with working_on(project, image):
            added, elsewhere = place(ImageAnnotations(project, record, exact=True), list(marks.values()))
        differing.extend(f"{image.name} ({name})" for name, mark in marks.items() if mark in elsewhere)
        return added

    added, failures = for_each_image(workspace, dataset.images, add, Step(progress, "Importing"), 1)
    if differing:
        progress.note(
            f"Not imported, as somebody has marked them elsewhere: {counted(len(differing), 'point')}, "
            f"on {some_of(sorted(differing))}."
        )
    return ImportResult(sum(added.values()), sum(map(bool, added.values())), failures)


def _dataset(tables: Sequence[LandmarkTable], images: NamedImages) -> Dataset:
    dataset = peoples_points(paired([located(table, images) for table in tables], images), images)
    if turned := [specimen.image for specimen in dataset.specimens if specimen.as_displayed]:
        raise LandmarkFileError(
            f"{dataset.source}: its points refer to {some_of(turned, 3)} as a rotation tag turns them, and Cytomine "
            "ignores that tag. Upload the images with the rotation applied to their pixels, and remove the column "
            "as_displayed."
        )
    return dataset
