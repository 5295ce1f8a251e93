"""A network that reads the intensities along a joint's columns, in any contrast, and says where both surfaces lie.

It gives a distribution for each, so it also says how sure it is. It places the bone anew, because deep cartilage is as
dark as cortex in many sequences, and a search for the bone alone then ends inside the cartilage.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree
from scipy.special import expit, softmax

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.labels import CARTILAGE_OF
from cytomorph.knee.learned import residual
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.profiles import Profiles
from cytomorph.surfaces.mesh import tangents

# Where a column is read, and where a surface may lie, in millimetres outward from the bone that was found.
STEP = 0.3
DEPTHS = (STEP * np.arange(-12, 28)).astype(np.float32)
# For each hidden layer, the radius in millimetres of the ring of columns that it reads. An endless ring is the probes.
RING_RADII = (2.4, np.inf, 2.4, 5.0, np.inf, 2.4, 5.0, 2.4)
_FINITE_RADII = (2.4, 5.0)
_WIDTH = 160
_N_FILTERS, _N_PLACE_FEATURES, _N_CONTRAST_FEATURES = 7, 12, 24
N_INPUTS = 3 * len(DEPTHS) + 2 + _N_PLACE_FEATURES + _N_CONTRAST_FEATURES
# The outputs: for both surfaces a logit at each depth, and a weight for each filter; then the coverage.
_N_LOGITS = 2 * len(DEPTHS)
LAYER_SHAPES = (
    (N_INPUTS + 1, _WIDTH),
    *[(2 * _WIDTH + 1, _WIDTH)] * len(RING_RADII),
    (_WIDTH + 1, _N_LOGITS + 2 * _N_FILTERS + 1),
)
WIDEST_GAP = 12.0
_MOST_PROBES = 2000
# Where fluid outshines cartilage this many times, the echo is so late that the deep zone has no signal left. The
# network then takes what remains for thin cartilage, and is too sure of it.
_BRIGHTEST_FLUID, _HIDDEN_MM = 4.5, 0.6
_CARTILAGE_DEPTHS = (DEPTHS > 0.5) & (DEPTHS < 2.0)
_MARROW_DEPTHS = DEPTHS < -2.0
_QUANTILES = np.array([0.05, 0.25, 0.75, 0.95])
_IDENTITY = np.eye(len(DEPTHS), dtype=np.float32)
# As matrices along a profile: its slope, its curvature, its slope on a wider scale, and its running sum.
_SLOPE = 2 * np.gradient(_IDENTITY, axis=1)
_CURVATURE = 4 * gaussian_filter1d(np.pad(np.diff(_IDENTITY, 2), ((0, 0), (1, 1))), 0.7, mode="nearest")
_WIDE_SLOPE = 4 * gaussian_filter1d(_IDENTITY, 1.6, order=1, mode="nearest")
_RUNNING_SUM = np.cumsum(_IDENTITY, axis=1) / 4


@dataclass(frozen=True)
class Zones:
    """What the mean shapes tell about the columns on which cartilage may lie, one bone after the other.

    Attributes
    ----------
    places : (n_columns, 3) array
    features : (n_columns, n_features) array
    bones
        The index of each column's bone.
    is_joint
        Whether most knees have cartilage there.
    rings : (n_columns, n_radii, 6) array
        The columns that lie around each column at each finite radius.
    """

    places: FloatArray
    features: FloatArray
    bones: IntArray
    is_joint: BoolArray
    rings: IntArray

    @classmethod
    def of(cls, shapes: Sequence[BoneShape]) -> Self:
        """Describe the zones of these mean shapes."""
        sizes = [np.count_nonzero(shape.zone) for shape in shapes]
        starts = np.cumsum([0, *sizes[:-1]])
        return cls(
            np.concatenate([shape.mean.vertices[shape.zone] for shape in shapes], dtype=np.float32),
            np.concatenate([_place_features(shape) for shape in shapes], dtype=np.float32),
            np.repeat(np.arange(len(shapes)), sizes),
            np.concatenate([shape.joint[shape.zone] for shape in shapes]),
            np.concatenate([_rings(shape) + start for shape, start in zip(shapes, starts, strict=True)]),
        )


def _place_features(shape: BoneShape) -> FloatArray:
    mean, coverage = shape.mean, shape.coverage / shape.coverage.max()
    usual = [3 * coverage - 1.5, 4 * mean.smooth_values(coverage, 20) - 2, shape.thickness - 1.5]
    kinds = np.tile([bone == shape.bone for bone in CARTILAGE_OF], (len(coverage), 1))
    return np.column_stack([*usual, mean.normals, mean.vertices / 30, kinds])[shape.zone]


def _rings(shape: BoneShape) -> IntArray:
    places, normals = shape.mean.vertices[shape.zone], shape.mean.normals[shape.zone]
    across, sideways = tangents(normals)
    turns = np.pi / 3 * np.arange(6)[:, None]
    spokes = np.cos(turns) * across[:, None] + np.sin(turns) * sideways[:, None]
    return KDTree(places).query(places[:, None, None] + np.array(_FINITE_RADII)[:, None, None] * spokes[:, None])[1]


class Rings:
    """What each hidden layer reads: a column, and the mean of a ring of columns around it, or of its scan's probes.

    Probes are lone columns from all over the joint. Through them the network learns how each tissue looks in the scan
    at hand. The rows are those of `n_scans` scans, each with its columns and then its `n_probes` probes.
    """

    def __init__(self, rings: IntArray, n_probes: int, n_scans: int = 1) -> None:
        self._means = {radius: _ring_mean(rings[:, index]) for index, radius in enumerate(_FINITE_RADII)}
        self._n_probes, self._n_scans = n_probes, n_scans

    def gather(self, layer: int, state: FloatArray) -> FloatArray:
        """Put each column's state beside the mean state of its ring or of the probes."""
        if RING_RADII[layer] in self._means:
            return np.hstack([state, self._means[RING_RADII[layer]] @ state])
        scans = state.reshape(self._n_scans, -1, state.shape[1])
        return np.hstack([state, scans[:, -self._n_probes :].mean(axis=1).repeat(scans.shape[1], axis=0)])

    def scatter(self, layer: int, deltas: FloatArray) -> FloatArray:
        """Pass deltas back to the columns that `gather` read."""
        own, around = np.hsplit(deltas, 2)
        if RING_RADII[layer] in self._means:
            return own + self._means[RING_RADII[layer]].T @ around
        scans = own.reshape(self._n_scans, -1, own.shape[1]).copy()
        scans[:, -self._n_probes :] += around.reshape(scans.shape).sum(axis=1, keepdims=True) / self._n_probes
        return scans.reshape(own.shape)


