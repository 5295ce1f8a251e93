"""One knee made from an anatomy: its pose in the scanner, its soft tissues and, if it is worn, its defects."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from cytomorph.arrays import ByteArray, FloatArray
from cytomorph.knee.simulation.anatomy import Anatomy
from cytomorph.knee.simulation.fields import noise_tile
from cytomorph.knee.simulation.painting import N_NOISES, TILE_SIZE, Scene, Traits, label_points
from cytomorph.surfaces.volume import Volume

_MAX_TURN_DEGREES = 10.0
_MAX_SHIFT_MM = np.array([4.0, 6.0, 8.0])
# The cells of the broad, the medium and the fine noise. A blob is about three cells across.
_NOISE_CELLS_MM = (5.0, 1.3, 0.45)
_MOST_DEFECTS = 14
_DEFECT_RADII_MM = (2.0, 12.0)
# The way to the femur, in LPS, from each bone.
_TO_FEMUR = np.array([[0.0, 0, 0], [0, 0, 1], [0, 1, 0]])


@dataclass(frozen=True)
class Phantom:
    """`poses` carry each bone from the anatomy's millimetres to the scanner's."""

    scene: Scene
    poses: tuple[FloatArray, ...]

    @classmethod
    def draw(
        cls,
        anatomy: Anatomy,
        rng: np.random.Generator,
        *,
        mirror: bool = False,
        worn: bool = False,
        more_defects: int = 0,
    ) -> Self:
        """A `worn` knee has another size, thinner or thicker cartilage with defects, and narrower joints."""
        turn = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * _MAX_TURN_DEGREES, degrees=True).as_matrix()
        pose = np.eye(4)
        pose[:3, :3] = turn * [-1 if mirror else 1, 1, 1] * (rng.uniform(0.92, 1.08) if worn else 1)
        pose[:3, 3] = rng.uniform(-1, 1, 3) * _MAX_SHIFT_MM - pose[:3, :3] @ anatomy.centre
        traits = _draw_traits(rng, worn)
        poses = tuple(pose @ _closing(way, anatomy.centre, traits.thinning, rng) if worn else pose for way in _TO_FEMUR)
        grids = [own @ solid.affine for own, solid in zip(poses, anatomy.solids, strict=True)]
        mappings = [np.linalg.inv(grid) for grid in (*grids, pose @ anatomy.layout.affine)]
        mappings += [_noise_mapping(cell, rng) for cell in _NOISE_CELLS_MM]
        defects = _draw_defects(
            anatomy, poses, more_defects + (int(rng.integers(_MOST_DEFECTS + 1)) if worn else 0), rng
        )
        solids, noise = tuple(solid.values for solid in anatomy.solids), noise_tile(TILE_SIZE, N_NOISES, rng)
        return cls(Scene(solids, anatomy.layout.values, noise, np.array(mappings), defects, traits), poses)

    def labels_on(self, grid: Volume) -> Volume:
        """Give the true label map."""
        plane = grid.to_points(np.moveaxis(np.indices((1, *grid.values.shape[1:])), 0, -1)[0]).astype(np.float32)
        planes = [self.labels_at(plane + index * grid.affine[:3, 0]) for index in range(len(grid.values))]
        return Volume(np.array(planes), grid.affine)

    def labels_at(self, points: FloatArray) -> ByteArray:
        """Give the true label value at (..., 3) points."""
        return label_points(self.scene, np.ascontiguousarray(points, np.float32).reshape(-1, 3)).reshape(
            points.shape[:-1]
        )


def _draw_traits(rng: np.random.Generator, worn: bool) -> Traits:
    return Traits(
        thinning=rng.triangular(-0.3, 0, 0.45) if worn else 0.0,
        unevenness=rng.uniform(0, 0.18) if worn else 0.0,
        cortex=rng.uniform(0.3, 0.95),
        sclerosis=rng.uniform(-0.3, 0.6),
        deep_extent=rng.uniform(0.3, 0.8),
        deep_ramp=rng.uniform(0.4, 1.0),
        effusion=rng.uniform(-1.2, 0.7),
        film=rng.uniform(-1.8, 0.3),
        line=rng.uniform(-0.8, 1.2),
        lining=rng.uniform(-0.5, 1.8),
        capsule=rng.uniform(-0.3, 1.3),
        meniscus_height=rng.uniform(5.5, 9),
        meniscus_opening=rng.uniform(5, 14),
        muscle_reach=rng.uniform(-1, 3),
        oedema=rng.uniform(-2.5, -0.5),
        texture=rng.uniform(0.4, 1.4),
    )


def _closing(way: FloatArray, centre: FloatArray, thinning: float, rng: np.random.Generator) -> FloatArray:
    """Move a bone towards the femur by about as much as their cartilage has thinned, and more on one side."""
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(np.cross(way, [1, 0, 0]) * rng.normal(0, 1.0), degrees=True).as_matrix()
    motion[:3, 3] = centre - motion[:3, :3] @ centre + way * (4 * thinning + rng.uniform(-0.2, 0.7))
    return motion


def _noise_mapping(cell: float, rng: np.random.Generator) -> FloatArray:
    mapping = np.eye(4)
    mapping[:3, :3] = Rotation.from_quat(rng.normal(size=4)).as_matrix() / (cell * rng.uniform(0.7, 1.5, (3, 1)))
    return mapping


def _draw_defects(anatomy: Anatomy, poses: tuple[FloatArray, ...], count: int, rng: np.random.Generator) -> FloatArray:
    amounts = np.sqrt([len(sites) for sites in anatomy.sites])
    defects = np.empty((count if amounts.any() else 0, 8))
    for defect in defects:
        bone = rng.choice(len(amounts), p=amounts / amounts.sum())
        centre = poses[bone][:3] @ np.append(rng.choice(anatomy.sites[bone]), 1)
        radius, wall = np.exp(rng.uniform(*np.log(_DEFECT_RADII_MM))), np.exp(rng.uniform(np.log(0.5), np.log(5)))
        defect[:] = *centre, radius, wall, min(rng.uniform(0.3, 2.0), 1.05), bone, rng.random() < 0.55
    return defects
