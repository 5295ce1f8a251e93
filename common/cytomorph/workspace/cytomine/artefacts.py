"""Models and reports as files on the server: a legacy job's where there is one, and otherwise the project's.

Any member can attach a file, so nothing that a stored model says of itself is taken on trust.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import NamedTuple
from zipfile import is_zipfile

from pydantic import BaseModel, ValidationError

from cytomorph.errors import CytomineError, ModelError
from cytomorph.files.names import counted, some_of
from cytomorph.landmarks.active_learning import UNMEASURED
from cytomorph.workspace.cytomine.connection import Json
from cytomorph.workspace.cytomine.job import JobFiles
from cytomorph.workspace.cytomine.metadata import Metadata
from cytomorph.workspace.cytomine.project import JOB_CLASS, Project
from cytomorph.workspace.protocols import ArtefactStore

LANDMARK_MODEL = "landmarks.model"
KNEE_MODEL = "knee.model"
ADOPTION_KEY = "@cytomorph.knee-model"
# Version 0.1.0 attached one of these for every prediction job.
DATED_LIST = re.compile(r"proofreading-[\d-]+\.html")


def is_model(content: bytes) -> bool:
    """Users choose a model's name, but of all that we write only models are zip archives."""
    return is_zipfile(BytesIO(content))


class StoredFile(NamedTuple):
    """A file on the server, and what it hangs on."""

    place: Metadata | JobFiles
    record: Json

    @property
    def id(self) -> int:
        """Its id, which is higher for a newer file."""
        return self.record["id"]

    def download(self) -> bytes:
        """Give its content."""
        return self.place.download(self.record)


class AttachedFiles:
    """Writes to `owner`. Reads from the legacy job `source`, or else the newest file of the project and its jobs."""

    def __init__(self, project: Project, owner: Json | None = None, source: int | None = None) -> None:
        self.project = project
        self._owner = owner or project.record
        self._source = source
        # Files that are read in place of the newest of their name.
        self.pinned: dict[str, StoredFile] = {}

    @property
    def is_on_job(self) -> bool:
        """Whether files go to a legacy job."""
        return self._owner["class"] == JOB_CLASS

    @property
    def is_writable(self) -> bool:
        """Whether our account may attach files there."""
        return self._owner is not self.project.record or self.project.is_manager

    def check_writable(self, name: str) -> None:
        """Raise now if our account may not attach files."""
        if not self.is_writable:
            raise self.project.needs_manager(f"Attaching {name} to {self.project}")

    def write(self, name: str, content: bytes) -> None:
        """Attach a file. Earlier models stay. Anything else replaces our earlier file of its name."""
        connection = self.project.connection
        if self.is_on_job:
            JobFiles(connection, self._owner).attach(name, content)
            return
        place = Metadata(connection, self._owner)
        if is_model(content):
            place.attach(name, content)
        else:
            lists = [file["filename"] for file in place.our_files() if DATED_LIST.fullmatch(file["filename"])]
            place.replace_files({name: content}, outdated=lists)

    def read(self, name: str) -> bytes:
        """Download the file of this name."""
        return self.require(name).download()

    def require(self, name: str) -> StoredFile:
        """Find a model, or raise a CytomineError that says how to get one."""
        if file := self.pinned.get(name) or self.find(name):
            return file
        if self._source is not None:
            raise CytomineError(f"Job {self._source} has no model ({name}). Choose a training job that succeeded.")
        raise CytomineError(f"There is no model ({name}) attached to {self.project}. Train one first.")

    def find(self, name: str) -> StoredFile | None:
        """Find the newest file of this name."""
        of_jobs = ([StoredFile(place, file) for file in place.files(name)] for place in self.job_places())
        files = next(filter(None, of_jobs), [])
        if self._source is None:
            files += [StoredFile(self.project.metadata, file) for file in self.project.metadata.files(name)]
        return max(files, key=lambda file: file.id, default=None)

    def job_places(self) -> Iterator[Metadata | JobFiles]:
        """Give the places that hold the files of successful jobs, newest first. Version 0.1.0 attached them."""
        for job in reversed(self.project.successful_jobs.values()):
            if self._source in (None, job["id"]):
                yield JobFiles(self.project.connection, job)
                yield Metadata(self.project.connection, job)


