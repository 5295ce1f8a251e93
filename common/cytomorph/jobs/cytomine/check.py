"""Test a server and a project, changing nothing, and say what to fix."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from cytomorph.errors import CytomorphError
from cytomorph.files.names import counted, some_of
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.connection import Connection
from cytomorph.workspace.cytomine.images import CytomineImages, choose_images, is_stack, pixel_count
from cytomorph.workspace.cytomine.project import Project

_PROJECTS_AT_ONCE = 4
PANELS = {
    "project-information-tab": "the Information tab",
    "project-explore-review": "the Review panel",
    "project-tools-move": "the Move tool",
    "project-tools-delete": "the Delete tool",
}


@dataclass(frozen=True)
class Diagnosis:
    """One finding of the check. With "fix", jobs will fail or people will not see the results."""

    level: Literal["ok", "note", "fix"]
    text: str

    def __str__(self) -> str:
        return f"{self.level:<4}  {self.text}"


def check(connection: Connection, project: int | None) -> Iterator[Diagnosis]:
    """Check one project, or all that the account belongs to. Having a connection proves the host and the keys."""
    yield Diagnosis("ok", f"{connection.url} accepts the keys of {connection.user['username']}.")
    address = urlsplit(connection.url)
    if address.scheme == "http" and address.hostname not in ("localhost", "127.0.0.1"):
        yield Diagnosis("note", "Images travel unencrypted. If the server offers HTTPS, drop http:// from the host.")
    yield Diagnosis("ok", f"Server generation: {connection.traits.description}")
    ids = [project] if project else [row["id"] for row in connection.collection("project.json")]
    if not ids:
        yield Diagnosis("fix", "This account belongs to no project. Add it to one as a manager.")
    for diagnoses in map_in_threads(lambda id: list(_check_project(connection, id)), ids, _PROJECTS_AT_ONCE):
        yield from diagnoses


def _check_project(connection: Connection, id: int) -> Iterator[Diagnosis]:
    try:
        project = Project(connection, id)
        for part in (_rights, _layers, _panels, _terms, _accepting, _pixels):
            yield from part(project)
    except CytomorphError as error:
        yield Diagnosis("fix", str(error))


def _rights(project: Project) -> Iterator[Diagnosis]:
    if project.is_manager:
        yield Diagnosis("ok", f"{project.username} manages {project} (id {project.id}).")
    else:
        yield Diagnosis("fix", str(project.needs_manager(f"Storing models and answering requests in {project}")))
    if project.mode == "classic":
        yield Diagnosis("ok", "The editing mode is classic, so every member can correct predictions.")
    else:
        yield Diagnosis(
            "note",
            f"The editing mode is {project.mode}, so only managers can correct predictions. "
            "To let contributors do so, choose Classic under Configuration.",
        )


def _layers(project: Project) -> Iterator[Diagnosis]:
    flag, owners = ("hideAdminsLayers", "managers") if project.is_manager else ("hideUsersLayers", "contributors")
    if project.record.get(flag):
        yield Diagnosis(
            "fix", f"Contributors cannot see predictions, as {owners}' layers are hidden. Untick that in Configuration."
        )
    elif project.connection.traits.layers_overlap and not all(
        layer["hideByDefault"] for layer in project.default_layers().values()
    ):
        yield Diagnosis(
            "note",
            "With a second layer visible, this server's viewer sends each move twice and shows an error. Under "
            "Configuration, tick 'Hide layer by default' for each default layer. All annotations are shown even so.",
        )
    else:
        yield Diagnosis("ok", "No layer is kept from contributors, so they will see the predictions.")


def _panels(project: Project) -> Iterator[Diagnosis]:
    shown = project.connection.find(f"custom-ui/project/{project.id}.json") or {}
    if hidden := [name for key, name in PANELS.items() if not shown.get(key, {}).get("CONTRIBUTOR_PROJECT", True)]:
        yield Diagnosis("note", f"To proofread, contributors need {some_of(hidden)}. Allow that under Configuration.")


def _accepting(project: Project) -> Iterator[Diagnosis]:
    """Say whether accepting an annotation may hang the server.

    Trying it would hang the server. But a month before the fault came, terms began to be listed in another form.
    """
    if not project.connection.traits.accepting_may_hang:
        return
    if project.terms and not any("ontologyId" in term for term in project.terms.values()):
        yield Diagnosis("ok", "This server is older than the fault by which accepting an annotation hangs it.")
        return
    age = "is from late March 2026 or after" if project.terms else "may be one"
    yield Diagnosis(
        "note",
        f"Accepting an annotation hangs servers built since 23 April 2026, and this one {age}. That cannot be tested "
        "safely, so tell users to validate without accepting. If it hangs, restart its core service.",
    )


def _terms(project: Project) -> Iterator[Diagnosis]:
    if not project.record.get("ontology"):
        yield Diagnosis("fix", "The project has no ontology. Choose one on its Information tab; it may be empty.")
        return
    yield Diagnosis("ok", f"The ontology has {counted(len(project.terms), 'term')}.")
    by_colour = defaultdict(list)
    for term in project.terms.values():
        by_colour[term["color"].lower()].append(term["name"])
    if alike := [name for names in by_colour.values() if len(names) > 1 for name in names]:
        yield Diagnosis("note", f"These terms share a colour, so their points look alike: {some_of(alike)}.")


def _pixels(project: Project) -> Iterator[Diagnosis]:
    images = choose_images(project, ())
    source = CytomineImages(project, images)
    smallest = min(images, key=lambda image: pixel_count(project.images[int(image.key)]))
    if is_stack(project.images[int(smallest.key)]):
        source.read_slice(smallest, source.slices(smallest)[0]["id"])
    else:
        source.read(smallest)
    route = "as its original file" if source.gets_originals else "in windows"
    yield Diagnosis("ok", f"The project has {counted(len(images), 'image')}; {smallest.name} was read {route}.")
