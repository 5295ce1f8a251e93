"""Search a published method's parameters, and train a model with the best."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from time import monotonic
from typing import Self

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.errors import ModelError, TrainingDataError
from cytomorph.files.disk import MAX_MODEL_BYTES, check_writable, read_file, write_file
from cytomorph.files.models import Container, pack, unpack
from cytomorph.files.names import counted
from cytomorph.jobs.batch import Failure, Run, WorkerPool
from cytomorph.jobs.landmarks.settings import TrainSettings, TuneSettings
from cytomorph.jobs.landmarks.train import TrainResult, summary_name, train
from cytomorph.jobs.landmarks.training_set import check_folds, check_images, read_annotations, specimen_images
from cytomorph.landmarks.parameters import Choice, Winner, parse_choice, parse_grid
from cytomorph.landmarks.training_data import assign_folds, checked_points
from cytomorph.landmarks.tuning import ParameterSearch, Trial, best_of_sweep, round_sizes, successive_halving, sweep
from cytomorph.parallel import map_in_threads
from cytomorph.report.methods import Sweep, sweep_table, tuning_page, winner_table
from cytomorph.workspace.progress import Progress, Step
from cytomorph.workspace.protocols import JobParts, Workspace

CHECKED, SEARCHED = 0.02, 0.8

_TRIALS_KIND = "record of tuning trials"
_TRIALS_SUFFIX = ".trials"
_SECONDS_BETWEEN_SAVES = 5


@dataclass(frozen=True)
class TuneResult:
    """The best parameters. `winners` goes by landmark name. `trained` is None when no model was asked for."""

    winners: dict[str, Winner]
    sweep: Sweep | None
    n_trials: int
    trained: TrainResult | None
    failures: list[Failure]

    @property
    def headline(self) -> str:
        """The outcome in a line."""
        tried = f"Compared {counted(self.n_trials, 'trial')}."
        return tried if self.trained is None else f"{tried} {self.trained.headline}"

    @property
    def summary(self) -> str:
        """The table of the best parameters, or of the sweep, and the headline."""
        return f"{winner_table(self.winners) if self.sweep is None else sweep_table(self.sweep)}\n\n{self.headline}"


def tune(workspace: Workspace, settings: TuneSettings) -> TuneResult:
    """Search or sweep by cross-validation. Finished trials are kept in a local file, so a second run resumes."""
    outputs = [settings.model, settings.model and summary_name(settings.model), settings.report]
    for name in filter(None, outputs):
        workspace.artefacts.check_writable(name)
    parts, searched = JobParts(workspace), SEARCHED if settings.model else 1.0
    study, identity, names, failures = _prepare(parts.between(0, CHECKED), settings)
    grid = parse_grid(settings.method, settings.grid or settings.sweep) or study.usual_grid()
    if not (candidates := study.candidates(grid)):
        raise TrainingDataError("There is nothing to try: max_radius must exceed radius.")

    progress, swept = parts.between(CHECKED, searched).progress, None
    with (
        TrialRecord(Path(settings.first_output + _TRIALS_SUFFIX), identity, len(study.points)) as record,
        WorkerPool(settings.jobs, settings.scheduler, is_portable=True).running(study, progress) as run,
    ):
        rounds = _Rounds(run, record, progress, 1 if settings.sweep else len(round_sizes(len(candidates))))
        if settings.sweep:
            errors = sweep(study.subjects, candidates, rounds)
            winners = best_of_sweep(study.subjects, candidates, errors)
            swept = Sweep(candidates, errors)
        else:
            winners = successive_halving(study.subjects, candidates, rounds)
    named = {"All" if winner.landmark is None else names[winner.landmark]: winner for winner in winners}
    if settings.report:
        workspace.artefacts.write(settings.report, tuning_page(settings.method, settings.folds, named, swept))
    trained = _train(parts.between(searched, 1.0), settings, study.given, named) if settings.model else None
    return TuneResult(named, swept, rounds.n_trials, trained, failures)


def _prepare(
    workspace: Workspace, settings: TuneSettings
) -> tuple[ParameterSearch, str, tuple[str, ...], list[Failure]]:
    """Check the images. Give the study, a digest of all that its errors depend on, the names, and the bad images."""
    dataset, step = read_annotations(workspace, settings.groups), Step(workspace.progress, "Checking images")
    source = workspace.for_workers(settings.scheduler).images
    dataset, failures = check_images(workspace, dataset, step, trust_labels=settings.trust_labels, jobs=settings.jobs)
    check_folds(dataset, settings.folds)
    images, corners = specimen_images(source, dataset)
    try:
        points, names = checked_points(len(dataset), dataset.points - corners, dataset.names)
    except TrainingDataError as error:
        raise TrainingDataError(f"{dataset.source}: {error}") from error

    grey = replace(images, source=workspace.images, colour=False)

    def area_and_checksum(index: int) -> tuple[int, int]:
        pixels = grey[index]
        return pixels.shape[0] * pixels.shape[1], zlib.crc32(np.ascontiguousarray(pixels).data)

    contents = list(map_in_threads(area_and_checksum, range(len(dataset)), settings.jobs))
    side = float(np.sqrt(np.median([area for area, _ in contents])))
    given, images = parse_choice(settings.method, settings.parameters), replace(images, colour=False)
    folds = assign_folds(len(dataset), settings.folds, settings.seed, dataset.individuals_of())
    study = ParameterSearch(
        settings.method, settings.preset, given, images, points, side, folds.tolist(), settings.seed
    )
    facts = json.dumps([version("cytomorph"), repr(study), contents, points.tolist()])
    return study, hashlib.sha256(facts.encode()).hexdigest(), names, failures


def _training(settings: TuneSettings, choice: Choice) -> TrainSettings:
    shared = settings.model_dump(include={"method", "preset", "groups", "trust_labels", "seed", "jobs"})
    return TrainSettings(model=settings.first_output, parameters=choice, **shared)


class TrialRecord:
    """The errors of finished trials, kept in a file so that an interrupted or widened search does not repeat them.

    `study` identifies everything that the errors depend on; trials of another study are dropped.
    """

    def __init__(self, path: Path, study: str, n_images: int) -> None:
        self.errors: dict[str, FloatArray] = {}
        self._path, self._study, self._saved_at = path, study, monotonic()
        check_writable(path, overwrite=True)
        if path.exists():
            try:
                self._load(n_images)
            except ModelError as error:
                raise ModelError(f"{error} Delete that file to tune from the start.") from error
        self._n_saved = len(self.errors)

    def _load(self, n_images: int) -> None:
        stored = unpack(read_file(self._path, MAX_MODEL_BYTES), str(self._path), _TRIALS_KIND)
        if stored.meta.get("study") != self._study:
            return
        keys, errors = stored.meta.get("trials"), stored.arrays.get("errors", np.empty(0))
        if not isinstance(keys, list) or errors.shape != (len(keys), n_images):
            raise ModelError(f"{self._path}: the {_TRIALS_KIND} is damaged.")
        self.errors = dict(zip(map(str, keys), errors, strict=True))

    def add(self, key: str, errors: FloatArray) -> None:
        """Note a trial's errors, and save them now and then."""
        self.errors[key] = errors
        if monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        """Write the file, if there is anything new."""
        if len(self.errors) > self._n_saved:
            meta = {"study": self._study, "trials": list(self.errors)}
            write_file(
                self._path, pack(Container(_TRIALS_KIND, meta, {"errors": np.array(list(self.errors.values()))}))
            )
        self._n_saved, self._saved_at = len(self.errors), monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.save()


