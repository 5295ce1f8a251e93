"""The knee jobs as commands and as an app."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from cytomorph.errors import CytomorphError
from cytomorph.files.names import counted
from cytomorph.jobs.batch import Failure
from cytomorph.jobs.knee.settings import KneeTrainSettings, RefineSettings, SegmentSettings
from cytomorph.jobs.settings import Settings
from cytomorph.launch.commands import IMAGE_PICKER, App, Command, Launch, Outcome, job_picker, job_settings
from cytomorph.workspace.cytomine.artefacts import (
    KNEE_MODEL,
    AttachedFiles,
    adopt_knee_model,
    adopted_knee_model,
)
from cytomorph.workspace.cytomine.status import record_failures
from cytomorph.workspace.protocols import ArtefactStore

if TYPE_CHECKING:
    from cytomorph.jobs.knee.batch import KneeResults
    from cytomorph.workspace.cytomine.knees import CytomineKnees

APP_NAME = "knee-segmenter"
BUILT_IN = "default"

Stacks = Annotated[
    tuple[int | str, ...],
    Field(
        title="Images",
        description="Leave empty to segment the stacks without a result, to refine those that people have corrected, "
        "to track every subject, or to train on the validated ones.",
    ),
    IMAGE_PICKER,
]
Model = Annotated[
    int | str | None,
    Field(
        title="Model",
        description="The training to segment with, or to adopt. Leave empty to segment with the adopted model or else "
        "the built-in one, and to adopt the newest.",
    ),
    job_picker(APP_NAME),
]


class SegmentForm(SegmentSettings):
    """The settings of segmenting or tracking, with the choice of stacks and of the model."""

    # A legacy job's id, or the name of a file.
    model: Model = None  # type: ignore[assignment]
    images: Stacks = ()
    again: bool = Field(
        default=False,
        title="Segment again",
        description="With no images chosen, also segment those that have a result. Nudges and people's outlines stay.",
    )


class RefineForm(RefineSettings):
    """The settings of refining, with the choice of stacks."""

    images: Stacks = ()


class AdoptForm(Settings):
    """The choice of a model to adopt."""

    model: Model = None


class KneeTrainForm(KneeTrainSettings):
    """The settings of training, with the choice of stacks."""

    model: str = KNEE_MODEL
    images: Stacks = ()


def segment_knees(launch: Launch, form: SegmentForm) -> Outcome:
    """Segment the stacks that have no result, or the chosen ones."""
    from cytomorph.jobs.knee.segment import segment
    from cytomorph.workspace.cytomine.knees import KneesToSegment
    from cytomorph.workspace.knees import KneeWorkspace

    artefacts, settings = _chosen_model(launch, form)
    knees = KneesToSegment(launch.project, form.images, again=form.again)
    return _outcome(segment(KneeWorkspace(knees, artefacts, launch.progress), settings), knees, launch)


def track_knees(launch: Launch, form: SegmentForm) -> Outcome:
    """Segment each subject's visits together."""
    from cytomorph.jobs.knee.track import track
    from cytomorph.workspace.cytomine.knees import KneesToTrack
    from cytomorph.workspace.knees import KneeWorkspace

    artefacts, settings = _chosen_model(launch, form)
    knees = KneesToTrack(launch.project, form.images, again=form.again)
    if not knees.list() and not knees.problems:
        raise CytomorphError(
            "There is no knee to track. Give two or more stacks the property `subject`, with the same value, "
            "and the property `visit`, with their number or their date as 2024-01-31."
        )
    result = track(KneeWorkspace(knees, artefacts, launch.progress), settings)
    failures = [*result.failures, *(Failure(image, problem) for image, problem in knees.problems.items())]
    return _outcome(replace(result, failures=failures), knees.store, launch)


