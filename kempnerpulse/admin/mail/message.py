"""Making a letter into a mail, in which no user's text can become a header or a recipient."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid

from kempnerpulse.core.oversight_settings import MailSettings
from kempnerpulse.views.escaping import printable
from kempnerpulse.views.mail.letter import Letter

_LONGEST_SUBJECT = 400


def sender_of(mail: MailSettings) -> str:
    """The address that mail comes from."""
    return mail.completed(mail.sender or "kpulse")


def compose(letter: Letter, recipients: Sequence[str], mail: MailSettings) -> EmailMessage:
    """The mail, with its text and, if the letter has that, its HTML."""
    message = EmailMessage(SMTP.clone(cte_type="7bit", refold_source="none"))
    message["From"] = sender_of(mail)
    message["To"] = ", ".join(recipients)
    message.set_raw("Subject", _subject(letter.subject))
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=mail.domain or socket.gethostname())
    message["Auto-Submitted"] = "auto-generated"  # So that no absence notice answers it.
    message.set_content(letter.text)
    if letter.html:
        message.add_alternative(letter.html, subtype="html")
    return message


def _subject(text: str) -> str:
    """The header's value. Text that looks encoded is encoded, or a client would decode it."""
    text = printable(text)[:_LONGEST_SUBJECT]
    is_plain = text.isascii() and "=?" not in text
    return text if is_plain else Header(text, "utf-8", header_name="Subject").encode()