@dataclass
class _Rounds:
    """Runs each round's trials, apart from those on record."""

    run: Run[Trial, FloatArray]
    record: TrialRecord
    progress: Progress
    n_rounds: int
    n_done: int = 0
    n_trials: int = 0

    def __call__(self, trials: Sequence[Trial]) -> list[FloatArray]:
        name = f"Round {self.n_done + 1} of {self.n_rounds}: {counted(len(trials), 'trial')}"
        step = Step(self.progress, name, self.n_done / self.n_rounds, (self.n_done + 1) / self.n_rounds)
        fresh = [trial for trial in trials if trial.key not in self.record.errors]
        known = len(trials) - len(fresh)
        if known and not self.n_done:
            self.progress.note("Resuming: trials that an earlier run finished are not repeated.")
        step(known / len(trials))
        for done, (trial, errors) in enumerate(zip(fresh, self.run(fresh), strict=True), start=known + 1):
            self.record.add(trial.key, errors)
            step(done / len(trials))
        self.record.save()
        self.n_done, self.n_trials = self.n_done + 1, self.n_trials + len(trials)
        return [self.record.errors[trial.key] for trial in trials]


def _train(workspace: Workspace, settings: TuneSettings, given: Choice, winners: dict[str, Winner]) -> TrainResult:
    per_landmark = {name: winner.choice for name, winner in winners.items() if winner.landmark is not None}
    shared = given if per_landmark else given | next(iter(winners.values())).choice
    return train(workspace, _training(settings, shared), per_landmark)
