"""From what a parser found to a checked table. The rules that hold for every format are here."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.dataset import Curve, Origin, Specimen
from cytomorph.errors import LandmarkFileError
from cytomorph.files.choices import YAxis
from cytomorph.files.disk import MAX_LANDMARKS, MAX_POINTS
from cytomorph.files.landmarks.marks import DECIMALS, Point, has_check_digits, settled
from cytomorph.files.landmarks.pixels import EDGE_TOLERANCE
from cytomorph.files.landmarks.table import LandmarkTable
from cytomorph.files.names import counted, differ_only_by_number, natural_sorted, some_of, without_image_suffix

# How tpsDig writes a missing point, and the customary code in other morphometric files.
SENTINELS = ((-1.0, -1.0), (9999.0, 9999.0))


class ParsedSpecimen:
    """Collects one specimen's points while the file's landmarks are not yet known.

    `where` is its file and line, for messages. `fields` are keyword arguments of `Specimen`, such as `scale`. `cells`
    holds a table's other columns, by heading and landmark.
    """

    def __init__(self, where: str, image: str, **fields: Any) -> None:
        self.where, self.image, self.fields = where, image, fields
        self.points: dict[str, Point] = {}
        self.curves: dict[str, Curve] = {}
        self.cells: dict[str, dict[str, str]] = {}

    def add_curve(self, name: str, points: Sequence[Point], *, closed: bool = False) -> None:
        """Add a traced line. Without a name, it is numbered."""
        name = unicodedata.normalize("NFC", name.strip()) or str(len(self.curves) + 1)
        if name in self.curves:
            raise LandmarkFileError(f"{self.where}: {self.image} has two curves called {name}. Join or rename them.")
        gaps = [point[:2] in SENTINELS or math.isnan(point.x + point.y) for point in points]
        marked = settled(
            [one._replace(x=math.nan, y=math.nan) if gap else one for one, gap in zip(points, gaps, strict=True)]
        )
        values, origin = _values(marked), tuple(point.origin for point in marked)
        self.curves[name] = Curve(name, values[:, :2], closed, origin, values[:, 2], values[:, 3])

    def add(self, name: str | None, point: Point, where: str | None = None) -> str:
        """Add a point, and give its name. Without one, it is numbered by its position."""
        name, where = (
            str(len(self.points) + 1) if name is None else unicodedata.normalize("NFC", name),
            where or self.where,
        )
        if not name:
            raise LandmarkFileError(f"{where}: a point has no landmark name.")
        if name in self.points:
            raise LandmarkFileError(f"{where}: {self.image} has two points for landmark {name}. Remove one of them.")
        if math.isnan(point.x) != math.isnan(point.y):
            raise LandmarkFileError(f"{where}: landmark {name} has only one of its two coordinates.")
        if len(self.points) == MAX_LANDMARKS:
            raise LandmarkFileError(f"{where}: {self.image} is over the limit of {MAX_LANDMARKS:,} landmarks.")
        self.points[name] = point._replace(x=math.nan, y=math.nan) if point[:2] in SENTINELS else point
        return name


@dataclass
class ParsedFile:
    """What every parser returns: a file's specimens, which `assemble` checks and makes a `LandmarkTable` of.

    The fields after `entries` become those of the same names in that table, which describes them.
    """

    entries: list[ParsedSpecimen]
    y_axis: YAxis | None
    named: bool = True
    notes: list[str] = field(default_factory=list)
    unit: str | None = None
    aliases: dict[str, str] = field(default_factory=dict)


def three_dimensional(where: str) -> LandmarkFileError:
    """Word the error for 3D landmarks."""
    return LandmarkFileError(f"{where}: holds 3D landmarks. Only 2D positions on images can be used.")


def ungrouped(where: str, label: str) -> LandmarkFileError:
    """Word the error for a point that belongs to none of an image's specimens."""
    return LandmarkFileError(f"{where}: has several specimens, and {label!r} belongs to none. Put it into its group.")


def numbered(entries: list[ParsedSpecimen]) -> list[ParsedSpecimen]:
    """Give the specimens on one image their numbers, if there are several."""
    for number, entry in enumerate(entries if len(entries) > 1 else (), start=1):
        entry.fields["number"] = number
    return entries


def numbered_by_image(entries: list[ParsedSpecimen]) -> list[ParsedSpecimen]:
    """Give numbers to the specimens of a format whose every record is another one."""
    by_image: dict[str, list[ParsedSpecimen]] = {}
    for entry in entries:
        by_image.setdefault(entry.image, []).append(entry)
    return [entry for several in by_image.values() for entry in numbered(several)]


def named_twice(parsed: ParsedFile, stated: str) -> ParsedFile:
    """Weigh the name that a file of one image states for it against the file's own name, which wins."""
    name = re.split(r"[\\/]", stated)[-1]
    for entry in parsed.entries:
        folder, slash, own = entry.image.rpartition("/")
        if without_image_suffix(name).casefold() == without_image_suffix(own).casefold():
            entry.image = folder + slash + name
        elif stated:
            parsed.aliases[entry.image] = stated
    return parsed


def assemble(source: str, parsed: ParsedFile) -> LandmarkTable:
    """Check what a parser found, and make a table of it."""
    entries = parsed.entries
    if not entries:
        raise LandmarkFileError(f"{source}: lists no specimens.")
    if not parsed.named:
        _check_equal_counts(entries)
    names = _landmark_order(source, entries)
    specimens = [_specimen(entry, names) for entry in entries]
    _check_positions(np.array([specimen.points for specimen in specimens]), parsed, names)
    states_origins = any(point.origin for entry in entries for point in entry.points.values())
    notes = parsed.notes + _remarks(specimens, parsed.aliases)
    return LandmarkTable(
        source, names, specimens, parsed.y_axis, notes, parsed.unit, parsed.named, states_origins, parsed.aliases
    )


