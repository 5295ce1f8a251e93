"""Tables about knees over time: a cohort's visits, each knee's change, and the cohort's mean change."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean, stdev

from cytomorph.files.errors import FileError
from cytomorph.files.knee_tables import Row
from cytomorph.files.landmarks.grid import as_text, read_rows
from cytomorph.files.names import natural_sorted

_HEADINGS = ("subject", "visit", "scan")
_PAIR = ("first_visit", "visit")
# The columns of measurements.csv that are not measurements, and those that a cohort's table adds.
_DESCRIPTIVE = ("knee", "side", "warnings", "central_femur_percent", "subject", *_PAIR)
_FIRST_VISITS = frozenset({"baseline", "bl", "pre", "before", "screening"})
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d\b")
_ANY_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+|(19|20)\d{6}")


def read_cohort(path: Path) -> dict[str, dict[str, Path]]:
    """Read the columns subject, visit and scan. Give each subject's scans by visit, in time order."""
    rows = read_rows(path)
    headings = [[cell.casefold() for cell in row.cells] for row in rows]
    top = next((index for index, cells in enumerate(headings) if set(_HEADINGS) <= set(cells)), None)
    if top is None or top == len(rows) - 1:
        raise FileError(f"{path}: needs the headings subject, visit and scan, and below them a row for each scan.")
    columns = [headings[top].index(heading) for heading in _HEADINGS]
    cohort: dict[str, dict[str, Path]] = defaultdict(dict)
    spellings: dict[tuple[int, str], str] = {}
    for line, cells in rows[top + 1 :]:
        values = ["".join(cells[column : column + 1]) for column in columns]
        if not all(values):
            raise FileError(f"{path}, line {line}: has no {_HEADINGS[values.index('')]}.")
        subject, visit = (spellings.setdefault((kind, name.casefold()), name) for kind, name in enumerate(values[:2]))
        if visit in cohort[subject]:
            raise FileError(
                f"{path}, line {line}: {subject} has a second scan for visit {visit}. "
                f"Give each knee a subject of its own, such as {subject}-left."
            )
        cohort[subject][visit] = path.parent / values[2].replace("\\", "/")
    orders = {subject: time_order(list(scans)) or _as_listed(list(scans), path) for subject, scans in cohort.items()}
    pairs = {pair: subject for subject, order in orders.items() for pair in combinations(order, 2)}
    for (first, second), subject in pairs.items():
        if other := pairs.get((second, first)):
            raise FileError(
                f"{path}: {subject} has {first} before {second}, and {other} has it after. Number the visits."
            )
    return {subject: {visit: cohort[subject][visit] for visit in order} for subject, order in orders.items()}


def time_order(visits: Sequence[str]) -> list[str] | None:
    """Sort visits whose names tell their order: dates as 2024-01-31, or names that differ by one number."""
    first = [visit for visit in visits if visit.casefold() in _FIRST_VISITS]
    later = [visit for visit in visits if visit not in first]
    if len(first) > 1:
        return None
    if len(later) == 1 or all(map(_ISO_DATE.match, later)):
        return [*first, *sorted(later)]
    numbers = {visit: _NUMBER.findall(visit) for visit in later}
    words = {_NUMBER.sub("0", visit.casefold()).removesuffix("s") for visit in later}
    if len(words) > 1 or any(len(found) != 1 for found in numbers.values()):
        return None
    return [*first, *sorted(later, key=lambda visit: float(numbers[visit][0].replace(",", ".")))]


def _as_listed(visits: Sequence[str], path: Path) -> list[str]:
    if dates := [visit for visit in visits if _ANY_DATE.match(visit)]:
        raise FileError(f"{path}: the date {dates[0]} can be read in several ways. Write dates as 2024-01-31.")
    return sorted(visits, key=lambda visit: visit.casefold() not in _FIRST_VISITS)


def change_row(first: Row, later: Row, visits: Sequence[str], doubt: str = "", *, keep_doubtful: bool = False) -> Row:
    """Subtract a first visit's measurements from a later one's. A `doubt` leaves all of them empty."""
    warnings = [
        f"{when} visit: {row['warnings']}" for when, row in (("First", first), ("Later", later)) if row["warnings"]
    ]
    if doubt:
        warnings.insert(0, f"{'Doubtful, but kept' if keep_doubtful else 'Left empty'}: all changes, since {doubt}.")
    factor = math.nan if doubt and not keep_doubtful else 1
    changes = {name: factor * (float(later[name]) - float(first[name])) for name in later if name not in _DESCRIPTIVE}
    return {**later, "warnings": " ".join(warnings), **changes, "first_visit": visits[0], "visit": visits[1]}


def missing_change(visits: Sequence[str], reason: str) -> dict[str, str]:
    """Give the cells of a row that says why there is no change between two visits."""
    return {"knee": "", "side": "", "warnings": as_text(reason)} | dict(zip(_PAIR, map(as_text, visits), strict=True))


def gathered_row(change: Mapping[str, str], subject: str) -> dict[str, str]:
    """Lead a written row of change with its subject and visits. Outside a cohort it has only a knee's columns."""
    if not subject:
        return {name: cell for name, cell in change.items() if name not in _PAIR}
    return {"knee": change["knee"], "subject": as_text(subject)} | dict.fromkeys(_PAIR, "") | {**change}


def cohort_summary(changes: Iterable[Mapping[str, str]]) -> list[Row]:
    """Give the mean change of each measurement between each two visits, and its standardised response mean.

    That is the mean over the standard deviation. Visits that are named by their dates count by their number.
    """
    samples: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    n_visits: dict[str, int] = defaultdict(lambda: 1)
    for row in changes:
        n_visits[row["subject"]] += 1
        is_dated = _ANY_DATE.match(row["visit"])
        first, later = ("1", str(n_visits[row["subject"]])) if is_dated else (row["first_visit"], row["visit"])
        for name in (name for name in row if name not in _DESCRIPTIVE):
            samples[first, later, name] += [float(row[name])] if row[name] else []
    order = {visit: rank for rank, visit in enumerate(natural_sorted({visit for key in samples for visit in key[:2]}))}
    summary: list[Row] = []
    for (first, later, name), values in sorted(samples.items(), key=lambda item: [order[one] for one in item[0][:2]]):
        region, measure, unit = name.rsplit("_", 2)
        mean, spread = fmean(values or [math.nan]), stdev(values) if len(values) > 1 else math.nan
        summary.append(
            {"first_visit": first, "visit": later, "region": region, "measure": f"{measure}_{unit}"}
            | {"knees": len(values), "mean_change": mean, "sd": spread, "srm": mean / spread if spread else math.nan}
        )
    return summary
