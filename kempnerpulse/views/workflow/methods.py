"""A workflow's footprint as a paragraph for a paper's methods."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TextIO

from kempnerpulse.core import units
from kempnerpulse.core.config import Settings
from kempnerpulse.core.maths import product, ratio
from kempnerpulse.core.version import __version__
from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.tariff import tariff_of
from kempnerpulse.ledger.rollup import Totals
from kempnerpulse.ledger.selection import Selection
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
    print(printable(methods_paragraph(output)), file=out)


def methods_paragraph(output: WorkflowOutput) -> str:
    """The paragraph."""
    workflow, settings = output.workflow, output.statement.settings
    total = workflow.total()
    sentences = [
        *([SIMULATED] if total.row()["simulated"] else []),
        _hardware(workflow, total),
        *_footprint(workflow, total, settings),
        *_failures(workflow),
        *_not_chosen(workflow, output.statement.selection),
        *_left_out(workflow, total),
    ]
    return " ".join(sentences)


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
    begun = Totals.of(one for state, one in workflow.by_state.items() if state != "PENDING")
    return f"The computations ran as {units.count(begun.row()['jobs'], 'job')}{held}."


def _board(model: str) -> str:
    return f"{model if any(map(str.isupper, model)) else model.upper().replace('_', ' ')} GPUs"


def _footprint(workflow: Workflow, total: Totals, settings: Settings) -> Iterator[str]:
    row = total.row()
    if not row["energy_kwh"]:
        yield "Their energy and emissions are unknown."
        return
    energy = _at_least(total) + units.energy(total.energy.joules)
    yield f"They used {energy} of electricity, {_pue(total, settings)}."
    yield _basis(total)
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


def _basis(total: Totals) -> str:
    """No meter sees the data centre's overhead, so the share is that of the computers' energy."""
    measured = total.energy.measured_fraction or 0
    model = "modelled from the hours, the CPU time and an assumed power for each kind of hardware"
    if not measured:
        return f"None of that was measured: it was {model}."
    if total.energy.unsampled_joules:
        model += ", or for time that a meter missed, from its mean power"
    is_all = math.isclose(measured, 1)
    share = "over 99%" if measured > 0.99 and not is_all else units.percent(measured)
    return (
        f"Of the computers' own energy, {share} was measured by the hardware's meters, "
        "and apportioned where jobs shared one."
    ) + ("" if is_all else f" The rest was {model}.")


def _pue(total: Totals, settings: Settings) -> str:
    pue = round(ratio(total.energy.joules, total.sums.get("joules_before_pue")) or 1, 3)
    if pue == 1:
        return "without the data centre's overhead (PUE 1)"
    values = {factors.pue or 1 for factors in total.factors.values()}
    rates = tariff_of(settings).data["rates"]
    values |= {rate["values"]["pue"] for rate in rates if "pue" in rate["values"]}
    mean = "" if pue in values else "mean "
    return f"at a {mean}power usage effectiveness (PUE) of {pue:g}"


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


def _not_chosen(workflow: Workflow, selection: Selection) -> Iterator[str]:
    if states := selection.filters.get("state"):
        yield f"Only runs in the state {' or '.join(dict.fromkeys(states))} are counted."
    if (workflow.since_unix_seconds or math.inf) < selection.since:
        yield f"Their time before {units.moment(selection.since)[:16]} is not counted."
    if (workflow.until_unix_seconds or -math.inf) > selection.until:
        yield f"Their time after {units.moment(selection.until)[:16]} is not counted."


def _left_out(workflow: Workflow, total: Totals) -> Iterator[str]:
    unfinished = Totals.of(one for state, one in workflow.by_state.items() if state in NOT_ENDED)
    if jobs := unfinished.row()["runs"]:
        yield f"{units.count(jobs, 'job')} had not ended, so the totals are not final."
    yield from unknown_energy(total, unknown="kpulse does not know")
    if runs := int(total.sums.get("runs_without_hours", 0)):
        yield f"The hours leave out {units.count(runs, 'run')} of unknown length or size."
    if runs := total.count("runs_without_core_hours"):
        yield f"The core-hours leave out {units.count(runs, 'run')} of an unknown number of CPUs."
    if runs := workflow.runs_of_unknown_gpus:
        yield f"Any GPUs of {units.count(runs, 'run')} were not recorded, and are left out."
    parts = ["shared storage", "the network", "work outside these jobs"]
    if not any(factors.node_base_watts for factors in total.factors.values()):
        if not total.sums.get("base_joules"):
            parts.insert(0, "the nodes' fans and disks")
        elif total.sums.get("unmetered_node_seconds") or total.sums.get("unsized_core_seconds"):
            parts.insert(0, "some nodes' fans and disks")
    if embodied_kg := total.row()["embodied_co2_kg"]:
        yield f"Making the hardware adds an estimated {units.mass(1000 * embodied_kg)} CO₂e."
    else:
        parts.append("the making of the hardware")
    yield f"The figures, from kpulse {__version__}, leave out {listed(parts, len(parts))}."
