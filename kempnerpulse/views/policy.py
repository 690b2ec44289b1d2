"""The output of `kpulse policy`, in any of the formats for tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TextIO

from kempnerpulse.core import units
from kempnerpulse.core.maths import total
from kempnerpulse.reports.policy_model import ActionRow, Replay, ReplayRow

from .formats import Listing
from .phrases import SIMULATED
from .sections.model import Column, section_of
from .terminal.screen import Screen
from .terminal.tables import show_section

_MOST_REPLAYED_IN_TEXT = 20
_DONE = {"warn": "Warned", "warn-again": "Warned again", "cancel": "Cancelled"}
_TO_DO = {"warn": "warn", "warn-again": "warn again", "cancel": "cancel", "none": "leave"}
_STYLES = {"done": "bold", "dry-run": "bold", "failed": "bold red", "unknown": "bold yellow"}


def actions_listing(rows: Sequence[ActionRow], if_none: str) -> Listing:
    """Actions, with their evidence. Text has the sentence `if_none` in place of an empty list."""

    def show(out: TextIO) -> None:
        screen = Screen(out)
        if any(row["simulated"] for row in rows):
            screen.line(SIMULATED, "bold magenta")
        for row in rows:
            when = "" if row["outcome"] == "dry-run" else f"{units.moment(row['unix_seconds'])}  "
            what = f"{_verb(row)} job {row['id']} of {row['user']}"
            head = screen.text(when) + screen.text(what, _STYLES[row["outcome"]])
            screen.show(head + screen.text(f"  [{row['finding']}]", "dim"))
            for detail in _details(row):
                screen.line(f"  {detail}")
        if not rows:
            screen.line(if_none)

    return Listing(rows, show, list(ActionRow.__annotations__))


def _verb(row: ActionRow) -> str:
    to_do = _TO_DO[row["action"]]
    verbs = {
        "dry-run": f"Would {to_do}",
        "failed": f"Failed to {to_do}",
        "unknown": f"Tried to {to_do}",
    }
    return verbs.get(row["outcome"]) or _DONE[row["action"]]


def _details(row: ActionRow) -> list[str]:
    details = [row["evidence"]]
    if row["action"] == "none":
        return [*details, f"No action, since {row['reason']}."]
    if row["reason"]:
        return [*details, row["reason"]]
    if row["outcome"] == "unknown":
        details.append("Whether that succeeded is unknown, so it counts as no warning.")
        return details if row["action"] != "cancel" else details[:1]
    if row["action"] != "cancel":
        cancel = row["cancel_unix_seconds"]
        announced = f", announcing a cancel from {units.moment(cancel)}" if cancel else ""
        details.append(f"Mail to {row['recipient']}{announced}.")
    return details


def replay_listing(replay: Replay) -> Listing:
    """The runs that a replay would have acted on. Text also has `replay_summary`."""

    def show(out: TextIO) -> None:
        screen = Screen(out)
        if any(row["simulated"] for row in replay.rows):
            screen.line(SIMULATED, "bold magenta")
        if replay.rows:
            more = len(replay.rows) - _MOST_REPLAYED_IN_TEXT
            notes = [f"And {more:,} more: see --format csv."] if more > 0 else []
            shown = replay.rows[:_MOST_REPLAYED_IN_TEXT]
            show_section(section_of("Replay", _REPLAY_COLUMNS, shown, notes), screen)
            screen.line()
        for sentence in replay_summary(replay):
            screen.line(sentence)

    return Listing(replay.rows, show, list(ReplayRow.__annotations__))


def _worked_later(row: ReplayRow) -> str | None:
    return None if row["worked_later"] is None else "yes" if row["worked_later"] else "no"


_REPLAY_COLUMNS: list[Column[ReplayRow]] = [
    Column("Job", lambda row: row["id"], left=True),
    Column("User", lambda row: row["user"], left=True),
    Column("Ended", lambda row: row["state"], left=True),
    Column("Policy", lambda row: row["finding"], left=True),
    Column("Action", lambda row: "cancel" if row["cancelled_unix_seconds"] else "warn", left=True),
    Column("Worked later", _worked_later, left=True),
    Column("GPU-h freed", lambda row: row["freed_gpu_hours"]),
]


def replay_summary(replay: Replay) -> list[str]:
    """The totals of a replay, in sentences."""
    rows = replay.rows
    cancelled = [row for row in rows if row["cancelled_unix_seconds"]]
    mails = units.count(sum(row["warnings"] for row in rows), "mail")
    sentences = [
        f"Of {units.count(replay.judged_runs, 'run')} long enough to judge, the policies would "
        f"have warned {len(rows):,}, in {mails}, and cancelled {len(cancelled):,}."
    ]
    if cancelled:
        gpu_hours = units.figure(sum(row["freed_gpu_hours"] for row in cancelled))
        core_hours = units.figure(total(row["freed_core_hours"] for row in cancelled))
        sentences.append(
            f"That would have freed {gpu_hours} GPU-hours and {core_hours} core-hours."
        )
        if woken := [row for row in cancelled if row["worked_later"] is not False]:
            hours = units.figure(sum(row["freed_gpu_hours"] for row in woken))
            sentences.append(
                f"{len(woken):,} of the cancelled went back to work later, or may have. That work "
                f"would have been lost, and they hold {hours} of the freed GPU-hours."
            )
        else:
            sentences.append("None of the cancelled went back to work later.")
        ends = [row["state"] for row in cancelled if row["worked_later"] is False]
        if completed := ends.count("COMPLETED"):
            sentences.append(
                f"{completed:,} of the cancelled stayed idle and yet ended as COMPLETED. Their "
                "results would have been lost: a job with idle GPUs may be at work on its CPUs."
            )
    if replay.unjudged_runs:
        sentences.append(f"Left out: {units.count(replay.unjudged_runs, 'run')} without samples.")
    return sentences
