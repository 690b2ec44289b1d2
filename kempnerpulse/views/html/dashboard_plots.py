"""The dashboard's plots, as `pages.page` takes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import zip_longest
from typing import Any

from kempnerpulse.analytics.results import (
    Distribution,
    Footprint,
    GpuUseDTO,
    JobsStatusDTO,
    Load,
    Series,
    WorkloadMixDTO,
)
from kempnerpulse.ledger.rollup import OTHERS
from kempnerpulse.views.terminal.charts import bin_label, cell, scale

from .page import OTHERS_COLOUR, SERIES_COLOURS, Figure

Colours = Mapping[str, str]

_STATE_COLOURS = {"COMPLETED": "var(--good)", "RUNNING": SERIES_COLOURS[0]}
_STATE_COLOURS |= dict.fromkeys(("FAILED", "OUT_OF_MEMORY", "NODE_FAIL"), "var(--bad)")
_STATE_COLOURS |= dict.fromkeys(("TIMEOUT", "PREEMPTED", "DEADLINE"), "var(--warn)")


def colours_for(*plots: Sequence[Series]) -> Colours:
    """One colour for a group throughout the page: first for the largest of each plot."""
    ranked = (one.group for rank in zip_longest(*plots) for one in rank if one)
    names = dict.fromkeys(name for name in ranked if name not in (None, OTHERS))
    return dict(zip(names, SERIES_COLOURS, strict=False))


def _steps(series: Series, name: str | None, values: Sequence[float | None], **style: Any) -> Any:
    """A bucket is a step, so the last needs its end."""
    times = [moment.replace(tzinfo=None) for moment in (series.since, *series.timestamps[1:])]
    ends = times[-1] + timedelta(seconds=series.seconds[-1])
    return {
        "name": name or "All",
        "x": [f"{time:%F %R}" for time in (*times, ends)],
        "y": [value and float(f"{value:.5g}") for value in (*values, values[-1])],
        "mode": "lines",
        "yhoverformat": ",.4~r",
        **style,
    }


def _area(series: Series, values: Sequence[float | None], colour: str, name: str | None) -> Any:
    line = {"width": 0, "shape": "hv", "color": colour}
    return _steps(series, name, values, stackgroup="all", fillcolor=colour, line=line)


def _over_time(traces: list[Any], legend: bool = True) -> Figure:
    layout = {"hovermode": "x unified", "showlegend": legend, "yaxis": {"rangemode": "tozero"}}
    return {"data": traces, "layout": layout}


def _stack(groups: Sequence[Series], attribute: str, colours: Colours) -> list[Any]:
    """Groups without a colour join the others."""
    if groups[0].group is None:
        return [_area(groups[0], getattr(groups[0], attribute), SERIES_COLOURS[0], None)]
    values = {str(one.group): getattr(one, attribute) for one in groups}
    traces = [_area(groups[0], values.pop(n), c, n) for n, c in colours.items() if n in values]
    if values:
        rest = [sum(bucket) for bucket in zip(*values.values(), strict=True)]
        traces.append(_area(groups[0], rest, OTHERS_COLOUR, OTHERS))
    return traces


def load(groups: Sequence[Load], colours: Colours) -> Figure:
    traces, first = _stack(groups, "running", colours), groups[0]
    if any(first.capacity):
        # It would flatten a small account's load, so there it waits in the legend.
        peak = max(map(sum, zip(*(one.running for one in groups), strict=True)))
        near = 5 * peak >= max(size or 0 for size in first.capacity)
        line = {"width": 1.5, "shape": "hv", "color": "var(--text)", "dash": "dash"}
        traces.append(
            _steps(first, "Capacity", first.capacity, line=line, visible=near or "legendonly")
        )
    return _over_time(traces)


def queue(jobs: Load) -> Figure:
    return _over_time([_area(jobs, jobs.waiting, SERIES_COLOURS[1], "Waiting")], legend=False)


def footprint(groups: Sequence[Footprint], colours: Colours) -> Figure:
    return _over_time(_stack(groups, "values", colours))


def gpu_use(use: GpuUseDTO) -> Figure:
    used = [hours or 0 for hours in use.used_hours]  # The rest of the bar says why.
    idle = [whole - part for whole, part in zip(use.measured_hours, used, strict=True)]
    rest = [
        whole - part for whole, part in zip(use.allocated_hours, use.measured_hours, strict=True)
    ]
    parts = (used, SERIES_COLOURS[2], "Busy"), (idle, SERIES_COLOURS[1], "Idle")
    return _over_time(
        [_area(use, *part) for part in (*parts, (rest, OTHERS_COLOUR, "Not measured"))]
    )


def histogram(found: Distribution) -> Figure:
    """Bars stand between the edges of their bins, whose labels are short."""
    places = list(range(len(found.bins)))
    bars = {
        "type": "bar",
        "x": places,
        "y": [one.count for one in found.bins],
        "offset": 0.04,
        "width": 0.92,
        "hovertext": [bin_label(one.low, one.high, found.unit) for one in found.bins],
        "hoverinfo": "text+y",
    }
    edges = [scale(found.unit)(one.low) for one in found.bins]
    axis = {"tickvals": places, "ticktext": edges, "range": [-0.1, len(places)], "fixedrange": True}
    return {"data": [bars], "layout": {"xaxis": axis}}


def states(found: JobsStatusDTO) -> Figure:
    return _ranking({entry.state: entry.count for entry in found.entries}, _STATE_COLOURS)


def mix(found: WorkloadMixDTO) -> Figure:
    colours = dict.fromkeys(found.gpu_hours, SERIES_COLOURS[2])
    return _ranking(
        found.gpu_hours, colours | {"idle": SERIES_COLOURS[1], "unknown": OTHERS_COLOUR}
    )


def _ranking(amounts: Mapping[str, float], colours: Colours) -> Figure:
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": list(amounts),
        "x": list(amounts.values()),
        "marker": {"color": [colours.get(name, OTHERS_COLOUR) for name in amounts]},
        "text": [cell("", amount) for amount in amounts.values()],
        "textposition": "outside",
        "cliponaxis": False,
        "hoverinfo": "skip",
    }
    layout = {
        "yaxis": {"type": "category", "autorange": "reversed", "showgrid": False},
        "xaxis": {"visible": False, "fixedrange": True},
        "margin": {"r": 60},
    }
    return {"data": [bars], "layout": layout}
