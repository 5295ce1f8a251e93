"""Working through many knees, each of which takes much memory and can use several cores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, TypeVar

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError, FileError
from cytomorph.files.names import counted
from cytomorph.jobs.batch import Failure, WorkerPool
from cytomorph.parallel import one_thread_each, worker_count
from cytomorph.workspace.knees import KneeSource, KneeSummary, KneeWorkspace
from cytomorph.workspace.progress import Progress, Step

Result = TypeVar("Result")
# Of each scan whose result was stored.
Summaries: TypeAlias = dict[ImageRef, KneeSummary]

# A knee takes up to 2 GB while it is worked on.
MOST_AT_ONCE = 4


@dataclass(frozen=True)
class KneeResults:
    """What a job stored, what failed, and how many earlier results it kept."""

    verb: str
    knees: Summaries
    failures: list[Failure]
    n_kept: int = 0

    @property
    def headline(self) -> str:
        """The outcome in a line."""
        sentences = [f"{self.verb} {counted(len(self.knees), 'knee')}."]
        if n_flagged := sum(bool(knee.warnings) for knee in self.knees.values()):
            sentences.append(f"Flagged {n_flagged} for checking.")
        if self.n_kept:
            sentences.append(f"Kept {counted(self.n_kept, 'earlier result')}.")
        return " ".join(sentences)


def for_each_knee(
    workspace: KneeWorkspace[KneeSource],
    knees: Sequence[ImageRef],
    work: Callable[..., Summaries],
    step: str,
    jobs: int | None,
    scheduler: str | None = None,
    most_at_once: int = MOST_AT_ONCE,
) -> tuple[dict[ImageRef, Summaries], list[Failure]]:
    """Run `work(knee, n_jobs=...)` on a few knees at once, which share the cores, and show each one's warnings."""
    cores, progress = worker_count(jobs), workspace.progress
    at_once = max(min(cores, len(knees), most_at_once), 1)
    pool = WorkerPool(at_once, scheduler, workspace.knees.is_portable)

    def note_warnings(_: ImageRef, summaries: Summaries) -> None:
        for image, summary in summaries.items():
            for message in (*summary.notes, *summary.warnings):
                progress.note(f"{image.name}: {message}")

    with one_thread_each():
        task = partial(work, n_jobs=1 if scheduler else cores // at_once)
        return pool.for_each(knees, task, Step(progress, step), note_warnings)


def joined(summaries: Mapping[ImageRef, Summaries]) -> Summaries:
    """Join what `for_each_knee` gave for each knee."""
    return {image: summary for own in summaries.values() for image, summary in own.items()}


def for_each_map(
    maps: Sequence[ImageRef], work: Callable[[ImageRef], Result], step: str, progress: Progress, jobs: int | None
) -> tuple[dict[ImageRef, Result], list[Failure]]:
    """Run `work` on label maps, where one that is no knee fails under its own name."""

    def work_on(image: ImageRef) -> Result:
        try:
            return work(image)
        except FileError:
            raise
        except CytomorphError as error:
            raise FileError(f"{image.key}: {error}") from error
        except (ValueError, ArithmeticError, LookupError, MemoryError) as error:
            # The geometry has no answer for some shapes that are no knee, and one such map must not end the batch.
            raise FileError(f"{image.key}: cannot be used as a knee ({type(error).__name__}: {error}).") from error

    return WorkerPool(jobs).for_each(maps, work_on, Step(progress, step))
