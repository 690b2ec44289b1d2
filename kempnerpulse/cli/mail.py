"""`kpulse mail`: Slurm's MailProg, which adds the job's report to the notice of its end."""

from __future__ import annotations

import os

import click

from kempnerpulse.admin.mail.notices import keep, notice_of, start_worker
from kempnerpulse.core.config import Settings, find_file
from kempnerpulse.core.errors import KpulseError

from .options import chosen, current_settings, site_options


class _MailProg(click.Command):
    """A command for which all that follows `-s SUBJECT` is a recipient, and never an option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "-s" in args:
            after = args.index("-s") + 2
            args = [*args[:after], "--", *args[after:]] if after < len(args) else args
        return super().parse_args(ctx, args)


@click.command("mail", cls=_MailProg)
@click.option("-s", "subject", metavar="SUBJECT", required=True, help="Other options go before it.")
@click.argument("recipients", nargs=-1, required=True)
@site_options
def command(subject: str, recipients: tuple[str, ...]) -> None:
    """Send Slurm's mail, with the report of a job that has ended.

    The controller calls it as its MailProg. It returns at once, and the mail follows.
    """
    notice = notice_of(subject, recipients, os.environ)
    settings = Settings()
    try:
        settings = current_settings()
        settings.require("mail")
    except KpulseError as error:
        raise KpulseError(f"{error} The notice waits in {keep(notice, settings)}.") from None
    start_worker(keep(notice, settings), find_file(chosen("config")), settings)
