"""Filling a template to make one HTML file that works offline.

A template extends `base.html` and builds its blocks from `macros.html`; both describe themselves.
In a template, `units` is `kempnerpulse.core.units`, None prints as a dash, and all text is escaped.

A figure is a plain dict, {"data": [...], "layout": {...}}, as plotly.js takes it. The page gives
it fonts, margins, grid and series colours. A colour may be a variable of `page.css`, such as
"var(--series-1)", and then follows light, dark and print. Arrays may be numpy's; NaN is a gap.
Plotly obeys tags in labels, so a figure's strings are escaped too, unless they are `Markup`. The
exception is `hovertemplate` and `texttemplate`: give those users' text through `%{text}` alone.
"""

from __future__ import annotations

import base64
import hashlib
import html
import json
import math
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from typing import Any, Protocol

import jinja2
import numpy as np
from markupsafe import Markup

from kempnerpulse.core import units
from kempnerpulse.core.version import __version__
from kempnerpulse.reports.footprint import energy_total
from kempnerpulse.reports.model import Report
from kempnerpulse.views import energy_marks
from kempnerpulse.views.escaping import printable
from kempnerpulse.views.sections.model import Link

Figure = dict[str, Any]  # Plotly's JSON for a figure, or for a part of one.

SERIES_COLOURS = tuple(f"var(--series-{number})" for number in range(1, 9))
OTHERS_COLOUR = "var(--others)"

_PACKAGE = "kempnerpulse.views.html"
_PLOTLY_TEMPLATES = ("hovertemplate", "texttemplate")


class Host(Protocol):
    """The web application, as a page that it serves sees it. A template gets it from `host()`."""

    menu: list[tuple[str, Link]]
    warnings: list[str]  # What a command would have said on standard error.

    def url(self, link: Link) -> str:
        """The address that a link leads to."""

    def script_url(self, name: str) -> str:
        """The address of one of the scripts that `asset` gives."""

    def beside(self, report: Report) -> list[tuple[str, Link]]:
        """The links under a job's heading."""


HOST: ContextVar[Host | None] = ContextVar("host", default=None)  # None: the page is a file.


def render(template: str, *, package: str = _PACKAGE, **context: object) -> str:
    """Fill `template`, from the `templates` directory of `package`. Save the result as UTF-8."""
    return _environment(package).get_template(template).render(context)


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, _PACKAGE)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"units": units, "version": __version__, "asset": asset}
    environment.globals["host"] = HOST.get
    environment.globals |= {"energy_marks": energy_marks, "energy_total": energy_total}
    environment.filters |= {"figure_json": _figure_json, "digest": _digest}
    return environment


def _shown(value: object) -> object:
    """What a template prints for a value. Markup, which is a kind of str, stays as it is."""
    if value is None:
        return units.UNKNOWN
    return printable(value) if type(value) is str else value


@cache
def asset(name: str) -> Markup:
    """The text of a style sheet or a script."""
    plotly = name == "plotly.min.js"
    folder = files("plotly") / "package_data" if plotly else files(_PACKAGE) / "assets"
    return Markup((folder / name).read_text(encoding="utf-8"))


def _digest(script: str) -> Markup:
    """The hash by which the page's security policy lets a script run."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return Markup(f"'sha256-{digest}'")


def _figure_json(figure: Figure) -> Markup:
    text = json.dumps(_plain(figure), separators=(",", ":"), allow_nan=False)
    return Markup(text.replace("<", "\\u003c"))  # Nothing can then end the script element.


def _plain(value: object) -> object:
    """A part of a figure as plain JSON values, with its text escaped."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return int(value) if value.is_integer() else value
    if isinstance(value, Mapping):
        return {k: v if k in _PLOTLY_TEMPLATES else _plain(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str) and not isinstance(value, Markup):
        return html.escape(printable(value), quote=False)
    return value
