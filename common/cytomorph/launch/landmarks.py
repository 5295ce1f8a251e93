"""The landmark jobs as commands and apps."""

from typing import Annotated

from pydantic import Field

from cytomorph.errors import CytomorphError
from cytomorph.jobs.landmarks.settings import PredictSettings, TrainSettings
from cytomorph.launch.commands import App, Command, Images, Launch, Outcome, Picker, job_picker, job_settings
from cytomorph.workspace.cytomine.artefacts import LANDMARK_MODEL, AttachedFiles
from cytomorph.workspace.cytomine.landmarks import predicting_workspace, training_workspace
from cytomorph.workspace.cytomine.status import record_failures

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
    model: str = LANDMARK_MODEL
    report: str = "training-report.html"
    images: Images = ()
    terms: Terms = ()


class PredictForm(PredictSettings):
    # A legacy job's id, or the name of an attached file.
    model: Model = LANDMARK_MODEL  # type: ignore[assignment]
    images: Images = ()


def train_landmarks(launch: Launch, form: TrainForm) -> Outcome:
    from cytomorph.jobs.landmarks.train import train

    files = AttachedFiles(launch.project, launch.owner)
    workspace = training_workspace(files, launch.progress, form.images, form.terms)
    result = train(workspace, job_settings(TrainSettings, form))
    launch.progress.note(result.summary)
    return Outcome(result.headline, result.failures)


def predict_landmarks(launch: Launch, form: PredictForm) -> Outcome:
    from cytomorph.jobs.landmarks.predict import predict

    job, name = (form.model, LANDMARK_MODEL) if isinstance(form.model, int) else (None, form.model)
    files = AttachedFiles(launch.project, launch.owner, source=job)
    workspace, store = predicting_workspace(files, launch.progress, form.images, spares_busy=launch.is_unasked)
    report = "prediction-report.html" if files.is_writable else None
    result = predict(workspace, job_settings(PredictSettings, form, model=name, report=report))
    record_failures(launch.project, ((one.image, one.message) for one in result.failures), store.newest_model)
    if result.failures and not result.predictions:
        raise CytomorphError(f"No image could be predicted. {result.failures[0].message}")
    return Outcome(store.headline, result.failures)


TRAIN = Command("train landmarks", TrainForm, train_landmarks, hidden=frozenset({"groups", "jobs", "model", "report"}))
PREDICT = Command(
    "predict landmarks",
    PredictForm,
    predict_landmarks,
    per_image=True,
    hidden=frozenset({"jobs", "report", "scheduler"}),
)

MODEL_BUILDER = App(
    BUILDER_NAME,
    "Learns landmarks from the points that people placed, corrected or accepted in this project.",
    (TRAIN,),
)
PREDICTOR = App(
    "landmark-predictor", "Places a trained model's landmarks on images, and lists the most doubtful ones.", (PREDICT,)
)
