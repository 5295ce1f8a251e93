"""Where the tissues lie that a label map leaves out, as distances in millimetres that are negative inside."""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from cytomorph.arrays import FloatArray
from cytomorph.knee import labels as label
from cytomorph.knee.simulation.fields import distance_to
from cytomorph.surfaces.volume import Volume

# The channels of a layout. UP is the height above the tibial plateau, MENISCUS_ZONE is where a meniscus may lie, and
# OFF_CENTRE is the distance from the middle of the nearer tibial plate. The others are distances to what they name.
N_CHANNELS = 11
LEG, MUSCLE, LIGAMENT, TENDON, ARTERY, UNLABELLED_BONE, LESION, CARTILAGE, MENISCUS_ZONE, OFF_CENTRE, UP = range(
    N_CHANNELS
)
_VOXEL_MM = 2.5
_VIEW_MM = np.array([140.0, 170.0, 170.0])

# A rod runs through (lateral, back, up, radius) points, in millimetres from the middle of the tibial plateau of a knee
# whose plateau is 75 mm wide.
Rod = tuple[tuple[float, float, float, float], ...]

_MUSCLES: dict[str, Rod] = {
    "medial gastrocnemius": ((-13, 12, 48, 9), (-14, 30, 18, 18), (-17, 38, -30, 24), (-20, 42, -110, 32)),
    "lateral gastrocnemius": ((22, 12, 44, 9), (20, 30, 15, 16), (20, 38, -30, 21), (20, 44, -110, 26)),
    "popliteus and soleus": ((18, 22, -12, 8), (0, 20, -36, 19), (0, 22, -110, 29)),
    "semimembranosus": ((-22, 46, 22, 7), (-14, 40, 60, 22), (-10, 38, 130, 30)),
    "biceps": ((42, 24, 12, 7), (32, 26, 55, 18), (24, 28, 130, 26)),
    "vastus medialis": ((-30, -16, 56, 15), (-26, -12, 78, 26), (-18, -12, 130, 32)),
    "vastus lateralis": ((26, -14, 68, 8), (22, -12, 130, 26)),
    "sartorius": ((-42, 20, -15, 4), (-44, 28, 25, 10), (-40, 24, 130, 14)),
    "tibialis anterior": ((26, -2, -30, 8), (24, -2, -60, 17), (22, -2, -110, 20)),
}
_LIGAMENTS: dict[str, Rod] = {
    "anterior cruciate": ((-1, -10, 0, 5.5), (6, 13, 24, 4.5)),
    "posterior cruciate": ((0, 24, -10, 5), (-2, 18, 9, 5), (-7, 2, 17, 5.5)),
}
_TENDONS: dict[str, Rod] = {
    "medial collateral": ((-41, 4, 28, 3), (-40, 2, 0, 2.5), (-22, -2, -55, 2)),
    "lateral collateral": ((41, 8, 24, 2.5), (41, 20, -22, 2.5)),
    "semimembranosus": ((-27, 24, -12, 4), (-26, 40, 15, 4.5), (-22, 46, 50, 3)),
}
_ARTERY: Rod = ((-4, 26, 130, 4), (3, 32, 30, 4), (5, 33, -15, 3.5), (8, 32, -110, 3))
_FIBULA: Rod = ((32, 21, -27, 11), (32, 23, -48, 6.5), (30, 24, -130, 6))
_PATELLA: Rod = ((-6, -46, 38, 9), (4, -48, 42, 13), (14, -47, 38, 9))
_LEG: Rod = ((0, 20, -130, 56), (0, 10, -25, 50), (0, -2, 35, 59), (0, 4, 130, 66))


