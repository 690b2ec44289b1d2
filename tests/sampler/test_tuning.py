"""The sampler's side of a calibration, and its care for its own cost."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from kempnerpulse.admin.calibration.controller import calibrate
from kempnerpulse.admin.doctor import node
from kempnerpulse.core.config import SamplerSettings, load_settings
from kempnerpulse.core.units import duration
from kempnerpulse.sampler.cadence import Cadence
from kempnerpulse.sampler.journal import EVENTS, HOST, JournalReader
from kempnerpulse.sampler.overhead import Overhead
from kempnerpulse.sampler.tuning import IdlePower, Lookup, Table, Tuning, fingerprint
from kempnerpulse.sources.host.topology import AllocationClass, Topology, describe_machine
from kempnerpulse.views import phrases
from tests.support import eventually, kpulse, kpulse_json
from tests.support.fakes import FakeCgroup
from tests.support.planted import plant

CPUS = frozenset(os.sched_getaffinity(0))
TUNED = Tuning("last", "batch", 30)
FIRST_FORMAT = """{
"format": 1,
"machine": {"cpu": "AMD EPYC", "cpus": 64, "l3_groups": 8, "numa_nodes": 2, "sockets": 2,
  "memory_gib": 500.0, "kernel": "5.14", "gpu_pci_ids": ["0x2330"], "gpu_driver": "580.1"},
"idle": {"cpu_watts": 140.5, "memory_watts": null,
  "level": "quick", "node": "n1", "unix_seconds": 1772323200},
"rows": {"64cpu-8l3-2numa-2socket": {
  "allocation": {"cpus": 64, "l3_groups": 8, "numa_nodes": 2, "sockets": 2},
  "settings": {"placement": "last", "scheduling": "batch", "slow_seconds": 30},
  "level": "quick", "node": "n1", "unix_seconds": 1772323200}}
}"""
SAMPLER = """
import os, signal, sys
from kempnerpulse.core.config import load_settings
from kempnerpulse.sources.host.cgroup import SIGNALS, JobCgroup
from kempnerpulse.sampler.journal import Journal
from kempnerpulse.sampler.loop import Recording
signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
cgroup = JobCgroup("1", "n1", root=sys.argv[2])
recording = Recording(Journal(sys.argv[1], print), cgroup, load_settings())
recording.run()
recording.finish()
"""


@pytest.fixture
def publish(monkeypatch):
    """Publish TUNED for all our CPUs, and return the table's path."""

    def run():
        plant(monkeypatch.setattr, "none", idle=IdlePower(40, 5))
        path = calibrate("quick").path / "table.json"
        table = json.loads(path.read_text())
        for row in table["rows"].values():
            row["settings"] = TUNED._asdict()
        path.write_text(json.dumps(table))
        return path

    return run


class Sampler(subprocess.Popen):
    def __init__(self, journal, cgroups, env):
        self.journal = journal
        super().__init__([sys.executable, "-c", SAMPLER, journal, cgroups], env=os.environ | env)
        eventually(lambda: journal.exists() and self.latest("sampler"))

    def frames(self, wanted):
        with open(self.journal, "rb") as file:
            return [payload for stream, payload in JournalReader(file) if stream == wanted]

    def latest(self, kind):
        return {event["kind"]: event for event in map(json.loads, self.frames(EVENTS))}.get(kind)

    def tuned(self):
        eventually(lambda: self.latest("sampler")["settings_source"] == "site")
        return self

    def end(self):
        self.terminate()
        assert self.wait(20) == 0
        return self.latest("host")["idle_cpu_watts"], self.latest("host")["idle_memory_watts"]


@pytest.fixture
def start(tmp_path, config):
    """Start a sampler as the prolog would, on a cgroup of plain files."""
    config.write_text(f'spool = "{tmp_path}"\n')
    cgroup = FakeCgroup(tmp_path / "cgroup", "system.slice/slurmstepd.scope/job_1")
    cgroup.write(cpuset_cpus=",".join(map(str, CPUS)))

    def run(**env):
        sampler = Sampler(tmp_path / f"{time.monotonic()}.journal", tmp_path / "cgroup", env)
        stack.enter_context(sampler)
        stack.callback(sampler.kill)
        return sampler

    with ExitStack() as stack:
        yield run


def look_up():
    said = []
    lookup = Lookup(load_settings(), said.append)
    eventually(lambda: lookup.done)
    return *lookup.choose(CPUS), said


