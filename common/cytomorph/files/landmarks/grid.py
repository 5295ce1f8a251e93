"""The cells of a table, from delimited text or from a workbook."""

import csv
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from io import BytesIO, StringIO
from pathlib import Path
from typing import NamedTuple

from cytomorph.files.disk import read_file
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.text import decode_text
from cytomorph.files.limits import MAX_LANDMARK_FILE_BYTES, MAX_POINTS, MEGABYTE

DELIMITERS = "\t;,| "
MAX_SHEET_ROWS = 1_048_576

_FORMULA = re.compile(r"'*[=+\-@]")


class Row(NamedTuple):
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
