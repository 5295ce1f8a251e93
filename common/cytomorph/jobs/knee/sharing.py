"""Share a batch of knees out, through joblib or to a cluster, whose workers read and write the folders themselves."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError
from cytomorph.jobs.batch import Failure, for_each, share_images
from cytomorph.jobs.knee.results import note_warnings
from cytomorph.parallel import one_thread_each, worker_count
from cytomorph.workspace.folder.artefacts import FolderArtefacts
from cytomorph.workspace.folder.knee_results import NewResults, in_folder
from cytomorph.workspace.knees import KneeSummary, KneeWorkspace
from cytomorph.workspace.progress import SilentProgress, Step
from cytomorph.workspace.protocols import NEEDS_FOLDER

# A knee takes up to 2 GB while it is worked on.
MOST_AT_ONCE = 4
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
    at_once, cores_each = _split_cores(jobs, len(images))
    # Other machines have another working folder.
    here = Path.cwd() if scheduler else Path()
    shared = KneeWorkspace(knees.seen_from(here), FolderArtefacts(), SilentProgress())
    task = partial(_work_from, here, shared, work, 1 if scheduler else cores_each)
    with one_thread_each():
        return share_images(images, task, Step(progress, step), at_once, scheduler, partial(note_warnings, progress))


def for_each_knee(
    workspace: KneeWorkspace,
    images: Sequence[ImageRef],
    work: Callable[[ImageRef, int], KneeSummary],
    step: str,
    jobs: int | None,
) -> tuple[dict[ImageRef, KneeSummary], list[Failure]]:
    """Run `work` on a few knees at once, telling it how many cores each may use."""
    at_once, cores_each = _split_cores(jobs, len(images))
    with one_thread_each():
        return for_each(images, lambda image: work(image, cores_each), Step(workspace.progress, step), at_once)


def _split_cores(jobs: int | None, n_knees: int) -> tuple[int, int]:
    """Give how many knees to work on at once, and the cores for each."""
    cores = worker_count(jobs)
    at_once = max(min(cores, n_knees, MOST_AT_ONCE), 1)
    return at_once, cores // at_once


def _work_from(here: Path, workspace: KneeWorkspace, work: KneeWork, n_jobs: int, image: ImageRef) -> KneeSummary:
    return work(workspace, in_folder(here, image), n_jobs)
