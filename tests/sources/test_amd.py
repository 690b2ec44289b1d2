"""Instinct GPUs, through a stand-in sysfs and real topologies. No test has met the hardware."""

import math
import shutil
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from kempnerpulse.archive.intake.command import describe, profile
from kempnerpulse.core.config import GpuSettings, Settings
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.sources.gpu.amd.numbering import resolve_allocation
from kempnerpulse.sources.gpu.amd.table import Table, parse_table
from kempnerpulse.sources.gpu.amd.topology import read_topology
from kempnerpulse.sources.gpu.amd.vendor import Amd
from kempnerpulse.sources.gpu.device import schedulable
from kempnerpulse.sources.gpu.errors import NumberingUnknown
from kempnerpulse.sources.slurm.gres import ConfiguredGpu, GresConf
from tests.support import kpulse_in_process, public
from tests.support.runs import report_of
from tests.support.standin import amd

# The kernel's name of each of a `Table`'s fields.
NAMES = {
    "hotspot_celsius": "temperature_hotspot",
    "memory_celsius": "temperature_mem",
    "watts": "curr_socket_power",
    "busy_percent": "average_gfx_activity",
    "memory_busy_percent": "average_umc_activity",
    "energy_units": "energy_accumulator",
    "megahertz": "current_gfxclk",
    "memory_megahertz": "current_uclk",
    "pcie_replays": "pcie_replay_count_acc",
    "throttle_bits": "indep_throttle_status",
    "ticks": "accumulation_counter",
    "busy_sum": "gfx_activity_acc",
    "memory_busy_sum": "mem_activity_acc",
    "power_capped_ticks": "ppt_residency_acc",
    "prochot_ticks": "prochot_residency_acc",
    "hot_socket_ticks": "socket_thm_residency_acc",
    "hot_regulator_ticks": "vr_thm_residency_acc",
    "hot_memory_ticks": "hbm_thm_residency_acc",
}


@pytest.mark.parametrize("revision", range(3, 10))
@given(values=st.lists(st.integers(0, 65534), min_size=len(NAMES), max_size=len(NAMES)))
def test_every_field_is_read_where_the_compiler_puts_it(revision, values):
    written = dict(zip(NAMES.values(), values, strict=True))
    written["average_socket_power"] = written["curr_socket_power"]
    found = parse_table(amd.table(revision, **written))._asdict()
    has = amd.LAYOUTS["ids" if revision == 9 else str(revision)].keys() | {"curr_socket_power"}
    if revision < 6:  # The sums mean nothing without their count.
        has -= {"gfx_activity_acc", "mem_activity_acc"}
    known = {name: value for name, value in found.items() if not math.isnan(value)}
    assert known == {ours: written[theirs] for ours, theirs in NAMES.items() if theirs in has}
    assert all(map(math.isnan, parse_table(amd.table(revision))))


@given(form=st.integers(0, 3), revision=st.integers(0, 12), rest=st.binary(max_size=400))
def test_any_bytes_are_a_table_of_a_known_revision_or_none(form, revision, rest):
    found = parse_table((4 + len(rest)).to_bytes(2, "little") + bytes([form, revision]) + rest)
    assert found is None or (isinstance(found, Table) and form == 1 and 3 <= revision <= 9)


def reader_of(root):
    vendor = Amd(str(root))
    (source,) = vendor.sources(schedulable(vendor.devices()), GpuSettings(), None)
    return source.open()


def readings(reader):
    return [
        {f: v for f, v in zip(fields.STORED_FIELDS, row.values, strict=True) if not math.isnan(v)}
        for row in reader.read(slow=True, last=False)
    ]


def test_an_unknown_revision_is_left_for_the_plain_files(tmp_path):
    device = amd.add_gpu(tmp_path, 3, amd.MI210, 128)
    data = bytearray(amd.table(8, curr_socket_power=999, energy_accumulator=5))
    data[3] = 10
    plain = {"gpu_metrics": bytes(data), "gpu_busy_percent": 40}
    plain |= {"hwmon/hwmon3/temp2_label": "junction", "hwmon/hwmon3/temp2_input": 61000}
    for name, content in plain.items():
        amd.put(device / name, content)
    reader = reader_of(tmp_path)
    assert readings(reader) == [
        {
            fields.BUSY: 0.4,
            fields.POWER: 123,
            fields.POWER_LIMIT: 560,
            fields.TEMPERATURE: 61,
            fields.MEMORY_USED: 16 * 1024,
            fields.MEMORY_FREE: 48 * 1024,
            fields.MEMORY_TOTAL: 64 * 1024,
        }
    ]
    shutil.rmtree(device)
    assert "does not answer" in reader.read(slow=False, last=False)[0].error


def test_busy_time_and_throttling_are_means_through_a_wrap_and_not_through_a_reset(tmp_path):
    device = amd.add_gpu(tmp_path, 3, amd.MI300X, 128)
    reader = reader_of(tmp_path)
    found = []
    for ticks, busy_sum, hot in ((9000, 2**32 - 10_000, 0), (10_000, 20_000, 900), (5, 100, 0)):
        sums = {"accumulation_counter": ticks, "gfx_activity_acc": busy_sum}
        sums |= {"hbm_thm_residency_acc": hot, "ppt_residency_acc": 0}
        amd.put(device / "gpu_metrics", amd.table(8, average_gfx_activity=100, **sums))
        (row,) = readings(reader)
        found.append((row[fields.BUSY], row.get(fields.CLOCK_EVENTS)))
    assert found == [(1, None), (0.3, 2), (1, None)]


