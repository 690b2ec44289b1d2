"""The jobs of `sacct --json` as the rows that `sacct -P` would print, in any release's schema."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cache
from typing import Any

from kempnerpulse.sources.text.lines import TextFile

from .cells import NOT_SET
from .columns import COLUMNS
from .rows import Row

Json = Any  # A value as it came from the file, which may have any shape.

JSON_COLUMNS = [column.name for column in COLUMNS]
_EMPTY_CELLS = dict.fromkeys(JSON_COLUMNS, "")
_PER_CPU_FLAG = 1 << 63
_LARGEST_COUNT = 1 << 62  # Above it are Slurm's marks for "not set".
_PATHS = {
    "JobIDRaw": "job_id",
    "Cluster": "cluster",
    "JobName": "name",
    "Comment": "comment.job",
    "AdminComment": "comment.administrator",
    "User": "user",
    "Group": "group",
    "Account": "account",
    "Partition": "partition",
    "QOS": "qos",
    "Submit": "time.submission",
    "Eligible": "time.eligible",
    "Start": "time.start",
    "End": "time.end",
    "ElapsedRaw": "time.elapsed",
    "TimelimitRaw": "time.limit",
    "NodeList": "nodes",
    "ReqNodes": "allocation_nodes",
    "ReqCPUS": "required.CPUs",
}


def json_rows(file: TextFile, jobs: Iterable[tuple[int, Json]]) -> Iterator[Row]:
    """A row of JSON_COLUMNS for each job and each of its steps. `jobs` come with their lines."""
    for line, job in jobs:
        if _get(job, "job_id") is None or not isinstance(job.get("time"), dict):
            file.skipped("row", line, "it lacks the job_id and time that sacct --json gives a job")
            continue
        cells = _job_cells(job)
        yield line, list((_EMPTY_CELLS | cells).values())
        for index, step in enumerate(_list(job, "steps")):
            identity = {
                "JobID": f"{cells['JobID']}.{index}",
                "Cluster": cells["Cluster"],
                "Start": cells["Start"],
            }
            yield line, list((_EMPTY_CELLS | identity | _step_cells(step)).values())


def _cell(value: Json) -> str:
    if value is None:
        return ""
    return str(float(value) if isinstance(value, Decimal) else value)


@cache
def _keys(path: str) -> list[str]:
    return path.split(".")


def _get(value: Json, path: str) -> Json:
    """The value at a path such as "time.start", or None if there is none.

    From Slurm 23.02 on a number may be {"set": true, "infinite": false, "number": 7}.
    """
    try:
        for key in _keys(path):
            value = value[key]
    except (KeyError, TypeError):
        return None
    if isinstance(value, dict) and "number" in value:
        return value["number"] if value.get("set", True) and not value.get("infinite") else None
    return value


def _integer(value: Json, path: str) -> int | None:
    number = _get(value, path)
    if isinstance(number, str) and number.isdecimal() and len(number) <= 20:  # Some tools quote it.
        return int(number)
    return number if isinstance(number, int) else None


def _list(value: Json, path: str) -> list[Json]:
    found = _get(value, path)
    return found if isinstance(found, list) else []


def _job_cells(job: Json) -> dict[str, str]:
    """The cells of a job's own row, by column."""
    cells = {name: _cell(_get(job, path)) for name, path in _PATHS.items()}
    for name, key in (("User", "user"), ("Account", "account"), ("Cluster", "cluster")):
        cells[name] = _cell(_get(job, key) or _get(job, f"association.{key}"))
    return cells | {
        "JobID": _job_id(job),
        "State": _state(job),
        "ExitCode": _exit_code(job),
        "Suspended": f"0:0:{_integer(job, 'time.suspended') or 0}",
        "AllocTRES": _tres(_list(job, "tres.allocated")),
        "ReqTRES": _tres(_list(job, "tres.requested")),
        "ReqMem": _requested_memory(job),
        "TotalCPU": _cpu_time(job),
    }


def _step_cells(step: Json) -> dict[str, str]:
    """The cells that say what a step used, by column."""
    cpu_milliseconds = _used(step, "total", "cpu") or 0
    total_bytes = _used(step, "total", "mem") or 0
    used = f"cpu=0:{cpu_milliseconds / 1000:.3f},mem={total_bytes}"
    if of_gpus := _tres(_list(step, "tres.requested.total"), only_kind="gres"):
        used += f",{of_gpus}"
    return {
        "ElapsedRaw": _cell(_get(step, "time.elapsed")),
        "NTasks": _cell(_get(step, "tasks.count")),
        "TotalCPU": _cpu_time(step),
        "MaxRSS": _cell(_used(step, "max", "mem")),
        "TRESUsageInTot": used,
    }


def _job_id(job: Json) -> str:
    """The id as users type it: 123, 123_7, 123_[1-5] or 123+1."""
    if array := _integer(job, "array.job_id"):
        task = _integer(job, "array.task_id")
        if task is not None and task < NOT_SET:
            return f"{array}_{task}"
        if tasks := _get(job, "array.task"):
            return f"{array}_[{tasks}]"
    leader, offset = _integer(job, "het.job_id"), _integer(job, "het.job_offset")
    if leader and offset is not None and offset < NOT_SET:
        return f"{leader}+{offset}"
    return _cell(_get(job, "job_id"))


def _state(job: Json) -> str:
    """The one state that sacct would print. Later schemas list a base state and its flags."""
    states = _list(job, "state.current") or [_get(job, "state.current")]
    flags = [state for state in states if state in ("REQUEUED", "RESIZING", "REVOKED")]
    return _cell((flags or states)[0])


def _exit_code(job: Json) -> str:
    signal = _integer(job, "exit_code.signal.id") or _integer(job, "exit_code.signal.signal_id")
    if signal:
        return f"0:{signal}"
    code = _integer(job, "exit_code.return_code")
    return f"{code}:0" if code is not None and 0 <= code < 256 else ""


def _tres(items: list[Json], only_kind: str | None = None) -> str:
    pairs = []
    for item in items:
        count = _integer(item, "count")
        if count is not None and count >= 0 and only_kind in (None, item.get("type")):
            kind, name = item.get("type"), item.get("name")
            pairs.append(f"{kind}/{name}={count}" if name else f"{kind}={count}")
    return ",".join(pairs)


def _requested_memory(job: Json) -> str:
    if mebibytes := _integer(job, "required.memory_per_cpu"):
        return f"{mebibytes}Mc"
    mebibytes = _integer(job, "required.memory_per_node") or _integer(job, "required.memory")
    if mebibytes and mebibytes & _PER_CPU_FLAG:
        return f"{mebibytes & (_PER_CPU_FLAG - 1)}Mc"
    return f"{mebibytes}Mn" if mebibytes else ""


def _cpu_time(job_or_step: Json) -> str:
    def seconds(kind: str) -> float:
        whole = _integer(job_or_step, f"time.{kind}.seconds") or 0
        microseconds = _integer(job_or_step, f"time.{kind}.microseconds") or 0
        return min(whole, _LARGEST_COUNT) + min(microseconds, _LARGEST_COUNT) / 1e6

    return f"0:{seconds('total') or seconds('user') + seconds('system'):.6f}"


def _used(step: Json, statistic: str, kind: str) -> int | None:
    """A step's "total" or "max" of a kind of TRES. sacct's TRESUsageIn is under "requested"."""
    for item in _list(step, f"tres.requested.{statistic}"):
        if isinstance(item, dict) and item.get("type") == kind:
            count = _integer(item, "count")
            if count and 0 < count < _LARGEST_COUNT:
                return count
    return None
