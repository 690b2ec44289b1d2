import json
import os
import shutil
import subprocess
import tempfile
import time

import h5py
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kempnerpulse import KpulseError, open_job
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.node.pending_parts import STALE_SECONDS, PendingParts
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.metrics.gpu import FIELDS
from tests.support import kpulse, kpulse_json, unavailable
from tests.support.runs import MARCH, a_job, steady_gpu, steady_host, store_run, write_part


def values_of(field):
    if field.unit in ("count", "flag"):
        return st.integers(0, 2**40) if field.unit == "count" else st.booleans()
    if field.unit == "fraction":
        return st.floats(0, 1, width=32)
    return st.floats(0, 2**40, width=64 if field.unit == "J" else 32)


READING = st.fixed_dictionaries({}, optional={field.name: values_of(field) for field in FIELDS})


def test_a_sampled_fraction_keeps_four_digits_and_a_logs_keeps_all_that_fit(tmp_path):
    name, readings = (
        "gpu_dram_controller_active_cycle_fraction",
        (0.63, 0.123456789, 0.99999999, 1e-7),
    )

    def stored(job):
        path = store_run(tmp_path, job, gpus=[lambda t: {name: readings[t]}], times=range(4))
        with open_job(str(path)) as file:
            return [getattr(record, name) for record in file.records()]

    sampled, logged = stored(a_job("1")), stored(a_job("2", source="import"))
    assert logged == pytest.approx(readings, rel=1e-7, abs=0)
    assert sampled == pytest.approx(readings, rel=2**-14, abs=0)
    assert sampled[0] == logged[0]
    assert sampled[1] * 2**17 % 1 == 0  # The rest of its bits take no room.
    assert max(sampled) == 1


@settings(max_examples=20)
@given(st.lists(st.lists(READING.filter(bool), min_size=2, max_size=2), min_size=1, max_size=3))
def test_readings_survive_journal_and_hdf5(ticks):
    gpus = [lambda t, gpu=gpu: ticks[t][gpu] for gpu in range(2)]
    job = a_job("9", id="5_2", array_job_id="5", array_task_id="2", restart_count=1)
    with tempfile.TemporaryDirectory() as store:
        store_run(store, job, gpus=gpus, times=range(len(ticks)))
        with open_job("5_2", store=store) as file:
            records = list(file.records())
    read = [
        {k: v for k, v in vars(r).items() if k.startswith("gpu_") and v is not None}
        for r in records
    ]
    assert read == [reading for tick in ticks for reading in tick]
    for at, record in enumerate(records):
        record.validate()
        assert record.record_timestamp_wallclock_unix_seconds == MARCH + at // 2
        assert (record.entity_gpu_uuid, record.record_hostname) == (f"GPU-{at % 2}", "n1")
        assert (record.record_slurm_job_id, record.record_slurm_array_task_id) == ("9", "2")
        assert record.record_slurm_restart_count == 1


def test_plain_hdf5_tools_read_a_job_file(store):
    path = store_run(store, a_job(name="größe"), host=steady_host(), gpus=[steady_gpu(321)] * 3)
    with h5py.File(path) as file:
        power = file["nodes/n1/gpu/gpu_board_power_draw_watts"]
        assert (power.shape, power.dtype, power.attrs["units"]) == ((7, 3), "float32", b"W")
        assert file["nodes/n1/gpu/gpu_board_total_energy_joules"].dtype == "float64"
        assert json.loads(file["summary"][0]) == read_summary(path)
    if not shutil.which("h5dump"):
        unavailable("needs h5dump")
    dumped = subprocess.check_output(["h5dump", path], text=True)
    assert "321, 321, 321" in dumped
    assert '"account":"physics"' in dumped


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "is damaged: it has only"),
        (lambda data: data[:200] + b"#" + data[201:], "fails its checksum"),
        (lambda data: data[:13], "is damaged"),
        (lambda data: b"", "not a kpulse job file"),
        (lambda data: data.replace(b"kpulse-job 1", b"kpulse-job 9", 1), "from a newer kpulse"),
    ],
)
def test_a_damaged_file_is_named(store, damage, message):
    path = store_run(store, a_job(), host=steady_host())
    path.write_bytes(damage(path.read_bytes()))
    stderr = kpulse("report", "1", status=1).stderr
    assert message in stderr
    assert path.name in stderr