def test_a_process_is_on_the_gpus_where_it_holds_memory(tmp_path):
    for bus in (3, 4):
        amd.add_gpu(tmp_path, bus, amd.MI210, 125 + bus)
    for name, size in (("77/vram_1128", 2**30), ("77/vram_1129", 0), ("78/vram_1129", 2**20)):
        amd.put(tmp_path / "class/kfd/kfd/proc" / name, size)
    found = map(reader_of(tmp_path).processes, Amd(str(tmp_path)).devices())
    assert list(found) == [{77: 1024}, {78: 1}]


def real_topology(name, root):
    with tarfile.open(public(f"amd/{name}.tar.gz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            amd.put(
                root / "class/kfd/kfd/topology" / member.name, archive.extractfile(member).read()
            )
    return read_topology(str(root))


def minors(topology, conf, numbers="0,1,2,3,4,5,6,7"):
    return [
        one.minor for one in resolve_allocation({"SLURM_JOB_GPUS": numbers}, topology, conf, "")
    ]


def test_slurms_numbers_follow_the_pci_order_or_the_files_and_are_never_guessed(tmp_path):
    topology = real_topology("kfd_mi210x8", tmp_path)
    eight = [ConfiguredGpu("mi210")] * 8
    assert minors(topology, GresConf("rsmi", eight)) == [130, 131, 129, 128, 134, 135, 133, 132]
    files = [ConfiguredGpu("", (f"/dev/dri/renderD{minor}",)) for minor in range(128, 136)]
    assert minors(topology, GresConf("off", files), "1,3") == [129, 131]
    assert minors(topology, GresConf("rsmi", files[:3])) == [130, 129, 128]
    one_lost = topology._replace(gpus=topology.gpus[1:])
    assert minors(one_lost, GresConf("off", files), "0,1") == [129]
    for conf in (GresConf("rsmi", eight), GresConf("rsmi", files), GresConf()):
        with pytest.raises(NumberingUnknown):
            minors(one_lost, conf)


@pytest.mark.parametrize(("name", "partitions"), [("kfd_mi300x_cpx", 63), ("kfd_mi308x_cpx", 32)])
def test_partitions_share_their_sockets_meter(name, partitions, tmp_path):
    gpus = real_topology(name, tmp_path).gpus
    assert len({gpu.device.uuid for gpu in gpus}) == partitions
    assert len({gpu.meter_directory for gpu in gpus}) == 8
    assert sum(gpu.device.board_share for gpu in gpus) == approx(8)
    assert len(schedulable(Amd(str(tmp_path)).devices())) == partitions


def test_a_partition_has_power_and_no_activity_even_if_it_is_the_only_one_in_sight(tmp_path):
    socket = amd.add_gpu(tmp_path, 5, amd.MI300X, 131, partition=3)
    amd.put(socket / "current_compute_partition", "CPX")
    amd.put(socket / "gpu_metrics", amd.table(7, curr_socket_power=600, average_gfx_activity=90))
    assert readings(reader_of(tmp_path)) == [{fields.POWER: 600, fields.POWER_LIMIT: 560}]
    assert Amd(str(tmp_path)).devices()[1].board_share == 1 / 8


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, [128, 129, 130]),
        ({"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1"}, [129]),
        ({"ROCR_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "2"}, [130]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-0000000000abc009"}, [128]),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
        ({"SLURM_JOB_ID": "1"}, []),
    ],
)
def test_a_command_sees_what_rocm_shows_it(env, expected, tmp_path):
    for bus, minor in ((9, 128), (3, 129), (6, 130)):
        amd.add_gpu(tmp_path, bus, amd.MI210, minor)
    vendor = Amd(str(tmp_path))
    assert [device.minor for device in vendor.visible(env, vendor.devices())] == expected


def profiled(root, store):
    command = ["sleep", "1"]
    job = describe(command, "1", {})
    return report_of(profile(command, job, Settings(store=str(store)), print, [Amd(str(root))])[1])


def test_the_second_die_has_its_own_activity_and_half_of_its_modules_energy(tmp_path, store):
    first = amd.add_gpu(tmp_path, 0xC1, amd.MI250X, 128)
    second = amd.add_gpu(tmp_path, 0xC6, amd.MI250X, 129, metered=False)
    shutil.rmtree(tmp_path / "class/kfd/kfd/topology/nodes/1")  # Another job has that die.
    with amd.running({first: (10, 400), second: (80, 0)}):
        (gpu,) = profiled(tmp_path, store)["gpus"]
    assert (gpu["busy_fraction"], gpu["energy_basis"]) == (approx(0.8), "apportioned")
    assert (gpu["power_watts"], gpu["simulated"]) == (approx(200), True)
    assert gpu["sm_fraction"] is None


def test_the_meter_of_an_mi300a_is_not_joined_by_its_cpus_or_memory(tmp_path, store):
    with amd.running({amd.add_gpu(tmp_path, 3, amd.MI300A, 128): (80, 500)}, revision=7):
        energy = profiled(tmp_path, store)["energy"]
    assert energy["total_joules"] == approx(energy["gpu"]["joules"])
    assert (energy["measured_fraction"], energy["leaves_out"]) == (approx(1), [])
    said = " ".join(kpulse_in_process("report", 1).stdout.split())
    assert "their energy includes those" in said


def test_a_second_die_is_told_by_its_cap_of_zero_even_if_it_has_a_file_for_power(tmp_path):
    first = amd.add_gpu(tmp_path, 0xC1, amd.MI250X, 128)
    second = amd.add_gpu(tmp_path, 0xC6, amd.MI250X, 129, metered=False)
    amd.put(second / "hwmon/hwmon3/power1_average", 0)
    assert {gpu.meter_directory for gpu in read_topology(str(tmp_path)).gpus} == {str(first)}
