"""A node's state and capacity, read from sinfo's columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from kempnerpulse.core.slurm_syntax import parse_bytes, parse_int

NODE_FIELDS = (
    "NodeList",
    "StateComplete",
    "PartitionName",
    "CPUs",
    "CPUsState",
    "Memory",
    "AllocMem",
    "Gres",
    "GresUsed",
)


class NodeState(NamedTuple):
    """One node's state, what it has, and how much of that is allocated."""

    name: str
    state: str  # The base state, then its flags: IDLE, MIXED+DRAIN.
    partitions: list[str]
    cpus: int
    cpus_allocated: int
    memory_bytes: int
    memory_allocated_bytes: int
    gpus: int
    gpus_allocated: int | None
    gpu_model: str | None  # The GRES type. Several are joined by "+".


def nodes_from_rows(rows: list[dict[str, str]]) -> list[NodeState]:
    """The nodes in rows of NODE_FIELDS, of which sinfo gives one for each node and partition."""
    partitions: dict[str, set[str]] = {}
    for row in rows:
        partitions.setdefault(row["NodeList"], set()).add(row["PartitionName"])
    by_name = {row["NodeList"]: row for row in rows}
    return [_node(by_name[name], sorted(partitions[name])) for name in sorted(by_name)]


def _node(row: Mapping[str, str], partitions: list[str]) -> NodeState:
    base, *flags = row["StateComplete"].upper().split("+")
    cpus = parse_int(row["CPUs"]) or 0
    cpus_allocated = parse_int(row["CPUsState"].partition("/")[0]) or 0
    if base in ("ALLOCATED", "MIXED") and "DRAIN" in flags:
        # sinfo calls a draining node allocated however little of it is in use.
        base = "MIXED" if 0 < cpus_allocated < cpus else "ALLOCATED"
    # They are read from GRES, since TRES has GPUs only where AccountingStorageTRES lists them.
    gpus = _gpus_by_type(row["Gres"])
    used = _gpus_by_type(row["GresUsed"])
    return NodeState(
        name=row["NodeList"],
        state="+".join([base, *sorted(flags)]),
        partitions=partitions,
        cpus=cpus,
        cpus_allocated=cpus_allocated,
        memory_bytes=parse_bytes(row["Memory"]) or 0,
        memory_allocated_bytes=parse_bytes(row["AllocMem"]) or 0,
        gpus=_total(gpus),
        gpus_allocated=_total(used) if used or not gpus else None,
        gpu_model="+".join(sorted(filter(None, gpus))) or None,
    )


def _gpus_by_type(gres: str) -> Counter[str]:
    """The GPU counts in `gpu:a100:4(S:0,1),shard:8`. Untyped GPUs are under the empty name."""
    counts: Counter[str] = Counter()
    for item in re.sub(r"\([^)]*\)", "", gres).split(","):
        name, *rest = (part for part in item.split(":") if part != "no_consume")
        if name == "gpu":
            count = int(rest.pop()) if rest and rest[-1].isdecimal() else 1
            counts[":".join(rest)] += count
    return counts


def _total(counts: Counter[str]) -> int:
    """The number of GPUs. An untyped count beside typed ones is their total, and is not added."""
    return max(counts[""], counts.total() - counts[""])