def _chosen_model(launch: Launch, form: SegmentForm) -> tuple[ArtefactStore, SegmentSettings]:
    job, name = (form.model, KNEE_MODEL) if isinstance(form.model, int) else (None, form.model)
    files = launch.files(job)
    artefacts = launch.artefacts(files)
    if name == BUILT_IN:
        name = None
    elif name is None and (adopted := adopted_knee_model(launch.project)):
        name, artefacts, files.pinned[KNEE_MODEL] = KNEE_MODEL, files, adopted
        launch.progress.note("Segmenting with the model that the project has adopted.")
    return artefacts, job_settings(SegmentSettings, form, model=name)


def refine_knees(launch: Launch, form: RefineForm) -> Outcome:
    """Refine the stacks that people have corrected, or the chosen ones."""
    from cytomorph.jobs.knee.refine import refine
    from cytomorph.workspace.cytomine.knees import KneesToRefine
    from cytomorph.workspace.knees import KneeWorkspace

    knees, files = KneesToRefine(launch.project, form.images), launch.files()
    if not knees.list():
        return Outcome("No segmented knee has new nudges or edited outlines.")
    result = refine(KneeWorkspace(knees, files, launch.progress), job_settings(RefineSettings, form))
    return _outcome(result, knees, launch)


def train_knees(launch: Launch, form: KneeTrainForm) -> Outcome:
    """Train on the proofread stacks, and attach the model."""
    from cytomorph.jobs.knee.train import train
    from cytomorph.workspace.cytomine.stacks import ProofreadKnees
    from cytomorph.workspace.knees import KneeWorkspace

    with TemporaryDirectory(prefix="cytomorph-") as folder:
        examples = ProofreadKnees(launch.project, form.images, Path(folder))
        workspace = KneeWorkspace(examples, launch.artefacts(launch.files()), launch.progress)
        result = train(workspace, job_settings(KneeTrainSettings, form))
    return Outcome(f"{result.headline} It is not used until a manager adopts it.", result.failures)


def adopt_model(launch: Launch, form: AdoptForm) -> Outcome:
    """Make a trained model, or the built-in one, the project's default."""
    from cytomorph.files.knee_models import knee_model_from_bytes

    if form.model == BUILT_IN:
        adopt_knee_model(launch.project, None)
        return Outcome("Knees are now segmented with the built-in model.")
    job, name = (form.model, KNEE_MODEL) if isinstance(form.model, int) else (None, form.model or KNEE_MODEL)
    file = AttachedFiles(launch.project, source=job).require(name)
    n_knees = knee_model_from_bytes(file.download(), name).summary.get("knees")
    adopt_knee_model(launch.project, file)
    return Outcome(f"Knees are now segmented with this {name}" + (f", from {n_knees} knees." if n_knees else "."))


def _outcome(result: "KneeResults", knees: "CytomineKnees", launch: Launch) -> Outcome:
    record_failures(launch.project, ((failure.image, failure.message) for failure in result.failures))
    if result.failures and not result.knees:
        raise CytomorphError(f"{counted(len(result.failures), 'image')} failed. {result.failures[0].message}")
    if result.knees:
        job = launch.owner if launch.project.connection.user["algo"] else None
        knees.attach_measurements(AttachedFiles(launch.project, job))
    skipped = f" Skipped {counted(knees.n_validated, 'validated image')}." if knees.n_validated else ""
    return Outcome(result.headline + skipped, result.failures)


SEGMENT = Command("segment knees", SegmentForm, segment_knees, per_image=True, hidden=frozenset({"jobs", "scheduler"}))
TRACK = Command("track knees", SegmentForm, track_knees, per_image=True, hidden=SEGMENT.hidden)
REFINE = Command("refine knees", RefineForm, refine_knees, per_image=True)
# The form has one box for `costs` and one for `model`, and they are those of segmenting.
TRAIN = Command("train knees", KneeTrainForm, train_knees, hidden=frozenset({"jobs", "model", "costs", "credit"}))
ADOPT = Command("adopt knee model", AdoptForm, adopt_model)

SEGMENTER = App(
    APP_NAME,
    "Outlines the bones and their cartilage in knee MRI, corrects them by your nudges, and learns from the result.",
    (SEGMENT, REFINE, TRACK, TRAIN, ADOPT),
)
