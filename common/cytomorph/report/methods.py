"""Tables, plots and pages for tuning, sweeps and comparisons of methods."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rich.table import Table
from rich.text import Text
from scipy.special import stdtrit

from cytomorph.arrays import FloatArray
from cytomorph.landmarks.parameters import SYMBOLS, Choice, Winner, format_choice
from cytomorph.landmarks.scoring import Scores
from cytomorph.report.page import figure_uri, render_page
from cytomorph.report.scores import plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BLUE, _GREY = "#1f6fb2", "#b9c2cb"


class Sweep(NamedTuple):
    """The errors of every value of one parameter.

    `errors` is (n_candidates, n_landmarks or 1, n_images), in pixels, and NaN where an image lacks the landmark.
    """

    candidates: Sequence[Choice]
    errors: FloatArray

    @property
    def image_errors(self) -> FloatArray:
        """Each candidate's mean error on each image."""
        return np.nanmean(self.errors, axis=1)


class Compared(NamedTuple):
    """One method's cross-validation. `image_errors` holds each image's mean, in the same order for every method."""

    scores: Scores
    image_errors: FloatArray


class _Rows(NamedTuple):
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def as_text(self) -> str:
        table = Table(self.headings[0], box=None, padding=(0, 2, 0, 0))
        for heading in self.headings[1:]:
            table.add_column(heading, justify="right")
        for row in self.rows:
            table.add_row(*map(Text, row))
        return plain_text(table)


def margin(image_errors: FloatArray) -> float:
    """Give half the width of the mean's 95% confidence interval. Images, not points, are the independent cases."""
    count = len(image_errors)
    return float(stdtrit(count - 1, 0.975) * image_errors.std(ddof=1) / np.sqrt(count))


def winner_table(winners: Mapping[str, Winner]) -> str:
    """Lay the best parameters out as text."""
    return _winner_rows(winners).as_text()


def sweep_table(sweep: Sweep) -> str:
    """Lay a sweep's errors out as text."""
    return _sweep_rows(sweep).as_text()


def comparison_table(methods: Mapping[str, Compared]) -> str:
    """Lay the methods' errors out as text, by landmark and over all."""
    return "\n\n".join(rows.as_text() for rows in (_landmark_rows(methods), _method_rows(methods)))


def tuning_page(method: str, folds: int, winners: Mapping[str, Winner], sweep: Sweep | None) -> bytes:
    """Make the report of a search or a sweep."""
    return render_page(
        "methods.html",
        title=f"Tuning {method}",
        lead=f"Cross-validated on {folds} folds. The winners were chosen on these same images, so expect their error "
        "on new images to be a little higher.",
        figure=sweep and figure_uri(_sweep_figure(sweep)),
        legend="Mean error with its 95% confidence interval. Each thin line is one landmark.",
        tables=[*([_sweep_rows(sweep)] if sweep else []), _winner_rows(winners)],
    )


def comparison_page(methods: Mapping[str, Compared], folds: int) -> bytes:
    """Make the report of a comparison of methods."""
    return render_page(
        "methods.html",
        title="Methods compared",
        lead=f"Every method was cross-validated on the same {folds} folds.",
        figure=figure_uri(_comparison_figure(methods)),
        legend="Mean error with its 95% confidence interval.",
        tables=[_method_rows(methods), _landmark_rows(methods)],
    )


def _winner_rows(winners: Mapping[str, Winner]) -> _Rows:
    searched = list(next(iter(winners.values())).choice)
    rows = [
        [name, *(str(value).removesuffix(".0") for value in winner.choice.values()), f"{winner.error:.2f}"]
        for name, winner in winners.items()
    ]
    return _Rows("The best parameters", ["Landmark", *searched, "Mean px"], rows)


def _sweep_rows(sweep: Sweep) -> _Rows:
    rows = [
        [format_choice(choice), f"{errors.mean():.2f}", f"{margin(errors):.2f}"]
        for choice, errors in zip(sweep.candidates, sweep.image_errors, strict=True)
    ]
    return _Rows("The sweep", ["Value", "Mean px", "+/- (95%)"], rows)


def _method_rows(methods: Mapping[str, Compared]) -> _Rows:
    best = min(methods.values(), key=lambda one: one.image_errors.mean())
    unit, spell = best.scores.unit, best.scores.spell
    rows = []
    for method, (scores, errors) in methods.items():
        behind = errors - best.image_errors
        rows.append(
            [
                method,
                f"{spell(float(errors.mean()))} +/- {spell(margin(errors))}",
                spell(scores.overall.median),
                f"{scores.overall.success_rates[0]:.1%}",
                f"{spell(behind.mean())} +/- {spell(margin(behind))}" if errors is not best.image_errors else "",
            ]
        )
    within = f"Within {best.scores.thresholds[0]:g} {best.scores.threshold_unit}"
    headings = ["Method", f"Mean {unit} (95%)", f"Median {unit}", within, "Behind the best"]
    return _Rows("All landmarks", headings, rows)


def _landmark_rows(methods: Mapping[str, Compared]) -> _Rows:
    first = next(iter(methods.values())).scores
    rows = [
        [name, *(first.spell(one.scores.landmarks[name].mean) for one in methods.values())] for name in first.landmarks
    ]
    return _Rows(f"Mean error of each landmark, in {first.unit}", ["Landmark", *methods], rows)


def _blank_plot(unit: str) -> tuple["Figure", "Axes"]:
    # Matplotlib takes a while to import, and most runs draw nothing.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(ylabel=f"Mean error ({unit})")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _sweep_figure(sweep: Sweep) -> "Figure":
    figure, axes = _blank_plot("px")
    (name,) = sweep.candidates[0]
    values = np.array([choice[name] for choice in sweep.candidates])
    order, errors = np.argsort(values), sweep.image_errors
    axes.plot(values[order], np.nanmean(sweep.errors, axis=2)[order], color=_GREY, linewidth=0.7)
    axes.errorbar(values[order], errors.mean(axis=1)[order], list(map(margin, errors[order])), fmt="o-", color=_BLUE)
    symbols = [f" ({symbol})" for symbol, own in SYMBOLS.items() if own == name]
    axes.set(xlabel="".join([name, *symbols]), ylim=(0, None))
    return figure


def _comparison_figure(methods: Mapping[str, Compared]) -> "Figure":
    figure, axes = _blank_plot(next(iter(methods.values())).scores.unit)
    errors = [one.image_errors for one in methods.values()]
    axes.bar(list(methods), np.mean(errors, axis=1), 0.6, yerr=list(map(margin, errors)), color=_BLUE, capsize=4)
    return figure
