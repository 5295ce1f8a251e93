"""Text as people and their spreadsheets save it: its lines, its numbers, and the cells of a table or a workbook."""

import csv
import math
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator
from io import BytesIO, StringIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cytomorph.errors import LandmarkFileError
from cytomorph.files.disk import MAX_LANDMARK_FILE_BYTES, MAX_POINTS, MEGABYTE, read_file

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]

GAPS = frozenset({"", "na", "nan", "n/a", "#n/a", "null", "none", "?", "-", "."})
LARGEST = 1e9

_ORDINARY = re.compile(r"[0-9]{1,8}(?:\.[0-9]{0,20})?")
_PLAIN = re.compile(r"[+-]?(?:[0-9]+([.,])?[0-9]*|([.,])[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_GROUPED = re.compile(r"([+-]?[0-9]{1,3})([.,' \u00a0\u202f\u2019])([0-9]{3})(?:(?!\2)([.,])([0-9]*))?")
# 1,234 could be either. 835,123 could not, as no image is that wide.
_THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9][0-9]?[.,][0-9]{3}")
_LONGEST = 64

DELIMITERS = "\t;,| "
MAX_SHEET_ROWS = 1_048_576

_FORMULA = re.compile(r"'*[=+\-@]")


def decode_text(content: bytes) -> str:
    """Decode Unicode or Windows' Western encoding. Line ends become newlines."""
    from charset_normalizer import from_bytes  # Slow to import, and predicting reads no text.

    # A table of numbers looks like noise to it, which must not rule an encoding out.
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    # Its own favourite among them takes a short name in Greek or Chinese for Western letters.
    text = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding))
    return StringIO(str(text), newline=None).read().rstrip("\x1a")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Give the lines that are not blank, stripped."""
    return ((number, line.strip()) for number, line in enumerate(StringIO(text), start=1) if not line.isspace())


def is_number(text: str) -> bool:
    """Tell whether a text is a number, with either decimal mark."""
    return len(text) <= _LONGEST and bool(_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text))


def is_number_or_gap(text: str) -> bool:
    """Tell whether a text is a number, or one of the usual spellings of a gap."""
    return is_number(text) or text.casefold() in GAPS


def spell(value: float | None, gap: str = "") -> str:
    """Write a number with a decimal point and without an exponent."""
    if value is None or math.isnan(value):
        return gap
    text = f"{value:z.12g}"
    return np.format_float_positional(float(text), trim="-") if "e" in text else text


class NumberReader:
    """Reads the numbers of one file, with either decimal mark, and notices when a mark could mean thousands."""

    def __init__(self, usual_mark: str = ".") -> None:
        self._usual_mark = usual_mark
        self._decimal_marks: set[str] = set()
        self._doubts: dict[str, tuple[str, str]] = {}

    def read(self, text: str, where: str) -> float:
        """Give NaN for the usual spellings of a gap."""
        if "." in self._decimal_marks and _ORDINARY.fullmatch(text):  # Nearly all are, and they settle nothing more.
            return float(text)
        if text.casefold() in GAPS:
            return math.nan
        value = self._parse(text.replace("\u2212", "-"), where) if len(text) <= _LONGEST else None
        if value is None or abs(value) > LARGEST:
            raise LandmarkFileError(f"{where}: {text[:40]!r} is not a usable number.")
        return value

    def read_size(self, text: str, where: str) -> float | None:
        """Give None for a gap, or for the zero that some programs write in its place."""
        return size if (size := self.read(text.strip(), where)) > 0 else None

    def check_unambiguous(self) -> None:
        """Call this after the last number, which may be the one that settles what a mark means."""
        marks = self._decimal_marks or {self._usual_mark}
        for mark, (where, text) in self._doubts.items():
            if mark not in marks:
                raise LandmarkFileError(
                    f"{where}: {text} could mean {text.replace(mark, '')} or "
                    f"{text.replace(mark, '.')}. Save the file without thousands separators, and with four decimals."
                )

    def _parse(self, text: str, where: str) -> float | None:
        if plain := _PLAIN.fullmatch(text):
            if (mark := plain[1] or plain[2]) and mark not in self._decimal_marks:
                if _THOUSANDS_OR_DECIMAL.fullmatch(text):
                    self._doubts.setdefault(mark, (where, text))
                else:
                    self._decimal_marks.add(mark)
            return float(text.replace(",", "."))
        if grouped := _GROUPED.fullmatch(text):
            thousands, _, units, mark, decimals = grouped.groups("")
            self._decimal_marks.update(mark)
            return float(f"{thousands}{units}.{decimals}")
        return None


class Row(NamedTuple):
    """The cells of a table's row, and its line in the file."""

    line: int
    cells: list[str]


