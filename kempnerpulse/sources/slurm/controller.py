"""One interface to the Slurm controller, through pyslurm or through Slurm's commands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeVar

from .node_state import NodeState
from .queue_entry import QueueEntry
from .via_commands import CommandController
from .via_pyslurm import PyslurmController, PyslurmUnusable, find_pyslurm

__all__ = ["Controller", "NodeState", "connect"]

_Answer = TypeVar("_Answer")


class Controller(Protocol):
    """Each question raises SlurmUnavailable if the controller does not answer."""

    def cluster_name(self) -> str: ...

    def queue(self, job_id: str, timeout_seconds: float = 20) -> list[QueueEntry]:
        """By raw id: several for an array or a heterogeneous job, none for an unknown one."""

    def nodes(self) -> list[NodeState]:
        """Every node that is in a partition, by name."""


def connect() -> Controller:
    """pyslurm where it imports and works, else the commands. Nothing is asked yet."""
    directory = find_pyslurm()
    return _PreferPyslurm(directory) if directory else CommandController()


class _PreferPyslurm:
    """Only a question shows whether pyslurm works, so the first that it fails settles it."""

    def __init__(self, directory: str) -> None:
        self._current: Controller = PyslurmController(directory)

    def cluster_name(self) -> str:
        return self._ask(lambda controller: controller.cluster_name())

    def queue(self, job_id: str, timeout_seconds: float = 20) -> list[QueueEntry]:
        return self._ask(lambda controller: controller.queue(job_id, timeout_seconds))

    def nodes(self) -> list[NodeState]:
        return self._ask(lambda controller: controller.nodes())

    def _ask(self, question: Callable[[Controller], _Answer]) -> _Answer:
        try:
            return question(self._current)
        except PyslurmUnusable:
            self._current = CommandController()
        return question(self._current)
