"""What `kpulse analyze` writes, for any of the formats for tables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import chain
from typing import TextIO

from kempnerpulse.analytics.enums import ResultStatus
from kempnerpulse.analytics.workload import Empty
from kempnerpulse.core.units import count
from kempnerpulse.ledger.rollup import count_undated
from kempnerpulse.views.formats import Listing
from kempnerpulse.views.phrases import SIMULATED
from kempnerpulse.views.terminal.screen import Screen

from .topics import SECTIONS, TOPICS, Request, Topic

NOTHING = Listing((), lambda out: None, long=True)


def topic_listing(topic: Topic, request: Request, warn: Callable[[str], None]) -> Listing:
    """A topic's result, or else `Empty` is raised. What it leaves out goes to `warn`."""
    workload = request.workload
    view = topic.view(request)
    rows = iter(view.rows)
    first = next(rows, None)
    if first is None:
        raise Empty(ResultStatus.NO_RESULTS)
    goes_by_date = workload.selection.bounded or "time" in first or "month" in first
    if goes_by_date and (undated := count_undated(workload.ledger, workload.selection)):
        warn(f"Left out: {count(undated, 'run')} without a date.")
    for warning in view.warnings:
        warn(warning)

    def show(out: TextIO) -> None:
        screen = Screen(out)
        if workload.simulated:
            screen.line(SIMULATED, "bold magenta")
        screen.line(topic.about, "bold")
        view.show(screen)

    label = {} if "simulated" in first else {"simulated": workload.simulated}
    return Listing((_labelled(row, label) for row in chain([first], rows)), show, long=True)


def _labelled(row: Mapping[str, object], label: Mapping[str, object]) -> Mapping[str, object]:
    """The row with `label`. Columns on what it leaves out are newer, so they stay after that."""
    newer = [name for name in row if label and name.endswith("leaves_out")]
    older = {name: value for name, value in row.items() if name not in newer}
    return {**older, **label, **row}


def list_of_topics() -> Listing:
    """Every topic, with what it shows and the options that it takes."""
    rows = [
        {
            "topic": name,
            "about": topic.about,
            "options": " ".join(f"--{option}" for option in topic.options.split()),
        }
        for name, topic in TOPICS.items()
    ]

    def show(out: TextIO) -> None:
        screen = Screen(out)
        for title, topics in SECTIONS.items():
            screen.line(title, "bold")
            for name, topic in topics.items():
                screen.line(f"  {name:24}{topic.about}")

    return Listing(rows, show, long=True)
