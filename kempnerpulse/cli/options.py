"""Options and helpers that several commands share."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import click

from ..config import Settings, load_settings
from ..render.text import printable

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


class Moment(click.ParamType[float]):
    """A date or time as people type it, in the local zone, as Unix seconds."""

    name = "date"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        text = str(value).strip()
        if ago := re.fullmatch(r"(\d{1,5})([hdw])", text):
            return time.time() - int(ago[1]) * {"h": 3600, "d": 86400, "w": 604800}[ago[2]]
        try:
            if day := re.fullmatch(r"(\d{4})(?:[-/](\d\d?)(?:[-/](\d\d?))?)?", text):
                return datetime(int(day[1]), int(day[2] or 1), int(day[3] or 1)).timestamp()
            return datetime.fromisoformat(text).timestamp()
        except (ValueError, OverflowError):
            self.fail(
                f"{text!r} is not a date. Write 2026-03, 2026-03-01, 2026-03-01T12:00 or 30d."
            )
