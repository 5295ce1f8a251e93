"""TPS, as tpsDig, geomorph and their relatives write it. Its y axis points up."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import SENTINELS, ParsedFile, ParsedSpecimen, three_dimensional
from cytomorph.files.landmarks.marks import Point, read_comment
from cytomorph.files.landmarks.text import NumberReader, is_number_or_gap, numbered_lines
from cytomorph.files.names import counted, some_of, without_image_suffix

COMMENT = "comment"

# A comma separates x from y only where it cannot be a decimal mark.
_SEPARATOR = re.compile(r"[\s;]+|,\s+|,(?=[0-9-]+\.)")
_LABELS = ("IMAGE", "ID", "SCALE")
_CURVE_GROUPS = ("CURVES", "OUTLINES")
_WITH_ROWS = ("LM", "POINTS", "CHAIN", "RADII", "RADIIXY")
_KNOWN = (*_LABELS, *_CURVE_GROUPS, "LM", "POINTS", "COMMENT", "COMMENTS", "*ID")


@dataclass
class _Block:
    """A KEY=value line, with the rows below it."""

    line: int
    key: str
    value: str
    rows: list[tuple[int, str]] = field(default_factory=list)


class _Traced(NamedTuple):
    points: list[Point]
    closed: bool


def looks_like_tps(text: str) -> bool:
    """Recognise TPS by its LM= lines."""
    return re.search(r"^[ \t]*LM3?[ \t]*=", text, re.IGNORECASE | re.MULTILINE) is not None


def parse_tps(text: str, source: str, image: str) -> ParsedFile:
    """Parse TPS. `image` names a lone specimen that has no name."""
    blocks = _blocks(text, source)
    specimens, numbers = list(_group_by_specimen(blocks, source)), NumberReader()
    curves, notes = _sound_curves(specimens, source, numbers)
    entries = [_entry(group, own, source, numbers) for group, own in zip(specimens, curves, strict=True)]
    numbers.check_unambiguous()
    for number, entry in enumerate(entries, start=1):
        label = entry.fields["id"]
        if len(entries) == 1 and (label or "0").isdecimal():  # tpsDig counts a file's specimens from 0.
            label = image
        entry.image = entry.image or label or f"specimen {number}"
    if unknown := [f"{key}=" for key in dict.fromkeys(block.key for block in blocks) if key not in _KNOWN]:
        notes.append(f"Passed over the lines that start with {some_of(unknown)}.")
    name, label = entries[0].image, entries[0].fields["id"]
    aliases = {name: image} if len(entries) == 1 and name == label == without_image_suffix(name) != image else {}
    return ParsedFile(entries, "up", named=False, notes=notes, aliases=aliases)


def _blocks(text: str, source: str) -> list[_Block]:
    blocks: list[_Block] = []
    unfinished: _Block | None = None
    for line, content in numbered_lines(text):
        if content.startswith("#"):
            continue
        key, equals, value = (part.strip() for part in content.partition("="))
        if equals:
            blocks.append(_Block(line, key.upper(), value))
            if blocks[-1].key == "LM3":
                raise three_dimensional(f"{source}, line {line}")
            if blocks[-1].key in (*_WITH_ROWS, *_LABELS):
                unfinished = blocks[-1] if blocks[-1].key == "LM" else None
        elif unfinished and unfinished.value != str(len(unfinished.rows)) and is_number_or_gap(content.split()[0]):
            unfinished.rows.append((line, content))  # A remark may stand between LM= and its rows.
        elif blocks:
            blocks[-1].rows.append((line, content))
        elif re.fullmatch(r"[-+0-9.,\s]+", content):
            raise LandmarkFileError(f"{source}, line {line}: coordinates come before any LM= line.")
    return blocks


def _group_by_specimen(blocks: list[_Block], source: str) -> Iterator[list[_Block]]:
    """Give each specimen's blocks.

    Some programs put IMAGE= above LM= and most below. The first specimen shows which this file does.
    """
    keys = [block.key for block in blocks]
    if "LM" not in keys:
        raise LandmarkFileError(f"{source}: has no LM= line.")
    openers = {"LM", *(set(keys[: keys.index("LM")]) & set(_LABELS))}
    group: list[_Block] = []
    has_landmarks = False
    for block in blocks:
        if has_landmarks and block.key in openers:
            yield group
            group, has_landmarks = [], False
        group.append(block)
        has_landmarks |= block.key == "LM"
    if not has_landmarks:
        raise LandmarkFileError(
            f"{source}, line {group[0].line}: no LM= follows this {group[0].key}=, as it does for the first specimen."
        )
    yield group


def _entry(blocks: list[_Block], curves: list[_Traced], source: str, numbers: NumberReader) -> ParsedSpecimen:
    labels = _labels(blocks, source)
    values = {block.key: block.value for block in blocks}
    landmarks = next(block for block in blocks if block.key == "LM")
    identifier = values.get("ID") or values.get("*ID") or None
    entry = ParsedSpecimen(f"{source}, line {landmarks.line}", values.get("IMAGE", ""), id=identifier)
    if scale := labels.get("SCALE"):
        entry.fields["scale"] = numbers.read_size(scale.value, f"{source}, line {scale.line}")
    remarks = [block for block in blocks if block.key in ("COMMENT", "COMMENTS")]
    text = " ".join(part for block in remarks for part in (block.value, *(row for _, row in block.rows)))
    points = _points(landmarks, source, numbers)
    comment = read_comment(text, [*points.values(), *(point for curve in curves for point in curve.points)])
    entry.fields |= comment.flags | ({"extras": {COMMENT: comment.text}} if comment.text else {})
    marked = iter(comment.points)
    for where, point in zip(points, marked, strict=False):
        entry.add(None, point, where)
    for number, (traced, closed) in enumerate(curves, start=1):
        entry.add_curve(str(number), list(islice(marked, len(traced))), closed=closed or number in comment.closed)
    return entry


def _sound_curves(
    specimens: list[list[_Block]], source: str, numbers: NumberReader
) -> tuple[list[list[_Traced]], list[str]]:
    """Give each specimen's curves, and notes on those that are left out. Damage to them costs no landmark."""
    curves, faults = [], []
    for blocks in specimens:
        try:
            curves.append(_curves(blocks, source, numbers))
        except LandmarkFileError as error:
            curves.append([])
            faults.append(str(error).removeprefix(f"{source}, "))
    # Only their order tells curves apart.
    counts = Counter(len(own) for own in curves if own)
    usual = max(counts, key=lambda count: (counts[count], count), default=0)
    for blocks, own in zip(specimens, curves, strict=True):
        if own and len(own) != usual:
            faults.append(f"line {blocks[0].line}: it has {counted(len(own), 'curve')}, and others have {usual}.")
            own.clear()
    more = [f"Left out the curves of {counted(len(faults) - 10, 'more specimen')}."] * (len(faults) > 10)
    return curves, [*(f"Left out a specimen's curves, at {fault}" for fault in faults[:10]), *more]


