"""The settings of findings."""

from typing import NamedTuple

from .setting_kinds import Amount, AtLeastOne, Fraction


class FindingSettings(NamedTuple):
    """`[findings]`: the thresholds at which a report speaks up, and the headroom of its advice."""

    min_runtime_seconds: Amount = 300.0
    min_coverage_fraction: Fraction = 0.8
    idle_gpu_fraction: Fraction = 0.001
    low_gpu_fraction: Fraction = 0.25
    idle_seconds: Amount = 300.0
    idle_run_fraction: Fraction = 0.1
    hang_seconds: Amount = 900.0
    low_sm_fraction: Fraction = 0.25
    starved_gpu_fraction: Fraction = 0.6
    full_cpu_fraction: Fraction = 0.9
    low_tensor_fraction: Fraction = 0.005
    imbalance_fraction: Fraction = 0.3
    mig_busy_fraction: Fraction = 0.15
    mig_memory_gib: Amount = 8.0
    low_cpu_fraction: Fraction = 0.65
    excess_memory_fraction: Fraction = 0.5
    excess_memory_gib: Amount = 4.0
    near_memory_limit_fraction: Fraction = 0.95
    leak_fraction: Fraction = 0.25
    excess_time_fraction: Fraction = 0.4
    excess_time_seconds: Amount = 3600.0
    throttled_fraction: Fraction = 0.05
    memory_headroom: AtLeastOne = 1.2
    time_headroom: AtLeastOne = 1.5
    underused_gpu_fraction: Fraction = 0.5
    spin_power_fraction: Fraction = 0.33
    stall_fraction: Fraction = 0.15
    slowdown_fraction: Fraction = 0.4
    full_gpu_memory_fraction: Fraction = 0.97
    io_wait_fraction: Fraction = 0.3
    io_mib_per_second: Amount = 20.0
    cpu_wait_fraction: Fraction = 0.3
    memory_wait_fraction: Fraction = 0.2
