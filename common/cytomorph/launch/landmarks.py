"""The landmark jobs as commands and apps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from cytomorph.errors import CytomorphError
from cytomorph.files.names import counted
from cytomorph.jobs.landmarks.settings import EvaluateSettings, PredictSettings, TrainSettings, TuneSettings
from cytomorph.launch.commands import App, Command, Images, Launch, Outcome, Picker, job_picker, job_settings
from cytomorph.workspace.cytomine.artefacts import LANDMARK_MODEL
from cytomorph.workspace.cytomine.landmarks import predicting_workspace, training_workspace
from cytomorph.workspace.cytomine.status import record_failures
from cytomorph.workspace.protocols import Workspace

BUILDER_NAME = "landmark-model-builder"

Terms = Annotated[
    tuple[int | str, ...],
    Field(title="Landmarks", description="One term for each landmark. Leave empty for every term that has points."),
    Picker("/api/project/$currentProject$/term.json", "name"),
]
Model = Annotated[
    int | str,
    Field(title="Model", description="The training to predict with. Leave empty for the newest."),
    job_picker(BUILDER_NAME),
]


class TrainForm(TrainSettings):
    """The settings of training, with the choice of images and terms."""

    model: str = LANDMARK_MODEL
    report: str | None = "training-report.html"
    images: Images = ()
    terms: Terms = ()


class PredictForm(PredictSettings):
    """The settings of predicting, with the choice of images and of the model."""

    # A legacy job's id, or the name of an attached file.
    model: Model = LANDMARK_MODEL  # type: ignore[assignment]
    images: Images = ()


def train_landmarks(launch: Launch, form: TrainForm) -> Outcome:
    """Train on the project's points, and attach the model."""
    from cytomorph.jobs.landmarks.train import train

    result = train(_annotated(launch, form.images, form.terms), job_settings(TrainSettings, form))
    return Outcome(result.headline, result.failures, result.summary)


def evaluate_landmarks(launch: Launch, settings: EvaluateSettings) -> Outcome:
    """Measure errors against the project's points."""
    from cytomorph.jobs.landmarks.evaluate import compare, evaluate

    workspace = _annotated(launch)
    result = compare(workspace, settings) if settings.compared_methods else evaluate(workspace, settings)
    return Outcome(result.headline, result.failures, result.summary)


def tune_landmarks(launch: Launch, settings: TuneSettings) -> Outcome:
    """Search a published method's parameters on the project's points."""
    from cytomorph.jobs.landmarks.tune import tune

    result = tune(_annotated(launch), settings)
    return Outcome(result.headline, result.failures, result.summary)


def _annotated(launch: Launch, images: Sequence[int | str] = (), terms: Sequence[int | str] = ()) -> Workspace:
    files = launch.files()
    return replace(training_workspace(files, launch.progress, images, terms), artefacts=launch.artefacts(files))


def predict_landmarks(launch: Launch, form: PredictForm) -> Outcome:
    """Upload predictions for the images that are not validated, and record those that failed."""
    from cytomorph.jobs.landmarks.predict import predict

    job, name = (form.model, LANDMARK_MODEL) if isinstance(form.model, int) else (None, form.model)
    files = launch.files(job)
    workspace, store = predicting_workspace(files, launch.progress, form.images, spares_busy=launch.is_unasked)
    workspace = replace(workspace, artefacts=launch.artefacts(files))
    report = form.report if launch.local or not files.is_writable else "prediction-report.html"
    result = predict(workspace, job_settings(PredictSettings, form, model=name, report=report))
    record_failures(launch.project, ((one.image, one.message) for one in result.failures), store.newest_model)
    if result.failures and not result.predictions:
        raise CytomorphError(f"No image could be predicted. {result.failures[0].message}")
    searched = f"Searched {counted(len(result.specimens), 'image')}. {store.headline}"
    return Outcome(store.headline, result.failures, searched if launch.local else "")


TRAIN = Command("train landmarks", TrainForm, train_landmarks, hidden=frozenset({"groups", "jobs", "model", "report"}))
PREDICT = Command(
    "predict landmarks",
    PredictForm,
    predict_landmarks,
    per_image=True,
    hidden=frozenset({"jobs", "report", "scheduler"}),
)

# These have no app, and run from the command line only.
EVALUATE = Command("evaluate landmarks", EvaluateSettings, evaluate_landmarks, is_announced=False)
TUNE = Command("tune landmarks", TuneSettings, tune_landmarks)
MODEL_BUILDER = App(
    BUILDER_NAME,
    "Learns landmarks from the points that people placed, corrected or accepted in this project.",
    (TRAIN,),
)
PREDICTOR = App(
    "landmark-predictor", "Places a trained model's landmarks on images, and lists the most doubtful ones.", (PREDICT,)
)
