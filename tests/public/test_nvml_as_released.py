"""On the stand-in driver, NVML's raw records and stored samples are those of the first release."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from pytest import approx

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import ENERGY, NVLINK, WINDOW
from tests.support import ROOT
from tests.support.release import released_source

DEVICES = [
    {"busy": 57, "watts": 401.5, "memory_mib": 1000, "reasons": 0x24, "xid_after": 0.001},
    {"hopper": 0, "busy": 29, "bad_rows": 1},
    {"hopper": 0, "old_driver": 1, "busy": 7},
    {"busy": 130},  # Fractions over 1.
    {"busy": -160},  # Negative activity and NVLink rates, and a memory at 0 degrees.
    {"busy": 2**32 - 1, "reasons": 2**31},  # Blanks.
    {"watts": 300},
    {"uuid": "MIG-a", "parent": 6, "instance": 3, "slices": 2, "busy": 41},
]
# By device, what the release stored or clamped although it cannot be. It is now unknown.
FRACTIONS = {one for one in fields.FIELDS if one.unit == "fraction"} - {fields.TENSOR_QMMA}
RATES = {fields.PCIE_TX, fields.PCIE_RX, NVLINK}
NEARLY_ZERO = {fields.TENSOR_DFMA, fields.TENSOR_DMMA, fields.TENSOR_IMMA}
IMPOSSIBLE = {
    4: (FRACTIONS - NEARLY_ZERO) | RATES,
    5: FRACTIONS | RATES | {fields.TEMPERATURE, fields.MEMORY_TEMPERATURE},
}
READ_TWICE = """
import json, sys, time
from kempnerpulse.reader import ReaderConfig
from kempnerpulse.reader.nvml import NvmlReader
reader = NvmlReader()
reader.open(ReaderConfig(gpu_ids=tuple(sys.argv[1:]) or None))
time.sleep(0.01)
records = reader.read()
time.sleep(0.2)
records += reader.read()
print(json.dumps([[vars(record) for record in records], sorted(reader.caps.fields)]))
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Where Python finds the release's package, and where it finds ours."""
    return released_source(tmp_path_factory.mktemp("release")), ROOT


def python(source, *arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=source)


def timeless(record):
    """A raw record with the type of each value, and with what the clock decides made comparable."""
    values = dict(record["fields"])
    types = {name: type(value) for name, value in values.items()}
    watts = values["DCGM_FI_DEV_POWER_USAGE"]
    millijoules = values.pop("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION")
    assert millijoules / 1000 / watts == approx(record["timestamp"], abs=1)
    if "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL" in values:
        assert values.pop("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL") == approx(2**21 / 1000, rel=0.3)
    values["window_microseconds"] = values["window_microseconds"] >= 200_000
    return record | {"timestamp": None, "wallclock": None, "fields": values, "types": types}


@pytest.mark.parametrize("gpu_ids", [(), ("MIG-a", "1", "GPU-unknown")])
def test_the_public_reader_gives_the_same_raw_records(gpus, sources, gpu_ids):
    gpus(*DEVICES)
    (old, old_caps), (new, caps) = (
        json.loads(python(source, "-c", READ_TWICE, *gpu_ids)) for source in sources
    )
    assert len(new) == (4 if gpu_ids else 14)
    assert list(map(timeless, new)) == list(map(timeless, old))
    assert caps == old_caps


def test_a_job_file_has_the_same_gpu_datasets(gpus, sources, tmp_path):
    def stored(source, store):
        python(source, "-m", "kempnerpulse", "run", "--quiet", "--store", store, "--", "sleep", "1")
        with h5py.File(*store.glob("jobs/*/*/*.h5")) as file:
            (node,) = file["nodes"].values()
            group = node["gpu"]
            described = {name: np.asarray(value).tolist() for name, value in group.attrs.items()}
            for name, data in group.items():
                described[name] = data.dtype, dict(data.attrs), data.shuffle
            values = {name: data[:] for name, data in group.items() if data.ndim == 2}
            return node.attrs["record_provenance"], described, values

    def distinct(table):
        return [set(column[~np.isnan(column)].tolist()) for column in table.T]

    gpus(*DEVICES)
    *old, old_values = stored(sources[0], tmp_path / "old")
    *new, values = stored(sources[1], tmp_path / "new")
    assert new == old
    for column, impossible in IMPOSSIBLE.items():
        for field in impossible:
            assert np.isnan(values[field.name][:, column]).all(), field
            old_values[field.name][:, column] = np.nan
    for name in values.keys() - {ENERGY.name, NVLINK.name, WINDOW, "gpu_xid_error_count"}:
        assert distinct(values[name]) == distinct(old_values[name]), name
    assert values["gpu_xid_error_count"][-1].tolist() == [1, 0, 0, 0, 0, 0, 0]
    assert values[ENERGY.name][-1] == approx(old_values[ENERGY.name][-1], rel=0.5)
    rates, old_rates = (np.fmax.reduce(one[NVLINK.name]) for one in (values, old_values))
    assert rates == approx(old_rates, rel=0.3, nan_ok=True)
