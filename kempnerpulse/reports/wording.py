"""Wording that findings and views share, so that both call a thing the same."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core.units import count
from kempnerpulse.summary.model import Health

from .model import GpuReport, JobFacts

_MOST_NAMED = 4


def gpu_name(gpu: GpuReport, job: JobFacts) -> str:
    """A GPU's index, with its MIG instance if it has one, and its node if the job has several."""
    name = str(gpu["index"])
    if gpu["mig_instance"] is not None:
        name += f".{gpu['mig_instance']}"
    return f"{gpu['node']}:{name}" if len(job["nodes"]) > 1 else name


def listed(names: Sequence[str]) -> str:
    """Names as in a sentence: "a, b and c". Of too many, the first few and a count."""
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def hardware_errors(health: Health) -> list[str]:
    """A phrase for each kind of error that a GPU had."""
    errors = []
    if health["row_remap_failed"]:
        errors.append("a row remap failed")
    if health["uncorrectable_remapped_rows"]:
        errors.append(count(health["uncorrectable_remapped_rows"], "uncorrectable row"))
    if health["xid_errors"]:
        code = f" (last code {health['last_xid_code']})" if health["last_xid_code"] else ""
        errors.append(count(health["xid_errors"], "Xid error") + code)
    return errors
