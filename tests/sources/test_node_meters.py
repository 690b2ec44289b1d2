"""Reading the meters of whole nodes, from simulated trees and from a real Cray's files."""

import math
import random
import shutil
import time

import pytest

from kempnerpulse.admin.doctor.node_meter import check_node_meter
from kempnerpulse.core.config import EnergySettings, Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.sources.host.meters import cray, ipmi, shared
from kempnerpulse.sources.host.meters.choice import count_gpus, outermost_meter
from kempnerpulse.sources.host.node_meter import open_collector
from tests.support import eventually, public
from tests.support.standin import meters


def known(power):
    return {part: watts for part, watts in power._asdict().items() if not math.isnan(watts)}


def read(root, **more):
    return known(outermost_meter(Roots(sys=str(root), **more)).read())


def an_ipmitool(directory, script, name="ipmitool"):
    (directory / name).write_text(f'#!/bin/sh\necho "$*" >> {directory}/calls\n{script}\n')
    (directory / name).chmod(0o755)
    return str(directory / name)


def printing(text):
    return f"/bin/cat <<END\n{text}END"


def test_a_real_crays_files_give_the_node_and_its_parts(tmp_path):
    shutil.copytree(public("host/cray_pm_counters"), tmp_path / "cray/pm_counters")
    assert read(tmp_path) == {"whole": 495, "cpu": 35, "memory": 76, "gpu": 92 + 90 + 91 + 91}


def test_crays_counters_lose_no_joule_and_count_no_reset(tmp_path, monkeypatch):
    watts = {"": 500, "cpu_": 100, "cpu0_": 50, "accel0_": 150, "accel1_": 150}
    meter = None

    def at(clock_seconds, counted_seconds):
        nonlocal meter
        meters.write_cray(tmp_path, watts, counted_seconds)
        meter = meter or cray.Cray(str(tmp_path))
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: clock_seconds)
            return known(meter.read())

    expected = {"whole": 500, "cpu": 100, "gpu": 300}
    assert [at(0, 0), at(0.01, 0.1), at(10, 10)] == [expected, {}, expected]
    with pytest.raises(ValueError, match="stand still"):
        at(20, 10)
    assert at(30, 30) == expected
    with pytest.raises(ValueError, match="were reset"):
        at(40, -5000)
    assert at(50, -4990) == expected


@pytest.mark.parametrize("subdirectory", ["", "device"])
def test_nested_meters_are_never_added(tmp_path, subdirectory):
    for socket in (0, 1):
        for level, watts in meters.GRACE_HOPPER.items():
            meters.add_acpi_meter(tmp_path, watts, f"{level} Power Socket {socket}", subdirectory)
    graces = {"cpu": 240, "memory": 0}
    assert read(tmp_path) == {"modules": 1000} | graces
    for watts in (1300, 650):
        meters.add_acpi_meter(tmp_path, watts, None, subdirectory)
    assert read(tmp_path) == {"whole": 1300} | graces
    program = an_ipmitool(tmp_path, printing(meters.IPMITOOL.format(watts=1400)))
    assert read(tmp_path, ipmi=program) == {"whole": 1400} | graces
    meters.write_cray(tmp_path, {"": 1350}, 0)
    assert read(tmp_path, ipmi=program) == {"whole": 1350}


@pytest.mark.parametrize("watts", [0, 0xFFFFFFFF / 1000])
def test_what_acpi_does_not_know_is_no_power(tmp_path, watts):
    meters.add_acpi_meter(tmp_path, watts)
    with pytest.raises(ValueError, match="gives no power"):
        read(tmp_path)


def test_a_node_without_a_meter_and_a_site_that_wants_none_have_no_collector(tmp_path):
    assert open_collector(None, Roots(sys=str(tmp_path), node_meter=True)) is None
    meters.add_acpi_meter(tmp_path, 300)
    assert open_collector(None, Roots(sys=str(tmp_path), node_meter=True))
    assert open_collector(None, Roots(sys=str(tmp_path), node_meter=False)) is None


