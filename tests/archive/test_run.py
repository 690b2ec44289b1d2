"""`kpulse run` on real processes, and the NVML reader on the stand-in driver."""

import shlex
import signal
import subprocess
import sys

import pytest
from pytest import approx

from kempnerpulse import open_job
from kempnerpulse.core.metrics.gpu import FIELDS, TENSOR_QMMA
from tests.support import KPULSE, burn, kpulse
from tests.support.standin import true_joules

MIB = 2**20


def profiled(*command):
    kpulse("run", "--job-id", "1", "--", *command)
    with open_job(1) as job:
        return job.report(), list(job.records())


def test_the_command_keeps_its_streams_and_its_status():
    done = kpulse("run", "--", "sh", "-c", "cat; echo oops >&2; exit 7", input="text", status=7)
    assert done.stdout == "text"
    assert done.stderr.startswith("oops\n")
    assert "FAILED (exit 7)" in done.stderr
    assert "No such file" in kpulse("run", "--", "no-such-command", status=127).stderr
    assert "is empty" in kpulse("run", "--", "", status=127).stderr
    assert "Permission denied" in kpulse("run", "--", "/etc/passwd", status=126).stderr
    assert "not a job id" in kpulse("run", "--job-id", "../x", "--", "true", status=1).stderr


def test_the_command_starts_with_clean_signals():
    masks = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]
    outputs = kpulse("run", "--", *masks).stdout, subprocess.check_output(masks, text=True)
    # Signals 32 and 33 are the C library's own.
    ours, plain = ([int(mask, 16) % 2**31 for mask in text.split()[1::2]] for text in outputs)
    assert ours == plain


