"""Standing requests: deciding, at each look, which jobs a project needs."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Literal, Protocol

from pydantic import BaseModel

from cytomorph.launch.knee import REFINE, SEGMENT
from cytomorph.launch.landmarks import PREDICT, TRAIN
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.artefacts import LANDMARK_MODEL
from cytomorph.workspace.cytomine.connection import CONCURRENCY
from cytomorph.workspace.cytomine.home import HomeKeeper
from cytomorph.workspace.cytomine.overview import ImageState
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.status import FOLLOW
from cytomorph.workspace.proofreading.marks import digest

FOLLOWED_KEY = "@cytomorph.followed"
# Of the models that nobody asked for. Those that somebody did ask for all stay.
MODELS_KEPT = 3
# Seconds for which people's points, and a knee's corrections, must rest unless the setting `rest` says otherwise.
POINTS_REST, KNEE_REST = 60, 5
# Seconds after which a job that did not help is tried again, even if nothing has changed.
RETRY_AFTER = 1800

Ending = Literal["done", "waiting", "failed"]


class Followed(BaseModel):
    """What following has trained on so far, as a project's property keeps it.

    Attributes
    ----------
    points
        A digest of the points and the settings that training last saw.
    models
        The files that came of such trainings, oldest first.
    """

    points: str = ""
    models: list[int] = []


class StandingRequest(Protocol):
    """A request to follow a project, which stays until a person deletes it."""

    @property
    def project(self) -> Project:
        """The project to follow."""

    def settings(self) -> dict[str, str]:
        """Give the settings that people have typed, by name."""

    def run(self, command: str, images: Sequence[int] = ()) -> Ending:
        """Run a job, and show how it went."""

    def show(self, state: str, detail: str) -> None:
        """Show a status in the project."""


@dataclass
class Debouncer:
    """Tells when something has stopped changing. What a new worker finds counts as rested."""

    _value: object = None
    _since: float = -float("inf")

    def has_lasted(self, value: object, seconds: float) -> bool:
        """Take note of the present value, and tell whether it has been the same for so long."""
        if self._value not in (None, value):
            self._since = monotonic()
        self._value = value
        return monotonic() >= self._since + seconds


class Follower:
    """Follows one project for as long as the worker lives."""

    def __init__(self, home: HomeKeeper) -> None:
        self._home = home
        self._points = Debouncer()
        self._knees: dict[int, Debouncer] = defaultdict(Debouncer)
        # For each command, why and when it was last run.
        self._runs: dict[str, tuple[object, float]] = {}

    def follow_landmarks(self, request: StandingRequest, rest: float | None) -> None:
        """Train once people's points have rested, and predict the images that are due."""
        states, settings = self._look(request.project, stacks=False), request.settings()
        points = digest([(state.id, state.verdicts) for state in states if state.verdicts])
        wanted = digest((points, sorted(item for item in settings.items() if item[0] in TRAIN.fields)))
        followed = request.project.metadata.record(FOLLOWED_KEY, Followed) or Followed()
        if self._points.has_lasted(points, POINTS_REST if rest is None else rest) and followed.points != wanted:
            labelled = [state for state in states if state.is_labelled]
            if (models := self._train(request, labelled, wanted, followed.models)) is not None:
                request.project.metadata.set_record(FOLLOWED_KEY, Followed(points=wanted, models=models))
        self._predict(request)

    def follow_knees(self, request: StandingRequest, rest: float | None) -> None:
        """Refine the knees whose corrections have rested, and segment new ones."""
        states, seconds = self._look(request.project, stacks=True), KNEE_REST if rest is None else rest
        new = [state.id for state in states if not state.knee and not state.is_validated]
        rested = [state for state in states if self._knees[state.id].has_lasted(state.verdicts, seconds)]
        if outdated := {state.id: state.verdicts for state in rested if state.knee and state.knee.is_outdated}:
            self._run(request, REFINE.name, outdated, list(outdated))
        if new and self._run(request, SEGMENT.name, new, new):
            # Those that are left have failed.
            left = [
                state.id for state in self._look(request.project, stacks=True) if state.id in new and not state.knee
            ]
            self._runs[SEGMENT.name] = (left, request.settings()), monotonic()

    def _train(
        self, request: StandingRequest, labelled: Sequence[ImageState], grounds: str, models: list[int]
    ) -> list[int] | None:
        """Give the models of ours that are left, or None if training is still owed."""
        project, card = request.project, self._home.model_card(request.project)
        known = card.training_images if card else ()
        is_foreign = 2 * len({state.image.name for state in labelled}.intersection(known)) < len(known)
        if is_foreign and len(labelled) < len(known):
            request.show(
                "waiting", f"The attached model knows {len(known)} images, and stays until as many are checked."
            )
            return models
        if not labelled:
            request.show("waiting", "Mark an image, with one term for each landmark.")
            return models
        if (ending := self._run(request, TRAIN.name, grounds)) != "done":
            return models if ending == "waiting" else None
        files = {file["id"]: file for file in project.metadata.our_files(LANDMARK_MODEL)}
        models = [id for id in models if id in files]
        # An unchanged model is not attached again, and may be one that somebody asked for.
        if card is None or max(files) != card.file:
            models.append(max(files))
        for id in models[:-MODELS_KEPT]:
            project.metadata.delete_file(files[id])
        return models[-MODELS_KEPT:]

    def _predict(self, request: StandingRequest) -> None:
        project = Project(request.project.connection, request.project.id)
        if (card := self._home.model_card(project)) is None:
            return

        def is_due(state: ImageState) -> bool:
            if state.is_validated or state.is_in_review or state.is_touched:
                return False
            if state.attempt and state.attempt.model == card.file:
                return False
            return not ((state.waiting or state.is_labelled) and project.is_on_screen(state.id))

        states = self._look(project, stacks=False)
        verdicts = map_in_threads(is_due, states, CONCURRENCY)
        if due := [state.id for state, verdict in zip(states, verdicts, strict=True) if verdict]:
            terms = [term["name"] for term in project.terms.values()]
            if self._run(request, PREDICT.name, (due, card.file, terms), due) == "done":
                # An image that somebody opened at the last moment is still due.
                del self._runs[PREDICT.name]

    def _run(
        self, request: StandingRequest, command: str, grounds: object, images: Sequence[int] = ()
    ) -> Ending | None:
        """Run a job, unless it has just been run on the same grounds: it would fail at every look."""
        grounds = grounds, request.settings()
        earlier, when = self._runs.get(command, (None, 0.0))
        if earlier == grounds and monotonic() < when + RETRY_AFTER:
            return None
        ending = request.run(command, images)
        self._runs[command] = grounds, monotonic()
        return ending

    def _look(self, project: Project, *, stacks: bool) -> list[ImageState]:
        return [
            state
            for state in self._home.read_states(project, project.metadata.properties())
            if state.is_stack == stacks
        ]


STANDING_REQUESTS: Mapping[str, Callable[[Follower, StandingRequest, float | None], None]] = {
    f"{FOLLOW}landmarks": Follower.follow_landmarks,
    f"{FOLLOW}knees": Follower.follow_knees,
}
