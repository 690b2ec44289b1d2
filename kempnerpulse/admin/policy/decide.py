"""What a policy does to a job now. Nothing here reads a file, a clock or the controller."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.archive.store.policy_log import Status, Step
from kempnerpulse.core import units
from kempnerpulse.core.oversight_settings import LiveFinding, Policy
from kempnerpulse.summary.recent_model import Recent, Spell, spell_of

_CANCEL_IN_FLIGHT_SECONDS = 30  # After this, a cancel without an outcome is taken up again.


class Candidate(NamedTuple):
    """What a decision needs to know of a job."""

    user: str | None
    account: str | None
    partition: str | None
    qos: str | None
    reservation: str | None
    name: str
    is_running: bool
    is_heterogeneous: bool
    is_batch: bool
    asks_to_be_kept: bool
    suspended_seconds: float  # In all of its run so far.
    gpus: int  # As Slurm counts them, which may be not at all.
    nodes: Sequence[Recent] | None  # None unless every node has fresh samples.


class Decision(NamedTuple):
    """What one policy does to a job that is idle by its measure."""

    policy: Policy
    spell: Spell
    idle_seconds: float
    step: Step | None
    why_not: str | None = None
    cancel_unix_seconds: float | None = None  # The earliest, as a warning announces it.


class Taken(NamedTuple):
    """A step that was taken on the job's present run."""

    step: Step
    status: Status
    finding: LiveFinding
    unix_seconds: float
    sampled_until: float  # The end of the samples that it was taken on.
    suspended_seconds: float
    cancel_unix_seconds: float | None
    may_keep: bool  # The warning told the owner how to keep the job.

    @classmethod
    def of(cls, decision: Decision, step: Step, job: Candidate, now: float) -> Taken:
        """The record of a step that succeeded."""
        return cls(
            step=step,
            status="done",
            finding=decision.policy.finding,
            unix_seconds=now,
            sampled_until=decision.spell.until,
            suspended_seconds=job.suspended_seconds,
            cancel_unix_seconds=decision.cancel_unix_seconds,
            may_keep=decision.policy.allow_keep,
        )


def decide(
    policies: Sequence[Policy], job: Candidate, log: Sequence[Taken], now: float
) -> Decision | None:
    """The one step to take, or why there is none. None if no policy finds the job idle for long."""
    # An owner who has done what a warning said has heard of no cancel by a stricter policy.
    log = [one for one in log if not (one.may_keep and job.asks_to_be_kept)]
    applying: dict[LiveFinding, Decision] = {}
    exempting = []
    for policy in policies:
        if policy.finding in applying or not (decision := _measure(policy, job)):
            continue
        if why := _exemption(policy, job):
            exempting.append(decision._replace(why_not=why))
        else:
            applying[policy.finding] = _next_step(decision, job, log, now)
    decisions = list(applying.values())
    due = [one for one in decisions if one.step and not _is_told_already(one, decisions, log)]
    if due:
        return min(due, key=lambda one: (one.step != "cancel", one.cancel_unix_seconds or math.inf))
    waiting = [one for one in decisions if not one.step and one.why_not]
    waiting += [one for one in exempting if one.policy.finding not in applying]
    return next((one for one in waiting if one.idle_seconds >= _first_step_seconds(one)), None)


def evidence(decision: Decision, job: Candidate) -> str:
    """The sentence on what the samples show."""
    gpus = sum(node["gpus"] for node in job.nodes or ())
    length = units.duration(round(decision.idle_seconds))
    its_gpus = "Its GPU has" if gpus == 1 else f"Its {gpus} GPUs have"
    if decision.spell.is_spin:
        return f"{its_gpus} only spun for {length}: busy, at low power, and moving no data."
    if not gpus:
        return f"It has used no CPU and moved no data for {length}."
    if decision.policy.finding == "hang":
        return f"It has used no CPU or GPU, and moved no data, for {length}."
    return f"{its_gpus} done no work for {length}."


def _first_step_seconds(decision: Decision) -> float:
    return 60 * decision.policy.warn_after_minutes


def _measure(policy: Policy, job: Candidate) -> Decision | None:
    if not job.nodes or (policy.partitions and job.partition not in policy.partitions):
        return None
    if sum(node["gpus"] for node in job.nodes) < job.gpus:
        return None  # It holds GPUs that its nodes know nothing of, and they may be at work.
    if not (spell := spell_of(policy.finding, job.nodes)):
        return None
    # Slurm does not say when the job was suspended, so all of that may lie within the spell.
    return Decision(policy, spell, max(0.0, spell.seconds - job.suspended_seconds), None)


