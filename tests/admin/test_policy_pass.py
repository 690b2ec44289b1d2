"""A pass and `top`, on real node files and with real mail, before a stand-in for the controller."""

import json
import os
import time

import pytest

from kempnerpulse.admin.policy import enforce
from kempnerpulse.archive.store.node_files import write_jobs
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.sources.slurm import running_jobs
from kempnerpulse.sources.slurm.process import SlurmUnavailable
from tests.support import kpulse_in_process
from tests.support.mail import smtp_server, text_of

POLICY = '[[policy]]\nfinding = "idle-gpu"\nwarn_after_minutes = 10\ncancel_after_minutes = 20\n'


class Site:
    """One job that has been idle on two nodes since its start, and a clock that can be moved."""

    def __init__(self, store, config, inbox):
        self._store, self._config, self.inbox = Store(store), config, inbox
        self.start = int(time.time())
        self.now = self.start
        self.facts = {"Comment": "", "tres-alloc": "cpu=4,mem=8G,gres/gpu=2"}
        self.is_cancelled = False
        self.reporting = ["n1", "n2"]

    def configure(self, text):
        self._config.write_text(self.inbox.settings + text)

    def query_table(self, _command, fields):
        row = dict.fromkeys(fields, "") | {
            "JobID": "7",
            "State": "RUNNING",
            "StartTime": str(self.start),
            "TimeUsed": "{}:{:02}".format(*divmod(self.now - self.start, 60)),
            "NodeList": "n[1-2]",
            "Cluster": "lab",
            "UserName": "ada",
            "UserID": str(os.geteuid()),
            "Partition": "long",
        }
        return [] if self.is_cancelled else [row | self.facts]

    def scancel(self, *_):
        self.is_cancelled = True

    def publish(self, node, age_seconds=0, gpus=1):
        recent = {"until": self.now - age_seconds, "gpus": gpus, "judged_gpus": gpus}
        recent |= {"metered_gpus": 0, "gpu_worked": True, "host_worked": True}
        recent |= dict.fromkeys(("host_idle_since", "gpu_idle_since"), self.start)
        recent |= dict.fromkeys(("cpu_cores", "memory_bytes", "gpu_busy_sum", "gpu_watts"))
        run = {"raw_id": "7", "restart_count": 0, "start_unix_seconds": self.start, "cpus": 2}
        run |= dict.fromkeys(("uid", "cpu_watts", "memory_watts", "finding"))
        run |= {"fresh_seconds": 100, "simulated": False, "recent": recent}
        write_jobs(self._store, "lab", node, [run], private=False)

    def sleep(self, _seconds):
        self.now += 10
        for node in self.reporting:
            self.publish(node)

    def run(self, minute, *options, status=0):
        """The actions of a pass. The samples of n1 are older than those of n2."""
        self.now = self.start + 60 * minute
        self.publish("n1", age_seconds=30)
        self.publish("n2")
        done = kpulse_in_process("policy", "run", *options, "--format", "json", status=status)
        self.rows, self.errors = json.loads(done.stdout or "[]"), done.stderr
        return [row["action"] for row in self.rows]


@pytest.fixture
def site(store, config, monkeypatch):
    store.mkdir()
    with smtp_server() as inbox:
        site = Site(store, config, inbox)
        site.configure(POLICY)
        monkeypatch.setattr(running_jobs, "query_table", site.query_table)
        monkeypatch.setattr(running_jobs, "run_slurm", site.scancel)
        monkeypatch.setattr(time, "time", lambda: site.now)
        monkeypatch.setattr(enforce, "time", site)
        yield site


def test_an_idle_job_is_warned_once_and_then_cancelled(site):
    assert [site.run(minute) for minute in (5, 11, 16, 22)] == [[], ["warn"], [], ["cancel"]]
    warning, notice = (" ".join(text_of(mail).split()) for mail in site.inbox.mails)
    assert "Unless its GPUs go back to work" in warning
    assert time.strftime("%H:%M UTC", time.gmtime(site.now)) in notice


def test_a_cancel_waits_for_newer_samples_of_every_node(site):
    site.run(11)
    site.reporting = ["n1"]
    assert (site.run(22), site.is_cancelled) == ([], False)


def test_a_job_that_was_kept_as_its_warning_said_is_warned_anew_by_a_stricter_policy(site):
    site.configure(f"{POLICY}allow_keep = true\n{POLICY.replace('0', '00')}")
    assert site.run(11) == ["warn"]
    site.facts["Comment"] = "kpulse:keep"
    assert [site.run(minute) for minute in (22, 101, 150, 202)] == [[], ["warn"], [], ["cancel"]]
    assert ["kpulse:keep" in text_of(mail) for mail in site.inbox.mails] == [True, False, False]


def test_a_mistake_in_a_lenient_policy_does_not_let_the_next_one_cancel_its_jobs(site):
    lenient = f'{POLICY.replace("0", "000")}partitions = ["long"]\n'
    site.configure(f"{lenient}alow_keep = true\n{POLICY}")
    assert [site.run(minute, status=1) for minute in (11, 22, 33)] == [["warn"], [], []]
    assert "will not be cancelled" in text_of(site.inbox.mails[0])


def test_a_dry_run_gives_the_reason_of_the_policy_that_applies(site):
    site.configure(f'{POLICY}exempt_partitions = ["long"]\n{POLICY}')
    site.run(11)
    assert site.run(16, "--dry-run") == ["none"]
    assert site.rows[0]["reason"].startswith("it was warned, and has until")


def test_a_dry_run_says_that_a_mistake_in_mail_would_stop_the_pass(site):
    site.configure(f"smtp_hots = 1\n{POLICY}")
    site.run(11, "--dry-run", status=1)
    assert "smtp_hots" in site.errors


def test_a_cancel_that_the_controller_does_not_confirm_is_not_logged_as_failed(site, monkeypatch):
    def gone(*_):
        raise SlurmUnavailable("squeue gave no answer in 20 s.")

    site.run(11)
    monkeypatch.setattr(
        running_jobs, "run_slurm", lambda *_: monkeypatch.setattr(running_jobs, "query_table", gone)
    )
    site.run(22, status=1)
    assert [row["outcome"] for row in site.rows] == ["unknown"]
    assert "may not have been cancelled" in site.errors


def top(*options):
    return json.loads(kpulse_in_process("top", *options, "--format", "json").stdout)


def test_top_gives_each_node_the_age_of_its_own_samples(site):
    site.now += 3600
    site.publish("n1")
    site.publish("n2", age_seconds=900)
    assert {row["node"]: row["age_seconds"] for row in top("--by", "node")} == {"n1": 0, "n2": 900}


def test_top_gives_no_idle_time_to_a_job_whose_gpus_its_nodes_do_not_know(site):
    site.now += 3600
    for node in site.reporting:
        site.publish(node, gpus=0)
    assert [(row["gpus"], row["idle_seconds"]) for row in top()] == [(2, None)]
