"""Asks the controller through scontrol, sinfo and squeue."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from .node_state import NODE_FIELDS, NodeState, nodes_from_rows
from .process import SlurmUnavailable, run_slurm
from .queue_entry import QUEUE_FIELDS, QueueEntry, select_entries


class CommandController:
    """A Controller that runs Slurm's commands."""

    def cluster_name(self) -> str:
        """The cluster's name, from scontrol."""
        config = run_slurm("scontrol", "show", "config")
        if match := re.search(r"(?m)^ClusterName +=[ ]*(\S+)", config):
            return match[1]
        raise SlurmUnavailable("scontrol did not give the cluster's name.")

    def queue(self, job_id: str, timeout_seconds: float = 20) -> list[QueueEntry]:
        """The entries of an id, from squeue."""

        def load(number: int) -> list[QueueEntry]:
            command = ("squeue", "--states=all", f"--jobs={number}")
            try:
                return [
                    QueueEntry(row) for row in query_table(command, QUEUE_FIELDS, timeout_seconds)
                ]
            except SlurmUnavailable as error:
                if "Invalid job id" in str(error):
                    return []
                raise

        return select_entries(job_id, load)

    def nodes(self) -> list[NodeState]:
        """Every node that is in a partition, from sinfo."""
        # Not `scontrol show node`, where a Reason or a Comment can pass for any other field.
        return nodes_from_rows(query_table(("sinfo", "--Node", "--local"), NODE_FIELDS))


def query_table(
    command: Sequence[str], fields: Sequence[str], timeout_seconds: float = 20
) -> list[dict[str, str]]:
    """The rows that squeue or sinfo prints for these fields."""
    # A job's name can hold any fixed delimiter, and so could forge a row.
    delimiter = f"|{os.urandom(8).hex()}|"
    columns = ",".join(f"{name}:{delimiter}" for name in fields)
    options = ("--noheader", "--all", f"--Format={columns}")
    output = run_slurm(*command, *options, timeout_seconds=timeout_seconds)
    cells = output.split(delimiter)[:-1]
    width = len(fields)
    return [
        dict(zip(fields, map(str.strip, cells[at : at + width]), strict=True))
        for at in range(0, len(cells) - width + 1, width)
    ]
