"""What a CSV column holds, from its name: nvidia-smi's, DCGM's, ours, or one made up."""

from __future__ import annotations

import re
from typing import NamedTuple

from kempnerpulse.core.metrics.gpu import FRESHNESS, SHARE, STORED_FIELDS, WINDOW, Field
from kempnerpulse.sources.gpu.nvidia.dcgm_names import RAW_FIELDS
from kempnerpulse.sources.gpu.nvidia.readings import dcgm_factor
from kempnerpulse.sources.gpu.terms import FRESHNESS_KEY, WINDOW_KEY

_MIB = 2**20
# For each canonical unit, what the units that a log may state are worth in it. Under "" is what a
# number without a unit is worth, where that can be assumed.
UNITS: dict[str, dict[str, float]] = {
    "fraction": {"": 0.01, "%": 0.01, "fraction": 1},
    "W": {"": 1, "w": 1, "mw": 1e-3, "kw": 1e3},
    "J": {"j": 1, "mj": 1e-3, "kj": 1e3, "wh": 3600, "kwh": 3.6e6},
    "MiB": {"": 1, "mib": 1, "mb": 1, "gib": 1024, "gb": 1024, "kib": 1 / 1024, "b": 1 / _MIB},
    "celsius": {"": 1, "c": 1},
    "MHz": {"": 1, "mhz": 1, "ghz": 1000},
    "B/s": {"b": 1, "gbps": 1e9},
}
_UNIT_WORDS = {word: word for units in UNITS.values() for word in units if word} | {
    **dict.fromkeys(("pct", "percent", "perc", "percentage"), "%"),
    **dict.fromkeys(("frac", "ratio"), "fraction"),
    **dict.fromkeys(("watt", "watts"), "w"),
    **dict.fromkeys(("celsius", "degc"), "c"),
    "joules": "j",
    "bytes": "b",
    "f": "f",
    "fahrenheit": "f",
    "ms": "ms",
}
_SYNONYMS = {
    **dict.fromkeys(("utilization", "utilisation", "load", "busy"), "util"),
    **dict.fromkeys(("memory", "vram", "fb"), "mem"),
    **dict.fromkeys(("timestamp", "datetime", "ts", "epoch", "elapsed", "t"), "time"),
    **dict.fromkeys(("id", "idx", "number"), "index"),
    **dict.fromkeys(("hostname", "node"), "host"),
    "temperature": "temp",
    "pwr": "power",
    "clocks": "clock",
    "usage": "used",
    "name": "model",
    "throttle": "event",
}
_IGNORED_WORDS = {
    "gpu",
    "device",
    "current",
    "draw",
    "consumption",
    "deg",
    "in",
    "utc",
    "unix",
    "iso",
}
_IGNORED_WORDS |= {"s", "sec", "seconds"}

