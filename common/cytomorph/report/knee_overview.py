"""A batch of knees on one page, worst first."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cytomorph.files.knee_tables import empty_parts
from cytomorph.files.names import natural_key
from cytomorph.knee.measuring import SUB_REGIONS
from cytomorph.report.page import render_page

_FAILURES = re.compile(rb'<div hidden id="cytomorph-failures">(\{.*\})</div>')


@dataclass(frozen=True)
class OverviewRow:
    """A result: the relative path of its report, and its row of measurements, which is empty if it has none."""

    name: str
    report: str
    row: Mapping[str, str]

    def numbers(self, column: str) -> list[float]:
        """Give each plate's, or NaN."""
        cells = (self.row.get(f"{plate}_{column}", "") for plate in SUB_REGIONS)
        return [float(cell) if re.fullmatch(r"\d+\.?\d*", cell) else math.nan for cell in cells]

    @property
    def thicknesses(self) -> list[str]:
        """Each plate's thickness, as text."""
        return ["\u2013" if math.isnan(value) else f"{value:.2f}" for value in self.numbers("ThCtAB_mm")]

    @property
    def denuded(self) -> float | None:
        """The largest share of a plate that is bare, in percent."""
        return max((value for value in self.numbers("dAB_percent") if not math.isnan(value)), default=None)

    @property
    def concern(self) -> tuple[bool, int, bool, float]:
        """A sort key. Much bare bone is either severe disease or a fault, and worth a look either way."""
        return not self.row, len(empty_parts(self.row)), bool(self.row.get("warnings")), self.denuded or 0


def overview_page(entries: Sequence[OverviewRow], failures: Mapping[str, str]) -> bytes:
    """Make the page, with the scans that failed by name."""
    by_name = sorted(entries, key=lambda entry: natural_key(entry.name))
    return render_page(
        "knee-overview.html",
        title="Knees, worst first",
        entries=sorted(by_name, key=lambda entry: entry.concern, reverse=True),
        n_flagged=sum(any(entry.concern[:3]) for entry in entries),
        failures=dict(failures),
        plates=list(SUB_REGIONS),
    )


def failures_on(page: bytes) -> dict[str, str] | None:
    """Read back the scans that failed, which have no folder to say so. None if the page is not an overview."""
    try:
        return json.loads(found[1]) if (found := _FAILURES.search(page)) else None
    except ValueError:
        return None
