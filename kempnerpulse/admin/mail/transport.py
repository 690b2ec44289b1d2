"""Handing mail to sendmail or to an SMTP host, at most once."""

from __future__ import annotations

import signal
import smtplib
import ssl
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from email.message import EmailMessage
from pathlib import Path

from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.oversight_settings import is_address
from kempnerpulse.views.mail.letter import Letter

from .message import compose, sender_of

# It is called at the last moment before a mail goes out, and returns False to hold it back.
Claim = Callable[[], bool]

_SEND_THE_TEXT = 354  # SMTP's answer to DATA.


class NotSent(KpulseError):
    """The mail has certainly not gone out, so it can be tried again."""


class SentInPart(NotSent):
    """The mail has gone out to some of its recipients, and can be tried again for the `refused`."""

    def __init__(self, message: str, refused: Sequence[str]) -> None:
        super().__init__(message)
        self.refused = refused


class InDoubt(KpulseError):
    """The mail may have gone out, so to try again could send it twice."""


class _Smtp(smtplib.SMTP):
    """A connection that knows whether its host has asked for a mail's text."""

    has_asked = False

    def getreply(self) -> tuple[int, bytes]:
        code, text = super().getreply()
        self.has_asked |= code == _SEND_THE_TEXT
        return code, text


@contextmanager
def undisturbed() -> Iterator[None]:
    """Put off a request to stop, so that an action and its record are not parted."""
    stops = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Transport:
    """The site's way of sending mail, for one round of mails.

    Make it before acting as the service account, which need not be able to read the password.
    """

    def __init__(self, settings: Settings) -> None:
        self._mail = settings.mail
        self._password = ""
        self._outage: str | None = None  # Once known, no further mail waits for a timeout.
        if path := self._mail.smtp_password_file:
            try:
                self._password = Path(path).read_text(encoding="utf-8-sig").strip()
            except (OSError, ValueError) as error:
                self._outage = f"Cannot read mail.smtp_password_file: {error}."

    def send(self, letter: Letter, recipients: Sequence[str], claim: Claim) -> bool:
        """Send a letter, or raise NotSent or InDoubt. False if `claim` held it back."""
        for recipient in recipients:
            if not is_address(recipient):
                raise NotSent(f"{recipient!r} is no mail address. Give one in mail.addresses.")
        if self._outage:
            raise NotSent(self._outage)
        message = compose(letter, recipients, self._mail)
        hand_over = self._by_smtp if self._mail.smtp_host else self._by_sendmail
        return hand_over(message, recipients, claim)

    def check(self) -> None:
        """Raise NotSent unless the SMTP host answers and takes the login. It sends nothing."""
        if self._outage:
            raise NotSent(self._outage)
        with closing(self._connect()) as smtp, suppress(OSError):
            smtp.quit()

    def _connect(self) -> _Smtp:
        mail = self._mail
        smtp = None
        try:
            smtp = _Smtp(mail.smtp_host or "", mail.smtp_port, timeout=mail.timeout_seconds)
            if mail.smtp_starttls:
                smtp.starttls(context=ssl.create_default_context())
            if mail.smtp_user:
                smtp.login(mail.smtp_user, self._password)
            smtp.ehlo_or_helo_if_needed()
        except (OSError, UnicodeError) as error:
            if smtp:
                smtp.close()
            self._outage = f"Cannot use the SMTP host {mail.smtp_host}:{mail.smtp_port}: {error}."
            raise NotSent(self._outage) from None
        return smtp

    def _by_smtp(self, message: EmailMessage, recipients: Sequence[str], claim: Claim) -> bool:
        with closing(self._connect()) as smtp:
            try:
                _expect_success(smtp.mail(sender_of(self._mail)), "the sender")
                replies = {recipient: smtp.rcpt(recipient) for recipient in recipients}
                _expect_success(min(replies.values()), ", ".join(recipients))
            except OSError as error:
                raise NotSent(f"The SMTP host broke off: {error}.") from None
            if not claim():
                return False
            try:
                _expect_success(smtp.data(message.as_bytes()), "the mail")
            except smtplib.SMTPDataError as error:
                raise NotSent(f"The SMTP host refused the mail: {error}.") from None
            except OSError as error:
                if not smtp.has_asked:
                    raise NotSent(f"The SMTP host broke off: {error}.") from None
                raise InDoubt(f"The SMTP host did not confirm the mail: {error}.") from None
            with suppress(OSError):
                smtp.quit()
        if refused := [one for one, (code, _) in replies.items() if code >= 300]:
            raise SentInPart(_refusal(replies[refused[0]], ", ".join(refused)), refused)
        return True

    def _by_sendmail(self, message: EmailMessage, recipients: Sequence[str], claim: Claim) -> bool:
        program = self._mail.sendmail
        command = [program, "-i", "-f", sender_of(self._mail), "--", *recipients]
        # From a file and in a session of its own, it gets the whole mail even if we are killed.
        with tempfile.TemporaryFile() as text, tempfile.TemporaryFile() as errors:
            text.write(message.as_bytes(policy=message.policy.clone(linesep="\n")))
            text.seek(0)
            if not claim():
                return False
            try:
                done = subprocess.run(
                    command,
                    stdin=text,
                    stdout=errors,
                    stderr=errors,
                    timeout=self._mail.timeout_seconds,
                    start_new_session=True,
                )
            except OSError as error:
                raise NotSent(f"Cannot run {program}: {error.strerror}.") from None
            except subprocess.TimeoutExpired:
                self._outage = f"{program} gave no answer in {self._mail.timeout_seconds:g} s."
                raise InDoubt(self._outage) from None
            if done.returncode:
                errors.seek(0)
                cause = errors.read(500).decode(errors="replace").strip()
                raise NotSent(f"{program} failed with status {done.returncode}. {cause}".strip())
        return True


def _expect_success(reply: tuple[int, bytes], what: str) -> None:
    if not 200 <= reply[0] < 300:
        raise NotSent(_refusal(reply, what))


def _refusal(reply: tuple[int, bytes], what: str) -> str:
    code, text = reply
    return f"The SMTP host refused {what}: {code} {text.decode(errors='replace')}"