def test_a_script_without_an_interpreter_line_runs(tmp_path):
    (script := tmp_path / "script").write_text('echo "$1"')
    script.chmod(0o755)
    assert kpulse("run", "--", script, "hello").stdout == "hello\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_are_forwarded_and_the_profile_is_kept(number):
    code = (
        "import signal, time; signal.signal(2, signal.SIG_DFL); print(flush=True); time.sleep(60)"
    )
    command = [*KPULSE, "run", "--job-id", "1", "--quiet", "--", sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == -number
    with open_job(1) as job:
        assert job.report()["job"]["exit_signal"] == number


def test_children_and_orphans_are_counted(tmp_path):
    work = f"{sys.executable} -c {shlex.quote(burn(0.5))}"
    done = tmp_path / "done"
    script = f"( ({work}; touch {done}) & ); {work}; until [ -e {done} ]; do sleep 0.1; done"
    assert profiled("sh", "-c", script)[0]["cpu"]["seconds"] == approx(1.05, abs=0.1)


def test_pages_shared_by_forks_count_once():
    code = "import os, time; held = b'x' * (200 << 20); os.fork(); os.fork(); time.sleep(3)"
    assert 200 < profiled(sys.executable, "-c", code)[0]["memory"]["peak_bytes"] / MIB < 240


def test_a_store_that_cannot_be_written_loses_nothing(config, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(config))
    done = kpulse("run", "--store", config / "x", "--", "sh", "-c", "exit 5", status=5)
    assert "Cannot store the profile" in done.stderr
    assert list(tmp_path.glob("kpulse-*/*.journal"))


def test_every_field_that_nvml_has_on_hopper(gpus):
    device = {"busy": 50, "watts": 400, "swing": 100, "memory_mib": 1000, "xid_after": 0.3}
    gpus(device | {"reasons": 0x24})
    report, records = profiled("sleep", "1.3")
    seen = {
        k[4:]: v for r in records for k, v in vars(r).items() if k[:4] == "gpu_" and v is not None
    }
    assert {f"gpu_{name}" for name in seen} == {f.name for f in FIELDS if f != TENSOR_QMMA}
    activity = {
        "streaming_multiprocessor": 0.4,
        "tensor_core_pipe": 0.25,
        "tensor_core_half_precision_mma": 0.22,
        "tensor_core_integer_mma": 0.015,
        "tensor_core_double_precision_fma": 0.005,
        "tensor_core_double_mma": 0.01,
        "cuda_core_floating_point_64bit_pipe": 0.02,
        "cuda_core_floating_point_32bit_pipe": 0.025,
        "cuda_core_floating_point_16bit_pipe": 0.03,
        "graphics_compute_engine": 0.5,
        "dram_controller": 0.2,
    }
    expected = {f"{name}_active_cycle_fraction": value for name, value in activity.items()} | {
        "streaming_multiprocessor_warp_occupancy_fraction": 0.15,
        "memory_copy_engine_busy_time_fraction": 0.25,
        "pcie_transmit_throughput_bytes_per_second": 100 * MIB,
        "pcie_receive_throughput_bytes_per_second": 150 * MIB,
        "nvlink_aggregate_throughput_bytes_per_second": 1500 * MIB,
        "pcie_replay_count": 3,
        "board_enforced_power_limit_watts": 600,
        "board_default_power_limit_watts": 700,
        "die_temperature_celsius": 51,
        "memory_die_temperature_celsius": 52,
        "streaming_multiprocessor_clock_frequency_megahertz": 1980,
        "memory_clock_frequency_megahertz": 2619,
        "framebuffer_used_mebibytes": 1000,
        "framebuffer_free_mebibytes": 80080,
        "framebuffer_reserved_mebibytes": 479,
        "framebuffer_total_mebibytes": 81559,
        "nvml_busy_time_fraction": 0.5,
        "xid_error_count": 1,
        "uncorrectable_remapped_row_count": 0,
        "correctable_remapped_row_count": 2,
        "row_remap_failure_flag": False,
    }
    assert {name: seen[name] for name in expected} == approx(expected)
    first, last = (r.record_timestamp_monotonic_seconds for r in (records[0], records[-1]))
    assert report["gpus"][0]["energy_joules"] == approx(true_joules(device, first, last), rel=0.01)
    assert report["gpus"][0]["health"]["throttled_fraction"] == 1
    assert {r.record_aggregation_mode.value for r in records} == {"point", "window"}


def test_an_a100_on_an_old_driver(gpus):
    gpus({"hopper": 0, "old_driver": 1, "busy": 80, "reasons": 0x4})
    report, (first, *_, last) = profiled("sleep", "1.2")
    assert (report["gpu"]["sm_fraction"], report["gpu"]["busy_fraction"]) == (None, approx(0.8))
    assert report["gpus"][0]["health"]["throttled_fraction"] == 0  # A power cap is no fault.
    assert (first.gpu_framebuffer_used_mebibytes, first.gpu_framebuffer_reserved_mebibytes) == (
        479,
        None,
    )
    assert first.gpu_pcie_receive_throughput_bytes_per_second == 2000 * 1024
    assert last.gpu_nvlink_aggregate_throughput_bytes_per_second == approx(2**31, rel=0.1)


def test_a_lost_gpu_leaves_the_others(gpus):
    gpus({"lost_after": -1}, {"lost_after": 0.5, "busy": 20}, {"busy": 90, "reset_after": 1.5})
    report, _ = profiled("sleep", "2.2")
    lost, well = report["gpus"]
    assert lost["sampled_seconds"] < 1 < 2 < well["sampled_seconds"]
    assert well["power_watts"] == approx(70, rel=0.01)
    assert "GPU is lost" in report["coverage"]["gaps"][0]["cause"]


def test_a_hung_driver_stops_neither_the_host_nor_the_command(gpus):
    gpus({"hang_after": 0.5})
    report, _ = profiled(sys.executable, "-c", burn(2))
    assert report["cpu"]["seconds"] == approx(2, abs=0.1)
    assert [gap["cause"] for gap in report["coverage"]["gaps"]] == ["no answer"]


def test_ctrl_z_sends_the_command_nothing_and_sampling_goes_on():
    script = "sleep 0.3; kill -STOP $PPID; sleep 1.2; kill -CONT $PPID; sleep 0.5"
    done = kpulse("run", "--quiet", "--", "sh", "-c", script)
    assert done.stderr == ""


def test_the_children_of_a_parent_that_ignores_them_are_counted():
    """The kernel tells nobody their CPU time, so only what the samples saw is known."""
    code = f"""
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(2):
    if not os.fork():
        exec({burn(0.5)!r})
        time.sleep(1.5)  # Until a sample has seen all of it.
        os._exit(0)
    try:
        os.wait()
    except ChildProcessError:
        pass
"""
    report, _ = profiled(sys.executable, "-c", code)
    assert (report["cpu"]["seconds"], report["cpu"]["complete"]) == (approx(1.05, abs=0.15), False)
    assert "at least" in kpulse("report", 1).stdout
