"""The knee jobs as commands and as an app."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from cytomorph.errors import CytomorphError
from cytomorph.files.names import counted
from cytomorph.jobs.knee.settings import RefineSettings, SegmentSettings, TrainSettings
from cytomorph.launch.commands import IMAGE_PICKER, App, Command, Launch, Outcome, job_picker, job_settings
from cytomorph.workspace.cytomine.artefacts import AttachedFiles, MirroredFiles
from cytomorph.workspace.protocols import ArtefactStore

if TYPE_CHECKING:
    from cytomorph.jobs.knee.results import KneeResults
    from cytomorph.workspace.cytomine.knees import CytomineKnees

APP_NAME = "knee-segmenter"
MODEL_NAME = "knee.model"
BUILT_IN = "default"

Stacks = Annotated[
    tuple[int | str, ...],
    Field(
        title="Images",
        description="Leave empty to segment the stacks without a result, to refine those whose nudges have changed, "
        "or to train on the validated ones.",
    ),
    IMAGE_PICKER,
]
Model = Annotated[
    int | str | None,
    Field(
        title="Model",
        description="The training to segment with. Leave empty for the newest, or the built-in model if there is none.",
    ),
    job_picker(APP_NAME),
]


class SegmentForm(SegmentSettings):
    # A legacy job's id, or the name of a file.
    model: Model = None  # type: ignore[assignment]
    images: Stacks = ()
    again: bool = Field(
        default=False,
        title="Segment again",
        description="With no images chosen, also segment those that have a result. Nudges and people's outlines stay.",
    )


class RefineForm(RefineSettings):
    images: Stacks = ()


class TrainForm(TrainSettings):
    model: str = MODEL_NAME
    images: Stacks = ()


def segment_knees(launch: Launch, form: SegmentForm, local: ArtefactStore | None = None) -> Outcome:
    """With `local`, the model may also be one of the user's own files."""
    from cytomorph.jobs.knee.segment import segment
    from cytomorph.workspace.cytomine.knees import KneesToSegment
    from cytomorph.workspace.knees import KneeWorkspace

    job, name = (form.model, MODEL_NAME) if isinstance(form.model, int) else (None, form.model)
    files = AttachedFiles(launch.project, launch.owner, source=job)
    if name == BUILT_IN:
        name = None
    elif name is None and files.find(MODEL_NAME):
        name, local = MODEL_NAME, None
        launch.progress.note(f"Segmenting with the project's newest {MODEL_NAME}.")
    knees = KneesToSegment(launch.project, form.images, again=form.again)
    workspace = KneeWorkspace(knees, MirroredFiles(local, files) if local else files, launch.progress)
    return _outcome(segment(workspace, job_settings(SegmentSettings, form, model=name)), knees, launch)


def refine_knees(launch: Launch, form: RefineForm) -> Outcome:
    from cytomorph.jobs.knee.refine import refine
    from cytomorph.workspace.cytomine.knees import KneesToRefine
    from cytomorph.workspace.knees import KneeWorkspace

    knees, files = KneesToRefine(launch.project, form.images), AttachedFiles(launch.project, launch.owner)
    if not (knees.list() or knees.n_validated):
        return Outcome("No segmented knee has new nudges. Draw a point or a line with one of the 'nudge' terms.")
    result = refine(KneeWorkspace(knees, files, launch.progress), job_settings(RefineSettings, form))
    return _outcome(result, knees, launch)


def train_knees(launch: Launch, form: TrainForm, local: ArtefactStore | None = None) -> Outcome:
    """With `local`, the model is also written there."""
    from cytomorph.jobs.knee.train import train
    from cytomorph.workspace.cytomine.knee_examples import ProofreadKnees

    files = AttachedFiles(launch.project, launch.owner)
    with TemporaryDirectory(prefix="cytomorph-") as folder:
        examples = ProofreadKnees(launch.project, form.images, Path(folder))
        artefacts = MirroredFiles(local, files) if local else files
        result = train(examples, artefacts, launch.progress, job_settings(TrainSettings, form))
    return Outcome(result.headline, result.failures)


def _outcome(result: "KneeResults", knees: "CytomineKnees", launch: Launch) -> Outcome:
    if result.failures and not result.knees:
        raise CytomorphError(f"{counted(len(result.failures), 'image')} failed. {result.failures[0].message}")
    if result.knees:
        knees.attach_measurements(launch.owner if launch.project.connection.user["algo"] else None)
    skipped = f" Skipped {counted(knees.n_validated, 'validated image')}." if knees.n_validated else ""
    return Outcome(result.headline + skipped, result.failures)


SEGMENT = Command("segment knees", SegmentForm, segment_knees, per_image=True, hidden=frozenset({"jobs", "scheduler"}))
REFINE = Command("refine knees", RefineForm, refine_knees, per_image=True)
# The form has one box for `costs` and one for `model`, and they are those of segmenting.
TRAIN = Command("train knees", TrainForm, train_knees, hidden=frozenset({"jobs", "model", "costs", "credit"}))

SEGMENTER = App(
    APP_NAME,
    "Outlines femur, tibia and their cartilage in knee MRI, corrects them by your nudges, and learns from the result.",
    (SEGMENT, REFINE, TRAIN),
)
