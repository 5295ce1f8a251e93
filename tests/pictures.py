"""The manual's pictures. The tests draw them all, and keep them if the environment names a folder."""

import io
import os
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from PIL import Image

from browser import chromium
from cytomorph.knee.measuring import SUB_REGIONS
from cytomorph.report.knee_maps import thickness_maps

# Tests change their working folder.
FOLDER = Path(folder).resolve() if (folder := os.environ.get("CYTOMORPH_TEST_PICTURES")) else None
INK, ORANGE, BLUE = "#1d2630", "#eb500a", "#0069be"
HALO = [withStroke(linewidth=3, foreground="white")]
PLATES = {
    "TrF": ("trochlea", "#f4d58d"),
    "cMF": ("central medial femur", "#f4a988"),
    "cLF": ("central lateral femur", "#9cc9f0"),
    "pMF": ("posterior medial femur", "#e7c6dc"),
    "pLF": ("posterior lateral femur", "#c4c3ee"),
    "MT": ("medial tibia", "#f7c9a8"),
    "LT": ("lateral tibia", "#a9e0dc"),
    "P": ("patella", "#bfe0a4"),
}


def keep(name, content):
    """Save an encoded picture in few bytes: as a JPEG, or as a PNG with a palette."""
    picture = Image.open(io.BytesIO(content)).convert("RGB")
    if FOLDER and name.endswith(".jpg"):
        picture.save(FOLDER / name, quality=80, subsampling=0, optimize=True)
    elif FOLDER:
        picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(FOLDER / name, optimize=True)


def in_report(path, description):
    """Give the picture whose alternative text starts with `description`, as a browser shows it."""
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1100, "height": 900})
        page.goto(Path(path).resolve().as_uri())
        return page.locator(f'img[alt^="{description}"]').screenshot()


def numbered_wing(image, points):
    figure = Figure(figsize=(7.2, 7.2 * image.shape[0] / image.shape[1]))
    axes = figure.add_axes((0, 0, 1, 1), frame_on=False, xticks=[], yticks=[])
    axes.imshow(image)
    axes.scatter(*points.T, s=45, color=ORANGE, edgecolor="white")
    for number, point in enumerate(points, start=1):
        axes.annotate(number, point, (5, 6), textcoords="offset points", size=13, weight="bold", path_effects=HALO)
    return _encoded(figure)


def y_axis_diagram(image, points):
    """Show one point's y in both conventions, and all points read in the wrong one."""
    (height, width), (x, y) = image.shape[:2], points[points[:, 1].argmin()].round()
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    down, up, wrong = panels = figure.subplots(1, 3)
    for axes in panels:
        axes.imshow(image)
        axes.set(xticks=[], yticks=[], ylim=(height, 0))
    down.set(title="y down", xlabel="as in ImageJ and Cytomorph")
    up.set(title="y up", xlabel="as in tpsDig and geomorph")
    for axes, start in ((down, 0), (up, height)):
        axes.set_yticks([start, height - start], [0, height])
        axes.annotate("", (x, y), (x, start), arrowprops={"arrowstyle": "-|>", "color": BLUE, "linewidth": 2})
        axes.scatter(x, y, s=45, color=ORANGE, edgecolor="white")
        label = f"y = {abs(y - start):.0f}"
        axes.text(x + width / 40, (y + start) / 2, label, va="center", color=BLUE, weight="bold", path_effects=HALO)
    wrong.scatter(points[:, 0], height - points[:, 1], s=45, color=ORANGE, edgecolor="white")
    wrong.set(title="The wrong choice", xlabel="turns the landmarks upside down")
    return _encoded(figure)


def knee_regions_diagram(knee):
    """Colour the plates of a measured knee, and name their sub-regions."""
    maps = thickness_maps(knee)
    figure = Figure(figsize=(10, 6), layout="constrained")
    panels = figure.subplot_mosaic("FTT;FPL", width_ratios=[2.3, 1.1, 1.2])
    plate_of = {part: plate for plate, parts in SUB_REGIONS.items() for part in parts or (plate,)}
    for axes, flat in zip((panels[letter] for letter in "FTP"), maps, strict=True):
        shares = np.array([shares for shares, _ in flat.regions.values()])
        colours = np.array([to_rgb(PLATES[plate_of[name]][1]) for name in flat.regions])
        owner, is_inside = shares.argmax(axis=0), shares.sum(axis=0) > 0.5
        extent = (flat.across[0], flat.across[-1], flat.down[-1], flat.down[0])
        axes.imshow(np.where(is_inside[..., None], colours[owner], 1), extent=extent)
        for name, (own, centre) in flat.regions.items():
            others = np.where(shares == own, 0, shares).max(axis=0)
            margin = np.minimum(own - others, shares.sum(axis=0) - 0.5)
            axes.contour(flat.across, flat.down, margin, [1e-6], colors="#55626f", linewidths=0.7)
            is_narrow = name[0] in "ei" or plate_of[name] in ("cMF", "cLF")
            size = 13 if name in PLATES else 9
            axes.text(*centre, name, size=size, ha="center", va="center", rotation=90 * is_narrow, color=INK)
        axes.set(title=flat.title, xlabel="medial  ↔  lateral", ylabel="back  ↔  front", xticks=[], yticks=[])
        axes.set_frame_on(False)
    panels["P"].set_ylabel("")
    legend = panels["L"]
    legend.set_axis_off()
    for plate, (meaning, colour) in PLATES.items():
        legend.scatter([], [], s=110, marker="s", color=colour, label=f"{plate}: {meaning}")
    parts = "First letter of a sub-region:\ncentral, external, internal,\nanterior or posterior"
    legend.scatter([], [], color="none", label=parts)
    legend.legend(loc="center", frameon=False)
    return _encoded(figure)


def _encoded(figure):
    figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return file.getvalue()
