"""Checks that keep a fit to something else, or to part of a knee, from passing as a good one."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import FloatArray
from cytomorph.knee.bones import Placement
from cytomorph.knee.fitting import BoneFit
from cytomorph.knee.labels import NAMES
from cytomorph.knee.preparing import NoKneeError, PreparedScan

_NO_SUPPORT, _WEAK_SUPPORT = 0.06, 0.1
_SIZES = (0.65, 1.35)
# In standard deviations, over all of a shape's modes.
_ODD_SHAPE = 8.0
_CLEAR_SIDE = 1.1
# Shares of the joint surface outside the scan.
_CUT_OFF, _MOSTLY_MISSING = 0.01, 0.6
_WIDEST_JOINT = 12.0
# As a share of the femur's support, which says how well bones show in this scan.
_NO_PATELLA_SUPPORT = 0.35
_WIDEST_PATELLAR_JOINT, _DEEPEST_OVERLAP = 16.0, 2.5


def fits_poorly(placement: Placement) -> bool:
    """Tell whether any bone has weak support in the scan."""
    return min(fit.support for fit in placement.fits) < _WEAK_SUPPORT


def rival(best: Placement, others: Sequence[Placement]) -> Placement | None:
    """Give a placement of the other side that fits about as well, if there is one."""
    close = (other for other in others if other.is_left != best.is_left and other.support * _CLEAR_SIDE > best.support)
    return next(close, None)


def check(scan: PreparedScan, placements: Sequence[Placement], *, is_side_open: bool = True) -> list[str]:
    """Give reasons to doubt the first placement, or raise a NoKneeError if it cannot be a knee."""
    best, *others = placements
    femur, tibia = best.fits
    is_knee = min(femur.support, tibia.support) > _NO_SUPPORT and _SIZES[0] < femur.size < _SIZES[1]
    if not is_knee or max(_missing(scan, fit) for fit in best.fits) > _MOSTLY_MISSING:
        raise NoKneeError(
            "shows no knee that the model can find. Check that femur and tibia are both in view, and that the "
            "header's voxel size and orientation are right."
        )
    warnings = [warning for fit in best.fits for warning in _doubts_about(scan, fit)]
    if _joint_width(femur, tibia) > _WIDEST_JOINT:
        warnings.append("The femur and the tibia found do not meet in a joint, so one of them is probably misplaced.")
    if is_side_open and rival(best, others):
        warnings.append("A left and a right knee fit about equally well. Check the side and the contours.")
    return warnings


def why_no_patella(scan: PreparedScan, patella: BoneFit, femur: BoneFit) -> str | None:
    """Give a warning if what was fitted cannot be trusted as the patella."""
    bone, points = femur.mesh, patella.mesh.vertices
    distances, nearest = KDTree(bone.vertices).query(points)
    heights = np.copysign(distances, np.sum((points - bone.vertices[nearest]) * bone.normals[nearest], axis=1))
    if (unseen := 1 - scan.sees(points).mean()) > _MOSTLY_MISSING:
        return "The patella is left out, as most of it lies outside the scan."
    is_in_place = -_DEEPEST_OVERLAP < heights.min() < _WIDEST_PATELLAR_JOINT
    # The less of it is in view, the more easily it fits something else.
    if patella.support < _NO_PATELLA_SUPPORT / (1 - unseen) * femur.support or not is_in_place:
        return "The patella is left out, as none was found in front of the femur."
    return None


def _doubts_about(scan: PreparedScan, fit: BoneFit) -> list[str]:
    name, missing = NAMES[fit.shape.bone], _missing(scan, fit)
    doubts = {
        f"The {name} is cut off: about {missing:.0%} of its joint surface lies outside the scan.": missing > _CUT_OFF,
        f"The {name} found has an unusual shape, so its contours may be wrong.": (
            np.linalg.norm(fit.pose.weights) > _ODD_SHAPE
        ),
    }
    return [doubt for doubt, applies in doubts.items() if applies]


def _joint_surface(fit: BoneFit) -> FloatArray:
    return fit.mesh.vertices[fit.shape.joint]


def _missing(scan: PreparedScan, fit: BoneFit) -> float:
    return float(1 - scan.sees(_joint_surface(fit)).mean())


def _joint_width(femur: BoneFit, tibia: BoneFit) -> float:
    return float(np.quantile(KDTree(_joint_surface(femur)).query(_joint_surface(tibia))[0], 0.25))
