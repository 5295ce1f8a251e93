"""Write a project's current points, each with its origin."""

from collections import Counter
from dataclasses import replace

from cytomorph.errors import CytomorphError
from cytomorph.files.choices import LandmarkOutput
from cytomorph.files.landmarks import LandmarkTable
from cytomorph.files.landmarks.writing import write_chosen
from cytomorph.files.names import some_of
from cytomorph.workspace.cytomine.images import choose_images
from cytomorph.workspace.cytomine.points import NamedImages, read_points
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.folder.output import Labels, check_output
from cytomorph.workspace.protocols import Progress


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
    named = NamedImages(project, choose_images(project, ()))
    labels = Labels(target, named)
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
