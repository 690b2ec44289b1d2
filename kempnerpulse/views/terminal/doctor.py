"""Doctor's checks in a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from kempnerpulse.core.units import count

from .screen import Screen

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


def show_checks(checks: Sequence[tuple[str, str, str, str | None]], screen: Screen) -> None:
    """Print each check's id, status, message and remedy, and then count the problems.

    Lines break only at spaces, so that paths and commands can be copied.
    """
    topics = [name.partition(".")[0] for name, *_ in checks]
    width = max(map(len, topics))
    margin = len("warning  ") + width + 2
    for topic, (_, status, message, remedy) in zip(topics, checks, strict=True):
        head = screen.text(f"{status:9}", _STYLES[status]) + screen.text(f"{topic:{width + 2}}")
        for text, style in ((message, ""), (remedy and f"Remedy: {remedy}", "bold")):
            for line in textwrap.wrap(
                screen.text(text or "").plain,
                max(screen.width - margin, 30),
                break_long_words=False,
                break_on_hyphens=False,
            ):
                screen.print(head + screen.text(line, style), soft_wrap=True)
                head = screen.text(" " * margin)
    statuses = [status for _, status, *_ in checks]
    screen.line()
    screen.line(f"{statuses.count('failed')} failed, {count(statuses.count('warning'), 'warning')}")
