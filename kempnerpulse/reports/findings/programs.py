"""The job's programs as the rules read them, and how a finding names them."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core.maths import ratio
from kempnerpulse.core.metrics.processes import OTHER_PROGRAMS
from kempnerpulse.reports.host_model import ProcessReport
from kempnerpulse.reports.model import NodeReport
from kempnerpulse.reports.wording import listed

from .case import Case

_MOST_PEGGED_CORES = 1.15  # One thread at full speed, and helpers that hardly run.


def programs_of(case: Case, nodes: Sequence[NodeReport] | None = None) -> list[ProcessReport]:
    """The programs on these nodes, or on all that are trusted. The most active is first."""
    if nodes is None:
        nodes = [node.report for node in case.nodes]
    names = {node["name"] for node in nodes}
    return [
        one
        for one in case.report["processes"]
        if one["node"] in names and one["executable"] != OTHER_PROGRAMS
    ]


def node_total(case: Case, node: NodeReport, metric: str) -> float | None:
    """How far a counter rose on a node, or None unless it covers enough of the run."""
    stats = node["metrics"].get(metric)
    if not stats or stats["coverage_fraction"] < case.limits.min_coverage_fraction:
        return None
    return stats["total"]


def wanted_seconds(program: ProcessReport) -> float:
    """The CPU time that a program used, and that it was queued for."""
    return program["cpu_seconds"] + (program["cpu_wait_seconds"] or 0)


def is_pegged(case: Case, program: ProcessReport) -> bool:
    """True if its busiest process ran one thread flat out for most of the time that the job worked.

    The time that it was queued counts too, or other work on the node would hide a full thread.
    """
    cores = program["busiest_cores"] or 0
    wanted_cores = cores * (ratio(wanted_seconds(program), program["cpu_seconds"]) or 1)
    is_full = wanted_cores >= case.limits.full_cpu_fraction and cores <= _MOST_PEGGED_CORES
    return is_full and wanted_seconds(program) >= case.working_seconds / 2


def named(case: Case, programs: Sequence[ProcessReport]) -> str:
    """Programs as in a sentence, such as "python3 (ranks 0 and 1 on n1) and gzip"."""
    if not programs:  # Those that lived only briefly are in the job's totals alone.
        return "the job's processes"
    by_executable: dict[str, list[ProcessReport]] = {}
    for one in programs:
        by_executable.setdefault(one["executable"], []).append(one)
    return listed([name + _which(case, own) for name, own in by_executable.items()])


def _which(case: Case, programs: Sequence[ProcessReport]) -> str:
    """In brackets, the ranks and the nodes of one executable, where the job has several."""
    words = []
    ranks = sorted({one["rank"] for one in programs if one["rank"] is not None})
    if ranks and len({one["rank"] for one in case.report["processes"]} - {None}) > 1:
        words.append(f"{'ranks' if len(ranks) > 1 else 'rank'} {listed(list(map(str, ranks)))}")
    if len(case.job["nodes"]) > 1:
        words.append(f"on {listed(sorted({one['node'] for one in programs}))}")
    return f" ({' '.join(words)})" if words else ""
