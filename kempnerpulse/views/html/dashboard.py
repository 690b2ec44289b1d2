"""The cluster, or one account's statement, as a page. What is not known is left out, and said."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal, ParamSpec, TypeVar

from markupsafe import Markup

from kempnerpulse.analytics import columns, distributions, over_time, totals
from kempnerpulse.analytics.caveats import uncovered
from kempnerpulse.analytics.enums import DataType, MetricCategory, Resolution
from kempnerpulse.analytics.footprint import footprint
from kempnerpulse.analytics.results import UnhealthyGpuDTO, WasterDTO
from kempnerpulse.analytics.timeline import period
from kempnerpulse.analytics.workload import Empty, Workload
from kempnerpulse.core import units
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.maths import ratio
from kempnerpulse.ledger import rollup
from kempnerpulse.ledger.selection import Selection
from kempnerpulse.views import totals_marks
from kempnerpulse.views.labels import heading, tick
from kempnerpulse.views.phrases import SIMULATED
from kempnerpulse.views.sections.by_name import section_by_name
from kempnerpulse.views.sections.model import Column, Link, Section, section_of
from kempnerpulse.views.statement import Statement, unknown_energy

from . import dashboard_plots
from .change import change_of
from .page import SERIES_COLOURS, render

P = ParamSpec("P")
T = TypeVar("T")

_MOST_ROWS = 15
_LEAST_UNHEALTHY_RUNS = 2
_PLACE_KEYS = "partition", "gpu_model"
_GROUP_COLUMNS = (
    "jobs",
    "core_hours",
    "gpu_hours",
    "cpu_efficiency",
    "gpu_efficiency",
    "energy_kwh",
    "co2_kg",
    "embodied_co2_kg",
    "cost",
)


class _Analyses:
    """The results that the page plots. One for which the ledger has no data is None."""

    def __init__(
        self, workload: Workload, step: Resolution | None, by: columns.By, by_energy: columns.By
    ) -> None:
        def stacked(analysis: Callable[..., list[T]], what: str, by: columns.By) -> list[T] | None:
            """The result for each group, or for the whole where the ledger has no groups."""
            grouped = _unless_empty(analysis, workload, what, step, by=by)
            return grouped or _unless_empty(analysis, workload, what, step)

        def whole(analysis: Callable[..., list[T]], *arguments: object) -> T | None:
            results = _unless_empty(analysis, workload, *arguments)
            return results[0] if results else None

        self.cores = stacked(over_time.load, "cores", by)
        self.gpus = stacked(over_time.load, "gpus", by)
        self.energy = stacked(footprint, "energy", by_energy)
        self.colours = dashboard_plots.group_colours(
            self.cores or (), self.gpus or (), self.energy or ()
        )
        self.queue = whole(over_time.load, "jobs", step)
        self.waits = whole(distributions.histogram, "WaitTime")
        self.states = whole(distributions.states, MetricCategory.JOBS, DataType.CORE)
        self.state_hours = whole(distributions.states, MetricCategory.CORE_HOURS, DataType.CORE)
        self.limits = whole(distributions.histogram, "TimelimitRatio")
        self.memory = whole(distributions.histogram, "MemoryRatio")
        self.gpu_use = whole(over_time.gpu_use, step)
        self.mix = whole(totals.workload_mix)


def dashboard(
    workload: Workload,
    resolution: Resolution | None,
    form: Markup | None = None,
    links: Sequence[tuple[str, Link]] = (),
) -> str:
    """The page of a workload. If that is limited to some accounts, it is their statement.

    The web application adds its `form` of filters, and `links` under the heading.
    """
    accounts = list(dict.fromkeys(workload.selection.filters.get("account", ())))
    key = "user" if len(accounts) == 1 else "account"
    workload.expect_many_questions()
    try:
        by_all = totals.consumers(workload, key, *_PLACE_KEYS)
    except Empty as empty:
        raise KpulseError(f"{empty} No page was written.") from None
    groups = rollup.by_one_key(by_all, 0)
    statement = Statement(workload.settings, workload.selection, [key], groups)
    sums = statement.total().sums
    total = statement.total().row()
    listed = groups if accounts else rollup.top(groups, _MOST_ROWS)  # A statement names everyone.
    span = _unless_empty(period, workload)
    clusters = sorted(filter(None, workload.extent.clusters))
    by = columns.by(key, len(SERIES_COLOURS))
    # To rank by energy is to read every hour of every run. Only undated runs rank otherwise here.
    undated = rollup.count_undated(workload.ledger, workload.selection)
    with_energy = (name for (name,), own in groups.items() if own.energy.joules is not None)
    by_energy = by if undated else by._replace(ranked=tuple(with_energy))
    unhealthy = _unless_empty(totals.unhealthy_gpus, workload, _LEAST_UNHEALTHY_RUNS)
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
        undated=undated,
        caveats=[*unknown_energy(statement.total()), *uncovered(workload)],
        judged={
            "CPU": ratio(sums.get("judged_core_seconds"), sums.get("core_seconds")),
            "GPU": ratio(sums.get("judged_gpu_seconds"), sums.get("gpu_seconds")),
        },
        key=key,
        total=total,
        marks=totals_marks.marks_of(statement.total()),
        energy=statement.total().energy,
        form=form,
        change=change_of(workload, statement.total()),
        groups=_groups_section(key, listed, statement.total(), workload.selection),
        places=list(_place_sections(by_all, workload.selection)),
        links=[("The jobs behind these figures", _link("jobs", workload.selection)), *links],
        wasters=_wasters_section(key, _unless_empty(totals.wasters, workload, by) or ()),
        unhealthy=_unhealthy_section(unhealthy or ()),
        logs=totals.logs_metrics(workload, total),
        currency=workload.settings.cost.currency,
        notes=statement.notes(),
        found=_Analyses(workload, resolution, by, by_energy),
        figures=dashboard_plots,
        tick=tick,
    )


def _unless_empty(analysis: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    with suppress(Empty):
        return analysis(*args, **kwargs)
    return None


def _link(page: Literal["jobs", "dashboard"], selection: Selection, **only: str) -> Link:
    """A link that keeps the page's period and filters, and narrows them to `only`."""
    edges = {"since": selection.since, "until": selection.until}
    period = {
        name: datetime.fromtimestamp(edge).astimezone().isoformat(timespec="seconds")
        for name, edge in edges.items()
        if math.isfinite(edge)
    }
    whose = {"whose": "all"} if page == "jobs" else {}
    return Link(page, {**selection.filters, **period, **whose, **only})


