"""Collectors of every shape, through the real loop, journal and seal. Each fails alone."""

import itertools
import math
import shutil

import h5py
import pytest

from kempnerpulse.archive.jobfile import read
from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.jobfile.write import seal
from kempnerpulse.core.config import Settings
from kempnerpulse.core.metrics.host import BUILT_IN_METRICS
from kempnerpulse.core.metrics.model import Metric, Stream, Table
from kempnerpulse.sampler.journal import Journal
from kempnerpulse.sampler.loop import Recording
from kempnerpulse.sampler.tuning import Tuning
from kempnerpulse.sources.host import registry
from kempnerpulse.sources.host.cgroup import JobCgroup
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.summary.node import NodeFacts
from tests.support.fakes import FakeCgroup, fake_rapl
from tests.support.runs import MARCH, a_job

WIDGETS = Metric("widgets", "count", "counter", "Widgets made")
TICKS = 5


class Toy:
    slow = False

    def __init__(self, read, **shape):
        self.read = read
        vars(self).update(shape)

    def close(self):
        pass


def counting(*factors):
    ticks = itertools.count()

    def read():
        tick = next(ticks)
        return [factor * tick for factor in factors]

    return read


@pytest.fixture
def fake(tmp_path):
    return FakeCgroup(tmp_path / "cgroup", "system.slice/slurmstepd.scope/job_1").write(7_000_000)


@pytest.fixture
def record(fake, tmp_path, monkeypatch):
    """Call with a function that opens one more collector. It returns the node's summary."""
    monkeypatch.setattr("kempnerpulse.sampler.tuner.pin", lambda _: None)

    def run(open_toy=lambda: None, urgent=True, between=lambda tick: None):
        real = registry.open_collector
        monkeypatch.setattr(registry, "COLLECTORS", ("toy", "cpu", "memory", "rapl"))
        monkeypatch.setattr(
            registry,
            "open_collector",
            lambda name, *others: open_toy() if name == "toy" else real(name, *others),
        )
        cgroup = JobCgroup("1", "n1", root=str(tmp_path / "cgroup"))
        journal, roots = Journal(str(tmp_path / "journal"), print), Roots(sys=str(tmp_path))
        recording = Recording(journal, cgroup, Settings(), roots, Tuning())
        for tick in range(TICKS):
            between(tick)
            recording.sample(urgent)
        recording.finish()
        with open(tmp_path / "journal", "rb") as file:
            seal(file, a_job(), NodeFacts("n1", MARCH, MARCH + 60, 4), tmp_path / "part")
        return Parts([tmp_path / "part"]).nodes["n1"]

    return run


@pytest.fixture
def stored(tmp_path):
    """Call with a function of the sealed node's group."""

    def ask(question):
        with h5py.File(tmp_path / "part") as file:
            return question(file["nodes/n1"])

    return ask


def causes(node):
    return {gap["source"]: gap["cause"] for gap in node["gaps"]}


def test_a_new_column_reaches_the_file_and_the_summary(record, stored):
    node = record(lambda: Toy(counting(10), metrics=(WIDGETS,)))
    assert (node["metrics"]["widgets"]["total"], node["gaps"]) == (40, [])
    assert stored(lambda n: read.arrays(n, "host")["widgets"].tolist()) == [0, 10, 20, 30, 40]
    assert WIDGETS in stored(read.streams)["host"].metrics
    assert {"toy", "cpu", "memory"} <= node["sampler"]["collector_seconds"].keys()


def test_a_slow_collector_is_not_read_at_every_tick(record, stored):
    record(lambda: Toy(counting(1), metrics=(WIDGETS,), slow=True), urgent=False)
    values = stored(lambda node: read.arrays(node, "host")["widgets"].tolist())
    assert values == pytest.approx([0] + [math.nan] * (TICKS - 1), nan_ok=True)
    assert WIDGETS._replace(slow=True) in stored(read.streams)["host"].metrics


def test_the_built_in_columns_are_declared_on_a_node_without_rapl(record, tmp_path):
    """The first release's publisher may outlive an upgrade, and needs every one of them."""
    record()
    journal = (tmp_path / "journal").read_bytes()
    assert all(f'"{metric.name}"'.encode() in journal for metric in BUILT_IN_METRICS)


