"""The jobs to analyse, and how providers report a result or its absence."""

from __future__ import annotations

import math
import os
import re
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date, datetime, time, tzinfo
from functools import cached_property, wraps
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

import duckdb

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.database import Ledger, explained
from kempnerpulse.ledger.pricing.zone import site_zone
from kempnerpulse.ledger.queries import current_ledger
from kempnerpulse.ledger.selection import Selection
from kempnerpulse.sources.text.times import find_zone

from . import columns
from .enums import ArgumentError, DataProviderError, ResultStatus

P = ParamSpec("P")
T = TypeVar("T")
Moment = datetime | date | str | float | None
Filters = Mapping[str, str | int | Iterable[str | int]]

# The first that is known of a run, and the last of many. A run of no length is given a second.
_FIRST = "least(begins, submit_unix_seconds)"
_LAST = "greatest(max(stops), max(begins) + 1, max(end_unix_seconds))"
_NO_MATCH = "No job matches the filters and dates."
# The ledger has these in one letter case.
_CASES: dict[str, Callable[[str], str]] = {"state": str.upper, "gpu_model": str.lower}


class Empty(Exception):
    """There is no result. `with_status` turns this into a status."""

    def __init__(self, status: ResultStatus, why: str = _NO_MATCH) -> None:
        super().__init__(why)
        self.status = status


class Extent(NamedTuple):
    """When and where the runs that pass the filters were, whatever the dates, in Unix seconds."""

    first: float
    last: float
    clusters: list[str | None]


def sql_double(value: float) -> str:
    """The SQL of a float. DuckDB would read a bare literal as a decimal."""
    return f"'{float(value)!r}'::DOUBLE"


