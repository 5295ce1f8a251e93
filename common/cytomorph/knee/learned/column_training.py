"""Train the column network, on labelled scans or on phantoms.

A scan is a sum of its tissues' signals, and so is every intensity that is interpolated from it. So a phantom's columns
are read once for each tissue, and every patch that the network sees gets a contrast of its own at almost no cost.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.labels import CARTILAGE_OF
from cytomorph.knee.learned import residual
from cytomorph.knee.learned.column_network import (
    DEPTHS,
    LAYER_SHAPES,
    STEP,
    NetworkInputs,
    Posterior,
    Rings,
    Zones,
    network_inputs,
    with_probes,
)
from cytomorph.knee.learned.perceptron import Backprop, Layers, fit, initial_layers
from cytomorph.knee.profiles import Profiles
from cytomorph.knee.schedule import Schedule

# A patch is moved along its columns by up to this many steps, as the bone that was found may be off.
_MOST_SHIFT = 3
READ_DEPTHS = DEPTHS[0] + STEP * np.arange(-_MOST_SHIFT, len(DEPTHS) + _MOST_SHIFT, dtype=np.float32)
_TRUTH_DEPTHS = np.arange(-3.3, 7.8, 0.1, dtype=np.float32)
_THINNEST = 0.3
# Next-door columns teach much the same, so a patch keeps only some of those that it spans.
_PATCH_SPAN, _PATCH_COLUMNS = 150, 40
# A step has some batches, each of some scans, each of which gives patches and probes.
_BATCHES, _SCANS, _PATCHES, _PROBES = 2, 7, 3, 40
_PATCH_OF_ROW = np.repeat(np.arange(_PATCHES + 1), [*[_PATCH_COLUMNS] * _PATCHES, _PROBES])
_FIRST_RATE, _TUNING_RATE = 0.015, 0.003
_COVERAGE_WEIGHT = 3.0
_ROW_WEIGHTS = np.where(_PATCH_OF_ROW < _PATCHES, 1, 0.5).astype(np.float32)
_OPEN_JOINT_SHARE, _MOST_COILS = 0.3, 12


class LabelledColumns(NamedTuple):
    """The columns of the zones in one knee.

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

    @classmethod
    def joined(cls, bones: Sequence[Self]) -> Self:
        """Put several bones' columns together."""
        return cls(*map(np.concatenate, zip(*bones, strict=True)))


def true_depths(profiles: Profiles, bone: int, labels_at: Callable[[FloatArray], Array]) -> FloatArray:
    """Find on each column the steps that best part the bone, and the bone with its cartilage, from the rest."""
    values = labels_at(profiles.at_depths(_TRUTH_DEPTHS).columns.points)
    solids = (values == bone, (values == bone) | (values == CARTILAGE_OF[bone]))
    ends = np.column_stack([np.cumsum(2 * solid.view(np.int8) - 1, axis=1).argmax(axis=1) for solid in solids])
    is_known = (ends[:, :1] > 0) & (_TRUTH_DEPTHS[ends[:, :1]] < 3.3)
    return np.where(is_known, _TRUTH_DEPTHS[ends] + 0.05, np.nan).astype(np.float32)


# From some columns' channels, places and bone indices: their signals, and the standard deviation of the noise.
Painter = Callable[[Array, FloatArray, IntArray, np.random.Generator], tuple[FloatArray, float]]


@dataclass(frozen=True)
class TrainingKnee:
    """A knee's labelled columns, its voxel size, and how its channels become a scan."""

    columns: LabelledColumns
    spacing: FloatArray
    paint: Painter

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
        return cls(LabelledColumns.joined(bones), profiles[0].scan.volume.spacing, _as_scanned)


def _as_scanned(channels: Array, *_: object) -> tuple[FloatArray, float]:
    return channels[..., 0].astype(np.float32), 0.0


def fit_network(
    knees: Sequence[TrainingKnee], shapes: Sequence[BoneShape], n_steps: int, schedule: Schedule, start: Layers = ()
) -> Layers:
    """Train a new network, or tune one gently."""
    random, steps, zones = np.random.default_rng(schedule.seed), iter(range(n_steps)), Zones.of(shapes)
    patch_around = cache(partial(_patch, zones))
    # The femur has most of the columns, and the small plates must not be drowned out.
    weights = np.cumsum((0.5 + zones.is_joint) * np.bincount(zones.bones)[zones.bones] ** -0.35)

    def draw() -> list[Backprop]:
        schedule.report("Learning the joint's surfaces", next(steps) / n_steps)
        return [batch() for _ in range(_BATCHES)]

    def example(knee: TrainingKnee) -> tuple[FloatArray, FloatArray, FloatArray, IntArray]:
        count = len(knee.columns.truth)
        centres = weights.searchsorted(random.random(_PATCHES) * weights[count - 1]).tolist()
        patches, rings = zip(*map(patch_around, centres), strict=True)
        rows = np.concatenate([*patches, random.choice(np.flatnonzero(zones.is_joint[:count]), _PROBES)])
        inputs, truth = augmented(knee, zones, rows, random)
        return *inputs, truth, with_probes(_joined(rings), _PROBES)

    def batch() -> Backprop:
        examples = [example(knees[index]) for index in random.integers(len(knees), size=_SCANS)]
        inputs, *labels, rings = zip(*examples, strict=True)
        gradient = partial(loss_gradient, *map(np.concatenate, labels))
        return partial(residual.backprop, np.concatenate(inputs), Rings(_joined(rings), _PROBES, _SCANS), gradient)

    layers = start or initial_layers(LAYER_SHAPES, random)
    return fit(layers, draw, n_steps, _TUNING_RATE if start else _FIRST_RATE, schedule.n_jobs)


