"""The sentences of a report, as plain text for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kempnerpulse.core import units
from kempnerpulse.core.gpu_models import meters_host
from kempnerpulse.core.maths import mean, product, total
from kempnerpulse.ledger.pricing.energy_total import EnergyTotal
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.reports.finding_model import Waste
from kempnerpulse.reports.job_facts import JobFacts
from kempnerpulse.reports.model import Coverage, GpuReport, Memory, Report
from kempnerpulse.reports.wording import gpu_name, hardware_errors, listed
from kempnerpulse.sampler.gaps import SAMPLER
from kempnerpulse.summary.gpu_model import Health
from kempnerpulse.summary.model import Stats

from . import energy_marks

SIMULATED = "SIMULATED GPUs: their activity and energy are not from real hardware."
NODES_FAULT = "the node's fault, not yours"
WHOLE_NODE = "A figure of the whole node includes other jobs that ran there."

_MOST_GAPS = 3
_SPIKE_MARGIN_BYTES = 64 * 2**20
_OVER_FULL_CPU_FRACTION = 1.005  # Anything less is still printed as 100%.


class Efficiency(NamedTuple):
    """One of the headline efficiencies, drawn as a bar in the terminal and a card on the page."""

    label: str
    fraction: float | None
    detail: str
    mark: str = ""  # The sign to put before the fraction.


def title(report: Report) -> str:
    """The job's id and name, and which run this is if it was requeued."""
    job = report["job"]
    run = f"run {job['restart_count'] + 1}" if job["restart_count"] else None
    return "  ".join(filter(None, (f"Job {job['id']}", job["name"], run)))


def run_name(job: JobFacts) -> str:
    """The job's id, and which run this is if it was requeued."""
    return f"{job['id']} run {job['restart_count'] + 1}" if job["restart_count"] else job["id"]


def state(report: Report) -> str:
    """The job's state, with the signal or the exit code that ended it."""
    job = report["job"]
    text = job["state"] or ("imported" if job["source"] == "import" else "state unknown")
    if job["exit_signal"]:
        return f"{text} (signal {job['exit_signal']})"
    return f"{text} (exit {job['exit_code']})" if job["exit_code"] else text


def owner(report: Report) -> str:
    """The job's user, account and partition, as far as known, and its cluster among several."""
    job = report["job"]
    names = {"user": job["user"], "account": job["account"], "partition": job["partition"]}
    if report["several_clusters"]:
        names["cluster"] = job["cluster"]
    return " · ".join(f"{kind} {name}" for kind, name in names.items() if name)


def resources(report: Report) -> list[str]:
    """A phrase for each kind of resource that the job held."""
    job = report["job"]
    counts = {"node": job["node_count"], "CPU": job["cpus"], "GPU": job["gpus"]}
    held = [units.count(number, noun) for noun, number in counts.items() if number]
    if job["memory_bytes"]:
        held.append(units.size(job["memory_bytes"]))
    if job["gpus"] and job["gpu_model"] and not report["gpus"]:  # Else their table names it.
        held.append(job["gpu_model"])
    return held


def allocation(report: Report) -> str:
    """When the job ran, and on what."""
    job = report["job"]
    length = units.duration(job["elapsed_seconds"])
    if job["start_unix_seconds"]:
        when = f"{units.moment(job['start_unix_seconds'])} for {length}"
    else:
        when = "not started" if job["elapsed_seconds"] == 0 else length
    return " · ".join([when, *resources(report)])


def cancellation(report: Report) -> str | None:
    """Why the site's policy cancelled the job, if it did."""
    if not (cancel := report["cancelled_by_policy"]):
        return None
    text = f"Cancelled by the site's {cancel['finding']} policy. {cancel['evidence']}"
    if warned := cancel["warned_unix_seconds"]:
        text += f" Its owner was last warned at {units.moment(warned[-1])}."
    return text


def has_gpus(report: Report) -> bool:
    """True if the job was given GPUs, or any were sampled."""
    return bool(report["job"]["gpus"] or report["gpus"])


def gpu_label(report: Report, gpu: GpuReport) -> str:
    """A GPU's name in a table. A star marks one that was shared, and `notes` explains it."""
    name = gpu_name(gpu, report["job"])
    return f"{name}*" if gpu["shared"] else name


