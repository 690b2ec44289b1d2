"""Options and helpers that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal, TypeVar

import click

from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.views.escaping import printable

F = TypeVar("F", bound=Callable[..., object])


def _remember(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
    if value is not None:
        ctx.meta[f"kpulse.{param.name}"] = value


def site_options(function: F) -> F:
    """Add --config and --store, which may stand before or after the command's name."""
    for name, metavar, text in (
        ("--store", "DIR", "The store. Default: KPULSE_STORE, else the configuration's."),
        ("--config", "FILE", "Default: KPULSE_CONFIG, else /etc/kpulse/config.toml."),
    ):
        option = click.option(
            name, metavar=metavar, help=text, expose_value=False, is_eager=True, callback=_remember
        )
        function = option(function)
    return function


cluster_option = click.option(
    "--cluster", metavar="NAME", help="Whose job is meant, where clusters share the store."
)


def chosen(option: Literal["config", "store"]) -> str | None:
    """The value of --config or --store, if it was given."""
    value: str | None = click.get_current_context().meta.get(f"kpulse.{option}")
    return value


def current_settings() -> Settings:
    """The settings that --config, --store and the environment lead to."""
    return load_settings(chosen("config"), chosen("store"))


def format_option(formats: Mapping[str, str]) -> Callable[[F], F]:
    """The --format option for one of the maps in views/formats.py. Its first is the default."""
    names = list(formats)
    return click.option(
        "--format", "output_format", type=click.Choice(names), default=names[0], show_default=True
    )


def warn(message: str) -> None:
    """Print a line on standard error."""
    click.echo(printable(message), err=True)


def fail(error: KpulseError) -> None:
    """Raise the error. It is for callers that are handed errors, and should stop at the first."""
    raise error
