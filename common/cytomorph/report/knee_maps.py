"""Cartilage thickness on the flattened bones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import find_contours

from cytomorph.arrays import BoolArray, ByteArray, FloatArray
from cytomorph.knee.labels import FEMUR, PATELLA, TIBIA
from cytomorph.knee.measuring import SUB_REGIONS, MeasuredBone, MeasuredKnee
from cytomorph.knee.measuring.regions import Chart, femoral_chart, flat_chart
from cytomorph.report.page import data_uri, render_page

_PIXEL_MM = 0.35
_TITLES = {FEMUR: "Femur, unrolled", TIBIA: "Tibia", PATELLA: "Patella"}
_CHANGE_BLUR_MM = 1.0
DOUBTFUL_COLOUR = (138, 147, 156)
_DENUDED_COLOUR = (215, 48, 31)
# In the figure's pixels.
_MAPS_WIDTH, _MAPS_HEIGHT, _GAP = 930, 460, 20


class ColourScale(NamedTuple):
    """Evenly spaced RGB `colours` for the values from `low` to `high`, and colours for no value and for borders."""

    label: str
    low: float
    high: float
    colours: ByteArray
    empty: tuple[int, int, int]
    border: str

    def paint(self, values: FloatArray) -> ByteArray:
        """Give the RGB of each value. On a scale from 0, a negative one is denuded bone."""
        knots = np.linspace(self.low, self.high, len(self.colours))
        picture = np.stack([np.interp(values, knots, channel) for channel in self.colours.T], axis=-1)
        picture[np.isnan(values)] = self.empty
        picture[(values < 0) & (self.low == 0)] = _DENUDED_COLOUR
        return picture.round().astype(np.uint8)


# One scale for every knee, so that reports can be laid side by side.
_VIRIDIS = np.asarray(cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_VIRIDIS), np.uint8)
THICKNESS_SCALE = ColourScale("Thickness (mm)", 0, 4, _VIRIDIS[:, 0, ::-1], (236, 239, 242), "white")
_RED_TO_BLUE = np.array([(110, 0, 30), (225, 125, 100), (247, 247, 247), (105, 170, 205), (5, 50, 100)], np.uint8)
_CHANGE_SCALE = ColourScale("Change in thickness (mm)", -1, 1, _RED_TO_BLUE, (226, 230, 234), "#55626f")


@dataclass(frozen=True)
class ThicknessMap:
    """A bone's joint surface as a picture, for the report and the proofreading page.

    Attributes
    ----------
    across, down
        The millimetres of the picture's columns and rows.
    thickness
        For each pixel. It is -1 on denuded bone, and NaN on other bone without cartilage.
    is_doubtful, is_unseen
        Where no thickness is given, and where the scan does not show the cartilage clearly.
    points
        Each pixel's place on the bone in LPS, or NaN off the bone.
    regions
        For each sub-region, its share of each pixel, and its centre in the millimetres of the picture.
    """

    title: str
    across: FloatArray
    down: FloatArray
    thickness: FloatArray
    is_doubtful: BoolArray
    is_unseen: BoolArray
    points: FloatArray
    regions: dict[str, tuple[FloatArray, FloatArray]]


def thickness_maps(knee: MeasuredKnee) -> list[ThicknessMap]:
    """Flatten each bone with the front up and the medial side on the left, whichever knee it is."""
    return [
        _flattened(_TITLES[value], bone, (femoral_chart if value == FEMUR else flat_chart)(bone.mesh, bone.frame))
        for value, bone in knee.bones.items()
    ]


def thickness_figure(knee: MeasuredKnee) -> str:
    """Draw the maps side by side, as the `src` of an image."""
    return _figure(thickness_maps(knee), THICKNESS_SCALE)


def change_figure(first: MeasuredKnee, later: MeasuredKnee) -> str:
    """Draw the later thickness minus the first, of two visits that were measured together."""
    bones = {}
    for value, before in first.bones.items():
        after = later.bones[value]
        change = after.thickness * after.coverage - before.thickness * before.coverage
        rounds = round(4 * _CHANGE_BLUR_MM**2 / before.mesh.areas.mean())
        blurred = np.where(np.isnan(change), np.nan, before.mesh.smooth_values(np.nan_to_num(change), rounds))
        is_shown = np.max([before.coverage, after.coverage, *before.regions.values()], axis=0)
        bones[value] = replace(
            before, thickness=blurred, coverage=is_shown, is_unseen=before.is_unseen | after.is_unseen
        )
    maps = thickness_maps(replace(first, bones=bones))
    return _figure(maps, _CHANGE_SCALE)


def outlines(shares: FloatArray) -> list[FloatArray]:
    """Give the (x, y) corners, in pixels, of the lines at which a map's shares cross one half."""
    lines = (np.array(line[:, ::-1] - 1, np.float32) for line in find_contours(np.pad(shares, 1), 0.5))
    corners = (cv2.approxPolyDP(line, 0.3, closed=True)[:, 0].astype(float) for line in lines)
    return [np.vstack([ring, ring[:1]]) for ring in corners]


