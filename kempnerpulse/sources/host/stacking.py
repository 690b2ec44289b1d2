"""Finding threads that are pinned on top of each other while other CPUs of the job stand idle."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from .process import Demand

_MARGIN_CORES = 0.5


def stacked_sets(demands: Iterable[Demand], job_cpus: frozenset[int]) -> set[frozenset[int]]:
    """The sets of allowed CPUs that are asked for more than they have, though the job has room."""
    wanted: defaultdict[frozenset[int], float] = defaultdict(float)
    for demand in demands:
        wanted[demand.cpus] += demand.cores
    usable_cores = sum(min(cores, len(cpus)) for cpus, cores in wanted.items())
    if usable_cores > len(job_cpus) - _MARGIN_CORES:
        return set()
    return {
        cpus
        for cpus in wanted
        if sum(cores for within, cores in wanted.items() if within <= cpus)
        > len(cpus) + _MARGIN_CORES
    }
