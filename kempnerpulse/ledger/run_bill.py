"""Pricing one run. One that crosses a change of rates is split by time, as in a statement."""

from __future__ import annotations

import math
from collections.abc import Collection

from kempnerpulse.core.config import Factors, Settings
from kempnerpulse.core.maths import product, ratio, total

from .pricing.carbon import Intensity, grid_intensity
from .pricing.prices import BY_HOUR, HOURLY_RATES, STEADY, Bill, bills_together, price, unpriced
from .pricing.tariff import UNDATED, Place, Tariff, tariff_of
from .run_row import RunRow


def bill_for(run: RunRow, settings: Settings, tariff: Tariff | None = None) -> Bill:
    """A run's energy, CO₂ and cost. What was measured has the carbon intensity of its hour."""
    tariff = tariff or tariff_of(settings)
    grid = grid_intensity(settings)
    place = _place_of(run)
    bills = [
        _bill_between(run, since, until, grid, tariff.factors(place, at), tariff.rate_keys)
        for since, until, at in _parts(run, tariff)
    ]
    return bills[0] if len(bills) == 1 else bills_together(bills)


def factors_of(run: RunRow, tariff: Tariff, bill: Bill) -> Factors:
    """The factors behind a run's bill. Those that changed while it ran are means."""
    parts = _parts(run, tariff)
    each = [tariff.factors(_place_of(run), at) for _, _, at in parts]
    if len(set(each)) == 1:
        return each[0]
    shares = [_share(run["begins"], run["stops"], since, until) for since, until, _ in parts]
    means = Factors._make(
        values[0] if len(set(values)) == 1 else total(map(product, values, shares))
        for values in zip(*each, strict=True)
    )
    return means._replace(pue=ratio(bill.energy.joules, sum(bill.joules.values())) or means.pue)


def _place_of(run: RunRow) -> Place:
    return Place(
        partition=run["partition"],
        gpu_model=run["gpu_model"],
        gpu_product=run["gpu_product"],
        cluster=run["cluster"],
        qos=run["qos"],
        account=run["account"],
        state=run["state"],
    )


def _parts(run: RunRow, tariff: Tariff) -> list[tuple[float, float, float]]:
    """The start and end of each part of the run, and a time at which its rates hold."""
    begins, stops = run["begins"], run["stops"]
    if begins is None or stops is None:
        return [(-math.inf, math.inf, UNDATED if begins is None else begins)]
    spans = tariff.spans(begins, stops)
    if len(spans) == 1:
        return [(-math.inf, math.inf, begins)]
    return [(since, until, since) for since, until in spans]


def _share(begins: float | None, stops: float | None, since: float, until: float) -> float:
    """How much of a span lies in a part. One of no length lies in the part that it begins."""
    if begins is None or stops is None or math.isinf(since):
        return 1.0
    if stops <= begins:
        return float(since <= begins < until)
    return max(0.0, min(stops, until) - max(begins, since)) / (stops - begins)


def _bill_between(
    run: RunRow,
    since: float,
    until: float,
    grid: Intensity,
    factors: Factors,
    rate_keys: Collection[str],
) -> Bill:
    def mean_intensity(begins: float | None, stops: float | None) -> float:
        return grid.mean(begins and max(begins, since), stops and min(stops, until))

    share = _share(run["begins"], run["stops"], since, until)
    amounts: dict[str, float | None] = {
        "unmodelled_gpu_seconds": run["unmodelled_gpu_seconds"],
        "runs_without_gpu_hours": int(bool(run["gpus"]) and run["gpu_seconds"] is None),
        "runs_without_cpu_energy": int(run["cpu_left_out_fraction"] > 0),
        "runs_without_memory_energy": int(run["memory_left_out"]),
    }
    amounts.update({name: product(run[name], share) for name in HOURLY_RATES})
    amounts.update({name: product(run[name], share) for name in STEADY})
    over_the_run = mean_intensity(run["begins"], run["stops"])
    weighted: dict[str, float | None] = {n: product(amounts[n], over_the_run) for n in STEADY}
    hours = []
    for hour in run["hours"] or ():
        begins, stops = hour["begins"], hour["stops"]
        if math.isfinite(since):  # The node's clock may differ, so hours are cut to the run.
            first, last = run["begins"] or 0, (run["stops"] or 0) - 1e-6
            begins, stops = min(max(begins, first), last), min(max(stops, first), last)
        hours.append((hour, _share(begins, stops, since, until), mean_intensity(begins, stops)))
    for name in BY_HOUR:
        if run[name] is not None:
            in_part = sum((hour[name] or 0) * part for hour, part, _ in hours)
            amounts[name] = in_part if math.isfinite(since) else run[name]
            weighted[name] = sum((hour[name] or 0) * part * grams for hour, part, grams in hours)
    bill = price(amounts, weighted, factors)
    return bill._replace(unpriced_seconds=unpriced(amounts, factors, rate_keys))
