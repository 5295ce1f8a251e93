"""Which of a knee's numbers the evidence supports. The others are left empty, with the reason."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.knee.choices import THICKEST_SLICE_MM
from cytomorph.knee.evidence import NO_SIGNAL, OUTSIDE, UNCLEAR, Gaps
from cytomorph.knee.labels import CARTILAGE_OF, FEMUR, NAMES, PATELLA, TIBIA
from cytomorph.knee.measuring.knee import NO_MEASURES, MeasuredBone, MeasuredKnee
from cytomorph.knee.measuring.regions import (
    FEMORAL_PLATES,
    PATELLAR_PLATE,
    POSTERIOR_PLATES,
    SUB_REGIONS,
    TIBIAL_PLATES,
    TROCHLEA,
)

PLATES_OF = {
    FEMUR: (*FEMORAL_PLATES, TROCHLEA, *POSTERIOR_PLATES),
    TIBIA: tuple(TIBIAL_PLATES),
    PATELLA: (PATELLAR_PLATE,),
}
# The parts of a knee that are reported or left empty as one: each plate with its sub-regions, whose borders depend on
# all of it, and each cartilage's whole volume.
PARTS = (*SUB_REGIONS, *(NAMES[cartilage] for cartilage in CARTILAGE_OF.values()))
PATELLAR_PARTS = (PATELLAR_PLATE, NAMES[CARTILAGE_OF[PATELLA]])

# A plate ends where a gap begins, so gaps count from this far beside it.
_REACH_MM, _ON_PLATE_MM = 3.0, 1.0
# The share of a plate's area that may be without evidence. That much moves its mean thickness by about 0.04 mm.
_TOLERATED = 0.02
# Errors on unclear columns mostly cancel, and every plate has some along its rim.
_TOLERATED_UNCLEAR = 0.5
# Femoral cartilage is wider than it is deep. Once it is cut down to this share, the other plate's area is off too.
_NARROWEST = 0.87
# A bone was cut if its last plane holds this share of what lies this much further in.
_ABRUPT, _INWARD_MM = 0.7, 1.5
_CAUSES = {
    OUTSIDE: "the joint surface there is cut off, by the edge of the volume or by empty slices",
    NO_SIGNAL: "the scan shows no joint surface in part of it, as in blank slices or near metal",
    UNCLEAR: "over much of it the scan does not show clearly where the cartilage begins and ends",
}


def find_doubts(knee: MeasuredKnee, gaps: Gaps) -> dict[str, str]:
    """Give the reason for each of the `PARTS` that is not supported."""
    if (distance := knee.labels.spacing.max()) > THICKEST_SLICE_MM:
        reason = f"the slices are {distance:.1f} mm apart, too coarse for measuring cartilage"
        return dict.fromkeys(_parts_of(knee), reason)
    doubts = {}
    gaps = Gaps.joined([gaps, *(_cuts(knee, bone) for bone in knee.bones)])
    for value, bone in knee.bones.items():
        own, whole = gaps.only(gaps.bones == value), NAMES[CARTILAGE_OF[value]]
        if cause := _cause(own, float(bone.mesh.areas @ bone.coverage)):
            doubts[whole] = cause
        for plate in PLATES_OF[value]:
            if not len(bone.voxels) or not knee.regions[plate].bone_area:
                doubts[plate] = doubts[whole] = "the label map has no cartilage there"
                continue
            reach = np.where(own.causes == UNCLEAR, _ON_PLATE_MM, _REACH_MM)
            is_near = (
                KDTree(bone.mesh.vertices[bone.regions[plate] > 0.5]).query(own.points, distance_upper_bound=_REACH_MM)[
                    0
                ]
                < reach
            )
            if cause := _cause(own.only(is_near), knee.regions[plate].bone_area):
                doubts[plate] = doubts[whole] = cause
    doubts = (
        dict.fromkeys(_unplaced(knee), "so much of the femur is cut off that the regions cannot be placed") | doubts
    )
    return {part: doubts[part] for part in _parts_of(knee) if part in doubts}


def with_unseen_marked(knee: MeasuredKnee, gaps: Gaps) -> MeasuredKnee:
    """Mark on each bone where the scan does not show the cartilage."""
    bones = {
        value: replace(bone, is_unseen=_is_near(bone.mesh.vertices, gaps.points[gaps.bones == value], _ON_PLATE_MM))
        for value, bone in knee.bones.items()
    }
    return replace(knee, bones=bones)


def with_parts_emptied(knee: MeasuredKnee, parts: Collection[str], gaps: Gaps) -> MeasuredKnee:
    """Make these parts' numbers NaN, and the thickness in them and around the gaps that led to it."""
    regions = {name: NO_MEASURES for plate in SUB_REGIONS if plate in parts for name in (plate, *SUB_REGIONS[plate])}
    bones, volumes = dict(knee.bones), dict(knee.volumes)
    for value, bone in knee.bones.items():
        if NAMES[CARTILAGE_OF[value]] not in parts:
            continue
        is_doubtful = _is_near(bone.mesh.vertices, gaps.points[(gaps.bones == value) & (gaps.causes != UNCLEAR)])
        for plate in regions.keys() & bone.regions.keys():
            is_doubtful |= bone.regions[plate] > 0.5
        if knee.labels.spacing.max() > THICKEST_SLICE_MM:
            is_doubtful |= bone.coverage > 0
        bones[value] = replace(bone, thickness=np.where(is_doubtful, np.nan, bone.thickness))
        volumes[CARTILAGE_OF[value]] = np.nan
    return replace(knee, bones=bones, regions=knee.regions | regions, volumes=volumes)


def _parts_of(knee: MeasuredKnee) -> list[str]:
    return [part for part in PARTS if PATELLA in knee.bones or part not in PATELLAR_PARTS]


def _unplaced(knee: MeasuredKnee) -> tuple[str, ...]:
    """Name the parts that a cut has displaced.

    A deep cut shifts whole regions: the axes run through both condyles, and the plates end by their backs.
    """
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
    return (*FEMORAL_PLATES, *POSTERIOR_PLATES) if is_behind else ()


def _cause(gaps: Gaps, area: float) -> str | None:
    areas = np.bincount(gaps.causes, gaps.areas, len(_CAUSES))
    if areas[:UNCLEAR].sum() > _TOLERATED * area:
        return _CAUSES[int(areas[:UNCLEAR].argmax())]
    return _CAUSES[UNCLEAR] if areas[UNCLEAR] > _TOLERATED_UNCLEAR * area else None


def _is_near(points: FloatArray, others: FloatArray, reach: float = _REACH_MM) -> BoolArray:
    return np.isfinite(KDTree(others).query(points, distance_upper_bound=reach)[0])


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
