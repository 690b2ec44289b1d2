"""The sentences about several runs together, for the terminal and for mail alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kempnerpulse.core import units
from kempnerpulse.core.job import whole_id
from kempnerpulse.core.maths import ratio
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.reports import arrays
from kempnerpulse.reports.finding_model import Waste
from kempnerpulse.reports.footprint import energy_total
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.wording import listed

from . import energy_marks, phrases
from .phrases import Efficiency
from .sections.runs import accounting_notes


def noun(is_array: bool) -> str:
    """The word for a member of an array, or of a heterogeneous job."""
    return "task" if is_array else "component"


def title(members: list[Report], is_array: bool) -> str:
    """The whole job's kind, id and name."""
    job = members[0]["job"]
    kind = "Array" if is_array else "Heterogeneous job"
    return f"{kind} {whole_id(job['id'])}  {job['name'] or ''}".strip()


def allocation(members: list[Report], is_array: bool) -> str:
    """How many members there are and, in an array, what each holds."""
    count = units.count(len({member["job"]["id"] for member in members}), noun(is_array))
    return f"{count}, each with {' · '.join(phrases.resources(members[0]))}" if is_array else count


def states(members: list[Report]) -> str:
    """The state that all members are in, or else how many are in each."""
    counts = arrays.states(members).most_common()
    if len(counts) == 1:
        return counts[0][0]
    return ", ".join(f"{count:,} {state}" for state, count in counts)


def efficiencies(totals: arrays.Figures) -> Iterator[Efficiency]:
    """The efficiencies of the runs together."""
    core_hours = units.figure(totals.core_hours)
    yield Efficiency("CPU", totals.cpu_efficiency, f"of {core_hours} core-hours")
    peak = units.size(totals.memory_peak_bytes)
    yield Efficiency("Memory", totals.memory_efficiency, f"largest peak {peak}")
    if totals.gpu_hours:
        gpu_hours = units.figure(totals.gpu_hours)
        mark = energy_marks.gpu_mark(totals.gpu_from_accounting)
        yield Efficiency("GPU", totals.gpu_busy_fraction, f"of {gpu_hours} GPU-hours", mark)
    yield Efficiency("Time", totals.time_efficiency, "of the limits")


def in_all(runs: list[Report], totals: arrays.Figures) -> str:
    """What the runs used together, in the words that a finding has for its waste."""
    used: Waste = {
        "gpu_hours": totals.gpu_hours,
        "core_hours": totals.core_hours,
        "memory_gib_hours": None,
        "energy_kwh": ratio(totals.energy.joules, JOULES_PER_KWH),
        "co2_grams": totals.co2_grams,
        "cost": totals.cost,
        "unsampled_kwh": totals.energy.unsampled_joules / JOULES_PER_KWH,
        "energy_leaves_out": list(totals.energy.leaves_out),
        "cost_leaves_out": list(totals.cost_leaves_out),
    }
    amounts = phrases.amounts(used, runs[0]["cost"]["currency"])
    return f"In all: {amounts or 'nothing'}"


def warnings(runs: list[Report], totals: arrays.Figures) -> list[str]:
    """What the marks on the runs' figures mean."""
    energies = [totals.energy, *(energy_total(run["energy"]) for run in runs)]
    return [*energy_marks.legend(energies), *accounting_notes(runs)]


def unprofiled(members: list[Report]) -> list[str]:
    """The sentence on the members that have no profile, if there are any."""
    count = sum(not (member["profiled"] or member["job_file_missing"]) for member in members)
    return [f"{count:,} NOT PROFILED: from accounting, with modelled energy."] if count else []


def unread(members: Sequence[Report]) -> list[str]:
    """The sentence on a large array whose findings are of only some tasks, if it is one."""
    read = sum("unread_file" not in member for member in members)
    sentence = (
        f"The findings and their waste are of {read:,} runs: the most demanding, the least "
        f"efficient and a sample. All else is of all {len(members):,}."
    )
    return [sentence] if read < len(members) else []


def failures(members: Sequence[Report]) -> list[str]:
    """The sentence that names the runs which failed, if any did."""
    names = [f"{run['job']['id']} ({phrases.state(run)})" for run in arrays.failed_runs(members)]
    return [f"{len(names):,} of {len(members):,} failed: {listed(names)}."] if names else []
