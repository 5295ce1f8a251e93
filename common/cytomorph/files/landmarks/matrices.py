"""NTS and Morphologika files: a matrix of coordinates after a list of names. Neither says which way y points."""

import re
from collections.abc import Sequence

from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import ParsedFile, ParsedSpecimen, three_dimensional
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.landmarks.text import NumberReader, numbered_lines
from cytomorph.files.names import counted

# The kind of matrix, its rows and columns (L if they have labels), and any code for a missing value.
_NTS_HEADER = re.compile(
    r"1\s+(?P<rows>[0-9]{1,9})(?P<row_labels>[LBE]?)\s+(?P<columns>[0-9]{1,9})(?P<column_labels>L?)"
    r"\s+(?:0|1\s+(?P<gap>[-+0-9.]+))(?:\s+DIM\s*=\s*(?P<dimensions>[0-9]))?",
    re.IGNORECASE,
)


def looks_like_nts(text: str, source: str) -> bool:
    """Recognise NTS. A bare header could be a row of a table, so something else must speak for it."""
    header = _NTS_HEADER.fullmatch(next(iter(_nts_lines(text[:10_000])), ""))
    return header is not None and (bool(re.search("[A-Za-z]", header[0])) or source.lower().endswith(".nts"))


def parse_nts(text: str, source: str, image: str) -> ParsedFile:
    """Parse an NTS matrix, whose rows are specimens or else one specimen's landmarks."""
    first, *lines = _nts_lines(text)
    if (header := _NTS_HEADER.fullmatch(first)) is None:
        raise LandmarkFileError(f"{source}: {first[:40]!r} is not the header of an NTS matrix.")
    n_rows, n_columns, placing = int(header["rows"]), int(header["columns"]), header["row_labels"].upper()
    if header["dimensions"] not in (None, "2") or n_columns == 3:
        raise three_dimensional(source)
    words = " ".join(lines).split()
    n_column_labels = n_columns * bool(header["column_labels"])
    if n_columns % 2 or not n_columns or len(words) != n_rows * (n_columns + bool(placing)) + n_column_labels:
        raise LandmarkFileError(
            f"{source}: its header promises {counted(n_rows, 'row')} of {n_columns} coordinates, "
            f"but {len(words):,} labels and values follow. Labels may not contain spaces."
        )
    labels, words = (words[:n_rows], words[n_rows:]) if placing == "L" else ([], words)
    words = words[n_column_labels:]
    if placing in ("B", "E"):  # A label at the beginning or the end of each row.
        column = slice(0 if placing == "B" else n_columns, None, n_columns + 1)
        labels = words[column]
        del words[column]
    points = _points(words, source, header["gap"])
    if n_columns > 2:
        return ParsedFile(_entries(labels or _unnamed(n_rows, image), points, source), None, named=False)
    entry = ParsedSpecimen(source, image)  # One specimen, with a row for each landmark.
    for number, point in enumerate(points):
        entry.add(labels[number] if labels else None, point)
    return ParsedFile([entry], None, named=bool(labels))


def _nts_lines(text: str) -> list[str]:
    return [line for _, line in numbered_lines(text) if not line.startswith(('"', "'"))]


def looks_like_morphologika(text: str) -> bool:
    """Recognise a Morphologika file."""
    return re.search(r"^[ \t]*\[individuals\]", text, re.IGNORECASE | re.MULTILINE) is not None


def parse_morphologika(text: str, source: str, image: str) -> ParsedFile:
    """Parse a Morphologika file, with its labels and groups."""
    sections: dict[str, list[str]] = {}
    lines: list[str] = []
    for _, line in numbered_lines(text):
        if heading := re.fullmatch(r"\[(\w+)\]", line):
            lines = sections.setdefault(heading[1].lower(), [])
        else:
            lines.append(line)
    # An apostrophe starts a remark, and the remark above a specimen's points customarily names it.
    remarks = [line.lstrip("'#").strip() for line in sections.get("rawpoints", []) if line.startswith("'")]
    sections = {key: [line for line in lines if not line.startswith("'")] for key, lines in sections.items()}
    n_specimens, n_landmarks, dimensions = (
        _count(sections, key, source) for key in ("individuals", "landmarks", "dimensions")
    )
    if dimensions != 2:
        raise three_dimensional(source)
    words = " ".join(sections.get("rawpoints", [])).split()
    if len(words) != 2 * n_specimens * n_landmarks:
        raise LandmarkFileError(
            f"{source}: {counted(n_specimens, 'specimen')} of {counted(n_landmarks, 'landmark')} need "
            f"{2 * n_specimens * n_landmarks:,} values under [rawpoints], but there are {len(words):,}."
        )
    names = sections.get("names") or (remarks if len(remarks) == n_specimens else _unnamed(n_specimens, image))
    if len(names) != n_specimens:
        raise LandmarkFileError(f"{source}: has {counted(len(names), 'name')} for {counted(n_specimens, 'specimen')}.")
    entries = _entries(names, _points(words, source), source)
    headings, rows = " ".join(sections.get("labels", [])).split(), sections.get("labelvalues", [])
    for entry, row in zip(entries, rows if len(rows) == n_specimens else (), strict=False):
        entry.fields["extras"] = dict(zip(headings, row.split(), strict=False))
    groups = re.findall(r"(\S+)\s+([0-9]{1,6})\b", " ".join(sections.get("groups", [])))
    for entry, group in zip(entries, (name for name, size in groups for _ in range(int(size))), strict=False):
        entry.fields["group"] = group
    return ParsedFile(entries, None, named=False)


def _count(sections: dict[str, list[str]], key: str, source: str) -> int:
    if not re.fullmatch("0*[1-9][0-9]{0,8}", value := " ".join(sections.get(key, []))):
        raise LandmarkFileError(f"{source}: [{key}] must be followed by their number, not {value[:40]!r}.")
    return int(value)


def _unnamed(count: int, image: str) -> list[str]:
    return [image] if count == 1 else [f"specimen {number}" for number in range(1, count + 1)]


def _points(words: Sequence[str], source: str, gap: str | None = None) -> list[Point]:
    numbers = NumberReader()
    code = None if gap is None else numbers.read(gap, source)
    values = [numbers.read(word, source) for word in words]
    numbers.check_unambiguous()
    return [Point() if code in (x, y) else Point(x, y) for x, y in zip(values[::2], values[1::2], strict=True)]


def _entries(names: Sequence[str], points: Sequence[Point], source: str) -> list[ParsedSpecimen]:
    entries = [ParsedSpecimen(f"{source}, specimen {number}", name) for number, name in enumerate(names, start=1)]
    for number, point in enumerate(points):
        entries[number * len(entries) // len(points)].add(None, point)
    return entries
