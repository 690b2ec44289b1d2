"""The settings of prices, bills and budgets."""

import datetime
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple, get_args

from .setting_kinds import Amount, AtLeastOne, Positive, Text

RateKey = Literal[
    "per_core_hour", "per_gpu_hour", "per_shard_hour", "per_gib_hour", "per_billing_hour", "per_kwh"
]
RATE_KEYS: tuple[RateKey, ...] = get_args(RateKey)
# What can narrow a rate. One that names an earlier of these wins over any that does not.
Condition = Literal["account", "qos", "gpu_model", "partition", "cluster"]
CONDITIONS: tuple[Condition, ...] = get_args(Condition)
BudgetUnit = Literal["amount", "core_hours", "gpu_hours", "billing_hours"]
BUDGET_UNITS: tuple[BudgetUnit, ...] = get_args(BudgetUnit)

_ENDED_STATES = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REQUEUED", "TIMEOUT"),
)


def _moment(value: object) -> datetime.datetime:
    """A date or time. Without an offset of its own, it is in the site's zone."""
    with suppress(ValueError):
        if isinstance(value, str | datetime.date):
            moment = datetime.datetime.fromisoformat(str(value))
            if 1971 <= moment.year < 3000:
                return moment
    raise ValueError("a date such as 2026-11-01")


def _one_or_more(value: object) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not names or not all(n and isinstance(n, str) for n in names):
        raise ValueError('a name in quotes, or a list such as ["gpu", "long"]')
    return tuple(names)


def _states(value: object) -> tuple[str, ...]:
    states = [str(state).upper() for state in value] if isinstance(value, list) else ["?"]
    if not set(states) <= set(_ENDED_STATES):
        raise ValueError(f"a list of states among {', '.join(_ENDED_STATES)}")
    return tuple(states)


def _lines(value: object) -> tuple[str, ...]:
    if not isinstance(value, str) or not all(map(str.isprintable, value.splitlines())):
        raise ValueError("text in quotes, which may have several lines")
    return tuple(line.strip() for line in value.strip().splitlines())


Moment = Annotated[datetime.datetime, _moment]
OneOrMore = Annotated[tuple[str, ...], _one_or_more]


class CostSettings(NamedTuple):
    """`[cost]`: the site's prices."""

    currency: Text | None = None
    per_core_hour: Amount | None = None
    per_gpu_hour: Amount | None = None
    per_kwh: Amount | None = None
    per_shard_hour: Amount | None = None
    per_gib_hour: Amount | None = None
    per_billing_hour: Amount | None = None
    free_states: Annotated[tuple[str, ...], _states] = ()


class Rate(NamedTuple):
    """`[[rate]]`: prices or a PUE from a date on, for all jobs or for some."""

    since: Moment | None = None
    account: OneOrMore = ()
    qos: OneOrMore = ()
    gpu_model: OneOrMore = ()
    partition: OneOrMore = ()
    cluster: OneOrMore = ()
    per_core_hour: Amount | None = None
    per_gpu_hour: Amount | None = None
    per_shard_hour: Amount | None = None
    per_gib_hour: Amount | None = None
    per_billing_hour: Amount | None = None
    per_kwh: Amount | None = None
    pue: AtLeastOne | None = None

    @property
    def values(self) -> dict[str, float]:
        """What it sets, by key."""
        named = {key: getattr(self, key) for key in (*RATE_KEYS, "pue")}
        return {key: value for key, value in named.items() if value is not None}

    def check(self) -> None:
        """Raise ValueError if it sets nothing."""
        if not self.values:
            raise ValueError(f"it must set pue or one of {', '.join(RATE_KEYS)}")


class BillSettings(NamedTuple):
    """`[bill]`: what stands on every bill."""

    issuer: Annotated[tuple[str, ...], _lines] = ()
    footer: Annotated[tuple[str, ...], _lines] = ()


class Budget(NamedTuple):
    """`[[budget]]`: what an account, with those beneath it, may use in a period."""

    account: Text
    since: Moment
    until: Moment
    amount: Positive | None = None
    core_hours: Positive | None = None
    gpu_hours: Positive | None = None
    billing_hours: Positive | None = None

    def check(self) -> None:
        """Raise ValueError unless it has a period and a limit."""
        if self.since.timestamp() >= self.until.timestamp():
            raise ValueError("since must be before until")
        if not any(getattr(self, unit) for unit in BUDGET_UNITS):
            raise ValueError(f"it must set one of {', '.join(BUDGET_UNITS)}")
