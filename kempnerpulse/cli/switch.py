"""`kpulse switch`: the switch that turns profiling off for the whole cluster."""

from __future__ import annotations

import click

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.switch import is_on, set_switch
from kempnerpulse.core.errors import KpulseError

from .options import current_settings, site_options


@click.command("switch")
@click.argument("state", type=click.Choice(["on", "off"]), required=False)
@site_options
def command(state: str | None) -> None:
    """Turn the cluster's profiling on or off, or say which it is.

    Samplers stop within a minute. What they had recorded is sealed once kpulse is on again.
    """
    settings = current_settings()
    if settings.store is None:
        raise KpulseError("The switch lies in the site's store, and the configuration names none.")
    if state:
        try:
            set_switch(settings, state == "on")
        except PermissionError:
            raise KpulseError(
                f"Only root and the service account may set the switch in {settings.store}."
            ) from None
    with as_service_account(settings):
        click.echo("on" if is_on(Store(settings.store)) else "off")
