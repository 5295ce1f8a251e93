"""Train the column network, on labelled scans or on phantoms.

A scan is a sum of its tissues' signals, and so is every intensity that is interpolated from it. So a phantom's columns
are read once for each tissue, and every patch that the network sees gets a contrast of its own at almost no cost.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.labels import CARTILAGE_OF
from cytomorph.knee.learned import residual
from cytomorph.knee.learned.column_network import (
    DEPTHS,
    LAYER_SHAPES,
    STEP,
    Posterior,
    Rings,
    ScanContrast,
    Zone,
    network_inputs,
)
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.profiles import Profiles
from cytomorph.knee.schedule import Schedule

# A patch is moved along its columns by up to this many steps, as the bone that was found may be off.
_SHIFT_CHANCES = np.array([0.07, 0.2, 0.42, 0.22, 0.09])
_MOST_SHIFT = len(_SHIFT_CHANCES) // 2
READ_DEPTHS = DEPTHS[0] + STEP * np.arange(-_MOST_SHIFT, len(DEPTHS) + _MOST_SHIFT, dtype=np.float32)
_TRUTH_DEPTHS = np.arange(-3.3, 7.8, 0.1, dtype=np.float32)
_THINNEST = 0.3
_BATCHES, _PATCHES, _PATCH_COLUMNS, _CONTRAST_COLUMNS = 3, 3, 176, 160
_FIRST_RATE, _TUNING_RATE = 0.02, 0.003
_COVERAGE_WEIGHT = 3.0
_OPEN_JOINT_SHARE = 0.15


class LabelledColumns(NamedTuple):
    """The columns of one bone's zone in one knee.

    Attributes
    ----------
    channels : (n_columns, len(READ_DEPTHS), n_channels) array
        A scan's intensities, or each tissue's share in a phantom.
    noise : (n_columns, len(READ_DEPTHS)) array
        What noise of unit variance in the voxels becomes on the columns.
    truth : (n_columns, 2) array
        The depths of the two surfaces. NaN where they are not known.
    """

    channels: Array
    noise: Array
    gaps: FloatArray
    blurs: FloatArray
    truth: FloatArray


def true_depths(profiles: Profiles, bone: int, labels_at: Callable[[FloatArray], Array]) -> FloatArray:
    """Find on each column the steps that best part the bone, and the bone with its cartilage, from the rest."""
    values = labels_at(profiles.at_depths(_TRUTH_DEPTHS).columns.points)
    solids = (values == bone, (values == bone) | (values == CARTILAGE_OF[bone]))
    ends = np.column_stack([np.cumsum(2 * solid.view(np.int8) - 1, axis=1).argmax(axis=1) for solid in solids])
    is_known = (ends[:, :1] > 0) & (_TRUTH_DEPTHS[ends[:, :1]] < 3.3)
    return np.where(is_known, _TRUTH_DEPTHS[ends] + 0.05, np.nan).astype(np.float32)


@dataclass(frozen=True)
class TrainingKnee:
    """The labelled columns of each bone.

    For a bone, `draw_contrast` gives each channel's signal in the whole joint and in one patch, and the noise's level.
    """

    bones: Sequence[LabelledColumns]
    shapes: Sequence[BoneShape]
    spacing: FloatArray
    draw_contrast: Callable[[int, np.random.Generator], tuple[FloatArray, float]]

    @classmethod
    def of_scan(
        cls,
        shapes: Sequence[BoneShape],
        profiles: Sequence[Profiles],
        gaps: Sequence[FloatArray],
        labels_at: Callable[[FloatArray], Array],
    ) -> Self:
        """Read the columns of a labelled scan's zones. It keeps its own contrast and noise."""
        bones = []
        for shape, columns, distances in zip(shapes, profiles, gaps, strict=False):
            values = columns.at_depths(READ_DEPTHS).values.astype(np.float16)
            truth = true_depths(columns, shape.bone, labels_at)
            truth[~columns.is_seen[:, columns.columns.base]] = np.nan
            bones.append(LabelledColumns(values[..., None], np.zeros_like(values), distances, columns.blur, truth))
        return cls(bones, shapes, profiles[0].scan.volume.spacing, lambda *_: (np.ones((2, 1), np.float32), 0.0))

    @cached_property
    def sample(self) -> tuple[Array, Array, FloatArray]:
        """The channels, noise and places of columns from all over the joint, which stand for the scan's contrast."""
        parts = [
            (bone.channels[joint], bone.noise[joint], shape.mean.vertices[shape.joint & shape.zone])
            for bone, shape in zip(self.bones, self.shapes, strict=False)
            for joint in [shape.joint[shape.zone]]
        ]
        channels, noise, places = map(np.concatenate, zip(*parts, strict=True))
        chosen = np.random.default_rng(0).choice(len(noise), _CONTRAST_COLUMNS)
        return channels[chosen], noise[chosen], places[chosen]


