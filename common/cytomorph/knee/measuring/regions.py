"""The cartilage plates and their sub-regions, after Eckstein et al. (2006) and Wirth and Eckstein (2008)."""

from bisect import bisect
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.knee.measuring.frames import Frame, extreme, mean_of, ramp
from cytomorph.surfaces.mesh import Mesh

# Each plate lies on the medial (-1) or the lateral (1) side.
TIBIAL_PLATES = {"MT": -1, "LT": 1}
FEMORAL_PLATES = {"cMF": -1, "cLF": 1}
POSTERIOR_PLATES = {"pMF": -1, "pLF": 1}
TROCHLEA, PATELLAR_PLATE = "TrF", "P"
# Central, external, internal, anterior and posterior.
SUB_REGIONS = {
    **{plate: tuple(part + plate for part in "ceiap") for plate in TIBIAL_PLATES},
    **{plate: tuple(part + plate for part in "cei") for plate in FEMORAL_PLATES},
    **dict.fromkeys((TROCHLEA, *POSTERIOR_PLATES, PATELLAR_PLATE), ()),
}
# In the order of the table, where the undivided plates come last.
REGIONS = (
    *(plate for plate, parts in SUB_REGIONS.items() if parts),
    *(name for parts in SUB_REGIONS.values() for name in parts),
    *(plate for plate, parts in SUB_REGIONS.items() if not parts),
)

_CENTRAL_SHARE = 0.2
# The groove's furthest point this way lies, on average, where the trochlea's cartilage ends.
_TOWARDS_NOTCH = (0.0, 0.25, -1.0)
_CHART_PIXEL_MM = 0.4
_CONDYLE_RADIUS_MM = 22.0
# Bays in the cartilage's outline count as denuded if a disc of this radius cannot enter them, as far as small ones can.
_WIDEST_BAY_MM = 12.0
_DEFECT_RADII_MM = (0.5, 0.9, 1.3, 1.7, 2.1, 2.5)


@dataclass(frozen=True)
class CoveredBone:
    """A bone's mesh and, for each vertex, the share that cartilage covers and whether the other bone bears on it."""

    mesh: Mesh
    coverage: FloatArray
    is_bearing: BoolArray

    @property
    def is_covered(self) -> BoolArray:
        """Whether cartilage covers at least half of each vertex's area."""
        return self.coverage >= 0.5


@dataclass(frozen=True)
class Chart:
    """A joint surface laid flat.

    Attributes
    ----------
    points : (n_vertices, 2) array
        Lateral and back, in millimetres.
    facing
        The cosine of the angle between each vertex's normal and the chart's; -1 far from the joint.
    """

    points: FloatArray
    facing: FloatArray

    @property
    def is_shown(self) -> BoolArray:
        """Whether each vertex faces the chart enough to be drawn on it."""
        return self.facing > 0.3


def flat_chart(mesh: Mesh, frame: Frame) -> Chart:
    """Look down on the top of the tibia, or on the back of the patella."""
    points = frame.place(mesh.vertices)
    return Chart(points[:, :2], np.where(points[:, 2] > -14, frame.turn(mesh.normals)[:, 2], -1))


def femoral_chart(mesh: Mesh, frame: Frame) -> Chart:
    """Unroll the femur about its condyles' axis, from the trochlea over the lowest point to the back."""
    points = frame.place(mesh.vertices)
    radii = np.linalg.norm(points[:, 1:], axis=1) + 1e-9
    facing = np.sum(frame.turn(mesh.normals)[:, 1:] * points[:, 1:], axis=1) / radii
    flat = np.column_stack([points[:, 0], _CONDYLE_RADIUS_MM * np.arctan2(points[:, 1], -points[:, 2])])
    # Grooves in the condyles' sides lie behind the joint surface, and are no part of it.
    cells = tuple((flat - flat.min(axis=0)).astype(int).T)
    outermost = np.zeros([cell.max() + 1 for cell in cells])
    np.maximum.at(outermost, cells, radii)
    is_hidden = radii < ndimage.maximum_filter(outermost, 3)[cells] - 5
    return Chart(flat, np.select([points[:, 2] > 35, is_hidden], [-1, np.minimum(facing, 0)], facing))


