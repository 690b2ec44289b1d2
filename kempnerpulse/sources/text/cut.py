"""Whether the cell that ends a file without a newline was cut off.

A program that is killed stops anywhere, but editors also leave out the last newline. Only the
cells above it in its column can tell the two apart.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum, auto


class CellKind(Enum):
    """What a column holds, which decides how much doubt is enough to drop its last cell."""

    NAME = auto()  # Such as an account. A new one is usual.
    RISING_ID = auto()  # Never shorter than the one above it.
    READING = auto()  # One sample of many. It has the decimals and the unit of those above.
    TOTAL = auto()  # A figure that is billed, or a list of them. Any doubt is enough.


def looks_cut(cell: str, above: Sequence[str], kind: CellKind) -> bool:
    """True if `cell` may be only the start of what was written, judging by the cells above."""
    begins_another = any(text != cell and text.startswith(cell) for text in above)
    match kind:
        case CellKind.NAME:
            return begins_another and cell not in above
        case CellKind.RISING_ID:
            return bool(above) and len(cell) < len(above[-1])
        case CellKind.TOTAL:
            return begins_another or _last_item(cell) not in map(_last_item, above)
        case CellKind.READING:
            endings = set(map(_decimals_and_unit, above))
            if len(endings) == 1 and "" not in endings:
                return _decimals_and_unit(cell) not in endings
            if endings and "" not in endings and cell.isdecimal():  # "15" under "139.25", "140.5".
                return True
            return begins_another and all(len(text) > len(cell) for text in above)


def _last_item(text: str) -> str:
    return text.rpartition(",")[2]


def _decimals_and_unit(text: str) -> str:
    """The shape of what follows the whole number: ".00 W" for "78.66 W"."""
    return re.sub(r"\d", "0", text.lstrip("-0123456789"))
