"""The report of a knee's change from its first visit to a later one."""

from collections.abc import Sequence

from cytomorph.files.knee_tables import Row
from cytomorph.knee.measuring import MeasuredKnee
from cytomorph.report.knee import cell, region_names
from cytomorph.report.knee_maps import change_figure
from cytomorph.report.page import figure_uri, render_page

_DECIMALS = {"ThCtAB_mm": 2, "dAB_percent": 1, "VC_mm3": 0}


def change_report(rows: tuple[Row, Row, Row], knees: Sequence[MeasuredKnee] | None) -> bytes:
    """Show the rows of the first visit, of the later one and of the change, and with the two `knees` its maps."""
    first, later, change = rows

    def cells(region: str) -> list[str]:
        return [
            cell(float(row[f"{region}_{measure}"]), decimals, "+" if row is change else "")
            for measure, decimals in _DECIMALS.items()
            for row in rows
        ]

    return render_page(
        "knee-change.html",
        title=f"Change from {first['knee']} to {later['knee']}",
        warnings=change["warnings"],
        maps=knees and figure_uri(change_figure(*knees)),
        rows=[(region, meaning, is_plate, cells(region)) for region, meaning, is_plate in region_names()],
    )