# A field's name without `gpu_`, or a role; then its other names, in the words above. Of two
# columns for one field, that with the earlier name is used.
_NAMES = {
    "time": "record time wallclock, time, date time, time stamp, wall time",
    "date": "date",
    "index": "entity index, index",
    "uuid": "entity uuid, uuid",
    "instance": "entity mig instance index",
    "bus": "pci bus index, bus index",
    "host": "record host, host",
    "model": "model",
    "board_share": "board share",
    "simulated": "simulated",
    "nvml_busy_time_fraction": "util, used",
    "memory_copy_engine_busy_time_fraction": "mem util, memcpy util",
    "board_power_draw_watts": "power, power used, power average, power avg, power instant",
    "board_total_energy_joules": "total energy, energy",
    "board_enforced_power_limit_watts": "enforced power limit, power limit",
    "board_default_power_limit_watts": "power default limit",
    "die_temperature_celsius": "temp",
    "memory_die_temperature_celsius": "mem temp",
    "streaming_multiprocessor_clock_frequency_megahertz": "sm clock",
    "memory_clock_frequency_megahertz": "mem clock",
    "framebuffer_used_mebibytes": "mem used, mem",
    "framebuffer_free_mebibytes": "mem free",
    "framebuffer_reserved_mebibytes": "mem reserved",
    "framebuffer_total_mebibytes": "mem total",
    "streaming_multiprocessor_active_cycle_fraction": "sm active",
    "streaming_multiprocessor_warp_occupancy_fraction": "sm occupancy",
    "tensor_core_pipe_active_cycle_fraction": "tensor active",
    "tensor_core_half_precision_mma_active_cycle_fraction": "tc hmma",
    "tensor_core_integer_mma_active_cycle_fraction": "tc imma",
    "tensor_core_double_precision_fma_active_cycle_fraction": "tc dfma",
    "tensor_core_double_mma_active_cycle_fraction": "tc dmma",
    "cuda_core_floating_point_64bit_pipe_active_cycle_fraction": "fp64 pipe",
    "cuda_core_floating_point_32bit_pipe_active_cycle_fraction": "fp32 pipe",
    "cuda_core_floating_point_16bit_pipe_active_cycle_fraction": "fp16 pipe",
    "graphics_compute_engine_active_cycle_fraction": "gr engine active",
    "dram_controller_active_cycle_fraction": "dram active",
    "pcie_transmit_throughput_bytes_per_second": "pcie tx",
    "pcie_receive_throughput_bytes_per_second": "pcie rx",
    "nvlink_aggregate_throughput_bytes_per_second": "nvlink",
    "uncorrectable_remapped_row_count": "remapped rows uncorrectable",
    "correctable_remapped_row_count": "remapped rows correctable",
    "row_remap_failure_flag": "remapped rows failure",
    "clock_event_reasons": "clock event reasons active",
}
_BY_WORDS = {
    frozenset(name.split()): (role, rank)
    for role, names in _NAMES.items()
    for rank, name in enumerate(names.split(","), 1)
}
_FIELDS = {field.name.removeprefix("gpu_"): field for field in STORED_FIELDS if field in RAW_FIELDS}
_METADATA_KEYS = {WINDOW: WINDOW_KEY, FRESHNESS: FRESHNESS_KEY, SHARE: SHARE}


class LogColumn(NamedTuple):
    """What a column of a CSV log holds."""

    role: str  # Such as "time" or "host". For a number, its name in a RawRecord.
    field: Field | None = None
    unit: str = ""
    scale: float | None = None  # To the canonical unit, where the name leaves no doubt.
    rank: int = 0  # Of two columns with one role, that with the lower rank is used.


def unit_word(text: str) -> str:
    """A unit as UNITS spells it: "Watts" is "w"."""
    word = text.lower().strip("°º ")
    return _UNIT_WORDS.get(word, word)


def _exact_column(name: str) -> LogColumn | None:
    """The column for a name that `kpulse export` or DCGM gives a field."""
    name = name.strip().lower()
    if name in _METADATA_KEYS:
        return LogColumn(_METADATA_KEYS[name], scale=1)
    for field in _FIELDS.values():
        raw_names = RAW_FIELDS[field].names
        if name.replace(" ", "_") == field.name:
            return LogColumn(raw_names[0], field, scale=1)
        if name.upper() in raw_names:
            return LogColumn(raw_names[0], field, scale=dcgm_factor(field))
    return None


def guess_column(name: str) -> LogColumn | None:
    """What a column holds, by its exact name or else by its words. None if that is not known."""
    if len(name) > 100:
        return None
    if exact := _exact_column(name):
        return exact
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=GPU)(?=[A-Z][a-z])", " ", name).lower()
    words = re.findall(r"[a-z][a-z0-9]*|%|\d+", spaced)
    unit = next((_UNIT_WORDS[word] for word in words if word in _UNIT_WORDS), "")
    kept = frozenset(
        _SYNONYMS.get(word, word)
        for word in words
        if word not in _UNIT_WORDS and word not in _IGNORED_WORDS
    )
    if not kept and words:  # "gpu", "watts", "seconds" or "gpu %".
        role_by_unit = {
            "": "index" if {"gpu", "device"} & set(words) else "time",
            "w": "power",
            "%": "util",
        }
        kept = frozenset([role_by_unit.get(unit, "")])
    role, rank = _BY_WORDS.get(kept, ("", 0))
    if role == "index" and not {"gpu", "device"} & set(words):
        rank += 1  # Beside `gpu_id`, a plain `id` or `index` numbers the rows.
    field = _FIELDS.get(role)
    if field is None:
        return LogColumn(role, unit=unit, rank=rank) if role else None
    if unit and unit not in UNITS.get(field.unit, {}):
        return None
    return LogColumn(RAW_FIELDS[field].name, field, unit, None if field.unit in UNITS else 1, rank)