def metric_label(stats: Stats) -> str:
    """A declared metric's label, marked if the metric is the whole node's and not the job's."""
    return f"{stats['label']} (whole node)" if stats["scope"] == "node" else stats["label"]


def grade(efficiency: float) -> Literal["good", "warn", "bad"]:
    """How an efficiency is judged, which decides its colour."""
    if efficiency >= 0.7:
        return "good"
    return "warn" if efficiency >= 0.25 else "bad"


def efficiencies(report: Report) -> Iterator[Efficiency]:
    """The efficiencies of CPU, memory, GPU and time."""
    yield Efficiency("CPU", report["cpu"]["efficiency"], _cpu_detail(report))
    yield Efficiency("Memory", report["memory"]["efficiency"], _memory_detail(report["memory"]))
    if has_gpus(report):
        mark = energy_marks.gpu_mark(report["gpu"]["from_accounting"])
        yield Efficiency("GPU", report["gpu"]["busy_fraction"], _gpu_detail(report), mark)
    yield Efficiency("Time", report["time"]["efficiency"], _time_detail(report))


def _cpu_detail(report: Report) -> str:
    cpu = report["cpu"]
    if cpu["seconds"] is None:
        return "not measured"
    used = f"{units.duration(cpu['seconds'])} of CPU time"
    if cpu["implausible"]:
        return f"{used}, which is implausible"
    return used if cpu["complete"] or report["live"] else f"at least {used}"


def _memory_detail(memory: Memory) -> str:
    if memory["peak_bytes"] is None:
        return "not measured"
    text = f"peak {units.size(memory['peak_bytes'])}"
    text += f" of {units.size(memory['limit_bytes'])}" if memory["limit_bytes"] else ", no limit"
    if memory["estimated"]:
        text += ", estimated"
    if memory["cache_bytes"]:
        text += f"; cache {units.size(memory['cache_bytes'])}"
    return text


def _gpu_detail(report: Report) -> str:
    memory_bytes = None if report["gpus"] else report["gpu"]["accounted_memory_bytes"]
    if report["gpu"]["from_accounting"]:
        memory = f"; memory {units.size(memory_bytes)}" if memory_bytes else ""
        return f"peak from accounting{memory}"
    if report["gpu"]["busy_fraction"] is not None:
        is_profiles = report["profiled"] or report["job_file_missing"]
        return "of the time busy" if is_profiles else "of the time busy, by Jobstats"
    if memory_bytes:
        return f"not measured; memory {units.size(memory_bytes)} from accounting"
    shared = any(gpu["shared"] for gpu in report["gpus"])
    return "shared with other jobs" if shared else "not measured"


def _time_detail(report: Report) -> str:
    job = report["job"]
    elapsed = units.duration(job["elapsed_seconds"])
    if not job["time_limit_seconds"]:
        return f"{elapsed}, no known limit"
    return f"{elapsed} of a {units.duration(job['time_limit_seconds'])} limit"


def health_needs_a_word(gpu_health: Health) -> bool:
    """Whether a GPU had a fault, or Xid errors of which an old summary cannot tell the cause."""
    if gpu_health["status"] == "unknown":
        return bool(gpu_health["xid_errors"])
    return gpu_health["status"] != "OK"


def health(gpu_health: Health) -> str:
    """A GPU's errors, its throttling and its highest temperature."""
    found = hardware_errors(gpu_health)
    if gpu_health["pcie_replays"]:
        found.append(units.count(gpu_health["pcie_replays"], "PCIe replay"))
    if gpu_health["throttled_fraction"]:
        found.append(f"throttled {units.percent(gpu_health['throttled_fraction'])} of the time")
    if gpu_health["temperature_peak_celsius"] is not None:
        found.append(f"peak {units.temperature(gpu_health['temperature_peak_celsius'])}")
    return ", ".join(found)


def waste(wasted: Waste, currency: str | None) -> str:
    """A finding's waste, and what its marks mean. The text may be empty."""
    text = amounts(wasted, currency)
    if wasted["energy_kwh"] and (remark := energy_marks.remark(_energy_of(wasted))):
        return f"{text} (energy: {remark})"
    if wasted["cost"] and wasted["cost_leaves_out"]:
        return f"{text} (without the price of its energy)"
    return text


