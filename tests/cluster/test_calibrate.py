"""Calibrations by an admin and by a user, and the jobs that follow them."""

import json
import shlex
import shutil

import pytest

from tests.support import burn, planted
from tests.support.cluster.lab import USERS


@pytest.fixture
def calibrate(lab):
    """With planted timings, since a test machine is seldom quiet."""
    script = shutil.copy(planted.__file__, lab.root / "bin")

    def run(winner, user=None, env=""):
        command = f"{env} python {script} {winner} calibrate --level quick --format json"
        return json.loads(lab.sh(f"umask 077; {command}", user))

    yield run
    shutil.rmtree(lab.store / "calibration", ignore_errors=True)


def test_a_real_calibration_inside_a_job_keeps_its_deadline(lab):
    command = "kpulse calibrate --level quick --budget 10 --format json"
    home = f"XDG_DATA_HOME={lab.work}/in-a-job"
    report = json.loads(lab.sh(f"{home} srun -c1 --gres=gpu:2 {command}", "ada"))
    evidence = report["evidence"]
    assert report["seconds"] <= 10
    assert report["status"] in ("published", "inconclusive")
    assert (report["allocation"]["cpus"], evidence["store"]) == (1, "personal")
    assert evidence["skipped"][0]["stage"] == "placement"
    assert len(evidence["probes"]["gpus"]) == 2
    assert {"cpu", "memory"} <= {one["name"] for one in evidence["probes"]["collectors"]}


def test_later_jobs_show_the_settings_that_were_published_for_them(lab, calibrate):
    def used(report):
        sampler = report["nodes"][0]["sampler"]
        return sampler["settings_source"], sampler["settings"]

    def own_run(user, name):
        env = f"XDG_DATA_HOME={lab.work}/{user}-data"
        lab.sh(f"{env} kpulse run --quiet --job-id {name} -- sleep 0.5", user)
        return used(json.loads(lab.sh(f"{env} kpulse report {name} --format json", user))[0])

    lab.configure("private = true\n")
    site = calibrate("placement=last")
    personal = calibrate("scheduling=batch", "ada", f"XDG_DATA_HOME={lab.work}/ada-data")
    assert (site["chosen"]["placement"], personal["chosen"]["scheduling"]) == ("last", "batch")
    assert personal["path"].startswith(f"{lab.work}/ada-data/kpulse/")
    # Under root_squash root is nobody, so all that a sampler reads must be open to all.
    lab.sh(f"cat {lab.store}/calibration/*/current/table.json", "bob")
    owners = {path.lstat().st_uid for path in lab.store.glob("calibration/**/*")}
    assert owners == {USERS["kpulse"][0]}

    spin = f"python -c {shlex.quote(burn(1))}"  # On the sampler's one CPU too, to the very end.
    report = lab.report(lab.submit(f"{spin} & {spin}; wait", "-c2 --gres=gpu:1"))
    assert used(report) == ("site", site["chosen"])
    assert report["cpu"]["complete"]
    assert report["cpu"]["seconds"] >= 2
    assert own_run("ada", "mine") == ("personal", personal["chosen"])
    assert own_run("bob", "his") == ("site", site["chosen"])
