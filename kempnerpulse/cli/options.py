"""Options and helpers that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.views.export.plain import printable

F = TypeVar("F", bound=Callable[..., Any])


def _remember(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
    if value is not None:
        ctx.meta[f"kpulse.{param.name}"] = value


def site_options(function: F) -> F:
    """--config and --store, which may stand before or after the command's name."""
    for name, metavar, text in (
        ("--store", "DIR", "The store. Default: KPULSE_STORE, else the configuration's."),
        ("--config", "FILE", "Default: KPULSE_CONFIG, else /etc/kpulse/config.toml."),
    ):
        option = click.option(
            name, metavar=metavar, help=text, expose_value=False, callback=_remember
        )
        function = option(function)
    return function


def chosen(option: str) -> str | None:
    value: str | None = click.get_current_context().meta.get(f"kpulse.{option}")
    return value


def current_settings() -> Settings:
    return load_settings(chosen("config"), chosen("store"))


def format_option(*formats: str) -> Callable[[F], F]:
    choice = click.Choice(formats)
    return click.option(
        "--format", "output_format", type=choice, default=formats[0], show_default=True
    )


def warn(message: str) -> None:
    click.echo(printable(message), err=True)


def fail(error: KpulseError) -> None:
    raise error
