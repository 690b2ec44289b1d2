"""`kpulse analyze facility`, and the meter's file."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from pytest import approx

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.meter_file import read_meter
from tests.support import kpulse_in_process
from tests.support.bills import HOUR, as_json
from tests.support.runs import MARCH, a_run, load
from tests.support.sites import snapshot

POWER = """[energy]
pue = 2
watts_per_core = 10
watts_per_gib = 0
node_base_watts = 100
cores_per_node = 10
idle_cpu_watts = 40
idle_memory_watts = 10
idle_gpu_watts = 25
"""
TWO_HOURS = "--since", "2026-03-01", "--until", "2026-03-01T02:00", "--resolution", "hour"


@pytest.fixture
def site(store, config):
    """A job has half of one node for an hour. Another node is drained, and a third is down."""
    config.write_text(POWER)
    load(store, a_run(cpus=5, cpu_seconds=5 * HOUR))
    for hour, first in enumerate([("MIXED", ["p"], 5), ("IDLE", ["p"], 0)]):
        snapshot(store, MARCH + hour * HOUR, first, ("IDLE+DRAIN", ["p"], 0), ("DOWN", ["p"], 0))
    snapshot(store, MARCH + 2 * HOUR, ("IDLE", ["p"], 0))


def facility(*options):
    return as_json("analyze", "facility", *TWO_HOURS, *options)


def test_jobs_idle_and_drained_nodes_are_set_against_the_meter(site, tmp_path):
    meter = tmp_path / "meter.csv"
    meter.write_text("time,power kW\n2026-03-01 00:00,1\n2026-03-01 01:00,1\n")
    keys = "jobs_kwh", "idle_nodes_kwh", "drained_nodes_kwh", "unexplained_kwh"
    # An idle node draws 150 W and its two GPUs 50 W. The job has 50 W of CPUs and 50 W of base.
    assert [[row[key] for key in keys] for row in facility("--meter", meter)] == [
        approx([0.2, 0.25, 0.4, 0.15]),
        approx([0, 0.4, 0.4, 0.2]),
    ]
    text = kpulse_in_process("analyze", "facility", *TWO_HOURS, "--meter", meter).stdout
    assert "18% remains unexplained" in " ".join(text.split())


def test_what_is_not_known_is_not_zero(site, config, tmp_path):
    meter = tmp_path / "meter.csv"
    meter.write_text("time,reading kWh\n2026-03-01 00:00,7\n2026-03-01 01:30,10\n")
    assert [row["metered_kwh"] for row in facility("--meter", meter)] == [approx(2), None]
    config.write_text(POWER.replace("idle_gpu_watts = 25", ""))
    assert facility()[0]["nodes_leave_out"] == "gpu"
    done = kpulse_in_process("analyze", "facility", *TWO_HOURS)
    assert ("≥" in done.stdout, "energy.idle_gpu_watts" in done.output) == (True, True)
    config.write_text("")
    assert {row["idle_nodes_kwh"] for row in facility()} == {None}


def test_without_snapshots_the_nodes_are_unknown_and_empty_months_are_left_out(store, config):
    config.write_text(POWER)
    load(store, a_run("1", cpu_seconds=9), a_run("2", MARCH + 2000 * HOUR, cpu_seconds=9))
    done = kpulse_in_process("analyze", "facility")
    assert [f"2026-0{month}-01" in done.stdout for month in (3, 4, 5)] == [True, False, True]
    assert "There are no snapshots" in done.output
    assert {row["idle_nodes_kwh"] for row in as_json("analyze", "facility")} == {None}


def test_gpu_occupancy(site):
    rows = as_json("analyze", "gpu-occupancy", *TWO_HOURS)
    assert [(row["idle"], row["drained"], row["down"]) for row in rows] == [(2, 2, 2)] * 2


@pytest.mark.parametrize(
    "text",
    [
        "time,power kW\n2026-03-01T00:00Z,1.5\n2026-03-01T01:00Z,2.5\n",
        "Timestamp\tPower [W]\n1772323200\t1500\n1772326800\t2500\n",
        "\ufeffDate;Time;Consumption (kWh)\r\n2026-03-01;00:00;1,5\r\n2026-03-01;01:00;2,5\r\n",
        "Period end,Usage MWh\n2026-03-01 01:00,0.0015\n2026-03-01 02:00,0.0025\n",
        "Time,Consumption K Wh\n2026-03-01 00:00,1.5\n2026-03-01 01:00,2.5\n",
        "Time,Usage (kW·h)\n2026-03-01 00:00,1.5\n2026-03-01 01:00,2.5\n",
        "Start date,Start time,Usage kWh\n2026-03-01,00:00,1.5\n2026-03-01,01:00,2.5\n",
        "time,reading_kwh\n2026-03-01 02:00,14\n2026-03-01 01:00,11.5\n2026-03-01 00:00,10\n",
    ],
)
def test_a_meter_file_gives_the_same_energy_in_any_usual_form(tmp_path, text):
    (path := tmp_path / "meter.csv").write_text(text)
    assert read_meter(str(path), None, pytest.fail) == [
        approx((MARCH, MARCH + HOUR, 1.5 * 3.6e6)),
        approx((MARCH + HOUR, MARCH + 2 * HOUR, 2.5 * 3.6e6)),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,value\n2026-03-01,1\n2026-03-02,2\n", "with its unit"),
        ("time,kWh\n2026-03-01,1\n2026-03-02,2\n", "may be a counter"),
        ("time,power kW\n2026-03-01,1\n", "under two figures"),
        ("time,power kW\n2026-03-01,900 W\n2026-03-02,2 kW\n", "its column's unit"),
        ("day,usage kWh\n2026-03-01,1\n2026-03-01,9\n2026-03-02,1\n2026-03-02,9\n", "second meter"),
    ],
)
def test_a_meter_file_that_could_be_misread_is_refused(tmp_path, text, cause):
    (path := tmp_path / "meter.csv").write_text(text)
    with pytest.raises(KpulseError, match=cause):
        read_meter(str(path), None, print)


def in_berlin(tmp_path, *lines):
    """The start, the hours and the kWh of each span of a meter's file."""
    (path := tmp_path / "meter.csv").write_text("\n".join([*lines, ""]))
    zone = ZoneInfo("Europe/Berlin")
    return [
        (f"{datetime.fromtimestamp(since, zone):%m-%d %H}", (until - since) / HOUR, joules / 3.6e6)
        for since, until, joules in read_meter(str(path), zone, pytest.fail)
    ]


