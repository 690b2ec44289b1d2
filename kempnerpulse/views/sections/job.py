"""The list of a run's sections.

To add one, write a function that takes the report and `brief` and returns a `Section`, and give it
a line in `_SECTIONS`. The terminal and the page then both show it.
"""

from __future__ import annotations

from kempnerpulse.reports.model import Report

from .energy import energy_section
from .hardware import gpus_section, nodes_section
from .metrics import metrics_section
from .model import Section
from .processes import processes_section
from .steps import phases_section, steps_section
from .waiting import waiting_section

# From the parts to the whole.
_SECTIONS = (
    nodes_section,
    gpus_section,
    steps_section,
    phases_section,
    processes_section,
    waiting_section,
    metrics_section,
    energy_section,
)


def job_sections(report: Report, brief: bool = False) -> list[Section]:
    """The run's sections that have anything to show. Brief ones are made to fit one screen."""
    sections = (section(report, brief) for section in _SECTIONS)
    return [section for section in sections if section.rows]
