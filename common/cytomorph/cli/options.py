"""The options that commands share, and the one place that turns them into a workspace."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from cyclopts import Parameter, validators
from pydantic import BaseModel, Field

from cytomorph.cli.running import UsageError
from cytomorph.files.choices import SEMILANDMARKS_HELP, LandmarkInput, LandmarkOutput, RotationTags, check_semilandmarks
from cytomorph.workspace.progress import TerminalProgress

if TYPE_CHECKING:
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


NO_IMAGES, NO_INPUT, NO_OUTPUT = ImageOptions(), LandmarkInput(), LandmarkOutput()


def require(**options: object) -> None:
    if missing := [f"--{name}" for name, value in options.items() if value is None]:
        raise UsageError(f"This command needs {' and '.join(missing)}.")


def open_project(id: int) -> "Project":
    from cytomorph.workspace.cytomine.connection import Connection
    from cytomorph.workspace.cytomine.project import Project

    return Project(Connection.from_environment(), id)


@contextmanager
def open_workspace(
    place: ImageOptions,
    *,
    source: LandmarkInput | None = None,
    target: LandmarkOutput | None = None,
    model: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Iterator["Workspace"]:
    """Open the workspace that the options describe. Pass `source` to read landmarks, and `target` to write them."""
    if place.project is not None:
        if place.images or place.rotation_tags or source not in (None, NO_INPUT) or target not in (None, NO_OUTPUT):
            raise UsageError("--project takes the place of --images and of landmark files. See `cytomorph cytomine`.")
        from cytomorph.workspace.cytomine.landmarks import mirrored_workspace

        with (
            TerminalProgress(quiet=quiet) as progress,
            mirrored_workspace(
                open_project(place.project), progress, predicting=bool(target), overwrite=overwrite
            ) as workspace,
        ):
            yield workspace
        return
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