def _place_sections(
    by_all: Mapping[rollup.Label, rollup.Totals], selection: Selection
) -> Iterator[Section]:
    """The tables by partition and by GPU model, where there is more than one."""
    for position, key in enumerate(_PLACE_KEYS, 1):
        groups = rollup.by_one_key(by_all, position)
        if key == "gpu_model":
            groups = {name: sums for name, sums in groups.items() if sums.row()["gpu_hours"]}
        if len(groups) > 1:
            whole = rollup.Totals.of(groups.values())
            yield _groups_section(key, rollup.top(groups, _MOST_ROWS), whole, selection)


def _groups_section(
    key: str,
    groups: Mapping[rollup.Label, rollup.Totals],
    whole: rollup.Totals,
    selection: Selection,
) -> Section:
    lines = [(name, sums) for (name,), sums in groups.items()]
    if has_total := len(lines) > 1:
        lines.append(("Total", whole))
    rows = [{key: name, **sums.row()} for name, sums in lines]
    marks = [totals_marks.marks_of(sums) for _, sums in lines]
    known = [name for name in _GROUP_COLUMNS if whole.row().get(name) is not None]
    title = f"Use, energy, CO₂ and cost by {key.replace('gpu_', 'GPU ')}"
    section = section_by_name(title, rows, [key, *known], marks=marks, has_total=has_total)
    shown = [sums for _, sums in lines]
    linked = list(section.rows)
    for at, (name,) in enumerate(groups):
        if name != rollup.OTHERS:
            only = {key: "unknown" if name == rollup.name_if_absent(key) else name}
            link = _link("dashboard" if key == "account" else "jobs", selection, **only)
            linked[at] = linked[at]._replace(links={0: link})
    notes = [*totals_marks.gpu_legend(shown), *totals_marks.legend(shown)]
    return section._replace(rows=linked, notes=notes)


def _wasters_section(key: str, wasters: Sequence[WasterDTO]) -> Section:
    described: list[Column[WasterDTO]] = [
        Column(heading(key), lambda waster: waster.group, left=True),
        Column("Runs", lambda waster: waster.runs, "{:,}".format),
        Column("Measured GPU-hours", lambda waster: waster.measured_gpu_hours),
        Column("Idle GPU-hours", lambda waster: waster.idle_gpu_hours),
        Column("GPU efficiency", lambda waster: waster.gpu_efficiency, units.percent),
    ]
    return section_of("Idle GPU-hours", described, wasters)


def _unhealthy_section(gpus: Sequence[UnhealthyGpuDTO]) -> Section:
    described: list[Column[UnhealthyGpuDTO]] = [
        Column("Node", lambda gpu: gpu.node, left=True),
        Column("GPU", lambda gpu: gpu.uuid, left=True),
        Column("Model", lambda gpu: gpu.model, left=True),
        Column("Runs", lambda gpu: gpu.runs, str),
        Column("Hot or throttled", lambda gpu: gpu.hot_runs, str),
        Column("With errors", lambda gpu: gpu.warning_runs, str),
        Column("With failed memory", lambda gpu: gpu.critical_runs, str),
    ]
    count = units.count(len(gpus), "GPU")
    note = f"{count} hot, throttled or in error in two runs or more. The worst come first."
    return section_of("GPUs to look at", described, gpus[:_MOST_ROWS], [note])
