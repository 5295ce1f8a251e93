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
from cytomorph.workspace.cytomine.landmarks import LABEL_KEY, part_mark, parts_of
from cytomorph.workspace.cytomine.points import NamedImages
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.workspaces import training_workspace
from cytomorph.workspace.pairing import located, paired, peoples_points
from cytomorph.workspace.proofreading.marks import Slot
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
    parts = parts_of(dataset.names, project)
    terms = project.ensure_terms([part.term_name for part in parts])
    project.show_our_layer(LABEL_KEY)
    differing: list[str] = []

    def add(image: ImageRef) -> int:
        record = project.images[int(image.key)]
        size = np.array([record["width"], record["height"]])
        marks = {}
        for number, specimen in enumerate(dataset.on(image), start=1):
            check_inside(specimen, dataset.names, dataset.source)
            points = np.clip(specimen.points, -0.5, size - 0.5)
            for term, part in zip(terms, parts, strict=True):
                name, present = f"{specimen.label} ({part.term_name})", specimen.present[part.indices]
                if present.all():
                    marks[name] = part_mark(Slot(term, specimen=number), part, points, record["height"])
                elif present.any():
                    progress.note(f"Not imported, as the curve has gaps or unchecked predictions: {name}.")
        with working_on(project, image):
            added, elsewhere = place(ImageAnnotations(project, record, exact=True), list(marks.values()))
        differing.extend(name for name, mark in marks.items() if mark in elsewhere)
        return added

    added, failures = for_each_image(workspace, dataset.distinct_images, add, Step(progress, "Importing"), 1)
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
