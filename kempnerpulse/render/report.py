"""A run's report on one screen."""

from __future__ import annotations

from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from ..summary.gpu_models import short_model
from ..summary.model import Health
from ..summary.report import Report
from . import units
from .console import Screen

SIMULATED = "SIMULATED GPUs: their activity and energy are not from real hardware."

_BAR_CELLS = 20
_INPUTS = ("SM", "tensor", "DRAM", "engine")
_MOST_NODES_NAMED = 6


def show_report(report: Report, screen: Screen) -> None:
    _heading(report, screen)
    for table in (_bars, _nodes, _gpus, _workload, _energy):
        if (made := table(report, screen)).row_count:
            screen.line()
            screen.show(made)
    screen.line()
    screen.line(_provenance(report), "dim")
    for note in _notes(report):
        screen.line(note, "yellow")


def _heading(report: Report, screen: Screen) -> None:
    job = report["job"]
    state = job["state"] or ("imported" if job["source"] == "import" else "state unknown")
    if job["exit_signal"]:
        state += f" (signal {job['exit_signal']})"
    elif job["exit_code"]:
        state += f" (exit {job['exit_code']})"
    run = f"run {job['restart_count'] + 1}" if job["restart_count"] else None
    title = screen.text("  ".join(filter(None, (f"Job {job['id']}", job["name"], run))), "bold")
    screen.print(title + "  " + screen.text(state, "green" if state == "COMPLETED" else "yellow"))
    if report["simulated"]:
        screen.line(SIMULATED, "bold magenta")
    owner = [f"{key} {job[key]}" for key in ("user", "account", "partition") if job[key]]
    held = [
        units.count(job[key], noun) for key, noun in (("cpus", "CPU"), ("gpus", "GPU")) if job[key]
    ]
    held += [units.size(job["memory_bytes"])] if job["memory_bytes"] else []
    if job["gpus"] and job["gpu_model"] and not report["gpus"]:
        held.append(job["gpu_model"])
    if owner:
        screen.line(" · ".join(owner))
    start, nodes = job["start_unix_seconds"], len(job["nodes"])
    when = f"{units.moment(start)} for " if start else ""
    when += (
        units.duration(job["elapsed_seconds"])
        if start or job["elapsed_seconds"] != 0
        else "not started"
    )
    screen.line(" · ".join([when, *[units.count(nodes, "node")] * bool(nodes), *held]))


def _provenance(report: Report) -> str:
    if not report["profiled"]:
        return "NOT PROFILED: from Slurm's accounting at the last sync, with modelled energy."
    if report["job"]["source"] == "import" and not report["job"]["elapsed_seconds"]:
        return "The log holds one moment, so it shows no energy."
    return f"Samples cover {units.percent(report['coverage']['fraction'])} of the run."


def _bars(report: Report, screen: Screen) -> Table:
    table = Table.grid(padding=(0, 2))
    for justify in ("left", "left", "right"):
        table.add_column(justify=justify, no_wrap=True)
    for label, fraction, detail in _efficiencies(report):
        bar = _bar(fraction, screen, judged=label != "Time")
        screen.row(table, screen.text(label, "bold"), bar, units.percent(fraction), detail)
    return table


def _efficiencies(report: Report) -> Iterator[tuple[str, float | None, str]]:
    job, cpu, memory = report["job"], report["cpu"], report["memory"]
    used = f"{'' if cpu['complete'] else 'at least '}{units.duration(cpu['seconds'])} of CPU time"
    yield "CPU", cpu["efficiency"], "not measured" if cpu["seconds"] is None else used
    limit = f" of {units.size(memory['limit_bytes'])}" if memory["limit_bytes"] else ", no limit"
    peak = f"peak {units.size(memory['peak_bytes'])}{limit}" + ", estimated" * memory["estimated"]
    yield "Memory", memory["efficiency"], "not measured" if memory["peak_bytes"] is None else peak
    if job["gpus"] or report["gpus"]:
        busy = report["gpu"]["busy_fraction"]
        shared = any(gpu["shared"] for gpu in report["gpus"])
        unknown = "shared with other jobs" if shared else "not measured"
        yield "GPU", busy, unknown if busy is None else "of the time busy"
    limit = units.duration(job["time_limit_seconds"])
    limit = f" of a {limit} limit" if job["time_limit_seconds"] else ", no known limit"
    yield "Time", report["time"]["efficiency"], units.duration(job["elapsed_seconds"]) + limit


def _bar(fraction: float | None, screen: Screen, judged: bool) -> Text:
    if fraction is None:
        return screen.text(" " * _BAR_CELLS)
    filled = round(min(1.0, fraction) * _BAR_CELLS)
    colour = "green" if fraction >= 0.7 else "yellow" if fraction >= 0.25 else "red"
    bar = screen.text("█" * filled, colour if judged else "cyan")
    return bar + screen.text("░" * (_BAR_CELLS - filled), "dim")


def _nodes(report: Report, screen: Screen) -> Table:
    table = screen.table("Node", "CPUs", "CPU time", "CPU use", "Peak memory", "Cache", "Sampled")
    for node in report["nodes"] if report["coverage"]["host_fraction"] is not None else ():
        screen.row(
            table,
            node["name"],
            node["cpus"] or units.UNKNOWN,
            units.duration(node["cpu_seconds"]),
            units.percent(node["cpu_efficiency"]),
            units.size(node["memory_peak_bytes"]),
            units.size(node["memory_cache_bytes"]),
            units.percent(node["coverage_fraction"]),
        )
    return table


