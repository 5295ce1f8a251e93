"""A network that reads the intensities along a joint's columns, in any contrast, and says where both surfaces lie.

It gives a distribution for each, so it also says how sure it is. It places the bone anew, because deep cartilage is as
dark as cortex in many sequences, and a search for the bone alone then ends inside the cartilage.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import expit, softmax

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.labels import CARTILAGE_OF
from cytomorph.knee.learned import residual
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.profiles import Profiles

# Where a column is read, and where a surface may lie, in millimetres outward from the bone that was found.
STEP = 0.3
DEPTHS = (STEP * np.arange(-13, 29)).astype(np.float32)
# For each hidden layer, the radius in millimetres of the ring of columns that it reads.
RING_RADII = (1.3, 2.6, 1.3, 5.0, 2.6, 7.0, 1.3, 1.3)
_WIDTH = 112
_N_PLACE_FEATURES, _N_CONTRAST_FEATURES = 12, 24
N_INPUTS = len(DEPTHS) + 2 + _N_PLACE_FEATURES + _N_CONTRAST_FEATURES
# The bone's depth, the cartilage's depth if there is any, and whether there is.
LAYER_SHAPES = (
    (N_INPUTS + 1, _WIDTH),
    *[(2 * _WIDTH + 1, _WIDTH)] * len(RING_RADII),
    (_WIDTH + 1, 2 * len(DEPTHS) + 1),
)
WIDEST_GAP = 12.0
# Where fluid outshines cartilage this many times, the echo is so late that the deep zone has no signal left. The
# network then takes what remains for thin cartilage, and is too sure of it.
_BRIGHTEST_FLUID, _HIDDEN_MM = np.array(4.5), 0.6
_CARTILAGE_DEPTHS = (DEPTHS > 0.5) & (DEPTHS < 2.0)
_MARROW_DEPTHS = DEPTHS < -2.0
_QUANTILES = np.array([0.05, 0.25, 0.75, 0.95, 0.995])


@dataclass(frozen=True)
class Zone:
    """What a mean shape tells about the columns on which its cartilage may lie.

    Attributes
    ----------
    places : (n_columns, 3) array
    features : (n_columns, n_features) array
    rings
        For each radius, the six columns that lie around each column at that distance.
    """

    places: FloatArray
    features: FloatArray
    rings: dict[float, IntArray]

    @classmethod
    def of(cls, shape: BoneShape) -> Self:
        mean, coverage = shape.mean, shape.coverage / shape.coverage.max()
        places, normals = mean.vertices[shape.zone], mean.normals[shape.zone]
        usual = np.column_stack([3 * coverage - 1.5, 4 * mean.smooth_values(coverage, 20) - 2, shape.thickness - 1.5])
        kinds = np.tile([bone == shape.bone for bone in CARTILAGE_OF], (len(places), 1))
        features = np.column_stack([usual[shape.zone], normals, places / 30, kinds]).astype(np.float32)
        across = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
        across /= np.linalg.norm(across, axis=1, keepdims=True)
        turns = np.pi / 3 * np.arange(6)[:, None]
        spokes = np.cos(turns) * across[:, None] + np.sin(turns) * np.cross(normals, across)[:, None]
        tree = KDTree(places)
        return cls(places, features, {r: tree.query(places[:, None] + r * spokes)[1] for r in set(RING_RADII)})


class Rings:
    """Each hidden layer reads a column, and the mean of a ring of columns around it."""

    def __init__(self, rings: dict[float, IntArray]) -> None:
        self._means = {radius: _ring_mean(ring) for radius, ring in rings.items()}

    def gather(self, layer: int, state: FloatArray) -> FloatArray:
        return np.hstack([state, self._means[RING_RADII[layer]] @ state])

    def scatter(self, layer: int, deltas: FloatArray) -> FloatArray:
        own, around = np.hsplit(deltas, 2)
        return own + self._means[RING_RADII[layer]].T @ around


def _ring_mean(ring: IntArray) -> sparse.csr_array:
    count, size = ring.shape
    weights = np.full(ring.size, 1 / size, np.float32)
    return sparse.csr_array((weights, ring.ravel(), size * np.arange(count + 1)), shape=(count, count))


class ScanContrast(NamedTuple):
    """How a scan looks across its joint: the intensity where cartilage lies, and features in units of that."""

    level: float
    features: FloatArray
    hides_deep_cartilage: bool

    @classmethod
    def of(cls, intensities: FloatArray, spacing: FloatArray) -> Self:
        """Take it from the intensities at `DEPTHS` on some of the columns where most knees have cartilage."""
        layer = np.sort(intensities[:, _CARTILAGE_DEPTHS].mean(axis=1))
        level = max(float(layer[len(layer) // 2]), 0.1 * float(intensities.mean()), 1e-6)
        shades = _compressed(intensities / np.float32(level))
        brightest = np.sort(shades[:, DEPTHS > 0].max(axis=1))
        ranks = (_QUANTILES * len(layer)).astype(int)
        noise = np.abs(np.diff(intensities[:, _MARROW_DEPTHS], axis=1)).mean() / level
        features = [
            shades.mean(axis=0)[3::3],
            _compressed(layer[ranks[:-1]] / level),
            brightest[ranks[1:]] - 1,
            np.log([30 * noise + 0.1, spacing.max(), 2.5 * spacing.min()]),
        ]
        return cls(
            level, np.concatenate(features, dtype=np.float32), brightest[ranks[-1]] > _compressed(_BRIGHTEST_FLUID)
        )


def _compressed(intensities: FloatArray) -> FloatArray:
    return 2 * np.log(np.maximum(intensities, 0) + np.float32(0.3))


def network_inputs(
    intensities: FloatArray, gaps: FloatArray, blurs: FloatArray, features: FloatArray, contrast: ScanContrast
) -> FloatArray:
    """Give a row for each column. `gaps` are the distances to other bones, and `blurs` the voxels' lengths."""
    shades = _compressed(intensities / np.float32(contrast.level))
    # Neighbouring depths are much alike. Their differences are nearly white, which trains faster.
    shades[:, 1:] = 2.5 * (shades[:, 1:] - 0.75 * shades[:, :-1])
    scan_wide = np.broadcast_to(0.5 * contrast.features, (len(shades), _N_CONTRAST_FEATURES))
    room = np.minimum(gaps, WIDEST_GAP) / 3 - 2.5
    return np.column_stack([shades, room, np.log(blurs) + 0.5, features, scan_wide]).astype(np.float32)


