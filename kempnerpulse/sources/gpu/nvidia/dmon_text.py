"""A parser of what `dcgmi dmon` prints. Columns are found by name, never by position."""

from __future__ import annotations

import re
from typing import NamedTuple

from .dcgm_names import DMON_NAMES

# What a log without a header is taken to hold, when it has exactly this many columns.
_HEADERLESS = (
    "SMCLK MMCLK MMTMP TMPTR POWER TOTEC RPCTR GPUTL MCUTL FBFRE FBUSD FBRSV NBWLT "
    "GRACT SMACT SMOCC TENSO DRAMA FP64A FP32A FP16A PCITX PCIRX"
)
_HEADER = re.compile(r"#\s*Entity\s")
_ENTITY = re.compile(r"\s*(GPU|GPU-I|GPU-CI|SW|Switch|vGPU|CPU) +(\d{1,9})( LINK \d+)?(?=\s)")


class DmonRow(NamedTuple):
    """One line of readings, under DCGM's names."""

    kind: str  # GPU or GPU-I.
    id: str
    fields: dict[str, float | None]


def is_dmon(line: str) -> bool:
    """Whether a line is dmon's header or one of its rows."""
    return bool(_HEADER.match(line) or _ENTITY.match(line))


class DmonParser:
    """Parses dmon's lines in order, by the last header that it has seen or else by `columns`."""

    def __init__(self, columns: list[str] | None = None) -> None:
        self.columns = columns or []
        self.unreadable: list[str] = []  # The last row's cells that were neither number nor blank.
        self._offsets: list[int] = []

    def parse(self, line: str) -> DmonRow | None:
        """A GPU's or an instance's row; None for any other line. ValueError if it is unreadable."""
        if header := _HEADER.match(line):
            names = list(re.compile(r"\S+").finditer(line, header.end()))
            self.columns = [name[0] for name in names]
            self._offsets = [name.start() for name in names]
            return None
        entity = _ENTITY.match(line)
        if not entity or entity[3] or entity[1] not in ("GPU", "GPU-I"):
            return None
        cells = line[entity.end() :].split()
        if not self.columns and len(cells) == len(_HEADERLESS.split()):
            self.columns = _HEADERLESS.split()
        if not self.columns:
            raise ValueError("no #Entity header names its columns")
        if len(cells) != len(self.columns):
            cells = self._slice(line, len(cells))
        fields: dict[str, float | None] = {}
        self.unreadable = []
        for name, cell in zip(self.columns, cells, strict=True):
            if name in DMON_NAMES:
                value = fields[DMON_NAMES[name]] = _number(cell)
                if value is None and cell not in ("", "N/A") and not cell.startswith("<<<"):
                    self.unreadable.append(f"{name}: {cell[:40]!r}")
        return DmonRow(entity[1], entity[2], fields)

    def _slice(self, line: str, count: int) -> list[str]:
        """The cells under the header's names, for a line that spaces alone do not divide.

        From DCGM 4.2, a field that returned nothing is only spaces. A name may also hold some.
        """
        starts = self._offsets
        aligned = starts and len(line.rstrip("\r\n")) >= starts[-1]
        if not aligned or any(not line[start - 1].isspace() for start in starts):
            raise ValueError(f"it has {count} values for {len(self.columns)} columns")
        ends = [*starts[1:], None]
        return [line[start:end].strip() for start, end in zip(starts, ends, strict=True)]


def _number(cell: str) -> float | None:
    try:
        # "12345..." was cut to fit. dmon never groups digits, so a comma is a decimal mark.
        return None if cell.endswith(".") else float(cell.replace(",", "."))
    except ValueError:
        return None
