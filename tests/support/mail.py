"""A real SMTP server on loopback, and the mail that it has received."""

import email
import email.policy
import socket
from contextlib import contextmanager

from aiosmtpd.controller import Controller


def parsed(data):
    return email.message_from_bytes(data, policy=email.policy.default)


def text_of(message, kind="plain"):
    return message.get_body((kind,)).get_content().replace("\r\n", "\n")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Inbox:
    """The server's handler. Set `reply` to refuse mail, or to None to hang up after taking it."""

    def __init__(self, port):
        self.port = port
        self.mails = []
        self.envelopes = []
        self.reply = "250 OK"
        self.greylisted = set()
        self.settings = (
            f'[mail]\nsmtp_host = "127.0.0.1"\nsmtp_port = {port}\ndomain = "lab.test"\n'
        )

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.greylisted:
            return "450 Try later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.reply in ("250 OK", None):
            self.mails.append(parsed(envelope.content))
            self.envelopes.append(envelope.rcpt_tos)
        if self.reply is None:
            server.transport.abort()
        return self.reply or "421 Gone"


@contextmanager
def smtp_server(port=None, **options):
    inbox = Inbox(port or free_port())
    controller = Controller(
        inbox, "127.0.0.1", inbox.port, server_hostname="localhost", ready_timeout=60, **options
    )
    controller.start()
    try:
        yield inbox
    finally:
        controller.stop()
