"""Real Utilization, workload classes and health."""

import pytest
from pytest import approx

from kempnerpulse.core.metrics import gpu as fields
from tests.support import kpulse, kpulse_json
from tests.support.runs import a_job, report_of, store_run


def activity(sm, tensor, dram, engine, fp64=None, pcie=0, **more):
    percents = {
        fields.SM: sm,
        fields.TENSOR: tensor,
        fields.DRAM: dram,
        fields.ENGINE: engine,
        fields.FP64: fp64,
    }
    known = {field.name: value / 100 for field, value in percents.items() if value is not None}
    return known | {fields.PCIE_RX.name: pcie} | more


CLASSES = {
    "idle": activity(1, 0, 4, 4),
    "tensor-heavy compute": activity(60, 50, 30, 90),
    "tensor compute": activity(40, 15, 30, 90),
    "FP64 / HPC compute": activity(50, 0, 30, 90, fp64=20),
    "I/O or data-loading": activity(0, 0, 0, 0, pcie=1e9),
    "memory-bound": activity(49, 0, 50, 90),
    "compute-heavy": activity(80, 14, 60, 90),
    "compute-active": activity(50, 0, 60, 90, fp64=19),
    "memory-active": activity(30, 0, 40, 90),
    "busy, low SM use": activity(24, 0, 10, 40, gpu_memory_copy_engine_busy_time_fraction=0.45),
    "low utilization": activity(14, 0, 14, 14),
    "mixed / moderate": activity(30, 0, 20, 60),
    "unknown": activity(None, 0, 0, 0),
}


def test_each_class_gets_its_share_of_the_time(store):
    rows = [CLASSES["idle"]] + [row for n, row in enumerate(CLASSES.values(), 1) for _ in range(n)]
    path = store_run(store, a_job(seconds=len(rows) - 1), gpus=[rows.__getitem__], step=1)
    expected = {label: n / (len(rows) - 1) for n, label in enumerate(CLASSES, 1)}
    assert report_of(path)["gpu"]["workload_classes"] == approx(expected)


@pytest.mark.parametrize(
    ("weights", "expected"), [("ai", 0.43), ("hpc", 0.51), ("mem", 0.485), ("2,0,0,2", 0.75)]
)
def test_real_utilization(store, weights, expected):
    store_run(
        store, a_job(), gpus=[lambda t: activity(60, 20, 30, None, gpu_nvml_busy_time_fraction=0.9)]
    )
    (report,) = kpulse_json("report", "1", "--weights", weights)
    assert report["gpu"]["real_utilization"] == approx(expected)


def test_unknown_inputs_offer_busy_time_openly(store):
    store_run(store, a_job(), gpus=[lambda t: {fields.BUSY.name: 1}])
    (report,) = kpulse_json("report", "1")
    assert (report["gpu"]["real_utilization"], report["gpu"]["workload_classes"]) == (
        None,
        {"unknown": 1},
    )
    assert "unknown: no SM" in kpulse("report", "1").stdout
    assert "four numbers" in kpulse("report", "1", "--weights", "1,2", status=2).stderr


@pytest.mark.parametrize(
    ("gpu", "status", "sign"),
    [
        (
            lambda t: {fields.UNCORRECTABLE_ROWS.name: t > 20, fields.PCIE_REPLAYS.name: t},
            "CRIT",
            "1 uncorrectable row",
        ),
        (lambda t: {fields.REMAP_FAILURE.name: 1}, "CRIT", "remap failed"),
        (
            lambda t: {fields.PCIE_REPLAYS.name: 5 + t, fields.TEMPERATURE.name: 99},
            "WARN",
            "60 PCIe replays",
        ),
        (
            lambda t: {fields.XIDS.name: t > 20, fields.XID_CODE.name: 79 * (t > 20)},
            "WARN",
            "last code 79",
        ),
        (lambda t: {fields.MEMORY_TEMPERATURE.name: 95}, "HOT", "peak 95 C"),
        (lambda t: {fields.CLOCK_EVENTS.name: 0x40 * (t > 30)}, "HOT", "throttled 50%"),
        (lambda t: {fields.TEMPERATURE.name: 94, fields.PCIE_REPLAYS.name: 5}, "OK", "Energy"),
        (lambda t: {fields.BUSY.name: 1}, "unknown", "Energy"),
    ],
)
def test_health(store, gpu, status, sign):
    assert report_of(store_run(store, a_job(), gpus=[gpu]))["gpus"][0]["health"]["status"] == status
    text = kpulse("report", "1").stdout
    assert sign in text
    assert ("Health" in text) == (status in ("CRIT", "WARN", "HOT"))
