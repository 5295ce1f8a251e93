"""One boosted classifier for each long bone, slid over the scan at several scales."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.knee.locating.boosting import boost, feature_table
from cytomorph.knee.locating.haar import CELL, Cells, HaarFeatures
from cytomorph.knee.schedule import Schedule
from cytomorph.surfaces.volume import Volume

SCALES = (0.89, 1.0, 1.12)
_POOL_PER_STUMP = 12
_NEAR_MISSES, _FAR_MISSES = 30, 40
# Most windows are dismissed by the first stumps, on every second cell.
_FIRST_STUMPS = 60
_KEPT_WINDOWS = 150
# How far, in cells, the tibia may lie from where the femur puts it.
_PLAY = 3


class Detection(NamedTuple):
    """A possible knee: the centre of each bone's volume of interest, and the model's axes at the knee's size."""

    score: float
    centres: FloatArray
    axes: FloatArray


@dataclass(frozen=True)
class BoneClassifier:
    """Stump i reads feature i."""

    features: HaarFeatures
    thresholds: FloatArray
    votes: FloatArray

    def scores(self, cells: Cells, where: IntArray, n_stumps: int | None = None) -> FloatArray:
        """Rate windows from -1 to 1."""
        table = feature_table(cells.integrals.ravel(), cells.samples(where), self.features[:n_stumps].on(cells))
        below, above = self.votes[:n_stumps].T
        total = (above - below) @ (table > self.thresholds[:n_stumps, None]) + below.sum()
        return total / max(np.abs(self.votes[:n_stumps]).max(axis=1).sum(), 1e-9)

    def score_map(self, cells: Cells) -> FloatArray:
        """Score the windows around the most promising cells of a scan."""
        shape = cells.grid.values.shape
        sparse = np.mgrid[: shape[0] : 2, : shape[1] : 2, : shape[2] : 2].reshape(3, -1).T
        promising = np.zeros(shape, bool)
        promising[*sparse[np.argsort(-self.scores(cells, sparse, _FIRST_STUMPS))[:_KEPT_WINDOWS]].T] = True
        promising = ndimage.maximum_filter(promising, 3)
        scores = np.full(shape, -1.0)
        scores[promising] = self.scores(cells, np.argwhere(promising))
        return scores


