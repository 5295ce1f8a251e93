"""The list that tells a proofreader where to look first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cytomorph.report.page import render_page


@dataclass(frozen=True)
class Doubt:
    """An image with its least confident point. `landmark` is None if no specimen was found in it."""

    image: str
    link: str
    landmark: str | None = None
    confidence: float = 0.0
    n_points: int = 0


def queue_page(title: str, doubts: Iterable[Doubt], label_next: Sequence[str] = ()) -> bytes:
    ordered = sorted(doubts, key=lambda doubt: (doubt.landmark is not None, doubt.confidence, doubt.image))
    ordered.sort(key=lambda doubt: [*label_next, doubt.image].index(doubt.image))
    return render_page("queue.html", title=f"Proofreading list: {title}", doubts=ordered)
