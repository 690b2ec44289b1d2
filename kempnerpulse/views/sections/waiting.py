"""The section of what a job read and wrote, what it waited for, and how many cores it used."""

from __future__ import annotations

from kempnerpulse.core import units
from kempnerpulse.reports.host_model import Waiting
from kempnerpulse.reports.model import Report

from .model import Column, Section, known_columns, section_of

_BUSY_CORE_FRACTION = 0.25
_WELL_COVERED_FRACTION = 0.9
# The node's traffic is worth a line in the terminal from these rates on, by unit.
_LEAST_RATES = {"bytes": 2**20, "count": 100}
_MOST_BRIEF_RATES = 3


def waiting_section(report: Report, brief: bool) -> Section:
    """One row for the whole job, if any of this was measured."""
    columns: list[Column[Report]] = [
        Column("Read", lambda one: one["io"]["read_bytes"], units.size),
        Column("Written", lambda one: one["io"]["write_bytes"], units.size),
        _waiting_column("Waiting for a CPU", report["cpu"]),
        _waiting_column("for I/O", report["io"]),
        _waiting_column("for memory", report["memory"]),
        Column("Busy cores", _busy_cores),
    ]
    waits: list[Waiting] = [report["cpu"], report["io"], report["memory"]]
    notes = []
    if not brief and any(one["wait_basis"] == "sampled" for one in waits):
        notes.append("A figure with ~ is estimated from samples of the threads' states.")
    fractions = [report["io"]["coverage_fraction"], *(w["wait_coverage_fraction"] for w in waits)]
    if (least := min(filter(None, fractions), default=1)) < _WELL_COVERED_FRACTION:
        notes.append(f"These rest on only {units.percent(least)} of the run.")
    if brief and (traffic := _traffic(report)):
        notes.append(f"Whole node, with other jobs: {traffic}.")
    known = known_columns(columns, [report])
    return section_of("I/O and waiting", known, [report] if known else [], notes)


def _waiting_column(header: str, waiting: Waiting) -> Column[Report]:
    mark = "~" if waiting["wait_basis"] == "sampled" else ""
    return Column(header, lambda _: waiting["wait_seconds"], units.duration, mark=lambda _: mark)


def _busy_cores(report: Report) -> str | None:
    """How many of the job's cores were in use, where it is known whose use that was."""
    fractions = []
    for node in report["nodes"]:
        cores = node["cores"]
        reserved = (
            report["job"]["source"] == "hooks" and cores and len(cores["cpus"]) == node["cpus"]
        )
        if cores is None or not (cores["scope"] == "job" or reserved):
            return None
        fractions += cores["busy_fractions"]
    busy = sum(fraction >= _BUSY_CORE_FRACTION for fraction in fractions)
    return f"{busy:,} of {len(fractions):,}" if fractions else None


def _traffic(report: Report) -> str:
    """The highest mean rates of the nodes' networks and network file systems."""
    rates = [
        (stats["mean"] / least, stats["label"], units.spell(stats["mean"], stats["unit"], True))
        for stats in report["metrics"].values()
        if stats["scope"] == "node" and stats["kind"] == "counter" and "detail" in stats["show"]
        if (least := _LEAST_RATES.get(stats["unit"])) and stats["mean"] and stats["mean"] >= least
    ]
    highest = sorted(rates, reverse=True)[:_MOST_BRIEF_RATES]
    return "; ".join(f"{label} {rate}" for _, label, rate in highest)
