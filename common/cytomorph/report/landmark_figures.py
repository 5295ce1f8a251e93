"""The figures of the landmark report. They call landmarks and images by number; names stay in the page's text."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from cytomorph.arrays import Array, FloatArray
from cytomorph.shapes.pose import as_pairs

ORANGE, BLUE, GREY = "#eb500a", "#0069be", "#8a949e"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_GROUP_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#c9bb1e")
_GROUP_MARKERS = "os^D"
# Nine in ten draws from a two-dimensional normal distribution lie within this many standard deviations.
_NINE_IN_TEN = 2.146


def _axes(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0.75 / width, 0.55 / height, 1 - 0.9 / width, 1 - 0.7 / height))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def error_spread(errors: FloatArray, unit: str) -> Figure:
    """Draw the median, middle half and middle 90% of (n_images, n_landmarks) errors; NaN is left out."""
    figure, axes = _axes(8.5, 3)
    numbers = np.flatnonzero(~np.isnan(errors).all(axis=0))
    low, lower, median, upper, high = np.nanquantile(errors[:, numbers], [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
    axes.vlines(numbers + 1, low, high, GREY, linewidth=1)
    axes.vlines(numbers + 1, lower, upper, BLUE, linewidth=min(8, 300 / len(numbers)))
    axes.plot(numbers + 1, median, "o", color=ORANGE, markeredgecolor="white")
    axes.set(xlabel="Landmark", ylabel=f"Error ({unit})", ylim=(0, None), xticks=numbers[:: len(numbers) // 30 + 1] + 1)
    return figure


def error_ellipses(mean: Array, misses: Array, numbers: Sequence[int], magnification: float) -> Figure:
    """Draw on the mean shape each landmark's bias, and the ellipse that holds nine in ten of its misses."""
    figure = Figure(figsize=(8.5, 5.5))
    axes = figure.add_axes((0.01, 0.01, 0.98, 0.98))
    for number, place, column in zip(numbers, mean, magnification * misses.T, strict=True):
        axes.annotate(str(number), (place.real, place.imag), (6, 6), textcoords="offset points")
        known = column[~np.isnan(column)]
        if len(known) > 2:
            centre = place + known.mean()
            variances, directions = np.linalg.eigh(np.cov(as_pairs(known).T))
            width, height = 2 * _NINE_IN_TEN * np.sqrt(variances.clip(0, None))
            angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
            axes.add_patch(Ellipse((centre.real, centre.imag), width, height, angle=angle, color=BLUE, alpha=0.22))
            axes.plot([place.real, centre.real], [place.imag, centre.imag], color=ORANGE)
    axes.plot(mean.real, mean.imag, "k.")
    axes.set_aspect("equal", "datalim")
    axes.invert_yaxis()
    axes.set_axis_off()
    return figure


def group_styles(groups: Sequence[str | None]) -> dict[str, tuple[str, str]]:
    """Give each group a colour and a marker, or none if there are too many to tell apart."""
    names = sorted({group for group in groups if group})
    styles = [(colour, marker) for marker in _GROUP_MARKERS for colour in _GROUP_COLOURS]
    return dict(zip(names, styles, strict=False)) if len(names) <= len(styles) else {}


def shape_space(
    predicted: FloatArray,
    true: FloatArray | None,
    shares: FloatArray,
    labels: Mapping[int, str],
    styles: Sequence[tuple[str, str] | None] = (),
) -> Figure:
    """Draw (n_images, 2) principal component scores, with `labels` beside some predicted ones.

    `styles` holds the colour and the marker of each image's group.
    """
    figure, axes = _axes(8.5, 4.5)
    if true is not None:
        axes.plot(*np.stack([true, predicted]).transpose(2, 0, 1), color=GREY, linewidth=0.6)
    if true is not None and any(styles):
        for style in dict.fromkeys(styles):
            chosen, (colour, marker) = [one == style for one in styles], style or (GREY, "o")
            axes.plot(*true[chosen].T, marker, color=colour, fillstyle="none")
            axes.plot(*predicted[chosen].T, marker, color=colour, markersize=4)
    elif true is not None:
        axes.plot(*true.T, "o", color=BLUE, fillstyle="none", label="Your points")
        axes.plot(*predicted.T, ".", color=ORANGE, label="Predicted")
        axes.legend()
    else:
        axes.plot(*predicted.T, ".", color=ORANGE)
    for index, label in labels.items():
        axes.annotate(label, tuple(predicted[index]), (4, 4), textcoords="offset points")
    axes.set(xlabel=f"Component 1 ({shares[0]:.0%})", ylabel=f"Component 2 ({shares[1]:.0%})")
    axes.set_aspect("equal", "datalim")
    return figure


def learning_curve(errors: Mapping[int, float], unit: str) -> Figure:
    """Draw the mean error by the number of training images."""
    figure, axes = _axes(8.5, 3)
    axes.plot(list(errors), list(errors.values()), "o-", color=BLUE)
    axes.set(xlabel="Training images", ylabel=f"Mean error ({unit})", xticks=list(errors))
    axes.set_ylim(0, 1.1 * max(errors.values()))
    return figure
