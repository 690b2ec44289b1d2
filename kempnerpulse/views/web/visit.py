"""One request for a page: what it asks for, and the links and warnings of its answer."""

from __future__ import annotations

import math
import zlib
from functools import cache

import flask
from markupsafe import Markup

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import whole_id
from kempnerpulse.ledger.pricing.zone import site_zone
from kempnerpulse.ledger.selection import FILTERS, Selection, parse_moment, typed_filters
from kempnerpulse.reports.model import Report
from kempnerpulse.views.html.page import asset, render
from kempnerpulse.views.sections.model import Link, account_link, job_link

TABLE_COLUMNS = 110  # A page holds about as much as a terminal of this many characters.


class Visit:
    """The `Host` of the pages that answer a request."""

    def __init__(self, config: str | None, store: str | None) -> None:
        self.config = config
        self.settings = settings = load_settings(config, store)  # Afresh, as a command would.
        self.store = Store(settings.store_path)
        self.sees_accounts = not self.store.hides_others()
        self.warnings: list[str] = []
        self.menu = [("Jobs", Link("jobs")), ("Workflow", Link("workflow")), ("Now", Link("now"))]
        if self.sees_accounts:
            self.menu.append(("Dashboard", Link("dashboard")))

    def warn(self, message: str) -> None:
        """Put a notice at the top of the page."""
        if message not in self.warnings:
            self.warnings.append(message)

    def url(self, link: Link) -> str:
        """The address that a link leads to, under whatever path the application is served."""
        addresses = flask.current_app.url_map.bind_to_environ(flask.request.environ)
        return addresses.build(link.page, {name: v for name, v in link.arguments.items() if v})

    def script_url(self, name: str) -> str:
        """A script's address, which changes with its text, so that an old copy is never used."""
        return flask.url_for("script", name=name, v=_checksum(name))

    def beside(self, report: Report) -> list[tuple[str, Link]]:
        """The links from a job to its account, its whole array, and the jobs like it."""
        job = report["job"]
        links = []
        if self.sees_accounts and (account := account_link(job["account"])):
            links.append((f"Account {job['account']}", account))
        if (whole := whole_id(job["id"])) != job["id"]:
            links.append((f"All of job {whole}", job_link(whole, job["cluster"])))
        if job["task"] and job["user"]:
            pattern = "".join(f"[{c}]" if c in "*?[" else c for c in job["task"])
            links.append(
                ("Jobs like it", Link("workflow", {"match": pattern, "user": job["user"]}))
            )
        return links

    def text(self, name: str, default: str = "") -> str:
        """What was typed in a field. The default is for an address without that field."""
        return flask.request.args.get(name, default).strip()

    def selection(self, default_since: str = "") -> Selection:
        """The runs that the address chooses, by the names of the commands' options."""
        since = self._moment(self.text("since", default_since), -math.inf)
        until = self._moment(self.text("until"), math.inf)
        if since >= until:
            flask.abort(400, "The period must begin before it ends.")
        typed = {name: list(filter(None, flask.request.args.getlist(name))) for name in FILTERS}
        return Selection(since, until, typed_filters(typed))

    def form(self, *fields: str, main: str | None = None, **defaults: str) -> Markup:
        """The page's form, with these fields and any other filter that is in force."""
        arguments = flask.request.args
        in_force = [name for name in (*FILTERS, "since", "until") if arguments.get(name)]
        values = [
            (name, value)
            for name in dict.fromkeys([*fields, *in_force])
            for value in arguments.getlist(name) or [defaults.get(name, "")]
        ]
        return Markup(page("form.html", fields=values, main=main))

    def _moment(self, text: str, default: float) -> float:
        try:
            return parse_moment(text, site_zone(self.settings)) if text else default
        except KpulseError as error:
            flask.abort(400, str(error))


def page(template: str, **context: object) -> str:
    """Fill one of the application's own templates."""
    return render(template, package=str(__package__), **context)


@cache
def _checksum(script: str) -> str:
    return f"{zlib.crc32(asset(script).encode()):08x}"
