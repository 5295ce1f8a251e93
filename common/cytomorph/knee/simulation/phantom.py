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
_USUAL_DEFECTS, _NARROWED_SHARE = 7, 0.35
_DEFECT_RADII_MM = (2.0, 12.0)
# The way to the femur, in LPS, from each bone.
_TO_FEMUR = np.array([[0.0, 0, 0], [0, 0, 1], [0, 1, 0]])


@dataclass(frozen=True)
class Phantom:
    """`poses` carry each bone from the anatomy's millimetres to the scanner's."""

    scene: Scene
    poses: tuple[FloatArray, ...]

    @classmethod
    def draw(cls, anatomy: Anatomy, rng: np.random.Generator, *, mirror: bool = False, worn: bool = False) -> Self:
        """Draw a knee at random from an anatomy.

        Draw a knee. A `worn` one has another size, thinner or thicker cartilage, defects and narrower joints.
        """
        turn = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * _MAX_TURN_DEGREES, degrees=True).as_matrix()
        pose = np.eye(4)
        pose[:3, :3] = turn * [-1 if mirror else 1, 1, 1] * (rng.uniform(0.92, 1.08) if worn else 1)
        pose[:3, 3] = rng.uniform(-1, 1, 3) * _MAX_SHIFT_MM - pose[:3, :3] @ anatomy.centre
        traits = _draw_traits(rng, worn)
        motions = [_closing(way, anatomy.centre, traits.thinning, rng) if worn else np.eye(4) for way in _TO_FEMUR]
        defects = _draw_defects(anatomy, int(rng.exponential(_USUAL_DEFECTS)) if worn else 0, rng)
        if worn and rng.random() < _NARROWED_SHARE and len(anatomy.sites[1]):
            tilt, erosions = _narrowed_compartment(anatomy, rng)
            motions[1], defects = tilt @ motions[1], np.vstack([defects, erosions])
        poses = tuple(pose @ motion for motion in motions)
        for defect in defects:
            defect[:3] = poses[int(defect[6])][:3] @ np.append(defect[:3], 1)
        grids = [own @ solid.affine for own, solid in zip(poses, anatomy.solids, strict=True)]
        mappings = [np.linalg.inv(grid) for grid in (*grids, pose @ anatomy.layout.affine)]
        mappings += [_noise_mapping(cell, rng) for cell in _NOISE_CELLS_MM]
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
        thinning=rng.triangular(-0.3, 0, 0.35) if worn else 0.0,
        unevenness=rng.uniform(0, 0.18) if worn else 0.0,
        cortex=rng.uniform(0.3, 0.95),
        sclerosis=rng.uniform(-0.3, 0.6),
        deep_extent=rng.uniform(0.3, 0.8),
        deep_ramp=rng.uniform(0.4, 1.0),
        radial_zone=max(rng.uniform(-0.6, 1.4), 0.0),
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


def _draw_defects(anatomy: Anatomy, count: int, rng: np.random.Generator) -> FloatArray:
    amounts = np.sqrt([len(sites) for sites in anatomy.sites])
    defects = np.empty((count if amounts.any() else 0, 8))
    for defect in defects:
        bone, is_wet = rng.choice(len(amounts), p=amounts / amounts.sum()), rng.random() < 0.6
        # Only its sharp wall tells a defect that is filled with tissue from cartilage that is dark.
        radius, wall = np.exp(rng.uniform(*np.log([_DEFECT_RADII_MM, (0.5, 5.0 if is_wet else 1.5)]).T))
        lost = min(rng.uniform(0.3 if is_wet else 0.6, 2.0), 1.05)
        site = anatomy.sites[bone][rng.choice(len(anatomy.sites[bone]))]
        defect[:] = *site, radius, wall, lost, bone, is_wet
    return defects


def _narrowed_compartment(anatomy: Anatomy, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """Erode both plates on one side, as osteoarthritis does. Give the tibia's tilt into the gap, and the defects."""
    sites = anatomy.sites[1][np.argsort(anatomy.sites[1][:, 0])]
    eroded, sound = rng.permutation([half.mean(axis=0) for half in np.array_split(sites, 2)])
    losses, arm = rng.uniform(0.15, 1.25) * rng.uniform(0.7, 1.3, 2), eroded - sound
    rise = 1.9 * losses.clip(0, 1).sum() * rng.uniform(0.6, 1.0)
    tilt = np.eye(4)
    tilt[:3, :3] = Rotation.from_rotvec(np.cross(arm, _TO_FEMUR[1]) * rise / (arm @ arm)).as_matrix()
    tilt[:3, 3] = sound - tilt[:3, :3] @ sound
    centre = eroded + 0.1 * arm + rng.normal(0, [2, 3, 0])
    sizes, is_wet = rng.uniform([10, 8], [18, 18], (2, 2)), rng.random() < 0.5
    return tilt, np.array([[*centre, *sizes[bone], losses[bone], bone, is_wet] for bone in range(2)])
