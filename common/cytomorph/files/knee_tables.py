"""Tables about knees: their measurements, a cohort's visits, each knee's change, and the cohort's mean change."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from itertools import combinations
from pathlib import Path
from statistics import fmean, stdev

from cytomorph.errors import FileError
from cytomorph.files.disk import MEGABYTE, read_file
from cytomorph.files.landmarks.text import as_text, headed_rows
from cytomorph.files.names import natural_sorted
from cytomorph.knee.labels import FEMORAL_CARTILAGE, NAMES, PATELLAR_CARTILAGE, TIBIAL_CARTILAGE
from cytomorph.knee.measuring import MeasuredKnee
from cytomorph.knee.measuring.support import PARTS, PATELLAR_PARTS

KneeRow = Mapping[str, str | float]

# The column of each field of `RegionMeasures`: an abbreviation of Eckstein et al. (2006), an underscore and a unit.
_COLUMNS = {
    "volume": "VC_mm3",
    "bone_area": "tAB_mm2",
    "covered_area": "cAB_mm2",
    "denuded_percent": "dAB_percent",
    "thickness": "ThCtAB_mm",
    "covered_thickness": "ThCcAB_mm",
}

_HEADINGS = ("subject", "visit", "scan")
_PAIR = ("first_visit", "visit")
# The columns of measurements.csv that are not measurements, and those that a cohort's table adds.
_DESCRIPTIVE = ("knee", "side", "warnings", "central_femur_percent", "subject", *_PAIR)
_FIRST_VISITS = frozenset({"baseline", "bl", "pre", "before", "screening"})
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d\b")
_ANY_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+|(19|20)\d{6}")


def measurement_row(name: str, side: str, knee: MeasuredKnee, warnings: Sequence[str] = ()) -> KneeRow:
    """Lay a knee's measurements out as a row of `measurements.csv`."""
    row: dict[str, str | float] = {"knee": name, "side": side, "warnings": " ".join(warnings)}
    row["central_femur_percent"] = round(100 * knee.central_share)
    row |= {_volume_column(NAMES[value]): knee.volumes[value] for value in (FEMORAL_CARTILAGE, TIBIAL_CARTILAGE)}
    for region, measures in knee.regions.items():
        row |= {f"{region}_{column}": getattr(measures, field) for field, column in _COLUMNS.items()}
    # It comes last, so that the columns of earlier tables keep their places.
    return row | {_volume_column(NAMES[PATELLAR_CARTILAGE]): knee.volumes[PATELLAR_CARTILAGE]}


def _volume_column(part: str) -> str:
    return f"{part.replace(' ', '_')}_VC_mm3"


def read_row(path: Path) -> dict[str, str]:
    """Read one knee's table back. It is empty if the file is gone, or is no longer such a table."""
    if not path.is_file():
        return {}
    text = read_file(path, MEGABYTE).decode("utf-8-sig", errors="replace")
    try:
        row = next(csv.DictReader(text.splitlines(), restval=""), {})
    except csv.Error:
        return {}
    return row if row.keys() >= {"side", "warnings"} else {}


def empty_parts(row: Mapping[str, str]) -> list[str]:
    """Name the plates and the whole cartilages that a row leaves empty, but not those of a patella that is absent."""
    parts = [part for part in PARTS if part not in PATELLAR_PARTS or "patella" in row.get("warnings", "")]
    return [part for part in parts if row.get(_volume_column(part)) == ""]


def table_to_bytes(rows: Sequence[KneeRow]) -> bytes:
    """Write CSV, leaving a cell empty where there is no value."""
    return joined_table({heading: _cell(value) for heading, value in row.items()} for row in rows)


def table_rows(table: bytes) -> list[dict[str, str]]:
    """Read back the cells of a table that we wrote."""
    rows = csv.DictReader(StringIO(table.decode(errors="replace")), restval="")
    return [{heading: row[heading] for heading in rows.fieldnames or ()} for row in rows]


def joined_table(rows: Iterable[Mapping[str, str]]) -> bytes:
    """Write cells as they are. Columns are matched by their headings, which differ between versions."""
    rows, text = list(rows), StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(heading for row in rows for heading in row), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode(errors="replace")


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return as_text(" ".join(value.split()))
    return "" if math.isnan(value) else f"{round(value, 4):z.10g}"


def read_cohort(path: Path) -> dict[str, dict[str, Path]]:
    """Read the columns subject, visit and scan. Give each subject's scans by visit, in time order."""
    headings, rows = headed_rows(path, _HEADINGS)
    if not rows:
        raise FileError(f"{path}: needs the headings subject, visit and scan, and below them a row for each scan.")
    columns = [headings.index(heading) for heading in _HEADINGS]
    cohort: dict[str, dict[str, Path]] = defaultdict(dict)
    spellings: dict[tuple[int, str], str] = {}
    for line, cells in rows:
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


def change_row(
    first: KneeRow, later: KneeRow, visits: Sequence[str], doubt: str = "", *, keep_doubtful: bool = False
) -> KneeRow:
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


def cohort_summary(changes: Iterable[Mapping[str, str]]) -> list[KneeRow]:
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
    summary: list[KneeRow] = []
    for (first, later, name), values in sorted(samples.items(), key=lambda item: [order[one] for one in item[0][:2]]):
        region, measure, unit = name.rsplit("_", 2)
        mean, spread = fmean(values or [math.nan]), stdev(values) if len(values) > 1 else math.nan
        summary.append(
            {"first_visit": first, "visit": later, "region": region, "measure": f"{measure}_{unit}"}
            | {"knees": len(values), "mean_change": mean, "sd": spread, "srm": mean / spread if spread else math.nan}
        )
    return summary