def read_columns(profiles: Profiles) -> FloatArray:
    """Give the intensities at `DEPTHS`."""
    return profiles.at_depths(DEPTHS).values


@dataclass(frozen=True)
class Posterior:
    """What the network believes of each column.

    Attributes
    ----------
    bone, cartilage : (n_columns, len(DEPTHS)) array
        The chance that each surface lies at each depth; for the cartilage, given that there is any.
    covered_logit
        The log odds that there is.
    hidden
        Millimetres of cartilage that the scan's contrast may hide altogether.
    """

    bone: FloatArray
    cartilage: FloatArray
    covered_logit: FloatArray
    hidden: float = 0.0

    @classmethod
    def of(cls, logits: FloatArray, hidden: float = 0.0) -> Self:
        bone, cartilage = np.hsplit(logits[:, :-1], 2)
        return cls(softmax(bone, axis=1), softmax(cartilage, axis=1), logits[:, -1], hidden)

    @property
    def uncertainty(self) -> FloatArray:
        """The error to expect in each column's thickness, in millimetres."""
        inner, outer = self.bone @ DEPTHS, self.cartilage @ DEPTHS
        spreads = [
            np.sum(chances * np.abs(DEPTHS - mean[:, None]), axis=1)
            for chances, mean in ((self.bone, inner), (self.cartilage, outer))
        ]
        covered = expit(self.covered_logit)
        error = covered * np.hypot(*spreads) + np.minimum(covered, 1 - covered) * (outer - inner).clip(0)
        return np.hypot(error, self.hidden)


def predict(
    layers: Layers, shapes: Sequence[BoneShape], profiles: Sequence[Profiles], gaps: Sequence[FloatArray]
) -> list[Posterior]:
    """Rate the columns of each bone's zone, from their profiles and their distances from the other bones."""
    intensities = [read_columns(columns) for columns in profiles]
    joint = [shape.joint[shape.zone] & _is_in_view(one) for shape, one in zip(shapes, profiles, strict=True)]
    usual = np.concatenate([values[chosen] for values, chosen in zip(intensities, joint, strict=True)])
    contrast = ScanContrast.of(usual if len(usual) else intensities[0], profiles[0].scan.volume.spacing)
    posteriors, hidden = [], _HIDDEN_MM * contrast.hides_deep_cartilage
    for shape, columns, values, distances in zip(shapes, profiles, intensities, gaps, strict=True):
        zone = Zone.of(shape)
        inputs = network_inputs(values, distances, columns.blur, zone.features, contrast)
        posteriors.append(Posterior.of(residual.logits(layers, inputs, Rings(zone.rings)), hidden))
    return posteriors


def _is_in_view(profiles: Profiles) -> BoolArray:
    return profiles.scan.sees(profiles.columns.points[:, profiles.columns.base])
