"""The weekly digests: one to each user who wasted much, and one to the admins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kempnerpulse.admin.doctor.fleet import fleet_checks
from kempnerpulse.analytics import totals
from kempnerpulse.analytics.workload import Workload
from kempnerpulse.archive.store.policy_log import all_actions
from kempnerpulse.ledger.rollup import Totals
from kempnerpulse.reports.digest import Week, user_weeks
from kempnerpulse.views.mail.digests import SiteWeek, admin_digest_letter, digest_letter
from kempnerpulse.views.mail.letter import Letter


class Digest(NamedTuple):
    """A letter, with the key that keeps it from being sent twice."""

    key: str
    recipients: list[str]
    letter: Letter


def digests(workload: Workload, week: Week, warn: Callable[[str], None]) -> Iterator[Digest]:
    """The digests of a week, which must be the workload's period."""
    settings = workload.settings
    mail = settings.mail
    users = user_weeks(workload.ledger, settings, week, warn)
    told = [one for one in users if one.passes(settings)]
    for one in told:
        key = f"digest.{week.name}.user.{one.user}"
        yield Digest(key, [mail.address_of(one.user)], digest_letter(week, one, settings))
    if not mail.admins:
        return
    actions = Counter(
        one.action["step"]
        for one in all_actions(workload.ledger.store, week.since)
        if one.status == "done" and one.action["unix_seconds"] < week.until
    )
    problems = [check for check in fleet_checks(workload) if check.status in ("warning", "failed")]
    site = SiteWeek(
        totals=totals.consumers(workload)[()] if workload.exists(workload.runs) else Totals(),
        users=users,
        told_users=len(told),
        warnings=actions["warn"] + actions["warn-again"],
        cancels=actions["cancel"],
        fleet_problems=[check.message for check in problems],
    )
    recipients = [mail.completed(admin) for admin in mail.admins]
    yield Digest(
        f"digest.{week.name}.admins", recipients, admin_digest_letter(week, site, settings)
    )
