"""What an older or a newer driver refuses costs only that field. The driver is the stand-in."""

import json
import os
import subprocess
import sys

import pytest
from pytest import approx

from kempnerpulse import open_job
from kempnerpulse.core.metrics import gpu as fields
from tests.support import kpulse

DMMA_METRIC = 8
LIST_PROCESSES = """
import json
from kempnerpulse.sources.gpu.nvidia.nvml import NvmlRows
from kempnerpulse.sources.gpu.nvidia.vendor import VENDOR
(device,) = VENDOR.devices()
print(json.dumps(NvmlRows([device]).processes(device)))
"""


def test_a_refused_call_costs_only_its_field(gpus, store):
    lacking = [
        ({"refused_metric": DMMA_METRIC, "refusal": 2}, {fields.TENSOR_DMMA}),
        ({"refused_metric": DMMA_METRIC, "refusal": 3}, {fields.TENSOR_DMMA}),
        ({"power_error": 4}, {fields.POWER}),
        ({"power_error": 26}, {fields.POWER}),
        ({"temperature_error": 26}, set()),  # Its successor is called.
    ]
    gpus(*({"busy": 50} | device for device, _ in lacking))
    kpulse("run", "--quiet", "--job-id", "1", "--", "sleep", "1.3")
    with open_job(1) as job:
        report = job.report()
        records = list(job.records())
    for index, (_, expected) in enumerate(lacking):
        own = [vars(record) for record in records if record.entity_gpu_index == index]
        missing = {one for one in fields.FIELDS if all(row[one.name] is None for row in own)}
        assert missing == expected | {fields.TENSOR_QMMA}, index
    assert [gpu["dram_fraction"] for gpu in report["gpus"]] == approx([0.2] * len(lacking))
    assert report["coverage"]["gaps"] == []


@pytest.mark.parametrize("driver", [470, 535, 580])
def test_every_process_is_listed(gpus, tmp_path, driver):
    gpus({"driver": driver})
    mebibytes = {str(os.getpid()): 100, str(os.getppid()): 2, "1": 5000}
    lines = (f"0 {pid} {size}\n" for pid, size in mebibytes.items())
    (tmp_path / "scenario.pids").write_text("".join(lines))
    assert json.loads(subprocess.check_output([sys.executable, "-c", LIST_PROCESSES])) == mebibytes
