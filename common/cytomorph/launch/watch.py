"""A worker that runs the jobs which users ask for by setting a property in the web UI.

A request stays until its result is shown, so a worker that dies leaves it to the next. Nothing locks a request:
two workers may both run it, which the proofreading rules make harmless. A standing request stays until a person
deletes it.
"""

import random
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import sleep
from typing import NoReturn

from pydantic import NonNegativeFloat, TypeAdapter, ValidationError

from cytomorph.errors import CytomorphError, TrainingDataError, UnavailableError
from cytomorph.launch.apps import COMMANDS
from cytomorph.launch.commands import Launch, Outcome
from cytomorph.launch.following import STANDING_REQUESTS, Ending, Follower
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.connection import CONCURRENCY, Connection, Json
from cytomorph.workspace.cytomine.home import HomeKeeper
from cytomorph.workspace.cytomine.metadata import Metadata
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.status import REQUEST_KEY, STATUS_KEY, plain, status_text
from cytomorph.workspace.progress import StatusProgress
from cytomorph.workspace.protocols import WorkspaceLostError

SETTING_PREFIX = "cytomorph."
IMAGES_KEY = "cytomorph.images"
REST_SETTING = "rest"

Log = Callable[[str], None]


class Memory:
    """What a worker remembers of a project between looks. Losing it costs only time."""

    def __init__(self) -> None:
        self.home = HomeKeeper()
        self.follower = Follower(self.home)


@dataclass(frozen=True)
class Request:
    """The property `row`, on a project or on one of its images."""

    project: Project
    place: Metadata
    row: Json
    memory: Memory
    log: Log

    @property
    def command(self) -> str:
        """The command that it names."""
        return plain(self.row["value"])

    @property
    def image(self) -> Json | None:
        """The image that it is on, or None on a project."""
        return None if self.place is self.project.metadata else self.place.owner

    @property
    def is_standing(self) -> bool:
        """Whether it asks to follow the project."""
        return self.command in STANDING_REQUESTS and self.image is None

    def __str__(self) -> str:
        return f"{self.command!r} on {self.project}" + (f", image {self.image['id']}" if self.image else "")

    def is_pending(self) -> bool:
        """Ask afresh whether the property is still there, unchanged."""
        return any((row["id"], row["value"]) == (self.row["id"], self.row["value"]) for row in self.place.properties())

    def rows(self, key: str) -> list[Json]:
        """List the properties beside it that have this key."""
        return [row for row in self.place.properties() if plain(row["key"]) == key]

    def settings(self) -> dict[str, str]:
        """Give the settings that people have typed, by name.

        Of a repeated key, the newest counts. A choice of images is meant for a single job.
        """
        ignored = (STATUS_KEY, IMAGES_KEY) if self.is_standing else (STATUS_KEY,)
        return {
            key.removeprefix(SETTING_PREFIX): row["value"]
            for row in self.place.properties()
            if (key := plain(row["key"])).startswith(SETTING_PREFIX) and key not in ignored
        }

    def show(self, state: str, detail: str, command: str | None = None) -> None:
        """Show a status beside it, and in the project's description."""
        status = status_text(state, command or self.command, detail)
        self.place.set_property(STATUS_KEY, status)
        try:
            self.memory.home.announce(self.project, status, has_ended=state != "running")
        except CytomorphError as error:
            self.log(f"The description of {self.project} is not up to date. {error}")

    def run(self, command: str, images: Sequence[int] = ()) -> Ending:
        """Run a job, and show how it went. An outage raises, which leaves the job to be repeated."""

        def show_progress(step: str, percent: int) -> None:
            # Another worker may have finished first.
            if self.is_pending():
                self.place.set_property(STATUS_KEY, status_text("running", command, f"{step}, {percent}%"))

        connection, subject = self.project.connection, f"{command!r} for {self}" if self.is_standing else str(self)
        self.log(f"Starting {subject}.")
        self.show("running", "Starting", command)
        ending: Ending
        try:
            with StatusProgress(show_progress, self.log) as progress:
                ending, detail = "done", str(self._launch(command, images, progress))
        except CytomorphError as error:
            if isinstance(error, WorkspaceLostError) or (
                isinstance(error, UnavailableError) and not connection.is_up()
            ):
                raise
            ending = "waiting" if self.is_standing and isinstance(error, TrainingDataError) else "failed"
            detail = str(error).removeprefix(f"{self.project}: ")
        except Exception as error:
            self.log(connection.keys.hide(traceback.format_exc()))
            ending, detail = "failed", f"Unexpected {type(error).__name__}. The worker's log has the details."
        self.log(f"{ending.capitalize()}: {subject}. {detail}")
        self.show(ending, detail, command)
        return ending

    def _launch(self, name: str, images: Sequence[int], progress: StatusProgress) -> Outcome:
        if name not in COMMANDS and name not in STANDING_REQUESTS:
            raise CytomorphError(f"No such command. Write one of: {', '.join([*COMMANDS, *STANDING_REQUESTS])}.")
        if self.image and not (name in COMMANDS and COMMANDS[name].per_image):
            raise CytomorphError("Set this property on the project, not on an image.")
        command, texts = COMMANDS[name], self.settings()
        if chosen := [self.image["id"]] if self.image else images:
            texts["images"] = ",".join(map(str, chosen))
        # Settings stay on a project from one request to the next, so those of other commands are no mistake.
        known = {REST_SETTING, *(field for other in COMMANDS.values() for field in other.fields)}
        form = command.fill({key: text for key, text in texts.items() if key in command.fields or key not in known})
        # An earlier request may have changed the project.
        project = Project(self.project.connection, self.project.id)
        outcome = command.run(Launch(project, progress, self.image, is_unasked=self.is_standing), form)
        if outcome.details:
            self.log(outcome.details)
        return outcome


