"""The text format of reports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TextIO

from kempnerpulse.reports.model import Report

from .job import show_report
from .screen import Screen


def write_reports(reports: Sequence[Report], out: TextIO) -> None:
    """Write reports as text."""
    screen = Screen(out)
    with screen:  # This gathers the lines, and writes them at once.
        show_reports(reports, screen)


def show_reports(reports: Sequence[Report], screen: Screen) -> None:
    """Print reports. The usual single run does not wait for the code that groups several."""
    if len(reports) == 1:
        show_report(reports[0], screen)
    else:
        from .job_array import show_grouped

        show_grouped(reports, screen)
