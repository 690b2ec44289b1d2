"""The rule about a rank that the others wait for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from kempnerpulse.core.maths import median
from kempnerpulse.core.units import percent
from kempnerpulse.reports.host_model import ProcessReport
from kempnerpulse.reports.wording import listed

from .case import Case, Finding
from .held_back import gpus_kept_busy, waiting_waste
from .programs import named, programs_of, wanted_seconds

_LEAST_STRAGGLER_CORES = 0.6  # A rank that all others wait for is at work for most of the time.
_ALIKE_FRACTION = 0.9
_LEAST_SPINNING_RANKS = 2


def rank_imbalance(case: Case) -> Finding | None:
    """Find ranks that worked while the others waited, or that slept while the others spun."""
    ranks = main_ranks(case)
    if not ranks or gpus_kept_busy(case):
        return None
    loads = [_load(case, rank) for rank in ranks]
    if odd := _overloaded(case, ranks, loads):
        action = f"The others wait for {_in_words(odd)}: split the work evenly."
    elif odd := _asleep(case, ranks, loads):
        action = (
            f"The others may only be spinning until {_in_words(odd)} can go on. Check the share "
            "of work there, and what it waits for."
        )
    else:
        return None
    own = median(_load(case, rank) for rank in odd)
    rest = median(_load(case, rank) for rank in ranks if rank not in odd)
    idle_seconds = sum(max(loads) - load for load in loads) * case.working_seconds
    idle_seconds += _unlisted_ranks(case, ranks) * max(0, max(loads) - rest) * case.working_seconds
    nodes = [node.report for node in case.nodes]
    has_a_node_each = len({rank["node"] for rank in ranks}) == len(ranks)
    return Finding(
        "The ranks had uneven work",
        f"The straggler is {named(case, odd)}: it needed {percent(own)} of a core, against "
        f"{percent(rest)} for the other ranks.",
        action,
        waiting_waste(case, nodes, case.working_seconds)
        if case.used_gpus
        else case.waste(core_seconds=idle_seconds),
        also_hides=() if has_a_node_each or case.has_gpus else ("node-imbalance",),
    )


def main_ranks(case: Case) -> list[ProcessReport]:
    """The ranks of the job's most active program, if it has several and no number comes twice."""
    programs = programs_of(case)
    executable = programs[0]["executable"] if programs else None
    ranks = [one for one in programs if one["executable"] == executable and one["rank"] is not None]
    numbers = Counter(one["rank"] for one in ranks)
    return ranks if len(numbers) == len(ranks) > 1 else []


def _unlisted_ranks(case: Case, ranks: Sequence[ProcessReport]) -> int:
    """How many ranks the report's table leaves out, between the busiest and the quietest."""
    left_out = sum(node["process_count"] or 0 for node in case.report["nodes"])
    left_out -= len(case.report["processes"])
    highest_rank = max(rank["rank"] or 0 for rank in ranks)
    return max(0, min(left_out, max(highest_rank + 1, case.job["tasks"] or 0) - len(ranks)))


def _load(case: Case, rank: ProcessReport) -> float:
    """The cores that a rank used or was queued for.

    With several steps it is the mean over the rank's own life, since they may differ in size.
    """
    steps = sum(step["name"].isdigit() for step in case.report["steps"])
    seconds = rank["seconds"] if steps > 1 else case.working_seconds
    return wanted_seconds(rank) / seconds if seconds else 0.0


def _overloaded(
    case: Case, ranks: Sequence[ProcessReport], loads: Sequence[float]
) -> list[ProcessReport]:
    """The busiest ranks, if they are at most half of all and the rest did far less."""
    highest = max(loads)
    rest = [load for load in loads if load < _ALIKE_FRACTION * highest]
    if highest < _LEAST_STRAGGLER_CORES or 2 * len(rest) < len(loads):
        return []
    if median(rest) > (1 - case.limits.imbalance_fraction) * highest:
        return []
    return [r for r, load in zip(ranks, loads, strict=True) if load >= _ALIKE_FRACTION * highest]


def _asleep(
    case: Case, ranks: Sequence[ProcessReport], loads: Sequence[float]
) -> list[ProcessReport]:
    """The one rank that lived as long as the others but ran far less, while they ran flat out.

    MPI waits by spinning, so there the late rank is the one that uses least. Rank 0 is left alone
    unless it was blocked, since it often only hands out the work.
    """
    lowest, *rest = sorted(loads)
    rank = ranks[loads.index(lowest)]
    if len(rest) < _LEAST_SPINNING_RANKS or rest[0] < case.limits.full_cpu_fraction:
        return []
    if lowest > (1 - case.limits.imbalance_fraction) * rest[0]:
        return []
    lived_as_long = rank["seconds"] >= _ALIKE_FRACTION * median(one["seconds"] for one in ranks)
    was_blocked = (rank["blocked_fraction"] or 0) >= case.limits.io_wait_fraction
    return [rank] if lived_as_long and (rank["rank"] != 0 or was_blocked) else []


def _in_words(ranks: Sequence[ProcessReport]) -> str:
    numbers = sorted(rank["rank"] or 0 for rank in ranks)
    return f"{'ranks' if len(ranks) > 1 else 'rank'} {listed(list(map(str, numbers)))}"
