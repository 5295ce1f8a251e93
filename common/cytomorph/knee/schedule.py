"""How a long training shares out its cores, its random numbers and its progress bar."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from cytomorph.parallel import map_in_threads, worker_count

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Schedule:
    """A training stage's seed, its cores, and its part of the progress bar."""

    seed: int = 0
    n_jobs: int | None = None
    report: Callable[[str, float], None] = lambda step, fraction: None

    def part(self, name: str, start: float, end: float) -> Self:
        """Give the schedule of a stage that fills this part of the bar. Its name gives it a seed of its own."""
        seed = int(np.random.SeedSequence([self.seed, zlib.crc32(name.encode())]).generate_state(1)[0])
        return replace(self, seed=seed, report=lambda step, done: self.report(step, start + done * (end - start)))

    def each(
        self, step: str, work: Callable[[Item, np.random.Generator], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Work in threads. The results do not depend on how many there are."""
        tasks = zip(items, np.random.default_rng(self.seed).spawn(len(items)), strict=True)
        results: list[Result] = []
        self.report(step, 0.0)
        for result in map_in_threads(lambda task: work(*task), tasks, self.n_jobs):
            results.append(result)
            self.report(step, len(results) / len(items))
        return results

    def together(self, step: str, works: Mapping[str, Callable[[Self], Result]]) -> dict[str, Result]:
        """Do unlike works side by side, each under a schedule of its own. Give the longest first."""
        shares, n_jobs = dict.fromkeys(works, 0.0), max(worker_count(self.n_jobs) // len(works), 1)

        def run(name: str) -> Result:
            def report(_: str, share: float) -> None:
                shares[name] = share
                self.report(step, sum(shares.values()) / len(shares))

            return works[name](replace(self.part(name, 0, 1), n_jobs=n_jobs, report=report))

        return dict(zip(works, map_in_threads(run, works, self.n_jobs, ahead=len(works)), strict=True))


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Take at most so many items, evenly from first to last."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]
