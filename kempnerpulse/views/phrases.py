"""The sentences of a report, as plain text for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Iterator
from textwrap import wrap

from kempnerpulse.core import units
from kempnerpulse.reports.findings.case import listed
from kempnerpulse.reports.findings.faults import signs
from kempnerpulse.summary.model import Health, Report

SIMULATED = "SIMULATED GPUs: their activity and energy are not from real hardware."
NODES_FAULT = "the node's fault, not yours"

_MOST_GAPS = 3


def title(report: Report) -> str:
    job = report["job"]
    run = f"run {job['restart_count'] + 1}" if job["restart_count"] else None
    return "  ".join(filter(None, (f"Job {job['id']}", job["name"], run)))


def state(report: Report) -> str:
    job = report["job"]
    text: str = job["state"] or ("imported" if job["source"] == "import" else "state unknown")
    if job["exit_signal"]:
        return f"{text} (signal {job['exit_signal']})"
    return f"{text} (exit {job['exit_code']})" if job["exit_code"] else text


def owner(report: Report) -> str:
    job = report["job"]
    return " · ".join(f"{key} {job[key]}" for key in ("user", "account", "partition") if job[key])


def resources(report: Report) -> list[str]:
    job = report["job"]
    counts = (job["node_count"], "node"), (job["cpus"], "CPU"), (job["gpus"], "GPU")
    held = [units.count(number, noun) for number, noun in counts if number]
    held += [units.size(job["memory_bytes"])] if job["memory_bytes"] else []
    return held + [job["gpu_model"]] * bool(job["gpus"] and job["gpu_model"] and not report["gpus"])


def allocation(report: Report) -> str:
    """When the job ran, and on what."""
    start, seconds = report["job"]["start_unix_seconds"], report["job"]["elapsed_seconds"]
    when = f"{units.moment(start)} for " if start else ""
    when += units.duration(seconds) if start or seconds != 0 else "not started"
    return " · ".join([when, *resources(report)])


def efficiencies(report: Report) -> Iterator[tuple[str, float | None, str]]:
    """Each one's label, value and detail."""
    job, cpu, memory = report["job"], report["cpu"], report["memory"]
    bound = "at least " * (not cpu["complete"] and not report["live"])
    used = f"{bound}{units.duration(cpu['seconds'])} of CPU time"
    yield "CPU", cpu["efficiency"], "not measured" if cpu["seconds"] is None else used
    limit = f" of {units.size(memory['limit_bytes'])}" if memory["limit_bytes"] else ", no limit"
    peak = f"peak {units.size(memory['peak_bytes'])}{limit}" + ", estimated" * memory["estimated"]
    peak += f"; cache {units.size(memory['cache_bytes'])}" * bool(memory["cache_bytes"])
    yield "Memory", memory["efficiency"], "not measured" if memory["peak_bytes"] is None else peak
    if job["gpus"] or report["gpus"]:
        busy = report["gpu"]["busy_fraction"]
        shared = any(gpu["shared"] for gpu in report["gpus"])
        unknown = "shared with other jobs" if shared else "not measured"
        yield "GPU", busy, unknown if busy is None else "of the time busy"
    limit = units.duration(job["time_limit_seconds"])
    limit = f" of a {limit} limit" if job["time_limit_seconds"] else ", no known limit"
    yield "Time", report["time"]["efficiency"], units.duration(job["elapsed_seconds"]) + limit


def health(gpu_health: Health) -> str:
    found = list(signs(gpu_health))
    if gpu_health["pcie_replays"]:
        found.append(units.count(gpu_health["pcie_replays"], "PCIe replay"))
    if gpu_health["throttled_fraction"]:
        found.append(f"throttled {units.percent(gpu_health['throttled_fraction'])} of the time")
    if gpu_health["temperature_peak_celsius"] is not None:
        found.append(f"peak {gpu_health['temperature_peak_celsius']:.0f} C")
    return ", ".join(found)


def waste(wasted: Report, currency: str | None) -> str:
    """A finding's `waste`, without what is unknown. It may be empty."""
    kinds = {"gpu_hours": "GPU", "core_hours": "core", "memory_gib_hours": "GiB"}
    parts = [
        f"{units.figure(wasted[key])} {kind}-hours" for key, kind in kinds.items() if wasted[key]
    ]
    if wasted["energy_kwh"]:
        parts += (
            units.energy(wasted["energy_kwh"] * 3.6e6),
            f"{units.mass(wasted['co2_grams'])} CO₂",
        )
    if wasted["cost"]:
        parts.append(f"{units.money(wasted['cost'])} {currency or 'in cost'}")
    return " · ".join(parts)


