"""Grow the voting forests of every stage, and regrow a share of them from further images."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray, IntArray
from cytomorph.forest.features import Features
from cytomorph.forest.growing import TreeSettings, grow_tree
from cytomorph.forest.trees import Forest
from cytomorph.landmarks.cascade import patch
from cytomorph.landmarks.cascade.augmentation import PatchPlan, batches, cut_patches, plan_patches
from cytomorph.landmarks.cascade.channels import UNSIGNED_CHANNELS, channel_count, make_channels
from cytomorph.landmarks.cascade.finder import Finder
from cytomorph.landmarks.cascade.ridge import fit_corrections
from cytomorph.landmarks.cascade.settings import FOLDS, CascadeSettings, VoterSettings
from cytomorph.landmarks.cascade.specimens import TrainingSpecimens
from cytomorph.landmarks.cascade.stage import Stage
from cytomorph.landmarks.cascade.template import Template, plan_poses
from cytomorph.landmarks.cascade.voting import leaves_as_votes
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.pose import as_pairs

_SCORED_SAMPLES = 64
# What each forest of an update learns from, and how many of its trees go to the new images, over their share of all.
_UPDATE_PATCHES, _UPDATE_SAMPLE_SHARE, _UPDATE_TREES = 64, 0.5, 1.25


class _ForestTask(NamedTuple):
    """One forest. It has a random generator of its own, so that the number of workers cannot change it.

    With `tangents`, a complex direction for each patch, samples vote for the nearest place on that line. With
    `earlier_correctors`, the new ones are changes to those.
    """

    settings: VoterSettings
    comparisons: IntArray
    plan: PatchPlan
    targets: Array
    rng: np.random.Generator
    tangents: Array | None = None
    earlier_correctors: FloatArray | None = None


class _Grown(NamedTuple):
    forest: Forest
    correctors: FloatArray | None


class Voters(NamedTuple):
    """The finder votes for the specimen's centre, the stages for its landmarks, and the template for its pose."""

    finder: Finder
    stages: list[Stage]
    template: Template


def grow_voters(
    specimens: TrainingSpecimens,
    settings: CascadeSettings,
    seed: int,
    n_jobs: int | None,
    progress: Callable[[float], None],
) -> Voters:
    """Fit the finder, the template and a forest for each landmark and stage."""
    rng = np.random.default_rng(seed)
    n_channels = channel_count(3 if specimens.colour else 1)
    pools = {voters: patch.draw_comparisons(rng, voters, n_channels) for voters in (settings.finder, *settings.stages)}
    wanted = [(settings.finder, specimens.centres)]
    wanted += [(stage, places) for stage in settings.stages for places in specimens.shapes.T]
    tasks = [
        _plan_forest(specimens, voters, pools[voters], places, own_rng)
        for (voters, places), own_rng in zip(wanted, rng.spawn(len(wanted)), strict=True)
    ]
    learners: list[Callable[[ByteArray], Any]] = [partial(_grow_forest, task) for task in tasks]
    poses, targets = plan_poses(specimens, 4 * settings.finder.patches, rng)
    plans, learners = [poses, *(task.plan for task in tasks)], [partial(Template.fit, poses, targets), *learners]
    template, *grown = _learn_from_patches(specimens, plans, learners, n_jobs, progress)
    finder, stages = Stage(settings.finder, grown.pop(0).forest, pools[settings.finder]), []
    for stage in settings.stages:
        forests, correctors = zip(*(grown.pop(0) for _ in specimens.shapes.T), strict=True)
        joined = np.stack(correctors, axis=1) if stage.corrected else None
        stages.append(Stage(stage, Forest.join(forests), pools[stage], joined))
    return Voters(Finder(finder), stages, template)


def grow_edge_stage(
    specimens: TrainingSpecimens,
    settings: VoterSettings,
    points: Array,
    tangents: Array,
    seed: int,
    n_jobs: int | None,
    progress: Callable[[float], None],
) -> Stage:
    """Grow a forest for each of (n_views, n_points) complex points, on an edge that runs along their `tangents`."""
    rng = np.random.default_rng(seed)
    pool = patch.draw_comparisons(rng, settings, channel_count(3 if specimens.colour else 1))
    tasks = [
        _plan_forest(specimens, settings, pool, places, own_rng, rows)
        for places, rows, own_rng in zip(points.T, tangents.T, rng.spawn(points.shape[1]), strict=True)
    ]
    return Stage(settings, Forest.join([one.forest for one in _grow_forests(specimens, tasks, n_jobs, progress)]), pool)