def as_text(name: str) -> str:
    """Keep a spreadsheet from running a name as a formula. Reading the table removes the apostrophe again."""
    return f"'{name}" if _FORMULA.match(name) else name


def read_rows(path: Path) -> list[Row]:
    """Read a table of words: a workbook's longest sheet, or text with the delimiter that most lines have."""
    content = read_file(path, MAX_LANDMARK_FILE_BYTES)
    if content.startswith(b"PK\x03\x04"):
        return max(workbook_sheets(content, str(path)).values(), key=len, default=[])
    text = decode_text(content)
    lines = text.splitlines()
    return list(text_rows(text, max("\t;,|", key=lambda mark: sum(mark in line for line in lines)), str(path)))


def headed_rows(path: Path, wanted: Collection[str]) -> tuple[list[str], list[Row]]:
    """Find the row with these headings, below any titles. Give its cells in lower case, and the rows below it."""
    rows = read_rows(path)
    for index, row in enumerate(rows):
        if set(wanted) <= set(headings := [cell.casefold() for cell in row.cells]):
            return headings, rows[index + 1 :]
    return [], []


def text_rows(text: str, delimiter: str, source: str) -> Iterator[Row]:
    """Give the rows that are not empty."""
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and _holds_whole_rows(cells, delimiter):
                raise LandmarkFileError(f"{source}, line {line}: an unclosed quotation mark swallows the rows below.")
            if row := _tidied(line, cells):
                yield row
            line = reader.line_num + 1
    except csv.Error as error:
        raise LandmarkFileError(f"{source}, line {line}: is not a table ({error}).") from error


def _holds_whole_rows(cells: list[str], delimiter: str) -> bool:
    continuations = (part for cell in cells for part in cell.split("\n")[1:])
    return any(part.count(delimiter) >= max(1, len(cells) - 1) for part in continuations)


def workbook_sheets(content: bytes, source: str) -> dict[str, list[Row]]:
    """Give the rows of each sheet of an xlsx workbook, by its title."""
    import openpyxl

    try:
        with zipfile.ZipFile(BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > 5 * MAX_LANDMARK_FILE_BYTES:
                raise ValueError(f"unpacked, it is over the limit of {5 * MAX_LANDMARK_FILE_BYTES // MEGABYTE} MB")
        with warnings.catch_warnings(action="ignore"):  # They are about styles and other things that we do not read.
            workbook = openpyxl.load_workbook(BytesIO(content), read_only=True, data_only=True)
            sheets = {}
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # Some programs declare fewer rows than they write.
                sheets[sheet.title] = _sheet_rows(sheet.iter_rows(values_only=True))
            return sheets
    except Exception as error:  # openpyxl raises errors of any type on a damaged file.
        raise LandmarkFileError(f"{source}: cannot be read as an xlsx workbook ({str(error)[:200]}).") from error


def _sheet_rows(values: Iterable[tuple[object, ...]]) -> list[Row]:
    rows: list[Row] = []
    width = 0
    for line, row in enumerate(values, start=1):
        if tidied := _tidied(line, [_spelled(value) for value in row]):
            rows.append(tidied)
        width = max(width, len(row))
        if line > MAX_SHEET_ROWS or width * len(rows) > 4 * MAX_POINTS:
            raise ValueError(f"a sheet is over the limit of {MAX_SHEET_ROWS:,} rows or {4 * MAX_POINTS:,} cells")
    return [Row(line, cells + [""] * (width - len(cells))) for line, cells in rows]


def _spelled(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _tidied(line: int, raw: list[str]) -> Row | None:
    cells, joined = [cell.strip() for cell in raw], "".join(raw)
    if not joined.isascii():
        cells = [unicodedata.normalize("NFC", cell).replace("\u00a0", " ") for cell in cells]
    if "'" in joined:
        cells = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]
    return Row(line, cells) if any(cells) else None
