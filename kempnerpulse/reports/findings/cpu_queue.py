"""Rules about threads that were ready to run, and had to queue for a CPU."""

from __future__ import annotations

from kempnerpulse.core.maths import most
from kempnerpulse.core.metrics import processes as metrics
from kempnerpulse.core.units import count, figure, percent
from kempnerpulse.reports.model import NodeReport

from .case import Case, Finding
from .held_back import gpus_kept_busy, unused_core_seconds, waiting_waste
from .programs import named, node_total, programs_of

_LEAST_QUEUED_THREADS = 0.15  # On average. A job that hardly runs waits a little at every wake-up.
_OVERSUBSCRIBED = 1.2  # The threads that want to run, for each CPU.


def bad_binding(case: Case) -> Finding | None:
    """Find threads that were pinned to too few CPUs, while others of the job stood idle."""
    least_seconds = case.limits.cpu_wait_fraction * case.working_seconds
    stacked = [one for one in programs_of(case) if one["stacked_seconds"] >= least_seconds > 0]
    if not stacked:
        return None
    worst = max(stacked, key=lambda one: one["stacked_seconds"])
    nodes = [
        n.report for n in case.nodes if any(one["node"] == n.report["name"] for one in stacked)
    ]
    (node,) = (node for node in nodes if node["name"] == worst["node"])
    cpus = worst["stacked_cpus"] or ""
    together = [
        one for one in stacked if (one["node"], one["stacked_cpus"]) == (node["name"], cpus)
    ]
    evidence = (
        f"The threads of {named(case, together)} were pinned to "
        f"{'CPU' if cpus.isdigit() else 'CPUs'} {cpus}. They queued there for "
        f"{percent(min(1.0, worst['stacked_seconds'] / case.seconds))} of the run, while other "
        "CPUs of the job were free."
    )
    if others := [one for one in stacked if one not in together]:
        evidence += f" So did {named(case, others)}."
    pinners = "taskset, OMP_PROC_BIND"
    if case.is_slurm_job:
        pinners = f"srun's --cpu-bind and --cpus-per-task, {pinners}"
    return Finding(
        "Processes were pinned on top of each other",
        evidence,
        f"Give each its own CPUs, or do not pin them: check {pinners} and mpirun's --bind-to.",
        waiting_waste(case, nodes, worst["stacked_seconds"]),
    )


def cpu_contention(case: Case) -> Finding | None:
    """Find a job with more runnable threads than CPUs, or whose CPUs other work took."""
    nodes = [node.report for node in case.nodes if _queued_much(case, node.report)]
    if not nodes or gpus_kept_busy(case):
        return None
    node = max(nodes, key=lambda node: _queued_seconds(case, node))
    queued_seconds = _queued_seconds(case, node)
    wanted_seconds = queued_seconds + (node["cpu_seconds"] or 0)
    queued_share = queued_seconds / wanted_seconds
    programs = programs_of(case, [node])
    longest = most(one["cpu_wait_seconds"] for one in programs)
    queued = [one for one in programs if longest and (one["cpu_wait_seconds"] or 0) >= longest / 2]
    evidence = (
        f"The threads of {named(case, queued)} spent "
        f"{percent(queued_share)} of their time in the queue for a CPU. "
        f"On average {figure(wanted_seconds / case.seconds)} were ready to run, on "
        f"{count(node['cpus'] or 0, 'CPU')}."
    )
    lost_seconds = sum(min(_queued_seconds(case, n), unused_core_seconds(case, n)) for n in nodes)
    waste = case.waste(core_seconds=lost_seconds or None)
    # Crowded CPUs are all in use, and what the switching between threads costs is not measured.
    at_stake = case.waste(
        core_seconds=sum(n["cpus"] or 0 for n in nodes) * queued_share * case.seconds
    )
    if case.used_gpus:
        at_stake = waiting_waste(case, nodes, queued_share * case.seconds)
    if wanted_seconds >= _OVERSUBSCRIBED * (node["cpus"] or 0) * case.seconds:
        action = "Start no more threads and workers than there are CPUs (OMP_NUM_THREADS)"
        action += ", or ask for more CPUs." if case.is_slurm_job else "."
        return Finding("More threads than CPUs", evidence, action, waste, at_stake=at_stake)
    action = "Unless it starts many threads in bursts, other work or a quota took its CPUs"
    action += f" on {node['name']}: tell the admins." if case.is_slurm_job else "."
    return Finding("The job did not get its CPUs", evidence, action, waste)


def _queued_seconds(case: Case, node: NodeReport) -> float:
    """The time that a node's threads were queued. Pressure also sees those that lived briefly."""
    names = (metrics.CPU_WAIT.name, "cpu_stall_seconds")
    return most(node_total(case, node, name) for name in names) or 0.0


def _queued_much(case: Case, node: NodeReport) -> bool:
    """True if the queue took much of the threads' time, or is why the CPUs seem little used."""
    queued_seconds = _queued_seconds(case, node)
    used_seconds = node["cpu_seconds"]
    if (
        not node["cpus"]
        or not used_seconds
        or queued_seconds < _LEAST_QUEUED_THREADS * case.seconds
    ):
        return False
    wanted_seconds = used_seconds + queued_seconds
    if queued_seconds >= case.limits.cpu_wait_fraction * wanted_seconds:
        return True
    enough_seconds = case.limits.low_cpu_fraction * node["cpus"] * case.working_seconds
    is_much = queued_seconds >= case.limits.cpu_wait_fraction / 2 * wanted_seconds
    return is_much and used_seconds < enough_seconds <= wanted_seconds
