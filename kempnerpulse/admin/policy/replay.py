"""What policies would have done to past jobs, by the same decisions on their stored samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from kempnerpulse.archive.jobfile import hdf5
from kempnerpulse.archive.jobfile.header import damaged, read_summary
from kempnerpulse.archive.jobfile.prune import how_pruned
from kempnerpulse.archive.jobfile.rewind import Rewound
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job
from kempnerpulse.core.maths import product
from kempnerpulse.core.oversight_settings import Policy
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.queries import run_rows
from kempnerpulse.ledger.run_row import RunRow
from kempnerpulse.ledger.selection import Selection
from kempnerpulse.reports.policy_model import Replay, ReplayRow
from kempnerpulse.summary.recent_model import Recent, spell_of

from .decide import Candidate, Decision, Taken, decide

_TIMER_SECONDS = 300.0  # As in kpulse-policy.timer.
_TEARDOWN_SECONDS = 15.0  # Ending takes a little CPU time, which is not work.


def replay(
    ledger: Ledger, settings: Settings, selection: Selection, warn: Callable[[str], None]
) -> Replay:
    """What the policies of `settings` would have done to the selected runs."""
    where, parameters = selection.where()
    least_seconds = 60 * min(policy.warn_after_minutes for policy in settings.policy)
    clauses = f"""WHERE {where} AND elapsed_seconds >= $least
        AND state NOT IN ('RUNNING', 'SUSPENDED') AND coalesce(profile.source, 'hooks') = 'hooks'"""
    if all(policy.finding == "idle-gpu" for policy in settings.policy):
        clauses += " AND gpus > 0"
    rows = []
    judged = unjudged = 0
    for run in run_rows(ledger, clauses, {**parameters, "least": least_seconds}):
        try:
            found = (
                _replay_file(ledger.store.jobs / run["file"], run, settings)
                if run["file"]
                else None
            )
        except KpulseError as error:
            warn(f"Left out: {error}")
            found = None
        unjudged += found is None
        judged += found is not None
        rows += found or []
    rows.sort(key=lambda row: (-row["freed_gpu_hours"], -(row["freed_core_hours"] or 0), row["id"]))
    return Replay(rows, judged, unjudged)


def _replay_file(path: Path, run: RunRow, settings: Settings) -> list[ReplayRow] | None:
    """The run's row if a policy would have acted on it. None if its samples cannot tell."""
    summary = read_summary(path)
    job = summary["job"]
    is_sampled = len(summary["nodes"]) == len(job["nodes"]) and not any(
        node["opted_out"] for node in summary["nodes"]
    )
    if not is_sampled or how_pruned(path) == "dropped":
        return None
    if _is_plainly_busy(run, settings.policy):
        return []
    window_seconds = 2 * settings.sampler.live_interval_seconds
    spin_fraction = settings.findings.spin_power_fraction
    try:
        with hdf5.read(path) as file:
            groups = (file["nodes"][node["name"]] for node in summary["nodes"])
            nodes = [Rewound(group, window_seconds, spin_fraction) for group in groups]
            return _replay_run(job, run, nodes, settings.policy)
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise damaged(path, error) from error


def _is_plainly_busy(run: RunRow, policies: Sequence[Policy]) -> bool:
    """True if the run's mean use leaves no room for a spell, so its samples need no reading."""
    if run["gpu_efficiency"] is None or any(policy.finding == "hang" for policy in policies):
        return False
    idle_seconds = (1 - run["gpu_efficiency"]) * (run["elapsed_seconds"] or 0)
    return idle_seconds < 0.9 * 60 * min(policy.warn_after_minutes for policy in policies)


def _replay_run(
    job: Job, run: RunRow, nodes: Sequence[Rewound], policies: Sequence[Policy]
) -> list[ReplayRow]:
    first_seconds = 60 * min(policy.warn_after_minutes for policy in policies)
    pass_seconds = min(_TIMER_SECONDS, first_seconds / 4)
    end = job["end_unix_seconds"]
    taken: list[Taken] = []
    last: Decision | None = None
    now = job["start_unix_seconds"] + first_seconds
    while now < end and not (last and last.step == "cancel"):
        candidate = _candidate(job, run, _all_at(nodes, now))
        decision = decide(policies, candidate, taken, now)
        if decision and decision.step:
            taken.append(Taken.of(decision, decision.step, candidate, now))
            last = decision
        # No step can come before the longest spell has grown to the first threshold.
        spells = (spell_of(policy.finding, candidate.nodes or ()) for policy in policies)
        longest = max((spell.seconds for spell in spells if spell), default=0.0)
        now += pass_seconds * max(1, math.floor((first_seconds - longest) / pass_seconds))
    if not last:
        return []
    final = _at_the_end(nodes, end)
    spell = spell_of(last.policy.finding, final) if final else None
    cancelled = taken[-1].unix_seconds if last.step == "cancel" else None
    freed_hours = (end - cancelled) / 3600 if cancelled else 0.0
    row = ReplayRow(
        id=run["id"],
        user=run["user"],
        account=run["account"],
        cluster=job["cluster"],
        name=run["name"],
        state=run["state"],
        finding=last.policy.finding,
        warnings=sum(one.step != "cancel" for one in taken),
        warned_unix_seconds=taken[0].unix_seconds,
        cancelled_unix_seconds=cancelled,
        freed_gpu_hours=freed_hours * (run["gpus"] or 0),
        freed_core_hours=product(freed_hours, run["cpus"]),
        worked_later=(not spell or spell.since > last.spell.until) if final else None,
        simulated=run["simulated"],
    )
    return [row]


def _at_the_end(nodes: Sequence[Rewound], end: float) -> list[Recent] | None:
    """How things stood when the job ended, or None if a node's samples stop before that."""
    sampled_until = min(node.last_unix_seconds + node.longest_gap_seconds for node in nodes)
    if sampled_until < end - _TEARDOWN_SECONDS:
        return None
    return _all_at(nodes, min(node.last_unix_seconds for node in nodes) - _TEARDOWN_SECONDS)


def _all_at(nodes: Sequence[Rewound], unix_seconds: float) -> list[Recent] | None:
    known = [recent for node in nodes if (recent := node.at(unix_seconds))]
    return known if len(known) == len(nodes) else None


def _candidate(job: Job, run: RunRow, nodes: list[Recent] | None) -> Candidate:
    request = job.get("request")
    return Candidate(
        user=run["user"],
        account=run["account"],
        partition=run["partition"],
        qos=run["qos"],
        reservation=None,
        name=run["name"] or "",
        is_running=True,
        is_heterogeneous="+" in run["id"],
        is_batch=not (request and request["interactive"]),
        asks_to_be_kept=False,
        suspended_seconds=run["suspended_seconds"] or 0,
        gpus=run["gpus"] or 0,
        nodes=nodes,
    )
