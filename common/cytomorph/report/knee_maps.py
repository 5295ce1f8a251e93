"""Cartilage thickness on the flattened bones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from scipy import ndimage
from scipy.spatial import KDTree

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.knee.labels import FEMUR, PATELLA, TIBIA
from cytomorph.knee.measuring import SUB_REGIONS, MeasuredBone, MeasuredKnee
from cytomorph.knee.measuring.regions import Chart, femoral_chart, flat_chart

_PIXEL_MM = 0.35
_TITLES = {FEMUR: "Femur, unrolled", TIBIA: "Tibia", PATELLA: "Patella"}
# One scale for every knee, so that reports can be laid side by side.
THICKEST_MM = 4.0
THICKNESS_COLOURS = colormaps["viridis"].with_extremes(under="#d7301f", bad="#eceff2")
_LARGEST_CHANGE_MM, _CHANGE_BLUR_MM = 1.0, 1.0
_CHANGE_COLOURS = colormaps["RdBu"].with_extremes(bad="#e2e6ea")
DOUBTFUL_COLOUR = "#8a939c"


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


def thickness_figure(knee: MeasuredKnee) -> Figure:
    """Draw the maps side by side."""
    return _figure(thickness_maps(knee), THICKNESS_COLOURS, 0, THICKEST_MM, "Thickness (mm)")


def change_figure(first: MeasuredKnee, later: MeasuredKnee) -> Figure:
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
    return _figure(maps, _CHANGE_COLOURS, -_LARGEST_CHANGE_MM, _LARGEST_CHANGE_MM, "Change in thickness (mm)")


def _figure(maps: Sequence[ThicknessMap], colours: Colormap, low: float, high: float, label: str) -> Figure:
    figure = Figure(figsize=(9.4, 4.9))
    widths = np.array([len(flat.across) for flat in maps])
    widths = 0.9 * widths / widths.sum()
    for flat, width, end in zip(maps, widths, widths.cumsum(), strict=True):
        axes = figure.add_axes((0.01 + end - width, 0.07, width - 0.02, 0.86))
        image = _draw(axes, flat, colours, low, high)
        axes.set(title=flat.title, xlabel="medial  \u2194  lateral", xticks=[], yticks=[], frame_on=False)
    figure.colorbar(
        image,
        figure.add_axes((0.905, 0.2, 0.018, 0.6)),
        label=label,
        extend="both" if low else "max",
        ticks=MaxNLocator(4),
    )
    return figure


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

    regions = {
        name: (ndimage.gaussian_filter(region, 2), np.average(chart, 0, bone.regions[name]))
        for plate, parts in SUB_REGIONS.items()
        for name in parts or (plate,)
        if name in bone.regions and (region := flattened(bone.regions[name], 0)).any()
    }
    points = np.dstack([flattened(axis, np.nan) for axis in bone.mesh.vertices.T])
    doubtful, unseen = (flattened(mask * 1.0, 0) > 0 for mask in (is_doubtful, bone.is_unseen))
    return ThicknessMap(title, across, down, flattened(values, np.nan), doubtful, unseen, points, regions)


def _draw(axes: Axes, flat: ThicknessMap, colours: Colormap, low: float, high: float) -> AxesImage:
    outline = [withStroke(linewidth=2, foreground="#1d2630")]
    for name, (shares, (x, y)) in flat.regions.items():
        axes.contour(flat.across, flat.down, shares, [0.5], colors="#55626f" if low else "white", linewidths=0.7)
        axes.text(x, y, name, color="white", fontsize=7, ha="center", va="center", path_effects=outline)
    if flat.is_unseen.any():
        axes.contourf(flat.across, flat.down, flat.is_unseen * 1.0, [0.5, 1.5], colors="none", hatches=["//////"])
    extent = (flat.across[0], flat.across[-1], flat.down[-1], flat.down[0])
    axes.imshow(np.where(flat.is_doubtful, 0, np.nan), ListedColormap([DOUBTFUL_COLOUR]), extent=extent, zorder=1)
    return axes.imshow(flat.thickness, colours, vmin=low, vmax=high, extent=extent)
