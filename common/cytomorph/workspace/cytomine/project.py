"""A project: its images, terms and legacy jobs, and what our account may do in it."""

import colorsys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from http import HTTPStatus
from threading import Lock

from cytomorph.errors import CytomineError, DeadlockError, RefusedError
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.connection import CONCURRENCY, Connection, Json
from cytomorph.workspace.cytomine.job import JobStatus
from cytomorph.workspace.cytomine.metadata import Metadata

JOB_CLASS = "be.cytomine.processing.Job"
DEFAULT_PROPERTY = "@DEFAULT_PROPERTY"
# One for each account whose layer has been set up, so that what a manager changes afterwards stays.
LAYER_KEY = "@cytomorph.layer"


class Project:
    """A Cytomine project, as our account sees it. Lists are read once, so make a new one for each job."""

    def __init__(self, connection: Connection, id: int) -> None:
        self.connection = connection
        self.id = id
        try:
            self.record: Json = connection.get(f"project/{id}.json")
        except RefusedError as error:
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            raise CytomineError(
                f"{connection.url} has no project {id} that {self.username} is a member of. "
                "The id is the number after /project/ in the browser's address bar."
            ) from None
        self.metadata = Metadata(connection, self.record)
        self._turns = Lock()
        self._takes_turns = False

    def __str__(self) -> str:
        return f"project {self.record['name']}"

    @property
    def username(self) -> str:
        """The name of our account."""
        return self.connection.user["username"]

    @property
    def person(self) -> int:
        """The account whose rights we have: a legacy job has those of whoever launched it."""
        user = self.connection.user
        return user["user"] if user["algo"] else user["id"]

    @cached_property
    def is_manager(self) -> bool:
        """Whether we have a manager's rights."""
        return any(user["id"] == self.person for user in self.connection.collection(f"project/{self.id}/admin.json"))

    @property
    def mode(self) -> str:
        """Its editing mode: classic, restricted or read-only."""
        return (
            "read-only"
            if self.record.get("isReadOnly")
            else "restricted"
            if self.record.get("isRestricted")
            else "classic"
        )

    def may_edit(self, owner: int | None) -> bool:
        """Tell whether we may change an annotation, or an image's properties, that `owner` added."""
        is_ours = owner == self.connection.user["id"]
        return self.mode == "classic" or self.is_manager or (self.mode == "restricted" and is_ours)

    def require_writable(self) -> None:
        """Raise if we may not predict here.

        A legacy job's account owns no image, not even those of whoever launched it.
        """
        if not self.may_edit(None if self.connection.user["algo"] else self.person):
            raise self.needs_manager(f"Predicting in the {self.mode} {self}")

    @contextmanager
    def turn_to_write(self) -> Iterator[bool]:
        """Take turns at annotation writes, once they have deadlocked. Yield whether that is so."""
        try:
            with self._turns if (takes_turns := self._takes_turns) else nullcontext():
                yield takes_turns
        except DeadlockError:
            self._takes_turns = True
            raise

    def needs_manager(self, action: str) -> CytomineError:
        """Word the error for something that only a manager may do."""
        return CytomineError(
            f"{action} takes a project manager, and {self.username} is a contributor. "
            "Use a manager's account, or ask one to change this account's role."
        )

    @cached_property
    def listed_images(self) -> list[Json]:
        """The images, as the server lists them.

        Current servers list an image as validated as soon as its review starts. `images` is right.
        """
        return self.connection.collection(f"project/{self.id}/imageinstance.json")

    @cached_property
    def images(self) -> dict[int, Json]:
        """The images' records, by id."""
        return {image["id"]: image for image in map_in_threads(self.whole_record, self.listed_images, CONCURRENCY)}

    def whole_record(self, listed: Json) -> Json:
        """Give an image's true record, where the list's may be wrong."""
        return self.connection.get(f"imageinstance/{listed['id']}.json") if listed.get("reviewed") else listed

    def is_on_screen(self, image: int) -> bool:
        """Tell whether somebody has had the image open in the last half minute."""
        return bool(self.connection.get(f"imageinstance/{image}/online.json")["users"])

    @cached_property
    def terms(self) -> dict[int, Json]:
        """The ontology's terms, in the order in which they were made."""
        # On current servers, the project's own route to them fails when a page is full.
        ontology = self.record.get("ontology")
        rows = self.connection.collection(f"ontology/{ontology}/term.json") if ontology else []
        return {term["id"]: term for term in sorted(rows, key=lambda term: term["id"])}

    def term_named(self, name: str) -> int | None:
        """Find a term by its name, in any letter case unless one matches exactly."""
        exact = [id for id, term in self.terms.items() if term["name"] == name]
        alike = exact or [id for id, term in self.terms.items() if term["name"].casefold() == name.casefold()]
        if len(alike) > 1:
            raise CytomineError(f"The ontology of {self} has {len(alike)} terms named {name!r}. Rename all but one.")
        return alike[0] if alike else None

    def ensure_terms(self, names: Sequence[str], colours: Mapping[str, str] | None = None) -> list[int]:
        """Give the ids of these terms, making those that are missing, by default each in a colour of its own."""
        if not self.record.get("ontology"):
            raise CytomineError(f"There is no ontology in {self}. Choose one on its Information tab; it may be empty.")

        def look_again(name: str) -> int | None:
            del self.terms
            return self.term_named(name)

        for name in names:
            if self.term_named(name) is None:
                colour = colours[name] if colours else _colour(len(self.terms))
                body = {"name": name, "color": colour, "ontology": self.record["ontology"]}
                self.connection.create("term.json", lambda name=name: look_again(name), json=body)  # type: ignore[misc]
                if look_again(name) is None:
                    raise CytomineError(f"{self.username} may not add the term {name!r} to the ontology of {self}.")
        return [id for name in names if (id := self.term_named(name)) is not None]

    @cached_property
    def successful_jobs(self) -> dict[int, Json]:
        """Legacy jobs whose results stand, oldest first."""
        if not self.connection.traits.has_jobs:
            return {}
        jobs = sorted(self.connection.collection("job.json", project=self.id), key=lambda job: job["id"])
        return {
            job["id"]: job | {"class": JOB_CLASS}
            for job in jobs
            if job["status"] == JobStatus.SUCCEEDED and not job.get("dataDeleted")
        }

    def default_layers(self) -> dict[int, Json]:
        """Give the layers that the viewer adds to a user's own, by account."""
        return {layer["user"]: layer for layer in self.connection.collection(f"project/{self.id}/defaultlayer.json")}

    def show_our_layer(self, label_key: str | None = None) -> None:
        """Have the viewer show our annotations, with this property beside each, unless a manager chose else."""
        if not self.is_manager:
            return
        properties, user = self.metadata.properties(), self.connection.user
        is_set_up = any((row["key"], row["value"]) == (LAYER_KEY, str(user["id"])) for row in properties)
        # A job's account cannot be a default layer.
        if not user["algo"] and not is_set_up:
            self._add_default_layer(user["id"])
            self.metadata.add_properties(LAYER_KEY, [str(user["id"])])
        if label_key and not any(row["key"] == DEFAULT_PROPERTY for row in properties):
            self.metadata.set_property(DEFAULT_PROPERTY, label_key)

    def _add_default_layer(self, user: int) -> None:
        """Even a hidden layer gives the viewer its labels."""
        path, hidden = f"project/{self.id}/defaultlayer", {"hideByDefault": self.connection.traits.layers_overlap}
        if (layer := self.default_layers().get(user)) is None:
            body = {"project": self.id, "user": user} | hidden
            self.connection.create(f"{path}.json", lambda: user in self.default_layers(), json=body)
        elif self.connection.traits.layers_overlap:
            self.connection.put(f"{path}/{layer['id']}.json", layer | hidden)

    def relative_link(self, image: int, annotation: int | None = None, *, for_review: bool = False) -> str:
        """Give a link to the viewer from any page of the web UI, whose address may not be the API's."""
        route = f"/project/{self.id}/image/{image}" + (f"/annotation/{annotation}" if annotation else "")
        route += "?action=review" if for_review else ""
        return f"{route}#{route}" if self.connection.traits.may_route_by_path else f"#{route}"

    def viewer_link(self, image: int, annotation: int | None = None, *, for_review: bool = False) -> str:
        """Give the full address of an image or an annotation in the viewer."""
        return f"{self.connection.url}/{self.relative_link(image, annotation, for_review=for_review).lstrip('/')}"


def _colour(index: int) -> str:
    """Step round the hues by the golden angle, so that neighbours differ however many terms follow."""
    rgb = colorsys.hsv_to_rgb(index * 0.381966 % 1, (0.9, 0.6)[index // 8 % 2], (1.0, 0.8)[index % 2])
    return "#" + bytes(round(255 * value) for value in rgb).hex().upper()
