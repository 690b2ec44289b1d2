"""Which of a simulated GPU's errors are the node's fault, also in the first release's files."""

import json
import subprocess
import sys

import pytest

from kempnerpulse.archive.jobfile.resummarise import resummarise
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.nvidia.dcgm_sources import _DcgmRows
from kempnerpulse.sources.gpu.terms import Sample
from kempnerpulse.summary import series
from tests.support import kpulse, kpulse_json
from tests.support.release import released_source
from tests.support.runs import a_job, report_of, steady_gpu, steady_host, store_run

HOUR = 3600


def xids(*timed_codes):
    def reading(t):
        so_far = [code for at, code in timed_codes if at <= t]
        return {fields.XIDS.name: len(so_far), fields.XID_CODE.name: so_far[-1] if so_far else None}

    return reading


def replays(count):
    return lambda t: {fields.PCIE_REPLAYS.name: 7000 + count(t)}


def rows(count):
    return lambda t: {fields.UNCORRECTABLE_ROWS.name: count(t)}


@pytest.mark.parametrize(
    ("signs", "status", "is_found"),
    [
        (xids((100, 79), (110, 45)), "WARN", True),
        (xids((100, 13), (200, 48), (300, 43)), "WARN", True),
        (xids((100, None)), "WARN", True),
        (xids((100, 31), (110, 43), (120, 45)), "OK", False),
        (xids((0, 79), (100, 13)), "OK", False),  # The first is from before the run.
        (rows(lambda t: 3), "OK", False),
        (rows(lambda t: 3 + (t > 100)), "CRIT", True),
        (rows(lambda t: 512), "WARN", False),
        (replays(lambda t: t > 100), "OK", False),
        (replays(lambda t: t // 2), "OK", False),  # 30 a minute, which PCIe 5 allows.
        (replays(lambda t: 32 * (t > 100)), "WARN", False),
        (replays(lambda t: -7000 * (t > 100)), "OK", False),  # The driver was loaded again.
    ],
)
def test_only_the_gpus_own_faults_count(store, signs, status, is_found):
    path = store_run(store, a_job(seconds=HOUR), gpus=[lambda t: steady_gpu()(t) | signs(t)])
    report = report_of(path)
    assert report["gpus"][0]["health"]["status"] == status
    assert ("gpu-errors" in [finding["id"] for finding in report["findings"]]) == is_found


def test_signs_are_followed_across_blocks(store):
    edge = series.BLOCK_ROWS
    burst = replays(lambda t: min(max(t - edge + 20, 0), 40))
    fault = xids((edge, 74), (edge + 1, 45))
    job = a_job(seconds=edge + 100)
    path = store_run(store, job, gpus=[lambda t: burst(t) | fault(t)], step=1)
    health = report_of(path)["gpus"][0]["health"]
    assert (health["pcie_replays_per_minute"], health["hardware_xid_code"]) == (40, 74)


def test_a_fault_that_stopped_the_job_brings_no_advice_to_ask_for_less(store):
    fault = xids((20, 79), (30, 45))
    gpus = [lambda t: steady_gpu(busy=0)(t) | fault(t), steady_gpu(busy=0.9)]
    job = a_job(seconds=HOUR, state="TIMEOUT", gpus=2, time_limit_seconds=HOUR)
    report = report_of(store_run(store, job, host=steady_host(cores=0.1), gpus=gpus))
    (finding,) = report["findings"]
    assert (finding["fault"], finding["waste"]["gpu_hours"]) == ("node", 2)
    assert finding["evidence"] == "GPU 0: 2 Xid errors (code 79, last code 45)."
    assert report["suggestion"] is None


def test_an_old_xid_in_dcgm_is_not_counted_when_dcgm_stands_in_for_nvml():
    codes = iter([79, 79, 13])

    def read():
        readings = {"UUID": "GPU-0", "DCGM_FI_DEV_XID_ERRORS": next(codes)}
        return [Sample(0, 0, "0", readings, None)]

    reader = _DcgmRows(read, [Device(0, "GPU-0", "Simulated H100")], 0)
    read_rows = [reader.read(slow=False, last=False)[0] for _ in range(3)]
    assert [row.values[fields.POSITION[fields.XIDS]] for row in read_rows] == [0, 0, 1]


DEVICES = [
    {"busy": 50},
    {"busy": 50, "lost_after": 0.6},
    {"busy": 50, "bad_rows": 1},
    {"busy": 50, "xid_after": 0.3, "xid": 31, "then_xid": 43},
    {"busy": 50, "xid_after": 0.3, "xid": 13, "then_xid": 48, "third_xid": 45},
]


def statuses(gpus):
    return [gpu["health"]["status"] for gpu in gpus]


def test_the_sampler_notes_a_lost_gpu_and_a_fault_among_other_xids(gpus, store, config):
    config.write_text(config.read_text() + "[findings]\nmin_runtime_seconds = 0\n")
    gpus(*DEVICES)
    kpulse("run", "--quiet", "--job-id", "1", "--", "sleep", "1.5")
    (report,) = kpulse_json("report", "1")
    assert statuses(report["gpus"]) == ["OK", "CRIT", "OK", "OK", "WARN"]
    assert report["gpus"][4]["health"]["hardware_xid_code"] == 48
    assert [(one["fault"], one["evidence"]) for one in report["findings"]] == [
        ("node", "GPU 1: the driver lost it. GPU 4 had errors too.")
    ]
    (node,) = resummarise(*store.glob("jobs/*/*/*.h5"))["nodes"]
    assert statuses(node["gpus"]) == statuses(report["gpus"])


def test_the_first_releases_files_and_ledger_are_judged_again(gpus, store, tmp_path):
    def release(*arguments):
        command = [sys.executable, "-m", "kempnerpulse", *arguments]
        return subprocess.check_output(command, cwd=source)

    def unhealthy():
        return [gpu["uuid"] for gpu in kpulse_json("analyze", "gpu-health")]

    (tmp_path / "release").mkdir()
    source = released_source(tmp_path / "release")
    gpus(*DEVICES)
    for job_id in "12":
        release("run", "--quiet", "--job-id", job_id, "--", "sleep", "1.5")
    release("sync")
    (old,) = json.loads(release("report", "1", "--format", "json"))
    assert statuses(old["gpus"]) == ["OK", "OK", "CRIT", "WARN", "WARN"]
    (report,) = kpulse_json("report", "1")
    assert statuses(report["gpus"]) == ["OK", "CRIT", "OK", "OK", "unknown"]
    assert "unknown on GPU 4" in kpulse("report", "1").stdout
    assert sorted(unhealthy()) == ["GPU-2", "GPU-3", "GPU-4"]
    kpulse("sync", "--rebuild")
    assert unhealthy() == ["GPU-1"]
