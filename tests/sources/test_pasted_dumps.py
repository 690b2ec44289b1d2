"""Dumps as people paste them into notes and tickets, and files that only look like dumps."""

import json

import pytest

from tests.support import kpulse_in_process
from tests.support.bills import as_json


@pytest.fixture
def add(tmp_path):
    def add(text, *options, status=0):
        (tmp_path / "dump").write_text(text)
        return kpulse_in_process("import", "sacct", tmp_path / "dump", *options, status=status)

    return add


def test_titles_may_stand_between_fixed_width_rows_without_a_header(add):
    row = "{:<12} {:>10} {:>10} {:>10} {:>10} \n".format
    parts = (
        f"try {n}\n{row(n, 'a', 2, '01:00:00', '')}{row(f'{n}.0', 'b', 2, '01:00:00', '1G')}"
        for n in (1, 2)
    )
    add("".join(parts), "--columns", "JobID,JobName,AllocCPUS,Elapsed,MaxRSS")
    assert [(row["jobs"], row["core_hours"]) for row in as_json("accounts")] == [(2, 4)]


def test_a_jobcomp_log_is_named(add):
    assert "jobcomp/filetxt" in add("JobId=1 UserId=a(1) JobState=COMPLETED\n", status=1).stderr


def test_a_markdown_fence_is_no_part_of_the_last_name(add):
    add("```\nJobID|Elapsed|JobName\n1|01:00:00|train\n```\n")
    assert [run["name"] for run in as_json("jobs", "--all")] == ["train"]


def test_numbers_may_be_text_in_json(add):
    tres = [{"type": "cpu", "count": "4"}, {"type": "gres", "name": "gpu", "count": "2"}]
    job = {"job_id": "5", "time": {"start": "1772323200", "elapsed": "3600"}}
    add(json.dumps({"jobs": [job | {"tres": {"allocated": tres}}]}))
    assert [(row["core_hours"], row["gpu_hours"]) for row in as_json("accounts")] == [(4, 2)]
