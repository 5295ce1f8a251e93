"""What a stored landmark model says of itself. Any member can attach a file, so none of it is taken on trust."""

from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from cytomorph.errors import ModelError
from cytomorph.files.names import counted, some_of
from cytomorph.landmarks.active_learning import UNMEASURED
from cytomorph.workspace.cytomine.artefacts import StoredFile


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
    """`errors` has a row for each landmark, by heading."""

    file: int
    headline: str
    training_images: tuple[str, ...] = ()
    errors: tuple[dict[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    label_next: tuple[str, ...] = ()


def read_card(file: StoredFile) -> ModelCard:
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
