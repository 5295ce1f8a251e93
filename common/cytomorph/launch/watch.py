"""A worker that runs the jobs which users ask for by setting a property in the web UI.

A request stays until its result is shown, so a worker that dies leaves it to the next. Nothing locks a request:
two workers may both run it, which the proofreading rules make harmless.
"""

import random
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from time import sleep
from typing import NoReturn

from cytomorph.errors import CytomorphError
from cytomorph.launch.apps import COMMANDS
from cytomorph.launch.commands import Launch, Outcome
from cytomorph.launch.status import StatusProgress
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.connection import CONCURRENCY, Connection, Json
from cytomorph.workspace.cytomine.errors import UnavailableError
from cytomorph.workspace.cytomine.metadata import Metadata, shorten
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.protocols import WorkspaceLostError

REQUEST_KEY = "cytomorph"
SETTING_PREFIX = "cytomorph."
STATUS_KEY = "cytomorph.status"
IMAGES_KEY = "cytomorph.images"


@dataclass(frozen=True)
class Request:
    """The property `row`, on a project or on one of its images."""

    project: Project
    place: Metadata
    row: Json

    @property
    def command(self) -> str:
        return _plain(self.row["value"])

    @property
    def image(self) -> Json | None:
        return None if self.place is self.project.metadata else self.place.owner

    def __str__(self) -> str:
        return f"{self.command!r} on {self.project}" + (f", image {self.image['id']}" if self.image else "")

    def is_pending(self) -> bool:
        return any((row["id"], row["value"]) == (self.row["id"], self.row["value"]) for row in self.place.properties())

    def rows(self, key: str) -> list[Json]:
        return [row for row in self.place.properties() if _plain(row["key"]) == key]

    def settings(self) -> dict[str, str]:
        """Of a repeated key, the newest counts."""
        return {
            key.removeprefix(SETTING_PREFIX): row["value"]
            for row in self.place.properties()
            if (key := _plain(row["key"])).startswith(SETTING_PREFIX) and key != STATUS_KEY
        }

    def show(self, state: str, detail: str) -> None:
        when = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        self.place.set_property(STATUS_KEY, shorten(f"{state}: {self.command[:40]} ({when}). {detail}"))

    def show_progress(self, step: str, percent: int) -> None:
        # Another worker may have finished first.
        if self.is_pending():
            self.show("running", f"{step}, {percent}%")


def watch(
    connect: Callable[[], Connection], projects: Sequence[int], log: Callable[[str], None], *, interval: float
) -> NoReturn:
    """Serve these projects, or all that the account belongs to, until interrupted.

    A wrong address or wrong keys raise at the start. Later they are waited out, as a restarting server may give either.
    """
    complaints: set[str] = set()
    connection = None
    while True:
        try:
            if connection is None or complaints:
                connection = connect()
            problems = serve(connection, projects, log)
        except CytomorphError as error:
            if connection is None and not isinstance(error, UnavailableError):
                raise
            problems = [f"Waiting for the server. {error}"]
        for problem in problems:
            if problem not in complaints:
                log(problem)
        complaints = set(problems)
        sleep(interval)


def serve(connection: Connection, projects: Sequence[int], log: Callable[[str], None]) -> list[str]:
    """Answer every waiting request once. Gives the problems that kept a project from being served."""
    ids = list(projects) or [project["id"] for project in connection.collection("project.json")]
    # A job that kills the worker must not starve the other projects after each restart.
    random.shuffle(ids)
    problems = []
    for id in ids:
        try:
            for request in _requests(Project(connection, id)):
                _answer(request, log)
        except CytomorphError as error:
            problems.append(f"Project {id} is waiting. {error}")
    return problems


def _requests(project: Project) -> Iterator[Request]:
    connection = project.connection

    def requests_on(place: Metadata) -> list[Request]:
        return [Request(project, place, row) for row in place.properties() if _plain(row["key"]) == REQUEST_KEY]

    yield from requests_on(project.metadata)
    # No route finds images by property, but one says whether there is any to find.
    if REQUEST_KEY in map(_plain, connection.collection("imageinstance/property/key.json", idProject=project.id)):
        places = [Metadata(connection, image) for image in project.images.values()]
        for requests in list(map_in_threads(requests_on, places, CONCURRENCY)):
            yield from requests


def _answer(request: Request, log: Callable[[str], None]) -> None:
    project = request.project
    if not (project.may_edit(request.image.get("user")) if request.image else project.is_manager):
        raise project.needs_manager(f"Answering {request}")
    if not request.is_pending():
        return
    log(f"Starting {request}.")
    request.show("running", "Starting")
    chosen = request.rows(IMAGES_KEY)
    try:
        with StatusProgress(request.show_progress, log) as progress:
            state, detail = "done", str(_run(request, progress))
    except CytomorphError as error:
        is_outage = isinstance(error, UnavailableError) and not project.connection.is_up()
        if is_outage or isinstance(error, WorkspaceLostError):
            raise
        state, detail = "failed", str(error)
    except Exception as error:
        log(project.connection.keys.hide(traceback.format_exc()))
        state, detail = "failed", f"Unexpected {type(error).__name__}. The worker's log has the details."
    log(f"{state.capitalize()}: {request}. {detail}")
    request.show(state, detail)
    # A value that was edited meanwhile is a new request.
    if request.is_pending():
        request.place.delete_property(request.row)
    # Images that were chosen for training must not limit next week's predicting.
    if chosen and state == "done" and not request.rows(REQUEST_KEY):
        for row in request.rows(IMAGES_KEY):
            if row in chosen:
                request.place.delete_property(row)


def _run(request: Request, progress: StatusProgress) -> Outcome:
    if request.command not in COMMANDS:
        raise CytomorphError(f"No such command. Write one of: {', '.join(COMMANDS)}.")
    command = COMMANDS[request.command]
    texts = request.settings()
    if request.image:
        if not command.per_image:
            raise CytomorphError("Set this property on the project, not on an image.")
        texts["images"] = str(request.image["id"])
    # Settings stay on a project from one request to the next, so those of other commands are no mistake.
    known = {name for other in COMMANDS.values() for name in other.fields}
    form = command.fill({name: text for name, text in texts.items() if name in command.fields or name not in known})
    # An earlier request may have changed the project.
    project = Project(request.project.connection, request.project.id)
    return command.run(Launch(project, progress, request.image), form)


def _plain(text: str) -> str:
    return " ".join(text.lower().split())