@dataclass(frozen=True)
class KneeDetector:
    """A sliding-window detector of femur and tibia.

    Attributes
    ----------
    bones
        The classifiers of femur and tibia.
    offset
        From the femur's centre to the tibia's, in the average knee.
    patella_offset
        Likewise to the patella's, if the model has one. It has no classifier, and is looked for from the femur.
    """

    bones: tuple[BoneClassifier, ...]
    offset: FloatArray
    patella_offset: FloatArray | None = None

    @property
    def centres(self) -> FloatArray:
        """Where each bone lies in the average knee."""
        return np.array([np.zeros(3), self.offset, *([] if self.patella_offset is None else [self.patella_offset])])

    @classmethod
    def fit(cls, knees: Sequence[tuple[Volume, Detection]], n_views: int, n_stumps: int, schedule: Schedule) -> Self:
        """Learn from coarse scans and the places of their bones."""
        pool = HaarFeatures.draw(_POOL_PER_STUMP * n_stumps, np.random.default_rng(schedule.seed))

        def windows(knee: tuple[Volume, Detection], random: np.random.Generator) -> list[tuple[FloatArray, FloatArray]]:
            cells = _varied_view(*knee, random)
            features, centres = pool.on(cells), cells.grid.to_indices(knee[1].centres[:2])
            drawn = [_draw_windows(centre, cells.grid.values.shape, random) for centre in centres]
            return [(feature_table(cells.integrals.ravel(), cells.samples(at), features), hits) for at, hits in drawn]

        def classifier(bone: int, random: np.random.Generator) -> BoneClassifier:
            table, is_positive = map(np.hstack, zip(*(view[bone] for view in views), strict=True))
            stumps = boost(table, is_positive, n_stumps, random)
            return BoneClassifier(pool[stumps.features], stumps.thresholds, stumps.votes)

        step = "Training the detector"
        views = schedule.part("views", 0.0, 0.4).each(step, windows, list(knees) * -(-n_views // len(knees)))
        bones = tuple(schedule.part("boosting", 0.4, 1.0).each(step, classifier, range(2)))
        offsets = [np.linalg.solve(truth.axes, (truth.centres[1:] - truth.centres[0]).T).T for _, truth in knees]
        patellae = [knee[1] for knee in offsets if len(knee) > 1]
        return cls(bones, np.mean([knee[0] for knee in offsets], axis=0), np.mean(patellae, 0) if patellae else None)

    def find(self, coarse: Volume, axes: FloatArray, scales: Iterable[float] = SCALES) -> Detection:
        """Give the likeliest place of a knee that lies along these unit axes, which may be mirrored."""
        return max((self._best_pair(coarse, axes * scale) for scale in scales), key=lambda detection: detection.score)

    def _best_pair(self, coarse: Volume, axes: FloatArray) -> Detection:
        cells = Cells.of(coarse, axes)
        femur, tibia = (bone.score_map(cells) for bone in self.bones)
        step = np.rint(self.offset / CELL).astype(int)
        partner = ndimage.shift(ndimage.maximum_filter(tibia, 2 * _PLAY + 1), -step, order=0, cval=-1.0)
        together = (femur + partner) / 2
        first = np.array(np.unravel_index(together.argmax(), together.shape))
        places = np.array([_peak_near(femur, first, 1), _peak_near(tibia, first + step, _PLAY)])
        return Detection(float(together.max()), cells.grid.to_points(places), axes)


def _peak_near(scores: FloatArray, cell: IntArray, reach: int) -> FloatArray:
    around = cell + np.mgrid[(slice(-reach, reach + 1),) * 3].reshape(3, -1).T
    values = scores[*np.clip(around, 0, np.array(scores.shape) - 1).T]
    return np.average(around, axis=0, weights=np.exp((values - values.max()) / 0.05))


def _varied_view(coarse: Volume, truth: Detection, random: np.random.Generator) -> Cells:
    """Look at a knee from a slightly wrong angle, in another contrast and with less of the leg in view."""
    turn = Rotation.from_rotvec(random.normal(0, [7, 5, 9]), degrees=True).as_matrix()
    middle = coarse.to_indices(truth.centres[:2].mean(axis=0))
    shape = np.array(coarse.values.shape)
    start = np.clip(middle - random.uniform(38, 90, 3) / coarse.spacing, 0, shape - 2).astype(int)
    stop = np.maximum(middle + random.uniform(38, 90, 3) / coarse.spacing, start + 2).astype(int)
    affine = coarse.affine.copy()
    affine[:3, 3] = coarse.to_points(start)
    values = coarse.values[tuple(map(slice, start, stop))] ** np.float32(np.exp(random.normal(0, 0.25)))
    x, y, z = np.ix_(*(np.interp(np.linspace(0, 2, n), range(3), random.normal(1, 0.07, 3)) for n in values.shape))
    shading = (x * y * z).astype(np.float32)
    return Cells.of(Volume(values * shading, affine), truth.axes @ turn * random.uniform(0.94, 1.06))


def _draw_windows(
    centre: FloatArray, shape: tuple[int, ...], random: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    hits = centre + random.uniform(-0.8, 0.8, (6, 3))
    near = centre + random.normal(0, 3.5, (_NEAR_MISSES, 3))
    far = random.uniform(0, shape, (_FAR_MISSES, 3))
    where = np.clip(np.rint(np.vstack([hits, near, far])), 0, np.array(shape) - 1).astype(int)
    is_positive = np.arange(len(where)) < len(hits)
    kept = is_positive | (np.linalg.norm(where - centre, axis=1) > 2.5)
    return where[kept], is_positive[kept]
