"""A calibration's report, for people."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core.units import count, duration, figure, power
from kempnerpulse.reports.calibration import (
    Estimate,
    Evidence,
    IdleEvidence,
    MeasuredSlowdown,
    Probes,
    ReportJson,
    Slowdown,
)

from .screen import Screen

_STYLES = {"published": "bold green", "inconclusive": "bold yellow", "held": "bold yellow"}


def show_calibration(report: ReportJson, screen: Screen) -> None:
    """Print what a calibration chose, and the measurements behind that."""
    evidence = report["evidence"]
    probes = evidence.get("probes")
    cpus = count(report["allocation"]["cpus"], "CPU")
    took = duration(report["seconds"])
    label = " · SIMULATED GPUs" if probes and probes["simulated"] else ""
    screen.line(f"Calibration of {cpus} · {report['level']} · {took}{label}", "bold")
    screen.line(f"{report['status'].capitalize()}: {report['reason']}.", _STYLES[report["status"]])
    if report["status"] == "held":
        return
    if report["path"]:
        whom = "the site" if evidence["store"] == "site" else "your own kpulse run"
        screen.line(f"Settings for {whom}: {_settings(report)}")
        screen.line(f"Saved as {report['path']}")
    _show_slowdown(screen, evidence["slowdown"], evidence["scaled_slowdowns"])
    _show_candidates(screen, evidence)
    if probes:
        _show_costs(screen, probes, evidence)
    screen.line()
    screen.line(f"Idle power: {_idle(evidence['idle'])}")
    for inner in evidence["nested"]:
        outcome = _settings(inner) if inner["path"] else inner["reason"]
        screen.line(f"Nested {inner['allocation']['key']}: {inner['status']}; {outcome}")
    for skipped in evidence["skipped"]:
        screen.line(f"Skipped {skipped['stage']}: {skipped['reason']}", "dim")


def _settings(report: ReportJson) -> str:
    return ", ".join(f"{name}={value}" for name, value in report["chosen"].items())


def _show_slowdown(
    screen: Screen, slowdown: MeasuredSlowdown | None, scaled: Sequence[Slowdown]
) -> None:
    if slowdown is None:
        return
    screen.line()
    rate = f"{1 / slowdown['interval_seconds']:.2g} samples a second"
    screen.line(f"Slowdown against no sampler ({slowdown['settings']})")
    table = screen.table("Workload", f"At {rate}", "95% interval", left=3)
    for name, one in slowdown["workloads"].items():
        interval = f"{_percent(one['low_fraction'])} to {_percent(one['high_fraction'])}"
        screen.row(table, name, _estimate(one, "below the noise of"), interval)
    screen.show(table)
    if scaled:
        screen.line()
        table = screen.table("Scaled to a job's cadence", *slowdown["workloads"])
        for other in scaled:
            estimates = (_estimate(one, "under") for one in other["workloads"].values())
            screen.row(table, f"a sample every {duration(other['interval_seconds'])}", *estimates)
        screen.show(table)


def _estimate(slowdown: Estimate, bounded_by: str) -> str:
    if slowdown["below_noise"]:
        return f"{bounded_by} {_percent(slowdown['noise_fraction'])}"
    return _percent(slowdown["fraction"])


def _percent(fraction: float) -> str:
    return f"{figure(100 * fraction)}%"


def _show_candidates(screen: Screen, evidence: Evidence) -> None:
    if not evidence["candidates"]:
        return
    screen.line()
    verdict_header = f"Always over the noise of {evidence['noise_fraction']:.2%}"
    table = screen.table("Candidate", "Least gain", "Most", verdict_header)
    for name, verdict in evidence["candidates"].items():
        gains = (f"{pick(verdict['gain_fractions']):+.2%}" for pick in (min, max))
        settings = name.replace(",", ", ")  # So that a long name wraps between them.
        screen.row(table, settings, *gains, "yes" if verdict["admitted"] else "no")
    screen.show(table)


def _show_costs(screen: Screen, probes: Probes, evidence: Evidence) -> None:
    screen.line()
    if probes["gpus"]:
        models = ", ".join(dict.fromkeys(probes["gpus"]))
        label = " · SIMULATED" if probes["simulated"] else ""
        gpus = count(len(probes["gpus"]), "GPU")
        screen.line(f"{gpus}: {models} · driver {probes['gpu_driver']}{label}")
    table = screen.table("Collector", "When", "Calls", "CPU ms", "Wall ms", left=2)
    for one in probes["collectors"]:
        times = (f"{1000 * one[key]:.3f}" for key in ("cpu_seconds", "wall_seconds"))
        screen.row(table, one["name"], "slow" if one["slow"] else "each tick", one["calls"], *times)
    screen.show(table)
    if (tick := probes["tick_cpu_seconds"]) is None:
        return
    screen.line(f"A whole tick, with the slow collectors: {figure(1000 * tick)} ms of CPU")
    if evidence["finest_interval_seconds"]:
        finest = f"{duration(evidence['finest_interval_seconds'])} here"
        if len(evidence["cpus"]) > 1:
            alone = duration(evidence["finest_interval_one_cpu_seconds"])
            finest += f", {alone} for a job of one CPU"
        budget_percent = 100 * evidence["overhead_budget_fraction"]
        screen.line(f"Finest interval within {budget_percent:g}% of the CPUs: {finest}")


def _idle(idle: IdleEvidence) -> str:
    if idle["reason"]:
        return f"not measured ({idle['reason']})"
    watts = f"CPU {power(idle['cpu_watts'])}, memory {power(idle['memory_watts'])}"
    return f"{watts} ({'published' if idle['published'] else 'not published'})"
