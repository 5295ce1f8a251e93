"""What Cytomorph shows inside Cytomine: its section of a project's description, and a job's proofreading list."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from cytomorph.report.page import render_page

START_MARK, END_MARK = "\N{BLACK DOWN-POINTING TRIANGLE}", "\N{BLACK UP-POINTING TRIANGLE}"
# The web UI cuts a description at this word.
STOP_PREVIEW = "STOP_PREVIEW"
LIST_LENGTH = 10


@dataclass(frozen=True)
class ListedImage:
    """An image in a list. Nothing can be drawn in a review, so a knee also has a `nudge_link`."""

    image: str
    link: str
    remark: str = ""
    nudge_link: str = ""


@dataclass(frozen=True)
class ImageCounts:
    """How many images are at each stage. Each counts once."""

    validated: int = 0
    marked: int = 0
    waiting: int = 0
    empty: int = 0

    @property
    def total(self) -> int:
        """The number of images."""
        return self.validated + self.marked + self.waiting + self.empty


@dataclass(frozen=True)
class HomeSection:
    """What is known of the landmarks, or of the knees.

    Attributes
    ----------
    queue, problems
        Most urgent first.
    table
        Rows by heading: the errors of each landmark, or the measurements of each knee.
    """

    tally: ImageCounts
    model: str
    queue: Sequence[ListedImage]
    problems: Sequence[ListedImage]
    table: Sequence[Mapping[str, str]] = ()
    notes: Sequence[str] = ()
    table_uri: str = ""


@dataclass(frozen=True)
class Home:
    """Cytomorph's section of a project's description."""

    last_result: str
    following: Sequence[str] = ()
    landmarks: HomeSection | None = None
    knees: HomeSection | None = None
    accepting_may_hang: bool = False
    has_apps: bool = False

    def html(self) -> str:
        """Give it as one line of HTML."""
        text = render_page("home.html", home=self, most=LIST_LENGTH).decode()
        # Names are people's text, and must not end the section or the description.
        text = text.translate(dict.fromkeys(map(ord, (START_MARK, END_MARK)), "^"))
        return " ".join(text.split("\n")).strip().replace(STOP_PREVIEW, STOP_PREVIEW.replace("_", "&#95;"))


@dataclass(frozen=True)
class QueuedImage:
    """An image with its least confident point. `landmark` is None if no specimen was found in it."""

    image: str
    link: str
    landmark: str | None = None
    confidence: float = 0.0
    n_points: int = 0


def queue_page(title: str, doubts: Iterable[QueuedImage], label_next: Sequence[str] = ()) -> bytes:
    """Make the list that tells a proofreader where to look first."""
    ordered = sorted(doubts, key=lambda doubt: (doubt.landmark is not None, doubt.confidence, doubt.image))
    ordered.sort(key=lambda doubt: [*label_next, doubt.image].index(doubt.image))
    return render_page("queue.html", title=f"Proofreading list: {title}", doubts=ordered)
