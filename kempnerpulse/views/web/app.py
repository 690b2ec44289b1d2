"""The WSGI application. It only reads, and as its own user, so the store's permissions hold."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

import flask
from werkzeug.exceptions import HTTPException

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.pricing.zone import enter_site_zone
from kempnerpulse.views.html.page import HOST, asset

from . import cluster_pages, job_pages
from .visit import Visit, page

_HEADERS = {
    # Open OnDemand's applications share one origin, so a page may run only its own scripts.
    "Content-Security-Policy": "default-src 'none'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'self'; img-src data: blob:; style-src 'unsafe-inline'; script-src 'self'",
    "Referrer-Policy": "no-referrer",  # An address may hold the token.
    "X-Content-Type-Options": "nosniff",
}
_PAGES: dict[str, Callable[..., str]] = {
    "/": job_pages.jobs,
    "/job/<job>": job_pages.job,
    "/workflow": job_pages.workflow,
    "/now": cluster_pages.now,
    "/account/<path:account>": cluster_pages.account,
    "/dashboard": cluster_pages.dashboard,
}
_SCRIPT_SECONDS = 7 * 86400


def create_app(config: str | None = None, store: str | None = None) -> flask.Flask:
    """The application of a configuration and a store, each by default as the commands find it."""
    app = flask.Flask(__name__, static_folder=None)
    # A page may take half a gigabyte and four cores, and login nodes are shared.
    one_at_a_time = threading.Lock()

    def serve(**arguments: str) -> flask.Response:
        make = _PAGES[str(flask.request.url_rule)]
        with one_at_a_time:
            visit = Visit(config, store)
            with suppress(KpulseError):  # Whatever depends on the zone names its mistake.
                enter_site_zone(visit.settings)
            before = HOST.set(visit)
            try:
                return flask.make_response(make(visit, **arguments))
            except KpulseError as error:
                return _refusal(str(error), 404)
            except HTTPException as error:
                return _refusal(str(error.description), error.code or 400)
            finally:
                HOST.reset(before)

    for rule, make in _PAGES.items():
        app.add_url_rule(rule, make.__name__, serve)
    app.add_url_rule('/script/<any("page.js", "plotly.min.js"):name>', "script", _script)
    app.register_error_handler(KpulseError, lambda error: _refusal(str(error), 500))
    app.register_error_handler(OSError, lambda error: _refusal(str(error), 500))
    app.after_request(_with_headers)
    return app


def _refusal(reason: str, status: int) -> flask.Response:
    return flask.make_response(page("refusal.html", reason=reason), status)


def _script(name: str) -> flask.Response:
    response = flask.Response(str(asset(name)), mimetype="text/javascript")
    response.headers["Cache-Control"] = f"private, max-age={_SCRIPT_SECONDS}"
    return response


def _with_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