def test_ipmis_power_is_the_one_printed_or_none_however_the_output_is_cut():
    chance = random.Random(1)
    for _ in range(500):
        watts = chance.randrange(1, 20000)
        text = chance.choice([meters.IPMITOOL, meters.FREEIPMI]).format(watts=watts)
        assert ipmi.watts_in(text) == watts
        cut = text[: chance.randrange(len(text))]
        if f" {watts} Watts" in cut:
            assert ipmi.watts_in(cut) == watts
        else:
            with pytest.raises(ValueError, match="measures no power"):
                ipmi.watts_in(cut)
        off = text.replace("activated", "deactivated").replace("Active", "Not Available")
        with pytest.raises(ValueError, match="measures no power"):
            ipmi.watts_in(off)


def test_one_answer_of_ipmi_serves_every_job_on_the_node(tmp_path):
    program = an_ipmitool(tmp_path, printing(meters.FREEIPMI.format(watts=164)), "ipmi-dcmi")
    roots = Roots(sys=str(tmp_path), spool=str(tmp_path), node_meter=True, ipmi=program)
    collectors = [open_collector(None, roots) for _ in range(8)]
    eventually(lambda: [one.read()[0] for one in collectors] == [164] * 8)
    assert (tmp_path / "calls").read_text() == "--get-system-power-statistics\n"


def test_ipmi_that_hangs_or_fails_holds_up_no_sample_and_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr(ipmi, "_PATIENCE_SECONDS", 0.2)

    def failure(script):
        roots = Roots(sys=str(tmp_path), ipmi=an_ipmitool(tmp_path, script))
        meter = shared.SharedMeter(outermost_meter(roots), None)
        assert known(meter.read()) == {}
        meter._thread.join()
        with pytest.raises(OSError, match="ipmitool") as caught:
            meter.read()
        return str(caught.value)

    assert "gave no answer" in failure("exec /bin/sleep 60")
    assert "failed: no /dev/ipmi0" in failure("echo no /dev/ipmi0 >&2; exit 1")


def test_root_runs_no_ipmitool_that_a_user_could_change(tmp_path, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 0)
    program = an_ipmitool(tmp_path, "")
    (tmp_path / "ipmitool").chmod(0o777)
    with pytest.raises(KpulseError, match=r"Root refuses the energy\.ipmi"):
        read(tmp_path, ipmi=program)
    with pytest.raises(ValueError, match="path of ipmitool or ipmi-dcmi"):
        read(tmp_path, ipmi="/bin/true")


def test_gpus_are_counted_without_the_management_controllers_display(tmp_path):
    meters.add_pci_device(tmp_path, 1, "0x030000", "0x1a03")
    meters.add_pci_device(tmp_path, 2, "0x020700", "0x15b3")
    assert count_gpus(str(tmp_path)) == 0
    meters.add_pci_device(tmp_path, 3)
    meters.add_pci_device(tmp_path, 4, "0x120000", "0x1002")
    assert count_gpus(str(tmp_path)) == 2


def test_doctor_shows_a_meters_parts_and_distrusts_one_below_them(tmp_path, monkeypatch):
    monkeypatch.setattr("kempnerpulse.admin.doctor.node_meter._WINDOW_SECONDS", 0.01)

    def check(**settings):
        (one,) = check_node_meter(None, Settings(energy=EnergySettings(**settings)), str(tmp_path))
        return one.status, one.message

    assert check()[0] == "skipped"
    for level, watts in meters.GRACE_HOPPER.items():
        meters.add_acpi_meter(tmp_path, watts, f"{level} Power Socket 0")
    assert check() == ("ok", "Grace's meter reads 500 W: CPUs 120 W and the rest 380 W.")
    program = an_ipmitool(tmp_path, printing(meters.IPMITOOL.format(watts=100)))
    assert check(ipmi=program) == (
        "warning",
        "IPMI reads 100 W, less than the parts inside it: CPUs 120 W. It is not trusted.",
    )
    assert check(ipmi=program, node_meter=False)[0] == "skipped"
