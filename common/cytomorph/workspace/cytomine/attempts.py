"""What the last job made of an image, where its annotations cannot tell."""

from collections.abc import Iterable
from contextlib import suppress

from pydantic import BaseModel

from cytomorph.errors import CytomorphError
from cytomorph.workspace.cytomine.metadata import SHORT_TEXT, Metadata
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.protocols import ImageRef

ATTEMPT_KEY = "@cytomorph.attempt"


class Attempt(BaseModel, frozen=True):
    """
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
    attempt = Attempt(model=model, problem=problem.removeprefix(f"{image.name}: ").replace(image.name, "the image"))
    while (excess := len(attempt.model_dump_json()) - SHORT_TEXT) > 0:
        attempt = Attempt(model=model, problem=attempt.problem[: -excess - 3] + "...")
    Metadata(project.connection, project.images[int(image.key)]).set_record(ATTEMPT_KEY, attempt)


def record_failures(project: Project, failures: Iterable[tuple[ImageRef, str]], model: int | None = None) -> None:
    for image, message in failures:
        # What failed the image may fail this too, and the job's status names the first cause anyway.
        with suppress(CytomorphError):
            record_attempt(project, image, model, message)