def lay_out(labels: Volume, to_knee: FloatArray, centre: FloatArray, rng: np.random.Generator) -> Volume:
    """Give a volume with a last axis of channels. `to_knee` carries millimetres to the coordinates of the rods."""
    affine = np.diag([_VOXEL_MM, _VOXEL_MM, _VOXEL_MM, 1.0])
    affine[:3, 3] = centre - _VIEW_MM / 2
    indices = np.indices((_VIEW_MM / _VOXEL_MM).astype(int) + 1, np.float32)
    points = _mapped(to_knee @ affine, indices)
    voxels = _mapped(np.linalg.inv(labels.affine) @ affine, indices)
    values = ndimage.map_coordinates(labels.values, voxels, order=0, mode="nearest")
    lateral, back, up = points

    def near(*structures: int) -> FloatArray:
        return distance_to(np.isin(values, structures), np.full(3, _VOXEL_MM))

    def rods(*shapes: Rod, jitter: float) -> FloatArray:
        return np.array([_rod_distance(points, _varied(rod, jitter, rng)) for rod in shapes]).min(axis=0)

    solid, is_patella = near(*range(1, label.PATELLAR_LESION + 1)), values == label.PATELLA
    unlabelled = np.maximum(rods(_FIBULA, *([] if is_patella.any() else [_PATELLA]), jitter=1.0), 2.5 - solid)
    kneecap = points[:, is_patella].mean(axis=1) if is_patella.any() else np.array(_PATELLA[1][:3])
    front = ((kneecap[0], -12, -40, 20), (kneecap[0], kneecap[1] + 12, kneecap[2], 29), (0, -20, 130, 30))
    leg = np.minimum(rods(_LEG, front, jitter=2.0) - 2, np.minimum(solid, unlabelled) - 9)
    channels = {
        LEG: ndimage.gaussian_filter(leg, 1.5),
        MUSCLE: _separate([rods(rod, jitter=2.0) for rod in _MUSCLES.values()]),
        LIGAMENT: rods(*_LIGAMENTS.values(), jitter=1.0),
        TENDON: np.minimum(rods(*_TENDONS.values(), jitter=1.0), _extensor_tendons(points, kneecap)),
        ARTERY: rods(_ARTERY, jitter=1.5),
        UNLABELLED_BONE: unlabelled,
        LESION: near(*label.LESION_OF.values()) - 1,
        CARTILAGE: near(*label.CARTILAGE_OF.values()),
        MENISCUS_ZONE: np.maximum(np.hypot(lateral / 1.45, back - 1) - 29, 8 - np.abs(lateral)),
        OFF_CENTRE: np.hypot(np.abs(lateral) - 15, (back - 2) / 1.25),
        UP: up,
    }
    return Volume(np.stack([channels[channel] for channel in sorted(channels)], axis=-1, dtype=np.float32), affine)


def _mapped(affine: FloatArray, points: FloatArray) -> FloatArray:
    affine = affine.astype(np.float32)
    return np.tensordot(affine[:3, :3], points, 1) + affine[:3, 3, None, None, None]


def _varied(rod: Rod, jitter: float, rng: np.random.Generator) -> FloatArray:
    varied = np.array(rod, np.float32)
    varied[:, :3] += rng.normal(0, jitter, (len(rod), 3))
    varied[:, 3] *= rng.uniform(0.9, 1.15)
    return varied


def _rod_distance(points: FloatArray, rod: FloatArray) -> FloatArray:
    distance = np.full(points.shape[1:], np.inf, np.float32)
    for start, end in pairwise(rod):
        offsets, run = points - start[:3, None, None, None], (end - start)[:3, None, None, None]
        along = np.clip((offsets * run).sum(axis=0) / (run**2).sum(), 0, 1)
        radius = start[3] + along * (end[3] - start[3])
        distance = np.minimum(distance, np.linalg.norm(offsets - along * run, axis=0) - radius)
    return distance


def _extensor_tendons(points: FloatArray, kneecap: FloatArray) -> FloatArray:
    """Give the distance to the flat band from the quadriceps over the patella to the tibial tuberosity."""
    side, back, up = kneecap
    course = [(-24, -38, 2.5), (back - 4, up - 20, 2.7), (back - 2, up + 18, 3.5), (-32, 130, 3.5)]
    flattened = points.copy()
    flattened[0] = side + (points[0] - side) / 4.5
    return _rod_distance(flattened, np.array([(side, *point) for point in course], np.float32))


def _separate(muscles: list[FloatArray]) -> FloatArray:
    """Join muscles, but leave a thin seam where two meet."""
    nearest, second = np.sort(muscles, axis=0)[:2]
    return np.maximum(nearest, 1.0 - 0.8 * (second - nearest))
