"""An upgrade from the first release while its jobs run, without another `kpulse setup`."""

import shutil

import pytest
from pytest import approx

from kempnerpulse import open_job
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.core.slurm_syntax import parse_duration
from tests.support import build_wheel, burn, eventually
from tests.support.cluster.jobs import doctor, python
from tests.support.cluster.lab import NODES
from tests.support.release import released_source
from tests.support.spools import CLOCK
from tests.support.standin import DCGMI, true_joules

from .conftest import GPUS

PUBLISHERS = "pgrep -f 'kempnerpulse[.]archive[.]publisher'"
WAIT = "until [ -e {} ]; do sleep 0.5; done"
DMONS, LOG = "nvml.scenario.dmons", "kpulse/kpulse.log"  # In each node's directory.


def clear_records(lab):
    for node in NODES:
        for name in (DMONS, LOG):
            (lab.root / node / name).unlink(missing_ok=True)


@pytest.fixture
def released(lab, wheel, tmp_path):
    """The lab as the release's `setup --plugin` leaves a site, with a store of its own."""
    old_wheel = build_wheel(tmp_path, released_source(tmp_path / "release"))
    hooks, plugstack = lab.root / "hooks", lab.root / "etc/plugstack.conf"
    store, kept_hooks = lab.store, hooks.rename(lab.root / "hooks-before-upgrade")
    try:
        lab.store = lab.root / "upgraded-store"
        # A100s need the node's one `dcgmi dmon`, so new samplers must share the release's.
        for node in NODES:
            lab.set_gpus(node, *(gpu | {"hopper": 0} for gpu in GPUS[node]))
        dcgm = f'[gpu]\ndcgm = true\ndcgmi = "{shutil.copy(DCGMI, lab.root / "bin")}"\n'
        lab.configure(f"[sampler]\nlive_interval_seconds = 1\n{dcgm}")
        clear_records(lab)
        lab.uninstall_package()
        lab.install_package(old_wheel)
        lab.sh(f"kpulse setup --prefix {hooks} --plugin")
        plugstack.write_text(f"include {hooks}/kpulse.plugstack\n")
        yield lab
    finally:
        plugstack.unlink(missing_ok=True)
        if not (lab.packages / "kempnerpulse/core").exists():  # The test stopped early.
            lab.uninstall_package()
            lab.install_package(wheel)
        try:
            lab.sh("scancel --partition=gpu")
            eventually(lambda: not lab.sh("squeue -h"))
            eventually(lambda: not lab.sh("pgrep -f 'kempnerpulse[.]'", check=False))
        finally:
            lab.store = store
            clear_records(lab)
            shutil.rmtree(hooks, ignore_errors=True)
            kept_hooks.rename(hooks)


def live_summaries(lab, job):
    return list(lab.store.glob(f"live/{job}/*.json"))


def live_report(lab, job, holds):
    """The running job's report, once both nodes have published and it `holds`."""

    def seen():
        (report,) = lab.json(f"report {job}")
        assert report["live"]
        assert [node["name"] for node in report["nodes"]] == list(NODES)
        return holds(report) and report

    eventually(lambda: len(live_summaries(lab, job)) == len(NODES), explain=lab.logs)
    return eventually(seen, explain=lab.logs)


def gpu_joules(report):
    return report["energy"]["gpu"]["joules"] or 0


def has_activity(report):
    return len(report["gpus"]) == 2 and all(gpu["sm_fraction"] for gpu in report["gpus"])


def accounted(lab, job, column):
    return lab.sh(f"sacct -nP -j {job} -o {column}").split()


def whole_report(lab, job, gpu_index):
    """The ended job's report, which must agree with the simulated GPUs and with sacct."""
    report = lab.report(job)
    (path,) = lab.store.glob(f"jobs/*/*/{job}@*")
    assert (report["job"]["state"], report["live"]) == ("COMPLETED", None)
    complete = {node["name"]: node["complete"] for node in read_summary(path)["nodes"]}
    assert complete == dict.fromkeys(NODES, True)
    assert report["coverage"]["gaps"] == []

    for node, gpu in zip(NODES, report["gpus"], strict=True):
        device = GPUS[node][gpu_index]
        with open_job(path) as file:
            clock = file.gpu_arrays(node)[CLOCK]
        assert gpu["uuid"] == device["uuid"]
        assert gpu["energy_joules"] == approx(true_joules(device, clock[0], clock[-1]), rel=0.01)
        assert gpu["sm_fraction"] == approx(0.007 * device["busy"], rel=0.01)

    eventually(lambda: set(accounted(lab, job, "State")) == {"COMPLETED"})
    cpu_seconds = parse_duration(accounted(lab, job, "TotalCPU")[0])
    assert report["cpu"]["seconds"] == approx(cpu_seconds, rel=0.02, abs=0.1)
    return report


