"""Which accounting record wins, and that it does so in any order."""

import itertools
import random
from collections import Counter

import pytest

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger.database import Ledger
from tests.support import kpulse_in_process, kpulse_json
from tests.support.runs import (
    GIB,
    MARCH,
    a_job,
    a_run,
    add_records,
    from_slurm,
    ledger_rows,
    load,
    steady_gpu,
    steady_host,
    store_run,
)

RUNNING = {"state": "RUNNING", "end_unix_seconds": None}
PENDING = {"start": None, "seconds": 0, "state": "PENDING", "submit_unix_seconds": MARCH - 60}
WAITS_AGAIN = PENDING | {"submit_unix_seconds": MARCH}
LATER = MARCH + 86400


def imported(run, at):
    return run._replace(read_from=f"{at:08}", read_unix_seconds=at)


# Each case has records, the columns to look at, and the rows that they must give.
CASES = {
    "a job is moved": (
        [
            from_slurm(a_run(uid=1), 1),
            from_slurm(a_run(user="bob", account="biology"), 2),
            a_run(user="zoe", account="zoology", uid=9),
        ],
        '"user", account, uid',
        [("bob", "biology", None)],
    ),
    "imports only fill in": (
        [from_slurm(a_run(), 1), imported(a_run(account="law", cpus=8, qos="high"), 2)],
        "account, cpus, qos",
        [("physics", 4, "high")],
    ),
    "the later import wins": (
        [
            a_run(user="zoe", account="zoology", name="old", seconds=9000),
            imported(a_run(user="eve", uid=7, qos="high", seconds=7200, cpu_seconds=5.0), 1),
            imported(a_run(account="biology"), 2),
        ],
        '"user", uid, account, qos, name, elapsed_seconds, cpu_seconds',
        [("ada", None, "biology", "high", "old", 3600, None)],
    ),
    "a request corrects no allocation": (
        [imported(a_run(allocated=True), 1), imported(a_run(cpus=1, allocated=False), 2)],
        "cpus",
        [(4,)],
    ),
    "a runaway job is ended at its start": (
        [from_slurm(a_run(cpu_seconds=9.0, **RUNNING), 1), from_slurm(a_run(seconds=0), 2)],
        "state, core_seconds, cpu_seconds",
        [("COMPLETED", 0, None)],
    ),
    "Slurm says that it runs after all": (
        [
            from_slurm(a_run(cpu_seconds=9.0), 1),
            imported(a_run(exit_code=0), 2),
            from_slurm(a_run(seconds=9000, **RUNNING), 3),
        ],
        "state, end_unix_seconds, exit_code, cpu_seconds",
        [("RUNNING", None, None, None)],
    ),
    "a dump knows the end of a job that sync last saw running": (
        [from_slurm(a_run(seconds=60, **RUNNING), 1), imported(a_run(account="law"), 2)],
        "state, elapsed_seconds, account",
        [("COMPLETED", 3600, "physics")],
    ),
    "an old dump is imported late": (
        [imported(a_run(), 1), imported(a_run(**RUNNING), 2), imported(a_run(**PENDING), 3)],
        "state",
        [("COMPLETED",)],
    ),
    "the steps are purged": (
        [
            a_run(cpu_seconds=90.0, memory_peak_bytes=GIB),
            from_slurm(a_run(cpu_seconds=4.0, name="old"), 1),
            from_slurm(a_run(), 2),
            from_slurm(a_run(account="law"), 3),
        ],
        "cpu_seconds, memory_peak_bytes, name, account",
        [(4, None, None, "law")],
    ),
    "the start is corrected": (
        [
            a_run(),
            imported(a_run(), 1),
            from_slurm(a_run(), 2),
            from_slurm(a_run(start=MARCH + 600, seconds=60, submit_unix_seconds=MARCH - 60), 3),
        ],
        "start_unix_seconds, elapsed_seconds",
        [(MARCH + 600, 60)],
    ),
    "all its times are put back": (
        [
            from_slurm(a_run(), 1),
            from_slurm(a_run(start=MARCH - 86400), 2, by_id=True),
            from_slurm(a_run(start=MARCH - 86400), 3),
        ],
        "start_unix_seconds",
        [(MARCH - 86400,)],
    ),
    "an earlier job of the id is purged": (
        [from_slurm(a_run(), 1), from_slurm(a_run(start=MARCH + 86400), 2, by_id=True)],
        "start_unix_seconds",
        [(MARCH,), (MARCH + 86400,)],
    ),
    "a requeued job waits again": (
        [
            from_slurm(a_run(**PENDING), 1),
            from_slurm(a_run(seconds=60, **RUNNING), 2),
            from_slurm(a_run(state="REQUEUED"), 3, by_id=True),
            from_slurm(a_run(**PENDING | {"submit_unix_seconds": MARCH + 3600}), 3, by_id=True),
        ],
        "state, elapsed_seconds",
        [("PENDING", 0), ("REQUEUED", 3600)],
    ),
    "a job is requeued in the second of its start, and then cancelled": (
        [
            from_slurm(a_run(seconds=0, state="REQUEUED"), 1),
            from_slurm(a_run(**WAITS_AGAIN), 1),
            from_slurm(a_run(**WAITS_AGAIN | {"state": "CANCELLED"}), 2),
        ],
        "state",
        [("CANCELLED",), ("REQUEUED",)],
    ),
    "a job is requeued in the second of its start, and waits": (
        [from_slurm(a_run(seconds=0, state="REQUEUED"), 1), from_slurm(a_run(**WAITS_AGAIN), 1)],
        "state",
        [("PENDING",), ("REQUEUED",)],
    ),
    "all its times are put forward, twice": (
        [
            imported(a_run(qos="high"), LATER),
            from_slurm(a_run(database_row="7", **RUNNING), LATER),
            from_slurm(a_run(start=MARCH + 600, database_row="7"), LATER + 1),
            from_slurm(a_run(start=MARCH + 7200, database_row="7"), LATER + 2),
        ],
        "start_unix_seconds, qos",
        [(MARCH + 7200, "high")],
    ),
    "a requeued job's run is moved to where another was": (
        [
            from_slurm(a_run(seconds=9, state="REQUEUED", database_row="7"), LATER),
            from_slurm(a_run(start=MARCH + 70, database_row="8"), LATER),
            from_slurm(a_run("1", MARCH + 70, 9, state="REQUEUED", database_row="7"), LATER + 1),
            from_slurm(a_run(start=MARCH + 140, database_row="8"), LATER + 1),
        ],
        "start_unix_seconds, state",
        [(MARCH + 70, "REQUEUED"), (MARCH + 140, "COMPLETED")],
    ),
    "Slurm is installed afresh, and counts its jobs and rows from the start": (
        [
            from_slurm(a_run(database_row="1"), LATER),
            from_slurm(a_run(start=LATER + 600, database_row="1"), LATER + 9000, by_id=True),
        ],
        "start_unix_seconds",
        [(MARCH,), (LATER + 600,)],
    ),
    "an old runaway job outlasts the purge of a later job with its id": (
        [
            from_slurm(a_run(start=MARCH + 86400), 1),
            from_slurm(a_run(**RUNNING), 2, by_id=True),
        ],
        "state",
        [("COMPLETED",), ("RUNNING",)],
    ),
    "a sync's clock was ahead": (
        [from_slurm(a_run(**RUNNING), 4e9), from_slurm(a_run(account="law"), LATER)],
        "state, account",
        [("COMPLETED", "law")],
    ),
    "a later dump's period cuts steps off": (
        [
            imported(a_run(cpu_seconds=90.0, memory_peak_bytes=GIB, step_count=3), 1),
            imported(a_run(cpu_seconds=0.1, memory_peak_bytes=9, step_count=2, account="law"), 2),
        ],
        "cpu_seconds, memory_peak_bytes, account",
        [(90, GIB, "law")],
    ),
    "some of the steps are purged": (
        [
            from_slurm(a_run(cpu_seconds=90.0, step_count=3), 1),
            from_slurm(a_run(cpu_seconds=0.1, step_count=2), 2),
        ],
        "cpu_seconds",
        [(90,)],
    ),
    "a dump was read in another time zone": (
        [
            imported(a_run(start=MARCH - 5 * 3600, cluster=None, qos="high"), 1),
            from_slurm(a_run(), 2),
        ],
        "start_unix_seconds, qos",
        [(MARCH, "high")],
    ),
    "a dump has the purged run of a job that requeues itself": (
        [
            imported(a_run(state="REQUEUED"), 1),
            from_slurm(a_run(start=MARCH + 3700, state="REQUEUED"), 2),
        ],
        "start_unix_seconds",
        [(MARCH,), (MARCH + 3700,)],
    ),
    "an undated dump has a job's former account": (
        [imported(a_run(start=None, account="law"), 1), from_slurm(a_run(), 2)],
        "account",
        [("physics",)],
    ),
    "a dump has another user's job of the same id and length": (
        [imported(a_run(start=MARCH - 7200, cluster=None, user="bob"), 1), from_slurm(a_run(), 2)],
        '"user"',
        [("ada",), ("bob",)],
    ),
    "an array's range still lists a task that has run": (
        [
            from_slurm(a_run("1_5", raw_id="900001"), 1),
            from_slurm(a_run("1_5", raw_id=None, **PENDING), 2),
        ],
        "state",
        [("COMPLETED",)],
    ),
}