class Workload:
    """The jobs to analyse: a store, filters, a date range and a time zone.

    It sees the ledger as it was at its first query. With `live`, running jobs have the figures of
    their live reports.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        filters: Filters | None = None,
        since: Moment = None,
        until: Moment = None,
        timezone: str | tzinfo | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        warn: Callable[[str], None] = warnings.warn,
        live: bool = False,
    ) -> None:
        with as_provider_errors():
            self.settings = load_settings(*(os.fspath(p) if p else None for p in (config, store)))
            self.zone = find_zone(timezone) if isinstance(timezone, str) else timezone
            self.zone = self.zone or site_zone(self.settings)
        self.since = self._unix_seconds(since, -math.inf)
        self.until = self._unix_seconds(until, math.inf)
        if not self.since < self.until:
            raise ArgumentError("The date range is empty: since must be before until.")
        self.selection = Selection(self.since, self.until, filters_by_column(filters or {}))
        self._warn = warn
        self._has_sample = False
        self._live = self.selection if live else None
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)

        where, self._parameters = self.selection.where()
        self._filtered = self.selection.where(period=False)[0]
        # The SQL of the runs that `kpulse accounts` would select.
        self.runs = f"(FROM runs WHERE {where})"
        # The SQL of those, and of the ones that only waited in the period.
        present = self._filtered
        if self.selection.bounded:
            present += f" AND {_FIRST} < $until AND greatest(stops, {columns.LEFT_QUEUE}) >= $since"
        self.present = f"(FROM runs WHERE {present})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        """Free its memory. A later query reads the ledger afresh."""
        self._resources.close()
        self._has_sample = False
        for cached in ("_opened", "_why_no_jobs", "simulated"):
            vars(self).pop(cached, None)

    @cached_property
    def simulated(self) -> bool:
        """Whether any of its jobs ran on simulated GPUs."""
        with as_provider_errors():
            return self.exists(f"{self.runs} WHERE simulated")

    @property
    def ledger(self) -> Ledger:
        """The ledger, which is opened on first use."""
        return self._opened[0]

    @property
    def extent(self) -> Extent:
        """When and where the runs that pass the filters were."""
        return self._opened[1]

    def execute(self, query: str, **parameters: object) -> duckdb.DuckDBPyConnection:
        """Run a query, which may use `parameters` and those of the selection."""
        return self._execute(self.ledger, query, parameters)

    def exists(self, source: str) -> bool:
        """True if `source`, the SQL that follows FROM, has a row."""
        query = f"SELECT 1 FROM {source} LIMIT 1"
        in_sample = f"WITH runs AS (FROM sampled_runs) {query}"
        if self._has_sample and self.execute(in_sample).fetchall():
            return True
        return bool(self.execute(query).fetchall())

    def expect_many_questions(self) -> None:
        """Keep a few runs at hand, in which `exists` nearly always finds its answer.

        To plan a query of the whole ledger takes long, however few of its rows are then read.
        """
        self.execute(f"CREATE OR REPLACE TABLE sampled_runs AS FROM {self.present} LIMIT 2048")
        self._has_sample = True

    def count(self, source: str) -> int:
        """How many rows `source` has."""
        ((count,),) = self.aggregate(source, [], ["count(*)"])
        return int(count)

    def aggregate(
        self, source: str, keys: Sequence[str], measures: Sequence[str]
    ) -> list[tuple[Any, ...]]:
        """A row for each combination of `keys`, with its `measures`, untyped as DuckDB gives it."""
        query = f"SELECT {', '.join([*keys, *measures])} FROM {source} GROUP BY ALL"
        return self.execute(query).fetchall()

    def require(self, condition: str = "", what: str = "") -> None:
        """Raise `Empty` if no job matches, or if none meets `condition`, and so has `what`."""
        if self._why_no_jobs:
            raise Empty(*self._why_no_jobs)
        if condition and not self.exists(f"{self.present} WHERE {condition}"):
            raise Empty(ResultStatus.NO_DATA, f"The ledger has no {what} for these jobs.")

    @cached_property
    def _why_no_jobs(self) -> tuple[ResultStatus, str] | None:
        if self.exists(self.present):
            return None
        if self.exists("runs WHERE counted"):
            return ResultStatus.NO_RESULTS, _NO_MATCH
        return ResultStatus.NO_DATA, f"There is no job in {self.settings.store_path}."

    def moment(self, unix_seconds: float) -> datetime:
        """A time in the workload's zone."""
        local = datetime.fromtimestamp(unix_seconds, self.zone)
        return local if self.zone else local.astimezone()

    def _unix_seconds(self, value: Moment, default: float) -> float:
        if value is None:
            return default
        if isinstance(value, int | float):
            return float(value)
        try:
            if isinstance(value, str):
                value = datetime.fromisoformat(re.sub(r"^\d{4}-\d\d$", r"\g<0>-01", value))
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
            return moment.replace(tzinfo=moment.tzinfo or self.zone).timestamp()
        except (ValueError, TypeError, OverflowError):
            raise ArgumentError(
                f"{value!r} is not a date. Write 2026-03, 2026-03-01 or 2026-03-01T12:00."
            ) from None

    def _execute(
        self, ledger: Ledger, query: str, parameters: dict[str, object]
    ) -> duckdb.DuckDBPyConnection:
        known = self._parameters | parameters  # DuckDB refuses any that the query does not use.
        return ledger.db.execute(query, {n: known[n] for n in re.findall(r"\$(\w+)", query)})

    @cached_property
    def _opened(self) -> tuple[Ledger, Extent]:
        store = Store(self.settings.store_path)
        ledger = self._resources.enter_context(current_ledger(store, self._warn, self._live))
        self._define_macros_and_view(ledger)
        return ledger, self._find_extent(ledger)

    def _define_macros_and_view(self, ledger: Ledger) -> None:
        """Define what the analyses' SQL relies on.

        `share(a, b)` is how much of the span from a to b lies in the period, from 0 to 1.
        `last_seen(cluster)` is the last moment that the ledger knows of a cluster.
        In `runs`, `uid` and `gid` become text, and are names where no number is known.
        """
        since, until = sql_double(self.since), sql_double(self.until)
        share = f"""CASE WHEN a >= {until} OR b < {since} THEN 0 WHEN a = b THEN 1
            ELSE (least(b, {until}) - greatest(a, {since})) / (b - a) END"""
        ledger.db.execute(f"""
            CREATE MACRO share(a, b) AS {share if self.selection.bounded else 1};
            CREATE MACRO last_seen(cluster) AS getvariable('seen')[coalesce(cluster, '')];
            ALTER VIEW runs RENAME TO stored;
            CREATE VIEW runs AS SELECT * REPLACE (coalesce(uid::VARCHAR, "user") AS uid,
                coalesce(gid::VARCHAR, "group") AS gid) FROM stored""")

    def _find_extent(self, ledger: Ledger) -> Extent:
        """Make the table `clusters`, of when each had chosen and other runs. Return the extent."""
        clusters = self._execute(
            ledger,
            f"""CREATE TABLE clusters AS SELECT cluster, {self._filtered} AS chosen,
                min({_FIRST}) AS first, {_LAST} AS last, bool_or(state = 'PENDING') AS pending
            FROM runs WHERE counted GROUP BY ALL""",
            {},
        ).execute("""
            SET VARIABLE seen = (SELECT map(list(name), list(last)) FROM (
                SELECT coalesce(cluster, '') AS name, max(last) AS last FROM clusters GROUP BY 1));
            SELECT coalesce(min(first), 'inf'), coalesce(max(last), '-inf'),
                max(if(pending, last_seen(cluster), NULL)), coalesce(list(cluster), [])
            FROM clusters WHERE chosen""")
        ((first, last, waiting_until, names),) = clusters.fetchall()
        return Extent(first, max(last, waiting_until or last), names)


def filters_by_column(filters: Filters) -> dict[str, list[str]]:
    """A caller's filters as lists of text, by the ledger's columns."""
    by_column: dict[str, list[str]] = {}
    for name, given in filters.items():
        column = columns.key(name).sql
        values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        in_ledgers_case = _CASES.get(column, str)
        texts = [in_ledgers_case(str(value)) for value in values]
        if not texts:
            raise ArgumentError(f"The filter {name} has no values. Leave it out to keep every job.")
        by_column.setdefault(column, []).extend(texts)
    return by_column


class BaseDataProvider:
    """The base of every provider, which answers questions about one workload."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload


@contextmanager
def as_provider_errors() -> Iterator[None]:
    """Raise whatever goes wrong with the store or the ledger as a `DataProviderError`."""
    try:
        yield
    except DataProviderError:
        raise
    except (KpulseError, OSError) as error:
        raise DataProviderError(str(error)) from error
    except duckdb.Error as error:
        raise DataProviderError(f"Cannot use the ledger: {explained(error)}") from error


def with_status(method: Callable[P, T]) -> Callable[P, tuple[T | None, ResultStatus]]:
    """Make a method return (result, OK), or None and the status that says why there is none."""

    @wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> tuple[T | None, ResultStatus]:
        try:
            with as_provider_errors():
                return method(*args, **kwargs), ResultStatus.OK
        except Empty as empty:
            return None, empty.status

    hints = method.__annotations__  # The wrapper shares them, and help() shows them.
    hints["return"] = f"tuple[{hints['return']} | None, ResultStatus]"
    return wrapper