def with_probes(rings: IntArray, n_probes: int) -> IntArray:
    """Add rows for probes, each of which stands in for its own neighbours."""
    own = len(rings) + np.arange(n_probes)[:, None, None]
    return np.concatenate([rings, np.broadcast_to(own, (n_probes, *rings.shape[1:]))])


def _ring_mean(ring: IntArray) -> sparse.csr_array:
    count, size = ring.shape
    weights = np.full(ring.size, 1 / size, np.float32)
    return sparse.csr_array((weights, ring.ravel(), size * np.arange(count + 1)), shape=(count, count))


class NetworkInputs(NamedTuple):
    """What the network reads of each column.

    Attributes
    ----------
    rows : (n_columns, N_INPUTS) array
    responses : (n_columns, n_filters, len(DEPTHS)) array
        Of a few fixed filters. The network weighs them anew on each column, and so finds an edge at any depth alike.
    """

    rows: FloatArray
    responses: FloatArray


def network_inputs(
    intensities: FloatArray,
    gaps: FloatArray,
    blurs: FloatArray,
    features: FloatArray,
    spacing: FloatArray,
    n_probes: int,
) -> NetworkInputs:
    """Describe each column, of which the last are the probes.

    `intensities` are those at `DEPTHS`, `gaps` the distances to other bones, and `blurs` the voxels' lengths.
    """
    relative = intensities / _cartilage_level(intensities[-n_probes:])
    shades, ranks = _compressed(relative), (_QUANTILES * n_probes).astype(int)
    probes = shades[-n_probes:]
    noise = np.abs(np.diff(relative[-n_probes:, _MARROW_DEPTHS], axis=1)).mean()
    contrast = [
        probes.mean(axis=0)[1::3],
        np.sort(probes[:, _CARTILAGE_DEPTHS].mean(axis=1))[ranks],
        np.sort(probes[:, DEPTHS > 0].max(axis=1))[ranks] - 1,
        np.log([30 * noise + 0.1, spacing.max(), 2.5 * spacing.min()]),
    ]
    scan_wide = np.broadcast_to(0.5 * np.concatenate(contrast), (len(shades), _N_CONTRAST_FEATURES))
    slope, curvature = shades @ _SLOPE, shades @ _CURVATURE
    rises, falls, valleys, ridges = (
        side(values, 0) for values in (slope, curvature) for side in (np.maximum, np.minimum)
    )
    responses = np.stack([rises, falls, valleys, ridges, shades @ _WIDE_SLOPE, shades, shades @ _RUNNING_SUM], axis=1)
    # Neighbouring depths are much alike. Their differences are nearly white, which trains faster.
    shades[:, 1:] = 2.5 * (shades[:, 1:] - 0.75 * shades[:, :-1])
    room = np.minimum(gaps, WIDEST_GAP)[:, None] / 3 - 2.5
    parts = [shades, rises - falls, valleys, room, np.log(blurs)[:, None] + 0.5, features, scan_wide]
    return NetworkInputs(np.hstack(parts, dtype=np.float32), responses)