def test_jobs_are_recorded_whole_before_during_and_after_an_upgrade(released, wheel):
    lab = released
    work = f"srun {python(burn(1))}"
    script = f"{work}; touch worked; {WAIT.format('upgraded')}; kpulse mark upgraded; "
    before = lab.submit(script + WAIT.format("seen"), "-N2 --gres=gpu:1 -J upgrade")
    eventually((lab.work / "worked").exists)
    old_report = live_report(lab, before, has_activity)
    old_publishers = lab.sh(PUBLISHERS).split()
    lab.sh("kpulse sync")

    # While pip has removed one release and not yet installed the next, hooks find no kpulse.
    lab.uninstall_package()
    during = lab.submit("true", "-w n1 -J upgrade")
    eventually(lambda: lab.sh(f"squeue -h -t all -j {during} -o %T").strip() == "COMPLETED")
    lab.install_package(wheel)
    (lab.work / "upgraded").touch()

    # The release's plugin has the new package judge the words.
    refused = lab.run("sbatch --kpulse=nonsense --wrap true", "ada")
    assert refused.returncode != 0
    assert "'nonsense' is unknown" in refused.stderr
    options = "-N2 --gres=gpu:1 -J upgrade --kpulse=interval=0.5,report"
    after = lab.submit(f"{work}; {WAIT.format('seen')}", options, user="bob")

    # The release's publishers serve its own samplers and the new ones, to the new `report`.
    grown = live_report(lab, before, lambda report: report["phases"])
    assert [phase["name"] for phase in grown["phases"]][-1] == "upgraded"
    assert gpu_joules(grown) > gpu_joules(old_report) > 0
    assert gpu_joules(live_report(lab, after, has_activity)) > 0
    assert "RUNNING" in lab.sh(f"kpulse report {before}", "ada")
    assert lab.sh(PUBLISHERS).split() == old_publishers

    # Once they are ended, as docs/admin.md advises, new ones follow both kinds of journal.
    lab.sh(f"kill {' '.join(old_publishers)}")
    eventually(lambda: not set(lab.sh(PUBLISHERS, check=False).split()) & set(old_publishers))
    for job in (before, after):
        for path in live_summaries(lab, job):
            path.unlink()
        live_report(lab, job, has_activity)
    (lab.work / "seen").touch()

    reports = [whole_report(lab, before, 0), whole_report(lab, after, 1)]
    assert all(report["cpu"]["seconds"] > 2 for report in reports)
    unsampled = lab.report(during)
    assert (unsampled["job"]["state"], unsampled["coverage"]["fraction"]) == ("COMPLETED", 0)
    eventually((delivered := lab.work / f"kpulse-{after}.txt").exists, explain=lab.logs)
    assert f"Job {after}" in delivered.read_text()

    for node in NODES:
        assert len((lab.root / node / DMONS).read_text().split()) == 1
        assert "is not up to date" not in (lab.root / node / LOG).read_text()

    lab.sh("kpulse sync")
    rows = {row["account"]: row for row in lab.json("accounts --name upgrade")}
    assert {account: row["runs"] for account, row in rows.items()} == {"physics": 2, "biology": 1}
    for report in reports:
        row = rows[report["job"]["account"]]
        assert row["gpu_hours"] == approx(2 * report["job"]["elapsed_seconds"] / 3600)
        assert row["energy_kwh"] >= gpu_joules(report) / 3.6e6

    found = doctor(lab, node=True)
    assert found["failed"] == {}
    assert set(found["ok"]) >= {"plugin", "spool", "store", "store.sync"}
    for hook in ("hooks.prolog", "hooks.epilog"):
        assert hook in found["ok"] or "is of another release" in found["warning"][hook]