def _curves(blocks: list[_Block], source: str, numbers: NumberReader) -> list[_Traced]:
    curves, closed = [], False
    for block in blocks:
        closed = block.key == "OUTLINES" if block.key in _CURVE_GROUPS else closed
        if block.key == "POINTS":
            curves.append(_Traced(list(_points(block, source, numbers).values()), closed))
    groups = [block for block in blocks if block.key in _CURVE_GROUPS]
    if len(groups) == 1 and curves and groups[0].value != str(len(curves)):
        line, key, value = groups[0].line, groups[0].key, groups[0].value[:40]
        raise LandmarkFileError(f"{source}, line {line}: {key}={value} is followed by {counted(len(curves), 'curve')}.")
    return curves


def _points(landmarks: _Block, source: str, numbers: NumberReader) -> dict[str, Point]:
    """Give the points by where they stand."""
    where = f"{source}, line {landmarks.line}"
    if not re.fullmatch(r"[0-9]{1,9}", landmarks.value):
        raise LandmarkFileError(
            f"{where}: {landmarks.key}= must give the number of points, not {landmarks.value[:40]!r}."
        )
    declared, found = int(landmarks.value), len(landmarks.rows)
    if found != declared:
        advice = (
            "If the extra rows are curve points, restore their CURVES= and POINTS= lines."
            if found > declared
            else "Write a missing landmark as -1 -1."
        )
        followed = f"{where}: {landmarks.key}={declared} is followed by {counted(found, 'coordinate row')}."
        raise LandmarkFileError(f"{followed} {advice}" if landmarks.key == "LM" else followed)
    points = {}
    for line, row in landmarks.rows:
        where = f"{source}, line {line}"
        values = [numbers.read(cell, where) for cell in _SEPARATOR.split(row)]
        if len(values) == 3:
            raise three_dimensional(where)
        if len(values) != 2:
            raise LandmarkFileError(f"{where}: expected x and y with a space between them, but found {row[:40]!r}.")
        points[where] = Point(values[0], values[1])
        if points[where][:2] in SENTINELS:
            points[where] = Point()
    return points


def _labels(blocks: list[_Block], source: str) -> dict[str, _Block]:
    labels: dict[str, _Block] = {}
    for block in blocks:
        if block.key not in _LABELS:
            continue
        if block.rows:
            line, row = block.rows[0]
            raise LandmarkFileError(f"{source}, line {line}: {row[:40]!r} belongs to no LM= or POINTS= line.")
        if labels.setdefault(block.key, block).value != block.value:
            raise LandmarkFileError(
                f"{source}, line {block.line}: a second {block.key}= for one specimen. Is an LM= line missing?"
            )
    return labels