def test_a_damaged_run_hides_no_other(store):
    store_run(store, a_job(), host=steady_host()).write_text("junk")
    store_run(store, a_job(start=MARCH + 900, restart_count=1), host=steady_host())
    assert "run 2" in kpulse("report", "1", status=1).stdout


def test_damaged_samples_are_noticed(store):
    path = store_run(store, a_job(), gpus=[steady_gpu()])
    with h5py.File(path) as file:
        chunk = file["nodes/n1/gpu/gpu_board_power_draw_watts"].id.get_chunk_info(0)
    data = bytearray(path.read_bytes())
    data[chunk.byte_offset + 3] ^= 1
    path.write_bytes(data)
    with open_job(path) as file, pytest.raises(KpulseError, match="damaged"):
        list(file.records())


def test_a_reused_id_keeps_both_jobs(store):
    store_run(store, a_job("42", start=MARCH - 9 * 365 * 86400, user="a"), host=steady_host())
    store_run(store, a_job("42", user="b"), host=steady_host())
    assert [report["job"]["user"] for report in kpulse_json("report", "42")] == ["a", "b"]
    with open_job(42) as latest:
        assert latest.report()["job"]["user"] == "b"


def leave_part(store, job, node, age_seconds=0):
    pending = PendingParts.of(Store(store), job)
    write_part(pending.part(node), job, node, host=steady_host())
    os.utime(pending.path, (time.time() - age_seconds,) * 2)
    return pending


def test_one_node_wins_a_meeting_and_a_repeat_changes_nothing(store):
    job, published = a_job(nodes=["n1", "n2"]), set()
    for _ in range(2):  # The second time, as after a crash that followed the publication.
        assert not leave_part(store, job, "n1").has_all(job)
        pending = leave_part(store, job, "n2")
        assert pending.has_all(job)
        won, lost = pending.claim("n1"), pending.claim("n2")
        assert lost is None
        published.add(won.finish(Settings(), lambda _: None))
    assert published == set(store.glob("jobs/*/*/*"))
    assert len(published) == 1


def test_a_repeated_epilog_adds_no_run(store):
    published = leave_part(store, a_job(), "n1").finish(Settings(), lambda _: None)
    again = a_job(start=MARCH + 70, seconds=0)
    write_part((pending := PendingParts.of(Store(store), again)).part("n1"), again)
    assert pending.finish(Settings(), lambda _: None) == published


def test_a_failed_job_did_not_exit_with_0(store):
    job = a_job(state="FAILED", exit_code=0)
    leave_part(store, job, "n1").finish(Settings(), lambda _: None)
    assert kpulse_json("report", "1")[0]["job"]["exit_code"] is None


def test_a_damaged_part_stops_no_other(store):
    for job_id in "12":
        pending = leave_part(store, a_job(job_id, nodes=["n1", "n2"]), "n1", STALE_SECONDS + 1)
        pending.part("n1").write_text("junk") if job_id == "1" else None
    assert "Cannot finish the parts in" in kpulse("sync").stderr
    assert kpulse_json("report", "2")[0]["missing_nodes"] == ["n2"]


def test_sync_publishes_what_a_dead_node_left_and_completes_it_later(store):
    job = a_job(nodes=["n1", "n2"])
    leave_part(store, job, "n1")
    kpulse("sync")
    kpulse("report", "1", status=1)

    for node, missing, cpu_seconds in (("n1", ["n2"], 120), ("n2", [], 240)):
        leave_part(store, job, node, STALE_SECONDS + 1)
        kpulse("sync")
        (report,), (row,) = kpulse_json("report", "1"), kpulse_json("accounts")
        assert (report["missing_nodes"], report["cpu"]["seconds"]) == (
            missing,
            pytest.approx(cpu_seconds),
        )
        assert row["runs"] == 1
        assert row["energy_kwh"] * 3.6e6 == pytest.approx(report["energy"]["total_joules"])
        assert ("Partial: nothing came from n2" in kpulse("report", "1").stdout) == bool(missing)
