"""Advice: what went wrong in a run, what it wasted, and what to change. See docs/findings.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kempnerpulse.core.config import Settings
from kempnerpulse.reports.finding_model import FindingId, FindingJson, Waste
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.suggestion_model import Suggestion
from kempnerpulse.reports.worth import CORE_HOURS_PER_GIB_HOUR, CORE_HOURS_PER_GPU_HOUR

from .case import Case, Finding
from .needs import Needs, why_it_may_need_more
from .rules import RULES, Rule
from .unchecked import unchecked_kinds, why_not_judged


def add_findings(report: Report, settings: Settings, needs: Needs | None = None) -> None:
    """Set the report's findings and its suggestion, and say what could not be judged.

    `needs` may draw on other runs of the job. Without it, they are this run's own.
    """
    needs = needs or Needs.of([report], settings.findings)
    if cause := why_it_may_need_more(report):
        needs = needs._replace(unknown_because=cause, weighed_elsewhere=False)
    case = Case(report, settings.findings, needs)
    rules = [rule for rule in RULES if case.long_enough or rule.urgent]
    found = [(rule, finding) for rule in rules if (finding := rule.check(case))]
    report["judged"] = case.judged
    report["not_judged"] = why_not_judged(case)
    report["unchecked"] = unchecked_kinds(case)
    report["findings"], report["suggestion"] = _advice(case, found) if found else ([], None)


def _advice(
    case: Case, found: list[tuple[Rule, Finding]]
) -> tuple[list[FindingJson], Suggestion | None]:
    """The causes among what the rules found, the worst first, and their safe lines as one block."""
    from .block import suggestion_for  # A healthy job's report does not wait for these.
    from .cuts import made_safe

    raised = [(rule, safe) for rule, one in found if (safe := made_safe(case, rule.id, one))]
    cause_ids = _causes({rule.id: (*rule.hides, *finding.also_hides) for rule, finding in raised})
    causes = [(rule, finding) for rule, finding in raised if rule.id in cause_ids]
    causes.sort(
        key=lambda cause: (cause[0].urgent, waste_rank(cause[1].at_stake or cause[1].waste)),
        reverse=True,
    )
    suggestion = suggestion_for(case, [finding for _, finding in causes])
    return [_as_json(rule, finding) for rule, finding in causes], suggestion


def _causes(hides: Mapping[FindingId, Sequence[FindingId]]) -> set[FindingId]:
    """The findings that are no other's symptom. Of a circle that hide each other, the first."""
    explained = {one: _with_symptoms(one, hides) for one in hides}
    causes = set()
    while explained:
        cause = max(explained, key=lambda one: len(explained[one]))
        causes.add(cause)
        explained = {one: ids for one, ids in explained.items() if one not in explained[cause]}
    return causes


def _with_symptoms(
    cause: FindingId, hides: Mapping[FindingId, Sequence[FindingId]]
) -> set[FindingId]:
    """A finding, the raised ones that it hides, and those that they hide in turn."""
    found = {cause}
    while more := {symptom for one in found for symptom in hides[one] if symptom in hides} - found:
        found |= more
    return found


def waste_rank(waste: Waste) -> tuple[float, float]:
    """A sort key that grows with the waste: its cost, and then its worth in core-hours."""
    core_hours = (
        (waste["gpu_hours"] or 0) * CORE_HOURS_PER_GPU_HOUR
        + (waste["core_hours"] or 0)
        + (waste["memory_gib_hours"] or 0) * CORE_HOURS_PER_GIB_HOUR
    )
    return waste["cost"] or 0, core_hours


def _as_json(rule: Rule, finding: Finding) -> FindingJson:
    return {
        "id": rule.id,
        "title": finding.title,
        "fault": rule.fault,
        "evidence": finding.evidence,
        "action": finding.action,
        "waste": finding.waste,
    }