def test_a_sampler_applies_the_published_row_and_records_its_cost(start, publish, config):
    publish()
    config.write_text(config.read_text() + "[energy]\nidle_memory_watts = 0\n")
    sampler = start().tuned()
    assert os.sched_getaffinity(sampler.pid) == {max(CPUS)}
    assert os.sched_getscheduler(sampler.pid) == os.SCHED_BATCH
    assert sampler.end() == (40, 0)  # The configuration wins.
    event = sampler.latest("sampler")
    assert event.pop("cpu_seconds") > 0
    assert event.pop("missed_ticks") >= 0
    assert {"cpu", "memory"} <= event.pop("collector_seconds").keys()
    assert event == {
        "kind": "sampler",
        "ticks": len(sampler.frames(HOST)),
        "slowed": False,
        "settings": TUNED._asdict(),
        "settings_source": "site",
    }


@pytest.mark.skipif(not 1 < len(CPUS) == os.cpu_count(), reason="needs a whole node")
def test_no_cpu_is_singled_out_where_the_job_has_none_of_its_own(start, publish):
    publish()
    sampler = start(SLURM_JOB_CPUS_PER_NODE="1").tuned()
    assert os.sched_getaffinity(sampler.pid) == CPUS
    assert sampler.latest("sampler")["settings"]["placement"] == "any"


def test_a_command_does_not_inherit_the_tuning(publish):
    publish()
    code = """if True:
        import os, time
        while os.sched_getscheduler(os.getppid()) != os.SCHED_BATCH: time.sleep(0.05)
        print(os.sched_getscheduler(0), len(os.sched_getaffinity(0)))
    """
    done = kpulse("run", "--quiet", "--", sys.executable, "-c", code, timeout=60)
    assert done.stdout == f"{os.SCHED_OTHER} {len(CPUS)}\n"


def test_the_report_shows_the_cost_in_one_line():
    kpulse("run", "--quiet", "--job-id", "7", "--", "sleep", "0.2")
    (report,) = kpulse_json("report", "7")
    took = f"Profiling took {duration(report['sampler']['cpu_seconds'])} of CPU time"
    assert report["sampler"]["cpu_seconds"] > 0
    assert took in kpulse("report", "7").stdout
    report["sampler"] |= {"cpu_fraction": 0.025, "missed_ticks": 3, "slowed": True}
    rest = "(2.50% of the job's CPUs), missed 3 ticks, and slowed down to keep its budget."
    assert phrases.overhead(report) == f"{took} {rest}"


def test_a_store_that_hangs_holds_up_no_sample_and_no_exit(start, publish):
    (path := publish()).unlink()
    os.mkfifo(path)
    sampler = start()
    eventually(lambda: len(sampler.frames(HOST)) > 3)
    assert sampler.end() == (None, None)
    assert sampler.latest("sampler")["settings_source"] == "built-in"
    kpulse("run", "--quiet", "--", "true", timeout=60)


def test_one_sampler_at_most_is_inside_a_store_that_hangs(start, publish):
    table = (path := publish()).rename(path.with_name("aside"))
    os.mkfifo(path)
    stuck = start()
    writer = os.open(path, os.O_WRONLY)  # Returns once the sampler has come this far.
    table.rename(path)
    brief, lasting = start(), start()
    eventually(lambda: len(lasting.frames(HOST)) > 3)
    assert brief.end() == (None, None)
    assert lasting.latest("sampler")["settings_source"] == "built-in"
    stuck.end()
    os.close(writer)
    lasting.tuned()


def test_a_table_that_is_a_link_is_not_opened(publish):
    path = publish()
    path.symlink_to(path.rename(path.with_name("elsewhere")))
    assert look_up()[1] == "built-in"


