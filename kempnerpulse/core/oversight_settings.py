"""The settings of policies and of mail."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NamedTuple, get_args

from .setting_kinds import AbsolutePath, Amount, AtLeastOne, Flag, Names, Positive, Text

# The findings that can be judged from a running job's latest samples.
LiveFinding = Literal["idle-gpu", "idle-start", "idle-tail", "hang"]
LIVE_FINDINGS: tuple[LiveFinding, ...] = get_args(LiveFinding)

# A local user or user@host. Sendmail would take other texts as an option, a file or a program.
_ADDRESS = r"[A-Za-z0-9_][A-Za-z0-9_.+'=-]{0,63}(@[A-Za-z0-9]+([.-]+[A-Za-z0-9]+)*)?"


def is_address(text: object) -> bool:
    """True if this is a plain mail address, or the name of a local user."""
    return isinstance(text, str) and len(text) < 255 and bool(re.fullmatch(_ADDRESS, text))


def _live_finding(value: object) -> object:
    if value not in LIVE_FINDINGS:
        raise ValueError(f"one of {', '.join(LIVE_FINDINGS)}")
    return value


def _address(value: object) -> object:
    if not is_address(value):
        raise ValueError("a plain address such as hpc@example.org")
    return value


def _addresses(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(map(is_address, value)):
        raise ValueError('a list of plain addresses, such as ["hpc@example.org"]')
    return tuple(value)


def _addresses_by_user(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not all(map(is_address, value.values())):
        raise ValueError('a plain address for each user, such as { guest = "guest@example.org" }')
    return tuple(value.items())


def _domain(value: object) -> object:
    if not isinstance(value, str) or not is_address(f"user@{value}"):
        raise ValueError("a domain such as example.org")
    return value


def _port(value: object) -> object:
    if type(value) is not int or not 0 < value < 65536:
        raise ValueError("a port from 1 to 65535")
    return value


class Policy(NamedTuple):
    """`[[policy]]`: when to warn the owner of a job that does no work, and when to cancel it."""

    finding: Annotated[LiveFinding, _live_finding]
    warn_after_minutes: Positive
    warn_again_after_minutes: Positive | None = None
    cancel_after_minutes: Positive | None = None
    partitions: Names = ()
    exempt_users: Names = ()
    exempt_accounts: Names = ()
    exempt_partitions: Names = ()
    exempt_qos: Names = ()
    exempt_reservations: Names = ()
    interactive_minutes: Amount = 0.0
    interactive_names: Names = ()
    allow_keep: Flag = False

    def check(self) -> None:
        """Raise ValueError unless its steps come in their order."""
        steps = self.warn_after_minutes, self.warn_again_after_minutes, self.cancel_after_minutes
        minutes = [step for step in steps if step is not None]
        if minutes != sorted(set(minutes)):
            raise ValueError(
                "warn_after_minutes, warn_again_after_minutes and cancel_after_minutes must each "
                "be later than the one before"
            )

    def behind(self, wrong: Sequence[Mapping[str, object]]) -> "Policy":
        """The policy as it holds when these earlier ones are left out for their mistakes.

        It now gets their jobs too, which they may have given more time, so it only warns.
        """
        if any(table.get("finding") == self.finding for table in wrong):
            return self._replace(cancel_after_minutes=None)
        return self


class PolicyLimits(NamedTuple):
    """`[policies]`: what holds for all policies together."""

    most_cancels_per_pass: Amount = 10.0


class MailSettings(NamedTuple):
    """`[mail]`: how mail is sent, to whom, and what is worth a digest."""

    sender: Annotated[str, _address] | None = None
    domain: Annotated[str, _domain] | None = None
    addresses: Annotated[tuple[tuple[str, str], ...], _addresses_by_user] = ()
    admins: Annotated[tuple[str, ...], _addresses] = ()
    sendmail: AbsolutePath = "/usr/sbin/sendmail"
    smtp_host: Text | None = None
    smtp_port: Annotated[int, _port] = 25
    smtp_starttls: Flag = False
    smtp_user: Text | None = None
    smtp_password_file: AbsolutePath | None = None
    timeout_seconds: AtLeastOne = 30.0
    templates: AbsolutePath | None = None
    report_wait_seconds: Amount = 90.0
    digest_gpu_hours: Amount = 24.0
    digest_core_hours: Amount = 1000.0

    def check(self) -> None:
        """Raise ValueError if a login lacks a part, or would cross the network unencrypted."""
        if bool(self.smtp_user) != bool(self.smtp_password_file):
            raise ValueError("mail.smtp_user and mail.smtp_password_file go together")
        if self.smtp_user and not (self.smtp_host and self.smtp_starttls):
            raise ValueError("mail.smtp_user needs mail.smtp_host and mail.smtp_starttls = true")

    def address_of(self, user: str) -> str:
        """Where a user's warnings and digests go."""
        return dict(self.addresses).get(user) or self.completed(user)

    def completed(self, address: str) -> str:
        """An address with the site's domain, if it has none of its own."""
        return f"{address}@{self.domain}" if self.domain and "@" not in address else address
