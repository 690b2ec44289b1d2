"""Advice: what went wrong in a run, what it wasted, and what to change. See docs/findings.md."""

from __future__ import annotations

from collections.abc import Iterable

from kempnerpulse.core.config import Settings
from kempnerpulse.summary.model import Report

from . import faults, gpu, host, idle
from .case import Case, Finding, Line, Waste
from .needs import Needs, memory_option

_RULES = (
    *(idle.unused_node, idle.idle_gpu, idle.hang, idle.idle_start, idle.idle_tail),
    *(gpu.data_starved, gpu.fits_mig, gpu.mostly_idle, gpu.low_sm, gpu.no_tensor_cores),
    *(gpu.node_imbalance, gpu.gpu_imbalance, host.serial_code, host.low_cpu),
    *(host.out_of_memory, host.memory_leak, host.near_memory_limit, host.excess_memory),
    *(host.timeout, host.excess_time, faults.errors, faults.throttled),
)
# To rank savings where the site has no rates: roughly what clusters charge.
_CORE_HOURS_PER = {"gpu_hours": 32.0, "core_hours": 1.0, "memory_gib_hours": 1 / 16}
# In order, each with the options that would override it, add to it, or be refused beside it.
_RIVALS = {
    "--nodes": (),
    "--ntasks": ("--ntasks-per-node",),
    "--cpus-per-task": ("--cpus-per-gpu",),
    "--gres": ("--gpus", "--gpus-per-node", "--gpus-per-task"),
    "--mem": ("--mem-per-cpu", "--mem-per-gpu"),
    "--time": (),
}
_SIZING = "--ntasks", "--cpus-per-task", "--gres"
_RESTATED = "as before, whatever the CPUs and GPUs"


def judge(report: Report, settings: Settings, needs: Needs | None = None) -> Report:
    """The keys `judged`, `findings` and `suggestion`. `needs` may draw on other runs too."""
    case = Case(report, settings.findings, needs or Needs.of([report], settings.findings))
    raised = [found for rule in _RULES if case.long_enough and (found := rule(case))]
    symptoms = {symptom for finding in raised for symptom in finding.hides}
    findings = sorted(
        (f for f in raised if f.id not in symptoms), key=lambda f: saving(f.waste), reverse=True
    )
    lines = _block(case, findings)
    return {
        "judged": case.judged,
        "findings": [
            {name: getattr(f, name) for name in ("id", "title", "fault", "evidence", "action")}
            | {"waste": f.waste}
            for f in findings
        ],
        "suggestion": suggestion(case.needs.runs, lines) if lines else None,
    }


def saving(waste: Waste) -> tuple[float, float]:
    """The key by which findings are ranked."""
    hours = sum((waste[kind] or 0) * weight for kind, weight in _CORE_HOURS_PER.items())
    return waste["cost"] or 0, hours


def suggestion(runs: int, lines: Iterable[Report]) -> Report:
    """The first line for each option. One that only restates a request yields to any other."""
    first: dict[str, Report] = {}
    for line in sorted(lines, key=lambda line: line["reason"] == _RESTATED):
        first.setdefault(line["option"].partition("=")[0], line)
    options = [option for option in _RIVALS if option in first]
    return {
        "runs": runs,
        "lines": [first[option] for option in options],
        "remove": [rival for option in options for rival in _RIVALS[option]],
    }


def _block(case: Case, findings: list[Finding]) -> list[Report]:
    if case.job["source"] in ("run", "import") and case.job["cluster"] == "local":
        return []  # There is no job script.
    lines = [line for finding in findings for line in finding.lines]
    # Memory may have been given by the CPU or the GPU, and would change with them.
    if case.memory_limit_bytes and any(line.option.startswith(_SIZING) for line in lines):
        lines.append(Line(memory_option(case.memory_limit_bytes, exact=True), _RESTATED))
    return [line._asdict() for line in lines]
