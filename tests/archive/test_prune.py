import json
import math
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from kempnerpulse import open_job
from kempnerpulse.archive.jobfile import header
from kempnerpulse.archive.jobfile.downsample import Downsampling
from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.jobfile.resummarise import resummarise
from kempnerpulse.archive.store.atomic import open_to_owner
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.cli import main
from kempnerpulse.core.metrics.catalogue import BUILT_IN, MONOTONIC
from kempnerpulse.core.metrics.gpu import BUSY, CLOCK_EVENTS, ENERGY, MEMORY_USED, POWER
from kempnerpulse.core.metrics.host import MEMORY, PACKAGE_JOULES
from tests.support import unavailable
from tests.support.runs import GIB, MARCH, a_job, store_run, write_part

OLD = ("--older-than", "2026-04-01")
ACL = "system.posix_acl_access"


def host(t):
    return {"cpu_seconds": 2 * t + math.sin(t), "memory_bytes": 5 * GIB if t == 777 else GIB + t}


def gpu(t):
    """Busy for a third of the time, with one spike, one throttled moment and a driver reset."""
    return {
        ENERGY.name: 300 * (t % 1000) + math.sin(t),
        POWER.name: 300 + math.cos(t),
        BUSY.name: float(t % 3 == 0),
        MEMORY_USED.name: 70_000 if t == 444 else 1000,
        CLOCK_EVENTS.name: {100: 4, 101: 8}.get(t, 0),
    }


def a_file(store, job="1", **facts):
    return store_run(store, a_job(job, seconds=1800, **facts), host=host, gpus=[gpu] * 2, step=1)


def run(*arguments, status=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def answer(*arguments):
    return json.loads(run(*arguments, "--format", "json").stdout)


def contents(store):
    return {path: path.read_bytes() for path in store.glob("jobs/*/*/*")}


def rise(counter):
    return np.nansum(np.maximum(np.diff(counter, axis=0), 0), axis=0)


def test_reports_and_statements_do_not_change(store):
    old, young = a_file(store, nodes=["n1", "n2"]), a_file(store, "2", start=MARCH + 40 * 86400)
    before, untouched = (answer("report", 1), answer("accounts")), young.read_bytes()
    summary, sizes = header.read_summary(old), [old.stat().st_size]
    for how in (("--interval", 10), ("--interval", 900), ("--drop",)):
        pruned = answer("prune", *OLD, *how)
        sizes.append(old.stat().st_size)
        assert [file["job"] for file in pruned["files"]] == ["1"]
        assert pruned["bytes_freed"] == sizes[-2] - sizes[-1] > 0
        assert (answer("report", 1), answer("accounts")) == before
        assert resummarise(old) == summary
    run("sync", "--rebuild")
    assert answer("accounts") == [pytest.approx(row) for row in before[1]]
    assert young.read_bytes() == untouched


def test_thinning_keeps_counters_means_and_peaks(store):
    path = a_file(store)
    with open_job(path) as file:
        whole = file.gpu_arrays("n1") | {"cpu_seconds": file.host_arrays("n1")["cpu_seconds"]}
    run("prune", *OLD)
    with open_job(path) as file:
        thin, hosts, records = file.gpu_arrays("n1"), file.host_arrays("n1"), list(file.records())
    times = thin[MONOTONIC.name] - 1000
    assert times.tolist() == [0, 300, 600, 900, 999, 1000, 1200, 1500, 1800]
    assert rise(thin[ENERGY.name]) == pytest.approx(rise(whole[ENERGY.name]), rel=1e-12)
    assert hosts["cpu_seconds"][-1] == whole["cpu_seconds"][-1]
    assert np.diff(times) @ thin[BUSY.name][1:] == pytest.approx([600, 600])
    assert (thin[MEMORY_USED.name].max(), hosts["memory_bytes"].max()) == (70_000, 5 * GIB)
    assert thin[CLOCK_EVENTS.name][:3, 0].tolist() == [0, 12, 0]
    assert (len(records), records[2].record_window_microseconds) == (18, 300 * 10**6)
    for record in records:
        record.validate()
    exported = run("export", 1)
    assert len(exported.stdout.splitlines()) == 19
    assert "thinned to one every 300 s" in exported.stderr
    if shutil.which("h5dump"):
        assert b'"thinned"' in subprocess.check_output(["h5dump", "-a", "pruned", path])


READING = st.one_of(st.just(math.nan), st.integers(0, 100))


@pytest.mark.parametrize("metric", [BUILT_IN[ENERGY.name], PACKAGE_JOULES], ids=["fast", "slow"])
@given(st.lists(st.tuples(st.integers(1, 40), READING, READING), min_size=1), st.integers(1, 200))
def test_any_series_keeps_its_rise_its_peak_and_its_gaps(metric, rows, interval):
    steps, counter, memory = np.array(rows, float).T
    times = np.cumsum(steps)
    thinning = Downsampling(times, interval, 30, [(metric, counter)])
    thin, kept = thinning.apply(metric, counter), times[thinning.kept]
    assert rise(thin[~np.isnan(thin)]) == rise(counter[~np.isnan(counter)])
    peak = np.fmax.reduce(thinning.apply(MEMORY, memory))
    assert peak == pytest.approx(np.fmax.reduce(memory), nan_ok=True)
    gaps = np.diff(times) > 30
    assert {times[0], times[-1], *times[:-1][gaps], *times[1:][gaps]} <= set(kept)


def test_a_file_without_samples_opens_and_says_why(store):
    path = a_file(store)
    run("prune", *OLD, "--drop")
    with open_job(1) as file:
        assert (list(file.records()), file.host_arrays("n1")[MONOTONIC.name].size) == ([], 0)
        assert file.report()["gpus"][0]["memory_peak_bytes"] == 70_000 * 2**20
    with h5py.File(path) as file:
        assert file.attrs["pruned"] == b"dropped"
    assert "its samples were dropped" in run("export", 1).stderr


def test_a_dry_run_is_exact_and_a_repeat_does_nothing(store):
    path, _ = a_file(store), store_run(store, a_job("2", seconds=1), host=host)
    before, planned = contents(store), answer("prune", *OLD, "--dry-run")
    assert f"{path}: " in run("prune", *OLD, "--dry-run").stdout
    assert contents(store) == before
    assert answer("prune", *OLD) == planned | {"dry_run": False}
    assert len(planned["files"]) == 1
    after = contents(store)
    for how in ((), ("--interval", 10)):
        assert "of 0 job files" in run("prune", *OLD, *how).stdout
    assert contents(store) == after


@pytest.mark.parametrize("how", [(), ("--drop",)])
def test_what_is_unknown_is_copied(store, how):
    path = a_file(store)
    places = ("/", "nodes", "nodes/n1", "nodes/n1/gpu")
    with h5py.File(path, "r+") as file:
        for place in places:
            file[place].attrs["later"] = ["é", "text"]
        for place in ("/", *places[2:]):
            file[place].create_group("more").create_dataset("table", data=[1.5, 2.5])
    header.write(path, header.encode(header.read_summary(path)))
    assert answer("prune", *OLD, *how)["files"]
    with h5py.File(path) as file:
        assert [list(file[place].attrs["later"]) for place in places] == [["é", "text"]] * 4
        for place in ("/", *places[2:]):
            assert file[place]["more/table"][...].tolist() == [1.5, 2.5]


def test_newer_damaged_and_partial_files_are_left_alone(store, tmp_path):
    newer, damaged, good = (a_file(store, job) for job in "123")
    newer.write_bytes(newer.read_bytes().replace(b"kpulse-job 1", b"kpulse-job 9", 1))
    with h5py.File(damaged) as file:
        chunk = file[f"nodes/n1/gpu/{POWER.name}"].id.get_chunk_info(0)
    with damaged.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))
    job = a_job("4", seconds=1800, nodes=["n1", "n2"])
    Parts([write_part(tmp_path / "part", job, host=host, step=1)]).publish(job, Store(store), False)
    before, done = contents(store), run("prune", *OLD, status=1)
    assert f"{newer} has format 9, from a newer kpulse" in done.stderr
    assert f"Cannot prune {damaged}" in done.stderr
    assert [path for path, data in contents(store).items() if data != before[path]] == [good]


