"""All the measurements of one knee."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.knee.choices import Side
from cytomorph.knee.labels import CARTILAGE_OF, FEMUR, TIBIA, bounding_box
from cytomorph.knee.measuring.frames import Frame, find_frames
from cytomorph.knee.measuring.regions import REGIONS, Surface, femoral_regions, tibial_regions
from cytomorph.knee.measuring.thickness import bone_surface, coat_of
from cytomorph.knee.sizes import doubts_about_size
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume

# Bones this close have lost the cartilage between them.
_BEARING_GAP_MM = 3.0
_CONDYLE_TOP_MM = 20.0


@dataclass(frozen=True)
class RegionMeasures:
    """Millimetres, squared or cubed. A mean over no area is NaN."""

    volume: float
    bone_area: float
    covered_area: float
    denuded_percent: float
    thickness: float  # Denuded bone counts as 0 mm.
    covered_thickness: float


@dataclass(frozen=True)
class MeasuredBone:
    """
    Attributes
    ----------
    thickness, coverage
        Of the cartilage around each vertex of `mesh`, 0 where there is none, and the share of its area that is covered.
    regions
        Each vertex's share, from 0 to 1, in each plate and sub-region.
    voxels, feet
        The (n, 3) indices of the cartilage's voxels, and the covered vertex that lies nearest to each.
    """

    mesh: Mesh
    frame: Frame
    thickness: FloatArray
    coverage: FloatArray
    regions: dict[str, FloatArray]
    voxels: IntArray
    feet: IntArray


@dataclass(frozen=True)
class MeasuredKnee:
    """`bones` and the cartilages' `volumes` are by label value, and `regions` by the names in `REGIONS`."""

    labels: Volume
    side: Side
    central_share: float
    bones: dict[int, MeasuredBone]
    regions: dict[str, RegionMeasures]
    volumes: dict[int, float]
    warnings: list[str]

    def thickness_volume(self) -> Volume:
        """Give each cartilage voxel the thickness of the cartilage there, on the grid of the label map."""
        values = np.zeros(self.labels.values.shape, np.float32)
        for bone in self.bones.values():
            values[tuple(bone.voxels.T)] = bone.thickness[bone.feet]
        return Volume(values, self.labels.affine)


def measure_knee(labels: Volume, *, central_share: float = 0.6, lies_as: Side = "unknown") -> MeasuredKnee:
    """Measure a label map that `labels.clean` has prepared, or that the segmenter made.

    Parameters
    ----------
    central_share
        How far the central femoral plates reach from the notch towards the back of the condyles.
    lies_as
        The knee's side in the map's coordinates, which decides medial and lateral. By default the femur's shape does.

    Raises
    ------
    AnatomyError
        If a bone is missing, or the bones do not form a knee of a possible size.
    """
    voxel_volume = float(abs(np.linalg.det(labels.affine[:3, :3])))
    meshes = {bone: bone_surface(labels, bone) for bone in CARTILAGE_OF}
    frames = find_frames(meshes[FEMUR], meshes[TIBIA], lies_as)
    femur = frames.femur.place(meshes[FEMUR].vertices)
    warnings = doubts_about_size(femur[femur[:, 2] < _CONDYLE_TOP_MM], labels.spacing)

    bones, volumes = {}, {}
    regions: dict[str, RegionMeasures] = {}
    for bone, other, frame in ((FEMUR, TIBIA, frames.femur), (TIBIA, FEMUR, frames.tibia)):
        mesh, cartilage = meshes[bone], Volume(labels.values == CARTILAGE_OF[bone], labels.affine)
        volumes[CARTILAGE_OF[bone]] = voxel_volume * float(np.count_nonzero(cartilage.values))
        thickness, coverage = coat_of(mesh, cartilage)
        surface = Surface(mesh, coverage, _is_bearing(mesh, meshes[other], frame))
        found = femoral_regions(surface, frame, central_share) if bone == FEMUR else tibial_regions(surface, frame)
        bones[bone] = MeasuredBone(mesh, frame, thickness, coverage, found, *_feet(cartilage, surface))
        regions |= {name: _summarise(bones[bone], shares, voxel_volume) for name, shares in found.items()}
    absent = RegionMeasures(0.0, 0.0, 0.0, np.nan, np.nan, np.nan)
    regions = {name: regions.get(name, absent) for name in REGIONS}
    return MeasuredKnee(labels, frames.side, central_share, bones, regions, volumes, warnings)


def _is_bearing(mesh: Mesh, other: Mesh, frame: Frame) -> BoolArray:
    gaps = KDTree(other.vertices, balanced_tree=False).query(mesh.vertices, distance_upper_bound=_BEARING_GAP_MM)[0]
    # The tibial spines come close to the notch in a healthy knee too.
    return np.isfinite(gaps) & (np.abs(frame.place(mesh.vertices)[:, 0]) > 12)


def _feet(cartilage: Volume, surface: Surface) -> tuple[IntArray, IntArray]:
    covered = np.flatnonzero(surface.is_covered)
    if not len(covered):
        return np.empty((0, 3), int), covered
    box = bounding_box(cartilage.values)
    voxels = np.argwhere(cartilage.values[box]) + [part.start for part in box]
    return voxels, covered[KDTree(surface.mesh.vertices[covered]).query(cartilage.to_points(voxels))[1]]


def _summarise(bone: MeasuredBone, shares: FloatArray, voxel_volume: float) -> RegionMeasures:
    covered_shares = np.minimum(shares, bone.coverage)
    total, covered, amount = (
        float(bone.mesh.areas @ weights) for weights in (shares, covered_shares, covered_shares * bone.thickness)
    )
    return RegionMeasures(
        volume=voxel_volume * float(np.sum(covered_shares[bone.feet] / bone.coverage[bone.feet])),
        bone_area=total,
        covered_area=covered,
        denuded_percent=100 * max(total - covered, 0) / total if total else np.nan,
        thickness=amount / total if total else np.nan,
        covered_thickness=amount / covered if covered else np.nan,
    )
