"""Moving things between a project and local files: importing points, exporting them, and downloading results."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cytomorph.dataset import Dataset, ImageRef
from cytomorph.errors import CytomorphError, LandmarkFileError
from cytomorph.files.choices import LandmarkOutput
from cytomorph.files.disk import check_writable, write_file
from cytomorph.files.landmarks import LandmarkTable
from cytomorph.files.landmarks.pixels import check_inside
from cytomorph.files.landmarks.writing import write_chosen
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.batch import Failure, WorkerPool
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.annotations import ImageAnnotations
from cytomorph.workspace.cytomine.artefacts import AttachedFiles, StoredFile
from cytomorph.workspace.cytomine.connection import CONCURRENCY, Json
from cytomorph.workspace.cytomine.images import choose_images, image_ref, working_on
from cytomorph.workspace.cytomine.landmarks import LABEL_KEY, part_mark, parts_of, training_workspace
from cytomorph.workspace.cytomine.metadata import Metadata
from cytomorph.workspace.cytomine.points import ProjectImageNames, read_points
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.folder.output import SpecimenLabels, check_output
from cytomorph.workspace.pairing import located, paired, peoples_points
from cytomorph.workspace.progress import Progress, Step
from cytomorph.workspace.proofreading.marks import Slot
from cytomorph.workspace.proofreading.publishing import place


@dataclass(frozen=True)
class ImportResult:
    """How many points an import added, and the images that failed."""

    n_added: int
    n_images: int
    failures: list[Failure]

    @property
    def headline(self) -> str:
        """The outcome in a line."""
        return f"Added {counted(self.n_added, 'point')} to {counted(self.n_images, 'image')}."


def import_landmarks(project: Project, tables: Sequence[LandmarkTable], progress: Progress) -> ImportResult:
    """Add a file's points as the account's own. A landmark that somebody has marked already keeps its point."""
    project.require_writable()
    workspace = training_workspace(AttachedFiles(project), progress)
    dataset = _dataset(tables, ProjectImageNames(project, workspace.images.list()))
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

    added, failures = (
        WorkerPool(1).reading(workspace.images).for_each(dataset.distinct_images, add, Step(progress, "Importing"))
    )
    if differing:
        progress.note(
            f"Not imported, as somebody has marked them elsewhere: {counted(len(differing), 'point')}, "
            f"on {some_of(sorted(differing))}."
        )
    return ImportResult(sum(added.values()), sum(map(bool, added.values())), failures)


def _dataset(tables: Sequence[LandmarkTable], images: ProjectImageNames) -> Dataset:
    dataset = peoples_points(paired([located(table, images) for table in tables], images), images)
    if turned := [specimen.image for specimen in dataset.specimens if specimen.as_displayed]:
        raise LandmarkFileError(
            f"{dataset.source}: its points refer to {some_of(turned, 3)} as a rotation tag turns them, and Cytomine "
            "ignores that tag. Upload the images with the rotation applied to their pixels, and remove the column "
            "as_displayed."
        )
    return dataset


def export_landmarks(
    project: Project,
    target: LandmarkOutput,
    progress: Progress,
    *,
    overwrite: bool = False,
    semilandmarks: int | None = None,
) -> tuple[LandmarkTable, list[str]]:
    """Give the table written, which has every image and landmark, and a message for each point too ambiguous for it."""
    check_output(target, overwrite=overwrite)
    named = ProjectImageNames(project, choose_images(project, ()))
    labels = SpecimenLabels(target, named)
    progress.update("Reading annotations", 0.0)
    current = read_points(project, named.images, (), with_predictions=True)
    if not current.terms:
        raise CytomorphError(f"There are no points with a term in {project}.")
    dataset = current.dataset(semilandmarks)
    names = [named.name(image) for image in dataset.images]
    uses = Counter(map(named.name, dataset.distinct_images))
    specimens = [
        replace(specimen, image=f"{specimen.key}/{name}" if uses[name] > 1 else name)
        for specimen, name in zip(labels.apply(dataset.specimens), names, strict=True)
    ]
    if empty := [specimen.label for specimen in specimens if not specimen.is_digitised]:
        progress.note(f"Without any point, so written as gaps ({len(empty)}): {some_of(empty, len(empty))}.")
    table = LandmarkTable.of(replace(dataset, specimens=specimens), states_origins=True)
    for note in (*current.notes(), *dataset.notes, *labels.notes, *write_chosen(table, target, overwrite=overwrite)):
        progress.note(note)
    return table, current.ambiguous


def download_files(project: Project, out: Path, progress: Progress, *, overwrite: bool = False) -> list[Path]:
    """Write the newest of our files of each name. Those of an image get a folder, named by its id and its name."""

    def of_image(image: Json) -> list[tuple[Path, StoredFile]]:
        place, folder = Metadata(project.connection, image), out / _safe(f"{image['id']}-{image_ref(image).name}")
        return [(folder / _safe(file["filename"]), StoredFile(place, file)) for file in place.our_files()]

    places = (project.metadata, *AttachedFiles(project).job_places())
    found = [(out / _safe(file["filename"]), StoredFile(place, file)) for place in places for file in place.our_files()]
    found += [pair for pairs in map_in_threads(of_image, project.listed_images, CONCURRENCY) for pair in pairs]
    newest = dict(sorted(found, key=lambda pair: pair[1].id))
    for path in newest:
        check_writable(path, overwrite=overwrite)
    for done, (path, file) in enumerate(newest.items()):
        progress.update("Downloading", done / len(newest))
        write_file(path, file.download(), overwrite=overwrite)
    return list(newest)


def _safe(name: str) -> str:
    """Any member can choose these names, and none may lead out of the folder."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.+|[. ]+$', "_", name[:150])