def _energy_of(wasted: Waste) -> EnergyTotal:
    return EnergyTotal(
        joules=product(wasted["energy_kwh"], JOULES_PER_KWH),
        unsampled_joules=(wasted["unsampled_kwh"] or 0) * JOULES_PER_KWH,
        leaves_out=tuple(wasted["energy_leaves_out"]),
    )


def amounts(wasted: Waste, currency: str | None) -> str:
    """The amounts that are known and not 0, each after its mark. The text may be empty."""
    hours = {
        "GPU": wasted["gpu_hours"],
        "core": wasted["core_hours"],
        "GiB": wasted["memory_gib_hours"],
    }
    parts = [units.hours(amount, kind) for kind, amount in hours.items() if amount]
    if wasted["energy_kwh"]:
        energy = _energy_of(wasted)
        parts.append(energy_marks.marked(energy))
        parts.append(f"{energy_marks.mark(energy)}{units.mass(wasted['co2_grams'])} CO₂")
    if wasted["cost"]:
        cost_mark = energy_marks.cost_mark(wasted["cost_leaves_out"])
        parts.append(f"{cost_mark}{units.money(wasted['cost'])} {currency or 'in cost'}")
    return " · ".join(parts)


def no_findings(report: Report) -> str:
    """What to say of a run without findings: what was not checked, or why it was not judged."""
    if why := report["not_judged"]:
        return f"Not judged: {why['reason']}."
    if not report["judged"]:
        return "Not judged."
    verdict = "No findings so far." if report["live"] else "No findings."
    kinds_by_reason: dict[str, list[str]] = {}
    for one in report["unchecked"]:
        kinds_by_reason.setdefault(one["reason"], []).append(one["kind"])
    parts = [f"{', '.join(kinds)} ({reason})" for reason, kinds in kinds_by_reason.items()]
    return f"{verdict} Not checked: {'; '.join(parts)}." if parts else verdict


def tensor_flops(report: Report) -> str | None:
    """The GPUs' mean share of their rated tensor FLOP/s, or None unless all its own have one."""
    shares = [gpu["tensor_flops_fraction"] for gpu in report["gpus"] if not gpu["shared"]]
    if not shares or None in shares:
        return None
    share = units.percent(mean(shares))
    return f"Tensor cores ran at {share} of their peak FLOP/s, by activity and clock (not MFU)."


def provenance(report: Report) -> str:
    """What the report's figures rest on."""
    if report["job_file_missing"]:
        return "FROM THE LEDGER: its job file is gone, so only its totals are left."
    if not report["profiled"]:
        return "NOT PROFILED: from Slurm's accounting at the last sync, with modelled energy."
    if report["opted_out"]:
        return "NOT SAMPLED: the job asked for --kpulse=off."
    if report["job"]["source"] == "import" and not report["job"]["elapsed_seconds"]:
        return "The log holds one moment, so it shows no energy."
    covered = f"Samples cover {units.percent(report['coverage']['fraction'])} of the run"
    if report["live"]:
        age = units.duration(round(report["live"]["age_seconds"]))
        return f"{covered} so far, and are {age} old."
    return f"{covered}."


def overhead(report: Report) -> str | None:
    """What profiling cost the job, or None if it had no sampler."""
    cost = report["sampler"]
    if not cost:
        return None
    text = f"Profiling took {units.duration(cost['cpu_seconds'])} of CPU time"
    if cost["cpu_fraction"] is not None:
        text += f" ({units.figure(100 * cost['cpu_fraction'])}% of the job's CPUs)"
    if cost["missed_ticks"]:
        text += f", missed {units.count(cost['missed_ticks'], 'tick')}"
    if cost["slowed"]:
        text += ", and slowed down to keep its budget"
    if report["stacks"] and (seconds := report["stacks"]["cpu_seconds"]):
        text += f". Recording its stacks took {units.duration(seconds)} more"
    return f"{text}."


