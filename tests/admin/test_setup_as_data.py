"""What configuration management needs of `kpulse setup`, and the parts that need no hooks."""

import subprocess

from kempnerpulse.admin.install import systemd
from tests.support import kpulse_in_process
from tests.support.bills import as_json
from tests.support.runs import a_run, load


def test_json_says_whether_anything_changed_and_a_dry_run_shows_the_diff(tmp_path, config):
    setup = "setup", "--prefix", tmp_path / "hooks"
    assert as_json(*setup, "--dry-run")["changed"]
    assert not (tmp_path / "hooks").exists()
    assert as_json(*setup)["changed"]
    again = as_json(*setup)
    assert (again["changed"], again["changes"]) == (False, [])
    assert again["slurm_conf_lines"] == kpulse_in_process(*setup).stdout.splitlines()

    config.write_text('spool = "/var/elsewhere"\n')
    shown = kpulse_in_process(*setup, "--dry-run").stderr
    assert f"--- {tmp_path}/hooks/prolog" in shown
    assert [line[0] for line in shown.splitlines() if "spool=/var/" in line] == list("-+-+")


def test_the_ondemand_application_starts_from_any_python_and_can_be_removed(store, tmp_path):
    load(store, a_run("4242"))
    app = tmp_path / "it's an app"
    assert as_json("setup", "--ondemand", app)["changed"]
    assert not as_json("setup", "--ondemand", app)["changed"]
    (app / "loader.py").write_text(
        "from passenger_wsgi import application\n"
        "print(application.test_client().get('/?user=ada', 'http://x/pun/sys/kpulse').text)"
    )
    for python in (app / "bin/python", "/usr/bin/python3"):
        done = subprocess.run([python, app / "loader.py"], env={}, capture_output=True, text=True)
        assert 'href="/pun/sys/kpulse/job/4242' in done.stdout, done.stderr
    kpulse_in_process("setup", "--ondemand", app, "--remove")
    assert not (app / "manifest.yml").exists()
    assert "Missing option '--prefix'" in kpulse_in_process("setup", "--sync", status=2).stderr


def test_the_metrics_timer_writes_the_chosen_file(tmp_path, monkeypatch):
    monkeypatch.setattr(systemd, "DIRECTORY", tmp_path / "units")
    changes = as_json("setup", "--metrics", "/srv/text files/k.prom", "--dry-run")["changes"]
    assert 'metrics -o "/srv/text files/k.prom"' in changes[0]["diff"]
    assert changes[-1]["what"].endswith("kpulse-metrics.timer")
    assert ".prom" in kpulse_in_process("setup", "--metrics", "/srv/text", status=2).stderr
