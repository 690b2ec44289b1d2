"""The rule about GPUs that wait for their data loader."""

from __future__ import annotations

from kempnerpulse.core.maths import mean
from kempnerpulse.core.units import percent
from kempnerpulse.reports.finding_model import FindingId
from kempnerpulse.reports.host_model import ProcessReport

from . import pace
from .case import Case, Finding, Line
from .gpu import waste_while_not_busy
from .programs import is_pegged, named, programs_of

_LEAST_STARVED_FRACTION = 0.1  # Below this the work is on the CPU, and no loader is to blame.
_MANY_STALLS = 20
_STALL_PER_IDLE_SECONDS = 0.4  # A loader's longest stall, as a share of `idle_seconds`.

_LOST_PACE: tuple[FindingId, ...] = ("periodic-stalls", "slowdown")


def data_starved(case: Case) -> Finding | None:
    """Find GPUs that waited for their input: CPUs or a loader were full, or they often stalled."""
    busy = case.while_working(case.gpu_mean("busy_fraction"))
    cpu_loads = [node.report["cpu_efficiency"] for node in case.used_nodes]
    cpu_load = None if None in cpu_loads else mean(cpu_loads)
    partly_busy = _LEAST_STARVED_FRACTION <= busy < case.limits.starved_gpu_fraction
    if cpu_load is None or not partly_busy or not case.may_be_machine_learning:
        return None
    stalls = min(gpu.activity["pauses"] for gpu in case.used_gpus)
    longest_stall_seconds = max(gpu.activity["longest_pause_seconds"] for gpu in case.used_gpus)
    are_brief = longest_stall_seconds <= _STALL_PER_IDLE_SECONDS * case.limits.idle_seconds
    programs = programs_of(case)
    pegged = [one for one in programs if is_pegged(case, one)]
    lines = []
    if cpu_load >= case.limits.full_cpu_fraction:
        sign = f"while the CPUs were {percent(cpu_load)} busy"
        if programs:
            sign += f", above all with {named(case, programs[:1])}"
        action = "Ask for more CPUs and give them to the data loader (num_workers)."
        if not case.is_slurm_job:
            action = "Make the data loader's work cheaper: decode and resize the data once, ahead."
        lines = _twice_the_cpus(case)
    elif workers := [one for one in pegged if one["busiest_is_worker"]]:
        sign = _one_full_core(case, "a worker of ", workers, cpu_load)
        action = "Give the data loader more workers (num_workers): the job has CPUs to spare."
    elif stalls >= _MANY_STALLS and are_brief:
        sign = f"and stalled {stalls:,} times with CPUs to spare"
        if pegged:
            sign += f", {_one_full_core(case, '', pegged, cpu_load)}"
        action = "Raise the loader's workers and prefetch, and read the data from local disk."
    elif pegged and _main_thread_is_a_sign(case, busy):
        sign = _one_full_core(case, "", pegged, cpu_load)
        action = (
            "If that process loads the data itself, give the loader workers (num_workers). "
            "If not, Python is too slow for such small steps: raise the batch size."
        )
    else:
        return None
    return Finding(
        "The GPUs waited for data",
        f"The GPUs were busy {percent(busy)} of the time {sign}.",
        action,
        waste_while_not_busy(case, case.working_seconds),
        lines,
        also_hides=_LOST_PACE,
    )


def _main_thread_is_a_sign(case: Case, busy_fraction: float) -> bool:
    """Whether a full main thread says anything. Most have one, since CUDA waits by spinning."""
    is_low = busy_fraction < case.limits.underused_gpu_fraction
    return is_low and not pace.periodic_stalls(case) and not pace.slowdown(case)


def _one_full_core(case: Case, role: str, programs: list[ProcessReport], cpu_load: float) -> str:
    process = f", process {programs[0]['busiest_pid']}," if len(programs) == 1 else ""
    return (
        f"while {role}{named(case, programs)}{process} ran flat out on one core, and the CPUs "
        f"were only {percent(cpu_load)} busy"
    )


def _twice_the_cpus(case: Case) -> list[Line]:
    if not case.job["tasks"] or not case.job["cpus"]:
        return []
    now = max(1, case.job["cpus"] // case.job["tasks"])
    return [Line(f"--cpus-per-task={2 * now}", f"was {now}; if the nodes have them", certain=False)]
