"""Whatever befalls a few dozen random jobs, the books end equal to Slurm's and to the boards'.

ACCIDENT_SEEDS=50 runs that many seeds, and 7-9 those from 7 to 9.
"""

import os
import shutil
from collections import Counter

import pytest
from pytest import approx

from kempnerpulse import open_job
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.files import LedgerFiles
from tests.support.cluster import accidents, books
from tests.support.cluster.database import sql
from tests.support.cluster.lab import NODES
from tests.support.cluster.rig import own_cluster
from tests.support.spools import CLOCK

from .conftest import GPUS

FIRST, _, LAST = os.environ.get("ACCIDENT_SEEDS", "2").rpartition("-")
COLUMNS = "JobID,JobIDRaw,DBIndex,User,State,Submit,Start,End,ElapsedRaw,Suspended,AllocCPUS"


@pytest.fixture(scope="module")
def cluster(request):
    # On purging a job, the controller may send its start again, into a later seed's database.
    settings = f"{accidents.SETTINGS}MinJobAge=0\n"
    with own_cluster(request, accidents.CPUS_PER_NODE, settings) as lab:
        lab.sh(f"kpulse setup --prefix {lab.root}/plugin --plugin")
        (lab.root / "etc/plugstack.conf").write_text(f"include {lab.root}/plugin/kpulse.plugstack")
        yield lab


@pytest.fixture
def new_site(lab):
    """The cluster with no past jobs, in Slurm's database or in the store."""
    sql(lab, ";".join(f"DELETE FROM lab_{name}_table" for name in ("job", "step", "suspend")))
    shutil.rmtree(lab.store)
    lab.rig.setup()
    for node in NODES:
        (lab.root / node / "allocations").write_text("")
    with lab.rig.hooks("n1", books.NOTE_HOOK), lab.rig.hooks("n2", books.NOTE_HOOK):
        yield lab


@pytest.mark.parametrize("seed", range(int(FIRST or 1), int(LAST) + 1))
def test_the_books_are_right_after_random_accidents(new_site, seed):
    lab = new_site
    day = accidents.Accidents(lab, seed)
    try:
        day.play()
    finally:
        print(*day.story, sep="\n")
    for tries_left in (2, 1, 0):
        records = books.all_records(lab, COLUMNS, "-X")
        print(*map("|".join, records), sep="\n")
        try:
            check_books(lab, day)
            return
        except AssertionError:
            # The controller can send a record again long after, and Slurm's answer then moves on.
            if tries_left and books.all_records(lab, COLUMNS, "-X") != records:
                day.wait_for_records()
            elif "ACCIDENT_SEEDS" not in os.environ and (harm := harm_to_records(day, records)):
                pytest.xfail(f"Slurm damaged its own records, so they are no oracle: {harm}")
            else:
                raise


def harm_to_records(day, records):
    """What shows that Slurm has lost or garbled a record, or None."""
    for job_id, _, _, _, state, _, start, end, *_ in records:
        is_closed_but_open = state in ("PENDING", "RUNNING", "SUSPENDED") and end.isdecimal()
        if is_closed_but_open or not (start.isdecimal() or state.startswith("CANCELLED")):
            return f"{job_id} is {state} from {start} to {end}"
    return next((line for line in day.story if "runaway" in line), None)


def check_books(lab, day):
    # The next day's first sync, which compares the last weeks with Slurm.
    LedgerFiles(Store(lab.store)).last_comparisons.write({})
    lab.sh("kpulse sync")
    verified = lab.run("kpulse verify")
    assert verified.returncode == 0, verified.stdout + verified.stderr
    with Ledger(Store(lab.store)) as ledger:
        ledger.compact(force=True)
    runs = lab.json("jobs --all --limit 0")
    started = sorted({run["id"] for run in runs if run["start_unix_seconds"]})
    reports = lab.json(f"report {' '.join(started)}", user=None)
    check_cpu_time(lab, reports)
    # The boards drew nothing in the time that a correction added, or that Slurm added when it wrote
    # a resized job's later run over an earlier one.
    jobs = [report["job"] for report in reports]
    resized = {job["raw_id"] for job in jobs if job["state"] == "RESIZING"}
    runs_of = Counter(job["raw_id"] for job in jobs)
    requeued = {job["raw_id"] for job in jobs if job["restart_count"]}
    too_long = day.lengthened | resized & requeued | {job for job in runs_of if runs_of[job] > 2}
    as_they_ran = [report for report in reports if report["job"]["raw_id"] not in too_long]
    check_gpu_energy(lab, as_they_ran, day.killed_samplers)
    check_seconds(lab)


def check_seconds(lab):
    billed = Counter()
    for row in lab.json("accounts --by account,user"):
        for tres, hours in (("cpu", "core_hours"), ("gres/gpu", "gpu_hours")):
            billed[row["account"], row["user"], tres] = round(row[hours] * 3600, 6)
    assert +billed == books.held_seconds(lab)


def check_cpu_time(lab, reports):
    """Each run has the CPU time of its profile, or else that of its record in `sacct -j`."""
    records = books.cpu_seconds_by_record(lab)
    resized = {report["job"]["id"] for report in reports if report["job"]["state"] == "RESIZING"}
    for report in reports:
        job, ours = report["job"], report["cpu"]["seconds"] or 0
        allowed = [*records[job["id"], job["submit_unix_seconds"]]]
        if job["id"] in resized:  # Its records share their start, and sacct gives one all steps.
            allowed += (one for key, some in records.items() if key[0] == job["id"] for one in some)
        if not job["start_unix_seconds"]:
            allowed.append(0)
        if report["nodes"]:
            allowed.append(sum(node["cpu_seconds"] or 0 for node in report["nodes"]))
        assert any(ours == approx(one, abs=0.005) for one in allowed), (job, ours, allowed)


def check_gpu_energy(lab, reports, killed_samplers):
    """The sampled GPUs have the energy that their boards drew, to 2%.

    These jobs are so short that a sampler's start is a good part of them. So the boards count from
    the first sample to the last, which must be within 10 s of the hooks. Where a sampler was killed
    outside that span they count from hook to hook, which Slurm knows only to a second.
    """
    held = [one for node in NODES for one in books.allocations(lab, node, GPUS[node])]
    ours = drawn = doubt = 0
    for report in filter(lambda report: report["gpus"], reports):
        job, energy = report["job"]["raw_id"], report["energy"]
        ours += sum(energy[part]["gpu"] or 0 for part in ("measured_joules", "unsampled_joules"))
        for node in {gpu["node"] for gpu in report["gpus"] if gpu["energy_joules"] is not None}:
            with open_job(report["file"]) as file:
                first, last = file.gpu_arrays(node)[CLOCK][[0, -1]]
            here = [one for one in held if (one.raw_id, one.node) == (job, node)]
            one = [one for one in here if one.start < first][-1]
            kills = [at for killed, at in killed_samplers if killed == job]
            if energy["unsampled_joules"]["gpu"] and any(one.start < at < one.end for at in kills):
                drawn += one.joules(one.start, one.end)
                doubt += one.joules(one.start, one.start + 1)
            else:
                assert first - one.start + one.end - last < 10, job
                drawn += one.joules(first, last)
    print(f"GPU energy is {ours / drawn:.4f} of the {drawn:.0f} J that the boards drew")
    assert ours == approx(drawn, abs=0.02 * drawn + doubt)
