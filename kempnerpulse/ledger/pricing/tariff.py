"""Which factors and rates hold for a run at a time. docs/rates.md says which wins.

A tariff is plain data, so that a closed month can keep the one that priced it.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, TypedDict

from kempnerpulse.archive.store.paths import Store, store_at
from kempnerpulse.core.config import PRICE_SECTIONS, Factors, Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.gpu_models import (
    best_match,
    board_share,
    is_narrower,
    is_other_model,
    rated_watts,
)
from kempnerpulse.core.price_settings import CONDITIONS, RATE_KEYS, Condition

from .usage_factors import UsageFactor, read_usage_factors
from .zone import site_zone

UNDATED = -math.inf  # The time at which only the rates without a date hold.


class Place(NamedTuple):
    """All of a run that its prices can depend on. The fields are columns of the ledger."""

    partition: str | None = None
    gpu_model: str | None = None
    gpu_product: str | None = None
    cluster: str | None = None
    qos: str | None = None
    account: str | None = None
    state: str | None = None


class Override(TypedDict):
    """A section of the configuration that changes some factors for some runs."""

    since_unix_seconds: float | None
    only: dict[Condition, list[str]]
    values: dict[str, float]


class TariffData(TypedDict):
    """A whole tariff, as JSON has it."""

    site: dict[str, float | None]
    partitions: dict[str, dict[str, float]]
    gpu_models: dict[str, dict[str, float]]
    rates: list[Override]
    free_states: list[str]
    usage_factors: list[UsageFactor]


class Tariff:
    """The site's factors and rates over time."""

    def __init__(self, data: TariffData, mistake: str | None = None) -> None:
        self.data = data
        self.mistake = mistake  # If the configuration has one, this tariff has no rates.
        self._usage_factors = [UsageFactor(*one) for one in data["usage_factors"]]
        self._known: dict[tuple[Place, int], Factors] = {}
        sections = [*data["partitions"].values(), *data["gpu_models"].values()]
        sections += (rate["values"] for rate in data["rates"])
        used = {key for values in sections for key in values}
        used |= {key for key, value in data["site"].items() if value is not None}
        self.rate_keys = used & set(RATE_KEYS)  # Those that it has for any run at any time.
        dates = [rate["since_unix_seconds"] for rate in data["rates"]]
        dates += (one.since_unix_seconds for one in self._usage_factors)
        self.changes = sorted({date for date in dates if date is not None})

    @property
    def columns(self) -> list[str]:
        """The fields of a `Place` that make a difference here."""
        names = {"partition", "gpu_model", "gpu_product"}
        names.update(name for rate in self.data["rates"] for name in rate["only"])
        if self._usage_factors:
            names |= {"cluster", "qos"}
        if self.data["free_states"]:
            names.add("state")
        return [name for name in Place._fields if name in names]

    @property
    def charges_for_memory(self) -> bool:
        """True if any rate is for memory, or for Slurm's billing, which may weigh it."""
        return bool(self.rate_keys & {"per_gib_hour", "per_billing_hour"})

    def spans(self, since: float, until: float) -> list[tuple[float, float]]:
        """A period, cut wherever a rate changes."""
        return list(pairwise([since, *(at for at in self.changes if since < at < until), until]))

    def factors(self, place: Place, at: float = UNDATED) -> Factors:
        """The factors at a Unix time. `per_billing_hour` has the QOS's UsageFactor in it."""
        key = place, sum(change <= at for change in self.changes)
        if key not in self._known:
            self._known[key] = self._factors(place, at)
        return self._known[key]

    def usage_factor(self, place: Place, at: float) -> float:
        """The UsageFactor of a run's QOS at a time, or 1 if no sync has seen that QOS."""
        factors = [
            one.factor
            for one in self._usage_factors
            if one.qos == place.qos
            and place.cluster in (None, one.cluster)
            and (one.since_unix_seconds or UNDATED) <= at
        ]
        return factors[-1] if factors else 1.0

    def is_free(self, place: Place) -> bool:
        """True if the site charges nothing for a run that ended in this state."""
        return bool(self.rate_keys) and place.state in self.data["free_states"]

    def _factors(self, place: Place, at: float) -> Factors:
        place = _without_wrong_product(place)
        model_name = best_section(place, list(self.data["gpu_models"]))
        by_model = self.data["gpu_models"].get(model_name or "", {})
        overrides = [
            _undated("partition", place.partition, self.data["partitions"]),
            _undated("gpu_model", model_name, self.data["gpu_models"]),
            *(rate for rate in self.data["rates"] if (rate["since_unix_seconds"] or UNDATED) <= at),
        ]
        values = dict(self.data["site"])
        fitting = [one for one in overrides if one and _fits(one, place)]
        for override in sorted(fitting, key=lambda one: _precedence(one, place, fitting)):
            values.update(override["values"])
        if (watts := values["watts_per_gpu"]) is None:
            values["watts_per_gpu"] = _rated_watts(place.gpu_model, place.gpu_product)
        elif "watts_per_gpu" not in by_model or board_share(model_name) == 1:
            # The configured watts are a whole board's, and the job may have held a MIG slice of it.
            share = min(board_share(place.gpu_model), board_share(place.gpu_product))
            values["watts_per_gpu"] = watts * share
        if rate := values["per_billing_hour"]:
            values["per_billing_hour"] = float(f"{rate * self.usage_factor(place, at):.12g}")
        if self.is_free(place):
            values.update(dict.fromkeys(("per_core_hour", "per_gpu_hour", "per_shard_hour"), 0.0))
            values.update(dict.fromkeys(("per_gib_hour", "per_billing_hour", "per_kwh")))
        return Factors(**values)


