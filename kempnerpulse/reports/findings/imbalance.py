"""Rules about work that was spread unevenly over GPUs or nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from kempnerpulse.core.maths import median
from kempnerpulse.core.units import percent
from kempnerpulse.reports.finding_model import Waste
from kempnerpulse.reports.model import GpuReport
from kempnerpulse.reports.wording import gpu_name

from .case import Case, Finding
from .ranks import main_ranks

_LEAST_DIFFERENCE_FRACTION = 0.15


def between_gpus(case: Case) -> Finding | None:
    """Find a GPU that worked far more or far less than the others."""
    measure, loads = _gpu_loads(case)
    by_name = {_with_rank(case, gpu): load for gpu, load in loads}
    if not _are_uneven(case, by_name):
        return None
    return _finding("The GPUs had uneven work", measure, by_name, _gpu_shortfall(case))


def between_nodes(case: Case) -> Finding | None:
    """Find the same between nodes: by their GPUs or, if the job has none, by their CPUs."""
    if case.has_gpus:
        measure, gpu_loads = _gpu_loads(case)
        loads = _node_means(gpu_loads)
        if _one_gpu_explains_it(case, gpu_loads):
            return None
    else:
        measure = "CPU use"
        loads = _cpu_loads(case)
    if not _are_uneven(case, loads):
        return None
    waste = _gpu_shortfall(case) if case.has_gpus else _cpu_shortfall(case, loads)
    ranks = main_ranks(case)
    rank_on = {rank["node"]: rank["rank"] for rank in ranks}
    if len(rank_on) < len(ranks) or not loads.keys() <= rank_on.keys():
        return _finding("The nodes had uneven work", measure, loads, waste)
    by_rank = {f"{node} (rank {rank_on[node]})": load for node, load in loads.items()}
    finding = _finding("The nodes had uneven work", measure, by_rank, waste)
    return finding._replace(also_hides=("rank-imbalance",))


def _with_rank(case: Case, gpu: GpuReport) -> str:
    name = f"GPU {gpu_name(gpu, case.job)}"
    is_one_of_several = len({other.report["rank"] for other in case.used_gpus}) > 1
    return f"{name} (rank {gpu['rank']})" if is_one_of_several and gpu["rank"] is not None else name


def _node_means(loads: Sequence[tuple[GpuReport, float]]) -> dict[str, float]:
    by_node = defaultdict(list)
    for gpu, load in loads:
        by_node[gpu["node"]].append(load)
    return {node: sum(own) / len(own) for node, own in by_node.items()}


def _one_gpu_explains_it(case: Case, loads: Sequence[tuple[GpuReport, float]]) -> bool:
    """Whether the nodes are even but for one GPU, which has a neighbour on its node."""
    if not loads:
        return False
    middle = median(load for _, load in loads)
    *others, (odd, _) = sorted(loads, key=lambda one: abs(one[1] - middle))
    means = _node_means(others)
    return odd["node"] in means and not _are_uneven(case, means)


def _gpu_loads(case: Case) -> tuple[str, list[tuple[GpuReport, float]]]:
    """The name of the best measure of work that all used GPUs have, and each one's value.

    A GPU that waits in a collective counts as busy too, so SM activity is the better measure.
    """
    gpus = [gpu.report for gpu in case.used_gpus]
    sm_loads = [(gpu, gpu["sm_fraction"]) for gpu in gpus if gpu["sm_fraction"] is not None]
    if len(sm_loads) == len(gpus):
        return "SM activity", sm_loads
    return "busy time", [(gpu.report, gpu.busy_fraction) for gpu in case.used_gpus]


def _cpu_loads(case: Case) -> dict[str, float]:
    """Each used node's CPU efficiency, or nothing unless all of them have one."""
    nodes = [node.report for node in case.used_nodes]
    loads = {n["name"]: n["cpu_efficiency"] for n in nodes if n["cpu_efficiency"] is not None}
    return loads if len(loads) == len(nodes) else {}


def _are_uneven(case: Case, loads: Mapping[str, float]) -> bool:
    highest = max(loads.values(), default=0)
    difference = highest - min(loads.values(), default=0)
    return difference >= max(_LEAST_DIFFERENCE_FRACTION, case.limits.imbalance_fraction * highest)


def _finding(title: str, measure: str, loads: Mapping[str, float], waste: Waste) -> Finding:
    """The finding that names the straggler, which is the one furthest from the median."""
    middle = median(loads.values())
    name = max(loads, key=lambda name: (round(abs(loads[name] - middle), 6), loads[name]))
    rest = median(load for other, load in loads.items() if other != name)
    contrast = f"{measure} {percent(loads[name])}, against {percent(rest)} elsewhere"
    if loads[name] > rest:
        action = f"The others wait for {name}: split the work evenly."
    else:
        action = f"Check the share of work, the input and the CPU binding of {name}."
    return Finding(title, f"The straggler is {name}: {contrast}.", action, waste)


def _gpu_shortfall(case: Case) -> Waste:
    """What the GPUs lost, against all of them working as hard as the busiest."""
    loads = [load for _, load in _gpu_loads(case)[1]]
    return case.waste(gpu_seconds=(max(loads) * len(loads) - sum(loads)) * case.seconds)


def _cpu_shortfall(case: Case, loads: Mapping[str, float]) -> Waste:
    """What the nodes lost, against all of them working as hard as the busiest."""
    highest = max(loads.values())
    nodes = [node.report for node in case.used_nodes]
    cores = sum((highest - loads[node["name"]]) * (node["cpus"] or 0) for node in nodes)
    return case.waste(core_seconds=cores * case.seconds or None)
