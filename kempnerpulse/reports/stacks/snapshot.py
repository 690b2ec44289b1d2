"""A running job's stacks now, which is what `kpulse stack` shows."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import NamedTuple

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import check_job_id, require_one_member
from kempnerpulse.core.slurm_syntax import expand_hostlist, parse_int
from kempnerpulse.sources.slurm.client import QueueEntry, query_queue
from kempnerpulse.sources.stacks import problems
from kempnerpulse.sources.stacks.in_job import look_into, owner_of
from kempnerpulse.sources.stacks.model import StackRecording

from .groups import Group, Member, group_processes


class Problem(NamedTuple):
    """Why some stacks are missing."""

    message: str  # The cause, and then its remedy.
    nodes: list[str]
    members: list[Member]  # Empty if it concerns the whole of those nodes.


class Snapshot(NamedTuple):
    """One look at all the nodes of a job."""

    job_id: str
    groups: list[Group]
    problems: list[Problem]
    left_out: int  # Processes for which there was no room or no time.


def take_snapshot(job_id: str, py_spy: str | None) -> Snapshot:
    """Look into a running job. Raises KpulseError if it does not run, or is not the caller's."""
    entry = _running_entry(check_job_id(job_id))
    owner = owner_of(entry.raw_id)
    if os.geteuid() not in (0, owner.uid):
        raise KpulseError(
            f"Job {job_id} is another user's. Only its owner and root may read its stacks."
        )
    nodes = expand_hostlist(entry.fields["NodeList"])
    return snapshot_of(job_id, look_into(entry.raw_id, nodes, owner, py_spy))


def snapshot_of(job_id: str, recordings: list[StackRecording]) -> Snapshot:
    """The groups and problems in the nodes' recordings of one look each."""
    members: list[Member] = []
    left_out = 0
    troubled_nodes: dict[str, list[str]] = defaultdict(list)
    for outline, looks, _ in recordings:
        for message in outline.problems:
            troubled_nodes[message].append(outline.node)
        for look in looks:
            members += (Member(outline.node, process) for process in look.processes)
            left_out += look.left_out
    if not members and not troubled_nodes:
        troubled_nodes[problems.NO_PYTHON] = [one.outline.node for one in recordings]
    unread: dict[tuple[str, str], list[Member]] = defaultdict(list)
    for member in members:
        if member.process.problem:
            unread[member.process.problem, member.process.role].append(member)
    found = [Problem(message, nodes, []) for message, nodes in troubled_nodes.items()]
    found += (
        Problem(message, list(dict.fromkeys(member.node for member in same)), same)
        for (message, _), same in unread.items()
    )
    return Snapshot(job_id, group_processes(members), found, left_out)


def _running_entry(job_id: str) -> QueueEntry:
    entries = query_queue(job_id)
    if not entries:
        raise KpulseError(
            f"Job {job_id} is not running: it has ended, is unknown, or is hidden from you. "
            "To keep a job's stacks for later, submit it with --kpulse=stacks."
        )
    running = [entry for entry in entries if entry.state == "RUNNING"]
    if not running:
        raise KpulseError(f"Job {job_id} is not running: its state is {entries[0].state}.")
    require_one_member(job_id, map(_member_id, running))
    return running[0]


def _member_id(entry: QueueEntry) -> str:
    slurm = entry.fields
    if parse_int(slurm["HetJobID"]):
        return f"{slurm['HetJobID']}+{slurm['HetJobOffset']}"
    return f"{slurm['ArrayJobID']}_{slurm['ArrayTaskID']}"