def _gpus(report: Report, screen: Screen) -> Table:
    headers = "GPU", "Model", "Busy", "SM", "Tensor", "DRAM", "Memory", "Power", "Energy"
    table = screen.table(*headers, left=2)
    for gpu in report["gpus"]:
        screen.row(
            table,
            _gpu_name(report, gpu),
            short_model(gpu["model"]) or units.UNKNOWN,
            *(units.percent(gpu[f"{key}_fraction"]) for key in ("busy", "sm", "tensor", "dram")),
            units.size(gpu["memory_peak_bytes"]),
            units.power(gpu["power_watts"]),
            units.energy(gpu["energy_joules"]),
        )
    return table


def _workload(report: Report, screen: Screen) -> Table:
    table, gpu = Table.grid(padding=(0, 2)), report["gpu"]
    table.add_column(style="bold", no_wrap=True)
    if gpu["real_utilization"] is not None:
        weights = (
            f"{name} {weight:.2g}"
            for name, weight in zip(_INPUTS, gpu["weights"].values(), strict=True)
        )
        screen.row(
            table,
            "Real Utilization",
            f"{units.percent(gpu['real_utilization'])} (weights: {', '.join(weights)})",
        )
        classes = [item for item in gpu["workload_classes"].items() if item[1] >= 0.01][:4]
        screen.row(
            table, "Workload", "; ".join(f"{label} {units.percent(s)}" for label, s in classes)
        )
    elif gpu["busy_fraction"] is not None:
        lacking = ", ".join(name for name in _INPUTS[:3] if gpu[f"{name.lower()}_fraction"] is None)
        instead = f"Busy time is {units.percent(gpu['busy_fraction'])}; any kernel counts as busy."
        screen.row(
            table, "Real Utilization", f"unknown: no {lacking} activity was measured. {instead}"
        )
    for one in report["gpus"]:
        if one["health"]["status"] not in ("OK", "unknown"):
            signs = f"{one['health']['status']} on GPU {_gpu_name(report, one)}: "
            signs += ", ".join(_signs(one["health"]))
            screen.row(table, "Health", screen.text(signs, "red"))
    return table


def _signs(health: Health) -> Iterator[str]:
    if health["row_remap_failed"]:
        yield "a row remap failed"
    if health["uncorrectable_remapped_rows"]:
        yield units.count(health["uncorrectable_remapped_rows"], "uncorrectable row")
    if health["xid_errors"]:
        code = f" (last code {health['last_xid_code']})" if health["last_xid_code"] else ""
        yield units.count(health["xid_errors"], "Xid error") + code
    if health["pcie_replays"]:
        yield units.count(health["pcie_replays"], "PCIe replay")
    if health["throttled_fraction"]:
        yield f"throttled {units.percent(health['throttled_fraction'])} of the time"
    if health["temperature_peak_celsius"] is not None:
        yield f"peak {health['temperature_peak_celsius']:.0f} C"


def _gpu_name(report: Report, gpu: Report) -> str:
    instance = "" if gpu["mig_instance"] is None else f".{gpu['mig_instance']}"
    node = f"{gpu['node']}:" * (len(report["job"]["nodes"]) > 1)
    return f"{node}{gpu['index']}{instance}{'*' * gpu['shared']}"


def _energy(report: Report, screen: Screen) -> Table:
    energy, carbon = report["energy"], report["carbon"]
    table = Table.grid(padding=(0, 2))
    for justify in ("left", "left", "right"):
        table.add_column(justify=justify, no_wrap=True)
    shown = {
        "gpu": "GPU" * bool(report["job"]["gpus"] or report["gpus"]),
        "cpu": "CPU",
        "memory": "memory",
    }
    shown["base"] = "node base" * (energy["base"]["joules"] is not None)
    shown = {key: label for key, label in shown.items() if label}
    for key, label in shown.items():
        heading = screen.text("" if table.row_count else "Energy", "bold")
        joules, basis = energy[key]["joules"], energy[key]["basis"] or "not measured"
        basis += ", on simulated GPUs" * (key == "gpu" and report["simulated"])
        screen.row(table, heading, label, units.energy(joules), basis)
    lacking = " and ".join(label for key, label in shown.items() if energy[key]["joules"] is None)
    note = f"with PUE {energy['pue']:g}" + (
        f"; leaves out {lacking}" if lacking and energy["total_joules"] else ""
    )
    screen.row(table, "", "total", screen.text(units.energy(energy["total_joules"]), "bold"), note)
    factor = f"at {units.figure(carbon['grams_per_kwh'])} g/kWh ({carbon['source']})"
    screen.row(
        table,
        screen.text("CO₂", "bold"),
        "",
        screen.text(units.mass(carbon["grams"]), "bold"),
        factor,
    )
    if carbon["embodied_grams"] is not None:
        embodied = units.mass(carbon["embodied_grams"])
        screen.row(table, "", "embodied", embodied, "apart: its share of making the hardware")
    if (cost := report["cost"])["total"] is not None:
        amount = screen.text(units.money(cost["total"]), "bold")
        screen.row(table, screen.text("Cost", "bold"), "", amount, cost["currency"] or "")
    return table


def _notes(report: Report) -> Iterator[str]:
    job, coverage, memory = report["job"], report["coverage"], report["memory"]
    if missing := report["missing_nodes"]:
        more = f" and {len(missing) - _MOST_NODES_NAMED} more" * (len(missing) > _MOST_NODES_NAMED)
        yield f"Partial: nothing came from {', '.join(missing[:_MOST_NODES_NAMED])}{more}."
    for gap in coverage["gaps"][:_MOST_NODES_NAMED]:
        span = f" for {units.duration(gap['seconds'])}" * (gap["seconds"] >= 1)
        yield f"No {gap['source']} data on {gap['node']}{span}: {gap['cause']}"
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
