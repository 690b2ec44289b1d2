"""The jobs of `sacct --json` as the rows that `sacct -P` would print, in any release's schema."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from kempnerpulse.sources.text.lines import TextFile

from .columns import COLUMNS
from .rows import Row

JSON_COLUMNS = [column.name for column in COLUMNS]
_NO_VALUE = 0xFFFFFFFE
_PER_CPU_FLAG = 1 << 63
_PATHS = {
    "JobIDRaw": "job_id",
    "Cluster": "cluster",
    "JobName": "name",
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


def json_rows(file: TextFile, jobs: Iterable[tuple[int, Any]]) -> Iterator[Row]:
    for line, job in jobs:
        if _get(job, "job_id") is None or not isinstance(job.get("time"), dict):
            file.skipped("row", line, "it lacks the job_id and time that sacct --json gives a job")
            continue
        row = _job(job)
        rows = [row]
        for index, step in enumerate(_list(job, "steps")):
            place = {"Cluster": row["Cluster"], "Start": row["Start"]}
            rows.append({"JobID": f"{row['JobID']}.{index}", **place, **_step(step)})
        for each in rows:
            yield line, [_cell(each.get(name)) for name in JSON_COLUMNS]


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def _get(value: Any, path: str) -> Any:
    """From 23.02 on a number may be {"set": true, "infinite": false, "number": 7}."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict) and "number" in value:
        return value["number"] if value.get("set", True) and not value.get("infinite") else None
    return value


def _number(value: Any, path: str) -> int | None:
    number = _get(value, path)
    return number if isinstance(number, int) else None


def _list(value: Any, path: str) -> list[Any]:
    found = _get(value, path)
    return found if isinstance(found, list) else []


def _job(job: Any) -> dict[str, Any]:
    row = {name: _get(job, path) for name, path in _PATHS.items()}
    states = _list(job, "state.current") or [_get(job, "state.current")]
    flags = [state for state in states if state in ("REQUEUED", "RESIZING", "REVOKED")]
    code = _number(job, "exit_code.return_code")
    signal = _number(job, "exit_code.signal.id") or _number(job, "exit_code.signal.signal_id")
    if signal or (code is not None and 0 <= code < 256):
        row["ExitCode"] = f"0:{signal}" if signal else f"{code}:0"
    for name, key in (("User", "user"), ("Account", "account"), ("Cluster", "cluster")):
        row[name] = row[name] or _get(job, f"association.{key}")
    return row | {
        "JobID": _id(job),
        "State": (flags or states)[0],
        "Suspended": f"0:0:{_number(job, 'time.suspended') or 0}",
        "AllocTRES": _tres(_list(job, "tres.allocated")),
        "ReqTRES": _tres(_list(job, "tres.requested")),
        "ReqMem": _memory(job),
        "TotalCPU": _cpu_time(job),
    }


def _id(job: Any) -> str:
    if array := _number(job, "array.job_id"):
        task = _number(job, "array.task_id")
        if task is not None and task < _NO_VALUE:
            return f"{array}_{task}"
        if tasks := _get(job, "array.task"):
            return f"{array}_[{tasks}]"
    leader, offset = _number(job, "het.job_id"), _number(job, "het.job_offset")
    if leader and offset is not None and offset < _NO_VALUE:
        return f"{leader}+{offset}"
    return str(_get(job, "job_id"))


def _tres(items: list[Any]) -> str:
    pairs = []
    for item in items:
        kind, name, count = _get(item, "type"), _get(item, "name"), _number(item, "count")
        if count is not None and count >= 0:
            pairs.append(f"{kind}/{name}={count}" if name else f"{kind}={count}")
    return ",".join(pairs)


def _memory(job: Any) -> str | None:
    if mebibytes := _number(job, "required.memory_per_cpu"):
        return f"{mebibytes}Mc"
    mebibytes = _number(job, "required.memory_per_node") or _number(job, "required.memory")
    if mebibytes and mebibytes & _PER_CPU_FLAG:
        return f"{mebibytes & (_PER_CPU_FLAG - 1)}Mc"
    return f"{mebibytes}Mn" if mebibytes else None


def _cpu_time(record: Any) -> str:
    def seconds(kind: str) -> float:
        whole, micro = (_number(record, f"time.{kind}.{u}") for u in ("seconds", "microseconds"))
        return min(whole or 0, 1 << 62) + min(micro or 0, 1 << 62) / 1e6

    return f"0:{seconds('total') or seconds('user') + seconds('system'):.6f}"


def _used(step: Any, statistic: str, kind: str) -> int | None:
    # What sacct calls TRESUsageIn is filed under "requested".
    items = _list(step, f"tres.requested.{statistic}")
    counts = (_number(item, "count") for item in items if _get(item, "type") == kind)
    return next((count for count in counts if count and 0 < count < 1 << 62), None)


def _step(step: Any) -> dict[str, Any]:
    cpu_milliseconds, total_bytes = _used(step, "total", "cpu"), _used(step, "total", "mem")
    return {
        "NTasks": _get(step, "tasks.count"),
        "TotalCPU": _cpu_time(step),
        "MaxRSS": _used(step, "max", "mem"),
        "TRESUsageInTot": f"cpu=0:{(cpu_milliseconds or 0) / 1000:.3f},mem={total_bytes or 0}",
    }