def test_a_kill_before_the_rename_loses_nothing(store):
    path = a_file(store)
    before = path.read_bytes()
    dying = "import os, pathlib; pathlib.Path.rename = lambda *_: os.kill(os.getpid(), 9)"
    code = f"{dying}; from kempnerpulse.cli import main; main()"
    assert subprocess.run([sys.executable, "-c", code, "prune", *OLD]).returncode == -9
    assert path.read_bytes() == before
    (left,) = path.parent.glob(".*")
    assert answer("prune", *OLD)["files"]
    assert left.exists()  # For all that prune knows, a node is still writing it.
    os.utime(left, (time.time() - 2 * 86400,) * 2)
    run("prune", *OLD)
    assert list(path.parent.iterdir()) == [path]


def test_owner_mode_and_acl_are_kept_by_the_service_account(config):
    if os.geteuid() != 0:
        unavailable("acting as a service account needs root")
    nobody = pwd.getpwnam("nobody")
    config.write_text('user = "nobody"\n')
    with tempfile.TemporaryDirectory(dir="/tmp") as store:
        private, plain, roots = (a_file(store, job) for job in "123")
        for path in (Path(store), *Path(store).rglob("*")):
            if path != roots:
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        open_to_owner(private, 5001)
        plain.chmod(0o444)
        acl = os.getxattr(private, ACL)
        os.setxattr(plain.parent, "system.posix_acl_default", acl)

        def access():
            stats = (path.stat() for path in (private, plain, roots))
            return [(s.st_uid, s.st_gid, s.st_mode) for s in stats]

        before, done = access(), run("prune", *OLD, "--store", store, status=1)
        assert "of 2 job files" in done.stdout
        assert f"{roots}: Operation not permitted" in done.stderr  # Root itself could have.
        assert (access(), os.getxattr(private, ACL)) == (before, acl)
        assert ACL not in os.listxattr(plain)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "--older-than"),
        (("--older-than", "90"), "is not a date"),
        (("--older-than", "3650"), "in the future"),
        ((*OLD, "--drop", "--interval", 60), "takes no --interval"),
    ],
)
def test_wrong_usage(arguments, cause):
    assert cause in run("prune", *arguments, status=2).stderr
