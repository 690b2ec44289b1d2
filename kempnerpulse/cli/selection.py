"""The options that choose runs from the ledger."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.pricing.zone import enter_site_zone
from kempnerpulse.ledger.selection import FILTERS, Selection, parse_moment, typed_filters
from kempnerpulse.views.escaping import printable

from .options import F, chosen, current_settings, warn

if TYPE_CHECKING:
    from kempnerpulse.analytics import Workload

_FILTER_HELP = {
    "account": "Only these. Repeat the option, or use commas.",
    "gpu_model": "Likewise, as `accounts --by gpu-model` lists them, or by product.",
    "state": "Likewise, such as COMPLETED or TIMEOUT.",
    "name": "Only jobs of this name. Repeat it for several.",
}


class Moment(click.ParamType[float]):
    """A date or time as people type it, in the local zone, as Unix seconds."""

    name = "date"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        enter_site_zone(current_settings())
        try:
            return parse_moment(str(value))
        except KpulseError as error:
            self.fail(str(error))


def filter_options(function: F) -> F:
    """Add an option for each filter. The command gives them to `selected`."""
    for name in reversed(FILTERS):
        text = _FILTER_HELP.get(name, "Likewise.")
        function = click.option(
            f"--{name.replace('_', '-')}", multiple=True, metavar="NAME", help=text
        )(function)
    return function


def selection_options(function: F) -> F:
    """Add --since, --until and the filters."""
    function = filter_options(function)
    function = click.option("--until", type=Moment(), help="The first moment left out.")(function)
    return click.option("--since", type=Moment(), help="2026-03, 2026-03-01 or 30d.")(function)


def selected(
    since: float | None, until: float | None, typed: Mapping[str, Sequence[str]]
) -> Selection:
    """The runs that the options choose. `typed` has the values of each filter's option."""
    with suppress(KpulseError):  # Whatever depends on the zone names its mistake.
        enter_site_zone(current_settings())
    since = -math.inf if since is None else since
    until = math.inf if until is None else until
    if since >= until:
        raise click.UsageError("--since must be before --until.")
    return Selection(since, until, typed_filters(typed))


@contextmanager
def selected_workload(selection: Selection, live: bool = False) -> Iterator[Workload]:
    """The selected runs, opened for analytics. `accounts` and `jobs` do not load that package."""
    from kempnerpulse.analytics.enums import ArgumentError
    from kempnerpulse.analytics.workload import Workload, as_provider_errors
    from kempnerpulse.ledger.queries import warn_of_unmatched

    since, until = selection.since, selection.until
    filters = {name: values for name, values in selection.filters.items() if values}
    try:
        store, config = chosen("store"), chosen("config")
        workload = Workload(store, filters, since, until, config=config, warn=warn, live=live)
        with as_provider_errors(), workload:
            if any(values[1:] for values in filters.values()):
                warn_of_unmatched(workload.ledger, selection, warn)
            yield workload
    except ArgumentError as error:
        raise click.UsageError(printable(error)) from None
