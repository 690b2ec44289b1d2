"""A running job's plots. Its samples are still on its nodes, so they show its report's trends."""

from __future__ import annotations

from collections.abc import Iterator

from kempnerpulse.reports.model import Report
from kempnerpulse.reports.trends import BUILT_IN_TRENDS

from .job_plots import MARGIN, Key, Plot, time_unit
from .page import SERIES_COLOURS

# For each trend: its title, its unit, the suffix of its ticks, and what its points are divided by.
_AXES = {
    "gpu_busy_fraction": ("GPU activity", "% of the time", "%", 0.01),
    "gpu_watts": ("GPU power", "W of all GPUs", " W", 1),
    "cpu_cores": ("CPU", "cores in use", "", 1),
    "memory_bytes": ("Memory", "GiB, without cache", " GiB", 2**30),
}


class LiveTimelines:
    """The plots of a run so far, with the same attributes as `Timelines`."""

    clock_note = None

    def __init__(self, report: Report) -> None:
        self._report = report
        job = report["job"]
        self._span_seconds = (job["elapsed_seconds"] or 0) + (job["suspended_seconds"] or 0)
        self.bin_seconds = self._span_seconds / max([1, *map(len, report["trends"].values())])
        self.plots = list(self._plots()) if self._span_seconds else []

    def _plots(self) -> Iterator[Plot]:
        seconds, symbol = time_unit(self._span_seconds)
        for name, (title, unit, suffix, scale) in _AXES.items():
            points = self._report["trends"].get(name, [])
            if not (known := [point for point in points if point is not None]):
                continue
            width = self._span_seconds / seconds / len(points)
            bars = {
                "type": "bar",
                "x0": width / 2,
                "dx": width,
                "y": [None if point is None else point / scale for point in points],
                "hovertemplate": f"%{{y:,.3~r}}{suffix}<extra></extra>",
            }
            top = max(BUILT_IN_TRENDS[name].full_scale(self._report) or 0, *known) / scale
            xaxis = {"range": [0, self._span_seconds / seconds], "ticksuffix": f" {symbol}"}
            yaxis = {"range": [0, 1.04 * top or 1], "ticksuffix": suffix, "nticks": 5}
            layout = {
                "xaxis": xaxis | {"automargin": False},
                "yaxis": yaxis | {"automargin": False},
                "margin": MARGIN,
                "bargap": 0.05,
            }
            keys = [Key("mean", SERIES_COLOURS[0], "area")]
            yield Plot(title, unit, {"data": [bars], "layout": layout}, 150, keys)