def tibial_regions(tibia: CoveredBone, frame: Frame) -> dict[str, FloatArray]:
    """Give each vertex's share, from 0 to 1, in each tibial plate's subchondral bone and in its parts."""
    chart, areas = flat_chart(tibia.mesh, frame), tibia.mesh.areas
    across = chart.points[:, 0] - _divide(chart.points, areas * chart.is_shown * ~tibia.is_covered)
    regions = {name: _subchondral(tibia, chart, sign * across > 0) for name, sign in TIBIAL_PLATES.items()}
    centres = {name: np.average(chart.points, 0, areas * plate) for name, plate in regions.items() if plate.any()}
    lateral = centres["LT"] - centres["MT"] if len(centres) == 2 else np.array([1.0, 0.0])
    lateral /= np.linalg.norm(lateral)
    for name, centre in centres.items():
        plate = regions[name]
        outward = TIBIAL_PLATES[name] * (chart.points - centre) @ lateral
        back = (chart.points - centre) @ [-lateral[1], lateral[0]]
        # The central ellipse has the plate's own proportions.
        squares = np.column_stack([outward, back]) ** 2
        spreads = np.average(squares + 1e-9, 0, areas * plate)
        rim = _beyond(np.sqrt(squares @ (spreads.mean() / spreads)), areas * plate, _CENTRAL_SHARE)
        out_and_back, out_and_forward = _past((outward + back) / np.sqrt(2)), _past((outward - back) / np.sqrt(2))
        parts = (
            1 - rim,
            rim * out_and_back * out_and_forward,
            rim * (1 - out_and_back) * (1 - out_and_forward),
            rim * (1 - out_and_back) * out_and_forward,
            rim * out_and_back * (1 - out_and_forward),
        )
        regions |= {part: plate * share for part, share in zip(SUB_REGIONS[name], parts, strict=True)}
    return regions


def femoral_regions(femur: CoveredBone, frame: Frame, central_share: float) -> dict[str, FloatArray]:
    """Do the same for the femur. Its central plates reach from the notch `central_share` of the way to the back."""
    chart, areas = femoral_chart(femur.mesh, frame), femur.mesh.areas
    x, y, z = (points := frame.place(femur.mesh.vertices)).T
    notch = extreme(points, areas * ramp(np.abs(x), 3.5, 1.5), _TOWARDS_NOTCH, "the notch of the femur")[1]
    backs = [extreme(points, areas * (sign * x > 0) * (z < 20), (0, 1, 0), "a condyle")[1] for sign in (-1, 1)]
    end = notch + central_share * (np.mean(backs) - notch)
    central = _past(np.minimum(y - notch, end - y)) * (z < 0)
    behind = np.where(z < 0, _past(y - end), y > 0)
    front = _subchondral(femur, chart, (y < notch + 1) & ((z < 0) | (y < 0)))
    regions: dict[str, FloatArray] = {TROCHLEA: _past(notch - y) * front}
    for (name, sign), posterior in zip(FEMORAL_PLATES.items(), POSTERIOR_PLATES, strict=True):
        condyle = _subchondral(femur, chart, (sign * x > 0) & (y > notch - _WIDEST_BAY_MM))
        regions[name] = plate = central * condyle
        regions[posterior] = behind * condyle
        if np.count_nonzero(plate) < 3:
            continue
        # Thirds follow the condyle's course, which is oblique on the medial side.
        course = np.polynomial.Polynomial.fit(y, x, 1, w=np.sqrt(areas * plate))
        outward = sign * (x - course(y))
        beyond_inner, beyond_outer = (_beyond(outward, areas * plate, share) for share in (1 / 3, 2 / 3))
        thirds = (beyond_inner - beyond_outer, beyond_outer, 1 - beyond_inner)
        regions |= {part: plate * third for part, third in zip(SUB_REGIONS[name], thirds, strict=True)}
    return regions


