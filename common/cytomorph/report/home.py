"""What Cytomorph shows in a project's description."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cytomorph.report.page import render_page

START_MARK, END_MARK = "\N{BLACK DOWN-POINTING TRIANGLE}", "\N{BLACK UP-POINTING TRIANGLE}"
# The web UI cuts a description at this word.
STOP_PREVIEW = "STOP_PREVIEW"
LIST_LENGTH = 10


@dataclass(frozen=True)
class Entry:
    """An image in a list. Nothing can be drawn in a review, so a knee also has a `nudge_link`."""

    image: str
    link: str
    remark: str = ""
    nudge_link: str = ""


@dataclass(frozen=True)
class Tally:
    """Each image counts once."""

    validated: int = 0
    marked: int = 0
    waiting: int = 0
    empty: int = 0

    @property
    def total(self) -> int:
        return self.validated + self.marked + self.waiting + self.empty


@dataclass(frozen=True)
class Section:
    """What is known of the landmarks, or of the knees.

    Attributes
    ----------
    queue, problems
        Most urgent first.
    table
        Rows by heading: the errors of each landmark, or the measurements of each knee.
    """

    tally: Tally
    model: str
    queue: Sequence[Entry]
    problems: Sequence[Entry]
    table: Sequence[Mapping[str, str]] = ()
    notes: Sequence[str] = ()
    table_uri: str = ""


@dataclass(frozen=True)
class Home:
    last_result: str
    following: Sequence[str] = ()
    landmarks: Section | None = None
    knees: Section | None = None
    accepting_may_hang: bool = False
    has_apps: bool = False

    def html(self) -> str:
        text = render_page("home.html", home=self, most=LIST_LENGTH).decode()
        # Names are people's text, and must not end the section or the description.
        text = text.translate(dict.fromkeys(map(ord, (START_MARK, END_MARK)), "^"))
        return " ".join(text.split("\n")).strip().replace(STOP_PREVIEW, STOP_PREVIEW.replace("_", "&#95;"))
