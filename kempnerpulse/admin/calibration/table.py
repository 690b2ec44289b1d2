"""A machine's table.json, and which of its entries a new calibration may replace."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

from kempnerpulse.reports.calibration import AllocationCounts, Evidence, SettingsJson
from kempnerpulse.sampler.tuning import FORMAT, IdlePower, Tuning
from kempnerpulse.sources.host.topology import AllocationClass

from .plan import ORDER


class Row(NamedTuple):
    """The settings that were chosen for one class of allocation, and why."""

    allocation: AllocationClass
    tuning: Tuning
    evidence: Evidence


class Origin(TypedDict, total=False):
    """The calibration that measured an entry. One that was never measured has none of these."""

    level: str
    node: str
    unix_seconds: int


class IdleEntry(Origin):
    """The machine's idle power."""

    cpu_watts: float | None
    memory_watts: float | None


class RowEntry(Origin):
    """The settings for one class of allocation."""

    allocation: AllocationCounts
    settings: SettingsJson


class TableJson(TypedDict):
    """All of table.json. A sampler reads it through `Table.checked`."""

    format: int
    machine: Mapping[str, object]
    idle: IdleEntry
    rows: dict[str, RowEntry]  # By the allocation's key.


def empty_table(machine: Mapping[str, object]) -> TableJson:
    """The table of a machine that has never been calibrated."""
    idle = IdleEntry(cpu_watts=None, memory_watts=None)
    return TableJson(format=FORMAT, machine=machine, idle=idle, rows={})


def has_known_levels(table: TableJson) -> bool:
    """Whether every entry comes from a level that this release can rank."""
    return all(_level(entry) in ORDER for entry in (table["idle"], *table["rows"].values()))


def put_rows(
    table: TableJson, evidence: dict[str, Evidence], rows: Sequence[Row], level: str
) -> dict[str, str]:
    """Put rows and their evidence in, and give the level of each deeper one that stays instead."""
    deeper_levels = {}
    for row in rows:
        key = row.allocation.key
        standing = table["rows"].get(key)
        if standing and _is_deeper(standing, level):
            deeper_levels[key] = _level(standing)
            continue
        evidence[key] = row.evidence
        table["rows"][key] = {
            "allocation": allocation_json(row.allocation),
            "settings": settings_json(row.tuning),
            **_origin(level),
        }
    return deeper_levels


def put_idle(table: TableJson, idle: IdlePower, level: str) -> bool:
    """Put the idle power in, unless none was measured or a deeper one stands. True if it is in."""
    if idle == IdlePower() or _is_deeper(table["idle"], level):
        return False
    table["idle"] = {
        "cpu_watts": idle.cpu_watts,
        "memory_watts": idle.memory_watts,
        **_origin(level),
    }
    return True


def allocation_json(allocation: AllocationClass) -> AllocationCounts:
    """A class of allocation as JSON."""
    return AllocationCounts(
        cpus=allocation.cpus,
        l3_groups=allocation.l3_groups,
        numa_nodes=allocation.numa_nodes,
        sockets=allocation.sockets,
    )


def settings_json(tuning: Tuning) -> SettingsJson:
    """A sampler's settings as JSON."""
    return SettingsJson(
        placement=tuning.placement, scheduling=tuning.scheduling, slow_seconds=tuning.slow_seconds
    )


def _origin(level: str) -> Origin:
    return Origin(level=level, node=os.uname().nodename, unix_seconds=round(time.time()))


def _level(entry: Origin) -> str:
    return entry.get("level", "quick")  # So any calibration replaces what was never measured.


def _is_deeper(entry: Origin, level: str) -> bool:
    return ORDER[_level(entry)] > ORDER[level]
