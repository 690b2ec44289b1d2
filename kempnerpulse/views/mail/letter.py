"""A mail's words, and the filling of the two templates that give them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

import jinja2

from kempnerpulse.core import units
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.oversight_settings import MailSettings
from kempnerpulse.core.trust import changeable_by_users
from kempnerpulse.views import phrases, sbatch_block
from kempnerpulse.views.escaping import printable


class Letter(NamedTuple):
    """A mail without its envelope."""

    subject: str
    text: str
    html: str | None


class Verbatim(str):
    """Several lines that are safe to print already, so a template keeps their line breaks."""


class _SiteLoader(jinja2.FileSystemLoader):
    """The site's templates. They can run code, so root uses only those that are safe from users."""

    def get_source(
        self, environment: jinja2.Environment, template: str
    ) -> tuple[str, str, Callable[[], bool]]:
        source, path, is_current = super().get_source(environment, template)
        if os.getuid() == 0 and (changeable := changeable_by_users(path)):
            raise jinja2.TemplateError(f"root refuses {path}, since users can change {changeable}")
        return source, path, is_current


def fill(name: str, subject: str, mail: MailSettings, **context: object) -> Letter:
    """The letter from NAME.txt and NAME.html. The first may set another `subject`."""
    environment = _environment(mail)
    context["subject"] = subject
    try:
        text = environment.get_template(f"{name}.txt").make_module(context)
        html = environment.get_template(f"{name}.html").render(context)
    except Exception as error:  # A site's template can raise anything.
        raise KpulseError(_explained(error, name, mail)) from None
    return Letter(getattr(text, "subject", subject), str(text).strip() + "\n", html)


def check_templates(mail: MailSettings) -> int:
    """How many templates the site replaces. KpulseError if one is misnamed or has bad syntax."""
    known = _environment(MailSettings()).list_templates()
    own = [name for name in os.listdir(mail.templates) if name.endswith((".txt", ".html"))]
    for name in own:
        if name not in known:
            raise KpulseError(f"{mail.templates}/{name} is none of {', '.join(known)}.")
        try:
            _environment(mail).get_template(name)
        except (jinja2.TemplateError, ValueError) as error:
            raise KpulseError(_explained(error, name.partition(".")[0], mail)) from None
    return len(own)


def _explained(error: Exception, name: str, mail: MailSettings) -> str:
    if isinstance(error, jinja2.TemplateSyntaxError):
        return f"Correct line {error.lineno} of the template {error.filename}: {error.message}."
    return f"Cannot fill the templates {name}.txt and {name}.html in {mail.templates}: {error}."


def _environment(mail: MailSettings) -> jinja2.Environment:
    loaders: list[jinja2.BaseLoader] = [jinja2.PackageLoader(__package__ or "")]
    if mail.templates:
        loaders.insert(0, _SiteLoader(mail.templates, encoding="utf-8-sig"))
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"units": units, "phrases": phrases, "sbatch_block": sbatch_block}
    return environment


def _shown(value: object) -> object:
    """What a template prints for a value. Macros' output and `Verbatim` stay as they are."""
    if value is None:
        return units.UNKNOWN
    if type(value) is not str:
        return value
    return printable(value)
