"""DCGM's two routes, and how the sampler merges them with NVML."""

import subprocess
import sys
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

import h5py
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from kempnerpulse.reader import BackendKind, HostEngineUnavailableError, ReaderConfig
from kempnerpulse.reader.replay import ReplayReader
from kempnerpulse.sources.gpu.nvidia.dcgm_names import DMON_NAMES
from kempnerpulse.sources.gpu.nvidia.dcgmi import DcgmiReader
from kempnerpulse.sources.gpu.nvidia.dmon_text import DmonParser
from kempnerpulse.sources.gpu.nvidia.exporter import parse_series
from kempnerpulse.sources.gpu.nvidia.shared_dmon import SharedDmon
from tests.support import eventually, kpulse, kpulse_json
from tests.support.runs import report_of
from tests.support.standin import DCGMI, EXPORTER

SM = "DCGM_FI_PROF_SM_ACTIVE"
A100 = {"hopper": 0, "busy": 50, "watts": 300}


@given(
    st.data(),
    st.lists(st.sampled_from(sorted(DMON_NAMES)), min_size=1, unique_by=DMON_NAMES.get),
    st.integers(11, 28),
)
def test_dmon_columns_in_any_order_and_width(data, columns, width):
    cell = st.integers(0, 10**9).map(str) | st.sampled_from(["0.125", "N/A", "", "1234567..."])
    cells = data.draw(st.lists(cell, min_size=len(columns), max_size=len(columns)))
    parser = DmonParser()
    assert parser.parse("#Entity   " + "".join(name.ljust(width) for name in columns)) is None
    row = parser.parse("GPU-I 12  " + "".join(cell.ljust(width) for cell in cells) + "\n")
    values = [float(cell) if cell[-1:].isdigit() else None for cell in cells]
    assert row == ("GPU-I", "12", dict(zip(map(DMON_NAMES.get, columns), values, strict=True)))


@given(st.text(st.characters(codec="ascii", min_codepoint=32)), st.floats(0, 1e15), st.booleans())
def test_prometheus_labels_hold_any_text(label, value, stamped):
    escaped = label.replace("\\", "\\\\").replace('"', '\\"')
    series = parse_series(
        f'{SM}{{gpu="3", pod="{escaped}",uuid="GPU-a"}} {value}{" 1500" * stamped}'
    )
    assert (series.entity, series.labels["pod"], series.value) == (("GPU-a", None), label, value)
    assert series.unix_seconds == (1.5 if stamped else None)


def test_replay(tmp_path):
    (log := tmp_path / "log").write_text(
        "# Entity SMACT\n Id\nGPU 1 N/A\nGPU 0 0.5\nGPU-CI 0 1\nGPU 0 0.6\n"
    )
    with closing(ReplayReader()) as reader:
        reader.open(ReaderConfig(BackendKind.REPLAY, 2, str(log)))
        records = [(r.timestamp, r.entity_id, r.fields[SM]) for r in reader.stream()]
        assert reader.caps == (BackendKind.REPLAY, {SM})
    assert records == [(0, "1", None), (0, "0", 0.5), (2, "0", 0.6)]


@pytest.mark.parametrize(
    ("fault", "activity"), [("", 0.35), ("no-nvlink", 0.35), ("no-profiling", None)]
)
def test_dmon_asks_for_less_until_the_gpu_agrees(gpus, tmp_path, fault, activity):
    gpus(A100, {"busy": 10})
    (tmp_path / "scenario.dcgm").write_text(fault)
    with closing(DcgmiReader(str(DCGMI))) as reader:
        reader.open(ReaderConfig(gpu_ids=("GPU-0",)))
        record = list(islice(reader.stream(), 2))[1]
    assert (record.entity_id, record.fields["UUID"], record.fields.get(SM)) == (
        "1",
        "GPU-0",
        activity,
    )
    assert bool(reader.refusal) == (activity is None)
    assert not list(tmp_path.glob("scenario.groups/*"))


def test_no_host_engine():
    with pytest.raises(HostEngineUnavailableError) as raised:
        DcgmiReader("/bin/false").open(ReaderConfig())
    assert "nvidia-dcgm" in raised.value.remediation