def test_samplers_that_share_a_node_subtract_the_same_idle_power(start, publish):
    early = start()
    eventually(lambda: len(early.frames(HOST)) > 3)
    path = publish()
    assert start().tuned().end() == early.end() == (None, None)
    alone = start().tuned()
    eventually(lambda: alone.latest("host")["idle_cpu_watts"])
    path.unlink()
    assert start().end() == alone.end() == (40, 5)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("}}}", ""),
        ('"format": 1', '"format": 2'),
        ('"kernel": "', '"kernel": "0'),
        ('"batch"', '"idle"'),
        ('"last"', "[0]"),
        ('"slow_seconds": 30', '"slow_seconds": 1e9'),
        ('"cpu_watts": 40', '"cpu_watts": NaN'),
        ('"cpu_watts": 40', '"cpu_watts": "40"'),
        ('"allocation": {"cpus": ', '"allocation": {"cpus": -'),
        ('"rows": ', '"rows": [], "x": '),
        ('{"format"', "[" * 10**5),
    ],
    ids=lambda text: text[:24],
)
def test_a_table_that_is_damaged_or_foreign_is_ignored(publish, old, new):
    assert look_up() == (Tuning(), "built-in", [])
    path = publish()
    assert look_up() == (TUNED, "site", [])
    path.write_text(path.read_text().replace(old, new))
    tuning, source, (complaint,) = look_up()
    assert (tuning, source) == (Tuning(), "built-in")
    assert "ignoring the calibration" in complaint


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_trusts_only_what_the_sites_keeper_wrote(publish, store, tmp_path):
    (path := publish()).chmod(0o666)
    assert look_up()[1] == "built-in"
    path.chmod(0o644)
    os.chown(path, 5001, 5001)
    assert look_up()[1] == "built-in"
    os.chown(store, 5001, 5001)
    assert look_up()[1] == "site"
    (tmp_path / "personal").mkdir()
    store.rename(tmp_path / "personal/kpulse")
    assert look_up()[1] == "built-in"


def test_a_table_of_the_first_format_is_found_and_read():
    document = json.loads(FIRST_FORMAT)
    assert fingerprint(document["machine"]) == "4b6bde40"
    assert describe_machine(Topology()).keys() == document["machine"].keys()
    rows = {AllocationClass(64, 8, 2, 2): TUNED}
    assert Table.checked(document, document["machine"]) == (rows, (140.5, None))


def test_an_allocation_takes_the_smallest_row_that_holds_it():
    rows = {AllocationClass(64, 8, 2, 2): "node", AllocationClass(8): "l3"}
    asked = [(2,), (8,), (9,), (4, 2), (128, 8, 2, 2)]
    found = [Table(rows, IdlePower()).row_for(AllocationClass(*one)) for one in asked]
    assert found == ["l3", "l3", "node", "node", None]


def test_a_sampler_over_its_budget_slows_down_and_leaves_no_gap(start, config):
    cadence = "interval_seconds = 1\nlate_interval_seconds = 1\noverhead_budget_fraction = 1e-9"
    config.write_text(f"{config.read_text()}[sampler]\n{cadence}\n")
    sampler = start()
    assert sampler.latest("host")["longest_gap_seconds"] == 3
    eventually(lambda: sampler.latest("sampler")["slowed"])
    sampler.end()
    assert sampler.latest("host")["longest_gap_seconds"] >= 6


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_the_interval_follows_the_cost_but_not_the_start_up(clock):
    cadence = Cadence(SamplerSettings(late_after_seconds=1e9))
    overhead, cpu_seconds = Overhead(cadence, 0.02), [5.0]

    def settles_at(tick_seconds, job_cpus):
        for _ in range(60):
            clock[0] += cadence.seconds_to_next_tick()
            cpu_seconds[0] += tick_seconds
            overhead.count(clock[0])
            if overhead.due(clock[0]):
                overhead.judge(clock[0], cpu_seconds[0], job_cpus)
        return cadence.interval_seconds()

    assert (settles_at(0.05, job_cpus=4), overhead.slowed) == (1, False)
    assert (settles_at(0.05, job_cpus=1), overhead.slowed) == (4, True)
    assert settles_at(9, job_cpus=1) == 30
    assert settles_at(0.001, job_cpus=1) == 1
    assert (cadence.longest_gap_seconds, overhead.missed_ticks) == (90, 0)


def test_missed_ticks_are_those_without_a_sample(clock):
    overhead = Overhead(Cadence(SamplerSettings()), 0.02)
    for now in (0, 0.1, 1, 1.5, 2.9, 6.2, 7):
        overhead.count(now)
    assert (overhead.ticks, overhead.missed_ticks) == (7, 3)
    overhead.count(8, gpus_behind=True)
    assert overhead.missed_ticks == 4


def test_doctor_says_whether_a_calibration_reaches_the_node(publish):
    def check():
        (found,) = node.calibration(None, load_settings())
        return found

    assert check().status == "skipped"
    table = publish()
    assert check()[1:3] == ("ok", "1 allocation, with idle power.")
    table.write_text("{")
    assert "Samplers ignore" in check().message
    (machine := table.parent.parent).rename(machine.with_name("another"))
    assert (check().status, check().message[:9]) == ("warning", "None fits")
