"""What a calibration tries: its levels, its candidates and its allocations."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from kempnerpulse.sampler.tuning import Tuning
from kempnerpulse.sources.host.topology import AllocationClass, Topology

LevelName = Literal["quick", "standard", "thorough"]

CANDIDATE_VARIABLE = "KPULSE_CANDIDATE"
MAX_CANDIDATES = 7
TICK_SECONDS = 1 / 9  # Of samplers that are timed. Any faster, and GPM would skip ticks.
SINGLE_CPU = "one CPU: no placement to choose"

_MOST_NESTED = 2
_WORKLOADS = ("compute", "memory", "synchronised")
# Whatever could change how a child allocates, links, threads or configures itself.
_DROPPED_PREFIXES = (
    *("KPULSE_", "SPANK_", "PYTHON", "MALLOC_", "GLIBC_TUNABLES", "LD_PRELOAD", "LD_AUDIT"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_"),
)


@dataclass(frozen=True)
class Level:
    """One level's deadline and depth."""

    name: str
    budget: float  # Seconds for everything.
    rounds: int  # Of each comparison. Fewer decide nothing.
    window: float  # Seconds for which a workload is timed, where the budget allows.
    problems: tuple[str, ...]  # The workloads' names.
    widths: int  # Placements tried, besides the built-in one.
    grain: int  # Periods of the slow collectors tried, besides the built-in one.
    fulls: bool = False  # Whether to try every change at once as well.
    reserve: float = 0.2  # The share of the time that selection must leave for what follows.


LEVELS: dict[str, Level] = {
    "quick": Level("quick", 30.0, 3, 0.2, _WORKLOADS, widths=1, grain=1),
    "standard": Level("standard", 120.0, 5, 0.5, _WORKLOADS, widths=2, grain=1),
    "thorough": Level("thorough", 420.0, 7, 1.2, _WORKLOADS, widths=2, grain=2, fulls=True),
}
ORDER: dict[str, int] = {name: depth for depth, name in enumerate(LEVELS)}


@dataclass(frozen=True)
class Candidate:
    """Settings of the sampler to try. None keeps the built-in one."""

    placement: str | None = None
    scheduling: str | None = None
    slow_seconds: float | None = None

    @property
    def name(self) -> str:
        """What it changes, such as `placement=last,scheduling=batch`, or else `built-in`."""
        changes = (f"{key}={value}" for key, value in asdict(self).items() if value is not None)
        return ",".join(changes) or "built-in"

    @property
    def tuning(self) -> Tuning:
        """All the settings of a sampler that runs with it."""
        built_in = Tuning()
        return Tuning(
            built_in.placement if self.placement is None else self.placement,
            built_in.scheduling if self.scheduling is None else self.scheduling,
            built_in.slow_seconds if self.slow_seconds is None else self.slow_seconds,
        )

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """A child's environment: `base` without the user's own tuning, and with these settings."""
        kept = {
            name: value for name, value in base.items() if not name.startswith(_DROPPED_PREFIXES)
        }
        return kept | {CANDIDATE_VARIABLE: json.dumps(self.tuning._asdict())}


def candidates(
    level: Level,
    allocation: AllocationClass,
    budget: int | None = None,
    top_tier: int | None = None,
) -> list[Candidate]:
    """What `level` tries on an allocation; never the built-in settings themselves.

    `budget` is the number of CPUs that the sampler may use, by default all. `top_tier` is how
    many of them are of a chip's fastest kind: those come first, and are left to the job.
    """
    cpus = allocation.cpus if budget is None else min(budget, allocation.cpus)
    ends = ["last"] if top_tier and top_tier < cpus else ["last", "first"]
    placements = ends[: level.widths] if cpus > 1 else []
    slow_seconds = [30, 20][: level.grain]
    found = [Candidate(scheduling="batch"), *(Candidate(placement=end) for end in placements)]
    found += [Candidate(slow_seconds=seconds) for seconds in slow_seconds]
    if placements and level.widths > 1:
        found.append(Candidate(placements[0], "batch"))
    if slow_seconds and level.fulls:
        found.append(Candidate(placements[0] if placements else None, "batch", slow_seconds[0]))
    return found[:MAX_CANDIDATES]


def nested(topology: Topology, cpus: Sequence[int]) -> list[tuple[int, ...]]:
    """The smaller allocations to calibrate within `cpus`: two at most, and each only once.

    If `cpus` span several sockets, one is their part of the first. So too for NUMA nodes and L3
    groups.
    """
    found = []
    for groups in (topology.sockets, topology.numa_nodes, topology.l3_groups):
        parts = (set(group) & set(cpus) for group in groups)
        spanned = sorted(tuple(sorted(part)) for part in parts if part)
        if len(spanned) > 1 and spanned[0] not in found:
            found.append(spanned[0])
    return found[:_MOST_NESTED]
