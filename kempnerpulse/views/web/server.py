"""The server of `kpulse serve`. Anyone on a login node can reach its port, so it has a token."""

from __future__ import annotations

import hmac
import re
import secrets
from collections.abc import Iterable
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from kempnerpulse.core.errors import KpulseError

# Another name is a web site that has pointed itself at this machine. A tunnel may change the port.
_OWN_HOST = re.compile(r"(?i)(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?")


class BehindToken:
    """An application that answers only under a secret path, and only as localhost.

    The token is in the path since a cookie would go to every port of the machine, and so to
    other users' servers.
    """

    def __init__(self, application: WSGIApplication) -> None:
        self._application = application
        self.token = secrets.token_urlsafe(24)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        token, _, rest = environ["PATH_INFO"].removeprefix("/").partition("/")
        is_own_host = _OWN_HOST.fullmatch(environ.get("HTTP_HOST", ""))
        if not is_own_host or not hmac.compare_digest(token.encode(), self.token.encode()):
            start_response("403 Forbidden", [("Content-Type", "text/plain")])
            return [b"Open the address that `kpulse serve` printed.\n"]
        environ.update(SCRIPT_NAME=f"/{token}", PATH_INFO=f"/{rest}")
        return self._application(environ, start_response)


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def handle_error(self, request: object, client_address: object) -> None:
        """Say nothing of a browser that went away. The application logs its own errors."""


class _Handler(WSGIRequestHandler):
    timeout = 60

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since every address holds the token."""


def listen(application: WSGIApplication, port: int) -> WSGIServer:
    """A server on loopback. With port 0, it takes any that is free."""
    try:
        return make_server("127.0.0.1", port, application, _Server, _Handler)
    except OSError as error:
        raise KpulseError(f"Cannot listen on port {port}: {error.strerror}.") from None