def _cartilage_level(intensities: FloatArray) -> np.float32:
    layer = np.sort(intensities[:, _CARTILAGE_DEPTHS].mean(axis=1))
    return np.float32(max(layer[len(layer) // 2], 0.1 * intensities.mean(), 1e-6))


def _compressed(intensities: FloatArray) -> FloatArray:
    return 2 * np.log(np.maximum(intensities, 0) + np.float32(0.3))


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
    hidden: float

    @classmethod
    def of(cls, outputs: FloatArray, responses: FloatArray, hidden: float = 0.0) -> Self:
        """Turn the network's outputs into probabilities along each column."""
        logits = outputs[:, :_N_LOGITS].reshape(len(outputs), 2, -1)
        logits = logits + outputs[:, _N_LOGITS:-1].reshape(len(outputs), 2, -1) @ responses
        bone, cartilage = softmax(logits, axis=-1).swapaxes(0, 1)
        return cls(bone, cartilage, outputs[:, -1], hidden)

    @property
    def thickness(self) -> FloatArray:
        """The expected thickness on each column, in millimetres, given that it has cartilage."""
        return (self.cartilage - self.bone) @ DEPTHS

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
    zones = Zones.of(shapes)
    is_in_view = np.concatenate([one.scan.sees(one.columns.points[:, one.columns.base]) for one in profiles])
    usual = np.flatnonzero(zones.is_joint & (is_in_view | ~is_in_view[zones.is_joint].any()))
    probes = usual[:: len(usual) // _MOST_PROBES + 1]
    rows = np.concatenate([np.arange(len(is_in_view)), probes])
    intensities = np.concatenate([one.at_depths(DEPTHS).values for one in profiles])
    blurs, spacing = np.concatenate([one.blur for one in profiles]), profiles[0].scan.volume.spacing
    inputs = network_inputs(
        intensities[rows], np.concatenate(gaps)[rows], blurs[rows], zones.features[rows], spacing, len(probes)
    )
    outputs = residual.logits(layers, inputs.rows, Rings(with_probes(zones.rings, len(probes)), len(probes)))
    fluid = np.quantile(intensities[usual][:, DEPTHS > 0].max(axis=1), 0.995) / _cartilage_level(intensities[usual])
    hidden = _HIDDEN_MM if fluid > _BRIGHTEST_FLUID else 0.0
    bones = [np.flatnonzero(zones.bones == bone) for bone in range(len(shapes))]
    return [Posterior.of(outputs[own], inputs.responses[own], hidden) for own in bones]