@pytest.mark.parametrize(
    ("open_toy", "cause"),
    [
        (lambda: 1 / 0, "division by zero"),
        (lambda: Toy(lambda: 1 / 0, metrics=(WIDGETS,)), "division by zero"),
        (lambda: Toy(lambda: [1, 2], metrics=(WIDGETS,)), "gave 2 values where 1 were declared"),
        (lambda: Toy(lambda: ["text"], metrics=(WIDGETS,)), "to float"),
        (lambda: Toy(lambda: 1.0, metrics=(WIDGETS,)), "must give a sequence"),
        (lambda: Toy(counting(1), metrics=WIDGETS), "is a comma missing"),
        (lambda: Toy(counting(1), metrics=(WIDGETS._replace(show="plot"),)), "is a comma missing"),
        (lambda: Toy(counting(1), metrics=(WIDGETS._replace(kind="sum"),)), "kind 'sum' is none"),
        (lambda: Toy(counting(1), metrics=(WIDGETS._replace(name="a/b"),)), "must be letters"),
        (lambda: Toy(counting(1), metrics=(WIDGETS._replace(name="cpu_seconds"),)), "is taken"),
        (lambda: Toy(counting(1), stream=Stream(2, "x", (WIDGETS,)), entities=["a"]), "not free"),
        (lambda: Toy(list, table=Table("steps", {"a": str})), "is taken"),
        (lambda: Toy(lambda: [{"a": "text"}], table=Table("t", {"a": float})), "to float"),
    ],
)
def test_a_faulty_collector_costs_only_its_own_readings(record, open_toy, cause):
    node = record(open_toy)
    assert (node["cpu_seconds"], node["memory_peak_bytes"]) == (pytest.approx(7), 71520256)
    assert (node["complete"], node["metrics"]) == (True, {})
    assert causes(node).keys() == {"toy"}
    assert cause in causes(node)["toy"]


def test_a_cgroup_file_that_cannot_be_read_costs_only_its_collector(record, fake):
    (fake.path / "memory.stat").unlink()
    (fake.path / "memory.stat").mkdir()  # It opens, and each read fails.
    node = record()
    assert (node["cpu_seconds"], node["memory_peak_bytes"]) == (pytest.approx(7), None)
    assert causes(node) == {"memory": "[Errno 21] Is a directory"}


def test_a_stream_with_entities(record, stored):
    stream = Stream(9, "machines", (WIDGETS,))
    node = record(lambda: Toy(counting(1, 10), stream=stream, entities=["left", "right"]))
    assert node["metrics"]["widgets"]["total"] == 4 + 40
    assert stored(read.streams)["machines"] == stream
    assert stored(lambda n: read.arrays(n, "machines")["widgets"][-1].tolist()) == [4, 40]
    assert stored(lambda n: n["machines"].attrs["entities"].tolist()) == [b"left", b"right"]


def test_a_table_keeps_the_last_row_of_each_key_and_says_when_it_is_full(record, stored):
    table, ticks = Table("makers", {"name": str, "made": float}, 2, ("name",)), itertools.count()

    def rows():
        tick = next(ticks)
        return [{"name": "first", "made": tick}, {"name": f"é{tick}", "made": None}]

    node = record(lambda: Toy(rows, table=table))
    assert stored(lambda n: read.table(n, "makers")) == [
        {"name": "first", "made": TICKS - 1},
        {"name": "é0", "made": None},
    ]
    assert causes(node) == {"toy": "its table is full, at 2 rows"}


def test_a_run_whose_last_cpu_time_could_not_be_read_is_not_complete(record, fake):
    node = record(between=lambda tick: tick == 2 and fake.write(usage_usec="what"))
    assert (node["complete"], causes(node).keys()) == (False, {"cpu"})


def test_a_job_without_a_cgroup_is_given_none_of_the_nodes_energy(record, fake, tmp_path):
    """Without its CPU time, its share cannot be known. Accounting's is modelled instead."""
    shutil.rmtree(fake.path)
    set_counters = fake_rapl(tmp_path, {"intel-rapl:0": "package-0"})
    node = record(between=lambda tick: set_counters({"intel-rapl:0": tick * 10**6}))
    assert (node["rapl_basis"], node["sampled_seconds"]) == (None, 0)


def test_a_failed_cpu_meter_does_not_cost_the_memorys(record, stored, tmp_path):
    set_counters = fake_rapl(tmp_path, {"intel-rapl:0": "package-0", "intel-rapl:0:0": "dram"})

    def advance(tick):
        set_counters({"intel-rapl:0": "what" if tick else 0, "intel-rapl:0:0": tick * 10**6})

    assert causes(record(between=advance)).keys() == {"rapl"}
    assert stored(lambda n: read.arrays(n, "host")["node_dram_joules"].tolist()) == [0, 1, 2, 3, 4]
