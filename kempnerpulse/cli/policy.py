"""`kpulse policy`: warning the owners of idle jobs, cancelling them, and trying that out."""

from __future__ import annotations

import math
import sys

import click

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.policy_log import all_actions
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import whole_id
from kempnerpulse.core.oversight_settings import LIVE_FINDINGS, LiveFinding, Policy
from kempnerpulse.reports.policy_model import ActionRow, action_row
from kempnerpulse.views.formats import TABLE_FORMATS, write_listing
from kempnerpulse.views.policy import actions_listing, replay_listing, replay_summary

from .options import current_settings, format_option, site_options, warn
from .selection import Moment, selected, selection_options

_MINUTES = click.FloatRange(0, 1e6, min_open=True)


@click.group("policy")
@site_options
def command() -> None:
    """Warn of idle jobs, and cancel them if the site says so."""


@command.command("run")
@click.option("--dry-run", is_flag=True, help="Say what it would do now, and do nothing.")
@format_option(TABLE_FORMATS)
@site_options
def run(dry_run: bool, output_format: str) -> None:
    """Take the steps that are due. The timer runs this."""
    from kempnerpulse.admin.policy.enforce import Pass

    settings = current_settings()
    settings.require("policies", *(() if dry_run else ("mail",)))
    this_pass = Pass(settings)
    this_pass.problems += (
        one.message for one in settings.mistakes if one.section in ("policy", "mail")
    )
    rows: list[ActionRow] = []
    if_none = "No step is due."
    try:
        if not settings.policy:
            if_none = "The configuration has no policy in force."
        elif not this_pass.is_switched_on():
            if_none = "kpulse is switched off, so policies do nothing."
        elif dry_run:
            _require_sight(settings)
            rows = this_pass.dry_run()
        else:
            _require_writer(settings)
            for row in this_pass.run():
                rows.append(row)
    except KpulseError as error:  # What was done until then is still listed.
        this_pass.problems.append(str(error))
    if rows or not this_pass.problems:
        write_listing(actions_listing(rows, if_none), output_format, sys.stdout)
    for problem in this_pass.problems:
        warn(f"Error: {problem}")
    sys.exit(1 if this_pass.problems else 0)


def _require_sight(settings: Settings) -> None:
    from kempnerpulse.reports.top.look import sees_only_own_jobs

    if sees_only_own_jobs(settings):
        raise KpulseError(f"The store {settings.store_path} is private, so this is for admins.")


def _require_writer(settings: Settings) -> None:
    if not Store.writable(settings).is_configured(settings):
        raise KpulseError(
            f"Cannot write to the store {settings.store_path}, which holds the log. Run policies "
            "as root, or add --dry-run."
        )


@command.command("log")
@click.argument("job", required=False)
@click.option("--since", type=Moment(), help="2026-03, 2026-03-01 or 30d.")
@click.option("--user", multiple=True, metavar="NAME", help="Only this user's. Repeat it for more.")
@format_option(TABLE_FORMATS)
@site_options
def log(job: str | None, since: float | None, user: tuple[str, ...], output_format: str) -> None:
    """List every action with its evidence, the oldest first."""
    store = Store(current_settings().store_path)
    store.require()
    users = [name for names in user for name in names.split(",")]
    rows = [
        action_row(one.action, one.status, one.error)
        for one in all_actions(store, since or 0)
        if job in (None, one.action["id"], one.action["raw_id"], whole_id(one.action["id"]))
        and (not users or one.action["user"] in users)
    ]
    rows.sort(key=lambda row: row["unix_seconds"])
    write_listing(actions_listing(rows, "No action is logged."), output_format, sys.stdout)


@command.command("replay")
@click.option("--finding", type=click.Choice(LIVE_FINDINGS), help="Try a policy for this alone.")
@click.option("--warn-after", type=_MINUTES, metavar="MINUTES", help="Try this threshold.")
@click.option("--cancel-after", type=_MINUTES, metavar="MINUTES", help="Likewise.")
@selection_options
@format_option(TABLE_FORMATS)
@site_options
def replay(
    finding: LiveFinding | None,
    warn_after: float | None,
    cancel_after: float | None,
    output_format: str,
    since: float | None,
    until: float | None,
    **filters: tuple[str, ...],
) -> None:
    """Say what policies would have done to past jobs.

    It tries the configuration's policies, with what the options change in them.
    """
    from kempnerpulse.admin.policy import replay as replaying
    from kempnerpulse.ledger.queries import current_ledger

    settings = current_settings()
    settings.require("policy")
    policies = _policies_to_try(settings.policy, finding, warn_after, cancel_after)
    settings = settings._replace(policy=policies)
    with current_ledger(Store(settings.store_path), warn) as ledger:
        result = replaying.replay(ledger, settings, selected(since, until, filters), warn)
    write_listing(replay_listing(result), output_format, sys.stdout)
    if output_format != "text":
        for sentence in replay_summary(result):
            warn(sentence)
    if any(policy.allow_keep or policy.exempt_reservations for policy in policies):
        warn("Job files keep no reservation or comment, so no job was spared for those.")


def _policies_to_try(
    configured: tuple[Policy, ...],
    finding: LiveFinding | None,
    warn_after: float | None,
    cancel_after: float | None,
) -> tuple[Policy, ...]:
    policies = [policy for policy in configured if finding in (None, policy.finding)]
    if not policies and not warn_after:
        raise click.UsageError(
            "The configuration has no such [[policy]]. Try one, as with --warn-after 60 "
            "--cancel-after 120."
        )
    tried = []
    for policy in policies or [Policy(finding or "idle-gpu", warn_after or 0)]:
        if warn_after or cancel_after:
            policy = policy._replace(
                warn_after_minutes=warn_after or policy.warn_after_minutes,
                warn_again_after_minutes=None,
                cancel_after_minutes=cancel_after or policy.cancel_after_minutes,
            )
        if not policy.warn_after_minutes < (policy.cancel_after_minutes or math.inf):
            raise click.UsageError("--cancel-after must be later than --warn-after.")
        tried.append(policy)
    return tuple(tried)
