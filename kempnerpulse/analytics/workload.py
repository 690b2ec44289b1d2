"""The jobs to analyse, and the convention by which providers answer."""

from __future__ import annotations

import math
import os
import re
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date, datetime, time, tzinfo
from functools import cached_property, wraps
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

import duckdb

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.queries import Selection, current_ledger
from kempnerpulse.sources.text.times import find_zone

from . import columns
from .enums import ArgumentError, DataProviderError, ResultStatus

P = ParamSpec("P")
T = TypeVar("T")
Moment = datetime | date | str | float | None
Filters = Mapping[str, str | int | Iterable[str | int]]

# When a run left the queue. A pending job waits until the last that is known of its cluster.
SERVED = """CASE WHEN start_unix_seconds IS NOT NULL THEN start_unix_seconds
    WHEN state = 'PENDING' THEN last_seen(cluster) ELSE end_unix_seconds END"""
_FIRST = "least(begins, submit_unix_seconds)"
# A run of no length needs a moment to lie in.
_LAST = "greatest(max(stops), max(begins) + 1, max(end_unix_seconds))"
_NO_MATCH = "No job matches the filters and dates."
_CASES: dict[str, Callable[[str], str]] = {"state": str.upper, "gpu_model": str.lower}


class Empty(Exception):
    """There is no result. `answers` turns this into a status."""

    def __init__(self, status: ResultStatus, why: str = _NO_MATCH):
        super().__init__(why)
        self.status = status


class Extent(NamedTuple):
    """Of the runs that pass the filters, whatever the dates."""

    first: float
    last: float
    clusters: list[str | None]


def double(value: float) -> str:
    """As a bare literal, DuckDB would read a decimal."""
    return f"'{float(value)!r}'::DOUBLE"


class Workload:
    """A store, filters, a date range and a time zone. It sees the ledger as at its first query."""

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
    ) -> None:
        with failures():
            self.settings = load_settings(*(os.fspath(p) if p else None for p in (config, store)))
            self.zone = find_zone(timezone) if isinstance(timezone, str) else timezone
        self.since, self.until = self._seconds(since, -math.inf), self._seconds(until, math.inf)
        if not self.since < self.until:
            raise ArgumentError("The date range is empty: since must be before until.")
        self.selection = Selection(self.since, self.until, columns_of(filters or {}))
        self._warn, self._resources = warn, ExitStack()
        weakref.finalize(self, self._resources.close)

        where, self._parameters = self.selection.where()
        self._filtered = self.selection.where(period=False)[0]
        self.runs = f"(FROM runs WHERE {where})"  # As `kpulse accounts` selects them.
        queued = f" AND {_FIRST} < $until AND greatest(stops, {SERVED}) >= $since"
        # Those, and the ones that only waited in the period.
        self.present = f"(FROM runs WHERE {self._filtered}{queued * self.selection.bounded})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        """Free its memory. A later query reads the ledger afresh."""
        self._resources.close()
        for cached in ("_opened", "_why_no_jobs", "simulated"):
            vars(self).pop(cached, None)

    @cached_property
    def simulated(self) -> bool:
        """Whether any of its jobs ran on simulated GPUs."""
        with failures():
            return self.exists(f"{self.runs} WHERE simulated")

    @property
    def ledger(self) -> Ledger:
        return self._opened[0]

    @property
    def extent(self) -> Extent:
        return self._opened[1]

    def execute(self, query: str, **parameters: object) -> duckdb.DuckDBPyConnection:
        return self._execute(self.ledger, query, parameters)

    def exists(self, source: str) -> bool:
        return bool(self.execute(f"SELECT 1 FROM {source} LIMIT 1").fetchall())

    def require(self, condition: str = "", what: str = "") -> None:
        """Tell jobs that lack something from there being no jobs."""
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
        local = datetime.fromtimestamp(unix_seconds, self.zone)
        return local if self.zone else local.astimezone()

    def _seconds(self, value: Moment, default: float) -> float:
        if value is None or isinstance(value, int | float):
            return default if value is None else float(value)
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
        known = self._parameters | parameters
        return ledger.db.execute(query, {n: known[n] for n in re.findall(r"\$(\w+)", query)})

    @cached_property
    def _opened(self) -> tuple[Ledger, Extent]:
        store = Store(self.settings.store_path)
        ledger = self._resources.enter_context(current_ledger(store, self._warn))
        since, until = double(self.since), double(self.until)
        share = f"""CASE WHEN a >= {until} OR b < {since} THEN 0 WHEN a = b THEN 1
            ELSE (least(b, {until}) - greatest(a, {since})) / (b - a) END"""
        ledger.db.execute(f"""
            CREATE MACRO share(a, b) AS {share if self.selection.bounded else 1};
            CREATE MACRO last_seen(cluster) AS getvariable('seen')[coalesce(cluster, '')];
            ALTER VIEW runs RENAME TO stored;
            CREATE VIEW runs AS SELECT * REPLACE (coalesce(uid::VARCHAR, "user") AS uid,
                coalesce(gid::VARCHAR, "group") AS gid) FROM stored""")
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
        return ledger, Extent(first, max(last, waiting_until or last), names)


def columns_of(filters: Filters) -> dict[str, list[str]]:
    by_column: dict[str, list[str]] = {}
    for name, given in filters.items():
        column = columns.key(name).sql
        values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not (texts := [_CASES.get(column, str)(str(value)) for value in values]):
            raise ArgumentError(f"The filter {name} has no values. Leave it out to keep every job.")
        by_column.setdefault(column, []).extend(texts)
    return by_column


class BaseDataProvider:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload


@contextmanager
def failures() -> Iterator[None]:
    try:
        yield
    except DataProviderError:
        raise
    except (KpulseError, OSError) as error:
        raise DataProviderError(str(error)) from error
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise DataProviderError(f"Cannot use the ledger: {cause}") from error


def answers(method: Callable[P, T]) -> Callable[P, tuple[T | None, ResultStatus]]:
    """Make a method return (result, OK), or None and why there is none."""

    @wraps(method)
    def answer(*args: P.args, **kwargs: P.kwargs) -> tuple[T | None, ResultStatus]:
        try:
            with failures():
                return method(*args, **kwargs), ResultStatus.OK
        except Empty as empty:
            return None, empty.status

    hints: dict[str, Any] = method.__annotations__  # So that help() tells the truth.
    hints["return"] = f"tuple[{hints['return']} | None, ResultStatus]"
    return answer
