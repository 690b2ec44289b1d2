"""A log is read in blocks of arrays, which must give what reading it a row at a time does."""

import math
import random
import subprocess
import sys
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kempnerpulse import open_job
from kempnerpulse.archive.intake.gpu_log import import_log
from kempnerpulse.core.config import Settings
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.sources.gpu.energy_counter import EnergyDifferencer
from kempnerpulse.sources.gpu.nvidia import dcgm_names
from kempnerpulse.sources.gpu.nvidia.dcgm_rows import XidCounter
from kempnerpulse.sources.gpu.nvidia.readings import NVLINK_RX, NVLINK_TX
from kempnerpulse.sources.gpu.plausibility import Plausibility
from kempnerpulse.sources.gpu.rows import carry_energy_on, correct
from kempnerpulse.sources.gpu.terms import Sample
from kempnerpulse.sources.gpulog import blocks, rules, ticks
from kempnerpulse.sources.gpulog.model import LogOptions
from kempnerpulse.sources.gpulog.table import TableLog
from kempnerpulse.sources.text.times import find_zone
from tests.support import kpulse
from tests.support.release import released_source

CLOCKS_GO_BACK = 1792890000  # 2026-10-25 03:00 in Berlin.
NAMES = [
    dcgm_names.RAW_FIELDS[field].name
    for field in (
        *(fields.BUSY, fields.SM, fields.POWER, fields.POWER_LIMIT, fields.DEFAULT_POWER_LIMIT),
        *(fields.ENERGY, fields.MEMORY_USED, fields.MEMORY_FREE, fields.MEMORY_RESERVED),
        *(fields.MEMORY_TOTAL, fields.XID_CODE, fields.XIDS, fields.NVLINK, NVLINK_RX, NVLINK_TX),
    )
]
VALUES = st.sampled_from(
    [math.nan, -3, -0.01, 0, 0.5, 1.2, 79, 150, 400, 6e3, 1e6, 1e12, 2**31 - 16]
)


def by_the_samplers_rules(readings):
    plausibility, counter, xids = Plausibility(), EnergyDifferencer(), XidCounter()
    for seconds, raw in enumerate(readings):
        values = dcgm_names.converted(raw)
        dropped = plausibility.drop_impossible(values, seconds)
        correct(values)
        carry_energy_on(values, seconds, counter)
        xids.fill(values, Sample(seconds, seconds, "0", raw, None))
        yield values, set(dropped)


def by_the_logs_rules(readings, ticks_at_once):
    followed = rules.Rules(devices=1)
    for first in range(0, len(readings), ticks_at_once):
        some = readings[first : first + ticks_at_once]
        raw = {name: np.array([[own[name]] for own in some], float) for name in some[0]}
        values = rules.converted(raw)
        impossible = followed.apply(first + np.arange(len(some), dtype=float), values)
        for at in range(len(some)):
            row = [values[f][at, 0] if f in values else math.nan for f in fields.STORED_FIELDS]
            yield row, {field for field, mask in impossible.items() if mask[at, 0]}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data(), st.sets(st.sampled_from(NAMES), min_size=6), st.integers(1, 5))
def test_the_rules_for_arrays_are_the_samplers(data, names, ticks_at_once):
    reading = st.fixed_dictionaries(dict.fromkeys(sorted(names), VALUES))
    readings = data.draw(st.lists(reading, min_size=3, max_size=12))
    expected, found = by_the_samplers_rules(readings), by_the_logs_rules(readings, ticks_at_once)
    for (wanted, wanted_dropped), (values, dropped) in zip(expected, found, strict=True):
        np.testing.assert_array_equal(values, wanted)
        assert dropped == wanted_dropped


def a_log(noise):
    """Two hosts across a change of the clocks, with a few rows that are damaged or doubled."""
    berlin = find_zone("Europe/Berlin")
    rows = []
    for tick in range(-100, 100):
        local = datetime.fromtimestamp(CLOCKS_GO_BACK + 45 * tick, berlin)
        for host, gpu in ("a", 0), ("a", 1), ("b", 0):
            cells = [f"{local:%Y/%m/%d %T}.00{gpu}", host, gpu, noise.randrange(101)]
            cells.append(noise.uniform(70, 700))
            if noise.random() < 0.02:
                cells[noise.randrange(len(cells))] = noise.choice(["", "[N/A]", "?", "-5"])
            rows += [", ".join(map(str, cells))] * (2 if noise.random() < 0.01 else 1)
    return ["timestamp, hostname, index, utilization.gpu [%], power.draw [W]", *rows]


def imported(lines, store):
    store.mkdir(exist_ok=True)
    (store / "log").write_text("\n".join(lines) + "\n")
    said = []
    options = LogOptions(said.append, zone=find_zone("Europe/Berlin"))
    path, _ = import_log(str(store / "log"), "1", options, Settings(store=str(store)))
    with open_job(str(path)) as file:
        return path.name, list(file.records()), said


@pytest.mark.parametrize("block_rows", [1, 7, 64, 4096])
def test_the_size_of_blocks_changes_nothing(tmp_path, monkeypatch, block_rows):
    lines = a_log(random.Random(block_rows))
    with monkeypatch.context() as patch:
        patch.setattr(TableLog, "_plain_block", lambda *_: None)
        expected = imported(lines, tmp_path / "by rows")
    monkeypatch.setattr(blocks, "BLOCK_ROWS", block_rows)
    monkeypatch.setattr(ticks, "_MOST_READINGS", block_rows)
    assert imported(lines, tmp_path / "by blocks") == expected
    assert len(expected[1]) >= 590
    assert "repeated row" in " ".join(expected[2])


def test_a_shuffled_log_is_the_same_log(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 16)
    rows = [f"2026-03-01 12:{t // 60:02}:{t % 60:02}, 0, {100 + t}" for t in range(500)]
    header = "timestamp, index, power.draw [W]"
    name, records, _ = imported([header, *rows], tmp_path / "in order")
    assert [record.gpu_board_power_draw_watts for record in records] == list(range(100, 600))
    random.Random(1).shuffle(rows)
    assert imported([header, *rows], tmp_path / "shuffled") == (name, records, [])


def test_the_same_readings_of_another_host_are_another_log(tmp_path):
    def name_of_job_file(host):
        rows = [f"2026-03-01 12:00:0{t}, {host}, 0, 300" for t in range(5)]
        return imported(["timestamp, hostname, index, power.draw [W]", *rows], tmp_path)[0]

    assert name_of_job_file("n1") == name_of_job_file("n1") != name_of_job_file("n2")


def test_a_log_that_the_first_release_imported_is_not_imported_again(tmp_path):
    source = released_source(tmp_path / "release")
    rows = [f"2026/03/01 12:00:{t:02}.125, 0, {100 + t}.25 W, [N/A]" for t in range(50)]
    header = "timestamp, index, power.draw [W], utilization.gpu [%]"
    log, store = tmp_path / "log.csv", tmp_path / "store"
    log.write_text("\n".join([header, *rows, ""]))
    store.mkdir()
    arguments = "import", "gpu", str(log), "--job-id", "7", "--store", str(store)
    release = [sys.executable, "-c", "from kempnerpulse.cli import main; main()", *arguments]
    first = subprocess.run(release, cwd=source, check=True, capture_output=True, text=True)
    again = kpulse(*arguments)
    assert (again.stdout, "imported before" in again.stderr) == (first.stdout, True)
    log.write_text("\n".join([header, *rows[1:], ""]))
    assert kpulse(*arguments).stdout != first.stdout
