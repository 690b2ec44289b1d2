"""Checks of the policies and of mail."""

from __future__ import annotations

import os
import pwd
from contextlib import suppress
from pathlib import Path

from kempnerpulse.admin.install import mail_program, systemd
from kempnerpulse.admin.install.changes import is_ours
from kempnerpulse.admin.install.site import succeeds_as
from kempnerpulse.admin.mail.notices import mail_spool
from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import PRICE_SECTIONS, Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.oversight_settings import MailSettings
from kempnerpulse.core.units import count

from .check import Checks, Site, failed, ok, warning

_STOPPED = {
    "mail": "No mail is sent, and so no job is warned or cancelled.",
    "policy": "That policy is not in force, and later ones for its finding only warn.",
    "policies": "No policy is in force.",
    "bill": "No bill is shown or closed.",
    "budget": "That budget is not shown.",
    **dict.fromkeys(PRICE_SECTIONS, "Reports have no cost, and there are no statements or bills."),
}


def mistakes(site: Site, settings: Settings) -> Checks:
    """A failed check for each mistake that stops only its own section."""
    for section, message in settings.mistakes:
        yield failed(f"configuration.{section}", message, f"{_STOPPED[section]} All else works.")


def policies(site: Site, settings: Settings) -> Checks:
    """Check that the configured policies can act."""
    if not settings.policy:
        return
    if not settings.sampler.live_interval_seconds:
        message = "Policies never act, since nodes send no live data."
        yield failed("policy", message, "Set sampler.live_interval_seconds above 0.")
        return
    cancelling = sum(bool(policy.cancel_after_minutes) for policy in settings.policy)
    timer = "has" if systemd.is_enabled("kpulse-policy.timer") else "lacks"
    yield ok(
        "policy",
        f"Policies in force: {len(settings.policy)}, of which {cancelling} may cancel. "
        f"This machine {timer} their timer, which one machine needs.",
    )


def mail(site: Site, settings: Settings) -> Checks:
    """Check the way that mail goes, if the site uses mail. Nothing is sent."""
    is_mail_prog = bool(site.slurm) and is_ours(
        Path(_slurm_value(site, "MailProg")), mail_program.MARK
    )
    is_used = settings.policy or is_mail_prog or settings.mail != MailSettings()
    if not is_used or any(one.section == "mail" for one in settings.mistakes):
        return
    yield from _transport(settings)
    yield from _templates(settings.mail)
    yield from _waiting(settings)
    if (
        is_mail_prog
        and os.geteuid() == 0
        and os.path.isdir(_slurm_value(site, "StateSaveLocation"))
    ):
        yield from _controller(site, settings)


def _slurm_value(site: Site, key: str) -> str:
    return site.slurm.value(key) if site.slurm else ""


def _transport(settings: Settings) -> Checks:
    from kempnerpulse.admin.mail.transport import Transport

    mail = settings.mail
    where = "This matters on the machines that run policies, digests or the controller."
    if not mail.smtp_host:
        if os.access(mail.sendmail, os.X_OK):
            yield ok("mail", f"Mail goes through {mail.sendmail}.")
        else:
            remedy = f"Install a mail program, or set mail.smtp_host. {where}"
            yield warning("mail", f"There is no {mail.sendmail} here.", remedy)
        return
    try:
        Transport(settings).check()
        yield ok("mail", f"The SMTP host {mail.smtp_host}:{mail.smtp_port} answers.")
    except KpulseError as error:
        yield warning("mail", str(error), f"Check [mail]. {where}")


def _templates(mail: MailSettings) -> Checks:
    from kempnerpulse.views.mail.letter import check_templates

    if not mail.templates:
        return
    try:
        replaced = check_templates(mail)
    except (KpulseError, OSError) as error:
        yield failed("mail.templates", str(error), "Until then, that mail is not sent in full.")
        return
    yield ok("mail.templates", f"{mail.templates} replaces {count(replaced, 'template')}.")


def _waiting(settings: Settings) -> Checks:
    from kempnerpulse.admin.mail.outbox import Outbox

    with suppress(OSError, KpulseError):
        with as_service_account(settings):
            waiting = Outbox(Store(settings.store_path).mail).waiting()
        if waiting := waiting + Outbox(mail_spool(settings)).waiting():
            message = f"{count(len(waiting), 'mail')} could not be sent yet, such as {waiting[0]}."
            yield warning(
                "mail.waiting", message, "The system log has the cause. They are retried."
            )


def _controller(site: Site, settings: Settings) -> Checks:
    """Check that Slurm's account, which runs MailProg, has its spool and can read reports."""
    account = pwd.getpwnam(_slurm_value(site, "SlurmUser").partition("(")[0] or "root")
    spool = mail_spool(settings)
    if account.pw_uid and not (spool.is_dir() and spool.stat().st_uid == account.pw_uid):
        message = f"{account.pw_name} does not own {spool}, so each mail has a process of its own."
        yield warning("mail.spool", message, "Run `kpulse setup --mail` here.")
    if not succeeds_as(account, "test", "-r", settings.store_path) or (
        settings.private and not succeeds_as(account, "test", "-r", f"{settings.store_path}/jobs")
    ):
        message = f"{account.pw_name} cannot read the store here, so mails carry no report."
        remedy = f"Mount it and, on a private site, add {account.pw_name} to the store's group."
        yield warning("mail.reports", message, remedy)
