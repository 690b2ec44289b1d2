"""The host collectors and surveys, each by the name of its file in this directory."""

from __future__ import annotations

from importlib import import_module

from .collector import AnyCollector, Roots, Survey
from .scope import JobScope

COLLECTORS = (
    "cpu",
    "memory",
    "rapl",
    "pressure",
    "paging",
    "cores",
    "node_meter",
)
SURVEYS = (
    "processes",
    "traffic",
)


def open_collector(name: str, job: JobScope, roots: Roots) -> AnyCollector | None:
    """Load one of `COLLECTORS` and open it. None if this node has nothing for it to read."""
    collector: AnyCollector | None = import_module(f".{name}", __package__).open_collector(
        job, roots
    )
    return collector


def open_survey(name: str, job: JobScope, roots: Roots) -> Survey:
    """Load one of `SURVEYS` and open it, which reads nothing yet."""
    survey: Survey = import_module(f".{name}", __package__).open_survey(job, roots)
    return survey
