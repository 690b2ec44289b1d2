"""Pricing every run in SQL, for what needs a figure of each run or of each moment.

Prices are linear, so a table of the figure for one unit of each amount is all that SQL needs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from .database import Ledger
from .pricing.prices import BY_HOUR, HOURLY_RATES, STEADY, Bill, price
from .pricing.tariff import Place, Tariff
from .sums import PROFILE_HOURS

# The amounts that are spread evenly over a run. Those of BY_HOUR lie in their own hours.
_SPREAD_EVENLY = (*STEADY, *HOURLY_RATES)
_LONG_AGO = -1e12


def priced_spans(
    ledger: Ledger,
    tariff: Tariff,
    runs: str,
    parameters: Mapping[str, object],
    columns: Sequence[str],
    figure: Callable[[Bill], float | None],
    name: str = "rates",
) -> str | None:
    """The SQL of the runs and of their profiles' hours, cut wherever a rate changes.

    A row has `columns`, `begins`, `stops` and its figure as `priced`. `runs` is the SQL of the
    runs, with its `parameters`. This makes the table `name`. None: there is no run.
    """
    place_columns = ", ".join(f'"{column}"' for column in tariff.columns)
    places = list(ledger.rows(f"SELECT DISTINCT {place_columns} FROM {runs}", parameters))
    if not places:
        return None
    amounts = (*_SPREAD_EVENLY, *BY_HOUR)
    rows = (
        {f"for_{column}": value for column, value in place.items()}
        | {"rate_since": max(since, _LONG_AGO), "rate_until": min(until, -_LONG_AGO)}
        | {f"per_{amount}": figure(price({amount: 1}, {}, factors)) for amount in amounts}
        for place in places
        for since, until in tariff.spans(-math.inf, math.inf)
        for factors in [tariff.factors(Place(**place), since)]
    )
    types = {f"for_{column}": "VARCHAR" for column in tariff.columns}
    types |= dict.fromkeys(("rate_since", "rate_until", *(f"per_{a}" for a in amounts)), "DOUBLE")
    ledger.db.execute(f"CREATE OR REPLACE TABLE {name} AS FROM {ledger.table_of(rows, types)}")
    listed = ", ".join(f'"{column}"' for column in dict.fromkeys([*columns, *tariff.columns]))
    same_place = " AND ".join(f'"{c}" IS NOT DISTINCT FROM for_{c}' for c in tariff.columns)

    def priced(source: str, own_amounts: Sequence[str]) -> str:
        terms = [f"{amount} * per_{amount}" for amount in own_amounts]
        whole = f"""SELECT {listed}, begins, stops, rate_since, rate_until,
                {" + ".join(f"coalesce({term}, 0)" for term in terms)} AS priced
            FROM {source} JOIN {name} ON {same_place}
            WHERE begins IS NOT NULL AND coalesce({", ".join(terms)}) IS NOT NULL"""
        if not tariff.changes:
            return whole
        return cut_to_period(f"({whole})", "rate_since", "rate_until", "priced")

    hours = f"({PROFILE_HOURS.format(columns=listed, runs=runs)})"
    return f"({priced(runs, _SPREAD_EVENLY)} UNION ALL {priced(hours, BY_HOUR)})"


def cut_to_period(source: str, since: str, until: str, *amounts: str) -> str:
    """The query of the spans in `source` that touch a period, with their part of the amounts."""
    first, last = f"greatest(begins, {since})", f"least(stops, {until})"
    share = f"coalesce(({last} - {first}) / nullif(stops - begins, 0), 1)"
    return f"""SELECT * REPLACE ({first} AS begins, {last} AS stops,
            {", ".join(f"{amount} * {share} AS {amount}" for amount in amounts)})
        FROM {source} WHERE begins < {until} AND (stops > {since} OR begins >= {since})"""