def numbered(case, number):
    """A case's records under a job number of their own, so that all cases share one ledger."""
    records, _, _ = CASES[case]
    return [
        run._replace(
            id=run.id.replace("1", str(number), 1),
            raw_id=run.raw_id and str(int(run.raw_id) - 1 + number),
        )
        for run in records
    ]


@pytest.fixture(scope="module")
def all_at_once(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    add_records(store, *(run for n, case in enumerate(CASES, 1) for run in numbered(case, n)))
    return store


@pytest.mark.parametrize(("number", "case"), list(enumerate(CASES, 1)))
def test_which_record_wins(all_at_once, number, case):
    _, columns, expected = CASES[case]
    assert ledger_rows(all_at_once, columns, f"number = {number}") == expected


def test_neither_order_nor_repeats_nor_compactions_matter(store, tmp_path):
    """Each case comes twenty times, with its records dealt out differently over the compactions."""
    chance = random.Random(1)
    parts = [[] for _ in range(5)]
    for number, case in enumerate([*CASES] * 20, 1):
        records = numbered(case, number)
        for run in records + chance.sample(records, 2):
            chance.choice(parts).append(run)
    for part in parts:
        add_records(store, *part)
    add_records(once := tmp_path / "once", *{run for part in parts for run in part})
    assert ledger_rows(store) == ledger_rows(once)


def test_a_record_keeps_its_origin_through_a_compaction(store):
    add_records(store, from_slurm(a_run(), 5), a_run("2"))
    with Ledger(Store(store)) as ledger:
        ledger.load()
        assert ledger.db.sql("SELECT count(*) FROM runs").fetchall() == [(2,)]
    load(store, a_run(account="law"), a_run("2", account="law"))
    assert ledger_rows(store, "id, account") == [("1", "physics"), ("2", "law")]


def sized(nodes, **facts):
    size = {"cpus": nodes, "gpus": nodes, "node_count": nodes, "memory_bytes": nodes * GIB}
    return a_run(gpu_model="a100", **size | facts)


FIRST_SIZE = sized(2, seconds=7, state="RESIZING")
# Slurm starts the second record at the resize, and moves that to the job's start when it ends.
STILL_RUNNING = sized(1, start=MARCH + 7, seconds=15, submit_unix_seconds=MARCH + 7, **RUNNING)
ENDED = sized(1, seconds=22, submit_unix_seconds=MARCH + 7)


@pytest.mark.parametrize("last", [STILL_RUNNING, ENDED])
def test_a_job_that_shrinks_has_each_gpu_once(store, last):
    for node, seconds, state in (("n2", 7, "RESIZING"), ("n1", 22, "COMPLETED")):
        job = a_job(start=MARCH + (node == "n1"), seconds=seconds, state=state, nodes=[node])
        job |= {"cpus": 1, "gpus": 1}
        store_run(store, job, host=steady_host(1), gpus=[steady_gpu(300)], step=1)
    add_records(store, from_slurm(sized(2, seconds=3, **RUNNING), 1))
    for at in (2, 3):
        add_records(store, from_slurm(FIRST_SIZE, at), from_slurm(last, at))
        (row,) = kpulse_json("accounts")
        assert (row["jobs"], row["runs"]) == (1, 2)
        assert [row["core_hours"], row["gpu_hours"]] == pytest.approx([29 / 3600] * 2)
    reports = kpulse_json("report", "1")
    assert sorted((r["job"]["nodes"], *r["energy"]["gpu"].values())[:3] for r in reports) == [
        (["n1"], pytest.approx(22 * 300), "measured"),
        (["n2"], pytest.approx(7 * 300), "measured"),
    ]


@pytest.mark.parametrize(
    ("sizes", "core_seconds"), [((4, 2, 1), 4 * 7 + 2 * 3 + 12), ((2, 4, 1), 2 * 7 + 4 * 3 + 12)]
)
@pytest.mark.parametrize("known", [{}, {"submit_unix_seconds": None}])
def test_a_job_is_billed_for_each_size_only_while_it_had_it(store, sizes, core_seconds, known):
    ends = (7, "RESIZING"), (10, "RESIZING"), (22, "COMPLETED")
    runs = [
        sized(nodes, seconds=seconds, state=state, **known)
        for nodes, (seconds, state) in zip(sizes, ends, strict=True)
    ]
    load(store, runs[0], runs[2])
    load(store, runs[1])
    assert ledger_rows(store, "sum(core_seconds), sum(gpu_seconds)") == [(core_seconds,) * 2]


def test_a_record_that_is_shifted_in_the_database_keeps_its_profile(store):
    for job_id in "123":
        store_run(store, a_job(job_id, seconds=60), host=steady_host())
    add_records(
        store,
        from_slurm(a_run("1", seconds=60), MARCH + 100),
        from_slurm(a_run("1", MARCH - 10800, 60), MARCH + 200, by_id=True),
        # These are earlier jobs of the same ids.
        from_slurm(a_run("2", MARCH - 10800, 60, user="bob", name="other"), MARCH + 200),
        from_slurm(a_run("3", MARCH - 10800, 60), MARCH - 200),
    )
    runs = sorted((row["id"], row["profiled"]) for row in kpulse_json("jobs", "--all"))
    assert runs == [("1", True), ("2", False), ("2", True), ("3", False), ("3", True)]


def test_each_run_of_a_corrected_job_keeps_its_profile(store):
    runs = (MARCH, 10, "REQUEUED", "PREEMPTED"), (MARCH + 25, 20, "COMPLETED", "COMPLETED")
    shifts = 0, -7, -25, -130, -30 * 3600
    cases = list(itertools.product(shifts, [{}, {"user": "bob"}, {"seconds": 110}]))
    records = []
    for number, (shift, correction) in enumerate(cases, 1):
        for restarts, (start, seconds, seen_state, state) in enumerate(runs):
            job = a_job(str(number), start, seconds, state=seen_state, restart_count=restarts)
            store_run(store, job, host=steady_host())
            facts = {"seconds": seconds, "state": state} | (correction if restarts else {})
            run = a_run(str(number), start + shift, name=job["name"], **facts)
            records.append(from_slurm(run, LATER))
    add_records(store, *records)
    kpulse_in_process("sync")
    assert Counter(ledger_rows(store, "accounting.state, profile.state")) == {
        ("PREEMPTED", "REQUEUED"): len(cases),
        ("COMPLETED", "COMPLETED"): len(cases),
    }


def test_runs_that_slurm_wrote_into_one_record_are_billed_once(store):
    """The rows are those of Slurm 22.05 for a job that shrank, was requeued and ran again."""
    runs = (0, 4, 1, "RESIZING"), (1, 16, 1, "REQUEUED"), (20, 27, 2, "CANCELLED")
    for after, seconds, cpus, state in runs:
        job = a_job(start=MARCH + after, seconds=seconds, cpus=cpus, gpus=0, state=state)
        store_run(store, job, host=steady_host(1), step=1)
    first = a_run(seconds=4, cpus=2, state="RESIZING")
    rest = a_run(seconds=47, cpus=2, state="CANCELLED", submit_unix_seconds=MARCH + 4)
    add_records(store, from_slurm(first, LATER), from_slurm(rest, LATER))
    kpulse_in_process("sync")
    assert ledger_rows(store, "sum(core_seconds), sum(cpu_seconds)") == [(2 * 47, 4 + 16 + 27)]


def test_a_node_that_was_given_back_does_not_end_a_record_that_was_read_later(store):
    """Slurm 22.05 leaves the record running if a job shrinks, is requeued and shrinks again."""
    store_run(store, a_job(seconds=12, state="RESIZING"), host=steady_host(1), step=1)
    add_records(store, from_slurm(a_run(seconds=9, **RUNNING), LATER))
    kpulse_in_process("sync")
    assert ledger_rows(store, "sum(core_seconds)") == [(4 * 9,)]


@pytest.mark.parametrize("shift", [0, -7200])
def test_a_run_whose_start_slurm_has_lost_adds_its_energy_and_no_hours(store, shift):
    for after, seconds, state in ((0, 8, "REQUEUED"), (20, 30, "COMPLETED")):
        job = a_job(start=MARCH + after, seconds=seconds, state=state)
        store_run(store, job, host=steady_host(1), gpus=[steady_gpu(100)], step=1)
    times = {"submit_unix_seconds": MARCH + shift - 5, "end_unix_seconds": MARCH + shift + 8}
    lost = a_run(start=None, seconds=0, state="PREEMPTED", **times)
    again = a_run(start=MARCH + shift + 20, seconds=30, submit_unix_seconds=MARCH + shift + 8)
    add_records(store, from_slurm(lost, LATER), from_slurm(again, LATER))
    kpulse_in_process("sync")
    assert ledger_rows(store, "state, core_seconds, gpu_joules", "counted") == [
        ("COMPLETED", 4 * 30, 3000),
        ("REQUEUED", 0, 800),
    ]


def test_a_profile_without_a_record_is_not_joined_to_another_run(store):
    for job_id, facts in (("1", {"user": "bob"}), ("2", {"state": "REQUEUED"}), ("3", {})):
        store_run(store, a_job(job_id, seconds=600, name="wrap", **facts), host=steady_host())
    others = (
        a_run("1", MARCH + 19 * 86400, name="wrap"),  # Another user's job.
        a_run("2", MARCH + 700, 600, name="wrap"),  # The next run.
        a_run("3", MARCH - 900, 600, name="wrap", state="NODE_FAIL"),  # The run before.
    )
    add_records(store, *(from_slurm(run, MARCH + 20 * 86400) for run in others))
    kpulse_in_process("sync")
    assert ledger_rows(store, "accounting IS NULL, profile IS NULL") == (
        [(False, True)] * 3 + [(True, False)] * 3
    )


@pytest.mark.parametrize("start", [MARCH - 7, None])
def test_a_task_that_was_listed_by_its_raw_id_and_then_changed_counts_once(store, start):
    add_records(store, from_slurm(a_run("60", database_row="7"), LATER))
    changed = a_run("47_3", start, raw_id="60", database_row="7", submit_unix_seconds=MARCH - 60)
    add_records(store, from_slurm(changed._replace(elapsed_seconds=60 if start else 0), LATER + 1))
    assert ledger_rows(store, "id, start_unix_seconds") == [("47_3", start)]


def test_a_profile_does_not_stand_for_another_clusters_job_of_its_id(store):
    store_run(store, a_job("1", cluster="north"), host=steady_host())
    store_run(store, a_job("1", source="run", cluster="south"), host=steady_host())
    waiting = {"cluster": "west", "state": "PENDING", "submit_unix_seconds": MARCH}
    add_records(store, a_run("1", None, 0, **waiting))
    kpulse_in_process("sync")
    assert sorted(ledger_rows(store, "cluster", "counted")) == [("north",), ("south",), ("west",)]


@pytest.mark.parametrize("end", [1772323203, 1772323205])
def test_a_resized_jobs_closed_record_that_says_running_has_ended(store, tmp_path, end):
    (dump := tmp_path / "dump.txt").write_text(
        "JobID|State|Submit|Start|End|Suspended|ElapsedRaw|AllocCPUS\n"
        "3|RESIZING|1772323200|1772323200|1772323203|00:00:00|3|2\n"
        f"3|RUNNING|1772323203|1772323200|{end}|00:00:05|0|1\n"
    )
    kpulse_in_process("import", "sacct", dump)
    assert ledger_rows(store, "state, core_seconds") == [("RESIZING", 3), ("RESIZING", 3)]


@pytest.mark.parametrize("still_waits", [False, True])
def test_a_pending_record_goes_once_slurm_lists_only_earlier_runs(store, still_waits):
    """The job waited after a preemption, ran, and then had its times corrected."""
    pending = a_run(start=None, seconds=0, state="PENDING", submit_unix_seconds=MARCH)
    moved = a_run(start=MARCH - 86400, database_row=41)
    add_records(store, from_slurm(pending._replace(database_row=18), MARCH + 1))
    listed = [moved, *[pending._replace(database_row=18)] * still_waits]
    add_records(store, *(from_slurm(run, MARCH + 9000, by_id=True) for run in listed))
    assert ledger_rows(store, "state") == [("COMPLETED",), *[("PENDING",)] * still_waits]


def test_a_resized_jobs_time_counts_once_though_its_record_outlasts_its_next_run(store, tmp_path):
    (dump := tmp_path / "dump.txt").write_text(
        "JobID|State|Submit|Start|End|ElapsedRaw|AllocCPUS\n"
        "3|RESIZING|1772323192|1772323194|1772323196|2|2\n"
        "3|CANCELLED|1772323196|1772323194|1772323208|14|2\n"
        "3|COMPLETED|1772323197|1772323206|1772323206|0|2\n"
    )
    kpulse_in_process("import", "sacct", dump)
    assert ledger_rows(store, "sum(core_seconds)") == [(28,)]


def test_a_task_counts_once_that_slurm_wrote_anew_under_its_raw_id_and_an_admin_moved(store):
    task = a_run("189_2", seconds=4, raw_id="191", database_row=297)
    anew = a_run("191", start=MARCH - 54000, seconds=2, database_row=296)
    add_records(store, from_slurm(task, MARCH + 10))
    add_records(store, from_slurm(anew, MARCH + 60, by_id=True))
    assert ledger_rows(store, "id, elapsed_seconds") == [("191", 2)]
    # If Slurm still lists the task, they are two runs.
    add_records(store, *(from_slurm(run, MARCH + 90, by_id=True) for run in (task, anew)))
    assert ledger_rows(store, "id") == [("189_2",), ("191",)]
