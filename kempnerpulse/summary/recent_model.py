"""What a running job did lately on one node, and the same for all its nodes together."""

# Annotations are not postponed here: typing would compile each field's, and slow every command.
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from kempnerpulse.core.maths import total
from kempnerpulse.core.oversight_settings import LiveFinding


class Recent(TypedDict):
    """One node's latest samples of a run. Times are Unix seconds on that node's clock.

    A time that ends in `since` begins an unbroken series of samples. Whatever was not sampled
    breaks it, just as work does. It is None where the samples cannot show such a series.
    """

    until: float  # The CPUs and every GPU have been read up to here.
    tick_seconds: float  # Between the last two samples.
    cpu_cores: float | None  # This and the next five are means over the last moments.
    memory_bytes: float | None
    gpu_busy_sum: float | None  # Of the busy fractions of the `judged_gpus`.
    judged_gpus: int  # Those that gave their busy time, and that no other job shares.
    gpu_watts: float | None
    metered_gpus: int
    gpus: int  # All that the job holds here, whether sampled or not.
    host_idle_since: float | None  # No CPU has worked, and no data has moved.
    gpu_idle_since: float | None  # No GPU has run a kernel.
    gpu_stuck_since: float | None  # Each GPU has been idle or has spun, and no data has moved.
    host_worked: bool  # At any time in the run, as is the next.
    gpu_worked: bool
    last_step: float | None  # When its annotated step counter last changed.


class Spell(NamedTuple):
    """A time until the latest samples in which a job did no work, on any of its nodes."""

    since: float
    until: float
    is_spin: bool = False

    @property
    def seconds(self) -> float:
        return max(0.0, self.until - self.since)


def idle_spell(nodes: Sequence[Recent]) -> Spell | None:
    """For how long the job's GPUs, or without any its CPUs, have done nothing. None is unknown."""
    if any(node["gpus"] for node in nodes):
        return _spell([node["gpu_idle_since"] for node in nodes if node["gpus"]], nodes)
    return _spell([node["host_idle_since"] for node in nodes], nodes)


def spell_of(finding: LiveFinding, nodes: Sequence[Recent]) -> Spell | None:
    """The spell that this finding is about, or None if the job's samples show no such thing."""
    has_gpus = any(node["gpus"] for node in nodes)
    worked = any(node["gpu_worked" if has_gpus else "host_worked"] for node in nodes)
    if finding == "hang":
        return _hang(nodes) if worked else None
    applies = {"idle-gpu": has_gpus, "idle-start": not worked, "idle-tail": worked}[finding]
    return idle_spell(nodes) if applies else None


def _hang(nodes: Sequence[Recent]) -> Spell | None:
    """The time in which nothing worked at all, or in which GPUs only spun.

    A process whose GPU spins keeps a CPU busy too, so on such a node the CPUs say nothing.
    """
    steps = [node["last_step"] for node in nodes if node["last_step"] is not None]
    of_gpus = [node for node in nodes if node["gpus"]]
    is_spin = any(_is_spinning(node) for node in of_gpus)
    starts = [node["gpu_stuck_since"] for node in of_gpus]
    starts += [node["host_idle_since"] for node in nodes if not _is_spinning(node)]
    spell = _spell([*starts, *steps], nodes)
    return spell and spell._replace(is_spin=is_spin)


def _is_spinning(node: Recent) -> bool:
    stuck, idle = node["gpu_stuck_since"], node["gpu_idle_since"]
    # Kernels ran in the latest samples, and yet they were no work.
    return stuck is not None and idle is not None and stuck < idle >= node["until"]


def _spell(starts: Sequence[float | None], nodes: Sequence[Recent]) -> Spell | None:
    known = [start for start in starts if start is not None]
    if not known or len(known) < len(starts):
        return None
    return Spell(max(known), min(node["until"] for node in nodes))


def gpu_busy_fraction(nodes: Sequence[Recent]) -> float | None:
    """The mean recent busy time of the GPUs that have one."""
    busy = total(node["gpu_busy_sum"] for node in nodes)
    return None if busy is None else busy / sum(node["judged_gpus"] for node in nodes)
