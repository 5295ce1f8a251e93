"""How every job spreads its work over cores or a cluster, where one bad image does not lose the others."""

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias, TypeVar

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError
from cytomorph.parallel import map_in_threads, worker_count
from cytomorph.workspace.progress import Progress, Step
from cytomorph.workspace.protocols import ImageSource, WorkspaceLostError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Yields the result for each item, in their order.
Run: TypeAlias = Callable[[Sequence[Item]], Iterator[Result]]


@dataclass(frozen=True)
class Failure:
    """An image that a job left out. The message names it and gives the cause."""

    image: ImageRef
    message: str


@dataclass(frozen=True)
class WorkerPool:
    """The workers of a job: threads on this machine, or those of a Dask cluster.

    Attributes
    ----------
    n_jobs
        How many items to work on at once on this machine. None is one for each core.
    scheduler
        The address of a Dask scheduler, whose workers then do the work.
    is_portable
        Whether the work can be pickled, and gives the same result wherever and however often it runs. Work for a
        cluster must be so. Without a cluster, it then obeys `joblib.parallel_config`.
    """

    n_jobs: int | None
    scheduler: str | None = None
    is_portable: bool = False

    def reading(self, source: ImageSource) -> Self:
        """Add the threads that only wait for this source's network."""
        return replace(self, n_jobs=worker_count(self.n_jobs) + source.concurrency)

    @contextmanager
    def running(self, work: Callable[[Item], Result], progress: Progress) -> Iterator[Run[Item, Result]]:
        """Give a function that runs `work` on many items.

        A cluster's workers each get one copy of `work` for the whole block, so what it caches serves all their items.
        """
        if self.scheduler is None:
            # Closing waits for the items that are running, so that none outlasts an error in the caller's block.
            with ExitStack() as runs:
                yield lambda items: runs.enter_context(closing(self._run_here(work, items)))
            return
        try:
            from cytomorph.jobs.dask_cluster import on_cluster
        except ModuleNotFoundError as error:
            raise CytomorphError(
                "--scheduler needs Dask. In a clone of Cytomorph, run: pip install '.[dask]'"
            ) from error
        with on_cluster(work, progress, self.scheduler) as run:
            yield run

    def for_each(
        self,
        images: Sequence[ImageRef],
        work: Callable[[ImageRef], Result],
        step: Step,
        keep: Callable[[ImageRef, Result], None] = lambda image, result: None,
    ) -> tuple[dict[ImageRef, Result], list[Failure]]:
        """Run `work` on each image, and give its results and failures in order. `keep` gets each result as it comes."""
        results: dict[ImageRef, Result] = {}
        failures: list[Failure] = []
        step(0.0)
        with self.running(partial(attempt, work), step.progress) as run:
            for done, (image, outcome) in enumerate(zip(images, run(images), strict=True), start=1):
                if isinstance(outcome, Failure):
                    failures.append(outcome)
                    step.progress.note(outcome.message)
                else:
                    keep(image, outcome)
                    results[image] = outcome
                step(done / len(images))
        return results, failures

    def _run_here(self, work: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
        n_jobs = 1 if len(items) <= 1 else worker_count(self.n_jobs)
        if self.is_portable and _joblib_has_processes():
            from joblib import Parallel, delayed

            yield from Parallel(n_jobs, return_as="generator", batch_size=1)(map(delayed(work), items))
        else:
            # joblib would abandon its threads on an error, which can crash Python as it exits.
            yield from map_in_threads(work, items, n_jobs, ahead=len(items))


def attempt(work: Callable[[ImageRef], Result], image: ImageRef) -> Result | Failure:
    """Run `work` on an image, and turn an error that concerns only this image into a `Failure`."""
    try:
        return work(image)
    except WorkspaceLostError:
        raise
    except CytomorphError as error:
        return Failure(image, str(error))


def _joblib_has_processes() -> bool:
    """Tell whether the caller's `joblib.parallel_config` names a backend other than threads."""
    if "joblib" not in sys.modules:
        return False
    from joblib.parallel import get_active_backend

    return not getattr(get_active_backend(prefer="threads")[0], "uses_threads", False)