class Adoption(BaseModel):
    """The knee model that a manager has made the project's default: a file of this legacy job, or of the project."""

    file: int
    job: int | None = None


def adopt_knee_model(project: Project, file: StoredFile | None) -> None:
    """Make a model the project's default. Without a file, go back to the built-in model."""
    if not project.is_manager:
        raise project.needs_manager(f"Choosing the knee model of {project}")
    if file:
        project.metadata.set_record(ADOPTION_KEY, Adoption(file=file.id, job=file.record.get("job")))
    else:
        for row in project.metadata.properties(ADOPTION_KEY):
            project.metadata.delete_property(row)


def adopted_knee_model(project: Project) -> StoredFile | None:
    """Find the project's default knee model, or give None for the built-in one."""
    if (adoption := project.metadata.record(ADOPTION_KEY, Adoption)) is None:
        return None
    for place in (project.metadata, *AttachedFiles(project, source=adoption.job).job_places()):
        if record := next((file for file in place.files() if file["id"] == adoption.file), None):
            return StoredFile(place, record)
    raise CytomineError(
        f"The knee model that {project} adopted has been deleted. Adopt another, or the model named default."
    )


@dataclass(frozen=True)
class MirroredFiles:
    """Local files that are also attached, under their base name, if we may. A local file is read first."""

    local: ArtefactStore
    attached: AttachedFiles

    def check_writable(self, name: str) -> None:
        """Raise now if the local file could not be written."""
        self.local.check_writable(name)

    def write(self, name: str, content: bytes) -> None:
        """Write the local file, and attach it if we may."""
        self.local.write(name, content)
        if self.attached.is_writable:
            self.attached.write(Path(name).name, content)

    def read(self, name: str) -> bytes:
        """Read the local file if the name is a path, and otherwise the attached one."""
        is_local = Path(name).exists() or Path(name).name != name
        return (self.local if is_local else self.attached).read(name)


class _Score(BaseModel):
    count: int
    mean: float
    median: float
    worst: float


class _Scores(BaseModel):
    unit: str
    overall: _Score
    landmarks: dict[str, _Score]


class _Summary(BaseModel):
    training_images: list[str] = []
    images_left_out: list[str] = []
    label_next: list[str] = []
    notes: list[str] = []
    held_out_scores: _Scores | None = None


@dataclass(frozen=True)
class ModelCard:
    """What a stored landmark model says of itself. `errors` has a row for each landmark, by heading."""

    file: int
    headline: str
    training_images: tuple[str, ...] = ()
    errors: tuple[dict[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    label_next: tuple[str, ...] = ()


def read_card(file: StoredFile) -> ModelCard:
    """Download a model and sum it up. A damaged one gets its error as its headline."""
    from cytomorph.files.models import model_from_bytes

    try:
        model = model_from_bytes(file.download(), file.record["filename"])
        summary = _Summary.model_validate(model.summary_)
    except ModelError as error:
        return ModelCard(file.id, str(error))
    except ValidationError:
        summary = _Summary()
    n_images = len(summary.training_images) or max(model.image_counts_)
    headline = f"{counted(len(model.names_), 'landmark')}, learned from {counted(n_images, 'image')}."
    errors: tuple[dict[str, str], ...] = ()
    if scores := summary.held_out_scores:
        headline += (
            f" Its mean error on held-out images is {scores.overall.mean:.2f} {scores.unit}"
            f" (median {scores.overall.median:.2f})."
        )
        errors = tuple(_row(name, score, scores.unit) for name, score in scores.landmarks.items())
    else:
        headline += f" {UNMEASURED}" if summary.training_images else " Its error has not been measured."
    left_out = [f"Could not be used: {some_of(summary.images_left_out)}."] if summary.images_left_out else []
    names = tuple(summary.training_images) or ("",) * n_images
    return ModelCard(file.id, headline, names, errors, (*summary.notes, *left_out), tuple(summary.label_next))


def _row(name: str, score: _Score, unit: str) -> dict[str, str]:
    distances = {"Mean": score.mean, "Median": score.median, "Worst": score.worst}
    return {"Landmark": name, "Points": str(score.count)} | {
        heading: f"{distance:.2f} {unit}" for heading, distance in distances.items()
    }
