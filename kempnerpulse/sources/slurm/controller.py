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
    """The questions for the controller. Each raises SlurmUnavailable if it does not answer."""

    def cluster_name(self) -> str:
        """The ClusterName of slurm.conf."""

    def queue(self, job_id: str, timeout_seconds: float = 20) -> list[QueueEntry]:
        """The entries of an id, in the order of their raw ids.

        An array or a heterogeneous job has several, and an unknown id has none.
        """

    def nodes(self) -> list[NodeState]:
        """Every node that is in a partition, in the order of their names."""


def connect() -> Controller:
    """A Controller that uses pyslurm if that works, else the commands. It asks nothing yet."""
    directory = find_pyslurm()
    return _PreferPyslurm(directory) if directory else CommandController()


class _PreferPyslurm:
    """Asks through pyslurm until that fails once, and from then on through the commands.

    Only a real question shows whether pyslurm works.
    """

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
