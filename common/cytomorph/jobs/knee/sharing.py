"""Share a batch of knees out, through joblib or to a cluster, whose workers read and write the folders themselves."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

from cytomorph.errors import CytomorphError
from cytomorph.jobs.batch import Failure, Step
from cytomorph.jobs.cluster import NEEDS_FOLDER, Unheard, share_images
from cytomorph.jobs.knee.results import for_each_knee, note_warnings, split_cores
from cytomorph.parallel import one_thread_each
from cytomorph.workspace.folder.artefacts import FolderArtefacts
from cytomorph.workspace.folder.knee_results import NewResults, in_folder
from cytomorph.workspace.knees import KneeSummary, KneeWorkspace
from cytomorph.workspace.protocols import ImageRef

# Works on one knee of a workspace with this many cores, and stores the result.
KneeWork: TypeAlias = Callable[[KneeWorkspace, ImageRef, int], KneeSummary]


def share_knees(
    workspace: KneeWorkspace,
    images: Sequence[ImageRef],
    work: KneeWork,
    step: str,
    jobs: int | None,
    scheduler: str | None,
) -> tuple[dict[ImageRef, KneeSummary], list[Failure]]:
    knees, progress = workspace.knees, workspace.progress
    if not isinstance(knees, NewResults):
        if scheduler:
            raise CytomorphError(NEEDS_FOLDER)
        return for_each_knee(workspace, images, partial(work, workspace), step, jobs)
    at_once, cores_each = split_cores(jobs, len(images))
    # Other machines have another working folder.
    here = Path.cwd() if scheduler else Path()
    shared = KneeWorkspace(knees.seen_from(here), FolderArtefacts(), Unheard())
    task = partial(_work_from, here, shared, work, 1 if scheduler else cores_each)
    with one_thread_each():
        return share_images(images, task, Step(progress, step), at_once, scheduler, partial(note_warnings, progress))


def _work_from(here: Path, workspace: KneeWorkspace, work: KneeWork, n_jobs: int, image: ImageRef) -> KneeSummary:
    return work(workspace, in_folder(here, image), n_jobs)
