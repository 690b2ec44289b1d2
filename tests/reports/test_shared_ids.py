"""Jobs that share an id, on two clusters or years apart, are told apart by every command."""

import csv
import json
import os
import re
import time

import pytest

from kempnerpulse import open_job
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.live import live_file, write_live
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.caller import user_name
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.reports.arrays import group_runs
from kempnerpulse.sources.slurm.job_status import JobStatus
from kempnerpulse.sources.slurm.queue_entry import QUEUE_FIELDS, QueueEntry
from tests.support import kpulse_in_process
from tests.support.runs import GIB, MARCH, a_job, a_run, load, steady_gpu, steady_host, store_run
from tests.support.scenarios import cpu_job

DAY = 86400
LONG_AGO = MARCH - 5 * 365 * DAY
MINE = {"user": user_name(), "uid": os.getuid()}
BOBS = {"user": "bob", "uid": os.getuid() + 1}


@pytest.fixture(autouse=True)
def no_controller(monkeypatch):
    """Whatever cluster an earlier test in this process has found."""
    monkeypatch.setattr("kempnerpulse.reports.clusters._controllers_cluster", lambda: None)


def profiled(store, job_id="42", start=MARCH, watts=300, **facts):
    """A whole job file, to which the ledger has nothing to add."""
    job = a_job(job_id, start, **{"submit_unix_seconds": start - 60} | facts)
    return store_run(store, job, host=steady_host(), gpus=[steady_gpu(watts)])


def accounted(store, job_id="42", start=MARCH, **facts):
    load(store, a_run(job_id, start, **facts))


def text(command):
    return kpulse_in_process(*command.split()).stdout


def error(command):
    return kpulse_in_process(*command.split(), status=1).stderr


def reports(command):
    return json.loads(text(f"{command} --format json"))


def names(command):
    return [report["job"]["name"] for report in reports(command)]


def titles(command):
    return re.findall(r"(?m)^(?:Job|Array) \S+  (\w+)", text(command))


@pytest.mark.parametrize(
    ("own", "other"), [(profiled, profiled), (profiled, accounted), (accounted, profiled)]
)
@pytest.mark.parametrize("where", [{"cluster": "west"}, {"start": LONG_AGO}])
def test_the_callers_own_job_comes_first(store, own, other, where):
    other(store, name="theirs", **BOBS | {"start": MARCH - DAY} | where)
    own(store, name="mine", **MINE)
    assert names("report") == titles("report") == titles("watch") == titles("watch 42") == ["mine"]
    assert titles("report 42") == (["mine"] if "cluster" in where else ["mine", "theirs"])
    assert names("report 42") == ["theirs", "mine"]


def test_the_latest_job_is_found_after_accounting_has_moved_it(store):
    profiled(store, submit_unix_seconds=None, **MINE)
    accounted(store, seconds=60, **BOBS)
    assert [report["job"]["user"] for report in reports("report")] == ["bob"]


def test_the_cluster_is_named_only_where_there_are_several(store):
    profiled(store, **MINE)
    profiled(store, "own", cluster="local", source="run", **BOBS)
    assert "cluster" not in (text("report 42") + text("jobs")).lower()
    accounted(store, "7", cluster="west")
    assert "cluster lab" in text("report 42")
    assert "cluster lab" in text("report 42 --format html")
    assert re.search(r"Cluster +lab +west", text("compare 42 7"))
    assert re.search(r"Cluster .*\n(.*\n)?42 +sim +lab", text("jobs"))


