"""The rules that turn a GPU's signs of a fault into its status.

They need no NumPy, since a report also applies them to summaries that were stored under older ones.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

from kempnerpulse.core.gpu_models import VendorFacts, limit_for, vendor_facts
from kempnerpulse.core.metrics.gpu import PROGRAM_XIDS

if TYPE_CHECKING:
    from .gpu_model import GpuSummary, Health
    from .model import NodeSummary

_CLEAN_UP_XID = 45  # It follows other errors, but also a program that is merely killed.
_LOST_CAUSE = "GPU is lost"  # The cause of a gap, in NVML's words.
_LONGEST_TICK_SECONDS = 30


def status_of(health: Health, model: str, facts: VendorFacts, measured: bool) -> str:
    """The worst status that a GPU's signs support. `measured`: any of them was read at all."""
    if health["lost"] or health["row_remap_failed"] or health["new_uncorrectable_rows"]:
        return "CRIT"
    worn_out = (health["uncorrectable_remapped_rows"] or 0) >= (facts.worn_out_rows or math.inf)
    most_replays = limit_for(model, facts.most_replays_per_minute)
    replaying = (health["pcie_replays_per_minute"] or 0) > most_replays
    if health["hardware_xid"] or worn_out or replaying:
        return "WARN"
    hot = (health["temperature_peak_celsius"] or 0) >= limit_for(model, facts.hot_celsius)
    if hot or health["throttled_fraction"]:
        return "HOT"
    xids_unexplained = health["xid_errors"] and health["hardware_xid"] is None
    return "OK" if measured and not xids_unexplained else "unknown"


def note_lost_gpus(node: NodeSummary, lost_uuids: Collection[str]) -> None:
    """Mark the GPUs that the sampler found lost.

    The first release named none. It recorded only a gap, and those GPUs' samples ended early.
    """
    if not lost_uuids and any(gap["cause"] == _LOST_CAUSE for gap in node["gaps"]):
        lost_uuids = _ended_early(node["gpus"])
    for gpu in node["gpus"]:
        if gpu["uuid"] in lost_uuids:
            gpu["health"]["lost"] = True
            gpu["health"]["status"] = "CRIT"


def judge_old_health(node: NodeSummary) -> None:
    """Apply today's rules to a summary of the first release, as far as its figures allow."""
    old_gpus = [gpu for gpu in node["gpus"] if "lost" not in gpu["health"]]
    for gpu in old_gpus:
        health = gpu["health"]
        health["lost"] = False
        health["new_uncorrectable_rows"] = 0 if health["uncorrectable_remapped_rows"] == 0 else None
        health["hardware_xid"] = _last_xid_was_hardwares(health)
        health["hardware_xid_code"] = health["last_xid_code"] if health["hardware_xid"] else None
        # Only the total was kept. The worst minute had at least the mean.
        replays = health["pcie_replays"]
        minutes = max(gpu["sampled_seconds"] / 60, 1)
        health["pcie_replays_per_minute"] = None if replays is None else replays / minutes
        measured = health["status"] != "unknown"
        health["status"] = status_of(health, gpu["model"], vendor_facts(None), measured)
    if old_gpus:
        note_lost_gpus(node, ())


def _last_xid_was_hardwares(health: Health) -> bool | None:
    """Whether the count and the last code show a fault. None if a clean-up may be hiding one."""
    count, code = health["xid_errors"], health["last_xid_code"]
    if count is None or (count > 1 and code == _CLEAN_UP_XID):
        return None
    return count > 0 and code not in PROGRAM_XIDS


def _ended_early(gpus: list[GpuSummary]) -> set[str]:
    """The UUIDs of the GPUs that were sampled least, and of any that fell well short of others."""
    seconds = {gpu["uuid"]: gpu["sampled_seconds"] for gpu in gpus}
    least = min(seconds.values(), default=0)
    enough = max(seconds.values(), default=0) - _LONGEST_TICK_SECONDS
    return {uuid for uuid, sampled in seconds.items() if sampled == least or sampled < enough}
