"""A label map with the numbers that may be reported of it, and every reason for doubt."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cytomorph.knee.choices import Side
from cytomorph.knee.evidence import Gaps
from cytomorph.knee.measuring.knee import MeasuredKnee, measure_knee
from cytomorph.knee.measuring.support import find_doubts, shaded, without
from cytomorph.surfaces.volume import Volume

_LEFT_EMPTY, _KEPT = "Left empty", "Doubtful, but kept"
_VERDICT = re.compile(rf"(?:{_LEFT_EMPTY}|{_KEPT}): ([\w, ]+?), since (.+?)\.(?: |$)")


@dataclass(frozen=True)
class Assessment:
    """`knee` is None if the map could not be measured, and NaN wherever a number is left empty."""

    labels: Volume
    knee: MeasuredKnee | None
    warnings: tuple[str, ...]


def assess(
    labels: Volume,
    warnings: Sequence[str] = (),
    *,
    gaps: Gaps | None = None,
    known_doubts: Mapping[str, str] | None = None,
    lies_as: Side = "unknown",
    central_share: float = 0.6,
    keep_doubtful: bool = False,
) -> Assessment:
    """Measure as `measure_knee` does, and add to the `warnings` what is doubtful and why."""
    knee, gaps = measure_knee(labels, central_share=central_share, lies_as=lies_as), gaps or Gaps.joined()
    doubts = {**(known_doubts or {}), **find_doubts(knee, gaps)}
    knee = shaded(knee, gaps)
    verdict = _KEPT if keep_doubtful else _LEFT_EMPTY
    parts = {reason: [part for part in doubts if doubts[part] == reason] for reason in doubts.values()}
    verdicts = [f"{verdict}: {', '.join(names)}, since {reason}." for reason, names in parts.items()]
    news = [warning for warning in knee.warnings if not any(warning in earlier for earlier in warnings)]
    return Assessment(labels, knee if keep_doubtful else without(knee, doubts, gaps), (*warnings, *news, *verdicts))


def split_warnings(text: str) -> tuple[str, dict[str, str]]:
    """Part the joined warnings of an assessment into the others, and the reason for each doubtful part."""
    doubts = {part: reason for parts, reason in _VERDICT.findall(text) for part in parts.split(", ")}
    return _VERDICT.sub("", text).strip(), doubts
