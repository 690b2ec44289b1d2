"""What a job file keeps of Slurm's own records: how the job was asked for, and its steps."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from typing import Literal, TypedDict

MemoryOption = Literal["--mem", "--mem-per-cpu", "--mem-per-gpu"]
GpuOption = Literal["--gres", "--gpus", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket"]

STACK_STEP_NAME = "kpulse-stack"  # Steps of this name are kpulse's own, and not the job's work.


class Request(TypedDict):
    """The form in which a job asked for its resources. None: it did not give that option."""

    interactive: bool  # It came from salloc or srun, and so has no script.
    tasks_per_node: int | None
    tasks_per_gpu: int | None
    cpus_per_task: int | None
    cpus_per_gpu: int | None
    gpu_option: GpuOption | None
    gpu_type: str | None
    gpu_count: int | None  # As that option has it. None if it names several types.
    other_gres: list[str]  # What --gres names besides GPUs.
    memory_option: MemoryOption | None  # The site's default shows as if the job had given it.
    memory_bytes: int | None  # As that option has it. 0 is all of each node's memory.
    exclusive: bool
    required_nodes: int  # How many nodes it asked for by name.
    least_time_seconds: float | None
    # The long names of the resource options that the user wrote. None: these are unknown.
    script_options: list[str] | None
    command_options: list[str] | None


class StepOutcome(TypedDict):
    """What Slurm's accounting says of one step. None is unknown."""

    slurm_name: str | None  # The name of its program, or what srun's --job-name gave.
    state: str | None
    exit_code: int | None
    exit_signal: int | None
    failed: bool | None  # False for a step that was only cancelled.
    tasks: int | None
    memory_peak_bytes: int | None  # The sum of its tasks' peaks, as Slurm sampled them.


class StepRecord(TypedDict):
    """One step in Slurm's accounting."""

    name: str  # "batch", or its number.
    start_unix_seconds: float
    seconds: float
    nodes: int
    outcome: StepOutcome


class StepTotals(TypedDict):
    """What holds for all the steps that srun started, however many of them are listed."""

    count: int
    failed_count: int
    least_tasks: int | None
    most_tasks: int | None
    # The busiest task's CPU time over the mean of its step's tasks, in the most uneven step.
    task_imbalance: float | None
    own_options: list[str]  # The options by which steps asked for resources of their own.
