"""Where the tissues lie that a label map leaves out, as distances in millimetres that are negative inside."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from cytomorph.arrays import BoolArray, ByteArray, FloatArray
from cytomorph.knee import labels as label
from cytomorph.knee.simulation.fields import Grid, distance_to, enlarged, smooth_noise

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


@dataclass(frozen=True)
class Layout:
    """Fields on coarse grids. `up` and `lateral` are coordinates; the others are distances to what they name."""

    up: FloatArray
    lateral: FloatArray
    leg: FloatArray
    muscle: FloatArray
    ligament: FloatArray
    tendon: FloatArray
    artery: FloatArray
    meniscus: FloatArray
    bone: FloatArray
    unlabelled_bone: FloatArray
    solid: FloatArray  # Bone and cartilage.
    cartilage: FloatArray
    joint_space: FloatArray  # The width of the space between the femur's cartilage and its neighbours'.
    lesion: FloatArray


def lay_out(labels: ByteArray, grid: Grid, to_knee: FloatArray, rng: np.random.Generator) -> Layout:
    """`to_knee` carries the grid's millimetres to the (lateral, back, up) coordinates of the rods."""
    coarse = grid.with_spacing(2.5)
    points = Grid(coarse.shape, to_knee @ coarse.affine).points()
    bent = points + np.stack([1.3 * enlarged(smooth_noise(coarse, 22.0, rng), coarse.shape) for _ in range(3)])
    lateral, _, up = Grid(grid.shape, to_knee @ grid.affine).points()

    def near(*values: int) -> FloatArray:
        return distance_to(np.isin(labels, values), grid)

    def rods(*shapes: Rod, jitter: float) -> FloatArray:
        return np.array([_rod_distance(bent, _varied(rod, jitter, rng)) for rod in shapes]).min(axis=0)

    femur = near(label.FEMUR, label.FEMORAL_CARTILAGE, label.FEMORAL_LESION)
    tibia = near(label.TIBIA, label.TIBIAL_CARTILAGE, label.TIBIAL_LESION)
    patella = near(label.PATELLA, label.PATELLAR_CARTILAGE, label.PATELLAR_LESION)
    solid = np.minimum(np.minimum(femur, tibia), patella)
    is_cartilage = np.isin(labels, (label.FEMORAL_CARTILAGE, label.TIBIAL_CARTILAGE, label.PATELLAR_CARTILAGE))
    is_bone = (labels > 0) & ~is_cartilage

    is_patella = labels == label.PATELLA
    unlabelled = enlarged(rods(_FIBULA, *([] if is_patella.any() else [_PATELLA]), jitter=1.0), grid.shape)
    unlabelled = np.maximum(unlabelled, 2.5 - solid)
    kneecap = _centre(is_patella, to_knee @ grid.affine) if is_patella.any() else np.array(_PATELLA[1][:3])
    tendons = np.minimum(rods(*_TENDONS.values(), jitter=1.0), _extensor_tendons(bent, kneecap))
    side, back, height = kneecap
    front = ((side, -12, -40, 20), (side, back + 12, height, 29), (0, -20, 130, 30))
    leg = enlarged(rods(_LEG, front, jitter=2.0), grid.shape) - rng.uniform(0, 5)
    leg = ndimage.gaussian_filter(np.minimum(leg, np.minimum(solid, unlabelled) - rng.uniform(7, 11)), 3.0)
    return Layout(
        up=up,
        lateral=lateral,
        leg=leg,
        muscle=_separate([rods(rod, jitter=2.0) for rod in _MUSCLES.values()]),
        ligament=rods(*_LIGAMENTS.values(), jitter=1.0),
        tendon=tendons,
        artery=rods(_ARTERY, jitter=1.5),
        meniscus=_menisci(femur + tibia, near(label.TIBIAL_CARTILAGE), lateral, rng),
        bone=distance_to(is_bone, grid) - distance_to(~is_bone, grid),
        unlabelled_bone=unlabelled,
        solid=solid,
        cartilage=distance_to(is_cartilage, grid),
        joint_space=ndimage.gaussian_filter(femur + np.minimum(tibia, patella), 0.7),
        lesion=_lesions(labels, is_cartilage, grid, rng),
    )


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


def _centre(mask: BoolArray, affine: FloatArray) -> FloatArray:
    return affine[:3, :3] @ np.argwhere(mask).mean(axis=0) + affine[:3, 3]


def _extensor_tendons(points: FloatArray, kneecap: FloatArray) -> FloatArray:
    """The flat band from the quadriceps over the patella to the tibial tuberosity."""
    side, back, up = kneecap
    course = [(-24, -38, 2.5), (back - 4, up - 20, 2.7), (back - 2, up + 18, 3.5), (-32, 130, 3.5)]
    flattened = points.copy()
    flattened[0] = side + (points[0] - side) / 4.5
    return _rod_distance(flattened, np.array([(side, *point) for point in course], np.float32))


def _separate(muscles: list[FloatArray]) -> FloatArray:
    """Join muscles, but leave a thin seam where two meet."""
    nearest, second = np.sort(muscles, axis=0)[:2]
    return np.maximum(nearest, 1.0 - 0.8 * (second - nearest))


def _menisci(space: FloatArray, to_cartilage: FloatArray, lateral: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Wedges that fill the joint space from where the cartilages part out to the rim of each plateau."""
    wedge = np.maximum(space - rng.uniform(6.5, 9), rng.uniform(0.8, 1.6) - space)
    return ndimage.gaussian_filter(np.max([wedge, to_cartilage - 7, 9 - np.abs(lateral)], axis=0), 0.6)


def _lesions(labels: ByteArray, is_cartilage: BoolArray, grid: Grid, rng: np.random.Generator) -> FloatArray:
    """The map's own marrow lesions, and up to three more below the cartilage."""
    distance = distance_to(labels >= label.FEMORAL_LESION, grid) - 1
    sites, points = np.argwhere(is_cartilage), grid.points()
    for site in rng.permutation(sites)[: rng.integers(1, 4)]:
        offsets = points - points[(slice(None), *site)][:, None, None, None]
        distance = np.minimum(distance, np.linalg.norm(offsets, axis=0) - rng.uniform(5, 16))
    return distance
