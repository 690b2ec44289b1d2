"""Rules about the node's own faults. None of these is the user's doing."""

from __future__ import annotations

from kempnerpulse.core.units import percent
from kempnerpulse.reports.model import FindingId, GpuReport
from kempnerpulse.reports.wording import hardware_errors, listed

from .case import Case, Finding

_PROGRAM_XIDS = (13, 31, 43, 45)  # A kernel's own bad address, and the clean-up after it.
_XID_SYMPTOMS: tuple[FindingId, ...] = (
    "hang",
    "idle-tail",
    "timeout",
    "mostly-idle-gpu",
    "gpu-imbalance",
    "node-imbalance",
)


def errors(case: Case) -> Finding | None:
    """Find GPUs that had an Xid error other than a program's own, or failed to remap a row."""
    gpus = [
        gpu
        for gpu in case.report["gpus"]
        if gpu["health"]["row_remap_failed"] or _had_hardware_xid(gpu)
    ]
    if not gpus:
        return None
    had_xid = any(map(_had_hardware_xid, gpus))
    run_was_lost = had_xid and case.job["state"] in ("FAILED", "NODE_FAIL", "TIMEOUT")
    return Finding(
        "Hardware errors",
        f"{case.gpu_names(gpus)}: {', '.join(hardware_errors(gpus[0]['health']))}.",
        _action(gpus),
        case.whole_run_waste() if run_was_lost else case.waste(),
        also_hides=_XID_SYMPTOMS if had_xid else (),
    )


def throttled(case: Case) -> Finding | None:
    """Find GPUs whose clocks were forced down by heat or by the power supply."""
    gpus = []
    worst_fraction = 0.0
    for gpu in case.used_gpus:
        fraction = gpu.report["health"]["throttled_fraction"]
        if fraction and fraction >= case.limits.throttled_fraction:
            gpus.append(gpu.report)
            worst_fraction = max(worst_fraction, fraction)
    if not gpus:
        return None
    share = f"up to {percent(worst_fraction)}" if len(gpus) > 1 else percent(worst_fraction)
    return Finding(
        "Throttled by heat or power supply",
        f"{case.gpu_names(gpus)} ran with clocks forced down for {share} of the time.",
        _action(gpus),
        case.waste(),
    )


def _had_hardware_xid(gpu: GpuReport) -> bool:
    health = gpu["health"]
    return bool(health["xid_errors"]) and health["last_xid_code"] not in _PROGRAM_XIDS


def _action(gpus: list[GpuReport]) -> str:
    nodes = list(dict.fromkeys(gpu["node"] for gpu in gpus))
    return f"Tell the admins about {listed(nodes)}; until it is mended, add --exclude={nodes[0]}."
