"""`kpulse verify` and the daily comparison against a real slurmdbd, with rows changed by SQL."""

import json

import pytest
from pytest import approx

from tests.support import eventually
from tests.support.cluster.database import sql


def update(lab, job, changes):
    sql(lab, f"UPDATE lab_job_table SET {changes} WHERE id_job = {job}")


def verify(lab, options=""):
    done = lab.run(f"kpulse verify {options} --format json")
    result = json.loads(done.stdout)
    assert done.returncode == (0 if result["ok"] else 1), done.stderr
    return result


def core_hours(lab, name):
    return [row["core_hours"] for row in lab.json(f"jobs --all --name {name}")]


@pytest.mark.slow
def test_late_and_corrected_records_and_lost_files_are_mended(lab):
    store = lab.root / "verified-store"
    lab.sh(f"install -d -o kpulse {store}")
    with lab.without_hooks():
        job = lab.submit("true", "-J held-back -c 2 --gres=gpu:1")
        lab.settle()
    eventually(lambda: "COMPLETED" in lab.sh(f"sacct -nPX -j {job} -o State"))
    array = lab.submit("sleep 1", "--array=1-2 --gres=gpu:1", "bob")
    lab.settle()
    eventually(lambda: lab.sh(f"sacct -nPX -j {array} -o State").split() == ["COMPLETED"] * 2)

    # The job ran for an hour and ended three hours ago, and its record is not there yet.
    times = ", ".join(
        f"time_{n} = UNIX_TIMESTAMP() - 14400" for n in ("submit", "eligible", "start")
    )
    update(lab, job, f"{times}, time_end = time_start + 3600")
    row = f"FROM lab_job_table WHERE id_job = {job}"
    sql(lab, f"CREATE TABLE held_back AS SELECT * {row}; DELETE {row}")
    site = f"--store {store}"
    lab.sh(f"kpulse sync {site}")
    assert (core_hours(lab, f"held-back {site}"), verify(lab, site)["ok"]) == ([], True)

    sql(lab, "INSERT INTO lab_job_table SELECT * FROM held_back; DROP TABLE held_back")
    found = verify(lab, site)["slurm"]
    assert [one["id"] for one in found["jobs"]] == [job]
    assert [sum(day[key] for day in found["days"]) for key in ("core_seconds", "gpu_seconds")] == [
        -7200,
        -3600,
    ]
    lab.sh(f"kpulse sync {site}")
    assert core_hours(lab, f"held-back {site}") == [2]
    checks = json.loads(lab.sh(f"kpulse doctor {site} --format json", check=False))
    (check,) = (check for check in checks if check["id"] == "store.comparison")
    assert (check["status"], "after mending 1 job" in check["message"]) == ("ok", True)

    update(lab, job, "time_end = time_start + 1800")
    assert verify(lab, f"{site} --repair")["slurm"]["mended_jobs"] == 1
    assert core_hours(lab, f"held-back {site}") == [1]

    expected = lab.json(f"accounts {site}")
    lab.sh(f"rm {store}/ledger/v1/new/*")
    assert "verify --repair" in lab.run(f"kpulse accounts {site}").stderr
    assert verify(lab, f"{site} --repair")["ok"]
    assert lab.json(f"accounts {site}") == [approx(row) for row in expected]
    assert {path.stat().st_uid for path in store.rglob("*")} == {store.stat().st_uid}
