"""Which of a knee's numbers the evidence supports. The others are left empty, with the reason."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.knee.choices import THICKEST_SLICE_MM
from cytomorph.knee.evidence import NO_SIGNAL, OUTSIDE, Gaps
from cytomorph.knee.labels import CARTILAGE_OF, FEMUR, NAMES, TIBIA
from cytomorph.knee.measuring.knee import MeasuredBone, MeasuredKnee, RegionMeasures
from cytomorph.knee.measuring.regions import FEMORAL_PLATES, SUB_REGIONS, TIBIAL_PLATES

PLATES_OF = {FEMUR: tuple(FEMORAL_PLATES), TIBIA: tuple(TIBIAL_PLATES)}
# The parts of a knee that are reported or left empty as one: each plate with its sub-regions, whose borders depend on
# all of it, and each cartilage's whole volume.
PARTS = (*SUB_REGIONS, *(NAMES[cartilage] for cartilage in CARTILAGE_OF.values()))

# A plate ends where a gap begins, so gaps count from this far beside it.
_REACH_MM = 3.0
# The share of a plate's area that may be without evidence. That much moves its mean thickness by about 0.04 mm.
_TOLERATED = 0.02
# Femoral cartilage is wider than it is deep. Once it is cut down to this share, the other plate's area is off too.
_NARROWEST = 0.87
# A bone was cut if its last plane holds this share of what lies this much further in.
_ABRUPT, _INWARD_MM = 0.7, 1.5
_CAUSES = {
    OUTSIDE: "the joint surface there is cut off, by the edge of the volume or by empty slices",
    NO_SIGNAL: "the scan shows no joint surface in part of it, as in blank slices or near metal",
}
_EMPTY = RegionMeasures(*[np.nan] * 6)


def find_doubts(knee: MeasuredKnee, gaps: Gaps) -> dict[str, str]:
    """Give the reason for each of the `PARTS` that is not supported."""
    if (distance := knee.labels.spacing.max()) > THICKEST_SLICE_MM:
        return dict.fromkeys(PARTS, f"the slices are {distance:.1f} mm apart, too coarse for measuring cartilage")
    doubts = {}
    gaps = Gaps.joined([gaps, *(_cuts(knee, bone) for bone in CARTILAGE_OF)])
    for value, bone in knee.bones.items():
        own, whole = gaps.only(gaps.bones == value), NAMES[CARTILAGE_OF[value]]
        if cause := _cause(own, float(bone.mesh.areas @ bone.coverage)):
            doubts[whole] = cause
        for plate in PLATES_OF[value]:
            if not len(bone.voxels) or not knee.regions[plate].bone_area:
                doubts[plate] = doubts[whole] = "the label map has no cartilage there"
                continue
            is_near = _is_near(own.points, bone.mesh.vertices[bone.regions[plate] > 0.5])
            if cause := _cause(own.only(is_near), knee.regions[plate].bone_area):
                doubts[plate] = doubts[whole] = cause
    doubts = (
        dict.fromkeys(_unplaced(knee), "so much of the femur is cut off that the regions cannot be placed") | doubts
    )
    return {part: doubts[part] for part in PARTS if part in doubts}


def without(knee: MeasuredKnee, parts: Collection[str], gaps: Gaps) -> MeasuredKnee:
    """Make these parts' numbers NaN, and the thickness in them and around the gaps that led to it."""
    regions = {name: _EMPTY for plate in SUB_REGIONS if plate in parts for name in (plate, *SUB_REGIONS[plate])}
    bones, volumes = dict(knee.bones), dict(knee.volumes)
    for value, bone in knee.bones.items():
        if NAMES[CARTILAGE_OF[value]] not in parts:
            continue
        is_doubtful = _is_near(bone.mesh.vertices, gaps.points[gaps.bones == value])
        for plate in regions.keys() & bone.regions.keys():
            is_doubtful |= bone.regions[plate] > 0.5
        if knee.labels.spacing.max() > THICKEST_SLICE_MM:
            is_doubtful |= bone.coverage > 0
        bones[value] = replace(bone, thickness=np.where(is_doubtful, np.nan, bone.thickness))
        volumes[CARTILAGE_OF[value]] = np.nan
    return replace(knee, bones=bones, regions=knee.regions | regions, volumes=volumes)


def _unplaced(knee: MeasuredKnee) -> tuple[str, ...]:
    """A deep cut shifts whole regions: the axes run through both condyles, and the plates end by their backs."""
    labels, femur = knee.labels, knee.bones[FEMUR]
    cuts = _cuts(knee, FEMUR)
    if not _cause(cuts, float(femur.mesh.areas @ femur.coverage) / 2):
        return ()
    axis = int(
        (np.ptp(np.quantile(labels.to_indices(cuts.points), [0.25, 0.75], axis=0), axis=0) * labels.spacing).argmin()
    )
    extents, across = np.ptp(femur.voxels, axis=0) * labels.spacing, labels.affine[:3, axis]
    # The frame itself may be wrong by now, so the header has a say too.
    sideways, back, _ = np.abs(femur.frame.turn(across))
    if max(sideways, abs(across[0])) > 0.7 * labels.spacing[axis]:
        return PARTS if extents[axis] < _NARROWEST * np.delete(extents, axis).max() else ()
    is_behind = back > 0.7 * labels.spacing[axis] and femur.frame.place(cuts.points)[:, 1].mean() > 0
    return PLATES_OF[FEMUR] if is_behind else ()


def _cause(gaps: Gaps, area: float) -> str | None:
    if gaps.areas.sum() <= _TOLERATED * area:
        return None
    return _CAUSES[int(np.bincount(gaps.causes, gaps.areas).argmax())]


def _is_near(points: FloatArray, others: FloatArray) -> BoolArray:
    return np.isfinite(KDTree(others).query(points, distance_upper_bound=_REACH_MM)[0])


def _cuts(knee: MeasuredKnee, value: int) -> Gaps:
    """Find where cartilage and the bone below it both end against the map's edge, or against an empty plane.

    A bone that ends by itself tapers, and a map that was cropped tightly only touches its cartilage.
    """
    labels, bone, parts = knee.labels, knee.bones[value], []
    for axis, others in enumerate(((1, 2), (0, 2), (0, 1))):
        is_empty = np.pad(~np.any(labels.values, axis=others), 1, constant_values=True)
        for plane in np.flatnonzero(~is_empty[1:-1] & (is_empty[:-2] | is_empty[2:])):
            cut_bone = np.insert(np.argwhere(labels.values.take(plane, axis) == value), axis, plane, axis=1)
            inward = max(round(_INWARD_MM / labels.spacing[axis]), 1) * (1 if is_empty[plane] else -1)
            if len(cut_bone) < _ABRUPT * np.sum(labels.values.take(plane + inward, axis, mode="clip") == value):
                continue
            on_plane = np.flatnonzero(bone.voxels[:, axis] == plane)
            on_plane = on_plane[_is_near(labels.to_points(bone.voxels[on_plane]), labels.to_points(cut_bone))]
            parts.append(_patches(bone, value, on_plane, float(np.delete(labels.spacing, axis).prod())))
    return Gaps.joined(parts)


def _patches(bone: MeasuredBone, value: int, voxels: IntArray, face_area: float) -> Gaps:
    """How much lies beyond a cut is not known. It is taken to be a strip as wide as the cartilage is thick."""
    points, ones = bone.mesh.vertices[bone.feet[voxels]], np.ones(len(voxels), int)
    return Gaps(points, face_area * ones, value * ones, OUTSIDE * ones)
