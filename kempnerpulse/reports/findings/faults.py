"""Rules about the node's own faults. None of these is the user's doing."""

from __future__ import annotations

from collections.abc import Iterator

from kempnerpulse.core.units import count, percent
from kempnerpulse.summary.model import Health, Report

from .case import Case, Finding, listed

_PROGRAM_XIDS = (13, 31, 43, 45)  # A kernel's own bad address, and the clean-up after it.
_UNEVEN = "gpu-imbalance", "node-imbalance"


def _action(gpus: list[Report]) -> str:
    nodes = list(dict.fromkeys(gpu["node"] for gpu in gpus))
    return f"Tell the admins about {listed(nodes)}; until it is mended, add --exclude={nodes[0]}."


def signs(health: Health) -> Iterator[str]:
    if health["row_remap_failed"]:
        yield "a row remap failed"
    if health["uncorrectable_remapped_rows"]:
        yield count(health["uncorrectable_remapped_rows"], "uncorrectable row")
    if health["xid_errors"]:
        code = f" (last code {health['last_xid_code']})" if health["last_xid_code"] else ""
        yield count(health["xid_errors"], "Xid error") + code


def _broke(health: Health) -> bool:
    return bool(health["xid_errors"]) and health["last_xid_code"] not in _PROGRAM_XIDS


def errors(case: Case) -> Finding | None:
    gpus = [
        g for g in case.report["gpus"] if g["health"]["row_remap_failed"] or _broke(g["health"])
    ]
    if not gpus:
        return None
    broke = any(_broke(gpu["health"]) for gpu in gpus)
    lost = broke and case.job["state"] in ("FAILED", "NODE_FAIL", "TIMEOUT")
    return Finding(
        "gpu-errors",
        "Hardware errors",
        f"{case.gpu_names(gpus)}: {', '.join(signs(gpus[0]['health']))}.",
        _action(gpus),
        case.whole_run_waste() if lost else case.waste(),
        hides=("hang", "idle-tail", "timeout", "mostly-idle-gpu", *_UNEVEN) * broke,
        fault="node",
    )


def throttled(case: Case) -> Finding | None:
    shares = [(gpu["health"]["throttled_fraction"] or 0, gpu) for gpu in case.used_gpus]
    gpus = [gpu for share, gpu in shares if share and share >= case.limits.throttled_fraction]
    if not gpus:
        return None
    worst = max(share for share, _ in shares)
    return Finding(
        "gpu-throttled",
        "Throttled by heat or power supply",
        f"{case.gpu_names(gpus)} ran with clocks forced down "
        f"for {'up to ' * (len(gpus) > 1)}{percent(worst)} of the time.",
        _action(gpus),
        case.waste(),
        hides=_UNEVEN,
        fault="node",
    )
