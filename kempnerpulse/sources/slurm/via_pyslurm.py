"""Asks the controller through pyslurm.

pyslurm runs in a child process. Its library exits the process when it finds no slurm.conf, can
crash when built for another release, and has no timeout that a caller can set.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from importlib.machinery import PathFinder
from typing import Any

from kempnerpulse.core.errors import KpulseError

from .node_state import NodeState, nodes_from_rows
from .process import OUTPUT_FORMAT_ENV, SlurmUnavailable
from .queue_entry import QueueEntry, select_entries

_CHILD = os.path.join(os.path.dirname(__file__), "pyslurm_child.py")


class PyslurmUnusable(KpulseError):
    """pyslurm failed for a reason of its own, so the commands may still work."""


def find_pyslurm() -> str | None:
    """The directory that holds the pyslurm package, found without importing it."""
    spec = PathFinder.find_spec("pyslurm")
    return os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else None


class PyslurmController:
    """A Controller that runs pyslurm_child.py for each question."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def cluster_name(self) -> str:
        """The cluster's name."""
        return str(self._ask("cluster_name"))

    def queue(self, job_id: str, timeout_seconds: float = 20) -> list[QueueEntry]:
        """The entries of an id."""

        def load(number: int) -> list[QueueEntry]:
            rows = self._ask("queue", str(number), timeout_seconds=timeout_seconds)
            return [QueueEntry(row) for row in rows]

        return select_entries(job_id, load)

    def nodes(self) -> list[NodeState]:
        """Every node that is in a partition."""
        return nodes_from_rows(self._ask("nodes"))

    def _ask(self, *question: str, timeout_seconds: float = 20) -> Any:
        """The child's answer, as the JSON that it printed."""
        try:
            done = subprocess.run(
                (sys.executable, "-I", _CHILD, self._directory, *question),
                env=os.environ | OUTPUT_FORMAT_ENV,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout_seconds,
            )
        except OSError as error:
            raise PyslurmUnusable(f"Cannot start pyslurm: {error.strerror}.") from None
        except subprocess.TimeoutExpired:
            raise SlurmUnavailable(f"pyslurm gave no answer in {timeout_seconds:g} s.") from None
        try:
            reply = json.loads(done.stdout)
        except ValueError:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise PyslurmUnusable(f"pyslurm failed: {cause or done.returncode}") from None
        if "unavailable" in reply:
            raise SlurmUnavailable(f"pyslurm failed: {reply['unavailable']}")
        return reply["answer"]
