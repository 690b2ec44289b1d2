"""A workflow's footprint as a paragraph for a paper's methods."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TextIO

from kempnerpulse.core import units
from kempnerpulse.core.config import Settings
from kempnerpulse.core.maths import product, ratio
from kempnerpulse.core.version import __version__
from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.tariff import tariff_of
from kempnerpulse.ledger.rollup import Totals
from kempnerpulse.reports.wording import listed
from kempnerpulse.reports.workflow.model import Workflow
from kempnerpulse.reports.workflow.resources import NOT_ENDED
from kempnerpulse.views.escaping import printable
from kempnerpulse.views.phrases import SIMULATED
from kempnerpulse.views.statement import unknown_energy

from .model import WorkflowOutput

_MOST_MODELS = 99


def write_methods(output: WorkflowOutput, out: TextIO) -> None:
    """Write the paragraph on one line, as an editor takes it."""
    workflow, settings = output.workflow, output.statement.settings
    total = workflow.total()
    sentences = [
        *([SIMULATED] if total.row()["simulated"] else []),
        _hardware(workflow, total),
        *_footprint(workflow, total, settings),
        *_failures(workflow),
        *_left_out(workflow, total),
    ]
    print(printable(" ".join(sentences)), file=out)


def _hardware(workflow: Workflow, total: Totals) -> str:
    row = total.row()
    used = [
        f"{units.hours(one.row()['gpu_hours'] or 0, 'GPU')} on "
        + ("GPUs of an unrecorded model" if model == "unknown" else _board(model))
        for model, one in workflow.by_gpu_model.items()
    ]
    if row["core_hours"]:
        used.append(units.hours(row["core_hours"], "CPU core"))
    held = f", which held {listed(used, _MOST_MODELS)}" if used else ""
    return f"The computations ran as {units.count(row['jobs'], 'job')}{held}."


def _board(model: str) -> str:
    return f"{model if any(map(str.isupper, model)) else model.upper().replace('_', ' ')} GPUs"


def _footprint(workflow: Workflow, total: Totals, settings: Settings) -> Iterator[str]:
    row = total.row()
    if not row["energy_kwh"]:
        yield "Their energy and emissions are unknown."
        return
    energy = _at_least(total) + units.energy(total.energy.joules)
    yield f"They used {energy} of electricity, {_pue(total, settings)}."
    measured = row["measured_energy_fraction"] or 0
    model = "modelled from the hours, the CPU time and the hardware's rated power"
    if measured:
        yield (
            f"Of that, {units.percent(measured)} was measured by the hardware's own meters"
            + (f", and the rest was {model}." if measured < 1 else ".")
        )
    else:
        yield f"None of that was measured: it was {model}."
    grams = product(row["co2_kg"], 1000)
    source = grid_intensity(settings).source(
        workflow.since_unix_seconds or 0, workflow.until_unix_seconds or 0
    )
    yield (
        f"At a grid intensity of {units.figure(ratio(grams, row['energy_kwh']))} g CO₂e/kWh "
        f"({source}), that is {_at_least(total)}{units.mass(grams)} CO₂e."
    )


def _at_least(totals: Totals) -> str:
    return "at least " if totals.energy.leaves_out else ""


def _pue(total: Totals, settings: Settings) -> str:
    values = {factors.pue or 1 for factors in total.factors.values()}
    if any("pue" in rate["values"] for rate in tariff_of(settings).data["rates"]):
        return "with the power usage effectiveness (PUE) that the site gives for each job's time"
    if values == {1}:
        return "without the data centre's overhead (PUE 1)"
    spelled = " to ".join(dict.fromkeys(f"{one:g}" for one in (min(values), max(values))))
    return f"at a power usage effectiveness (PUE) of {spelled}"


def _failures(workflow: Workflow) -> Iterator[str]:
    failed = Totals.of(
        one
        for state, one in workflow.by_state.items()
        if state not in ("COMPLETED", "RESIZING", "unknown", *NOT_ENDED)
    )
    row = failed.row()
    hours = (row["gpu_hours"], "GPU"), (row["core_hours"], "core")
    if took := [units.hours(amount, kind) for amount, kind in hours if amount]:
        if failed.energy.joules:
            took.append(_at_least(failed) + units.energy(failed.energy.joules))
            took.append(f"{_at_least(failed)}{units.mass(product(row['co2_kg'], 1000))} CO₂e")
        yield (
            f"These totals include {units.count(row['runs'], 'run')} that failed or did not "
            f"finish, with {listed(took)}."
        )


def _left_out(workflow: Workflow, total: Totals) -> Iterator[str]:
    unfinished = Totals.of(one for state, one in workflow.by_state.items() if state in NOT_ENDED)
    if jobs := unfinished.row()["runs"]:
        yield f"{units.count(jobs, 'job')} had not ended, so the totals are not final."
    yield from unknown_energy(total, unknown="kpulse does not know")
    if runs := int(total.sums.get("runs_without_hours", 0)):
        yield f"The hours leave out {units.count(runs, 'run')} of unknown length or size."
    parts = ["shared storage", "the network", "work outside these jobs"]
    if not any(factors.node_base_watts for factors in total.factors.values()):
        parts.insert(0, "the nodes' fans and disks")
    if embodied_kg := total.row()["embodied_co2_kg"]:
        yield f"Making the hardware adds an estimated {units.mass(1000 * embodied_kg)} CO₂e."
    else:
        parts.append("the making of the hardware")
    yield f"The figures, from kpulse {__version__}, leave out {listed(parts, len(parts))}."
