"""Work on many images, where one bad image does not lose the others."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Condition
from typing import Any, TypeAlias, TypeVar

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError
from cytomorph.parallel import map_in_threads, worker_count
from cytomorph.workspace.progress import Progress, Step
from cytomorph.workspace.progress import SilentProgress as SilentProgress
from cytomorph.workspace.protocols import Workspace, WorkspaceLostError

Result = TypeVar("Result")

Item = TypeVar("Item")

# Yields the result for each item, in their order.
Run: TypeAlias = Callable[[Sequence[Item]], Iterator[Result]]


@dataclass(frozen=True)
class Failure:
    """An image that a job left out. The message names it and gives the cause."""

    image: ImageRef
    message: str


def for_each_image(
    workspace: Workspace, images: Sequence[ImageRef], work: Callable[[ImageRef], Result], step: Step, jobs: int | None
) -> tuple[dict[ImageRef, Result], list[Failure]]:
    """Run `work` in as many threads as suit the workspace."""
    return for_each(images, work, step, worker_count(jobs) + workspace.images.concurrency)


def for_each(
    images: Sequence[ImageRef], work: Callable[[ImageRef], Result], step: Step, n_threads: int
) -> tuple[dict[ImageRef, Result], list[Failure]]:
    """Run `work` in threads, and give its results and failures in the order of the images."""
    return collect(images, map_in_threads(partial(attempt, work), images, n_threads), step)


def attempt(work: Callable[[ImageRef], Result], image: ImageRef) -> Result | Failure:
    try:
        return work(image)
    except WorkspaceLostError:
        raise
    except CytomorphError as error:
        return Failure(image, str(error))


def collect(
    images: Sequence[ImageRef],
    outcomes: Iterable[Result | Failure],
    step: Step,
    keep: Callable[[ImageRef, Result], None] = lambda image, result: None,
) -> tuple[dict[ImageRef, Result], list[Failure]]:
    """Sort the images' outcomes as they come, passing each result to `keep`."""
    results: dict[ImageRef, Result] = {}
    failures: list[Failure] = []
    step(0.0)
    for done, (image, outcome) in enumerate(zip(images, outcomes, strict=True), start=1):
        if isinstance(outcome, Failure):
            failures.append(outcome)
            step.progress.note(outcome.message)
        else:
            keep(image, outcome)
            results[image] = outcome
        step(done / len(images))
    return results, failures


@contextmanager
def sharing_out(
    work: Callable[[Item], Result], progress: Progress, jobs: int | None, scheduler: str | None
) -> Iterator[Run[Item, Result]]:
    """Give a function that runs `work` on many items.

    On this machine that takes threads, unless `joblib.parallel_config` names another backend. A cluster's workers each
    get one copy of `work` for the whole block, so that what it caches serves all their items. It must give the same
    result wherever and however often it runs, as the items of a lost worker run again.
    """
    if scheduler is None:
        from joblib import Parallel, delayed

        awaited = _Awaited(work)
        parallel = Parallel(worker_count(jobs), prefer="threads", return_as="generator", batch_size=1)
        try:
            yield lambda items: parallel(delayed(awaited)(item) for item in items)
        finally:
            awaited.close()
        return
    try:
        from cytomorph.jobs.dask_cluster import on_cluster
    except ModuleNotFoundError as error:
        raise CytomorphError("--scheduler needs Dask. In a clone of Cytomorph, run: pip install '.[dask]'") from error
    with on_cluster(work, progress, scheduler) as run:
        yield run


def share_images(
    images: Sequence[ImageRef],
    work: Callable[[ImageRef], Result],
    step: Step,
    jobs: int | None,
    scheduler: str | None,
    keep: Callable[[ImageRef, Result], None] = lambda image, result: None,
) -> tuple[dict[ImageRef, Result], list[Failure]]:
    """Share out `work`, where one bad image does not lose the others. `keep` runs here, on each result as it comes."""
    if len(images) == 1 and scheduler is None:
        return collect(images, map(partial(attempt, work), images), step, keep)
    with sharing_out(partial(attempt, work), step.progress, jobs, scheduler) as run:
        return collect(images, run(images), step, keep)


def for_workers(workspace: Workspace, scheduler: str | None) -> Workspace:
    return workspace if scheduler is None else workspace.for_cluster()


class _Awaited:
    """Work whose running items can be waited for. joblib abandons its threads, which can crash Python as it exits."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work, self._changed, self._n_running, self._is_closed = work, Condition(), 0, False

    def __call__(self, item: Any) -> Any:
        with self._changed:
            if self._is_closed:
                return None
            self._n_running += 1
        try:
            return self._work(item)
        finally:
            with self._changed:
                self._n_running -= 1
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: self._n_running == 0)

    def __reduce__(self) -> tuple[Any, ...]:
        # Other processes get the bare work.
        return partial, (self._work,)