def fit_network(knees: Sequence[TrainingKnee], n_steps: int, schedule: Schedule, start: Layers | None = None) -> Layers:
    """Train a new network, or tune one gently."""
    random, steps = np.random.default_rng(schedule.seed), iter(range(n_steps))
    zones = [Zone.of(shape) for shape in max((knee.shapes for knee in knees), key=len)]

    def draw() -> list[residual.Batch]:
        schedule.report("Learning the joint's surfaces", next(steps) / n_steps)
        return [batch() for _ in range(_BATCHES)]

    def batch() -> residual.Batch:
        patches = [_patch(knees[index], zones, random) for index in random.integers(len(knees), size=_PATCHES)]
        inputs, truths, rings = zip(*patches, strict=True)
        starts = np.cumsum([0, *map(len, inputs)])
        joined = {r: np.concatenate([one[r] + at for one, at in zip(rings, starts, strict=False)]) for r in rings[0]}
        return residual.Batch(np.concatenate(inputs), Rings(joined), partial(loss_gradient, np.concatenate(truths)))

    layers = start or residual.initial_layers(LAYER_SHAPES, random)
    return residual.fit(layers, draw, n_steps, _TUNING_RATE if start else _FIRST_RATE, schedule.n_jobs)


def loss_gradient(truth: FloatArray, logits: FloatArray) -> FloatArray:
    """Differentiate the cross-entropies of both depths and of the coverage."""
    posterior, is_known = Posterior.of(logits), np.isfinite(truth[:, :1])
    truth = np.nan_to_num(truth)
    is_covered = truth[:, 1:] - truth[:, :1] > _THINNEST
    inner, outer = ((1 - np.abs(DEPTHS - depth.clip(*DEPTHS[[0, -1]])) / STEP).clip(0) for depth in truth.T[..., None])
    coverage = _COVERAGE_WEIGHT * (expit(logits[:, -1:]) - is_covered)
    return is_known * np.hstack([posterior.bone - inner, is_covered * (posterior.cartilage - outer), coverage])


def _patch(
    knee: TrainingKnee, zones: Sequence[Zone], random: np.random.Generator
) -> tuple[FloatArray, FloatArray, dict[float, IntArray]]:
    """Give the inputs, the truth and the rings of neighbouring columns, in a new contrast and under a new coil."""
    sizes = np.array([len(bone.truth) for bone in knee.bones]) ** 0.7
    index = random.choice(len(sizes), p=sizes / sizes.sum())
    bone, zone = knee.bones[index], zones[index]
    distances = np.square(zone.places - zone.places[random.integers(len(zone.places))]).sum(axis=1)
    chosen = np.sort(np.argpartition(distances, min(_PATCH_COLUMNS, len(distances) - 1))[:_PATCH_COLUMNS])
    shift = random.choice(len(_SHIFT_CHANCES), p=_SHIFT_CHANCES) - _MOST_SHIFT
    (usual, local), noise_level = knee.draw_contrast(knee.shapes[index].bone, random)
    waves, phases = random.normal(0, 0.03, (3, 3)), random.uniform(0, 2 * np.pi, 3)
    shading, gamma = random.uniform(0, 0.28), np.float32(np.exp(random.normal(0, 0.08)))

    def scanned(channels: Array, noise: Array, places: FloatArray, signals: FloatArray, shift: int) -> FloatArray:
        window = slice(_MOST_SHIFT + shift, _MOST_SHIFT + shift + len(DEPTHS))
        gains = np.exp(shading * np.sin(places @ waves + phases).sum(axis=1, keepdims=True)).astype(np.float32)
        signal = (
            gains * (channels.reshape(-1, len(signals)).astype(np.float32) @ signals).reshape(noise.shape)[:, window]
        )
        # Close to the mean and the spread of a Rician, which has a floor and is narrower there.
        mean = np.sqrt(signal**2 + np.float32(1.4 * noise_level**2))
        spread = np.float32(noise_level * random.choice([-1, 1])) * (0.65 + 0.35 * signal / (mean + 1e-9))
        return np.abs(mean + spread * noise[:, window].astype(np.float32)) ** gamma

    # Exact voxel sizes would tell the network which knee this is.
    jitter = np.exp(random.normal(0, 0.12, 3))
    contrast = ScanContrast.of(scanned(*knee.sample, usual, round(shift * random.random())), knee.spacing * jitter)
    intensities = scanned(bone.channels[chosen], bone.noise[chosen], zone.places[chosen], local, shift)
    gaps = bone.gaps[chosen] - 1.5 * STEP * shift + random.normal(0, 0.4)
    # A patella that rides high, say, faces no cartilage.
    gaps += random.exponential(4) * (random.random() < _OPEN_JOINT_SHARE)
    inputs = network_inputs(intensities, gaps, bone.blurs[chosen] * jitter[0], zone.features[chosen], contrast)
    # A column stands in for its neighbours outside the patch.
    numbers, own = np.full(len(distances), -1), np.arange(len(chosen))
    numbers[chosen] = own
    rings = {radius: numbers[ring[chosen]] for radius, ring in zone.rings.items()}
    rings = {radius: np.where(ring < 0, own[:, None], ring) for radius, ring in rings.items()}
    return inputs, bone.truth[chosen] - np.float32(STEP * shift), rings
