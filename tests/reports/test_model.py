"""The report's types and its documentation say what real reports hold, key for key."""

import re
from typing import get_args, get_type_hints, is_typeddict

from kempnerpulse.core.config import load_settings
from kempnerpulse.core.job import Job
from kempnerpulse.reports import model
from kempnerpulse.reports.build import build_report
from kempnerpulse.reports.compare import Compared, Comparison, compare
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.job_facts import JobFacts
from kempnerpulse.reports.lookup import find_runs
from kempnerpulse.reports.model import Report
from tests.support import ROOT, kpulse
from tests.support.hints import assert_of_type
from tests.support.pinned import FINDING_JOBS, build_site

PARTS = {
    one for one in vars(model).values() if is_typeddict(one) and one.__module__ == model.__name__
}


def test_real_reports_match_their_types_and_docs(store, config):
    build_site(store, config)
    kpulse("run", "--quiet", "--job-id", "own", "--", "true")  # Only this has a sampler's cost.
    settings = load_settings()
    jobs = ["1", "2", "3", "20", "7", "8", "own", *FINDING_JOBS]
    reports = [report for job in jobs for report in find_reports(job, settings, print)]
    reports.append(build_report(find_runs("1", settings)[0][1], settings, live_age_seconds=5))
    met = set()
    for report in reports:
        assert_of_type(report, Report, f"job {report['job']['id']}", met)
    assert met >= PARTS

    comparison = compare(reports[0], reports[1])
    assert_of_type(comparison, Comparison, "comparison", met)
    assert tuple(comparison["changes"]) == get_args(Compared)

    documented = set(re.findall(r"\w+", (ROOT / "docs/reports.md").read_text()))
    public = PARTS - {model.AppliedFactors}  # The page on configuration has those.
    assert {key for part in public for key in part.__required_keys__} <= documented


def test_a_reports_job_has_every_fact_of_a_stored_job():
    derived = {"node_count", "suspended_seconds", "task", "workflow_manager", "failed_step_count"}
    stored = get_type_hints(Job).keys() - {"step_records", "rule"}  # They give steps and `task`.
    assert get_type_hints(JobFacts).keys() == stored | derived
