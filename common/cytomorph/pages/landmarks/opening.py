"""From the command's options to a page."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flask import Blueprint

from cytomorph.errors import CytomorphError
from cytomorph.files.choices import LandmarkInput, RotationTags
from cytomorph.files.disk import check_writable
from cytomorph.files.models import load_model
from cytomorph.files.names import some_of
from cytomorph.jobs.landmarks.rotation_tags import follow_rotation_tags
from cytomorph.pages.landmarks.learning import Learner, is_own_copy, stored_model
from cytomorph.pages.landmarks.routes import LandmarkPage
from cytomorph.pages.landmarks.session import Session
from cytomorph.pages.landmarks.store import LandmarkStore
from cytomorph.pages.landmarks.workers import ModelInfo
from cytomorph.shapes.semilandmarks import Semilandmarks, counts_in
from cytomorph.workspace.folder import FolderImages, FolderWorkspace, folder_workspace
from cytomorph.workspace.protocols import Progress


def open_session(
    images: FolderImages, source: LandmarkInput, semilandmarks: Semilandmarks = None, *, several: bool = False
) -> Session:
    return Session(images, LandmarkStore(source, images, semilandmarks), several=several)


@contextmanager
def landmark_page(
    images: Path,
    source: LandmarkInput,
    progress: Progress,
    *,
    model: Path | None = None,
    rotation_tags: RotationTags | None = None,
    semilandmarks: int | None = None,
    several: bool = False,
) -> Iterator[Blueprint]:
    """Open a folder, and learn in the background for as long as the page is served.

    `model` predicts from the start if it exists, and is otherwise where the trained model goes.
    """
    workspace = folder_workspace(images, source, resume_with=model, rotation_tags=rotation_tags, progress=progress)
    assert isinstance(workspace, FolderWorkspace)
    detector = load_model(model) if model and model.exists() else None
    counts = counts_in(detector.names_) or None if detector and semilandmarks is None else semilandmarks
    session = open_session(workspace.images, source, counts, several=several)
    for note in session.notes:
        progress.note(note)
    given = None
    if model and detector and not is_own_copy(model, session):
        follow_rotation_tags(detector, workspace)
        given = ModelInfo.of(detector, model)
        _take_names(session, given)
    elif model:
        check_writable(model, overwrite=True)
    with Learner(session, given, stored_model(session), model) as learner:
        yield LandmarkPage(learner).blueprint()


def _take_names(session: Session, model: ModelInfo) -> None:
    """A model names the landmarks of a new file, or of one that only numbers them."""
    names = session.work.names
    if not names or (not session.store.named and len(names) == len(model.names)):
        session.work = session.work.with_names(model.names)
    elif not set(names) >= set(model.names):
        raise CytomorphError(
            f"{model.path}: its landmarks ({some_of(model.names)}) are not those of the file ({some_of(names)})."
        )
