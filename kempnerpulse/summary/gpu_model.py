"""A GPU's part of the summary, as it is stored."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from typing import Literal, TypedDict

Basis = Literal["measured", "apportioned", "modelled"]


class Health(TypedDict):
    """Signs of a fault in one GPU during the run. None is unknown."""

    status: str  # CRIT, WARN, HOT, OK or unknown.
    xid_errors: int | None
    last_xid_code: int | None
    pcie_replays: int | None
    uncorrectable_remapped_rows: int | None
    row_remap_failed: bool | None
    temperature_peak_celsius: float | None
    throttled_fraction: float | None
    lost: bool  # The driver said that it could no longer reach the GPU.
    hardware_xid: bool | None  # Any of the Xid errors was not a program's own.
    hardware_xid_code: int | None  # Of the first of those.
    new_uncorrectable_rows: int | None  # Of those above, the rows remapped during the run.
    pcie_replays_per_minute: float | None  # In the worst minute.


class Activity(TypedDict):
    """When a GPU or a node worked, and when it stood idle."""

    active_seconds: float
    idle_start_seconds: float
    idle_tail_seconds: float
    pauses: int  # Between the first activity and the last.
    longest_pause_seconds: float
    longest_pause_unix_seconds: float | None


class Stalls(TypedDict):
    """A series of stalls of like length at a regular interval. Without one, the count is 0."""

    count: int
    seconds: float  # Of all of them.
    period_seconds: float | None  # The median time from the start of one to that of the next.
    first_unix_seconds: float | None  # When the first began, and when the last did.
    last_unix_seconds: float | None


class GpuSummary(TypedDict):
    """The figures of one GPU or MIG instance. None is unknown."""

    index: int
    uuid: str
    model: str
    board_uuid: str
    mig_instance: int | None
    simulated: bool
    shared: bool  # Another job held this very device, so its activity is not this job's alone.
    sampled_seconds: float  # The time in which anything was read of it.
    busy_sampled_seconds: float  # The time that `busy_fraction` rests on.
    metered_seconds: float  # The time that `energy_joules` covers.
    busy_fraction: float | None
    sm_fraction: float | None
    tensor_fraction: float | None
    dram_fraction: float | None
    fp64_fraction: float | None
    engine_fraction: float | None
    memory_peak_bytes: int | None
    memory_total_bytes: int | None
    power_watts: float | None
    idle_watts: float | None
    energy_joules: float | None
    energy_basis: Basis | None
    workload_classes: dict[str, float]  # Shares of the sampled time, largest first.
    health: Health
    activity: Activity | None
    # A kernel that spins on a dead peer is busy, but moves nothing. None: memory hardly ever moved.
    memory_quiet_seconds: float | None
    # The longest time since its first real memory traffic in which that stayed under 5%.
    memory_light_seconds: float | None
    memory_stage_peaks_bytes: list[int | None]  # The peak in each equal part of the sampled time.
    lowest_power_limit_watts: float | None
    stalls: Stalls | None
    tensor_flops_fraction: float | None  # Of the model's rated tensor FLOP/s, by its counters.
    rank: int | None  # That of the processes on it, if they all had the same.


def fill_gpu_defaults(gpu: GpuSummary) -> None:
    """Give a stored GPU's summary the keys that were added since it was written."""
    gpu.setdefault("busy_sampled_seconds", gpu["sampled_seconds"])
    gpu.setdefault("metered_seconds", _metered_seconds(gpu))
    gpu.setdefault("memory_light_seconds", gpu["memory_quiet_seconds"])
    gpu.setdefault("memory_stage_peaks_bytes", [])
    gpu.setdefault("lowest_power_limit_watts", None)
    gpu.setdefault("stalls", None)
    gpu.setdefault("tensor_flops_fraction", None)
    gpu.setdefault("rank", None)


def _metered_seconds(gpu: GpuSummary) -> float:
    """The time that a GPU's energy covers, from the mean power that the first release kept."""
    if gpu["energy_joules"] is None:
        return 0.0
    if gpu["power_watts"]:
        return gpu["energy_joules"] / gpu["power_watts"]
    return gpu["sampled_seconds"]
