"""The sentences by which `hang` and `data-starved` name a function and a line."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from kempnerpulse.core.config import Settings
from kempnerpulse.core.units import percent
from kempnerpulse.reports.findings.case import Case
from kempnerpulse.reports.findings.needs import Needs
from kempnerpulse.reports.findings.rules import RULES
from kempnerpulse.reports.model import Report
from kempnerpulse.sources.stacks.model import (
    Frame,
    Process,
    Sample,
    StackRecording,
    Thread,
    own_frame,
)

from .groups import Member, group_processes, place, who
from .hot_spots import hot_spots, of_ranks, of_workers
from .reading import recordings, summed_counts

_LEAST_LOOKS = 2  # One look cannot show that a process stands still.
_LEAST_SAMPLES = 10
_LEAST_HOT_FRACTION = 0.2
_MOST_GROUPS = 3


def add_evidence(report: Report, settings: Settings) -> None:
    """Add what the report's stacks show to the evidence of its findings."""
    stacks = report["stacks"]
    if not stacks or not stacks["files"]:
        return
    for finding in report["findings"]:
        sentences = []
        if finding["id"] == "hang":
            sentences = where_it_hung(recordings(stacks), *_hang_time(report, settings))
        elif finding["id"] == "data-starved":
            sentences = where_it_loaded(summed_counts(stacks)[0])
        finding["evidence"] = " ".join([finding["evidence"], *sentences])


def where_it_hung(nodes: Iterable[StackRecording], start: float, end: float) -> list[str]:
    """Where the processes stood between two Unix times, and which ranks had ended by then."""
    members: list[Member] = []
    ended: list[Member] = []
    moved = False
    for recording in nodes:
        node = recording.outline.node
        seen: dict[int, list[Process]] = defaultdict(list)
        for look in recording.looks:
            for process in look.processes:
                if start <= look.unix_seconds <= end and process.stack:
                    seen[process.pid].append(process)
        for sightings in seen.values():
            if len(sightings) >= _LEAST_LOOKS:
                frames = Counter(own_frame(process.stack) for process in sightings)
                moved |= len(frames) > 1
                members.append(Member(node, _at(sightings[-1], frames.most_common(1)[0][0])))
        ended += (Member(node, process) for process in _ended_before(recording, start, end))
    groups = group_processes(members)
    if not groups:
        return []
    ranks = [group for group in groups if group.role == "main"]
    if sum(len(group.members) for group in ranks) > 1:  # Their workers only wait for them.
        groups = ranks
    clauses = [f"{who(group.members)} in {place(group.stack[0])}" for group in groups]
    if len(clauses) > _MOST_GROUPS:
        clauses[_MOST_GROUPS:] = ["others elsewhere"]
    sentences = [f"Its stacks {'mostly ' if moved else ''}showed {'; '.join(clauses)}."]
    steps = {group.step for group in ranks}
    if ended := [member for member in ended if member.process.step in steps]:
        sentences.append(f"By then, {who(ended)} had ended.")
    return sentences


def where_it_loaded(counts: Counter[Sample]) -> list[str]:
    """The function in which the workers ran most, and that in which the ranks were most."""
    sentences = []
    for stacks, whose in (
        (of_workers(counts), "its workers' running time"),
        (of_ranks(counts), "its main threads' time"),
    ):
        spots = hot_spots(stacks) if stacks.total() >= _LEAST_SAMPLES else []
        if spots and spots[0].fraction >= _LEAST_HOT_FRACTION:
            sentences.append(
                f"Of {whose}, {percent(spots[0].fraction)} was in {place(spots[0].frame)}."
            )
    return sentences


def _hang_time(report: Report, settings: Settings) -> tuple[float, float]:
    """Two Unix times between which the job hung."""
    limits = settings.findings
    case = Case(report, limits, Needs.of([report], limits))
    finding = next(rule.check(case) for rule in RULES if rule.id == "hang")
    if finding and finding.during_unix_seconds:
        return finding.during_unix_seconds
    # It hung until its end: for as long as it was idle, and no shorter than a hang can be.
    idle_seconds = min((one["idle_tail_seconds"] for one in case.all_activities), default=0.0)
    seconds = max(idle_seconds, limits.hang_seconds, limits.idle_run_fraction * case.seconds)
    end = report["job"]["end_unix_seconds"] or 0
    return end - seconds, end


def _at(process: Process, frame: Frame) -> Process:
    """The process with only this frame, so that different ways to one line form one group."""
    return process._replace(threads=(Thread("", False, (frame,)),))


def _ended_before(recording: StackRecording, start: float, end: float) -> list[Process]:
    """The ranks that were seen before `start`, and in no look from then until `end`."""
    during = [look for look in recording.looks if start <= look.unix_seconds <= end]
    if not during or any(look.left_out for look in during):
        return []
    present = [process for look in during for process in look.processes]
    pids = {process.pid for process in present}
    ranks = {(process.step, process.rank) for process in present if process.role == "main"}
    before = {
        (process.step, process.rank): process
        for look in recording.looks
        for process in look.processes
        if look.unix_seconds < start and process.role == "main" and process.rank is not None
    }
    return [one for rank, one in before.items() if rank not in ranks and one.pid not in pids]