def test_this_machines_cluster_is_meant_unless_another_is_chosen(store, monkeypatch):
    profiled(store, name="east", cluster="east", watts=100)
    profiled(store, name="west", cluster="west", watts=200, start=MARCH + DAY)
    assert titles("report 42") == ["west", "east"]
    monkeypatch.setenv("SLURM_CLUSTER_NAME", "east")
    assert titles("report 42") == ["east"]
    assert "also that of ada on west, 2026-03-02. Choose with --cluster" in text("report 42")
    for option, cluster, watts in (("", "east", 100), ("--cluster west", "west", 200)):
        assert titles(f"watch 42 {option}") == [cluster]
        assert reports(f"compare 42 42 {option}")["b"]["job"]["name"] == cluster
        rows = csv.DictReader(text(f"export 42 {option}").splitlines())
        assert {float(row["gpu_board_power_draw_watts"]) for row in rows} == {watts}
        assert f"<title>Job 42 {cluster}" in "".join(
            text(f"report 42 --format html {option}").split("\n")
        )
    assert names("report 42 --cluster west") == ["west"]
    both = reports("compare 42 42 --cluster west --cluster east")
    assert (both["a"]["job"]["cluster"], both["b"]["job"]["cluster"]) == ("west", "east")
    with open_job(42) as here, open_job(42, cluster="west") as there:
        assert [job.report()["job"]["cluster"] for job in (here, there)] == ["east", "west"]


@pytest.mark.parametrize("earlier", [profiled, accounted])
def test_the_latest_job_on_a_cluster(store, earlier):
    earlier(store, "1", name="east", cluster="east", **MINE)
    profiled(store, "2", MARCH + DAY, name="west", cluster="west", **MINE)
    profiled(store, "3", cluster="north", **BOBS)
    assert (names("report"), names("report --cluster east")) == (["west"], ["east"])
    assert "has no job on north" in error("report --cluster north")


@pytest.mark.parametrize("synced", [False, True])
def test_an_unknown_cluster_lists_the_known_ones(store, synced):
    profiled(store, cluster="east", **MINE)
    if synced:
        kpulse_in_process("sync")
    accounted(store, "7", cluster="west")
    sentence = "The cluster 'south' is unknown. Known clusters: east, west."
    for command in ("report 42", "report", "watch 42", "export 42", "compare 42 7"):
        assert sentence in error(f"{command} --cluster south"), command
    assert sentence in kpulse_in_process("jobs", "--cluster", "south").stderr
    assert "Job 42 is unknown on west" in error("report 42 --cluster west")
    with pytest.raises(KpulseError, match="Known clusters"):
        open_job(42, cluster="south")


def test_another_jobs_samples_and_efficiency_do_not_stand_in(store):
    profiled(store, cluster="west", **BOBS)
    accounted(store, cpu_seconds=4 * 3600, **MINE)
    assert "has no job file" in error("export 42")
    text("report 42 --fail-under cpu=0.9")
    assert "under 90%" in error("report 42 --fail-under cpu=0.9 --cluster west")


@pytest.mark.parametrize("where", [{"cluster": "west"}, {"start": LONG_AGO}])
def test_a_pending_job_is_not_mistaken_for_another(store, monkeypatch, where):
    profiled(store, "1")
    profiled(store, **BOBS | where)
    pending = JobStatus("42", "PENDING", "gpu", "N/A", "", str(os.getuid()))
    monkeypatch.setenv("SLURM_CLUSTER_NAME", "lab")
    monkeypatch.setattr("kempnerpulse.sources.slurm.job_status.query_status", lambda _: [pending])
    assert re.search("Job 42 is pending.* also that of bob", error("report 42"))


@pytest.mark.parametrize("source", ["hooks", "accounting"])
@pytest.mark.parametrize("where", [{"cluster": "west"}, {"start": LONG_AGO}, BOBS])
def test_two_jobs_are_neither_requeues_nor_one_array(store, source, where):
    earlier = {"start": MARCH - 7200} | where
    runs = [("8", earlier | {"state": "NODE_FAIL"}), ("8", {})]
    runs += [(f"20_{task}", earlier | {"raw_id": f"2{task}"}) for task in (0, 1)]
    runs += [(f"20_{task}", {"raw_id": f"2{task}"}) for task in (1, 2)]
    if source == "accounting":
        load(store, *(a_run(job_id, **facts) for job_id, facts in runs))
    else:
        runs[1][1]["restart_count"] = 1
        for job_id, facts in runs:
            profiled(store, job_id, **facts)
    for job_id, groups in (("8", [("single", 1)] * 2), ("20", [("array", 2)] * 2)):
        found = group_runs(reports(f"report {job_id}"))
        assert [(kind, len(runs)) for kind, runs in found] == groups
    assert sum(row["jobs"] for row in reports("accounts")) == 6


