"""The dashboard's plots, in the form that page.py describes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import zip_longest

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
from kempnerpulse.views.labels import bin_label, cell, tick

from .page import OTHERS_COLOUR, SERIES_COLOURS, Figure

Colours = Mapping[str, str]

_STATE_COLOURS = {"COMPLETED": "var(--good)", "RUNNING": SERIES_COLOURS[0]}
_STATE_COLOURS |= dict.fromkeys(("FAILED", "OUT_OF_MEMORY", "NODE_FAIL"), "var(--bad)")
_STATE_COLOURS |= dict.fromkeys(("TIMEOUT", "PREEMPTED", "DEADLINE"), "var(--warn)")


def group_colours(*plots: Sequence[Series]) -> Colours:
    """One colour for each group throughout the page. The largest of each plot get theirs first."""
    ranked = (one.group for rank in zip_longest(*plots) for one in rank if one)
    names = dict.fromkeys(name for name in ranked if name not in (None, OTHERS))
    return dict(zip(names, SERIES_COLOURS, strict=False))


def _stepped_line(series: Series, name: str | None, values: Sequence[float | None]) -> Figure:
    """A trace with a point at the start of each bucket, and one more at the end of the last."""
    times = [moment.replace(tzinfo=None) for moment in (series.since, *series.timestamps[1:])]
    end = times[-1] + timedelta(seconds=series.seconds[-1])
    return {
        "name": name or "All",
        "x": [f"{time:%F %R}" for time in (*times, end)],
        "y": [None if value is None else float(f"{value:.5g}") for value in (*values, values[-1])],
        "mode": "lines",
        "yhoverformat": ",.4~r",
    }


def _area(series: Series, values: Sequence[float | None], colour: str, name: str | None) -> Figure:
    line = {"width": 0, "shape": "hv", "color": colour}
    style = {"stackgroup": "all", "fillcolor": colour, "line": line}
    return _stepped_line(series, name, values) | style


def _over_time(traces: list[Figure], legend: bool = True) -> Figure:
    layout = {"hovermode": "x unified", "showlegend": legend, "yaxis": {"rangemode": "tozero"}}
    return {"data": traces, "layout": layout}


def _stack(groups: Sequence[Series], attribute: str, colours: Colours) -> list[Figure]:
    """An area for each group that has a colour, and one for all the others together."""
    first = groups[0]
    if first.group is None:
        return [_area(first, getattr(first, attribute), SERIES_COLOURS[0], None)]
    values = {str(one.group): getattr(one, attribute) for one in groups}
    traces = [
        _area(first, values[name], colour, name)
        for name, colour in colours.items()
        if name in values
    ]
    if others := [own for name, own in values.items() if name not in colours]:
        summed = [sum(bucket) for bucket in zip(*others, strict=True)]
        traces.append(_area(first, summed, OTHERS_COLOUR, OTHERS))
    return traces


def load(groups: Sequence[Load], colours: Colours, is_whole: bool) -> Figure:
    """A plot of what each group held. The capacity is drawn at first only for the whole load."""
    traces = _stack(groups, "running", colours)
    first = groups[0]
    if any(first.capacity):
        # A capacity far above the load would flatten it, so the reader has to turn that one on.
        peak = max(map(sum, zip(*(one.running for one in groups), strict=True)))
        is_near = 5 * peak >= max(size or 0 for size in first.capacity)
        line = {"width": 1.5, "shape": "hv", "color": "var(--text)", "dash": "dash"}
        style = {"line": line, "visible": True if is_whole and is_near else "legendonly"}
        traces.append(_stepped_line(first, "Capacity", first.capacity) | style)
    return _over_time(traces)


def queue(jobs: Load) -> Figure:
    """A plot of the jobs that were waiting."""
    return _over_time([_area(jobs, jobs.waiting, SERIES_COLOURS[1], "Waiting")], legend=False)


def footprint(groups: Sequence[Footprint], colours: Colours) -> Figure:
    """A plot of each group's energy."""
    return _over_time(_stack(groups, "values", colours))


def gpu_use(use: GpuUseDTO) -> Figure:
    """A plot of the allocated GPU-hours, split into busy, idle and not measured."""
    busy = [hours or 0 for hours in use.used_hours]  # Where unknown, all is "not measured".
    idle = [whole - part for whole, part in zip(use.measured_hours, busy, strict=True)]
    unmeasured = [
        whole - part for whole, part in zip(use.allocated_hours, use.measured_hours, strict=True)
    ]
    return _over_time(
        [
            _area(use, busy, SERIES_COLOURS[2], "Busy"),
            _area(use, idle, SERIES_COLOURS[1], "Idle"),
            _area(use, unmeasured, OTHERS_COLOUR, "Not measured"),
        ]
    )


def histogram(found: Distribution) -> Figure:
    """A plot of a distribution. The ticks name the bins' edges, which is shorter than a range."""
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
    edges = [tick(one.low, found.unit) for one in found.bins]
    axis = {"tickvals": places, "ticktext": edges, "range": [-0.1, len(places)], "fixedrange": True}
    return {"data": [bars], "layout": {"xaxis": axis}}


def states(found: JobsStatusDTO) -> Figure:
    """A plot with a bar for each state."""
    return _ranking({entry.state: entry.count for entry in found.entries}, _STATE_COLOURS)


def mix(found: WorkloadMixDTO) -> Figure:
    """A plot with a bar for each class of GPU work."""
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
