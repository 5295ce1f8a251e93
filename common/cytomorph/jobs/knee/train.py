"""Train a knee model on labelled scans."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version

from cytomorph.dataset import ImageRef
from cytomorph.errors import TrainingDataError
from cytomorph.files.disk import MEGABYTE
from cytomorph.files.knee_models import knee_model_to_bytes, load_knee_model
from cytomorph.files.names import counted
from cytomorph.jobs.batch import Failure, WorkerPool
from cytomorph.jobs.knee.settings import KneeTrainSettings
from cytomorph.knee.atlas.outlines import joint_end
from cytomorph.knee.choices import TrainingSizes
from cytomorph.knee.examples import Example, some_examples
from cytomorph.knee.labels import FEMUR
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import NoKneeError
from cytomorph.knee.schedule import Schedule
from cytomorph.knee.simulated_training import train_on_simulations
from cytomorph.knee.training import FEWEST_KNEES, train_model
from cytomorph.parallel import one_thread_each, worker_count
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.knees import KneeSource, KneeWorkspace, LabelledScans, LabelMapSource
from cytomorph.workspace.progress import Progress, Step

_FEW_KNEES = 10
# Each worker holds a scan and its features.
_MOST_WORKERS = 6
# Each map is held in memory, as distance fields.
_MOST_MAPS = 56

# For each knee, what reads its scan, if it has one, and what reads its labels.
Readers = Mapping[ImageRef, tuple[Callable[[], Volume] | None, Callable[[], Volume]]]


@dataclass(frozen=True)
class KneeTrainResult:
    """A trained knee model, and the outcome in a line."""

    model: KneeModel
    headline: str
    failures: tuple[Failure, ...] = ()


def train(workspace: KneeWorkspace[LabelledScans], settings: KneeTrainSettings) -> KneeTrainResult:
    """Check every pair of scan and labels, and train only if all of them are sound."""

    def fit(examples: Sequence[Example], sizes: TrainingSizes, schedule: Schedule) -> KneeModel:
        return train_model(examples, sizes, schedule, settings.costs, load_knee_model().network)

    scans = workspace.knees
    readers = {image: (partial(_volume, scans, image), partial(scans.read_labels, image)) for image in scans.list()}
    return _trained(readers, fit, workspace, settings)


def train_from_maps(workspace: KneeWorkspace[LabelMapSource], settings: KneeTrainSettings) -> KneeTrainResult:
    """Train a model for any contrast on scans that are simulated from label maps."""

    def read(image: ImageRef) -> Volume:
        return workspace.knees.read_labels(image).volume

    def fit(examples: Sequence[Example], sizes: TrainingSizes, schedule: Schedule) -> KneeModel:
        return train_on_simulations(some_examples(examples, _MOST_MAPS), sizes, schedule)

    readers = {image: (None, partial(read, image)) for image in workspace.knees.list()}
    return _trained(readers, fit, workspace, settings)


def _volume(scans: LabelledScans, image: ImageRef) -> Volume:
    return scans.read_scan(image).volume


def _trained(
    readers: Readers,
    fit: Callable[[Sequence[Example], TrainingSizes, Schedule], KneeModel],
    workspace: KneeWorkspace[KneeSource],
    settings: KneeTrainSettings,
) -> KneeTrainResult:
    artefacts, progress = workspace.artefacts, workspace.progress
    artefacts.check_writable(settings.model)
    workers = min(worker_count(settings.jobs), _MOST_WORKERS)
    with one_thread_each():
        examples = _checked_examples(readers, progress, workers)
        if len(examples) < _FEW_KNEES:
            progress.note(f"With fewer than {_FEW_KNEES} knees, a model may do worse than the default one.")
        if sum(example.has_patella for example in examples) < FEWEST_KNEES:
            progress.note(
                f"Fewer than {FEWEST_KNEES} knees have a whole patella with cartilage, so the model has none."
            )
        # Label maps give as many scans as the simulator is asked for.
        sizes = settings.sizes.for_scans(len(examples)) if examples[0].read_scan else settings.sizes
        model = fit(examples, sizes, Schedule(settings.seed, workers, progress.update).part("training", 0.1, 1.0))
    n_left = sum(example.is_left for example in examples)
    summary = {
        "knees": len(examples),
        "left_knees": n_left,
        "credit": settings.credit,
        "seed": settings.seed,
        "sizes": asdict(sizes),
        "cytomorph": version("cytomorph"),
    }
    model = replace(model, summary=summary)
    content = knee_model_to_bytes(model)
    artefacts.write(settings.model, content)
    knees = f"{counted(len(examples), 'knee')} ({len(examples) - n_left} right, {n_left} left)"
    return KneeTrainResult(model, f"Trained on {knees}, and wrote {settings.model} ({len(content) / MEGABYTE:.1f} MB).")


def _checked_examples(readers: Readers, progress: Progress, workers: int) -> list[Example]:
    right_femur = joint_end(load_knee_model().shapes[0].mean.vertices, FEMUR)

    def check(image: ImageRef) -> Example:
        try:
            return Example.checked(*readers[image], right_femur)
        except (TrainingDataError, NoKneeError) as error:
            raise TrainingDataError(f"{image.name}: {error}") from error

    examples, failures = WorkerPool(workers).for_each(
        list(readers), check, Step(progress, "Checking the labels", 0.0, 0.1)
    )
    if failures:
        raise TrainingDataError(
            f"Nothing was trained, as {counted(len(failures), 'knee')} cannot be used; the causes are above. "
            "Correct or remove them."
        )
    return list(examples.values())
