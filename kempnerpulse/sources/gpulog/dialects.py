"""The tools whose names for columns mean something else than they say, such as `mem` and `sm`.

A header shows which tool wrote it. Each of its names is then put in the words of `columns`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from kempnerpulse.core.metrics.gpu import BUSY, POWER
from kempnerpulse.sources.text.table import Table

from .columns import LogColumn, guess_column


class Dialect(NamedTuple):
    """One tool's names. With none, it is a table whose names say what they mean."""

    names: Mapping[str, str] = {}
    signs: Sequence[str] = ()  # The names that suggest this tool.
    is_amd: bool = False

    def column(self, name: str) -> LogColumn | None:
        """What a column holds. Of a tool's other names, only times and GPUs are guessed at."""
        if plain := self.names.get(_key(name)):
            return guess_column(plain)
        column = guess_column(name)
        return None if self.names and column and column.field else column

    def wrote(self, header: Sequence[str]) -> bool:
        """True if the header has two of the signs, or one and a column that numbers the GPUs.

        A header that has its own name for busy time or power is home-made, whatever else it has.
        """
        names = set(map(_key, header))
        signs = len(names.intersection(self.signs))
        if not signs:
            return False
        others = [one for name in names - self.names.keys() if (one := guess_column(name))]
        if any(column.field in (BUSY, POWER) for column in others):
            return False
        return signs > 1 or any(column.role == "index" for column in others)


SMI_DMON = Dialect(
    {
        "pwr": "power w",
        "temp": "temp",
        "gtemp": "temp",
        "mtemp": "mem temp",
        "sm": "util %",
        "mem": "mem util %",
        "pclk": "sm clock",
        "mclk": "mem clock",
        "fb": "mem used mib",
    },
    signs=("gtemp", "pclk", "bar1", "enc"),
)
_AMD_SMI_METRIC = Dialect(
    {
        "gfx activity": "util %",
        "umc activity": "mem util %",
        "socket power": "power w",
        "total energy consumption": "energy j",
        "hotspot": "temp",
        "mem": "mem temp",
        "used vram": "mem used mb",
        "total vram": "mem total mb",
        "usage": "",  # These two stand for a group of readings that it could not get.
        "power": "",
    },
    signs=("gfx activity", "umc activity", "socket power", "hotspot", "used vram"),
    is_amd=True,
)
_AMD_SMI_MONITOR = Dialect(
    {
        "gfx": "util %",
        "mem": "mem util %",
        "power usage": "power w",
        "hotspot temperature": "temp",
        "memory temperature": "mem temp",
        "gfx clock": "sm clock",
        "mem clock": "mem clock",
        "vram used": "mem used mb",
        "vram total": "mem total mb",
    },
    signs=("gfx", "hotspot temperature"),
    is_amd=True,
)
# Without options, newer releases of `amd-smi monitor` give GB under the same names.
_AMD_SMI_MONITOR_IN_GB = _AMD_SMI_MONITOR._replace(
    names={**_AMD_SMI_MONITOR.names, "vram used": "mem used gb", "vram total": "mem total gb"}
)
_LEAST_TOTAL_MB = 512
_EARLY_ROWS = 100
# "GPU memory use (%)" is not among them: it is activity in some releases, and fill in others.
_ROCM_NAMES = {
    "gpu use (%)": "util %",
    "gpu memory read/write activity (%)": "mem util %",
    "average graphics package power (w)": "power average w",
    "current socket graphics package power (w)": "power w",
    "max graphics package power (w)": "power limit w",
    "temperature (sensor junction) (c)": "temp",
    "temperature (sensor memory) (c)": "mem temp",
    "vram total used memory (b)": "mem used bytes",
    "vram total memory (b)": "mem total bytes",
    "card series": "model",
}
_DIALECTS = (
    Dialect(_ROCM_NAMES, tuple(_ROCM_NAMES), is_amd=True),  # First: its "GFX Activity" is a count.
    _AMD_SMI_METRIC,
    _AMD_SMI_MONITOR,
    SMI_DMON,
)


def _key(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").split())


def dialect_of(header: Sequence[str]) -> Dialect:
    """The dialect of a header. That of a home-made one has no names."""
    return next((dialect for dialect in _DIALECTS if dialect.wrote(header)), Dialect())


def dialect_in(table: Table) -> Dialect:
    """The dialect of a table, with the unit of memory that its early rows show."""
    dialect = dialect_of(table.header)
    names = list(map(_key, table.header))
    if dialect is _AMD_SMI_MONITOR and "vram total" in names:
        position = names.index("vram total")
        for row in islice(table.rows(), _EARLY_ROWS):
            cell = "".join(row.cells[position : position + 1])
            if total := re.fullmatch(r"([1-9]\d{0,2})([.,]\d\d?)?", cell):
                return _AMD_SMI_MONITOR_IN_GB if int(total[1]) < _LEAST_TOTAL_MB else dialect
    return dialect


def is_a_tools_name(name: str) -> bool:
    """True if any tool has a column of this name."""
    return any(_key(name) in dialect.names for dialect in _DIALECTS)
