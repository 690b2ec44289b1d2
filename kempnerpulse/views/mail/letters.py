"""The letters about one job: a policy's warning, its cancel, and the report at the job's end."""

from __future__ import annotations

import io
import time
from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.archive.store.policy_log import Action
from kempnerpulse.core import units
from kempnerpulse.core.job import whole_id
from kempnerpulse.core.oversight_settings import MailSettings, Policy
from kempnerpulse.reports import arrays
from kempnerpulse.reports.finding_model import FindingJson
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.suggestion_model import Suggestion
from kempnerpulse.views import phrases, together
from kempnerpulse.views.sections.job import job_sections
from kempnerpulse.views.sections.model import Section
from kempnerpulse.views.sections.runs import members_section, requeued_section
from kempnerpulse.views.terminal.reports import show_reports
from kempnerpulse.views.terminal.screen import Screen

from .letter import Letter, Verbatim, fill


def warning_letter(action: Action, policy: Policy, mail: MailSettings) -> Letter:
    """The warning of a job's owner."""
    cancel = action["cancel_unix_seconds"]
    subject = f"Job {action['id']} {'hangs' if action['finding'] == 'hang' else 'is idle'}"
    if cancel:
        subject += " and will be cancelled"
    if action["step"] == "warn-again":
        subject = f"Second warning: j{subject[1:]}"
    context = {
        "job": action,
        "cancel_time": _minute(cancel) if cancel else None,
        "may_keep": policy.allow_keep,
        "only_gpus_count": bool(action["gpus"]) and action["finding"] != "hang",
    }
    return fill("warning", f"{subject} ({action['name']})", mail, **context)


def cancel_letter(action: Action, mail: MailSettings) -> Letter:
    """The notice that a policy has cancelled a job."""
    subject = f"Job {action['id']} was cancelled for doing no work ({action['name']})"
    return fill("cancelled", subject, mail, job=action, cancel_time=_minute(action["unix_seconds"]))


def _minute(unix_seconds: float) -> str:
    """A time with its zone. It is cut to the minute, so that it is never later than a cancel."""
    return time.strftime("%F %H:%M %Z", time.localtime(unix_seconds))


class Sheet(NamedTuple):
    """What the HTML of a report shows, whether of one run or of several."""

    title: str
    state: str
    facts: list[str]
    alerts: list[str]
    efficiencies: list[phrases.Efficiency]
    findings: list[FindingJson]
    verdict: str  # In place of findings.
    suggestion: Suggestion | None
    sections: list[Section]
    notes: list[str]
    currency: str | None
    command: str


def report_letter(subject: str, reports: Sequence[Report], mail: MailSettings) -> Letter:
    """The report of a job that has ended. Its text is what `kpulse report` prints."""
    text = io.StringIO()
    screen = Screen(text)
    screen.width = 78
    show_reports(reports, screen)
    kind, runs = arrays.group_runs(reports)[-1]
    sheet = _of_members(runs, kind == "array") if kind in ("array", "heterogeneous") else _of(runs)
    context = {"reports": reports, "report_text": Verbatim(text.getvalue()), "sheet": sheet}
    return fill("report", subject, mail, **context)


def _of(runs: Sequence[Report]) -> Sheet:
    """The sheet of a job's last run, with a table of all if it was requeued."""
    report = runs[-1]
    alerts = phrases.SIMULATED if report["simulated"] else None, phrases.cancellation(report)
    return Sheet(
        title=phrases.title(report),
        state=phrases.state(report),
        facts=list(filter(None, (phrases.owner(report), phrases.allocation(report)))),
        alerts=list(filter(None, alerts)),
        efficiencies=list(phrases.efficiencies(report)),
        findings=report["findings"],
        verdict=phrases.no_findings(report),
        suggestion=report["suggestion"] if report["findings"] else None,
        sections=job_sections(report, brief=True) + ([requeued_section(runs)] if runs[1:] else []),
        notes=[phrases.provenance(report), *phrases.notes(report)],
        currency=report["cost"]["currency"],
        command=f"kpulse report {report['job']['id']}",
    )


def _of_members(members: list[Report], is_array: bool) -> Sheet:
    first = members[0]
    totals = arrays.totals(members)
    judged = sum(member["judged"] for member in members)
    return Sheet(
        title=together.title(members, is_array),
        state=together.states(members),
        facts=list(filter(None, (phrases.owner(first), together.allocation(members, is_array)))),
        alerts=[phrases.SIMULATED] if any(member["simulated"] for member in members) else [],
        efficiencies=list(together.efficiencies(totals)),
        findings=arrays.common_findings(members),
        verdict=f"No findings in the {units.count(judged, 'run')} judged." if judged else "",
        suggestion=arrays.common_suggestion(members) if is_array else None,
        sections=[members_section(members, together.noun(is_array))],
        notes=[
            *together.failures(members),
            together.in_all(members, totals),
            *together.warnings(members, totals),
            *together.unprofiled(members),
            *together.unread(members),
        ],
        currency=first["cost"]["currency"],
        command=f"kpulse report {whole_id(first['job']['id'])}",
    )
