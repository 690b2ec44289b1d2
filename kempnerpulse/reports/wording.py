"""Wording that findings and views share, so that both call a thing the same."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core.units import count
from kempnerpulse.summary.gpu_model import Health

from .job_facts import JobFacts
from .model import GpuReport

_MOST_NAMED = 4


def gpu_name(gpu: GpuReport, job: JobFacts) -> str:
    """A GPU's index, with its MIG instance if it has one, and its node if the job has several."""
    name = str(gpu["index"])
    if gpu["mig_instance"] is not None:
        name += f".{gpu['mig_instance']}"
    return f"{gpu['node']}:{name}" if len(job["nodes"]) > 1 else name


def listed(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    """Names as in a sentence: "a, b and c". Of too many, the first few and a count."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def hardware_errors(health: Health) -> list[str]:
    """A phrase for each kind of error that a GPU had."""
    errors = []
    if health["lost"]:
        errors.append("the driver lost it")
    if health["row_remap_failed"]:
        errors.append("a row remap failed")
    if rows := health["uncorrectable_remapped_rows"]:
        new_rows = health["new_uncorrectable_rows"]
        age = "" if new_rows is None else f" ({new_rows or 'none'} new)"
        errors.append(count(rows, "uncorrectable row") + age)
    if health["xid_errors"]:
        errors.append(count(health["xid_errors"], "Xid error") + _xid_codes(health))
    return errors


def _xid_codes(health: Health) -> str:
    """In brackets, the code that shows a fault and the last code, as far as they are known."""
    hardware, last = health["hardware_xid_code"], health["last_xid_code"]
    if hardware and hardware != last:
        return f" (code {hardware}, last code {last})"
    return f" (last code {last})" if last else ""
