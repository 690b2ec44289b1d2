"""A report inside a notebook."""

from __future__ import annotations

import html
import io

from kempnerpulse.reports.model import Report

from .terminal.reports import write_reports


def report_html(report: Report) -> str:
    """The terminal's report. It needs no script, so it also shows in an untrusted notebook."""
    write_reports([report], text := io.StringIO())
    return f'<pre style="line-height: 1.25">{html.escape(text.getvalue())}</pre>'