def watch(connect: Callable[[], Connection], projects: Sequence[int], log: Log, *, interval: float) -> NoReturn:
    """Serve these projects, or all that the account belongs to, until interrupted.

    A wrong address or wrong keys raise at the start. Later they are waited out, as a restarting server may give either.
    """
    complaints: set[str] = set()
    memories: dict[int, Memory] = defaultdict(Memory)
    connection = None
    while True:
        try:
            if connection is None or complaints:
                connection = connect()
            problems = serve(connection, projects, log, memories)
        except CytomorphError as error:
            if connection is None and not isinstance(error, UnavailableError):
                raise
            problems = [f"Waiting for the server. {error}"]
        for problem in problems:
            if problem not in complaints:
                log(problem)
        complaints = set(problems)
        sleep(interval)


def serve(
    connection: Connection, projects: Sequence[int], log: Log, memories: Mapping[int, Memory] | None = None
) -> list[str]:
    """Answer every waiting request once. Gives the problems that kept a project from being served."""
    ids = list(projects) or [project["id"] for project in connection.collection("project.json")]
    # A job that kills the worker must not starve the other projects after each restart.
    random.shuffle(ids)
    problems = []
    for id in ids:
        memory = Memory() if memories is None else memories[id]
        try:
            project = Project(connection, id)
            requests = sorted(_requests(project, memory, log), key=lambda request: request.is_standing)
            for request in requests:
                _answer(request)
            memory.home.refresh(Project(connection, id) if requests else project)
        except CytomorphError as error:
            problems.append(f"Project {id} is waiting. {error}")
        except Exception:
            # Members decide much of what is read here, and none of it may stop the other projects.
            problems.append(f"Project {id} is waiting. {connection.keys.hide(traceback.format_exc())}")
    return problems


def _requests(project: Project, memory: Memory, log: Log) -> Iterator[Request]:
    connection = project.connection

    def requests_on(place: Metadata) -> list[Request]:
        rows = [row for row in place.properties() if plain(row["key"]) == REQUEST_KEY]
        return [Request(project, place, row, memory, log) for row in rows]

    yield from requests_on(project.metadata)
    # No route finds images by property, but one says whether there is any to find.
    if REQUEST_KEY in map(plain, connection.collection("imageinstance/property/key.json", idProject=project.id)):
        places = [Metadata(connection, image) for image in project.listed_images]
        for requests in list(map_in_threads(requests_on, places, CONCURRENCY)):
            yield from requests


def _answer(request: Request) -> None:
    project = request.project
    if not (project.may_edit(request.image.get("user")) if request.image else project.is_manager):
        raise project.needs_manager(f"Answering {request}")
    if not request.is_pending():
        return
    if request.is_standing:
        _follow(request)
        return
    chosen = request.rows(IMAGES_KEY)
    ending = request.run(request.command)
    # A value that was edited meanwhile is a new request.
    if request.is_pending():
        request.place.delete_property(request.row)
    # Images that were chosen for training must not limit next week's predicting.
    if (
        chosen
        and ending == "done"
        and all(plain(row["value"]) in STANDING_REQUESTS for row in request.rows(REQUEST_KEY))
    ):
        for row in request.rows(IMAGES_KEY):
            if row in chosen:
                request.place.delete_property(row)


def _follow(request: Request) -> None:
    text, statuses = request.settings().get(REST_SETTING), request.rows(STATUS_KEY)
    try:
        rest = None if text is None else TypeAdapter(NonNegativeFloat).validate_python(text)
    except ValidationError:
        complaint = "The setting rest must be a number of seconds."
        if not any(complaint in row["value"] for row in statuses):
            request.show("failed", complaint)
        return
    if not statuses:
        request.show("waiting", "Nothing to do yet.")
    STANDING_REQUESTS[request.command](request.memory.follower, request, rest)
