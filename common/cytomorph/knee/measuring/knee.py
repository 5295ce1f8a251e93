"""All the measurements of one knee, at one visit or at several."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import BoolArray, FloatArray, IntArray, mostly_zeros
from cytomorph.knee.choices import Side
from cytomorph.knee.labels import (
    CARTILAGE_OF,
    FEMUR,
    LONG_BONES,
    PATELLA,
    TIBIA,
    AnatomyError,
    bounding_box,
    doubts_about_size,
)
from cytomorph.knee.measuring.frames import Frame, find_frames, patellar_frame
from cytomorph.knee.measuring.regions import (
    PATELLAR_PLATE,
    REGIONS,
    CoveredBone,
    femoral_regions,
    patellar_regions,
    tibial_regions,
)
from cytomorph.knee.measuring.thickness import bone_surface, thickness_and_coverage
from cytomorph.knee.registration import register_visits
from cytomorph.parallel import map_in_threads
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.registration import MeanSurface
from cytomorph.surfaces.volume import Volume

# Bones this close have lost the cartilage between them.
_BEARING_GAP_MM = 3.0
_CONDYLE_TOP_MM = 20.0
# In rings of vertices. A strip that only some visits cover is their disagreement about the rim, unless it is wider.
_SLIVER_RINGS = 1
# Where the bone itself differs this much, it was not there to be bare.
_NEW_BONE_MM = 0.7


@dataclass(frozen=True)
class RegionMeasures:
    """The cartilage's measurements in one region, in millimetres, squared or cubed. A mean over no area is NaN."""

    volume: float
    bone_area: float
    covered_area: float
    denuded_percent: float
    thickness: float  # Denuded bone counts as 0 mm.
    covered_thickness: float


NO_MEASURES = RegionMeasures(*[np.nan] * 6)


@dataclass(frozen=True)
class MeasuredBone:
    """A bone's surface, with the cartilage on it.

    Attributes
    ----------
    thickness, coverage
        Of the cartilage around each vertex of `mesh`, 0 where there is none, and the share of its area that is covered.
    regions
        Each vertex's share, from 0 to 1, in each plate and sub-region.
    voxels, feet
        The (n, 3) indices of the cartilage's voxels, and the covered vertex that lies nearest to each.
    is_unseen
        The vertices at which the scan does not show the cartilage, if that is known.
    """

    mesh: Mesh
    frame: Frame
    thickness: FloatArray
    coverage: FloatArray
    regions: dict[str, FloatArray]
    voxels: IntArray
    feet: IntArray
    is_unseen: BoolArray


@dataclass(frozen=True)
class MeasuredKnee:
    """The measurements of one knee at one visit.

    `bones` and the cartilages' `volumes` are by label value, and `regions` by the names in `REGIONS`.

    Without a patella, `bones` lacks it and its numbers are NaN.
    """

    labels: Volume
    side: Side
    central_share: float
    bones: dict[int, MeasuredBone]
    regions: dict[str, RegionMeasures]
    volumes: dict[int, float]
    warnings: list[str]

    def thickness_volume(self) -> Volume:
        """Give each cartilage voxel the thickness of the cartilage there, on the grid of the label map."""
        values = mostly_zeros(self.labels.values.shape, np.float32)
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
    return measure_visits([labels], [lies_as], [""], central_share=central_share)[0]


def measure_visits(
    maps: Sequence[Volume], sides: Sequence[Side], names: Sequence[str], *, central_share: float = 0.6, n_jobs: int = 1
) -> list[MeasuredKnee]:
    """Measure one knee's visits on the same vertices and in the same regions, as `measure_knee` does one.

    A region holds the bone that bears cartilage at any visit. `sides` are how each lies, and `names` are for errors.

    Raises
    ------
    AnatomyError, DifferentKneesError
    """
    means = register_visits([_bone_surfaces(labels, n_jobs) for labels in maps], sides, names)
    meshes = {bone: mean.mesh for bone, mean in means.items()}
    frames = find_frames(meshes[FEMUR], meshes[TIBIA], next((side for side in sides if side != "unknown"), "unknown"))
    axes = {FEMUR: frames.femur, TIBIA: frames.tibia}
    axes |= {PATELLA: patellar_frame(meshes[PATELLA], frames.femur)} if PATELLA in meshes else {}
    femur = frames.femur.place(meshes[FEMUR].vertices)
    warnings = [doubts_about_size(femur[femur[:, 2] < _CONDYLE_TOP_MM], labels.spacing) for labels in maps]

    def measure_bones(visit: int) -> dict[int, tuple[MeasuredBone, BoolArray]]:
        posed = {bone: mean.mesh.transformed(mean.poses[visit]) for bone, mean in means.items()}
        own_axes = {bone: frame.transformed(means[bone].poses[visit]) for bone, frame in axes.items()}

        def measure(bone: int) -> tuple[MeasuredBone, BoolArray]:
            frame = own_axes[bone]
            return _measure_bone(maps[visit], bone, posed[bone], frame), _is_bearing(bone, posed, frame)

        return dict(zip(own_axes, map_in_threads(measure, own_axes, n_jobs), strict=True))

    visits = [measure_bones(visit) for visit in range(len(maps))]
    divide: dict[int, Callable[[CoveredBone, Frame], dict[str, FloatArray]]] = {
        FEMUR: partial(femoral_regions, central_share=central_share),
        TIBIA: tibial_regions,
        PATELLA: patellar_regions,
    }

    def add_regions(bone: int) -> None:
        measured, bearing = zip(*(visit[bone] for visit in visits), strict=True)
        coverage = _ever_covered(means[bone], np.array([one.coverage for one in measured]))
        regions = divide[bone](CoveredBone(meshes[bone], coverage, np.any(bearing, axis=0)), axes[bone])
        for one in measured:
            one.regions.update(regions)

    list(map_in_threads(add_regions, axes, n_jobs))
    return [
        _measured_knee(labels, frames.side, central_share, {bone: one for bone, (one, _) in visit.items()}, doubts)
        for labels, visit, doubts in zip(maps, visits, warnings, strict=True)
    ]


