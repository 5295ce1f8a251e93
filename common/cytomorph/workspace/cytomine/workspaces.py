"""A project, put together as the workspace of a landmark job. Images and terms are chosen by id or name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from cytomorph.workspace.cytomine.artefacts import AttachedFiles, MirroredFiles
from cytomorph.workspace.cytomine.home import announce_done
from cytomorph.workspace.cytomine.images import CytomineImages, choose_images
from cytomorph.workspace.cytomine.landmarks import CytomineLandmarks
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.folder import FolderArtefacts
from cytomorph.workspace.protocols import Progress, Workspace


def training_workspace(
    files: AttachedFiles, progress: Progress, images: Sequence[int | str] = (), terms: Sequence[int | str] = ()
) -> Workspace:
    project = files.project
    source = CytomineImages(project, choose_images(project, images))
    return Workspace(source, CytomineLandmarks(project, progress, terms, files=files), files, progress)


def predicting_workspace(
    files: AttachedFiles, progress: Progress, images: Sequence[int | str] = (), *, spares_busy: bool = False
) -> tuple[Workspace, CytomineLandmarks]:
    """Leave out validated images. The store comes too, as it can say afterwards what became of the predictions."""
    project = files.project
    project.require_writable()
    chosen = choose_images(project, images)
    unfinished = [image for image in chosen if not project.images[int(image.key)].get("reviewed")]
    store = CytomineLandmarks(
        project, progress, files=files, n_validated=len(chosen) - len(unfinished), spares_busy=spares_busy
    )
    return Workspace(CytomineImages(project, unfinished, cache_bytes=0), store, files, progress), store


@contextmanager
def mirrored_workspace(
    project: Project, progress: Progress, *, predicting: bool, overwrite: bool
) -> Iterator[Workspace]:
    """Open a project for a job on the user's own computer, where models are local files too."""
    files = AttachedFiles(project)
    artefacts = MirroredFiles(FolderArtefacts(overwrite=overwrite), files)
    if predicting:
        workspace, store = predicting_workspace(files, progress)
        yield replace(workspace, artefacts=artefacts)
        progress.note(store.headline)
        announce_done(project, "predict landmarks", store.headline)
    else:
        yield replace(training_workspace(files, progress), artefacts=artefacts)
        if files.has_new_model:
            announce_done(project, "train landmarks", "Trained from the command line.")
