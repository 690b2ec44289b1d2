"""The memory of forked workers, whose shared pages are costly to count. The clocks are made up."""

import itertools
import math
import os
from types import SimpleNamespace

import pytest

from kempnerpulse.sources.host import process_memory
from kempnerpulse.sources.host.collector import PartialReading
from tests.support.runs import GIB, report_of, store_run
from tests.support.scenarios import cpu_job

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


@pytest.fixture
def watch(tmp_path, monkeypatch):
    """Call with the workers' GiB and page faults by the second, and the CPU time of one walk.

    It returns the GiB that were read, by the second, and the seconds that were noted as gaps.
    """

    def run(gib, faults, walk_seconds, seconds, resident_gib=12):
        clock = SimpleNamespace(thread_time=itertools.count(0, walk_seconds).__next__)
        monkeypatch.setattr(process_memory, "time", clock)
        tree = SimpleNamespace(pids=lambda: [1, 2], largest_reaped_bytes=0, resident_pages=0)
        collector, readings, gaps = process_memory.ProcessMemory(tree, str(tmp_path)), {}, []
        for t in range(seconds):
            clock.monotonic, tree.page_faults = lambda t=t: t, faults(t)
            for pid in tree.pids():
                (tmp_path / str(pid)).mkdir(exist_ok=True)
                text = f"Pss_Anon: {gib(t) * 2**19} kB\nPss_Shmem: 0 kB\n"
                (tmp_path / f"{pid}/smaps_rollup").write_text(text)
                text = f"RssAnon: {resident_gib * 2**19} kB\nRssShmem: 0 kB\n"
                (tmp_path / f"{pid}/status").write_text(text)
            try:
                if not math.isnan(used_bytes := collector.read()[0]):
                    readings[t] = used_bytes / GIB
            except PartialReading:
                gaps.append(t)
        return readings, gaps

    return run


def test_a_short_peak_is_seen_though_the_usual_pause_is_longer(watch):
    """The workers write to the pages that they share, which changes nobody's resident size."""

    def faults(t):
        return 0 if t < 5 else int(1.5 * GIB / PAGE_BYTES)

    readings, gaps = watch(lambda t: 3 if 5 <= t < 11 else 1.5, faults, 0.25, 40)
    assert (readings, gaps) == ({0: 1.5, 5: 3, 30: 1.5}, [])


def test_memory_that_keeps_changing_costs_little_and_is_said_to_be_uncertain(watch):
    readings, gaps = watch(lambda t: 1.5, lambda t: t * 10**6, 0.25, 1000)
    assert 0.25 * len(readings) < 0.012 * 1000
    assert gaps


def test_a_peak_that_may_be_higher_is_not_cut_to(store):
    job, samples = cpu_job(gib=4)
    gap = {"kind": "gap", "source": "memory", "cause": "too costly", "start": 1100, "end": 1120}
    assert report_of(store_run(store, job, events=[gap], **samples))["findings"] == []


def test_processes_that_share_nothing_have_no_gap_however_they_churn(watch):
    """So it is for a program that a shell has started."""
    assert watch(lambda t: 6, lambda t: t * 10**6, 0.25, 100, resident_gib=6)[1] == []


def test_cpu_time_that_is_only_a_floor_is_not_called_low(store):
    job, samples = cpu_job({"source": "run"}, cores=0.5)
    assert report_of(store_run(store, job, complete=False, **samples))["findings"] == []
