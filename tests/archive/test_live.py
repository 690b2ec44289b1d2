"""A journal that is followed as it grows gives what sealing it gives."""

import random
import time

import pytest

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.node.live_summary import LiveSummary
from kempnerpulse.archive.store.live import live_file, write_live
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.sampler.journal import Journal
from tests.support import kpulse, kpulse_json
from tests.support.runs import said, store_run, write_journal
from tests.support.scenarios import LENGTH, between, gpu, gpu_job


def running_journal(path, job, samples):
    write_journal(path, job, host=samples["host"], gpus=samples["gpus"], events=samples["events"])
    rest = path.read_bytes()
    path.unlink()
    run = {"kind": "run", "job": job, "node": "n1", "cpus": 8, "gpus": len(samples["gpus"])}
    journal = Journal(str(path), print)
    journal.event(run)
    journal.close()
    return path.read_bytes() + rest


@pytest.mark.parametrize("seed", range(3))
def test_following_in_torn_pieces_agrees_with_sealing(store, tmp_path, seed):
    job, samples = gpu_job(gpu(between(900, 5000, 0.9)), gpu(0.4), events=[said(LENGTH - 1, "end")])
    whole = running_journal(path := tmp_path / "journal", job, samples)
    follower = LiveSummary(str(path))
    for cut in [*sorted(random.Random(seed).sample(range(9000, len(whole)), 25)), len(whole)]:
        path.write_bytes(whole[:cut])
        live_job, part = follower.catch_up()
    (sealed,) = read_summary(store_run(store, job, **samples))["nodes"]
    assert live_job["elapsed_seconds"] == LENGTH
    assert part["node"]["cpu_seconds"] == pytest.approx(sealed["cpu_seconds"])
    assert 38 <= len(part["node"]["trends"]["cpu_cores"]) <= 48
    for ours, theirs in zip(part["node"]["gpus"], sealed["gpus"], strict=True):
        assert ours["activity"] == theirs["activity"]
        for key in ("busy_fraction", "energy_joules"):
            assert ours[key] == pytest.approx(theirs[key])


@pytest.mark.parametrize(("age_seconds", "status"), [(30, 0), (3000, 1)])
def test_without_the_controller_only_a_fresh_summary_counts(store, tmp_path, age_seconds, status):
    facts = {"start": time.time() - 600 - age_seconds, "seconds": 600, "state": None}
    job, samples = gpu_job(gpu(), gpu(0), gib=1, facts=facts)
    (path := tmp_path / "journal").write_bytes(running_journal(path, job, samples))
    store.mkdir()
    write_live(
        live_file(Store(store), job, "n1"), *LiveSummary(str(path)).catch_up(), private=False
    )
    done = kpulse("report", "1", status=status)
    if status:
        assert "is unknown" in done.stderr
    else:
        (report,) = kpulse_json("report", "1")
        assert (report["job"]["state"], report["file"]) == ("RUNNING", None)
        assert report["live"]["age_seconds"] >= age_seconds
        assert [finding["id"] for finding in report["findings"]] == ["idle-gpu"]