def _figure(maps: Sequence[ThicknessMap], scale: ColourScale) -> str:
    """Draw an SVG. Matplotlib's import and drawing would be a tenth of a knee's time."""
    widths = np.array([len(flat.across) for flat in maps])
    zoom = min((_MAPS_WIDTH - _GAP * len(maps)) / widths.sum(), _MAPS_HEIGHT / max(len(flat.down) for flat in maps))
    lefts = np.cumsum([_GAP / 2, *(zoom * widths + _GAP)])
    figure = render_page(
        "knee-maps.svg",
        panels=[_panel(flat, scale) | {"left": left} for flat, left in zip(maps, lefts, strict=False)],
        zoom=zoom,
        width=lefts[-1],
        height=max(zoom * max(len(flat.down) for flat in maps), _MAPS_HEIGHT / 2),
        scale=scale,
        bar=_png(scale.paint(np.linspace(scale.high, scale.low, 256)[:, None])),
        ticks=np.linspace(scale.high, scale.low, 5),
    )
    return data_uri("image/svg+xml", figure)


def _panel(flat: ThicknessMap, scale: ColourScale) -> dict[str, object]:
    def path(shares: FloatArray) -> str:
        return " ".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in line + 0.5) for line in outlines(shares))

    picture, corner = scale.paint(flat.thickness), (flat.across[0], flat.down[0])
    picture[flat.is_doubtful] = DOUBTFUL_COLOUR
    return {
        "title": flat.title,
        "size": picture.shape[1::-1],
        "picture": _png(picture),
        "borders": " ".join(path(shares) for shares, _ in flat.regions.values()),
        "unseen": path(flat.is_unseen * 1.0),
        "names": {name: (centre - corner) / _PIXEL_MM + 0.5 for name, (_, centre) in flat.regions.items()},
    }


def _png(picture: ByteArray) -> str:
    return data_uri("image/png", cv2.imencode(".png", picture[..., ::-1])[1].tobytes())


def _flattened(title: str, bone: MeasuredBone, flat: Chart) -> ThicknessMap:
    chart, is_shown = flat.points, flat.is_shown
    is_subchondral = np.max([np.zeros(len(chart)), *bone.regions.values()], axis=0) > 0.5
    values = np.where(bone.coverage >= 0.5, bone.thickness, np.where(is_subchondral, -1, np.nan))
    is_doubtful = np.isnan(bone.thickness)
    framed = chart[is_shown & (is_doubtful | ~np.isnan(values))]
    low, high = (framed.min(axis=0) - 3, framed.max(axis=0) + 3) if len(framed) else ((-40, -30), (40, 30))
    across, down = (np.arange(start, stop, _PIXEL_MM) for start, stop in zip(low, high, strict=True))
    vertices = np.flatnonzero(is_shown)
    _, nearest = KDTree(chart[vertices]).query(np.stack(np.meshgrid(across, down), axis=-1), distance_upper_bound=1.5)

    def flattened(per_vertex: FloatArray, outside: float) -> FloatArray:
        return np.append(per_vertex[vertices], outside)[nearest].astype(float)

    regions: dict[str, tuple[FloatArray, FloatArray]] = {
        name: (ndimage.gaussian_filter(region, 2), bone.regions[name] @ chart / bone.regions[name].sum())
        for plate, parts in SUB_REGIONS.items()
        for name in parts or (plate,)
        if name in bone.regions and (region := flattened(bone.regions[name], 0)).any()
    }
    points = np.dstack([flattened(axis, np.nan) for axis in bone.mesh.vertices.T])
    doubtful, unseen = (flattened(mask * 1.0, 0) > 0 for mask in (is_doubtful, bone.is_unseen))
    return ThicknessMap(title, across, down, flattened(values, np.nan), doubtful, unseen, points, regions)