def patellar_regions(patella: CoveredBone, frame: Frame) -> dict[str, FloatArray]:
    """Do the same for the patella, which is one plate."""
    return {
        PATELLAR_PLATE: _subchondral(patella, flat_chart(patella.mesh, frame), np.ones(len(patella.coverage), bool))
    }


def _past(millimetres: FloatArray) -> FloatArray:
    """Share a vertex that lies on a border between the two sides."""
    return ramp(millimetres, -0.8, 0.8)


def _beyond(millimetres: FloatArray, areas: FloatArray, share: float) -> FloatArray:
    """Place a border so that `share` of the area lies before it, and weigh what lies past it."""
    values, weights = millimetres[areas > 0], areas[areas > 0] / areas.sum()
    # To a nanometre. Importing SciPy's root finders would take longer than measuring a knee's regions.
    places = range(int(1e6 * (values.min() - 1)), int(1e6 * (values.max() + 1)))
    index = bisect(places, share, key=lambda at: 1 - float(weights @ _past(values - at / 1e6)))
    border = (places.start + index) / 1e6
    return _past(millimetres - border)


def _divide(chart: FloatArray, bare_areas: FloatArray) -> float:
    """Find the middle of the bare strip that runs between the tibial plates."""
    middle = 0.0
    for _ in range(3):
        weights = bare_areas * ramp(np.abs(chart[:, 0] - middle), 10, 6) * ramp(np.abs(chart[:, 1]), 12, 8)
        if weights.any():
            middle = float(mean_of(chart[:, 0], weights, "the tibial spines"))
    return middle


def _subchondral(surface: CoveredBone, chart: Chart, is_in_half: BoolArray) -> FloatArray:
    """Weigh the bone that bears cartilage or once did: holes, bays, and where bone meets bone.

    Narrow defects and steep walls count in part, so that the area does not jump when one of them changes a little.
    """
    shares = surface.coverage * (is_in_half & (chart.facing > -0.5))
    shown = np.flatnonzero(is_in_half & chart.is_shown)
    is_known = (surface.is_covered | surface.is_bearing)[shown]
    if not is_known.any():
        return shares
    points = chart.points[shown]
    low, high = points[is_known].min(axis=0) - _WIDEST_BAY_MM - 2, points[is_known].max(axis=0) + _WIDEST_BAY_MM + 2
    pixels = np.moveaxis(np.indices(np.ceil((high - low) / _CHART_PIXEL_MM).astype(int)), 0, -1)
    _, nearest = KDTree(points).query(low + _CHART_PIXEL_MM * pixels, distance_upper_bound=1.0)
    covered, known = (np.append(mask, False)[nearest] for mask in (surface.is_covered[shown], is_known))

    closed = _distance_to(_distance_to(_main_parts(known)) > _WIDEST_BAY_MM) > _WIDEST_BAY_MM
    room = _distance_to(covered | ~ndimage.binary_fill_holes(closed))
    defects = np.mean([_distance_to(room > radius) <= radius + _CHART_PIXEL_MM for radius in _DEFECT_RADII_MM], axis=0)
    denuded = ndimage.map_coordinates(defects, ((points - low) / _CHART_PIXEL_MM).T, order=1)
    shares[shown] = np.maximum(shares[shown], denuded * ramp(chart.facing[shown], 0.55, 0.8))
    return shares


def _distance_to(mask: BoolArray) -> FloatArray:
    return ndimage.distance_transform_edt(~mask, _CHART_PIXEL_MM) if mask.any() else np.full(mask.shape, np.inf)


def _main_parts(mask: BoolArray) -> BoolArray:
    """Drop specks, which would otherwise span a defect between themselves and the plate."""
    parts, _ = ndimage.label(mask)
    sizes = np.bincount(parts.ravel(), mask.ravel())
    return mask & (sizes[parts] >= 0.05 * sizes.max())