def notes(report: Report) -> Iterator[str]:
    """Warnings about the report's figures."""
    if report["missing_nodes"]:
        ending = " yet." if report["live"] else "."
        yield f"Partial: nothing came from {listed(report['missing_nodes'])}{ending}"
    if report["live"] and any(phase["nodes"] < len(report["nodes"]) for phase in report["phases"]):
        yield "Until the job ends, a phase counts only the nodes that named it."
    if suspended_seconds := report["job"]["suspended_seconds"]:
        yield _suspension_note(report, suspended_seconds)
    if unmetered := _gpus_left_out(report):
        yield f"Energy leaves out {unmetered}, for want of any reading of power."
    yield from _gap_notes(report["coverage"])
    yield from _memory_notes(report["memory"])
    yield from _cpu_notes(report)
    if any(gpu["shared"] for gpu in report["gpus"]):
        yield "* Shared with other jobs: activity and memory are theirs too; energy is split."
    if any(meters_host(gpu["model"]) for gpu in report["gpus"]):
        yield "These GPUs share a meter with the CPUs and memory, so their energy includes those."
    if mistake := report["cost"]["mistake"]:
        yield price_mistake(mistake)
    if report["stacks"]:
        yield from report["stacks"]["problems"]


def _cpu_notes(report: Report) -> Iterator[str]:
    efficiency = report["cpu"]["efficiency"]
    if report["cpu"]["implausible"]:
        yield implausible_cpu(1)
    elif efficiency is not None and efficiency > _OVER_FULL_CPU_FRACTION:
        yield f"CPU use is over 100%: {_why_over_full(report, efficiency)}."


def price_mistake(mistake: str) -> str:
    """The warning of a view that goes on without prices."""
    return f"Costs are left out, and energy may lack some of the site's factors. {mistake}"


def implausible_cpu(runs: int) -> str:
    """The warning about runs whose CPU time in accounting cannot be."""
    return (
        f"Accounting gives {units.count(runs, 'run')} an implausible CPU time, over twice the "
        "allocation. Totals and energy leave it out."
    )


def _suspension_note(report: Report, seconds: float) -> str:
    text = f"Suspended for {units.duration(seconds)}, which the job's efficiencies leave out."
    if report["steps"] or report["phases"]:
        text += " The times of its steps and phases include it."
    if any(report["energy"]["measured_joules"].values()):
        text += " Energy includes what was drawn meanwhile"
        idle_watts = [gpu["idle_watts"] for gpu in report["gpus"]]
        if None not in idle_watts and (watts := total(idle_watts)):
            text += f": about {units.energy(watts * seconds)} by the GPUs"
        text += "."
    return text


def _gpus_left_out(report: Report) -> str | None:
    """The names of the sampled GPUs whose energy is unknown, if that of others is known."""
    if "gpu" not in report["energy"]["leaves_out"] or report["energy"]["gpu"]["joules"] is None:
        return None
    names = [gpu_name(gpu, report["job"]) for gpu in report["gpus"] if gpu["energy_joules"] is None]
    if not names:
        return None
    return f"{'GPUs' if len(names) > 1 else 'GPU'} {listed(names)}"


def _gap_notes(coverage: Coverage) -> Iterator[str]:
    for gap in coverage["gaps"][:_MOST_GAPS]:
        length = f" for {units.duration(gap['seconds'])}" if gap["seconds"] >= 1 else ""
        yield f"No {gap['source']} data on {gap['node']}{length}: {gap['cause']}"
    if any(gap["source"] == SAMPLER for gap in coverage["gaps"]):
        yield "Peaks may have been higher meanwhile, and steps and marks may have been missed."
    if more := len(coverage["gaps"][_MOST_GAPS:]):
        yield f"And {units.count(more, 'more gap')}: see --format json."
    if coverage["damaged_journal_bytes"]:
        yield f"{units.size(coverage['damaged_journal_bytes'])} of damaged samples were left out."


def _memory_notes(memory: Memory) -> Iterator[str]:
    if memory["oom_kills"]:
        yield f"The job ran out of memory {units.count(round(memory['oom_kills']), 'time')}."
    if memory["peak_bytes"] is not None and memory["kernel_peak_bytes"] is not None:
        sampled_bytes = memory["peak_bytes"] + (memory["cache_bytes"] or 0)
        if memory["kernel_peak_bytes"] > 2 * sampled_bytes + _SPIKE_MARGIN_BYTES:
            peak = units.size(memory["kernel_peak_bytes"])
            yield f"Samples may have missed a spike: the kernel saw {peak}, cache included."


def _why_over_full(report: Report, efficiency: float) -> str:
    job = report["job"]
    seconds = job["elapsed_seconds"]
    if job["source"] != "run" and seconds and efficiency <= 1 + 1 / seconds:
        return "Slurm counts whole seconds"
    return "the job used CPUs beyond its own"
