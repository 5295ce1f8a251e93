"""Cartilage thickness on the flattened femur and tibia."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patheffects import withStroke
from scipy import ndimage
from scipy.spatial import KDTree

from cytomorph.arrays import FloatArray
from cytomorph.knee.labels import FEMUR, TIBIA
from cytomorph.knee.measuring import SUB_REGIONS, MeasuredBone, MeasuredKnee
from cytomorph.knee.measuring.regions import Chart, femoral_chart, tibial_chart

_PIXEL_MM = 0.35
# One scale for every knee, so that reports can be laid side by side.
_THICKEST_MM = 4.0
_COLOURS = colormaps["viridis"].with_extremes(under="#d7301f", bad="#eceff2")
_DOUBTFUL = ListedColormap(["#8a939c"])


def thickness_figure(knee: MeasuredKnee) -> Figure:
    """Draw both bones with the front up and the medial side on the left, whichever knee it is."""
    figure = Figure(figsize=(9.4, 4.9))
    femur, tibia, scale = (
        figure.add_axes(box) for box in ((0.01, 0.07, 0.43, 0.86), (0.46, 0.07, 0.43, 0.86), (0.915, 0.2, 0.018, 0.6))
    )
    for axes, bone, flatten, title in (
        (femur, knee.bones[FEMUR], femoral_chart, "Femur, unrolled"),
        (tibia, knee.bones[TIBIA], tibial_chart, "Tibia"),
    ):
        image = _draw_bone(axes, bone, flatten(bone.mesh, bone.frame))
        axes.set(title=title, xlabel="medial  \u2194  lateral", xticks=[], yticks=[], frame_on=False)
    figure.colorbar(image, scale, label="Thickness (mm)", extend="max")
    return figure


def _draw_bone(axes: Axes, bone: MeasuredBone, flat: Chart) -> AxesImage:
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

    for name in (name for names in SUB_REGIONS.values() for name in names):
        if name in bone.regions and (region := flattened(bone.regions[name], 0)).any():
            axes.contour(across, down, ndimage.gaussian_filter(region, 2), [0.5], colors="white", linewidths=0.7)
            outline = [withStroke(linewidth=2, foreground="#1d2630")]
            x, y = np.average(chart, 0, bone.regions[name])
            axes.text(x, y, name, color="white", fontsize=7, ha="center", va="center", path_effects=outline)
    extent = (across[0], across[-1], down[-1], down[0])
    axes.imshow(np.where(flattened(is_doubtful * 1.0, 0), 0, np.nan), _DOUBTFUL, extent=extent, zorder=1)
    return axes.imshow(flattened(values, np.nan), _COLOURS, vmin=0, vmax=_THICKEST_MM, extent=extent)
