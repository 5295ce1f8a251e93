"""A label map with the numbers that may be reported of it, and every reason for doubt."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cytomorph.knee.choices import Side
from cytomorph.knee.evidence import Gaps
from cytomorph.knee.measuring.knee import MeasuredKnee, measure_visits
from cytomorph.knee.measuring.support import find_doubts, with_parts_emptied, with_unseen_marked
from cytomorph.surfaces.volume import Volume

_LEFT_EMPTY, _KEPT = "Left empty", "Doubtful, but kept"
_VERDICT = re.compile(rf"(?:{_LEFT_EMPTY}|{_KEPT}): ([\w, ]+?), since (.+?)\.(?: |$)")


@dataclass(frozen=True)
class Assessment:
    """A knee's measurements, with the warnings about them.

    `knee` is None if the map could not be measured, and NaN wherever a number is left empty.
    """

    labels: Volume
    knee: MeasuredKnee | None
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class KneeMap:
    """A label map, with what is known of it besides.

    Attributes
    ----------
    gaps
        Where the scan does not show the joint's surface. None if that is not known.
    doubts
        The reason for each part that an earlier assessment found doubtful.
    lies_as
        The knee's side in the map's coordinates, which decides medial and lateral.
    name
        The visit's name, for errors.
    """

    labels: Volume
    warnings: Sequence[str] = ()
    gaps: Gaps | None = None
    doubts: Mapping[str, str] = field(default_factory=dict)
    lies_as: Side = "unknown"
    name: str = ""


def assess(
    visits: Sequence[KneeMap], *, central_share: float = 0.6, keep_doubtful: bool = False, n_jobs: int = 1
) -> list[Assessment]:
    """Measure one or more visits of a knee, and add to the warnings of each what is doubtful and why."""
    maps, sides, names = zip(*((visit.labels, visit.lies_as, visit.name) for visit in visits), strict=True)
    knees = measure_visits(maps, sides, names, central_share=central_share, n_jobs=n_jobs)
    return [_assess_visit(visit, knee, keep_doubtful) for visit, knee in zip(visits, knees, strict=True)]


def _assess_visit(visit: KneeMap, knee: MeasuredKnee, keep_doubtful: bool) -> Assessment:
    labels, warnings, gaps = visit.labels, visit.warnings, visit.gaps or Gaps.joined()
    doubts = {**visit.doubts, **find_doubts(knee, gaps)}
    knee = with_unseen_marked(knee, gaps)
    verdict = _KEPT if keep_doubtful else _LEFT_EMPTY
    parts = {reason: [part for part in doubts if doubts[part] == reason] for reason in doubts.values()}
    verdicts = [f"{verdict}: {', '.join(names)}, since {reason}." for reason, names in parts.items()]
    news = [warning for warning in knee.warnings if not any(warning in earlier for earlier in warnings)]
    reported = knee if keep_doubtful else with_parts_emptied(knee, doubts, gaps)
    return Assessment(labels, reported, (*warnings, *news, *verdicts))


def split_warnings(text: str) -> tuple[str, dict[str, str]]:
    """Part the joined warnings of an assessment into the others, and the reason for each doubtful part."""
    doubts = {part: reason for parts, reason in _VERDICT.findall(text) for part in parts.split(", ")}
    return _VERDICT.sub("", text).strip(), doubts