def test_one_dmon_serves_56_mig_jobs_and_leaves_nothing(gpus, tmp_path):
    slices = [{"parent": n // 7, "instance": 7 + n % 7, "slices": 1, "busy": n} for n in range(56)]
    gpus(*[A100] * 8, *slices)
    readers = [SharedDmon(str(tmp_path), str(DCGMI), [f"GPU-{one['parent']}"]) for one in slices]
    for reader in readers:
        reader.join()
        reader.read()
    for reader, piece in zip(readers, slices, strict=True):
        records = eventually(
            lambda r=reader: [one for one in r.read() if one.fields[SM] is not None]
        )
        (own,) = (r for r in records if r.fields["GPU_I_ID"] == str(piece["instance"]))
        assert own.fields[SM] == approx(0.007 * piece["busy"], abs=0.001)
    (pid,) = (tmp_path / "scenario.dmons").read_text().split()
    for reader in readers:
        reader.leave()
    eventually(lambda: not Path("/proc", pid).exists() and not (tmp_path / "dmon/latest").exists())
    assert not list(tmp_path.glob("scenario.groups/*"))


@pytest.mark.parametrize("fault", ["die", "hang"])
def test_nvml_carries_on_when_dcgm_fails(gpus, sample, tmp_path, fault):
    gpus(A100)
    (tmp_path / "scenario.dcgm").write_text(fault)
    path = sample(7, f'dcgm = true\ndcgmi = "{DCGMI}"')
    report = report_of(path)
    assert (report["gpu"]["sm_fraction"], report["gpus"][0]["power_watts"]) == approx(
        (0.35, 300), rel=0.01
    )
    assert report["gpus"][0]["sampled_seconds"] > 5
    assert [gap["source"] for gap in report["coverage"]["gaps"]] == ["dcgm"]
    with h5py.File(path) as file:
        sources = {name: data.attrs.get("source") for name, data in file["nodes/n1/gpu"].items()}
    assert sources["gpu_streaming_multiprocessor_active_cycle_fraction"] == b"dcgm"
    assert sources["gpu_board_total_energy_joules"] == b"nvml"


def test_dcgm_carries_on_when_nvml_hangs(gpus, sample):
    gpus(A100 | {"hang_after": 1.2})
    report = report_of(sample(7, f'dcgm = true\ndcgmi = "{DCGMI}"'))
    assert report["gpus"][0]["sampled_seconds"] > 4.5
    assert report["gpus"][0]["power_watts"] == approx(300, rel=0.01)
    assert [(gap["source"], gap["cause"]) for gap in report["coverage"]["gaps"]] == [
        ("nvml", "no answer")
    ]


@pytest.mark.parametrize(("path", "activity"), [("metrics", 0.2), ("hang", None)])
def test_the_exporter_fills_holes_or_times_out(gpus, config, path, activity):
    gpus(A100)
    with ExitStack() as stack:
        command = [sys.executable, EXPORTER, "GPU-other", "GPU-0"]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(server.kill)
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/{path}"
        config.write_text(f'[gpu]\nexporter_url = "{url}"\nexporter_timeout_seconds = 0.5')
        kpulse("run", "--job-id", "1", "--", "sleep", "2.5")
    (report,) = kpulse_json("report", "1")
    assert report["gpu"]["sm_fraction"] == approx(activity)
    assert report["gpus"][0]["power_watts"] == approx(300, rel=0.01)
    assert ["timed out" in gap["cause"] for gap in report["coverage"]["gaps"]] == [True] * (
        path == "hang"
    )


def test_an_a100_slice_is_unknown_not_idle(gpus):
    gpus(A100, {"parent": 0, "instance": 3, "slices": 2, "hopper": 0})
    text = kpulse("run", "--job-id", "1", "--", "sleep", "0.5").stderr
    (gpu,) = kpulse_json("report", "1")[0]["gpus"]
    assert (gpu["busy_fraction"], gpu["workload_classes"]) == (None, {"unknown": 1})
    assert gpu["power_watts"] == approx(300 * 2 / 7)
    assert "apportioned" in text


def test_a_gpu_that_nvml_no_longer_lists_keeps_its_column(gpus):
    gpus({"busy": 10}, {"lost_after": -1}, {"busy": 30})
    code = """if True:
        from kempnerpulse.core.metrics.gpu import BUSY, POSITION
        from kempnerpulse.sources.gpu.device import Device
        from kempnerpulse.sources.gpu.nvidia.nvml import NvmlRows
        rows = NvmlRows([Device(n, f"GPU-{n}", "") for n in (2, 1, 0)]).read(True, False)
        print(*(row and row.values[POSITION[BUSY]] for row in rows))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0.3 None 0.1\n"
