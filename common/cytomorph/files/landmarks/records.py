"""From what a parser found to a checked table. The rules that hold for every format are here."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.files.choices import YAxis
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.table import EDGE_TOLERANCE, LandmarkTable, Specimen
from cytomorph.files.limits import MAX_LANDMARKS, MAX_POINTS
from cytomorph.files.names import counted, differ_only_by_number, natural_sorted, some_of

# How tpsDig writes a missing point, and the customary code in other morphometric files.
SENTINELS = (-1.0, 9999.0)


@dataclass
class Record:
    """One specimen as a file gives it. `where` locates it for messages; each point is (x, y, confidence, radius)."""

    where: str
    image: str
    id: str | None = None
    scale: float | None = None
    height: float | None = None
    points: dict[str, tuple[float, float, float, float]] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)

    def add(
        self, name: str | None, x: float, y: float, where: str, confidence: float = math.nan, radius: float = math.nan
    ) -> None:
        """Add a point. Without a name, it is numbered by its position."""
        name = str(len(self.points) + 1) if name is None else name
        if not name:
            raise LandmarkFileError(f"{where}: a point has no landmark name.")
        if name in self.points:
            raise LandmarkFileError(f"{where}: {self.image} has two points for landmark {name}. Remove one of them.")
        if math.isnan(x) != math.isnan(y):
            raise LandmarkFileError(f"{where}: landmark {name} has only one of its two coordinates.")
        if len(self.points) == MAX_LANDMARKS:
            raise LandmarkFileError(f"{where}: {self.image} is over the limit of {MAX_LANDMARKS:,} landmarks.")
        self.points[name] = (x, y, confidence, radius)


@dataclass
class Parsed:
    """A file's records. If its landmarks are not `named`, only their position in a record identifies them."""

    records: list[Record]
    y_axis: YAxis | None
    named: bool = True
    notes: list[str] = field(default_factory=list)


def three_dimensional(where: str) -> LandmarkFileError:
    return LandmarkFileError(f"{where}: holds 3D landmarks. Only 2D positions on images can be used.")


def several_animals(where: str, detail: str) -> LandmarkFileError:
    return LandmarkFileError(
        f"{where}: has several animals or objects in one image ({detail}). "
        "Cytomorph places one set of landmarks on an image, so crop the images to one specimen each."
    )


def assemble(source: str, parsed: Parsed) -> LandmarkTable:
    records, notes = parsed.records, list(parsed.notes)
    if not records:
        raise LandmarkFileError(f"{source}: lists no specimens.")
    if not parsed.named:
        _check_equal_counts(records)
    names = _landmark_order(source, records)
    values = np.full((len(records), len(names), 4), np.nan)
    column = {name: index for index, name in enumerate(names)}
    for row, record in zip(values, records, strict=True):
        if record.points:
            row[[column[name] for name in record.points]] = list(record.points.values())

    points = values[..., :2]
    for sentinel in SENTINELS:
        values[(points == sentinel).all(axis=2)] = np.nan
    values[~np.nan_to_num(points).any(axis=(1, 2))] = np.nan  # Zeros throughout stand for "not digitised yet".
    _check_pixel_positions(points, records, names)

    specimens = [_specimen(record, row, names) for record, row in zip(records, values, strict=True)]
    return LandmarkTable(source, names, specimens, parsed.y_axis, notes + _remarks(specimens))


def _specimen(record: Record, values: FloatArray, names: Sequence[str]) -> Specimen:
    confidence, radius = values.T[2:] if np.isfinite(values[:, 2:]).any() else (None, None)
    origin = tuple(record.origins.get(name, "") for name in names) if record.origins else None
    return Specimen(record.image, values[:, :2], record.id, record.scale, record.height, confidence, radius, origin)


def _check_equal_counts(records: Sequence[Record]) -> None:
    counts = Counter(len(record.points) for record in records if record.points)
    if len(counts) > 1:
        usual = counts.most_common(1)[0][0]
        odd = next(record for record in records if len(record.points) not in (0, usual))
        raise LandmarkFileError(
            f"{odd.where}: {odd.image} has {counted(len(odd.points), 'landmark')}, but others have {usual}. "
            "Without names there is no telling which is which, so write a missing one as -1 -1."
        )


def _landmark_order(source: str, records: Sequence[Record]) -> tuple[str, ...]:
    """Sort names that differ only by a number, since many programs sort them as text. Otherwise keep their order."""
    distinct = {name for record in records for name in record.points}
    if len(distinct) > MAX_LANDMARKS or len(distinct) * len(records) > MAX_POINTS:
        raise LandmarkFileError(
            f"{source}: {len(distinct):,} landmarks on {len(records):,} specimens is over the limit of "
            f"{MAX_LANDMARKS:,} landmarks or {MAX_POINTS:,} points."
        )
    _check_spelling(source, distinct, records)
    if differ_only_by_number(distinct):
        return tuple(natural_sorted(distinct))
    order: list[str] = []
    for record in sorted(records, key=lambda record: -len(record.points)):
        previous = None
        for name in record.points:
            if name in distinct:
                distinct.remove(name)
                order.insert(0 if previous is None else order.index(previous) + 1, name)
            previous = name
    return tuple(order)


def _check_spelling(source: str, names: set[str], records: Sequence[Record]) -> None:
    """Refuse "Nasion" on some images and "nasion" on others, which would be trained as two landmarks."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        other = seen.setdefault(
            re.sub(r"^0+(?=[0-9])|[\s_]|\.$", "", unicodedata.normalize("NFKC", name).casefold()), name
        )
        if other != name and not any(name in record.points and other in record.points for record in records):
            raise LandmarkFileError(
                f"{source}: some images have landmark {other!r} and others {name!r}. If they are one, spell them alike."
            )


def _check_pixel_positions(points: FloatArray, records: Sequence[Record], names: Sequence[str]) -> None:
    """Refuse a file of aligned or scaled shapes. A rare stray point costs only its own image, later."""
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
            f"{records[specimen].where}: landmark {names[landmark]} is at ({x:g}, {y:g}). Negative or tiny values "
            "cannot be pixel positions, and only the pair -1 -1 marks a missing point. These look like aligned, "
            "centred or scaled shapes: use the file as it was digitised."
        )


def _remarks(specimens: Sequence[Specimen]) -> list[str]:
    findings = {
        "Not digitised": [specimen.image for specimen in specimens if not specimen.is_digitised],
        "A point at 0, 0 is taken as a position, not as a gap": [
            specimen.image for specimen in specimens if (specimen.points == 0).all(axis=1).any()
        ],
    }
    return [
        f"{what} ({counted(len(found), 'specimen')}): {some_of(found)}." for what, found in findings.items() if found
    ]
