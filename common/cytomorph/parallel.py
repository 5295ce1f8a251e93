"""Work shared over threads, with results in the order of the inputs.

The algorithms use this directly. Jobs use it through `jobs.batch.WorkerPool`, which can also send work to a cluster.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def worker_count(n_jobs: int | None) -> int:
    """Resolve None to the cores that this process may use, container limits included."""
    if n_jobs is not None:
        return n_jobs
    from joblib import cpu_count

    return cpu_count()


@contextmanager
def one_thread_each() -> Iterator[None]:
    """Keep matrix products on their caller's thread, where all cores have work already."""
    import scipy.linalg  # noqa: F401  It has threads of its own, which can be limited only once it is loaded.
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        yield


@contextmanager
def meanwhile(task: Callable[[], object], n_jobs: int | None) -> Iterator[None]:
    """Run a task beside the block, or before it if there is only one core."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(task)
        if worker_count(n_jobs) == 1:
            running.result()
        yield
        running.result()


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None, *, ahead: int = 0
) -> Iterator[Result]:
    """Yield `function(item)` in order. To bound memory, work `ahead` of the consumer only so far, or two a thread."""
    workers = worker_count(n_jobs)
    if workers == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
