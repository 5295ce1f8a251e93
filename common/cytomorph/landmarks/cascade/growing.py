"""Grow the voting forests of every stage."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, ByteArray, FloatArray, IntArray
from cytomorph.forest.growing import TreeSettings, grow_tree
from cytomorph.forest.trees import Forest
from cytomorph.landmarks.cascade import patch
from cytomorph.landmarks.cascade.channels import channel_count, make_channels
from cytomorph.landmarks.cascade.correcting import fit_corrections
from cytomorph.landmarks.cascade.sampling import PatchPlan, batches, cut_patches, plan_patches
from cytomorph.landmarks.cascade.settings import FOLDS, CascadeSettings, VoterSettings
from cytomorph.landmarks.cascade.specimens import Specimens
from cytomorph.landmarks.cascade.stage import Stage
from cytomorph.landmarks.cascade.voting import leaves_as_votes
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.pose import as_pairs

_SCORED_SAMPLES = 64


class _Task(NamedTuple):
    """One forest. It has a random generator of its own, so that the number of workers cannot change it."""

    settings: VoterSettings
    comparisons: IntArray
    plan: PatchPlan
    rng: np.random.Generator


class _Grown(NamedTuple):
    forest: Forest
    correctors: FloatArray | None


def grow_stages(
    specimens: Specimens, settings: CascadeSettings, seed: int, n_jobs: int | None, progress: Callable[[float], None]
) -> tuple[Stage, list[Stage]]:
    """Grow the finder, which votes for the specimen's centre, and the stages, which vote for its landmarks."""
    rng = np.random.default_rng(seed)
    n_channels = channel_count(3 if specimens.colour else 1)
    pools = {voters: patch.draw_comparisons(rng, voters, n_channels) for voters in (settings.finder, *settings.stages)}
    wanted = [(settings.finder, specimens.centres)]
    wanted += [(stage, places) for stage in settings.stages for places in specimens.shapes.T]
    tasks = [
        _Task(voters, pools[voters], plan_patches(specimens, places, voters, own_rng), own_rng)
        for (voters, places), own_rng in zip(wanted, rng.spawn(len(wanted)), strict=True)
    ]
    grown: list[_Grown] = []
    for batch in batches(specimens, [task.plan for task in tasks]):
        for one in _grow_batch(specimens, [tasks[index] for index in batch], n_jobs):
            grown.append(one)
            progress(len(grown) / len(tasks))
    finder, stages = Stage(settings.finder, grown.pop(0).forest, pools[settings.finder]), []
    for stage in settings.stages:
        forests, correctors = zip(*(grown.pop(0) for _ in specimens.shapes.T), strict=True)
        joined = np.stack(correctors, axis=1) if stage.corrected else None
        stages.append(Stage(stage, Forest.join(forests), pools[stage], joined))
    return finder, stages


def _grow_batch(specimens: Specimens, tasks: list[_Task], n_jobs: int | None) -> Iterator[_Grown]:
    patches = cut_patches(specimens, [task.plan for task in tasks], n_jobs)
    return map_in_threads(lambda work: _grow_forest(*work), zip(tasks, patches, strict=True), n_jobs)


def _grow_forest(task: _Task, patches: ByteArray) -> _Grown:
    channels, plan = make_channels(patches), task.plan
    forest = Forest.join([_grow_tree(task, channels, tree % FOLDS) for tree in range(task.settings.trees)])
    correctors = fit_corrections(channels, plan.targets, plan.folds, task.rng) if task.settings.corrected else None
    return _Grown(replace(forest, leaves=leaves_as_votes(forest.leaves)), correctors)


def _grow_tree(task: _Task, channels: ByteArray, fold: int) -> Forest:
    settings, plan, rng = task.settings, task.plan, task.rng
    usable = np.flatnonzero(plan.folds != fold)
    if len(usable) == 0:
        usable = np.arange(len(channels))
    patches = usable[np.arange(settings.samples) * len(usable) // settings.samples]
    targets = plan.targets[patches]
    pixels = np.rint(targets + rng.choice(_sample_offsets(), settings.samples))
    rows, columns = (part.astype(np.int64) + patch.CENTRE for part in (pixels.imag, pixels.real))
    samples = patches * channels[0].size + rows * patch.SIDE + columns
    tree_settings = TreeSettings(settings.candidates, _SCORED_SAMPLES, settings.min_leaf)
    features = patch.features_for(task.comparisons)
    seed = int(rng.integers(2**63))
    return grow_tree(channels.reshape(-1), samples, as_pairs(targets - pixels), features, tree_settings, seed)


@cache
def _sample_offsets() -> Array:
    """Give displacements from a landmark to draw samples from: half spread evenly, half nearer."""
    count = 2**14
    return patch.SAMPLE_REACH * patch.in_disc(np.random.default_rng(0), count, np.resize([0.5, 1.0], count))
