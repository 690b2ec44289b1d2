"""A workflow's suggested resources, as Snakemake and Nextflow take them."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from typing import TextIO

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.tasks import Manager
from kempnerpulse.reports.workflow.model import TaskKind
from kempnerpulse.reports.workflow.resources import Amount
from kempnerpulse.views.escaping import printable

from .model import WorkflowOutput

_MIB = 2**20
_UNKNOWN = {
    "snakemake": (
        "None of these jobs names a rule of Snakemake's. Its Slurm executor puts that in a job's "
        "comment, which kpulse reads as a profiled job ends, and which accounting keeps only with "
        "AccountingStoreFlags=job_comment."
    ),
    "nextflow": "None of these jobs is named as Nextflow names them, such as nf-ALIGN_(sample).",
}


def write_snakemake(output: WorkflowOutput, out: TextIO) -> None:
    """Write the sections of a profile's config.yaml."""
    tasks = _tasks_of("snakemake", output.workflow.tasks)
    lines = ["# Save this as DIR/config.yaml, and run snakemake with --workflow-profile DIR."]
    lines += _remarks("#", "snakemake", output.workflow.tasks)
    resources, threads = [], []
    for task in tasks:
        memory, seconds, cpus, _, by_cpus = task.resources
        rule = json.dumps(task.name)  # Without quotes, YAML takes a rule such as `no` for false.
        if memory or seconds or cpus:
            resources.append(f"  {rule}:")
        if memory:
            key = "mem_mb_per_cpu" if by_cpus else "mem_mb"
            mebibytes = math.ceil(memory.value / _MIB / (by_cpus or 1))
            resources.append(f"    {key}: {mebibytes}  # {_reason(memory)}")
        if seconds:
            resources.append(f"    runtime: {seconds.value // 60}  # {_reason(seconds)}")
        if cpus:  # A rule may give either of the two.
            resources.append(f"    cpus_per_task: {cpus.value}  # {_reason(cpus)}")
            threads.append(f"  {rule}: {cpus.value}")
    lines += ["set-resources:", *resources] if resources else ["set-resources: {}"]
    lines += ["set-threads:", *threads] if threads else []
    out.writelines(f"{line}\n" for line in lines)


def write_nextflow(output: WorkflowOutput, out: TextIO) -> None:
    """Write a configuration with a selector for each process."""
    tasks = _tasks_of("nextflow", output.workflow.tasks)
    lines = ["// Save this as resources.config, and run nextflow with -c resources.config."]
    lines += [*_remarks("//", "nextflow", output.workflow.tasks), "process {"]
    for task in tasks:
        memory, seconds, cpus, *_ = task.resources
        settings = [
            memory and f"memory = {math.ceil(memory.value / _MIB)}.MB  // {_reason(memory)}",
            seconds and f"time = {seconds.value // 60}.min  // {_reason(seconds)}",
            cpus and f"cpus = {cpus.value}  // {_reason(cpus)}",
        ]
        # A selector also takes the process of that name in a subworkflow, and under an alias.
        alike = [one.name for one in tasks if one != task and f"_{task.name}_" in f"_{one.name}_"]
        if any(settings) and alike:
            lines.append(
                f"    // {task.name} is left out: its selector may also apply to {alike[0]}."
            )
        elif any(settings):
            # A job's name has _ for each : of a subworkflow, and a selector is a pattern.
            lines.append(f"    withName: '{task.name.replace('_', '[:_]')}' {{")
            lines += [*(f"        {one}" for one in settings if one), "    }"]
    out.writelines(f"{line}\n" for line in (*lines, "}"))


def _tasks_of(manager: Manager, tasks: Sequence[TaskKind]) -> list[TaskKind]:
    """The manager's own tasks, whose names hold only letters, digits, _ and -."""
    if not (own := [task for task in tasks if task.manager == manager]):
        raise KpulseError(_UNKNOWN[manager])
    return own


def _remarks(sign: str, manager: Manager, tasks: Sequence[TaskKind]) -> Iterator[str]:
    for task in tasks:
        if task.manager != manager:
            yield printable(f"{sign} {task.name} is left out, since it is not {manager.title()}'s.")
        elif task.resources.withheld:
            yield f"{sign} Nothing is cut for {task.name}: {task.resources.withheld}."


def _reason(amount: Amount) -> str:
    return amount.reason if amount.certain else f"uncertain: {amount.reason}"