def no_findings(report: Report) -> str:
    if report["judged"]:
        return f"No findings{' so far' if report['live'] else ''}."
    if report["job"]["gpus"] and not report["profiled"]:
        return "Not judged: accounting does not show what the GPUs did."
    return "Not judged: the run is too short, or too little of it was measured."


def sbatch_heading(suggestion: Report) -> str:
    drawn = f" (drawn from {suggestion['runs']:,} runs)" * (suggestion["runs"] > 1)
    return f"Replace these requests in the job script{drawn}:"


def sbatch_lines(suggestion: Report) -> list[str]:
    """Ready to paste: sbatch ignores what follows a #."""
    rivals = f"Delete any {', '.join(suggestion['remove'])}." * bool(suggestion["remove"])
    removal = wrap(rivals, 78, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)
    width = max(len(line["option"]) for line in suggestion["lines"])
    return [
        f"#SBATCH {line['option']:{width}}  # {'uncertain: ' * (not line['certain'])}"
        + line["reason"]
        for line in suggestion["lines"]
    ] + removal


def provenance(report: Report) -> str:
    if not report["profiled"]:
        return "NOT PROFILED: from Slurm's accounting at the last sync, with modelled energy."
    if report["opted_out"]:
        return "NOT SAMPLED: the job asked for --kpulse=off."
    if report["job"]["source"] == "import" and not report["job"]["elapsed_seconds"]:
        return "The log holds one moment, so it shows no energy."
    covered = f"Samples cover {units.percent(report['coverage']['fraction'])} of the run"
    if report["live"]:
        return (
            f"{covered} so far, and are {units.duration(round(report['live']['age_seconds']))} old."
        )
    return f"{covered}."


def overhead(report: Report) -> str | None:
    if not (cost := report["sampler"]):
        return None
    share = cost["cpu_fraction"]
    text = f"Profiling took {units.duration(cost['cpu_seconds'])} of CPU time"
    text += "" if share is None else f" ({units.figure(100 * share)}% of the job's CPUs)"
    text += f", missed {units.count(cost['missed_ticks'], 'tick')}" * bool(cost["missed_ticks"])
    return text + ", and slowed down to keep its budget" * bool(cost["slowed"]) + "."


def notes(report: Report) -> Iterator[str]:
    """Warnings about the figures."""
    job, coverage, memory = report["job"], report["coverage"], report["memory"]
    if missing := report["missing_nodes"]:
        yield f"Partial: nothing came from {listed(missing)}{' yet' * bool(report['live'])}."
    if report["live"] and any(phase["nodes"] < len(report["nodes"]) for phase in report["phases"]):
        yield "Until the job ends, a phase counts only the nodes that named it."
    for gap in coverage["gaps"][:_MOST_GAPS]:
        span = f" for {units.duration(gap['seconds'])}" * (gap["seconds"] >= 1)
        yield f"No {gap['source']} data on {gap['node']}{span}: {gap['cause']}"
    if more := len(coverage["gaps"][_MOST_GAPS:]):
        yield f"And {units.count(more, 'more gap')}: see --format json."
    if coverage["damaged_journal_bytes"]:
        yield f"{units.size(coverage['damaged_journal_bytes'])} of damaged samples were left out."
    if memory["oom_kills"]:
        yield f"The job ran out of memory {units.count(memory['oom_kills'], 'time')}."
    if memory["peak_bytes"] is not None and (memory["kernel_peak_bytes"] or 0) > (
        2 * (memory["peak_bytes"] + (memory["cache_bytes"] or 0)) + 2**26
    ):
        peak = units.size(memory["kernel_peak_bytes"])
        yield f"Samples may have missed a spike: the kernel saw {peak}, cache included."
    if (report["cpu"]["efficiency"] or 0) > 1.005:
        short = (
            job["source"] != "run" and report["cpu"]["efficiency"] <= 1 + 1 / job["elapsed_seconds"]
        )
        why = "Slurm counts whole seconds" if short else "the job used CPUs beyond its own"
        yield f"CPU use is over 100%: {why}."
    if any(gpu["shared"] for gpu in report["gpus"]):
        yield "* Shared with other jobs: activity and memory are theirs too; energy is split."