def test_a_long_wait_in_the_queue_does_not_divide_a_job(store):
    late = MARCH + 200 * DAY
    tasks = a_run("20_0", raw_id="21"), a_run("20_1", late, submit_unix_seconds=MARCH - 60)
    held = a_run("8", state="REQUEUED"), a_run("8", late, submit_unix_seconds=MARCH + 3600)
    load(store, *tasks, *held)
    assert [kind for kind, _ in group_runs(reports("report 8 20"))] == ["requeued", "array"]
    assert reports("accounts")[0]["jobs"] == 3


def test_an_imported_log_does_not_hide_the_sites_job(store):
    accounted(store, name="site", **MINE)
    log = profiled(store, start=MARCH + DAY, name="log", cluster="local", source="import", **MINE)
    assert titles("report 42") == ["site", "log"]
    with open_job(42) as job:
        assert job.path == log


def test_advice_rests_on_the_same_clusters_runs(store, monkeypatch):
    monkeypatch.setattr("kempnerpulse.reports.earlier_runs.MOST_OF_SAME_NAME", 2)

    def task(raw_id, gib, **facts):
        array = {"id": f"20_{raw_id}", "array_job_id": "20", "array_task_id": raw_id}
        job, samples = cpu_job({"job_id": raw_id, **MINE, **array, **facts}, gib=gib)
        return store_run(store, job | {"memory_bytes": 64 * GIB}, **samples)

    def advice(path):
        return reports(f"report {path}")[0]["suggestion"]

    task("11", 16, start=MARCH - DAY, id="11", array_job_id=None)
    path = task("21", 1)
    alone = advice(path)
    assert alone["runs"] == 2
    for raw_id in ("22", "23"):
        task(raw_id, 40, cluster="west", start=MARCH + DAY)
    assert advice(path) == alone


def test_a_running_job_gets_only_its_own_clusters_facts(store, tmp_path, monkeypatch):
    start = int(time.time()) - 60
    store.mkdir()
    for cluster, user in (("east", "ada"), ("west", "bob")):
        summary = read_summary(profiled(tmp_path / cluster, start=start, cluster=cluster))
        job = summary["job"] | {"user": user, "name": None, "state": None}
        part = {"node": summary["nodes"][0], "hourly": summary["hourly"], "steps": [], "phases": []}
        part["step_count"] = 0
        write_live(live_file(Store(store), job, "n1"), job, part, private=False)
    known = {"JobID": "42", "State": "RUNNING", "Name": "here", "StartTime": str(start)}
    entry = QueueEntry(dict.fromkeys(QUEUE_FIELDS, "") | known)
    monkeypatch.setattr("kempnerpulse.reports.running.query_queue", lambda *_, **__: [entry])
    monkeypatch.setenv("SLURM_CLUSTER_NAME", "east")
    found = {
        (r["job"]["cluster"], r["job"]["user"], r["job"]["name"]) for r in reports("report 42")
    }
    assert found == {("east", "ada", "here"), ("west", "bob", None)}


@pytest.mark.parametrize("command", ["report 42", "export 42", "dashboard"])
def test_a_dash_is_standard_output(store, tmp_path, monkeypatch, command):
    profiled(store)
    monkeypatch.chdir(tmp_path)
    assert len(text(f"{command} -o -")) > 500
    assert not (tmp_path / "-").exists()


@pytest.mark.parametrize("moved", [1, 2])
def test_an_array_stays_one_job_if_accounting_gives_a_task_to_another_user(store, moved):
    for task in (1, 2, 3):
        user = "bob" if task == moved else "ada"
        accounted(store, f"10_{task}", raw_id=str(10 + task), name="sweep", user=user)
    accounted(store, "10", LONG_AGO, name="old", user="bob")
    assert titles("report 10") == ["sweep", "old"]
