"""Where a scan does not show the joint's surface, so that only the model's expectations place it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.labels import FEMUR, PATELLA, TIBIA
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.profiles import Profiles
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume

OUTSIDE, NO_SIGNAL, UNCLEAR = range(3)
# A column whose thickness is expected to be off by more millimetres than this counts as not seen.
# Patellar cartilage is a third thicker than the others.
UNCLEAR_MM = {FEMUR: 0.45, TIBIA: 0.45, PATELLA: 0.6}

# Along a column, in millimetres from the bone: where an edge is looked for, and where cartilage and marrow lie.
_EDGE_SPAN, _CARTILAGE_SPAN, _MARROW_SPAN, _STEP = (-2.5, 4.6), (0.0, 2.5), (-5.0, -1.5), 0.3
# As shares of the contrast along the joint's columns in general.
_FAINTEST_EDGE, _FAINTEST_SIGNAL = 0.2, 0.05
# As a share of the marrow in general, which may itself be nearly black.
_DARKEST_MARROW = 0.3
# Whole scans have a few dull columns too.
_NOTABLE_AREA_MM2 = 40.0
_HIDDEN_MM, _JOINT_SPACE_MM = 3.0, 10.0
# A person who corrects a surface has seen it this far around.
_VOUCHED_MM = 4.0


@dataclass(frozen=True)
class Gaps:
    """Small patches of bone surface without evidence.

    Attributes
    ----------
    points : (n, 3) array
    areas
        In square millimetres.
    bones, causes
        Each patch's label value, and OUTSIDE, NO_SIGNAL or UNCLEAR.
    """

    points: FloatArray
    areas: FloatArray
    bones: IntArray
    causes: IntArray

    @classmethod
    def joined(cls, parts: Sequence[Self] = ()) -> Self:
        """Put several sets of gaps together, or make an empty one."""
        empty = cls(np.empty((0, 3)), np.empty(0), np.empty(0, int), np.empty(0, int))
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in (empty, *parts)), strict=True)))

    def only(self, chosen: BoolArray) -> Self:
        """Keep the chosen gaps."""
        return type(self)(*(values[chosen] for values in vars(self).values()))


def find_gaps(scan: PreparedScan, bones: Mapping[int, Mesh], joints: Mapping[int, BoolArray]) -> Gaps:
    """Look along the normal at each bone's vertices in `joints`, where knees have cartilage.

    Bare bone still has an edge against fluid, meniscus or the cartilage opposite. Blank slices and a void have none.
    """
    profiles = {
        bone: Profiles.straight(scan, mesh.vertices, mesh.normals, np.arange(len(mesh.vertices)), 6.0, _STEP).only(
            joints[bone]
        )
        for bone, mesh in bones.items()
    }
    contrasts = {bone: np.ptp(_shades(columns, _EDGE_SPAN), axis=1) for bone, columns in profiles.items()}
    marrows = {bone: _shades(columns, _MARROW_SPAN).max(axis=1) for bone, columns in profiles.items()}
    # Much of the joint may be without signal.
    median, high = np.quantile(np.concatenate([[0], *contrasts.values()]), [0.5, 0.9])
    usual = max(median, high / 2)
    darkest = min(_FAINTEST_SIGNAL * usual, _DARKEST_MARROW * np.median(np.concatenate([[0], *marrows.values()])))
    blank_planes = _blank_planes(scan.volume.values)
    parts = []
    for bone, columns in profiles.items():
        points = bones[bone].vertices[joints[bone]]
        is_outside = ~columns.is_seen[:, _within(columns, _CARTILAGE_SPAN)].all(axis=1)
        is_dull = contrasts[bone] < _FAINTEST_EDGE * usual
        is_dull |= _shades(columns, _CARTILAGE_SPAN).max(axis=1) < _FAINTEST_SIGNAL * usual
        # The rim of a void passes for the bone's surface.
        is_dull |= marrows[bone] < darkest
        for is_blank, planes in zip(blank_planes, np.rint(scan.volume.to_indices(points)).astype(int).T, strict=True):
            is_dull |= is_blank.take(planes, mode="clip")
        causes = np.where(is_outside, OUTSIDE, NO_SIGNAL)
        patches = Gaps(points, bones[bone].areas[joints[bone]], np.full(len(points), bone), causes)
        parts.append(patches.only(is_outside | is_dull))
    return _across_the_joint(Gaps.joined(parts), bones, joints)


def _blank_planes(values: FloatArray) -> list[BoolArray]:
    """Mark the planes along each axis that have one value throughout."""
    lowest, highest = values.min(axis=0), values.max(axis=0)
    return [np.ptp(values, axis=(1, 2)) == 0, *(lowest.min(other) == highest.max(other) for other in (1, 0))]


def _across_the_joint(gaps: Gaps, bones: Mapping[int, Mesh], joints: Mapping[int, BoolArray]) -> Gaps:
    """Add what faces a void. The void hides that cartilage's surface, even where the bone below it still shows."""
    parts = [gaps]
    for bone, mesh in bones.items():
        voids = gaps.only((gaps.causes == NO_SIGNAL) & (gaps.bones != bone))
        if voids.areas.sum() > _NOTABLE_AREA_MM2:
            count, known = len(mesh.vertices), KDTree(gaps.points[gaps.bones == bone])
            is_facing = KDTree(voids.points).query(mesh.vertices)[0] < _JOINT_SPACE_MM
            is_new = joints[bone] & is_facing & (known.query(mesh.vertices)[0] > 0)
            parts.append(Gaps(mesh.vertices, mesh.areas, np.full(count, bone), np.full(count, NO_SIGNAL)).only(is_new))
    return Gaps.joined(parts)


def on_joint(shape: BoneShape, uncertainty: FloatArray) -> FloatArray:
    """Spread the uncertainty of a zone's columns over the mesh. Past the joint's usual rim it counts as 0."""
    values = np.zeros(len(shape.zone), np.float32)
    values[shape.zone] = uncertainty
    return values * shape.joint


def unclear_gaps(bone: int, mesh: Mesh, uncertainty: FloatArray, corrected: BoolArray) -> Gaps:
    """Give the columns on which the scan leaves the cartilage open, unless a person has corrected it near them."""
    count = len(uncertainty)
    gaps = Gaps(mesh.vertices, mesh.areas, np.full(count, bone), np.full(count, UNCLEAR)).only(
        uncertainty > UNCLEAR_MM[bone]
    )
    return gaps.only(KDTree(mesh.vertices[corrected]).query(gaps.points)[0] > _VOUCHED_MM)


def without_voids(scan: PreparedScan, gaps: Gaps) -> PreparedScan:
    """Count voids as no data. They would darken the cartilage's usual intensity, and so thin the sound plates."""
    voids = gaps.only(gaps.causes == NO_SIGNAL)
    if voids.areas.sum() < _NOTABLE_AREA_MM2:
        return scan
    has_data, reach = scan.has_data.values.copy(), _HIDDEN_MM / scan.volume.spacing
    for centre in scan.volume.to_indices(voids.points):
        starts, stops = np.rint([centre - reach, centre + reach + 1]).clip(0).astype(int)
        has_data[tuple(map(slice, starts, stops))] = False
    return replace(scan, has_data=Volume(has_data, scan.has_data.affine))


def _shades(profiles: Profiles, span: tuple[float, float]) -> FloatArray:
    return profiles.smoothed(_STEP)[:, _within(profiles, span)]


def _within(profiles: Profiles, span: tuple[float, float]) -> BoolArray:
    return (profiles.offsets > span[0]) & (profiles.offsets < span[1])
