"""The options that commands share, and how they lead to a folder or to a project."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from cyclopts import Parameter, validators
from pydantic import BaseModel, Field

from cytomorph.cli.running import UsageError
from cytomorph.files.choices import SEMILANDMARKS_HELP, LandmarkInput, LandmarkOutput, RotationTags, check_semilandmarks
from cytomorph.jobs.settings import Settings
from cytomorph.workspace.progress import TerminalProgress

if TYPE_CHECKING:
    from cytomorph.launch.commands import Command, Outcome
    from cytomorph.workspace.cytomine.project import Project
    from cytomorph.workspace.protocols import Workspace

Value = TypeVar("Value")

# Each field of a class marked Flat becomes an option.
Flat = Annotated[Value, Parameter(name="*")]
Overwrite = Annotated[bool, Parameter(help="Replace output files that exist.")]
Quiet = Annotated[bool, Parameter(help="Print only warnings and errors.")]
SemilandmarksOption = Annotated[
    int | None, Parameter(help=SEMILANDMARKS_HELP, validator=lambda _, count: check_semilandmarks(count))
]
ROTATION_HELP = (
    "Whether points refer to images with a rotation tag as viewers turn them (apply), or as stored (ignore). "
    "By default, your points show which, and predictions follow the model's."
)

Port = Annotated[
    int, Parameter(help="The port to listen on. With 0, a free one.", validator=validators.Number(gte=0, lte=65535))
]
NoBrowser = Annotated[bool, Parameter(help="Only print the page's address.")]


class ImageOptions(BaseModel, frozen=True):
    """Where a job's images are."""

    images: Path | None = Field(default=None, description="The folder of images. Subfolders are included.")
    project: int | None = Field(
        default=None,
        description="A Cytomine project's id, in place of the images and the landmark file. The server and the keys "
        "come from CYTOMINE_HOST, CYTOMINE_PUBLIC_KEY and CYTOMINE_PRIVATE_KEY.",
    )
    rotation_tags: RotationTags | None = Field(default=None, description=ROTATION_HELP)

    def checked_project(self, files: LandmarkInput | LandmarkOutput) -> int | None:
        """Give the id of --project, or None. Refuse it beside any option about a folder or a landmark file."""
        if self.project is not None and (self.images or self.rotation_tags or files != type(files)()):
            raise UsageError("--project takes the place of --images and of landmark files. See `cytomorph cytomine`.")
        return self.project


# The commands' defaults, for when none of a class's options is given.
NO_IMAGES, NO_INPUT, NO_OUTPUT = ImageOptions(), LandmarkInput(), LandmarkOutput()


def require(**options: object) -> None:
    """Raise a UsageError if any of these options was not given."""
    if missing := [f"--{name}" for name, value in options.items() if value is None]:
        raise UsageError(f"This command needs {' and '.join(missing)}.")


def open_project(id: int) -> "Project":
    """Open a project on the server that the environment names."""
    from cytomorph.workspace.cytomine.connection import Connection
    from cytomorph.workspace.cytomine.project import Project

    return Project(Connection.from_environment(), id)


def run_on_project(
    id: int, command: "Command", settings: Settings, *, quiet: bool, overwrite: bool = False, **others: object
) -> "Outcome":
    """Run a command as an app or `watch` would, with models and reports as local files too. `others` fill its form."""
    from cytomorph.launch.commands import Launch
    from cytomorph.workspace.cytomine.home import announce_done
    from cytomorph.workspace.folder import FolderArtefacts

    project = open_project(id)
    with TerminalProgress(quiet=quiet) as progress:
        launch = Launch(project, progress, local=FolderArtefacts(overwrite=overwrite))
        outcome = command.run(launch, command.form_of(settings, **others))
    if command.is_announced:
        announce_done(project, command.name, str(outcome))
    return outcome


@contextmanager
def open_folder(
    place: ImageOptions,
    *,
    source: LandmarkInput | None = None,
    target: LandmarkOutput | None = None,
    model: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Iterator["Workspace"]:
    """Open the folder that the options describe. Pass `source` to read landmarks, and `target` to write them."""
    require(
        images=place.images,
        **({"landmarks": source.landmarks} if source else {}),
        **({"out": target.out} if target else {}),
    )
    from cytomorph.workspace.folder import folder_workspace

    assert place.images is not None
    with TerminalProgress(quiet=quiet) as progress:
        yield folder_workspace(
            place.images,
            source,
            target,
            overwrite=overwrite,
            resume_with=model,
            rotation_tags=place.rotation_tags,
            progress=progress,
        )
