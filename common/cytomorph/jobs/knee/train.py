"""Train a knee model on labelled scans."""

from dataclasses import asdict, dataclass, replace
from importlib.metadata import version

from cytomorph.errors import TrainingDataError
from cytomorph.files.knee_models import knee_model_to_bytes, load_knee_model
from cytomorph.files.limits import MEGABYTE
from cytomorph.files.names import counted
from cytomorph.jobs.batch import Failure, Step, for_each
from cytomorph.jobs.knee.settings import TrainSettings
from cytomorph.knee.atlas.outlines import joint_end
from cytomorph.knee.examples import Example
from cytomorph.knee.labels import FEMUR
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import NoKneeError
from cytomorph.knee.schedule import Schedule
from cytomorph.knee.training import train_model
from cytomorph.parallel import one_thread_each, worker_count
from cytomorph.workspace.knees import LabelledScans
from cytomorph.workspace.protocols import ArtefactStore, ImageRef, Progress

_FEW_KNEES = 10
# Each worker holds a scan and its features.
_MOST_WORKERS = 6


@dataclass(frozen=True)
class TrainResult:
    model: KneeModel
    headline: str
    failures: tuple[Failure, ...] = ()


def train(scans: LabelledScans, artefacts: ArtefactStore, progress: Progress, settings: TrainSettings) -> TrainResult:
    """Check every pair of scan and labels, and train only if all of them are sound."""
    artefacts.check_writable(settings.model)
    workers = min(worker_count(settings.jobs), _MOST_WORKERS)
    with one_thread_each():
        examples = _checked_examples(scans, progress, workers)
        if len(examples) < _FEW_KNEES:
            progress.note(f"With fewer than {_FEW_KNEES} knees, a model may do worse than the default one.")
        schedule = Schedule(settings.seed, workers, progress.update).part(0.1, 1.0)
        model = train_model(examples, settings.sizes, schedule, with_cartilage=settings.costs != "gradient")
    n_left = sum(example.is_left for example in examples)
    summary = {
        "knees": len(examples),
        "left_knees": n_left,
        "credit": settings.credit,
        "seed": settings.seed,
        "sizes": asdict(settings.sizes),
        "cytomorph": version("cytomorph"),
    }
    model = replace(model, summary=summary)
    content = knee_model_to_bytes(model)
    artefacts.write(settings.model, content)
    knees = f"{counted(len(examples), 'knee')} ({len(examples) - n_left} right, {n_left} left)"
    return TrainResult(model, f"Trained on {knees}, and wrote {settings.model} ({len(content) / MEGABYTE:.1f} MB).")


def _checked_examples(scans: LabelledScans, progress: Progress, workers: int) -> list[Example]:
    right_femur = joint_end(load_knee_model().shapes[0].mean.vertices, FEMUR)

    def check(image: ImageRef) -> Example:
        try:
            return Example.checked(lambda: scans.read_scan(image).volume, lambda: scans.read_labels(image), right_femur)
        except (TrainingDataError, NoKneeError) as error:
            raise TrainingDataError(f"{image.name}: {error}") from error

    examples, failures = for_each(scans.list(), check, Step(progress, "Checking the labels", 0.0, 0.1), workers)
    if failures:
        raise TrainingDataError(
            f"Nothing was trained, as {counted(len(failures), 'knee')} cannot be used; the causes are above. "
            "Correct or remove them."
        )
    return list(examples.values())
