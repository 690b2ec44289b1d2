"""The section with a row for each of a job's programs."""

from __future__ import annotations

from kempnerpulse.core import units
from kempnerpulse.reports.host_model import ProcessReport
from kempnerpulse.reports.model import Report
from kempnerpulse.summary.programs import active_seconds

from .model import Column, Section, brief_columns, known_columns, section_of

_MOST_BRIEF_ROWS = 3
_MOST_ROWS = 32
_LONGEST_BRIEF_NAME = 16
# A brief table has only programs with this share of the first one's activity, and with a second's.
_LEAST_BRIEF_FRACTION = 0.05
_LEAST_BRIEF_SECONDS = 1.0
_STATES = {"R": "running", "S": "sleeping", "D": "blocked", "T": "stopped", "Z": "ended"}


def processes_section(report: Report, brief: bool) -> Section:
    """The most active programs."""
    several_nodes = len(report["job"]["nodes"]) > 1
    columns: list[Column[ProcessReport]] = [
        Column("Process", _brief_name if brief else _name, left=True),
        Column("Node", lambda one: one["node"] if several_nodes else None, left=True),
        Column("Rank", lambda one: None if one["rank"] is None else str(one["rank"])),
        Column("Threads", lambda one: one["threads"], units.quantity),
        Column("CPU time", lambda one: one["cpu_seconds"], units.duration),
        Column("Queued", lambda one: one["cpu_wait_seconds"], units.duration),
        Column("Blocked", lambda one: one["blocked_fraction"], units.percent, mark=lambda _: "~"),
        Column("Largest", lambda one: one["memory_peak_bytes"], units.size),
        Column("Read", lambda one: one["read_bytes"], units.size, detail=True),
        Column("Written", lambda one: one["write_bytes"], units.size, detail=True),
        Column("Allowed CPUs", lambda one: one["allowed_cpus"], detail=True),
        Column("Last state", lambda one: _STATES.get(one["state"], one["state"]), detail=True),
    ]
    processes = report["processes"]
    if brief:
        most_seconds = max(map(active_seconds, processes), default=0)
        least_seconds = max(_LEAST_BRIEF_SECONDS, _LEAST_BRIEF_FRACTION * most_seconds)
        active = [one for one in processes if active_seconds(one) >= least_seconds]
        shown = active[:_MOST_BRIEF_ROWS]
        section = section_of("Processes", known_columns(brief_columns(columns), shown), shown)
        if len(shown) < len(active):
            return section._replace(headers=[f"Top {len(shown)} processes", *section.headers[1:]])
        return section
    shown = processes[:_MOST_ROWS]
    notes = [
        "Each row adds up a node's processes of one executable and rank, until they were last seen."
        " Queued is the time that their threads waited for a CPU. Blocked is the share of samples"
        " in which one waited for I/O. Largest is the peak memory of the largest process."
    ]
    if len(shown) < (count := sum(node["process_count"] for node in report["nodes"])):
        notes.append(f"The {len(shown)} most active, of {count:,}.")
    return section_of("Processes", known_columns(columns, shown), shown, notes)


def _name(process: ProcessReport) -> str:
    return _with_count(process["executable"], process["processes"])


def _brief_name(process: ProcessReport) -> str:
    name = process["executable"]
    if len(name) > _LONGEST_BRIEF_NAME:
        name = f"{name[: _LONGEST_BRIEF_NAME - 3]}..."
    return _with_count(name, process["processes"])


def _with_count(name: str, processes: int) -> str:
    return f"{name} ({processes:,})" if processes > 1 else name
