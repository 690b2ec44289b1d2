"""Identity and host queries, through the stand-in driver and through real nvidia-smi captures."""

import json
import os
import re
import subprocess
import sys

import pytest
from pytest import approx

from kempnerpulse import identification, system_queries
from kempnerpulse.reader import BackendKind, ReaderConfig
from kempnerpulse.sources.gpu.errors import DriverUnavailable
from kempnerpulse.sources.gpu.nvidia import tools
from kempnerpulse.sources.gpu.nvidia.dcgm_names import DMON_NAMES, RAW_FIELDS
from kempnerpulse.sources.host.ticks import CpuTicks
from kempnerpulse.system_queries import CpuSampler, query_gpu_processes, query_system_ram
from tests.support import public
from tests.support.standin import DCGMI


@pytest.fixture
def without_nvml(monkeypatch):
    def unavailable():
        raise DriverUnavailable

    for module in (identification, system_queries):
        monkeypatch.setattr(module, "nvml_session", unavailable)


@pytest.fixture
def captured(without_nvml, monkeypatch):
    """Answer nvidia-smi's commands from a captured session."""

    def replay(name):
        pieces = re.split(r"(?m)^# \$ nvidia-smi (.*)\n#+\n", public(f"gpu/{name}").read_text())
        outputs = {
            c: text.split("\n####")[0].strip()
            for c, text in zip(pieces[1::2], pieces[2::2], strict=True)
        }

        def answer(_, *arguments, **__):
            option, _, wanted = arguments[0].partition("=")
            if not wanted:
                return outputs[" ".join(arguments)]
            text = [text for command, text in outputs.items() if command.startswith(option + "=")][
                -1
            ]
            header, *rows = (line.split(", ") for line in text.splitlines())
            names = [name.split(" [")[0] for name in header]
            lines = (
                ", ".join(row[names.index(name)] for name in wanted.split(",")) for row in rows
            )
            return "\n".join(
                re.sub(r" (W|MiB)\b", "", line) if "nounits" in arguments[1] else line
                for line in lines
            )

        for module in (tools, system_queries):
            monkeypatch.setattr(module, "output_of", answer)

    return replay


@pytest.mark.parametrize(
    ("name", "model", "watts", "pcie", "nvlink", "first_mib"),
    [
        (
            "h100_session.txt",
            "NVIDIA H100 80GB HBM3",
            700,
            "Gen5 x16  126.0 GB/s bidir",
            956.2,
            2566,
        ),
        (
            "h100_mig_session.txt",
            "NVIDIA H100 80GB HBM3",
            700,
            "Gen5 x16  126.0 GB/s bidir",
            0,
            2296,
        ),
        ("l40s_session.txt", "NVIDIA L40S", 350, "Gen4 x16  63.0 GB/s bidir", 0, 538),
    ],
)
def test_real_nvidia_smi_sessions(captured, name, model, watts, pcie, nvlink, first_mib):
    captured(name)
    identity = identification.identify(ReaderConfig(BackendKind.PROMETHEUS))
    assert (identity.gpu_model_by_index, identity.power_limit_watts_by_id) == (
        {0: model},
        {"0": watts},
    )
    assert (identity.pcie_info, identity.nvlink_bw_limit_gbps_by_index) == (
        pcie,
        {0: approx(nvlink, abs=0.1)},
    )
    assert identity.gpu_uuid_by_id["0"].startswith("GPU-0000")
    assert (identity.accessible_gpu_ids, identity.dcgm_physical_gpu_ids) == ({"0"}, None)
    assert query_gpu_processes(identity.bus_id_to_index)["0"][0].gpu_mem_mib == first_mib


def test_real_nvlink_and_discovery_listings(without_nvml, monkeypatch):
    def printing(name):
        monkeypatch.setattr(tools, "output_of", lambda *_, **__: public(f"gpu/{name}").read_text())

    printing("a100x8_nvlink_s.txt")
    assert identification.query_nvlink_bandwidth() == {str(index): 600 for index in range(8)}
    printing("h800_discovery_l.txt")
    uuids = tools.dcgm_uuids()
    assert (list(uuids), uuids["7"]) == (
        list("01234567"),
        "GPU-474d838c-171f-d249-4f45-bbc01a8eb74a",
    )


def test_the_table_agrees_with_dcgms_own_list():
    listed = {
        int(id_): name
        for name, id_ in re.findall(
            r"(?m)(\S+) +(\d+)\s*$", public("gpu/h800_dmon_l.txt").read_text()
        )
    }
    names = {raw.dcgm_id: raw.name for raw in RAW_FIELDS.values() if raw.dcgm_id}
    assert {dcgm_id: DMON_NAMES[listed[dcgm_id]] for dcgm_id in names} == names


def test_nothing_raises_on_a_machine_without_tools(without_nvml, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("SLURMD_NODENAME", "n7")
    assert identification.identify(ReaderConfig()) == identification.Identity("n7")
    assert query_gpu_processes({"00000000:1A:00.0": "0"}) == {}


def test_identity_through_nvml_is_keyed_by_dcgms_ids(gpus, tmp_path, monkeypatch):
    gpus({"hopper": 0}, {})
    (tmp_path / "scenario.pids").write_text(f"0 {os.getpid()} 512\n")
    (tmp_path / "dcgmi").symlink_to(DCGMI)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    code = """if True:
        import json
        from kempnerpulse.identification import identify
        from kempnerpulse.reader import ReaderConfig
        from kempnerpulse.system_queries import query_gpu_processes
        identity = identify(ReaderConfig())
        (process,) = query_gpu_processes(identity.bus_id_to_index)["1"]
        print(json.dumps([vars(identity), vars(process)], default=sorted))"""
    identity, process = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert identity["gpu_uuid_by_id"] == {"1": "GPU-0", "0": "GPU-1"}
    assert identity["dcgm_phys_to_local"] == {"0": "1", "1": "0"}
    assert identity["pcie_bw_limit_bytes_per_second_by_id"] == approx(
        {"1": 63.0144e9, "0": 126.032e9}
    )
    assert (
        identity["power_limit_watts_by_id"]["0"],
        identity["nvlink_bw_limit_gbps_by_id"]["0"],
    ) == (750, 600)
    assert (process["pid"], process["gpu_mem_mib"]) == (os.getpid(), 512)
    assert process["command"] == " ".join(sys.orig_argv)


def test_slurm_metadata(monkeypatch):
    env = {
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_ID": "",
        "SLURM_NODEID": "x",
        "SLURM_RESTART_COUNT": "2",
    }
    for name, value in (
        env | {"OMPI_COMM_WORLD_RANK": "?", "PMIX_RANK": "5", "SLURM_PROCID": "1"}
    ).items():
        monkeypatch.setenv(name, value)
    expected = {"record_slurm_job_id": "7", "record_slurm_restart_count": 2, "record_mpi_rank": 5}
    assert identification.gather_slurm_metadata() == expected


def test_host_load():
    before, after = map(CpuTicks.parse, ("cpu 0 0 0 0 0 0 0 0 0 0", "cpu 30 0 10 50 10 0 0 0 30 0"))
    assert after.percent_since(before) == 40  # Guest time counts once.
    sampler = CpuSampler()
    assert sampler.sample()[2:] == (None, None)
    sum(range(10**7))
    threads, cores, percent, busy = sampler.sample()
    assert (threads, 0 < percent <= 100, 1 <= busy <= cores) == (os.cpu_count(), True, True)
    used, total = query_system_ram()
    assert (
        0 < used < total == approx(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30)
    )