def _undated(
    condition: Condition, name: str | None, sections: Mapping[str, dict[str, float]]
) -> Override | None:
    if name is None or name not in sections:
        return None
    return Override(since_unix_seconds=None, only={condition: [name]}, values=sections[name])


def _without_wrong_product(place: Place) -> Place:
    """The place without its product if that is of only some of the run's nodes."""
    members = (place.gpu_model or "").split("+")
    if len(members) > 1 and any(is_other_model(one, place.gpu_product or "") for one in members):
        return place._replace(gpu_product=None)
    return place


def best_section(place: Place, names: Sequence[str]) -> str | None:
    """The GPU model among `names` that fits a run best, if any does.

    The product that profiles saw counts where the run's type finds nothing, or only a wider name,
    such as that of the board whose slice the run held.
    """
    name = best_match(place.gpu_model, names)
    products_name = best_match(place.gpu_product, names)
    if products_name and (not name or is_narrower(products_name, name)):
        return products_name
    return name


def _listed_model(place: Place, names: Sequence[str]) -> str | None:
    """The name by which a rate's list fits a run. Each of several models may fit another one."""
    each = [best_match(member, names) for member in (place.gpu_model or "").split("+")]
    return best_section(place, names) or (each[0] if all(each) else None)


def _fits(override: Override, place: Place) -> bool:
    return all(
        _listed_model(place, names)
        if condition == "gpu_model"
        else getattr(place, condition) in names
        for condition, names in override["only"].items()
    )


def _precedence(override: Override, place: Place, rivals: Sequence[Override]) -> list[float]:
    """A sort key by which the narrowest comes last and, of equally narrow ones, the latest."""

    def model_of(one: Override) -> str | None:
        return _listed_model(place, one["only"].get("gpu_model", []))

    ranks = {condition: float(condition in override["only"]) for condition in CONDITIONS}
    if model := model_of(override):
        others = set(filter(None, map(model_of, rivals)))
        ranks["gpu_model"] += sum(is_narrower(model, other) for other in others)
    return [*ranks.values(), override["since_unix_seconds"] or UNDATED]


def _rated_watts(gpu_model: str | None, gpu_product: str | None) -> float | None:
    """The rated watts of the type or else the product. A board's type may stand for slices."""
    of_model, of_product = rated_watts(gpu_model), rated_watts(gpu_product)
    if of_model and board_share(gpu_product) < board_share(gpu_model) == 1:
        return of_model * board_share(gpu_product) if of_product else None
    return of_model or of_product


def tariff_of(settings: Settings) -> Tariff:
    """Today's tariff. With a mistake in the prices it has no rates, and says why."""
    return _tariff_of(settings, _usage_factors_stamp(settings))


def checked_tariff(settings: Settings) -> Tariff:
    """Today's tariff, or KpulseError if the prices have a mistake."""
    tariff = tariff_of(settings)
    if tariff.mistake:
        raise KpulseError(tariff.mistake)
    return tariff


def _usage_factors_stamp(settings: Settings) -> int:
    """What changes with the UsageFactors, so that a program that runs for long sees new ones."""
    with suppress(OSError):
        return store_at(settings.store_path).usage_factors.stat().st_mtime_ns
    return 0


@lru_cache(maxsize=8)
def _tariff_of(settings: Settings, _stamp: int) -> Tariff:
    site = settings.energy._asdict() | settings.carbon._asdict() | settings.cost._asdict()
    data = TariffData(
        site={name: site[name] for name in Factors._fields},
        partitions={name: _set_in(factors) for name, factors in settings.partition},
        gpu_models={name: _set_in(factors) for name, factors in settings.gpu_model},
        rates=[],
        free_states=list(settings.cost.free_states),
        usage_factors=[],
    )
    try:
        settings.require(*PRICE_SECTIONS)
        data["rates"] = _dated_rates(settings)
        if "per_billing_hour" in Tariff(data).rate_keys:
            data["usage_factors"] = list(read_usage_factors(Store(settings.store_path)))
    except KpulseError as error:
        data["rates"] = []
        data["site"].update(dict.fromkeys(RATE_KEYS))
        for values in (*data["partitions"].values(), *data["gpu_models"].values()):
            for key in RATE_KEYS:
                values.pop(key, None)
        return Tariff(data, str(error))
    return Tariff(data)


def _set_in(factors: Factors) -> dict[str, float]:
    return {key: value for key, value in factors._asdict().items() if value is not None}


def _dated_rates(settings: Settings) -> list[Override]:
    """The `[[rate]]` sections. Two that give the same jobs two prices at once are a mistake."""
    zone = site_zone(settings) if settings.rate else None
    rates: list[Override] = []
    for number, rate in enumerate(settings.rate, 1):
        date = rate.since
        since = date.replace(tzinfo=date.tzinfo or zone).timestamp() if date else None
        only = {name: sorted(getattr(rate, name)) for name in CONDITIONS if getattr(rate, name)}
        for other_number, other in enumerate(rates, 1):
            is_rival = other["since_unix_seconds"] == since and other["only"].keys() == only.keys()
            if is_rival and all(_overlap(name, only[name], other["only"][name]) for name in only):
                for key, value in rate.values.items():
                    if other["values"].get(key, value) != value:
                        raise KpulseError(
                            f"Correct the configuration: [[rate]] number {other_number} and "
                            f"{number} give the same jobs two values of {key} from the same time."
                        )
        rates.append(Override(since_unix_seconds=since, only=only, values=rate.values))
    return rates


def _overlap(condition: Condition, names: Sequence[str], others: Sequence[str]) -> bool:
    """True if two lists have a name in common. `A100` and `a100` are one model."""
    if condition == "gpu_model":
        return any(best_match(a, [b]) and best_match(b, [a]) for a in names for b in others)
    return not set(names).isdisjoint(others)
