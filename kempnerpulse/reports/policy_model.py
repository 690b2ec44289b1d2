"""The rows of `kpulse policy`. Their keys and their order are public."""

from typing import Literal, NamedTuple, TypedDict

from kempnerpulse.archive.store.policy_log import Action, Status, Step


class ActionRow(TypedDict):
    """One action of a policy: in the log, in a pass, or in a dry run."""

    unix_seconds: float
    id: str
    user: str
    account: str | None
    cluster: str
    finding: str
    action: Step | Literal["none"]  # A dry run also lists the idle jobs that it leaves alone.
    outcome: Status | Literal["dry-run"]
    idle_seconds: float
    gpus: int
    evidence: str
    recipient: str | None
    cancel_unix_seconds: float | None
    reason: str | None  # Why it failed, or why there is no action.
    simulated: bool


def action_row(action: Action, outcome: Status | Literal["dry-run"], why: str | None) -> ActionRow:
    """The row of an action."""
    return ActionRow(
        unix_seconds=action["unix_seconds"],
        id=action["id"],
        user=action["user"],
        account=action["account"],
        cluster=action["cluster"],
        finding=action["finding"],
        action=action["step"],
        outcome=outcome,
        idle_seconds=action["idle_seconds"],
        gpus=action["gpus"],
        evidence=action["evidence"],
        recipient=action["recipient"],
        cancel_unix_seconds=action["cancel_unix_seconds"],
        reason=why,
        simulated=action["simulated"],
    )


class ReplayRow(TypedDict):
    """What policies would have done to one past run."""

    id: str
    user: str | None
    account: str | None
    cluster: str
    name: str | None
    state: str | None  # How it really ended.
    finding: str
    warnings: int
    warned_unix_seconds: float
    cancelled_unix_seconds: float | None
    freed_gpu_hours: float
    freed_core_hours: float | None
    worked_later: bool | None  # After the cancel, or else the last warning. A gap counts as work.
    simulated: bool


class Replay(NamedTuple):
    """The result of a replay."""

    rows: list[ReplayRow]  # The most GPU-hours freed first.
    judged_runs: int
    unjudged_runs: int  # Long enough for a policy, but without the samples of all their nodes.
