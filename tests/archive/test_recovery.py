"""`kpulse recover` and `kpulse switch`, on spools as hooks leave them."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kempnerpulse.archive.switch import follow_switch
from kempnerpulse.core.config import SamplerSettings, Settings
from tests.support import PRIVATE, ROOT, eventually, kpulse, kpulse_json
from tests.support.release import released_source
from tests.support.spools import BOOT, spool_run, spooled


@pytest.fixture
def spool(tmp_path, config, store):
    store.mkdir(exist_ok=True)
    config.write_text(f'spool = "{tmp_path}/spool"\n')
    return tmp_path / "spool"


def elapsed(*jobs):
    return [round(r["job"]["elapsed_seconds"]) for r in kpulse_json("report", *jobs)]


def test_a_run_without_an_epilog_waits_until_it_is_surely_over(spool):
    spool_run(spool, "1", epilog=False, boot="an-earlier-boot")
    spool_run(spool, "2", epilog=False, start=int(time.time()) - 90000)
    spool_run(spool, "3", epilog=False)  # No controller says whether it still runs.
    assert kpulse("recover").stdout == "Sealed 2 runs.\n"
    assert (elapsed("1", "2"), spooled(spool)) == ([60, 60], ["3.0.journal", "3.0.start"])


def test_an_epilog_that_comes_after_recovery_adds_no_run(spool, store):
    run = spool_run(spool, boot="an-earlier-boot", start=int(time.time()) - 7200)
    late = Path(run.end).rename(spool / "late")
    kpulse("recover")
    late.rename(spool / "1.1.end").touch()  # The job was requeued meanwhile.
    assert kpulse("recover").stdout == "Sealed 0 runs.\n"
    assert (len(list(store.glob("jobs/*/*/*"))), spooled(spool)) == (1, [])


def test_a_sealer_that_lives_through_an_upgrade_leaves_its_run_to_the_next(spool, config, tmp_path):
    installed = released_source(tmp_path / "installed")
    sealer = [*PRIVATE, sys.executable, "-m", "kempnerpulse.archive.sealer", spool, config]
    run = spool_run(spool, start=int(time.time()) - 60)
    files = spooled(spool)
    # While a sampler holds this lock, the sealer waits and has not loaded what seals.
    with open(run.start) as sampler:
        fcntl.flock(sampler, fcntl.LOCK_EX)
        with subprocess.Popen(sealer, cwd=installed, stderr=subprocess.PIPE, text=True) as old:
            try:
                eventually((spool / "sealer.lock").exists)
                shutil.rmtree(installed / "kempnerpulse")
                (installed / "kempnerpulse").symlink_to(ROOT / "kempnerpulse")
            finally:
                fcntl.flock(sampler, fcntl.LOCK_UN)
            log = old.stderr.read()
    assert re.search("kept in the spool for the next try: (Import|ModuleNotFound)Error", log), log
    assert spooled(spool) == files

    subprocess.run(sealer, cwd=installed, check=True, capture_output=True)
    assert (elapsed("1"), spooled(spool)) == ([60], [])


def test_neither_downtime_nor_a_stepped_clock_is_billed(spool):
    for job_id, clock in (("1", "a-later-boot 20.0"), ("2", f"{BOOT} 160.0")):
        run = spool_run(spool, job_id, start=int(time.time()) - 7200)
        with open(run.end, "a") as end:
            end.write(f"KPULSE_CLOCK={clock}\0")
    kpulse("recover")
    assert elapsed("1", "2") == [60, 60]


def test_an_absent_store_is_not_made_on_the_node(spool, store):
    store.rmdir()
    run = spool_run(spool)
    Path(run.start).write_text("")  # As a power cut leaves them.
    Path(run.end).write_text("")
    os.utime(run.start, (time.time() - 70,) * 2)
    assert "Kept 1 run: [Errno 2]" in kpulse("recover", status=1).stderr
    store.mkdir()
    kpulse("recover")
    assert kpulse_json("report", "1")[0]["cpu"]["seconds"] == pytest.approx(120)


def test_a_journal_from_a_newer_release_waits_for_it(spool, monkeypatch):
    monkeypatch.setattr("kempnerpulse.sampler.journal.VERSION", 2)
    spool_run(spool)
    assert "needs a newer kpulse" in kpulse("recover", status=1).stderr
    assert "1.0.journal" in spooled(spool)


def test_a_node_keeps_the_switch_off_while_the_store_is_away(spool, store, tmp_path):
    spool.mkdir()
    assert [kpulse("switch", *state).stdout for state in ([], ["off"], [])] == [
        "on\n",
        "off\n",
        "off\n",
    ]
    (tmp_path / "mount").mkdir()
    for path in (store, tmp_path / "absent", tmp_path / "mount"):
        follow_switch(str(spool), Settings(store=str(path)))
        assert (spool / "off").exists()
    kpulse("switch", "on")
    kpulse("recover")
    assert not (spool / "off").exists()
    assert "no store" in kpulse("switch", "off", "--store", tmp_path / "absent", status=1).stderr


def test_partitions_are_included_or_left_out(hook, config, store, tmp_path):
    only = SamplerSettings(only_partitions=("a", "b"), skip_partitions=("b",))
    assert [only.covers(name) for name in ("a", "b", "c", None)] == [True, False, False, False]
    config.write_text(config.read_text() + '[sampler]\nskip_partitions = ["debug"]\n')
    spool = tmp_path / "it's a spool"
    jobs = [{"SLURM_JOB_ID": "1", "SLURM_JOB_PARTITION": "debug"}, {"SLURM_JOB_ID": "2"}]
    for job in jobs:
        hook("prolog", **job)
    eventually(lambda: (spool / "1.0.pid").exists() and (spool / "2.0.journal").exists())
    for job in jobs:
        hook("epilog", **job)
    eventually(lambda: not spooled(spool))
    assert [path.name.partition("@")[0] for path in store.glob("jobs/*/*/*")] == ["2"]
