"""How a job presents itself to Cytomine. The legacy apps, `watch` and the command line all run these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError
from pydantic.fields import FieldInfo

from cytomorph.errors import CytomorphError
from cytomorph.files.names import counted
from cytomorph.jobs.batch import Failure
from cytomorph.jobs.settings import Settings
from cytomorph.workspace.cytomine.artefacts import AttachedFiles, MirroredFiles
from cytomorph.workspace.cytomine.connection import Json
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.progress import Progress
from cytomorph.workspace.protocols import ArtefactStore

JobSettings = TypeVar("JobSettings", bound=Settings)


@dataclass(frozen=True)
class Picker:
    """Marks a field as a drop-down of the legacy form, which gives ids."""

    uri: str
    label: str
    sort_by: str | None = None


IMAGE_PICKER = Picker("/api/project/$currentProject$/imageinstance.json", "instanceFilename")


def job_picker(app: str) -> Picker:
    """Offer the project's jobs of an app that succeeded."""
    uri = f"/api/job.json?project=$currentProject$&status%5Bin%5D=3&softwareName%5Bin%5D={app}"
    return Picker(uri, "softwareName", sort_by="id")


Images = Annotated[
    tuple[int | str, ...],
    Field(title="Images", description="Leave empty for all images of the project."),
    IMAGE_PICKER,
]


@dataclass(frozen=True)
class Launch:
    """Where a command runs. Its files go to `owner`, a job or an image, or else to the project.

    A job that `is_unasked` comes as a surprise to people, so it keeps off the images that they are working on.
    From the command line, models and reports are `local` files too.
    """

    project: Project
    progress: Progress
    owner: Json | None = None
    is_unasked: bool = False
    local: ArtefactStore | None = None

    def files(self, source: int | None = None) -> AttachedFiles:
        """Give the files on the server. Models are read from the legacy job `source`, if there is one."""
        return AttachedFiles(self.project, self.owner, source)

    def artefacts(self, files: AttachedFiles) -> ArtefactStore:
        """Give the store for a job's models and reports: these files, and any local ones."""
        return MirroredFiles(self.local, files) if self.local else files


@dataclass(frozen=True)
class Outcome:
    """How a command ended: a line for the project's status, the images that failed, and a longer text for a log."""

    headline: str
    failures: Sequence[Failure] = ()
    details: str = ""

    @property
    def summary(self) -> str:
        """All that there is to say of the result."""
        return self.details or self.headline

    def __str__(self) -> str:
        if not self.failures:
            return self.headline
        return f"{self.headline} {counted(len(self.failures), 'image')} failed. {self.failures[0].message}"


@dataclass(frozen=True)
class Command:
    """A job on a project, as the apps, `watch` and `--project` all run it.

    Attributes
    ----------
    name
        What a user types as the value of the `cytomorph` property. Its first word is its mode in an app.
    form
        The job's settings class, with defaults and pickers for Cytomine. `run` receives an instance.
    per_image
        Whether it can be asked of one image, which then fills the form's `images`.
    hidden
        Fields that Cytomine's users do not see.
    is_announced
        Whether its end is shown in the project's description.
    """

    name: str
    form: type[Settings]
    run: Callable[[Launch, Any], Outcome]
    per_image: bool = False
    hidden: frozenset[str] = frozenset({"jobs"})
    is_announced: bool = True

    @property
    def mode(self) -> str:
        """What an app with several commands calls it."""
        return self.name.split()[0]

    @property
    def fields(self) -> dict[str, FieldInfo]:
        """What users can set, drop-downs first."""
        shown = [(name, field) for name, field in self.form.model_fields.items() if name not in self.hidden]
        return dict(sorted(shown, key=lambda item: picker_of(item[1]) is None))

    def form_of(self, settings: Settings, **others: object) -> Settings:
        """Fill in the form from a job's settings."""
        return self.form(**settings.model_dump(include=set(self.form.model_fields)) | others)

    def fill(self, texts: Mapping[str, str], *, picked: bool = False) -> Settings:
        """Check settings that came as text. Lists have commas; with `picked`, drop-downs hold ids and not names."""
        if unknown := texts.keys() - self.fields.keys():
            raise CytomorphError(f"'{self.name}' has no setting {min(unknown)!r}. It has {', '.join(self.fields)}.")
        values = {name: _value(self.fields[name], text, picked) for name, text in texts.items()}
        try:
            return self.form(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["loc"]:
                name = str(problem["loc"][0])
                subject = f"The setting {name} cannot be {texts.get(name, 'empty')!r}"
            else:
                subject = f"The settings ({', '.join(texts)}) do not go together"
            raise CytomorphError(f"{subject}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}.") from None


@dataclass(frozen=True)
class App:
    """One container. With several commands, its form gains a `mode`, which defaults to the first."""

    name: str
    description: str
    commands: tuple[Command, ...]

    @property
    def fields(self) -> dict[str, FieldInfo]:
        """What users can set, over all its commands."""
        return {name: field for command in self.commands for name, field in command.fields.items()}


def picker_of(field: FieldInfo) -> Picker | None:
    """Give a field's drop-down, if it has one."""
    return next((item for item in field.metadata if isinstance(item, Picker)), None)


def is_list(field: FieldInfo) -> bool:
    """Tell whether a field takes several values."""
    return getattr(field.annotation, "__origin__", None) is tuple


def job_settings(kind: type[JobSettings], form: Settings, **changes: object) -> JobSettings:
    """Take from a form what the job itself knows."""
    return kind(**form.model_dump(include=set(kind.model_fields)) | changes)


def _value(field: FieldInfo, text: str, picked: bool) -> object:
    def items(parts: list[str]) -> Iterator[int | str]:
        for part in map(str.strip, parts):
            yield int(part) if picked and picker_of(field) and part.isdecimal() else part

    return tuple(item for item in items(text.split(",")) if item != "") if is_list(field) else next(items([text]))