def updated_stage(
    stage: Stage,
    specimens: TrainingSpecimens,
    points: Array,
    shares: FloatArray,
    rng: np.random.Generator,
    n_jobs: int | None,
    tangents: Array | None = None,
) -> Stage:
    """Let further specimens, with these (n_views, n_forests) complex points, have their share of each forest.

    Trees of their own take the place of some old ones, and the correctors move towards what suits them.
    """
    n_trees, tasks = stage.settings.trees, {}
    sizes = {"patches": _UPDATE_PATCHES, "parts": 1, "samples": ceil(_UPDATE_SAMPLE_SHARE * stage.settings.samples)}
    for index in np.flatnonzero(shares).tolist():
        n_regrown = min(ceil(_UPDATE_TREES * shares[index] * n_trees), n_trees // 2)
        settings, rows = (
            stage.settings.model_copy(update=sizes | {"trees": n_regrown}),
            None if tangents is None else tangents[:, index],
        )
        task = _plan_forest(specimens, settings, stage.comparisons, points[:, index], rng.spawn(1)[0], rows)
        tasks[index] = task._replace(
            earlier_correctors=None if stage.correctors is None else stage.correctors[0, index]
        )
    if not tasks:
        return stage
    trees, correctors = stage.forest.trees(), None if stage.correctors is None else stage.correctors[:1].copy()
    for index, grown in zip(tasks, _grow_forests(specimens, list(tasks.values()), n_jobs, lambda _: None), strict=True):
        # Which trees go is drawn, so that one update after another does not only undo the last.
        gone = index * n_trees + rng.choice(n_trees, len(grown.forest.roots), replace=False)
        for place, tree in zip(gone, grown.forest.trees(), strict=True):
            trees[place] = tree
        if correctors is not None and grown.correctors is not None:
            correctors[0, index] += shares[index] * grown.correctors[0]
    return replace(stage, forest=Forest.join(trees), correctors=correctors)


def _plan_forest(
    specimens: TrainingSpecimens,
    settings: VoterSettings,
    pool: IntArray,
    places: Array,
    rng: np.random.Generator,
    tangents: Array | None = None,
) -> _ForestTask:
    plan, targets = plan_patches(specimens, places, settings, rng, tangents)
    if tangents is not None:
        turns = np.exp(1j * np.angle(tangents[plan.views] / plan.x_steps))
        tangents = np.where(specimens.mirrored[plan.views], turns.conj(), turns)
    return _ForestTask(settings, pool, plan, targets, rng, tangents)


def _grow_forests(
    specimens: TrainingSpecimens, tasks: list[_ForestTask], n_jobs: int | None, progress: Callable[[float], None]
) -> list[_Grown]:
    learners: list[Callable[[ByteArray], Any]] = [partial(_grow_forest, task) for task in tasks]
    return _learn_from_patches(specimens, [task.plan for task in tasks], learners, n_jobs, progress)


def _learn_from_patches(
    specimens: TrainingSpecimens,
    plans: list[PatchPlan],
    learners: list[Callable[[ByteArray], Any]],
    n_jobs: int | None,
    progress: Callable[[float], None],
) -> list[Any]:
    """Give each learner the patches of its plan."""
    learned: list[Any] = []
    for batch in batches(specimens, plans):
        cut = zip(batch, cut_patches(specimens, [plans[index] for index in batch], n_jobs), strict=True)
        for result in map_in_threads(
            lambda numbered: learners[numbered[0]](numbered[1]), cut, n_jobs, ahead=len(batch)
        ):
            learned.append(result)
            progress(len(learned) / len(plans))
        del cut
    return learned


def _grow_forest(task: _ForestTask, patches: ByteArray) -> _Grown:
    channels, plan = make_channels(patches, unsigned=task.settings.unsigned), task.plan
    features = patch.features_for(task.comparisons)
    forest = Forest.join([_grow_tree(task, channels, features, tree) for tree in range(task.settings.trees)])
    read = UNSIGNED_CHANNELS if task.settings.unsigned else None
    correctors = (
        fit_corrections(channels, task.targets, plan.folds, task.rng, read, task.earlier_correctors)
        if task.settings.corrected
        else None
    )
    return _Grown(replace(forest, leaves=leaves_as_votes(forest.leaves, task.settings.min_leaf)), correctors)


def _grow_tree(task: _ForestTask, channels: ByteArray, features: Features, tree: int) -> Forest:
    settings, rng = task.settings, task.rng
    is_usable = task.plan.folds != tree % FOLDS
    is_own = is_usable & (np.arange(len(channels)) % settings.parts == tree * settings.parts // settings.trees)
    usable = np.flatnonzero(is_own if is_own.any() else is_usable | ~is_usable.any())
    patches = usable[np.arange(settings.samples) * len(usable) // settings.samples]
    targets = task.targets[patches]
    pixels = np.rint(targets + rng.choice(_sample_offsets(), settings.samples))
    if task.tangents is not None:
        targets = targets + task.tangents[patches] * ((pixels - targets) / task.tangents[patches]).real
    rows, columns = (part.astype(np.int64) + patch.CENTRE for part in (pixels.imag, pixels.real))
    samples = patches * channels[0].size + rows * patch.SIDE + columns
    tree_settings = TreeSettings(settings.candidates, _SCORED_SAMPLES, settings.min_leaf)
    seed = int(rng.integers(2**63))
    return grow_tree(channels.reshape(-1), samples, as_pairs(targets - pixels), features, tree_settings, seed)


@cache
def _sample_offsets() -> Array:
    """Give displacements from a landmark to draw samples from: half spread evenly, half nearer."""
    count = 2**14
    return patch.SAMPLE_REACH * patch.in_disc(np.random.default_rng(0), count, np.resize([0.5, 1.0], count))
