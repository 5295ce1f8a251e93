"""Share work out: through joblib on this machine, or to the workers of a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from threading import Condition
from typing import Any, TypeAlias, TypeVar

from cytomorph.errors import CytomorphError
from cytomorph.jobs.batch import Failure, Step, attempt, collect
from cytomorph.parallel import worker_count
from cytomorph.workspace.protocols import NEEDS_FOLDER as NEEDS_FOLDER
from cytomorph.workspace.protocols import ImageRef, Progress, Workspace
from cytomorph.workspace.protocols import Unheard as Unheard

Item = TypeVar("Item")
Result = TypeVar("Result")

# Yields the result for each item, in their order.
Run: TypeAlias = Callable[[Sequence[Item]], Iterator[Result]]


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