def _bone_surfaces(labels: Volume, n_jobs: int) -> dict[int, Mesh]:
    surfaces = map_in_threads(partial(bone_surface, labels), (*LONG_BONES, PATELLA), n_jobs)
    meshes = {bone: next(surfaces) for bone in LONG_BONES}
    # A speck with the patella's value is no patella.
    with suppress(AnatomyError):
        meshes[PATELLA] = next(surfaces)
    return meshes


def _measure_bone(labels: Volume, bone: int, mesh: Mesh, frame: Frame) -> MeasuredBone:
    """Measure all but the regions."""
    cartilage = Volume(labels.values == CARTILAGE_OF[bone], labels.affine)
    thickness, coverage = thickness_and_coverage(mesh, cartilage)
    voxels, feet = _feet(cartilage, mesh, coverage >= 0.5)
    return MeasuredBone(mesh, frame, thickness, coverage, {}, voxels, feet, np.zeros(len(thickness), bool))


def _ever_covered(bone: MeanSurface, coverages: FloatArray) -> FloatArray:
    """Join the visits' (n_visits, n_vertices) coverages, but for slivers along the rim and for osteophytes."""
    mesh, most, least = bone.mesh, coverages.max(axis=0), coverages.min(axis=0)
    is_receded = (most - least > 0.5) & (bone.spread < _NEW_BONE_MM)
    is_wide = mesh.smooth_values(~is_receded * 1.0, _SLIVER_RINGS) == 0
    return np.where(mesh.smooth_values(is_wide * 1.0, _SLIVER_RINGS + 1) > 0, most, least)


def _measured_knee(
    labels: Volume, side: Side, central_share: float, bones: dict[int, MeasuredBone], warnings: list[str]
) -> MeasuredKnee:
    voxel_volume = float(abs(np.linalg.det(labels.affine[:3, :3])))
    volumes = dict.fromkeys(CARTILAGE_OF.values(), np.nan)
    regions = dict.fromkeys(REGIONS, RegionMeasures(0.0, 0.0, 0.0, np.nan, np.nan, np.nan))
    regions[PATELLAR_PLATE] = NO_MEASURES
    for value, bone in bones.items():
        volumes[CARTILAGE_OF[value]] = voxel_volume * float(np.count_nonzero(labels.values == CARTILAGE_OF[value]))
        regions |= {name: _measure_region(bone, shares, voxel_volume) for name, shares in bone.regions.items()}
    return MeasuredKnee(labels, side, central_share, bones, regions, volumes, warnings)


def _is_bearing(bone: int, meshes: Mapping[int, Mesh], frame: Frame) -> BoolArray:
    """Mark the vertices that nearly touch the bone opposite, as they do where the cartilage is lost."""
    points = meshes[bone].vertices
    is_bearing = np.zeros(len(points), bool)
    for other in meshes.keys() - {FEMUR} if bone == FEMUR else {FEMUR}:
        tree = KDTree(meshes[other].vertices, balanced_tree=False)
        is_close = np.isfinite(tree.query(points, distance_upper_bound=_BEARING_GAP_MM)[0])
        # The tibial spines come close to the notch in a healthy knee too.
        is_bearing |= is_close & ((PATELLA in (bone, other)) | (np.abs(frame.place(points)[:, 0]) > 12))
    return is_bearing


def _feet(cartilage: Volume, mesh: Mesh, is_covered: BoolArray) -> tuple[IntArray, IntArray]:
    """Give the indices of the cartilage's voxels, and the covered vertex that is nearest to each."""
    covered = np.flatnonzero(is_covered)
    if not len(covered):
        return np.empty((0, 3), int), covered
    box = bounding_box(cartilage.values)
    voxels = np.argwhere(cartilage.values[box]) + [part.start for part in box]
    return voxels, covered[KDTree(mesh.vertices[covered]).query(cartilage.to_points(voxels))[1]]


def _measure_region(bone: MeasuredBone, shares: FloatArray, voxel_volume: float) -> RegionMeasures:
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
