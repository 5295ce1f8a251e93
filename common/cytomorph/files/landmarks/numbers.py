"""Coordinates as people and their spreadsheets spell them."""

import math
import re

import numpy as np

from cytomorph.files.errors import LandmarkFileError

GAPS = frozenset({"", "na", "nan", "n/a", "#n/a", "null", "none", "?", "-", "."})
LARGEST = 1e9

_ORDINARY = re.compile(r"[0-9]{1,8}(?:\.[0-9]{0,20})?")
_PLAIN = re.compile(r"[+-]?(?:[0-9]+([.,])?[0-9]*|([.,])[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_GROUPED = re.compile(r"([+-]?[0-9]{1,3})([.,' \u00a0\u202f\u2019])([0-9]{3})(?:(?!\2)([.,])([0-9]*))?")
# 1,234 could be either. 835,123 could not, as no image is that wide.
_THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9][0-9]?[.,][0-9]{3}")
_LONGEST = 64


def is_number(text: str) -> bool:
    return len(text) <= _LONGEST and bool(_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text))


def is_number_or_gap(text: str) -> bool:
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
