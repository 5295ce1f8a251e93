"""The columns of a written table besides its coordinates. Each is there only if it has something to say."""

from collections.abc import Sequence

from cytomorph.dataset import Origin
from cytomorph.files.landmarks.grid import as_text
from cytomorph.files.landmarks.marks import position_cells
from cytomorph.files.landmarks.numbers import is_number, spell
from cytomorph.files.landmarks.table import LandmarkTable
from cytomorph.files.landmarks.tables.headings import find_roles

_TRUTHS = {None: "", True: "TRUE", False: "FALSE"}


def one_line(name: str) -> str:
    return " ".join(name.splitlines()).strip()


def cell(name: str) -> str:
    return as_text(one_line(name))


def specimen_columns(table: LandmarkTable) -> dict[str, list[str]]:
    """Give a cell for each specimen, by heading."""
    specimens = table.specimens
    has_several = any(one.number for one in specimens)
    own = {
        "specimen": [str(one.number or 1) if has_several else "" for one in specimens],
        "id": [cell(one.id or "") for one in specimens],
        "scale": [spell(one.scale) for one in specimens],
        "mirrored": [_TRUTHS[one.mirrored] for one in specimens],
        "reflected": [_TRUTHS[one.reflected] for one in specimens],
        "group": [cell(one.group or "") for one in specimens],
        "as_displayed": [_TRUTHS[one.as_displayed] for one in specimens],
    }
    others = {
        _other_heading(heading): [_other_cell(str(one.extras.get(heading, ""))) for one in specimens]
        for heading, is_per_point in _other_headings(table).items()
        if not is_per_point
    }
    return {heading: cells for heading, cells in own.items() if any(cells)} | others


def point_columns(table: LandmarkTable) -> dict[str, list[Sequence[str]]]:
    """Give a cell for each point of each specimen, by heading."""
    specimens = table.specimens
    columns: dict[str, list[Sequence[str]]] = {}
    if any((one.confidence >= 0).any() or (one.radius >= 0).any() for one in specimens):
        columns["confidence"] = [[*map(spell, one.confidence.tolist())] for one in specimens]
        columns["radius"] = [[*map(spell, one.radius.tolist())] for one in specimens]
    for heading in (heading for heading, is_per_point in _other_headings(table).items() if is_per_point):
        values = (one.extras.get(heading, "") for one in specimens)
        columns[_other_heading(heading)] = [
            [*map(_other_cell, [cells] * len(table.names) if isinstance(cells, str) else cells)] for cells in values
        ]
    origins = {origin for one in specimens for origin in one.origin}
    if Origin.PREDICTED in origins:
        columns["predicted_at"] = [position_cells(one) for one in specimens]
    if table.states_origins or origins - {None, Origin.PLACED}:
        columns["origin"] = [[origin or "" for origin in one.origin] for one in specimens]
    return columns


def _other_headings(table: LandmarkTable) -> dict[str, bool]:
    """Tell for each whether it has a value for each point."""
    headings: dict[str, bool] = {}
    for specimen in table.specimens:
        for heading, cells in specimen.extras.items():
            headings[heading] = headings.get(heading, False) or isinstance(cells, tuple)
    return headings


def _other_heading(heading: str) -> str:
    """Keep a user's column from being read back as one of ours."""
    return cell(f"other {heading}" if find_roles([heading]) else heading)


def _other_cell(text: str) -> str:
    return text if is_number(text) else cell(text)
