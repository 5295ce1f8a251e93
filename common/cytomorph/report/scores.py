"""Landmark errors as plain text, the same on a terminal and in a file."""

from io import StringIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from cytomorph.landmarks.scoring import ErrorSummary, Scores


def error_sentence(scores: Scores) -> str:
    """Word the mean and the median error."""
    overall, unit = scores.overall, scores.unit
    mean, median = scores.spell(overall.mean), scores.spell(overall.median)
    return f"mean error {mean} {unit}, median {median} {unit}, over {overall.count:,} points"


def lines_sentence(scores: Scores) -> str:
    """Word how far the curves lie from the traced ones as a whole, if there are any."""
    listed = ", ".join(f"{scores.spell(mean)} {scores.unit} for {label}" for label, mean in scores.lines.items())
    return f"From line to line, both ways, the mean distance was {listed}." if listed else ""


def score_table(scores: Scores) -> str:
    """Lay out a row for each landmark, and one for all."""
    unit = scores.unit
    headings = ["Points", f"Mean\n{unit}", f"Median\n{unit}", f"Worst\n{unit}", f"Bias x\n{unit}", f"Bias y\n{unit}"]
    headings += [f"Within\n{threshold:g} {scores.threshold_unit}" for threshold in scores.thresholds]
    if scores.overall.within_radius is not None:
        headings.append("Within\nradius")
    table = Table("Landmark", box=None, padding=(0, 1, 0, 0))
    for heading in (*headings, "Mean of\nlength"):
        table.add_column(heading, justify="right")
    for name, score in scores.landmarks.items():
        table.add_row(Text(name), *_cells(score, scores))
    table.add_row()
    table.add_row("All", *_cells(scores.overall, scores))
    return "\n\n".join(filter(None, [plain_text(table), lines_sentence(scores)]))


def plain_text(table: Table) -> str:
    """Render a table without colours."""
    text = StringIO()
    Console(file=text, width=400, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _cells(score: ErrorSummary, scores: Scores) -> list[str]:
    shares = [*score.success_rates, *([] if score.within_radius is None else [score.within_radius])]
    return [
        str(score.count),
        *(scores.spell(distance) for distance in (score.mean, score.median, score.worst)),
        *(scores.spell(offset, "+") for offset in score.offset),
        *(f"{share:.1%}" for share in shares),
        "" if score.share is None else f"{score.share:.2%}",
    ]
