"""Made-up dumps with a CPU time that cannot be, and with Slurm's readings of energy and GPUs."""

import json

import pytest
from pytest import approx

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger.database import Ledger, stage
from tests.support import assert_holds, kpulse, kpulse_in_process
from tests.support.runs import (
    GIB,
    MARCH,
    a_job,
    a_run,
    from_slurm,
    ledger_rows,
    load,
    steady_gpu,
    steady_host,
    store_run,
)

IMPOSSIBLE_CPU = """JobID|Account|State|Elapsed|AllocCPUS|ReqMem|TotalCPU
1|a|COMPLETED|00:30:00|2|1G|2-00:00:00
2|a|COMPLETED|01:00:00|9|1G|04:30:00
"""
METERED = {"cpu_seconds": 3600, "slurm_energy_joules": 7.2e6}
ON_A_GPU = {"gpus": 1, "gpu_peak_fraction": 0.9, "gpu_memory_peak_bytes": 10 * GIB}


def text(command):
    return " ".join(kpulse_in_process(*command.split()).stdout.split())


def as_json(command):
    return json.loads(kpulse_in_process(*command.split(), "--format", "json").stdout)


@pytest.mark.parametrize("by_release", [False, True])
def test_impossible_cpu_time_is_in_no_total_and_is_flagged(tmp_path, release, by_release):
    if by_release:
        release("import", "sacct", "-", dump=IMPOSSIBLE_CPU)
    else:
        (tmp_path / "dump").write_text(IMPOSSIBLE_CPU)
        warning = kpulse_in_process("import", "sacct", str(tmp_path / "dump")).stderr
        assert "1 run an implausible CPU time" in warning
        assert "The first is job 1." in warning

    done = kpulse_in_process("accounts", "--format", "json")
    (line,) = json.loads(done.stdout)
    assert (line["core_hours"], line["cpu_efficiency"]) == (10, 0.5)
    assert line["energy_kwh"] == approx((4.5 * 10 + 1.5 * 0.3725) / 1000)
    assert (line["implausible_cpu_runs"], line["energy_leaves_out"]) == (1, "cpu")
    assert "1 run an implausible CPU time" in done.stderr
    assert "1 run an implausible CPU time" in text("jobs --all")
    assert {row["field"]: row["max"] for row in as_json("analyze stats")}["TotalCPU"] == 16200

    (report,) = as_json("report 1")
    assert_holds(
        report["cpu"],
        {
            "seconds": 172800,
            "efficiency": 48,
            "complete": True,
            "implausible": True,
        },
    )
    assert (report["energy"]["cpu"]["joules"], report["judged"]) == (None, False)
    assert "of CPU time, which is implausible" in text("report 1")


def test_the_bounds_of_plausible_cpu_time(store):
    store_run(store, a_job("5", seconds=3600), host=steady_host(), times=[0, 20], complete=False)
    load(
        store,
        a_run("1", cpu_seconds=8 * 3600),
        a_run("2", seconds=0, cpu_seconds=3),
        a_run("3", seconds=0, cpu_seconds=3600),
        a_run("4", cpus=None, cpu_seconds=1e6),
        a_run("5", cpu_seconds=1e6),
        a_run("6_1", raw_id="7", cpu_seconds=1e6),
        a_run("6_2", raw_id="8", cpu_seconds=7200),
    )
    kpulse_in_process("sync")
    seconds = dict(ledger_rows(store, "id, cpu_seconds"))
    assert seconds == {"1": 28800, "2": 3, "3": None, "4": 1e6, "5": 40, "6_1": None, "6_2": 7200}
    array = text("report 6")
    assert "50% of 8.00 core-hours" in array
    assert "1 run an implausible CPU time" in array


def test_slurms_meter_is_shown_and_not_billed(store, config, release):
    config.write_text("[cost]\nper_kwh = 1\n")
    load(store, a_run("1", **METERED), a_run("2", cpu_seconds=3600))
    metered, other = sorted(as_json("jobs --all --sort cost"), key=lambda run: run["id"])
    assert (metered["slurm_energy_kwh"], other["slurm_energy_kwh"]) == (2, None)
    assert metered["cost"] == other["cost"]
    assert as_json("report 1")[0]["energy"]["slurm_joules"] == 7.2e6
    assert "Slurm's meter 2.00 kWh for whole nodes" in text("report 1")

    # The first release sees no further runs, and can still sync.
    assert len(json.loads(release("jobs", "--all", "--format", "json"))) == 2
    release("sync")
    assert as_json("report 1")[0]["energy"]["slurm_joules"] == 7.2e6


def test_gpu_peaks_are_marked_and_never_mixed_with_measurements(store):
    store_run(store, a_job("2", account="biology"), host=steady_host(), gpus=[steady_gpu()])
    load(store, a_run("1", **ON_A_GPU), a_run("2", seconds=60, account="biology", **ON_A_GPU))
    gpu = as_json("report 1")[0]["gpu"]
    assert (gpu["busy_fraction"], gpu["from_accounting"]) == (0.9, True)
    assert "≤90% peak from accounting; memory 10.0 GiB" in text("report 1")
    kpulse("report", "1", "--fail-under", "gpu=0.5", status=1)

    names = "gpu_efficiency", "gpu_from_accounting"
    for command, key in (("jobs --all", "account"), ("accounts", "account")):
        found = {row[key]: [row[name] for name in names] for row in as_json(command)}
        assert found == {"physics": [0.9, True], "biology": [0.5, False]}
        assert "≤90%" in text(command)
        assert "GPU use marked ≤ is from accounting" in text(command)
    (whole,) = as_json("analyze kpi")
    assert [whole[name] for name in (*names, "idle_gpu_hours")] == [0.5, False, approx(0.5 / 60)]
    assert [row["account"] for row in as_json("analyze wasters")] == ["biology"]


def test_readings_outlive_a_record_whose_steps_were_purged(store, tmp_path):
    whole = from_slurm(a_run("1", **METERED | ON_A_GPU), MARCH + 7200)
    purged = from_slurm(a_run("1", gpus=1, account="biology"), MARCH + 9000)
    for record in (whole, purged, purged):
        with Ledger(Store(store)) as ledger, (tmp_path / "staged").open("w") as file:
            stage([record], file)
            ledger.add_accounting(file.name)
            ledger.save()
            ledger.compact(force=True)
    (report,) = as_json("report 1")
    assert (report["job"]["account"], report["energy"]["slurm_joules"]) == ("biology", 7.2e6)
    assert report["gpu"]["busy_fraction"] == 0.9
    assert report["gpu"]["accounted_memory_bytes"] == 10 * GIB
