"""Checks of the rates and of the books."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from difflib import get_close_matches

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import PRICE_SECTIONS, Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.price_settings import CONDITIONS, Condition
from kempnerpulse.core.units import count
from kempnerpulse.sources.slurm.client import SlurmUnavailable

from .check import Checks, Site, failed, ok, warning

_WORDS = {"qos": "QOS", "gpu_model": "GPU model"}
_Known = defaultdict[Condition, set[str]]


def rates(site: Site, settings: Settings) -> Checks:
    """Check the time zone, and that each name in a rate or a budget is one that exists."""
    from kempnerpulse.ledger.pricing.tariff import Place, best_section, checked_tariff
    from kempnerpulse.ledger.pricing.zone import site_zone

    if any(one.section in PRICE_SECTIONS for one in settings.mistakes):
        return  # They have been named with the configuration.
    try:
        site_zone(settings)
        checked_tariff(settings)
    except KpulseError as error:
        yield failed("rates", str(error), "Until then there are no statements or bills.")
        return
    if not (named := list(_names_in(settings))):
        return
    known = _known_names(site, settings)
    if not any(known.values()):
        return
    strays = 0
    for where, condition, name in named:
        is_model = condition == "gpu_model"
        if name in known[condition] or (
            is_model and any(best_section(Place(gpu_model=one), [name]) for one in known[condition])
        ):
            continue
        strays += 1
        nearest = get_close_matches(name, known[condition], 1, 0)
        word = _WORDS.get(condition, condition)
        yield warning(
            "rates.unmatched",
            f"{where} names the {word} {name!r}, which matches nothing in Slurm or the ledger.",
            f"The nearest is {nearest[0]!r}." if nearest else f"No job has a {word}.",
        )
    if not strays:
        yield ok("rates", f"All {count(len(named), 'name')} in rates and budgets match something.")


def _names_in(settings: Settings) -> Iterator[tuple[str, Condition, str]]:
    for name, _ in settings.partition:
        yield f"[partition.{name}]", "partition", name
    for name, _ in settings.gpu_model:
        yield f"[gpu_model.{name}]", "gpu_model", name
    for number, rate in enumerate(settings.rate, 1):
        for condition in CONDITIONS:
            for name in getattr(rate, condition):
                yield f"[[rate]] number {number}", condition, name
    for budget in settings.budget:
        yield "A [[budget]]", "account", budget.account


def _known_names(site: Site, settings: Settings) -> _Known:
    """The names that Slurm has now, and that any job in the ledger has had."""
    from kempnerpulse.ledger.queries import current_ledger
    from kempnerpulse.sources.sacct.query import History

    known: _Known = defaultdict(set)
    for node in site.nodes:
        known["partition"].update(node.partitions)
        known["gpu_model"].update(filter(None, (node.gpu_model or "").split("+")))
    if site.slurm:
        with suppress(SlurmUnavailable):
            history = History(lambda _: None)
            known["cluster"].update(filter(None, [history.cluster]))
            known["qos"].update(history.usage_factors())
            known["account"].update(
                name for pair in history.account_parents().items() for name in pair
            )
    store = Store(settings.store_path)
    with (
        suppress(KpulseError),
        as_service_account(settings),
        current_ledger(store, lambda _: None) as ledger,
    ):
        columns = ", ".join(f'"{name}"' for name in (*CONDITIONS, "gpu_product"))
        for *values, product in ledger.db.execute(
            f"SELECT DISTINCT {columns} FROM runs"
        ).fetchall():
            known["gpu_model"].update(filter(None, [product]))
            for condition, value in zip(CONDITIONS, values, strict=True):
                known[condition].update(filter(None, [value]))
        known["account"].update(ledger.files.account_parents.read().values())
    return known


def books(site: Site, settings: Settings) -> Checks:
    """Check that every entry and every closed month is as it was written."""
    store = Store(settings.store_path)
    with as_service_account(settings) if os.path.exists(store.bills) else nullcontext():
        if not os.access(store.bills, os.R_OK, effective_ids=True):
            return
        from kempnerpulse.ledger.billing.books import Books

        try:
            found = Books(store)
            for month in found.closed:
                for suffix in (".json", ".parquet"):
                    found.checked_file(month, suffix)
        except KpulseError as error:
            yield failed("bills", str(error), "No later month can be billed until then.")
            return
    yield ok("bills", f"The books are whole, with {count(len(found.closed), 'closed month')}.")
