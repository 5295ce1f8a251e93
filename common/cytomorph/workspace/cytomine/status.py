"""The properties by which people ask for a job and are answered, and what the last job made of each image."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import BaseModel

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomorphError
from cytomorph.workspace.cytomine.generations import SHORT_TEXT
from cytomorph.workspace.cytomine.metadata import Metadata, shorten
from cytomorph.workspace.cytomine.project import Project

REQUEST_KEY = "cytomorph"
# A standing request starts so.
FOLLOW = "follow "
STATUS_KEY = "cytomorph.status"
# On the project: the status of its last job, wherever that was asked for.
LAST_JOB_KEY = "@cytomorph.last"

ATTEMPT_KEY = "@cytomorph.attempt"


def plain(text: str) -> str:
    """Forgive the case and the spaces in what a person typed."""
    return " ".join(text.lower().split())


def status_text(state: str, command: str, detail: str) -> str:
    """Word a job's status, with the time."""
    return shorten(f"{state}: {command[:40]} ({datetime.now(UTC):%Y-%m-%d %H:%M} UTC). {detail}")


class Attempt(BaseModel, frozen=True):
    """What the last job made of an image, where its annotations cannot tell.

    Attributes
    ----------
    model
        The id of the project's newest landmark model at the time.
    problem
        Why the image got no result. It never holds the image's name, as the project may be made blind.
    """

    model: int | None = None
    problem: str = ""


def record_attempt(project: Project, image: ImageRef, model: int | None = None, problem: str = "") -> None:
    """Store on an image which model was tried, and any problem."""
    attempt = Attempt(model=model, problem=problem.removeprefix(f"{image.name}: ").replace(image.name, "the image"))
    while (excess := len(attempt.model_dump_json()) - SHORT_TEXT) > 0:
        attempt = Attempt(model=model, problem=attempt.problem[: -excess - 3] + "...")
    Metadata(project.connection, project.images[int(image.key)]).set_record(ATTEMPT_KEY, attempt)


def record_failures(project: Project, failures: Iterable[tuple[ImageRef, str]], model: int | None = None) -> None:
    """Store on each image why it failed, as far as the server allows."""
    for image, message in failures:
        # What failed the image may fail this too, and the job's status names the first cause anyway.
        with suppress(CytomorphError):
            record_attempt(project, image, model, message)