def _exemption(policy: Policy, job: Candidate) -> str | None:
    reasons = {
        "it is suspended": not job.is_running,
        "it is part of a heterogeneous job": job.is_heterogeneous,
        "its user is exempt": job.user in policy.exempt_users,
        "its account is exempt": job.account in policy.exempt_accounts,
        "its partition is exempt": job.partition in policy.exempt_partitions,
        "its QOS is exempt": job.qos in policy.exempt_qos,
        "its reservation is exempt": job.reservation in policy.exempt_reservations,
        "its owner keeps it": policy.allow_keep and job.asks_to_be_kept,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _warnings(decision: Decision, log: Sequence[Taken]) -> list[Taken]:
    """The policy's warnings that may have been delivered, and since which there was no work."""
    return [
        one
        for one in log
        if one.step != "cancel"
        and one.finding == decision.policy.finding
        and one.sampled_until >= decision.spell.since
        and one.status != "failed"
    ]


def _next_step(decision: Decision, job: Candidate, log: Sequence[Taken], now: float) -> Decision:
    policy = decision.policy
    is_interactive = not job.is_batch or job.name.startswith(policy.interactive_names)
    minutes = decision.idle_seconds / 60 - (policy.interactive_minutes if is_interactive else 0)
    if minutes < policy.warn_after_minutes:
        return decision._replace(why_not="it is within the allowance for interactive jobs")
    warnings = _warnings(decision, log)
    if policy.cancel_after_minutes:  # A warning from before the site began to cancel is no notice.
        warnings = [one for one in warnings if one.cancel_unix_seconds]
    if not warnings:
        return _warning(decision, "warn", policy.warn_after_minutes, warnings, now)
    again = policy.warn_again_after_minutes
    if again and not any(one.step == "warn-again" for one in warnings):
        pause_seconds = 60 * (again - policy.warn_after_minutes)
        if minutes >= again and now >= warnings[0].unix_seconds + pause_seconds:
            return _warning(decision, "warn-again", again, warnings, now)
        return decision._replace(why_not="it was warned, and the second warning is not due yet")
    if not policy.cancel_after_minutes:
        return decision._replace(why_not="it was warned, and this policy never cancels")
    if why := _why_no_cancel(decision, job, warnings, log, now):
        return decision._replace(why_not=why)
    if minutes < policy.cancel_after_minutes:
        return decision._replace(why_not="it was warned, and has not been idle for long enough")
    return decision._replace(step="cancel")


def _warning(
    decision: Decision, step: Step, step_minutes: float, earlier: Sequence[Taken], now: float
) -> Decision:
    """A warning. However late it comes, its owner gets the whole time from it to the cancel."""
    if not (cancel_minutes := decision.policy.cancel_after_minutes):
        return decision._replace(step=step)
    announced = (one.cancel_unix_seconds or 0 for one in earlier)
    cancel_unix_seconds = max([now + 60 * (cancel_minutes - step_minutes), *announced])
    return decision._replace(step=step, cancel_unix_seconds=cancel_unix_seconds)


def _why_no_cancel(
    decision: Decision, job: Candidate, warnings: Sequence[Taken], log: Sequence[Taken], now: float
) -> str | None:
    if not any(one.status == "done" for one in warnings):
        return "its warning may not have been delivered"
    deadline = max(
        (one.cancel_unix_seconds or 0) + max(0.0, job.suspended_seconds - one.suspended_seconds)
        for one in warnings
    )
    # The samples must reach the deadline too, or work that began just before it would be missed.
    if min(now, decision.spell.until) < deadline:
        return f"it was warned, and has until {units.moment(deadline)}"
    last = log[-1]
    is_recent = now - last.unix_seconds < _CANCEL_IN_FLIGHT_SECONDS
    if last.step == "cancel" and last.status != "failed" and is_recent:
        return "another pass is cancelling it"
    return None


def _is_told_already(
    decision: Decision, decisions: Sequence[Decision], log: Sequence[Taken]
) -> bool:
    """True if another policy's warning stands, and this one's would add nothing, or belie it."""
    others = [
        cancel
        for other in decisions
        if other.policy.finding != decision.policy.finding
        for cancel in _announced_cancels(other, log)
    ]
    if not others or decision.step == "cancel":
        return False
    if decision.step == "warn":
        return min(others) <= (decision.cancel_unix_seconds or math.inf)
    return min(others) < min(_announced_cancels(decision, log))


def _announced_cancels(decision: Decision, log: Sequence[Taken]) -> list[float]:
    """When each of the policy's standing warnings said that the job would end."""
    return [one.cancel_unix_seconds or math.inf for one in _warnings(decision, log)]
