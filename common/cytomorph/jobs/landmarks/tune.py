"""Search a published method's parameters, and train a model with the best."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.errors import TrainingDataError
from cytomorph.files.names import counted
from cytomorph.jobs.batch import Failure, Step
from cytomorph.jobs.cluster import Run, for_workers, sharing_out
from cytomorph.jobs.landmarks.settings import TrainSettings
from cytomorph.jobs.landmarks.train import TrainResult, summary_name, train
from cytomorph.jobs.landmarks.training_set import check_folds, check_images, read_annotations, specimen_images
from cytomorph.jobs.landmarks.trial_record import SUFFIX, TrialRecord
from cytomorph.jobs.landmarks.tune_settings import TuneSettings
from cytomorph.jobs.parts import Parts
from cytomorph.landmarks.parameters import Choice, Winner, format_choice, parse_choice, parse_grid
from cytomorph.landmarks.training_data import assign_folds, checked_points
from cytomorph.landmarks.tuning import Study, Trial, best_of_sweep, halve, round_sizes, sweep
from cytomorph.parallel import map_in_threads
from cytomorph.report.methods import Sweep, sweep_table, tuning_page, winner_table
from cytomorph.workspace.protocols import Progress, Workspace

CHECKED, SEARCHED = 0.02, 0.8


@dataclass(frozen=True)
class TuneResult:
    """`winners` goes by landmark name. `trained` is None when no model was asked for."""

    winners: dict[str, Winner]
    sweep: Sweep | None
    n_trials: int
    trained: TrainResult | None
    failures: list[Failure]

    @property
    def headline(self) -> str:
        tried = f"Compared {counted(self.n_trials, 'trial')}."
        return tried if self.trained is None else f"{tried} {self.trained.headline}"

    @property
    def summary(self) -> str:
        return f"{winner_table(self.winners) if self.sweep is None else sweep_table(self.sweep)}\n\n{self.headline}"


def tune(workspace: Workspace, settings: TuneSettings) -> TuneResult:
    """Search or sweep by cross-validation. Finished trials are kept in a local file, so a second run resumes."""
    outputs = [settings.model, settings.model and summary_name(settings.model), settings.report]
    for name in filter(None, outputs):
        workspace.artefacts.check_writable(name)
    parts, searched = Parts(workspace), SEARCHED if settings.model else 1.0
    study, identity, names, failures = _prepare(parts.between(0, CHECKED), settings)
    grid = parse_grid(settings.method, settings.grid or settings.sweep) or study.usual_grid()
    if not (candidates := study.candidates(grid)):
        raise TrainingDataError("There is nothing to try: max_radius must exceed radius.")

    progress, swept = parts.between(CHECKED, searched).progress, None
    with (
        TrialRecord(Path(settings.first_output + SUFFIX), identity, len(study.points)) as record,
        sharing_out(study, progress, settings.jobs, settings.scheduler) as run,
    ):
        rounds = _Rounds(run, record, progress, 1 if settings.sweep else len(round_sizes(len(candidates))))
        if settings.sweep:
            errors = sweep(study.subjects, candidates, rounds)
            winners = best_of_sweep(study.subjects, candidates, errors)
            swept = Sweep(candidates, errors)
        else:
            winners = halve(study.subjects, candidates, rounds)
    named = {"All" if winner.landmark is None else names[winner.landmark]: winner for winner in winners}
    if settings.report:
        workspace.artefacts.write(settings.report, tuning_page(settings.method, settings.folds, named, swept))
    trained = _train(parts.between(searched, 1.0), settings, study.given, named) if settings.model else None
    return TuneResult(named, swept, rounds.n_trials, trained, failures)


def _prepare(workspace: Workspace, settings: TuneSettings) -> tuple[Study, str, tuple[str, ...], list[Failure]]:
    """Check the images. Give the study, a digest of all that its errors depend on, the names, and the bad images."""
    dataset, step = read_annotations(workspace, settings.groups), Step(workspace.progress, "Checking images")
    source = for_workers(workspace, settings.scheduler).images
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
    study = Study(settings.method, settings.preset, given, images, points, side, folds.tolist(), settings.seed)
    facts = json.dumps([version("cytomorph"), repr(study), contents, points.tolist()])
    return study, hashlib.sha256(facts.encode()).hexdigest(), names, failures


def _training(settings: TuneSettings, choice: Choice) -> TrainSettings:
    shared = settings.model_dump(include={"method", "preset", "groups", "trust_labels", "seed", "jobs"})
    return TrainSettings(model=settings.first_output, parameters=format_choice(choice), **shared)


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
