"""The neighbourhood approximation forest (Konukoglu et al. 2013), which gives a cartilage probability volume.

Splits lower the mean l0 distance between the label patches of a node, which is the summed variance of its labels. A
leaf holds its patches' mean labels, so averaging leaves weighs each training patch by how often it is a neighbour.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from cytomorph.arrays import Array, ByteArray, FloatArray, IntArray
from cytomorph.forest.features import WEIGHTED_SUM, Features, flat_offsets
from cytomorph.forest.growing import TreeSettings
from cytomorph.forest.trees import Forest
from cytomorph.knee.learned.bagging import grow_bagged, mean_leaves
from cytomorph.knee.learned.node_features import Joint, blurred
from cytomorph.knee.schedule import Schedule
from cytomorph.surfaces.sampling import sample_beside
from cytomorph.surfaces.volume import Volume

N_SAMPLE_POINTS = 1521
# In voxels: how far a patch's sample points reach, and the labels that it predicts. Patches lie on every second voxel.
_REACH = 12
LABEL_PATCH = np.mgrid[-1:2, -1:2, -1:2].reshape(3, -1).T
_INTENSITY, _SMOOTH, _DEPTH, _EXCESS = range(4)
_BYTES_PER_MM = 20
_TREES = TreeSettings(candidates=48, scored_samples=192, min_leaf=6)


@dataclass(frozen=True)
class Patches:
    """The patches around one joint's cartilage, as the trees read them.

    Attributes
    ----------
    channels : (*box shape, 4) array
        Intensity, smoothed intensity and, at the centres only, the depth above the bone and above the usual cartilage.
    centres : (n_patches, 3) array
        Voxels in a band around the cartilage.
    """

    channels: ByteArray
    centres: IntArray

    @classmethod
    def of(cls, joint: Joint) -> Self:
        """Make the channels, and choose the centres."""
        box, profiles = joint.box, joint.profiles
        band = np.zeros(np.array(box.values.shape) // 2, bool)
        cells = np.rint(box.to_indices(profiles.columns.points[:, ::3]) / 2).astype(int).reshape(-1, 3)
        band[*cells.clip(0, np.array(band.shape) - 1).T] = True
        centres = 2 * np.argwhere(ndimage.binary_dilation(band))
        centres = centres[((centres >= _REACH) & (centres < np.array(box.values.shape) - _REACH)).all(axis=1)]

        points, bone = box.to_points(centres), profiles.columns.points[:, profiles.columns.base]
        nearest = KDTree(bone, 32, balanced_tree=False).query(points)[1]
        depths = np.sum((points - bone[nearest]) * profiles.directions[nearest], axis=1)
        usual = (joint.shape.coverage * joint.shape.thickness)[profiles.vertices[nearest]]
        channels = np.zeros((*box.values.shape, 4), np.uint8)
        channels[..., _INTENSITY] = (90 * box.values).clip(0, 255)
        channels[..., _SMOOTH] = (90 * blurred(box.values, 0.7)).clip(0, 255)
        channels[*centres.T, _DEPTH] = (_BYTES_PER_MM * (depths + 3)).clip(0, 255)
        channels[*centres.T, _EXCESS] = (_BYTES_PER_MM * (depths - usual + 5)).clip(0, 255)
        return cls(channels, centres)

    @property
    def samples(self) -> IntArray:
        """Each centre's offset in the flattened channels."""
        return 4 * flat_offsets(self.centres, self.channels.shape[:3])


def draw_pool(random: np.random.Generator) -> IntArray:
    """Draw the features, as (n_features, 2, 4) pairs of a displacement and a channel. Equal taps are read once."""
    radii = random.choice([1.2, 2.5, 5.0], (N_SAMPLE_POINTS, 1))
    points = np.rint(random.normal(0, radii, (N_SAMPLE_POINTS, 3))).clip(-_REACH, _REACH)
    taps = np.column_stack([points, random.integers(_INTENSITY, _SMOOTH + 1, N_SAMPLE_POINTS)])
    alone = np.vstack([taps, np.repeat([[0, 0, 0, _DEPTH], [0, 0, 0, _EXCESS]], 200, axis=0)])
    return np.vstack([np.stack([alone, alone], 1), np.stack([taps, random.permutation(taps)], 1)]).astype(np.int8)


def is_valid_pool(pool: Array) -> bool:
    """Tell whether stored features stay within a patch."""
    return bool((np.abs(pool[..., :3].astype(int)) <= _REACH).all() and np.isin(pool[..., 3], range(4)).all())


def _features(pool: IntArray, patches: Patches) -> Features:
    offsets = flat_offsets(pool, patches.channels.shape).astype(np.int32)
    weights = np.column_stack([np.ones(len(pool)), -1.0 * (offsets[:, 0] != offsets[:, 1])])
    return Features(WEIGHTED_SUM, offsets, weights.astype(np.float32))


def labelled_patches(joint: Joint, cartilage: Volume) -> tuple[Patches, FloatArray]:
    """Give a joint's patches, and from a mask the share of cartilage in the voxels of each."""
    patches = Patches.of(joint)
    centres, shifts = joint.box.to_points(patches.centres), LABEL_PATCH @ joint.box.affine[:3, :3].T
    return patches, sample_beside(cartilage, centres[None], shifts[:, None])[:, 0].T.astype(np.float16, order="C")


def grow(
    knees: Sequence[tuple[Patches, FloatArray]], pool: IntArray, n_trees: int, n_patches: int, schedule: Schedule
) -> Forest:
    """Grow trees on patches and their labels, drawn mostly from the cartilage and its nearest surroundings."""
    buffer = np.concatenate([patches.channels.ravel() for patches, _ in knees])
    samples = np.concatenate([knee[0].samples + index * knee[0].channels.size for index, knee in enumerate(knees)])
    targets = np.concatenate([labels for _, labels in knees])
    chances = np.where(targets.any(axis=1), 1.0, 0.4)
    features = _features(pool, knees[0][0])
    return grow_bagged(
        buffer, samples, targets, chances, features, _TREES, n_trees, n_patches, schedule.seed, schedule.n_jobs
    )


def probability_volume(forest: Forest, pool: IntArray, patches: Patches) -> FloatArray:
    """Give the chance of cartilage in each voxel of the box."""
    labels = mean_leaves(forest, patches.channels.ravel(), patches.samples, _features(pool, patches))
    chances = np.zeros(patches.channels.shape[:3], np.float32)
    centres, steps = patches.samples // 4, flat_offsets(LABEL_PATCH, chances.shape)
    for step, overlaps, share in zip(steps, 2.0 ** np.abs(LABEL_PATCH).sum(axis=1), labels.T, strict=True):
        chances.ravel()[centres + step] += share / overlaps
    return chances
