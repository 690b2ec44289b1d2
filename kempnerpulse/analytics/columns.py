"""The one table of fields. What a caller types selects a row of it, and never reaches SQL."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .enums import ArgumentError, GroupingField, plain, unknown

Unit = Literal["text", "time", "count", "seconds", "bytes", "fraction", "factor", "hours"]

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
# Lower edges. A bin holds its own edge, and the last has no upper one.
BINS: dict[Unit, tuple[float, ...]] = {
    "count": tuple(2**power for power in range(21)),
    "bytes": (0, *(2**power for power in range(27, 47))),
    "seconds": (
        *(0, 1, 10, _MINUTE, 5 * _MINUTE, 15 * _MINUTE, _HOUR, 3 * _HOUR, 6 * _HOUR),
        *(12 * _HOUR, _DAY, 2 * _DAY, 4 * _DAY, 7 * _DAY),
    ),
    "fraction": tuple(tenth / 10 for tenth in range(11)),
    "factor": (1, 1.1, 1.5, 2, 5, 10, 100, 1000),
}

# A dump without times still tells which jobs ran.
STARTED = "(start_unix_seconds IS NOT NULL OR elapsed_seconds > 0)"
WHO = 'coalesce("user", uid)'
_RAN = f"{STARTED} AND coalesce(state NOT IN ('RUNNING', 'SUSPENDED'), true)"


class Field(NamedTuple):
    name: str
    sql: str
    unit: Unit = "text"


def _when(condition: str, value: str) -> str:
    return f"CASE WHEN {condition} THEN {value} END"


def queued(origin: str) -> str:
    """A requeued job waits from the end of its last run."""
    moment = f"{origin.lower()}_unix_seconds"
    return f"if({moment} < previous_stops, previous_stops, {moment})"


def _wait(origin: str) -> str:
    wait = f"start_unix_seconds - {queued(origin)}"
    return f"if({wait} < 0, 0, {wait})"


def _slowdown(origin: str) -> str:
    """Bounded slowdown: a run counts as at least 10 s, or instant failures would swamp it."""
    turnaround = f"({_wait(origin)} + elapsed_seconds)"
    bounded = f"greatest(1, {turnaround} / greatest(elapsed_seconds, 10))"
    return _when(f"{_RAN} AND {turnaround} IS NOT NULL", bounded)


_TABLE = (
    Field("JobID", "id"),
    Field("JobName", "name"),
    Field("User", "user"),
    Field("Account", "account"),
    Field("Partition", "partition"),
    Field("State", "state"),
    Field("Submit", "submit_unix_seconds", "time"),
    Field("Eligible", "eligible_unix_seconds", "time"),
    Field("Start", "start_unix_seconds", "time"),
    Field("End", "end_unix_seconds", "time"),
    Field("Elapsed", "elapsed_seconds", "seconds"),
    Field("Timelimit", "time_limit_seconds", "seconds"),
    Field("AllocCPUS", _when(STARTED, "cpus"), "count"),
    Field("AllocGPUS", _when(STARTED, "gpus"), "count"),
    Field("AllocNodes", _when(STARTED, "node_count"), "count"),
    Field("ReqGPUS", "gpus", "count"),
    Field("ReqMem", "memory_bytes", "bytes"),
    Field("MaxRSS", "memory_peak_bytes", "bytes"),
    Field("QOS", "qos"),
    Field("Cluster", "cluster"),
    Field("UID", "uid"),
    Field("Group", "group"),
    Field("GID", "gid"),
    Field("GPUModel", "gpu_model"),
    Field("NodeList", "node_list"),
    Field("ExitCode", "exit_code"),
    Field("TotalCPU", "cpu_seconds", "seconds"),
    Field("CoreHours", "core_seconds / 3600", "hours"),
    Field("GPUHours", "gpu_seconds / 3600", "hours"),
    Field("ExecTime", _when(_RAN, "elapsed_seconds"), "seconds"),
    Field("WaitTime", _wait("Submit"), "seconds"),
    Field("EligibleWaitTime", _wait("Eligible"), "seconds"),
    Field("Slowdown", _slowdown("Submit"), "factor"),
    Field("EligibleSlowdown", _slowdown("Eligible"), "factor"),
    Field(
        "TimelimitRatio", _when(_RAN, "elapsed_seconds / nullif(time_limit_seconds, 0)"), "fraction"
    ),
    Field("MemoryRatio", "nullif(memory_efficiency, 0)", "fraction"),
    Field("CPUEfficiency", "cpu_efficiency", "fraction"),
    Field("GPUEfficiency", "gpu_efficiency", "fraction"),
    Field("Simulated", "simulated"),
)
FIELDS = {field.name: field for field in _TABLE}

_ALSO = {"name": "JobName", "queue": "Partition", "id": "JobID"}
_ALSO |= {"ncpus": "AllocCPUS", "nnodes": "AllocNodes"}
_SPELLINGS = {plain(name): name for name in FIELDS} | _ALSO


def field(name: str) -> Field:
    if plain(name) not in _SPELLINGS:
        raise unknown(name, "field", FIELDS)
    return FIELDS[_SPELLINGS[plain(name)]]


def key(name: str) -> Field:
    """A field to group or filter by. Its SQL is a column's name."""
    if _SPELLINGS.get(plain(name)) not in list(GroupingField):
        raise unknown(name, "field to group or filter by", GroupingField)
    return field(name)


def at_least(least: int, name: str, value: int) -> int:
    if not isinstance(value, int) or not least <= value < 2**62:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return value


class By(NamedTuple):
    """The largest `size` groups by a key, and the rest as one."""

    key: Field
    size: int


def by(name: str, size: int) -> By:
    return By(key(name), at_least(1, "grouping_size", size))
