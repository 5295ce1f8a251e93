"""TPS, as tpsDig, geomorph and their relatives write it. Its y axis points up."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.numbers import NumberReader
from cytomorph.files.landmarks.records import Parsed, Record, three_dimensional
from cytomorph.files.landmarks.text import numbered_lines
from cytomorph.files.names import counted

_KEYWORD = re.compile(r"([A-Za-z][A-Za-z0-9]*)\s*=(.*)")
# A comma separates x from y only where it cannot be a decimal mark.
_SEPARATOR = re.compile(r"[\s;]+|,\s+|,(?=[0-9-]+\.)")
_LABELS = ("IMAGE", "ID", "SCALE")
_CURVE_GROUPS = ("CURVES", "OUTLINES")


@dataclass
class _Block:
    """A KEY=value line, with the rows below it."""

    line: int
    key: str
    value: str
    rows: list[tuple[int, str]] = field(default_factory=list)


def looks_like_tps(text: str) -> bool:
    return re.search(r"^[ \t]*LM3?[ \t]*=", text, re.IGNORECASE | re.MULTILINE) is not None


def parse_tps(text: str, source: str) -> Parsed:
    specimens = list(_group_by_specimen(_blocks(text, source), source))
    numbers = NumberReader()
    records = [_record(blocks, number, source, numbers) for number, blocks in enumerate(specimens, start=1)]
    numbers.check_unambiguous()
    return Parsed(records, "up", named=False, notes=_curve_notes(specimens))


def _blocks(text: str, source: str) -> list[_Block]:
    blocks: list[_Block] = []
    for line, content in numbered_lines(text):
        if keyword := _KEYWORD.fullmatch(content):
            blocks.append(_Block(line, keyword[1].upper(), keyword[2].strip()))
            if blocks[-1].key == "LM3":
                raise three_dimensional(f"{source}, line {line}")
        elif content.startswith("#"):
            continue
        elif blocks:
            blocks[-1].rows.append((line, content))
        elif re.fullmatch(r"[-+0-9.,\s]+", content):
            raise LandmarkFileError(f"{source}, line {line}: coordinates come before any LM= line.")
    return blocks


def _group_by_specimen(blocks: list[_Block], source: str) -> Iterator[list[_Block]]:
    """Some programs put IMAGE= above LM= and most below. The first specimen shows which this file does."""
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


def _record(blocks: list[_Block], number: int, source: str, numbers: NumberReader) -> Record:
    labels = _labels(blocks, source)
    image, identifier = (labels[key].value if key in labels else "" for key in ("IMAGE", "ID"))
    landmarks = next(block for block in blocks if block.key == "LM")
    record = Record(f"{source}, line {landmarks.line}", image or identifier or f"specimen {number}", identifier or None)
    if (
        "SCALE" in labels
        and (scale := numbers.read(labels["SCALE"].value, f"{source}, line {labels['SCALE'].line}")) > 0
    ):
        record.scale = scale

    if not re.fullmatch(r"[0-9]{1,9}", landmarks.value):
        raise LandmarkFileError(f"{record.where}: LM= must give the number of landmarks, not {landmarks.value[:40]!r}.")
    declared, found = int(landmarks.value), len(landmarks.rows)
    if found != declared:
        advice = (
            "If the extra rows are curve points, restore their CURVES= and POINTS= lines."
            if found > declared
            else "Write a missing landmark as -1 -1."
        )
        raise LandmarkFileError(
            f"{record.where}: LM={declared} is followed by {counted(found, 'coordinate row')}. {advice}"
        )
    for line, row in landmarks.rows:
        where = f"{source}, line {line}"
        values = [numbers.read(cell, where) for cell in _SEPARATOR.split(row)]
        if len(values) == 3:
            raise three_dimensional(where)
        if len(values) != 2:
            raise LandmarkFileError(f"{where}: expected x and y with a space between them, but found {row[:40]!r}.")
        record.add(None, values[0], values[1], where)
    return record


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


def _curve_notes(specimens: list[list[_Block]]) -> list[str]:
    """Curves are never used, so a wrong count among them is worth a note and no more."""
    notes, total = [], 0
    for blocks in specimens:
        curves = [block for block in blocks if block.key == "POINTS"]
        groups = [block for block in blocks if block.key in _CURVE_GROUPS]
        total += sum(len(curve.rows) for curve in curves)
        counts = [(curve, len(curve.rows), "row") for curve in curves]
        if len(groups) == 1 and curves:
            counts.append((groups[0], len(curves), "curve"))
        notes += [
            f"Line {block.line}: {block.key}={block.value} is followed by {counted(found, noun)}."
            for block, found, noun in counts
            if block.value != str(found)
        ]
    return (
        [f"Set aside {counted(total, 'curve or outline point')}: they are not landmarks.", *notes[:10]] if total else []
    )