def loss_gradient(responses: FloatArray, truth: FloatArray, outputs: FloatArray) -> FloatArray:
    """Differentiate the cross-entropies of both depths and of the coverage."""
    posterior, weights = Posterior.of(outputs, responses), np.isfinite(truth[:, 0]) * np.tile(_ROW_WEIGHTS, _SCANS)
    truth = np.nan_to_num(truth)
    is_covered = truth[:, 1:] - truth[:, :1] > _THINNEST
    inner, outer = ((1 - np.abs(DEPTHS - depth.clip(*DEPTHS[[0, -1]])) / STEP).clip(0) for depth in truth.T[..., None])
    depths = np.stack([posterior.bone - inner, is_covered * (posterior.cartilage - outer)], axis=1)
    coverage = _COVERAGE_WEIGHT * (expit(posterior.covered_logit)[:, None] - is_covered)
    parts = [depths, depths @ responses.swapaxes(1, 2), coverage]
    return weights[:, None] * np.hstack([part.reshape(len(truth), -1) for part in parts])


def _patch(zones: Zones, centre: int) -> tuple[IntArray, IntArray]:
    """Give columns that lie evenly around this one, and their rings. Each stands in for its neighbours outside."""
    own = np.flatnonzero(zones.bones == zones.bones[centre])
    spanned = own[np.argsort(np.square(zones.places[own] - zones.places[centre]).sum(axis=1))[:_PATCH_SPAN]]
    apart = cdist(zones.places[spanned], zones.places[spanned])
    kept, nearest = [0], apart[0]
    while len(kept) < _PATCH_COLUMNS:
        kept.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, apart[kept[-1]])
    numbers = np.full(len(zones.bones), -1)
    numbers[spanned] = apart[kept].argmin(axis=0)
    rings = numbers[zones.rings[spanned[kept]]]
    return spanned[kept], np.where(rings < 0, np.arange(len(kept))[:, None, None], rings).astype(np.int16)


def _joined(rings: Sequence[IntArray]) -> IntArray:
    return np.concatenate([ring + turn * len(ring) for turn, ring in enumerate(rings)])


def augmented(
    knee: TrainingKnee, zones: Zones, rows: IntArray, random: np.random.Generator
) -> tuple[NetworkInputs, FloatArray]:
    """Give the inputs and the truth of some columns, in a new contrast, under a new coil and with a new filter."""
    channels, noise, gaps, blurs, truth = (values[rows] for values in knee.columns)
    places = zones.places[rows]
    signal, noise_level = knee.paint(channels, places, zones.bones[rows], random)
    waves, phases = random.normal(0, 0.03, (3, 3)), random.uniform(0, 2 * np.pi, 3)
    signal *= np.exp(random.uniform(0, 0.25) * np.sin(places @ waves + phases).sum(axis=1, keepdims=True))
    # Noise has a floor, which rises with the number of coils, and it is narrower there.
    mean = np.sqrt(signal**2 + np.float32(1.4 * _MOST_COILS ** random.random() ** 2 * noise_level**2))
    spread = np.float32(noise_level * random.choice([-1, 1])) * (0.65 + 0.35 * signal / (mean + 1e-9))
    values = mean + spread * noise.astype(np.float32)
    # Scanners blur, or sharpen until edges ring.
    values[:, 1:-1] += random.triangular(-0.45, 0, 0.3) * np.diff(values, 2, axis=1)
    own_shifts = np.append(random.normal(0, 1, _PATCHES), 0)
    shifts = np.rint(random.normal(0.2, 1) + own_shifts).clip(-_MOST_SHIFT, _MOST_SHIFT).astype(int)[_PATCH_OF_ROW]
    intensities = np.take_along_axis(values, _MOST_SHIFT + shifts[:, None] + np.arange(len(DEPTHS)), axis=1)
    intensities = np.abs(intensities) ** np.float32(np.exp(random.normal(0, 0.08)))
    gaps = gaps - 1.5 * STEP * shifts + random.normal(0, 0.4)
    # A patella that rides high, say, faces no cartilage.
    gaps += (_PATCH_OF_ROW == 0) * random.exponential(4) * (random.random() < _OPEN_JOINT_SHARE)
    # Exact voxel sizes would tell the network which knee this is.
    jitter = np.exp(random.normal(0, 0.12, 3))
    # A fitted mean shape may have slid along the bone.
    features = zones.features[zones.rings[rows, 0, random.integers(6)] if random.random() < 0.5 else rows]
    inputs = network_inputs(intensities, gaps, blurs * jitter[0], features, knee.spacing * jitter, _PROBES)
    return inputs, truth - np.float32(STEP) * shifts[:, None].astype(np.float32)
