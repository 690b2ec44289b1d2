"""Numbers with a decimal point or a decimal comma."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

_QUANTITY = re.compile(r"([-+]?(?:\d[\d.,' \xa0\u202f]*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*(\D*)")
_SPACING = str.maketrans("", "", "' \xa0\u202f")
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN_DECIMAL = re.compile(r"\d+\.\d\d? ?|\d+ ")  # It can be read in only one way.
_BLANKS = frozenset({"", "-", "--", "na", "n/a", "#n/a", "nan", "none", "null", "not supported"})


class Ambiguous(Exception):
    """The error for a value that can be read in two ways. Its message says how to settle it."""


def is_blank(text: str) -> bool:
    """True if the text stands for "no value", as N/A, [Not Supported] and <<<NULL>>> do."""
    return text.lower() in _BLANKS or text.startswith(("[", "<<<"))


class Quantity(NamedTuple):
    """A number, and the unit that was written after it."""

    number: float
    unit: str  # Empty if there was none.


class NumberParser:
    """Reads one file's numbers, with the decimal mark that a sample of its cells shows."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        marks = {mark for cell in cells if (mark := _decimal_mark(cell))}
        self._mark = marks.pop() if len(marks) == 1 else None
        # Only spreadsheets set to a decimal comma write semicolons.
        self._point_is_decimal = delimiter != ";" and "," not in marks

    def parse(self, cell: str) -> Quantity | None:
        """The number and its unit, or None for a blank. ValueError if the cell is neither."""
        text = cell.strip()
        match = _QUANTITY.fullmatch(text)
        if not match:
            if is_blank(text):
                return None
            raise ValueError(f"{text[:40]!r} is not a number")
        digits, unit = match.groups()
        if not (digits.isdecimal() or _PLAIN_DECIMAL.fullmatch(digits)):
            digits = self._with_decimal_point(digits.translate(_SPACING))
        return Quantity(float(digits), unit)

    def _with_decimal_point(self, digits: str) -> str:
        """The digits as Python reads them: no thousands separators, and a decimal point."""
        mark = _decimal_mark(digits)
        if _COULD_BE_THOUSANDS.fullmatch(digits):
            mark = self._mark or ("." if "." in digits and self._point_is_decimal else None)
            if mark is None:
                raise Ambiguous(
                    f"{digits} may have a decimal mark or a thousands separator; "
                    "save the file without thousands separators and with decimal points"
                )
        return digits.replace(".", "").replace(",", ".") if mark == "," else digits.replace(",", "")


def _decimal_mark(cell: str) -> str | None:
    """The decimal mark of a cell, or None if the cell leaves it in doubt."""
    match = _QUANTITY.fullmatch(cell.strip())
    digits = match[1].translate(_SPACING) if match else ""
    marks = re.findall(r"[.,]", digits)
    if not marks or _COULD_BE_THOUSANDS.fullmatch(digits):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:  # 1.234.567, unless it is a date or a version.
        grouped = re.fullmatch(r"[-+]?\d{1,3}([.,]\d{3})+", digits)
        return {".": ",", ",": "."}[marks[0]] if grouped else None
    return str(marks[-1])