def _specimen(entry: ParsedSpecimen, names: Sequence[str]) -> Specimen:
    points = settled(_with_checked_digits([entry.points.get(name, Point()) for name in names]))
    values, curves = _values(points), tuple(entry.curves.values())
    if not np.nan_to_num(values[:, :2]).any():  # Zeros throughout stand for "not digitised yet".
        values[:, :2] = np.nan
    origin = tuple(point.origin for point in points)
    specimen = Specimen(
        entry.image,
        values[:, :2],
        origin=origin,
        confidence=values[:, 2],
        radius=values[:, 3],
        curves=curves,
        **entry.fields,
    )
    extras = {
        heading: next(iter(cells.values())) if len({*cells.values()}) == 1 else tuple(cells.get(n, "") for n in names)
        for heading, cells in entry.cells.items()
    }
    return replace(specimen, extras={**specimen.extras, **extras}) if extras else specimen


def _values(points: Sequence[Point]) -> FloatArray:
    return np.array([(point.x, point.y, point.confidence, point.radius) for point in points], float).reshape(-1, 4)


def _with_checked_digits(points: list[Point]) -> list[Point]:
    """Find the predictions that MorphoJ's text marks. One point in a million has such digits by chance."""
    marked = [point.origin is None and has_check_digits(point) for point in points]
    if not any(marked):
        return points
    return [
        Point(round(point.x, DECIMALS), round(point.y, DECIMALS), Origin.PREDICTED)
        if is_marked
        else point._replace(origin=point.origin or Origin.CORRECTED)
        for point, is_marked in zip(points, marked, strict=True)
    ]


def _check_equal_counts(entries: Sequence[ParsedSpecimen]) -> None:
    counts = Counter(len(entry.points) for entry in entries if entry.points)
    if len(counts) > 1:
        usual = counts.most_common(1)[0][0]
        odd = next(entry for entry in entries if len(entry.points) not in (0, usual))
        raise LandmarkFileError(
            f"{odd.where}: {odd.image} has {counted(len(odd.points), 'landmark')}, but others have {usual}. "
            "Without names there is no telling which is which, so write a missing one as -1 -1."
        )


def _landmark_order(source: str, entries: Sequence[ParsedSpecimen]) -> tuple[str, ...]:
    """Sort names that differ only by a number, since many programs sort them as text. Otherwise keep their order."""
    distinct = {name for entry in entries for name in entry.points}
    if len(distinct) > MAX_LANDMARKS or len(distinct) * len(entries) > MAX_POINTS:
        raise LandmarkFileError(
            f"{source}: {len(distinct):,} landmarks on {len(entries):,} specimens is over the limit of "
            f"{MAX_LANDMARKS:,} landmarks or {MAX_POINTS:,} points."
        )
    _check_spelling(source, distinct, entries)
    if differ_only_by_number(distinct):
        return tuple(natural_sorted(distinct))
    order: list[str] = []
    for entry in sorted(entries, key=lambda entry: -len(entry.points)):
        previous = None
        for name in entry.points:
            if name in distinct:
                distinct.remove(name)
                order.insert(0 if previous is None else order.index(previous) + 1, name)
            previous = name
    return tuple(order)


def _check_spelling(source: str, names: set[str], entries: Sequence[ParsedSpecimen]) -> None:
    """Refuse "Nasion" on some images and "nasion" on others, which would be trained as two landmarks."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        other = seen.setdefault(
            re.sub(r"^0+(?=[0-9])|[\s_]|\.$", "", unicodedata.normalize("NFKC", name).casefold()), name
        )
        if other != name and not any(name in entry.points and other in entry.points for entry in entries):
            raise LandmarkFileError(
                f"{source}: some images have landmark {other!r} and others {name!r}. If they are one, spell them alike."
            )


def _check_positions(points: FloatArray, parsed: ParsedFile, names: Sequence[str]) -> None:
    """Refuse a file of aligned or scaled shapes. A rare stray point costs only its own image, later."""
    if parsed.unit not in (None, "px", "imagej"):
        return
    present = np.isfinite(points[..., 0])
    if not present.any():
        return
    largest = np.nanmax(np.abs(points))
    suspect = (points < (0 if largest < 10 else -EDGE_TOLERANCE)).any(axis=2)
    if largest < 1:
        suspect = present
    if suspect.sum() > 0.1 * present.sum():
        specimen, landmark = np.argwhere(suspect)[0]
        x, y = points[specimen, landmark]
        raise LandmarkFileError(
            f"{parsed.entries[specimen].where}: landmark {names[landmark]} is at ({x:g}, {y:g}). "
            "Negative or tiny values cannot be pixel positions, and only the pair -1 -1 marks a missing point. These "
            "look like aligned, centred or scaled shapes: use the file as it was digitised."
        )


def _has_traced(specimen: Specimen) -> bool:
    return any(np.isfinite(curve.points).any() for curve in specimen.curves)


def _remarks(specimens: Sequence[Specimen], aliases: dict[str, str]) -> list[str]:
    findings = {
        "A file's name and its content name different images": [f"{a} (not {b})" for a, b in aliases.items()],
        "Not digitised": [one.label for one in specimens if not (one.is_digitised or _has_traced(one))],
        "A point at 0, 0 is taken as a position, not as a gap": [
            specimen.image for specimen in specimens if (specimen.points == 0).all(axis=1).any()
        ],
    }
    return [
        f"{what} ({counted(len(found), 'specimen')}): {some_of(found)}." for what, found in findings.items() if found
    ]
