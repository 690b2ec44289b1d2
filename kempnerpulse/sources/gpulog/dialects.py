"""The tools whose names for columns mean something else than they say, such as `mem` and `sm`.

A header shows which tool wrote it. Each of its names is then put in the words of `columns`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .columns import LogColumn, guess_column


class Dialect(NamedTuple):
    """One tool's names. With none, it is a table whose names say what they mean."""

    names: Mapping[str, str] = {}
    signs: Sequence[str] = ()  # A header with any of these names is this tool's.
    is_amd: bool = False

    def column(self, name: str) -> LogColumn | None:
        """What a column holds. Of a tool's other names, only times and GPUs are guessed at."""
        if plain := self.names.get(_key(name)):
            return guess_column(plain)
        column = guess_column(name)
        return None if self.names and column and column.field else column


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
        "gfx_activity": "util %",
        "umc_activity": "mem util %",
        "socket_power": "power w",
        "total_energy_consumption": "energy j",
        "hotspot": "temp",
        "mem": "mem temp",
        "used_vram": "mem used mb",
        "total_vram": "mem total mb",
    },
    signs=("gfx_activity", "umc_activity", "socket_power", "hotspot", "used_vram"),
    is_amd=True,
)
_AMD_SMI_MONITOR = Dialect(
    {
        "gfx": "util %",
        "mem": "mem util %",
        "power_usage": "power w",
        "hotspot_temperature": "temp",
        "memory_temperature": "mem temp",
        "gfx_clock": "sm clock",
        "mem_clock": "mem clock",
        "vram_used": "mem used mb",
        "vram_total": "mem total mb",
    },
    signs=("gfx", "hotspot_temperature"),
    is_amd=True,
)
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
    _AMD_SMI_METRIC,
    _AMD_SMI_MONITOR,
    Dialect(_ROCM_NAMES, tuple(_ROCM_NAMES), is_amd=True),
    SMI_DMON,
)


def _key(name: str) -> str:
    return " ".join(name.lower().split())


def dialect_of(header: Sequence[str]) -> Dialect:
    """The dialect of a header. Each tool also has a column for the GPU, which others may lack."""
    names = set(map(_key, header))
    if names & {"gpu", "device"}:
        for dialect in _DIALECTS:
            if names.intersection(dialect.signs):
                return dialect
    return Dialect()


def is_a_tools_name(name: str) -> bool:
    """True if any tool has a column of this name."""
    return any(_key(name) in dialect.names for dialect in _DIALECTS)
