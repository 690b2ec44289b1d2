"""The types of a calibration's JSON are those of a simulated one."""

import json
import os

from kempnerpulse.admin.calibration.controller import calibrate
from kempnerpulse.reports.calibration import Estimate, Probes, ReportJson, Verdict
from tests.support.hints import assert_of_type
from tests.support.planted import plant


def test_a_calibration_has_every_key_that_the_terminal_reads(monkeypatch):
    plant(monkeypatch.setattr, "scheduling=batch")
    report = calibrate("standard", cpus=[min(os.sched_getaffinity(0))]).as_dict()
    met = set()
    assert_of_type(json.loads(json.dumps(report)), ReportJson, "report", met)
    assert met >= {Estimate, Probes, Verdict}
