"""Tables with one row per knee."""

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from pathlib import Path

from cytomorph.files.disk import read_file
from cytomorph.files.landmarks.grid import as_text
from cytomorph.files.limits import MEGABYTE
from cytomorph.knee.labels import FEMORAL_CARTILAGE, NAMES, PATELLAR_CARTILAGE, TIBIAL_CARTILAGE
from cytomorph.knee.measuring import MeasuredKnee
from cytomorph.knee.measuring.support import PARTS, PATELLAR_PARTS

Row = Mapping[str, str | float]

# The abbreviations of Eckstein et al. (2006), with their units.
_COLUMNS = {
    "volume": "VC_mm3",
    "bone_area": "tAB_mm2",
    "covered_area": "cAB_mm2",
    "denuded_percent": "dAB_percent",
    "thickness": "ThCtAB_mm",
    "covered_thickness": "ThCcAB_mm",
}


def measurement_row(name: str, side: str, knee: MeasuredKnee, warnings: Sequence[str] = ()) -> Row:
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


def table_to_bytes(rows: Sequence[Row]) -> bytes:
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
