"""The cluster, or one account's statement, as a page. What is not known is left out, and said."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from kempnerpulse.analytics import columns, distributions, over_time, totals
from kempnerpulse.analytics.caveats import uncovered
from kempnerpulse.analytics.enums import DataType, MetricCategory, Resolution
from kempnerpulse.analytics.timeline import period
from kempnerpulse.analytics.workload import Empty, Workload
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.maths import ratio
from kempnerpulse.ledger import rollup
from kempnerpulse.views.phrases import SIMULATED
from kempnerpulse.views.statement import Statement
from kempnerpulse.views.terminal.accounts import unknown_energy
from kempnerpulse.views.terminal.charts import cell, heading, scale

from . import dashboard_plots
from .page import SERIES_COLOURS, render

P = ParamSpec("P")
T = TypeVar("T")

_ROWS = 15
_COLUMNS = (
    *("jobs", "core_hours", "gpu_hours", "cpu_efficiency", "gpu_efficiency"),
    *("energy_kwh", "co2_kg", "embodied_co2_kg", "cost"),
)


def _optional(analysis: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    with suppress(Empty):
        return analysis(*args, **kwargs)
    return None


def dashboard(workload: Workload, resolution: Resolution | None) -> str:
    accounts = list(dict.fromkeys(workload.selection.filters.get("account", ())))
    key = "user" if len(accounts) == 1 else "account"
    try:
        groups = totals.consumers(workload, key)
    except Empty as empty:
        raise KpulseError(f"{empty} No page was written.") from None
    whole = rollup.Totals.of(groups.values())
    total, summed = whole.row(), whole.sums.get
    listed = groups if accounts else rollup.top(groups, _ROWS)  # A statement names everyone.
    rows = [{key: name} | sums.row() for (name,), sums in listed.items()]
    shown = [name for name in _COLUMNS if total.get(name) is not None]
    span, clusters = _optional(period, workload), sorted(filter(None, workload.extent.clusters))
    return render(
        "dashboard.html",
        statement=bool(accounts),
        title=", ".join(accounts or clusters) or "The cluster",
        span=span and [workload.moment(edge) for edge in span],
        only=[
            f"{heading(name)}: {', '.join(values)}"
            for name, values in workload.selection.filters.items()
            if name != "account"
        ],
        simulated=SIMULATED if workload.simulated else None,
        undated=rollup.count_undated(workload.ledger, workload.selection),
        caveats=[*unknown_energy(total), *uncovered(workload)],
        judged={
            "CPU": ratio(summed("judged_core_seconds"), summed("core_seconds")),
            "GPU": ratio(summed("judged_gpu_seconds"), summed("gpu_seconds")),
        },
        key=key,
        total=total,
        headers=[heading(name) for name in (key, *shown)],
        rows=[[cell(name, row[name]) for name in (key, *shown)] for row in rows],
        footer=["Total", *(cell(name, total.get(name)) for name in shown)],
        logs=totals.logs_metrics(workload, total),
        currency=workload.settings.cost.currency,
        notes=Statement(workload.settings, workload.selection, [key], groups).notes(),
        figures=dashboard_plots,
        scale=scale,
        **_analyses(workload, resolution, columns.by(key, len(SERIES_COLOURS))),
    )


def _analyses(workload: Workload, step: Resolution | None, by: columns.By) -> dict[str, Any]:
    def stacked(analysis: Callable[..., list[T]], what: str) -> list[T] | None:
        """By group, or whole where the ledger has no groups."""
        grouped = _optional(analysis, workload, what, step, by=by)
        return grouped or _optional(analysis, workload, what, step)

    def flat(analysis: Callable[..., list[T]], *arguments: object) -> T | None:
        return next(iter(_optional(analysis, workload, *arguments) or ()), None)

    cores, gpus = stacked(over_time.load, "cores"), stacked(over_time.load, "gpus")
    energy = stacked(over_time.footprint, "energy")
    return {
        "cores": cores,
        "gpus": gpus,
        "energy": energy,
        "colours": dashboard_plots.colours_for(cores or (), gpus or (), energy or ()),
        "queue": flat(over_time.load, "jobs", step),
        "waits": flat(distributions.histogram, "WaitTime"),
        "states": flat(distributions.states, MetricCategory.JOBS, DataType.CORE),
        "state_hours": flat(distributions.states, MetricCategory.CORE_HOURS, DataType.CORE),
        "limits": flat(distributions.histogram, "TimelimitRatio"),
        "memory": flat(distributions.histogram, "MemoryRatio"),
        "gpu_use": flat(over_time.gpu_use, step),
        "mix": flat(totals.workload_mix),
        "wasters": _optional(totals.wasters, workload, by),
        "unhealthy": _optional(totals.unhealthy_gpus, workload, 2),
    }
