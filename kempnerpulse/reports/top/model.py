"""The rows of `kpulse top`. Their keys and their order are public. None is unknown."""

# Annotations are not postponed here: typing would compile each field's, and slow the command.
from typing import NamedTuple, TypedDict

from kempnerpulse.archive.store.cluster_now import DataState


class JobRow(TypedDict):
    """One running job. Its figures are recent ones, of the nodes whose samples are fresh."""

    id: str
    user: str
    account: str | None
    gpus: int | None
    cpu_efficiency: float | None
    gpu_busy_fraction: float | None
    idle_seconds: float | None
    age_seconds: float | None
    data: DataState
    finding: str | None
    name: str
    partition: str
    qos: str | None
    cluster: str
    state: str
    elapsed_seconds: float
    nodes: int
    cpus: int | None
    memory_bytes: float | None  # In use.
    memory_efficiency: float | None
    idle_cores: float | None
    idle_gpus: float | None
    power_watts: float | None
    measured_power_fraction: float | None
    power_leaves_out: str | None
    simulated: bool


class GroupRow(TypedDict):
    """The running jobs of one node, user or account together, or those of the whole cluster."""

    jobs: int
    jobs_without_data: int  # Their data is stale, partial or missing.
    cpus: int | None
    gpus: int | None
    cpu_efficiency: float | None
    gpu_busy_fraction: float | None
    age_seconds: float | None
    memory_bytes: float | None
    idle_cores: float | None
    idle_gpus: float | None
    power_watts: float | None
    measured_power_fraction: float | None
    power_leaves_out: str | None
    simulated: bool


class Top(NamedTuple):
    """One look at the running jobs. Both lists have the most wasteful first."""

    jobs: list[JobRow]
    by: str | None
    groups: list[tuple[str, GroupRow]]  # Empty without `by`.
    total: GroupRow
