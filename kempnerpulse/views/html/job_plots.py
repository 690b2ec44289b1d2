"""A run's plots. All have the same time axis and margins, so that they line up."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kempnerpulse.core import units
from kempnerpulse.core.metrics.model import Metric
from kempnerpulse.reports.model import Report
from kempnerpulse.summary.series import Array
from kempnerpulse.views.phrases import gpu_label

from .bands import phase_bands, phase_colours, step_lanes
from .downsample import Envelope
from .page import OTHERS_COLOUR, Figure
from .samples import Samples, Stretch

MARGIN = {"l": 66, "r": 12, "t": 8, "b": 24}
_LANE_PIXELS = 26
_MOST_GPUS_NAMED, _MOST_PHASE_LINES, _LONGEST_TICK = 16, 24, 9
_MEAN, _SM, _TENSOR, _LIMIT = (f"var(--{c})" for c in ("series-1", "series-3", "series-2", "muted"))


class Key(NamedTuple):
    """An entry of a legend. Its shape is a class of page.css."""

    label: str
    colour: str
    shape: str = "line"


class Plot(NamedTuple):
    """One plot of the page, with its legend."""

    title: str
    unit: str
    figure: Figure
    height: int
    keys: list[Key]


class Timelines:
    """All of a run's plots, in the order of the page."""

    def __init__(self, report: Report) -> None:
        self._report, self._samples = report, Samples(report)
        self.bin_seconds = self._samples.bin_seconds
        self._seconds, self._unit = time_unit(self._samples.edges[-1])
        self._clock, self.clock_note = _clock(report, self._seconds)
        self.phase_colours = phase_colours(self._samples.phases)
        self._phases = phase_bands(self._samples.phases)
        self.plots = [*self._bands(), *self._gpus(), *self._hosts(), *self._metrics()]

    def _gpus(self) -> Iterator[Plot]:
        gpus = self._report["gpus"]
        each, noun = (" per GPU", "GPU") if len(gpus) > 1 else ("", "")
        for plot in self._timeline(
            self._samples.series["busy"], "GPU activity", "% of the time", "%", 0.01, noun
        ):
            plot.figure["layout"]["yaxis"] |= {"range": [0, 104], "dtick": 25}
            plot.keys[0] = Key("busy", _MEAN)
            plot.figure["data"][2]["name"] = "busy"
            for key, name, colour in (("sm", "SM", _SM), ("tensor", "tensor", _TENSOR)):
                if (series := self._samples.series[key]).measured:
                    line = self._line(
                        name, series.mean() * 100, "%", {"color": colour, "width": 1.2}
                    )
                    plot.figure["data"].append(line)
                    plot.keys.insert(-1, Key(name, colour))
            yield plot
            yield self._gpu_heat_map()
        split = any(gpu["energy_basis"] == "apportioned" for gpu in gpus)
        watts = "W for the whole board" if split else f"W{each}"
        yield from self._timeline(
            self._samples.series["gpu_watts"], "GPU power", watts, " W", 1, noun
        )
        capacity = _common([gpu["memory_total_bytes"] for gpu in gpus])
        limit = ("capacity", capacity / 2**30) if capacity else None
        yield from self._timeline(
            self._samples.series["gpu_mebibytes"],
            "GPU memory",
            f"GiB{each}",
            " GiB",
            1024,
            noun,
            limit,
        )

    def _hosts(self) -> Iterator[Plot]:
        nodes = self._report["nodes"]
        each, noun = (" per node", "node") if len(nodes) > 1 else ("", "")
        cpus = _common([node["cpus"] for node in nodes])
        yield from self._timeline(
            self._samples.series["cores"],
            "CPU",
            f"cores in use{each}",
            "",
            1,
            noun,
            ("allocated", cpus) if cpus else None,
        )
        yield from self._core_heat_map()
        allocated = _common([node["memory_limit_bytes"] for node in nodes])
        peak = np.fmax.reduce(self._samples.series["memory_bytes"].high)
        unit, size = ("GiB", 2**30) if (allocated or peak) >= 2**30 else ("MiB", 2**20)
        limit = ("allocated", allocated / size) if allocated else None
        yield from self._timeline(
            self._samples.series["memory_bytes"],
            "Memory",
            f"{unit}{each}, without cache",
            f" {unit}",
            size,
            noun,
            limit,
        )

    def _metrics(self) -> Iterator[Plot]:
        """A plot of each declared metric that asks for one, unless it was zero throughout."""
        several = len(self._report["nodes"]) > 1
        for metric, series in self._samples.metrics.items():
            highest = float(np.fmax.reduce(np.fmax(series.high, -series.low)))
            if highest > 0:
                scale, suffix, unit = _axis(metric, highest)
                if metric.scope == "node":
                    unit += " on the whole node, with other jobs"
                elif several:
                    unit += " per node"
                noun = "node" if several else ""
                for plot in self._timeline(series, metric.label, unit, suffix, scale, noun):
                    if suffix == "%" and highest <= 1:  # Or a share of 0.1% would fill the plot.
                        plot.figure["layout"]["yaxis"] |= {"range": [0, 104], "dtick": 25}
                    yield plot

    def _timeline(
        self,
        series: Envelope,
        title: str,
        unit: str,
        suffix: str,
        scale: float,
        noun: str,
        limit: tuple[str, float] | None = None,
    ) -> Iterator[Plot]:
        """The mean within the range of all readings; nothing, if there were none."""
        if not series.measured:
            return
        low, mean, high = series.low / scale, series.mean() / scale, series.high / scale
        edge = {"color": "var(--band-edge)", "width": 1}
        data = [
            self._line("lowest", low, suffix, edge),
            self._line("highest", high, suffix, edge),
            self._line("mean", mean, suffix, {"color": _MEAN, "width": 1.5}),
        ]
        data += [self._fill(low, high), *self._lone_points(mean, high)]
        keys = [
            Key("mean", _MEAN),
            Key(f"range of all {noun}s" if noun else "range", "var(--band)", "area"),
        ]
        shapes, top = self._phase_lines(), float(np.nanmax(high))
        if limit:
            across = {"xref": "paper", "x0": 0, "x1": 1, "y0": limit[1], "y1": limit[1]}
            shapes.append(_rule(across, _LIMIT, "4px,3px") | {"layer": "above"})
            keys.append(Key(f"{limit[0]}: {round(limit[1], 1):,g}{suffix}", _LIMIT, "dashed"))
            top = max(top, limit[1])
        yaxis = {
            "range": [1.08 * min(0, float(np.nanmin(low))), 1.08 * max(0, top) or 1],
            "ticksuffix": suffix,
            "nticks": 5,
        }
        layout = self._layout(yaxis, shapes=shapes, hovermode="x unified")
        yield Plot(title, unit, {"data": data, "layout": layout}, 150, keys)

    def _line(self, name: str, values: Array, suffix: str, line: Figure) -> Figure:
        return self._steps_along_x(1) | {
            "name": name,
            "y": _rounded(values),
            "mode": "lines",
            "line": line,
            "hovertemplate": f"%{{y:,.3~r}}{suffix}",
        }

    def _fill(self, low: Array, high: Array) -> Figure:
        """A closed shape for each stretch of readings. Plotly's own fill would bridge the gaps."""
        centres, xs, ys = self._centres(), [], []
        for bins in _stretches(high):
            xs += [centres[bins], centres[bins][::-1], np.array([np.nan])]
            ys += [high[bins], low[bins][::-1], np.array([np.nan])]
        shape = {"x": np.concatenate(xs).round(5), "y": _rounded(np.concatenate(ys))}
        style = {"mode": "none", "fill": "toself", "fillcolor": "var(--band)"}
        return shape | style | {"hoverinfo": "skip"}

    def _lone_points(self, mean: Array, high: Array) -> Iterator[Figure]:
        """A line cannot show a reading that has a gap on each side."""
        if lone := [bins[0] for bins in _stretches(mean) if len(bins) == 1]:
            points = {"x": self._centres()[lone], "y": _rounded(high[lone]), "hoverinfo": "skip"}
            yield points | {"mode": "markers", "marker": {"color": _MEAN, "size": 5}}

    def _gpu_heat_map(self) -> Plot:
        samples, report = self._samples, self._report
        names = [gpu_label(report, gpu) for gpu in report["gpus"]]
        unit = "% of the time busy"
        if samples.gpus_per_row > 1:
            unit += f"; a row is the least busy of {samples.gpus_per_row} GPUs"
        return self._heat_map("GPU", unit, names, samples.gpus_per_row, samples.heat)

    def _core_heat_map(self) -> Iterator[Plot]:
        samples, nodes = self._samples, self._report["nodes"]
        if len(samples.core_names) < 2:
            return
        names = [f"{node}:{cpu}" if len(nodes) > 1 else cpu for node, cpu in samples.core_names]
        unit = "% of the time busy"
        if any(node["cores"] and node["cores"]["scope"] == "node" for node in nodes):
            unit += ", with whatever else ran on it"
        if samples.cores_per_row > 1:
            unit += f"; a row is the busiest of {samples.cores_per_row} cores"
        yield self._heat_map("core", unit, names, samples.cores_per_row, samples.core_heat)

    def _heat_map(
        self, noun: str, unit: str, names: Sequence[str], per_row: int, fractions: Sequence[Array]
    ) -> Plot:
        """How busy each GPU or core was. Each of `fractions` stands for `per_row` of the names."""
        rows = [
            " to ".join(dict.fromkeys([names[at], names[at : at + per_row][-1]]))
            for at in range(0, len(names), per_row)
        ]
        heat = self._steps_along_x(self._samples.bins_per_column) | {
            "type": "heatmap",
            "y": rows,
            "z": (100 * np.array(fractions)).round(),
            "zmin": 0,
            "zmax": 100,
            "colorscale": [
                [0, "var(--heat-low)"],
                [0.5, "var(--heat-middle)"],
                [1, "var(--heat-high)"],
            ],
            "showscale": False,
            "hoverongaps": False,
            "ygap": int(len(rows) <= 32),
            "hovertemplate": noun + " %{y}<br>%{z}% busy at %{x}<extra></extra>",
        }
        ticks = range(0, len(rows), -(-len(rows) // _MOST_GPUS_NAMED))
        yaxis = {
            "type": "category",
            "range": [len(rows) - 0.5, -0.5],
            "showgrid": False,
            "tickvals": [rows[at] for at in ticks],
            "ticktext": [_tail(names[at * per_row]) for at in ticks],
            "tickfont": {"size": 10},
        }
        height = 32 + max(min(16 * len(rows), 256), 4 * len(rows), 24)
        figure = {"data": [heat], "layout": self._layout(yaxis)}
        return Plot(f"Each {noun}", unit, figure, height, [Key("0 to 100%", "", "ramp")])

    def _bands(self) -> Iterator[Plot]:
        steps = self._samples.steps
        lanes = step_lanes(steps)
        labels = ["Steps"][: len(lanes)] + [""] * (len(lanes) - 1)
        data = [self._bars(at, lane, {}) for at, lane in enumerate(lanes)]
        notes = []
        if (drawn := sum(map(len, lanes))) < len(steps):
            notes.append(f"{drawn:,} of {len(steps):,} steps, longest first")
        if self._phases:
            data.append(self._bars(len(data), self._phases, self.phase_colours))
            labels.append("Phases")
        if self._phases != self._samples.phases:
            notes.append("phases change too often to draw, so a band is the main one of its time")
        if data:
            yaxis = {"tickvals": list(range(len(data))), "ticktext": labels, "showgrid": False}
            layout = self._layout(yaxis | {"range": [len(data) - 0.5, -0.5]}, barmode="overlay")
            layout |= {"uniformtext": {"mode": "hide", "minsize": 11}, "hovermode": "closest"}
            title = " and ".join(filter(None, labels)).capitalize()
            keys = [
                Key(n, c, "area faint") for n, c in self.phase_colours.items() if c != OTHERS_COLOUR
            ]
            figure = {"data": data, "layout": layout}
            yield Plot(title, "; ".join(notes), figure, 32 + _LANE_PIXELS * len(data), keys)

    def _bars(self, lane: int, bands: list[Stretch], colours: dict[str, str]) -> Figure:
        return {
            "type": "bar",
            "orientation": "h",
            "y": [lane] * len(bands),
            "base": [round(band.start / self._seconds, 6) for band in bands],
            "x": [round((band.end - band.start) / self._seconds, 6) for band in bands],
            "width": 0.86,
            "text": [band.name for band in bands],
            "textposition": "inside",
            "insidetextanchor": "middle",
            "textangle": 0,
            "textfont": {"color": "var(--text)"},
            "hovertext": [f"{b.name}: {units.duration(b.end - b.start)}" for b in bands],
            "hoverinfo": "text",
            "marker": {
                "color": [colours.get(b.name, OTHERS_COLOUR) for b in bands]
                if colours
                else "var(--step)",
                "opacity": 0.5 if colours else 1,
                "line": {"color": "var(--panel)", "width": int(len(bands) <= 100)},
            },
        }

    def _phase_lines(self) -> list[Figure]:
        few = self._phases if len(self._phases) <= _MOST_PHASE_LINES else []
        starts = [phase.start / self._seconds for phase in few if phase.start > self.bin_seconds]
        places = ({"yref": "paper", "y0": 0, "y1": 1, "x0": x, "x1": x} for x in starts)
        return [_rule(place, "var(--step)", "solid") for place in places]

    def _layout(self, yaxis: Figure, **more: object) -> Figure:
        first, last = self._samples.edges[[0, -1]] / self._seconds
        xaxis = {"range": [first, last], "ticksuffix": f" {self._unit}", "hoverformat": ",.4~r"}
        fixed = {"automargin": False}
        axes = {"xaxis": xaxis | fixed | {"tickangle": 0}, "yaxis": yaxis | fixed}
        return axes | {"margin": MARGIN, "showlegend": False} | self._clock | more

    def _steps_along_x(self, bins: int) -> Figure:
        width = bins * self.bin_seconds / self._seconds
        return {"x0": self._samples.edges[0] / self._seconds + width / 2, "dx": width}

    def _centres(self) -> Array:
        return (self._samples.edges[:-1] + self.bin_seconds / 2) / self._seconds


def time_unit(span_seconds: float) -> tuple[int, str]:
    """The unit of a time axis of this length: its seconds, and its symbol."""
    return (
        (3600, "h") if span_seconds > 3 * 3600 else (60, "min") if span_seconds > 600 else (1, "s")
    )


def _clock(report: Report, unit_seconds: int) -> tuple[Figure, str | None]:
    """What page.js needs in a layout to show the time of day, and the sentence that says it does.

    The offset from UTC is that of the job's start throughout, so that the axis never jumps.
    """
    start = report["job"]["start_unix_seconds"]
    if start is None or unit_seconds == 1:
        return {}, None
    local = time.localtime(start)
    meta = {"zero_seconds": start + local.tm_gmtoff, "unit_seconds": unit_seconds}
    return {"meta": meta}, f"Close up, they show the time of day in {local.tm_zone}."


def _axis(metric: Metric, highest: float) -> tuple[float, str, str]:
    """What to divide a metric's values by, the suffix of its ticks, and its unit in words.

    A counter is drawn as its rate, so one that counts seconds becomes a share of the time.
    """
    is_rate = metric.kind == "counter"
    if is_rate and metric.unit == "seconds":
        return 0.01, "%", "% of the time"
    if not is_rate and metric.unit == "fraction":
        return 0.01, "%", "%"
    scale, unit = 1, metric.unit
    if metric.unit == "bytes":
        sizes = (2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")
        scale, unit = next((size for size in sizes if highest >= size[0]), (1, "B"))
    if is_rate:
        unit = "per second" if unit == "count" else f"{unit} per second"
    return scale, "", unit


def _rule(place: Figure, colour: str, dash: str) -> Figure:
    line = {"color": colour, "width": 1, "dash": dash}
    return place | {"type": "line", "layer": "below", "line": line}


def _stretches(values: Array) -> list[NDArray[np.intp]]:
    """The indices of each run of values between gaps."""
    known = np.flatnonzero(~np.isnan(values))
    return np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.4g}") for value in values]


def _common(values: Sequence[float | None]) -> float | None:
    """One line cannot stand for limits that differ."""
    return values[0] if len(set(values)) == 1 else None


def _tail(name: str) -> str:
    """Nodes' names differ at the end."""
    return name if len(name) <= _LONGEST_TICK else f"…{name[1 - _LONGEST_TICK :]}"
