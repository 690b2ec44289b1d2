"""The fields of a run, each with its SQL. A caller's text picks one, and never reaches SQL."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .enums import ArgumentError, GroupingField, normalised, not_a_choice

Unit = Literal["text", "time", "count", "seconds", "bytes", "fraction", "factor", "hours"]

_MINUTE = 60
_HOUR = 3600
_DAY = 86400
# The lower edges of each unit's bins. A bin holds its own edge, and the last has no upper one.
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

USER_OR_UID = 'coalesce("user", uid)'
# When a run left the queue. A pending job waits until the last that is known of its cluster.
LEFT_QUEUE = """CASE WHEN start_unix_seconds IS NOT NULL THEN start_unix_seconds
    WHEN state = 'PENDING' THEN last_seen(cluster) ELSE end_unix_seconds END"""
CORE_HOURS_IN_PERIOD = "core_seconds * share(begins, stops) / 3600"
GPU_HOURS_IN_PERIOD = "gpu_seconds * share(begins, stops) / 3600"
# A dump without times still tells which jobs ran.
_STARTED = "(start_unix_seconds IS NOT NULL OR elapsed_seconds > 0)"
_FINISHED = f"{_STARTED} AND coalesce(state NOT IN ('RUNNING', 'SUSPENDED'), true)"


class Field(NamedTuple):
    """A public name for something of a run, and its SQL over the view `runs`."""

    name: str
    sql: str
    unit: Unit = "text"


def _when(condition: str, value: str) -> str:
    return f"CASE WHEN {condition} THEN {value} END"


def joined_queue(origin: str) -> str:
    """The SQL of when a run began to wait: its Submit or Eligible, or its job's last run's end."""
    moment = f"{origin.lower()}_unix_seconds"
    return f"if({moment} < previous_stops, previous_stops, {moment})"


def _wait(origin: str) -> str:
    wait = f"start_unix_seconds - {joined_queue(origin)}"
    return f"if({wait} < 0, 0, {wait})"


def _slowdown(origin: str) -> str:
    """The SQL of bounded slowdown. A run counts as at least 10 s, or instant failures swamp it."""
    turnaround = f"({_wait(origin)} + elapsed_seconds)"
    bounded = f"greatest(1, {turnaround} / greatest(elapsed_seconds, 10))"
    return _when(f"{_FINISHED} AND {turnaround} IS NOT NULL", bounded)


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
    Field("AllocCPUS", _when(_STARTED, "cpus"), "count"),
    Field("AllocGPUS", _when(_STARTED, "gpus"), "count"),
    Field("AllocNodes", _when(_STARTED, "node_count"), "count"),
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
    Field("ExecTime", _when(_FINISHED, "elapsed_seconds"), "seconds"),
    Field("WaitTime", _wait("Submit"), "seconds"),
    Field("EligibleWaitTime", _wait("Eligible"), "seconds"),
    Field("Slowdown", _slowdown("Submit"), "factor"),
    Field("EligibleSlowdown", _slowdown("Eligible"), "factor"),
    Field(
        "TimelimitRatio",
        _when(_FINISHED, "elapsed_seconds / nullif(time_limit_seconds, 0)"),
        "fraction",
    ),
    Field("MemoryRatio", "nullif(memory_efficiency, 0)", "fraction"),
    Field("CPUEfficiency", "cpu_efficiency", "fraction"),
    Field("GPUEfficiency", "gpu_efficiency", "fraction"),
    Field("Simulated", "simulated"),
)
FIELDS = {field.name: field for field in _TABLE}

_OTHER_NAMES = {
    "name": "JobName",
    "queue": "Partition",
    "id": "JobID",
    "ncpus": "AllocCPUS",
    "nnodes": "AllocNodes",
}
_SPELLINGS = {normalised(name): name for name in FIELDS} | _OTHER_NAMES


def field(name: str) -> Field:
    """The field of this name, in any spelling."""
    if normalised(name) not in _SPELLINGS:
        raise not_a_choice(name, "field", FIELDS)
    return FIELDS[_SPELLINGS[normalised(name)]]


def key(name: str) -> Field:
    """The field of this name, which must be one to group or filter by. Its SQL is a column."""
    if _SPELLINGS.get(normalised(name)) not in list(GroupingField):
        raise not_a_choice(name, "field to group or filter by", GroupingField)
    return field(name)


def at_least(least: int, name: str, value: int) -> int:
    """The argument `name`'s value, once it is checked to be a whole number of at least `least`."""
    if not isinstance(value, int) or not least <= value < 2**62:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return value


class By(NamedTuple):
    """A grouping: the largest `size` groups by a key, and the rest as one."""

    key: Field
    size: int
    ranked: tuple[str, ...] = ()  # All groups, the largest first, if that is known already.


def by(name: str, size: int) -> By:
    """The grouping that a caller's arguments ask for, once they are checked."""
    return By(key(name), at_least(1, "grouping_size", size))