@pytest.mark.parametrize("strays", [[0], [0, 0], [17], [99999999]])
def test_a_counter_that_drops_out_gains_no_energy_on_its_way_back(tmp_path, strays):
    figures = [5000, 5010, *strays, 5030, 5040]
    lines = (f"2026-03-01 0{hour}:00,{figure}" for hour, figure in enumerate(figures))
    assert [kwh for *_, kwh in in_berlin(tmp_path, "time,reading kWh", *lines)] == [10, 20, 10]


@pytest.mark.parametrize("order", [1, -1])
def test_the_hour_that_comes_twice_is_metered_twice(tmp_path, order):
    lines = [f"2026-10-25 0{hour}:00,{kwh}" for kwh, hour in enumerate([1, 2, 2, 3], 1)]
    spans = in_berlin(tmp_path, "time,usage kWh", *lines[::order])
    assert [span[1:] for span in spans] == [(1, 1), (1, 2), (1, 3), (1, 4)]


@pytest.mark.parametrize(
    ("lines", "span"),
    [
        (["month,usage kWh", "2026-01-01,1", "2026-02-01,7"], ("02-01 00", 28 * 24, 7)),
        (["month,usage kWh", "2026-02,1", "2026-03,7"], ("03-01 00", 31 * 24 - 1, 7)),
        (["end,usage kWh", "2026-03-01,7", "2026-04-01,1"], ("02-01 00", 28 * 24, 7)),
        (["day,usage kWh", "2026-03-28,1", "2026-03-29,7"], ("03-29 00", 23, 7)),
        (["date,end,usage kWh", "2026-03-01,23:00,1", "2026-03-01,24:00,7"], ("03-01 23", 1, 7)),
    ],
)
def test_a_step_at_the_files_edge_is_as_long_as_the_calendar_has_it(tmp_path, lines, span):
    assert span in in_berlin(tmp_path, *lines)
