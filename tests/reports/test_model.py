"""The report's types and its documentation say what real reports hold, key for key."""

import re
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from kempnerpulse.core.config import load_settings
from kempnerpulse.core.job import Job
from kempnerpulse.reports import model
from kempnerpulse.reports.build import build_report
from kempnerpulse.reports.compare import Compared, Comparison, compare
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.lookup import find_runs
from kempnerpulse.reports.model import JobFacts, Report
from tests.support import ROOT, kpulse
from tests.support.pinned import FINDING_JOBS, build_site

PARTS = {
    one for one in vars(model).values() if is_typeddict(one) and one.__module__ == model.__name__
}


def check(value, hint, where, met):
    """Fail unless the value is of this type. `met` collects the TypedDicts that occurred."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        if value is None or value in literals(hint):
            assert value is not None or NoneType in arguments, where
        else:
            (wanted,) = (one for one in arguments if one is not NoneType and could_be(value, one))
            check(value, wanted, where, met)
    elif is_typeddict(hint):
        hints = get_type_hints(hint)
        assert value.keys() == hints.keys(), where
        met.add(hint)
        for key, inner in hints.items():
            check(value[key], inner, f"{where}.{key}", met)
    elif origin is Literal:
        assert value in arguments, where
    elif origin is list:
        assert type(value) is list, where
        for item in value:
            check(item, arguments[0], f"{where}[]", met)
    elif origin is dict:
        for key, item in value.items():
            check(key, arguments[0], where, met)
            check(item, arguments[1], f"{where}.{key}", met)
    else:
        assert could_be(value, hint), f"{where} is {value!r}"


def literals(union):
    return [
        value for one in get_args(union) if get_origin(one) is Literal for value in get_args(one)
    ]


def could_be(value, hint):
    if hint in (Any, object):
        return True
    kind = dict if is_typeddict(hint) else get_origin(hint) or hint
    return type(value) is kind or (kind is float and type(value) is int)


def test_real_reports_match_their_types_and_docs(store, config):
    build_site(store, config)
    kpulse("run", "--quiet", "--job-id", "own", "--", "true")  # Only this has a sampler's cost.
    settings = load_settings()
    jobs = ["1", "2", "3", "20", "7", "8", "own", *FINDING_JOBS]
    reports = [report for job in jobs for report in find_reports(job, settings, print)]
    reports.append(build_report(find_runs("1", settings)[0][1], settings, live_age_seconds=5))
    met = set()
    for report in reports:
        check(report, Report, f"job {report['job']['id']}", met)
    assert met >= PARTS

    comparison = compare(reports[0], reports[1])
    check(comparison, Comparison, "comparison", met)
    assert tuple(comparison["changes"]) == get_args(Compared)

    documented = set(re.findall(r"\w+", (ROOT / "docs/reports.md").read_text()))
    public = PARTS - {model.AppliedFactors}  # The page on configuration has those.
    assert {key for part in public for key in get_type_hints(part)} <= documented


def test_a_reports_job_has_every_fact_of_a_stored_job():
    assert get_type_hints(JobFacts).keys() == get_type_hints(Job).keys() | {"node_count"}
