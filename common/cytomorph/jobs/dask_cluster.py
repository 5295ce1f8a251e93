"""Run work on a Dask cluster.

This talks to Dask itself: joblib's backend for it would send the work with every item, and waits for ever when an
item has ended too many workers.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4

from distributed import Client, Future, KilledWorker, WorkerPlugin, get_worker
from distributed.comm.core import CommClosedError

from cytomorph.workspace.progress import Progress
from cytomorph.workspace.protocols import WorkspaceLostError

_WORKER_CHECK_SECONDS = 2.0


class _Work(WorkerPlugin):
    """The scheduler hands a plugin to every worker, also to one that joins later or takes a lost one's place."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work


def _run_item(plugin: str, item: object) -> object:
    holder = get_worker().plugins[plugin]
    assert isinstance(holder, _Work)
    return holder.work(item)


@contextmanager
def on_cluster(
    work: Callable[[Any], Any], progress: Progress, scheduler: str
) -> Iterator[Callable[[Sequence[Any]], Iterator[Any]]]:
    """Send `work` to a cluster's workers, and give a function that runs it there on many items."""
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise WorkspaceLostError(f"{scheduler}: no Dask scheduler answers there: {error}") from error
    plugin = f"cytomorph-{uuid4().hex}"
    with client:
        try:
            client.register_plugin(_Work(work), name=plugin)
        except ImportError as error:
            raise WorkspaceLostError(f"{scheduler}: its workers need Cytomorph installed: {error}") from error
        try:
            yield partial(_results, client, plugin, scheduler, progress)
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.unregister_worker_plugin(plugin)


def _results(client: Client, plugin: str, scheduler: str, progress: Progress, items: Sequence[Any]) -> Iterator[Any]:
    # Earlier items go first, so that results can be stored as they come.
    pending = deque(client.submit(_run_item, plugin, item, pure=False, priority=-n) for n, item in enumerate(items))
    try:
        while pending:
            yield _result(pending.popleft(), scheduler, progress)
    except KilledWorker as error:
        raise WorkspaceLostError(
            f"{scheduler}: one task ended several workers in turn. They may have too little memory."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise WorkspaceLostError(f"{scheduler}: the Dask scheduler was lost. Run the command again.") from error


def _result(task: "Future[Any]", scheduler: str, progress: Progress) -> Any:
    """Wait for a task, and say whenever the cluster is left without workers."""
    had_workers = True
    while not task.done():
        try:
            return task.result(timeout=_WORKER_CHECK_SECONDS)
        except TimeoutError:
            has_workers = bool(task.client.nthreads())
            if had_workers and not has_workers:
                progress.note(f"{scheduler} has no workers. The job goes on when one joins; Ctrl-C stops it.")
            had_workers = has_workers
    return task.result()
