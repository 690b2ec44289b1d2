import csv
import gzip
import io
import json
import random
import re
from collections import Counter
from datetime import UTC, datetime
from typing import get_type_hints
from zoneinfo import ZoneInfo

import pytest

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.sacct import steps
from kempnerpulse.sources.sacct.clock import DumpClock
from kempnerpulse.sources.sacct.columns import PARSERS
from kempnerpulse.sources.sacct.dump import SACCT_COLUMNS, read_dump
from kempnerpulse.sources.sacct.runs import JobCells
from kempnerpulse.sources.sacct.usage import UsageCells
from kempnerpulse.sources.text import strict_json
from kempnerpulse.sources.text.lines import TextFile
from tests.support import ROOT, kpulse, kpulse_in_process, kpulse_json, public
from tests.support.dumps import AWS, SONAR, XDMOD

MIB, GIB = 2**20, 2**30


def load(path, columns="", zone=UTC, **options):
    with TextFile(str(path)) as file:
        names = columns.split(",") if columns else ()
        return list(read_dump(file, columns=names, zone=zone, **options)), file.warnings()


@pytest.fixture
def read(tmp_path):
    def read(*lines, end="\n", warns=None, **options):
        (tmp_path / "dump").write_text("\n".join(lines) + end)
        runs, warnings = load(tmp_path / "dump", **options)
        assert (warns in " ".join(warnings)) if warns else not warnings
        return runs

    return read


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def test_sonar():
    runs, warnings = load(public("sacct/sonar_2025_gpu.txt"), SONAR)
    assert (len(runs), len({run.account for run in runs}), warnings) == (122, 12, [])
    assert round(sum((run.gpus or 0) * run.elapsed_seconds for run in runs) / 3600, 2) == 933.34
    assert all(run.cpu_seconds is None for run in runs if run.state == "PENDING")


def test_xdmod():
    runs, warnings = load(public("sacct/xdmod_phillips.log"), XDMOD)
    assert (len(runs), warnings) == (4285, [])
    assert sum(run.cpus * run.elapsed_seconds for run in runs) == 42_364_758
    states = {"COMPLETED": 2324, "FAILED": 1717, "CANCELLED": 243, "TIMEOUT": 1}
    assert Counter(run.state for run in runs) == states
    runs, warnings = load(public("sacct/xdmod_job_arrays.log"), XDMOD)
    assert (len(runs), len({run.id for run in runs}), warnings) == (23, 17, [])


@pytest.mark.parametrize("columns", [AWS, AWS + ",Partition"])
def test_aws(columns):
    path = public("sacct/aws_hcs_v2.txt")
    runs, warnings = load(path, columns)
    ids = [line.split("|")[1] for line in path.read_text().splitlines()]
    assert ({run.id for run in runs}, warnings) == ({i for i in ids if "." not in i}, [])
    assert (runs[0].cpu_seconds, runs[0].memory_peak_bytes) == (130.584, 114944 * 1024)
    assert runs[0].partition == ("partition1" if "Partition" in columns else None)
    (ran, queued), warnings = load(public("sacct/aws_hcs_issue17_0n.txt"), columns)
    assert (ran.memory_bytes, ran.cpus, queued.start_unix_seconds) == (None, 8, None)
    assert warnings == ["Skipped 1 step at line 2: no row of its job is near it."]


@pytest.mark.parametrize(
    ("name", "gpus", "warning"),
    [
        ("gcm_2020_allfields.txt", {}, "68 steps"),
        ("gcm_running_custom_delim.txt", {}, "10 steps"),
        ("gcm_multiline.txt", {"201729": 1024, "201844": 256}, "1 step"),
        ("slurm2sql_data1.csv", {"43974388": None, "43977780": None}, None),
    ],
)
def test_dumps_with_a_header(name, gpus, warning):
    runs, warnings = load(public(f"sacct/{name}"))
    assert {run.id: run.gpus for run in runs} == gpus
    assert [warning in text for text in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sarc_slurm_21_8_8", ("55978384", "REQUEUED", 86301, 86400, 4, 1, 40 * GIB)),
        ("sarc_slurm_23_2_6", ("4", "RUNNING", 83853331, 432000, 4, 2, 32 * GIB)),
        ("sarc_slurm_23_11_5", ("4", "RUNNING", 102228976, 432000, 4, 2, 32 * GIB)),
        ("slurmweb_24.11_v0.0.42_completed", ("6362", "COMPLETED", 61, 120, 32, 0, 16 * GIB)),
        ("slurmweb_25.11_v0.0.44_running", ("4716", "RUNNING", 1, 60, 1, 0, 512 * MIB)),
    ],
)
def test_json_of_each_release(name, expected):
    (run,), warnings = load(public(f"sacct-json/{name}.json"))
    times = run.elapsed_seconds, run.time_limit_seconds
    assert (run.id, run.state, *times, run.cpus, run.gpus, run.memory_bytes) == expected
    assert (run.cpu_seconds, run.memory_peak_bytes, warnings) == (None, None, [])


def test_json_is_streamed_even_from_one_long_line(read, tmp_path, monkeypatch):
    monkeypatch.setattr(strict_json, "_BLOCK_CHARACTERS", 1000)
    used = {"max": [{"type": "mem", "count": GIB}], "total": [{"type": "cpu", "count": 1500}]}
    job = {"time": {"start": 1_700_000_000, "elapsed": 5}, "name": "x" * 600}
    job["steps"] = [{"tasks": {"count": 2}, "tres": {"requested": used}}]
    jobs = [job | {"job_id": n, "state": {"current": ["FAILED"]}} for n in range(1, 2001)]
    jobs[0] |= {"array": {"job_id": 1, "task_id": {"set": True, "number": 0}}}
    jobs[1] |= {"het": {"job_id": 2, "job_offset": 0}, "state": {"current": "FAILED"}}
    text = json.dumps({"meta": {"jobs": []}, "jobs": [*jobs, 7]})
    (tmp_path / "jobs.gz").write_bytes(gzip.compress(text.encode()))
    runs, warnings = load(tmp_path / "jobs.gz")
    assert ([run.id for run in runs[:3]], len(runs), len(warnings)) == (
        ["1_0", "2+0", "3"],
        2000,
        1,
    )
    assert {(r.state, r.cpu_seconds, r.memory_peak_bytes) for r in runs} == {
        ("FAILED", 1.5, 2 * GIB)
    }
    with pytest.raises(KpulseError, match="cut off"):
        read(text[:5000])


@pytest.mark.parametrize(
    ("header", "row", "field", "expected"),
    [
        ("NCPUS|ReqMem", "4|4000Mc", "memory_bytes", 16000 * MIB),
        ("NNodes|ReqMem", "2|4Gn", "memory_bytes", 8 * GIB),
        ("NodeList|ReqMem", "n[1-2],m|4Gn", "memory_bytes", 12 * GIB),
        ("NNodes|ReqMem", "2|16G", "memory_bytes", 16 * GIB),
        ("ReqMem|AllocTRES", "0n|cpu=8,mem=64G", "memory_bytes", 64 * GIB),
        ("ReqMem", "0?", "memory_bytes", None),
        ("ReqMem|AllocTRES", "2147486648Mn|cpu=8,mem=24000M", "memory_bytes", 24000 * MIB),
        ("ReqMem|NCPUS", "2147486648Mn|8", "memory_bytes", 24000 * MIB),
        ("Partition|Elapsed|TotalCPU", "|00:01:00|01:05.000", "cpu_seconds", 65),
        ("TotalCPU", "05:30.250", "cpu_seconds", 330.25),
        ("TotalCPU", "01:02:03", "cpu_seconds", 3723),
        ("TotalCPU", "2-01:00:00", "cpu_seconds", 176400),
        ("TotalCPU|CPUTimeRAW|MaxRSS", "|60|", "cpu_seconds", None),
        ("TotalCPU|State", "00:00:00|RUNNING", "cpu_seconds", None),
        ("TotalCPU|State", "00:00:00|COMPLETED", "cpu_seconds", None),
        ("TotalCPU|MaxRSS", "00:00:00|4K", "cpu_seconds", 0),
        ("Elapsed", "1-00:00:01", "elapsed_seconds", 86401),
        ("Elapsed", "INVALID", "elapsed_seconds", None),
        ("Elapsed", "12:05:00 AM", "elapsed_seconds", 300),
        ("Timelimit", "UNLIMITED", "time_limit_seconds", None),
        ("Timelimit", "1-12:00", "time_limit_seconds", 129600),
        ("NNodes", "2K", "node_count", 2048),
        ("AllocTRES", "gres/gpu:a100=2", "gpus", 2),
        ("AllocTRES", "gres/gpu:a100=2,gres/gpu=2", "gpus", 2),
        ("AllocTRES", "gres/gpu=1,gres/gpumem=40G,gres/gpuutil=90", "gpus", 1),
        ("AllocTRES", "gres/gpu:t4=1,gres/gpu:a100=2", "gpu_model", "a100+t4"),
        ("AllocTRES|AllocGRES", "cpu=1|gpu:v100:2", "gpus", 2),
        ("Start|End|Suspended", "1700000000|1700000100|00:00:30", "elapsed_seconds", 70),
        ("End|Elapsed|Suspended", "1700000100|00:01:10|00:00:30", "start_unix_seconds", 1.7e9),
        ("Start|Elapsed|NodeList", "1700000000|00:00:00|None assigned", "start_unix_seconds", None),
        ("Reserved|State", "00:00:01|FAILED", "state", "FAILED"),
        ("Planned|State", "00:00:01|FAILED", "state", "FAILED"),
        ("JobName|State", "a|b|FAILED", "name", "a|b"),
        ("JobName|State", "echo a\n\n# b\necho b|COMPLETED", "name", "echo a\n\n# b\necho b"),
        ("State|JobName", "FAILED|a\nb", "name", "a\nb"),
        ("JobName|State|Constraints", '"a|b|FAILED|x|y', "name", '"a|b'),
    ],
)
def test_field_cases(read, header, row, field, expected):
    (run,) = read(f"JobID|{header}", f"5|{row}")
    assert getattr(run, field) == expected


@pytest.mark.parametrize(
    ("job", "step", "expected"),
    [
        ("1|01:27:42|03:00:00|01:27:29|1Gn", "1|499092K", (48.72, 99.75, 47.60)),
        ("16|07:36:03|6-23:59:00|4-23:56:21|32G", "1|8074500K", (4.52, 98.62, 24.06)),
        ("8|00:00:53|00:00:53|06:57.815|16000M", "8|1947276K", (100, 98.54, 95.08)),
        ("8|00:01:00|00:01:00|08:00.000|16G", "8|1G", (100, 100, 50)),
    ],
)
def test_efficiencies_agree_with_other_tools(read, job, step, expected):
    header = "JobID|AllocCPUS|Elapsed|Timelimit|TotalCPU|ReqMem|NTasks|MaxRSS"
    (run,) = read(header, f"1|{job}||", f"1.0||||||{step}")
    shares = (
        run.elapsed_seconds / run.time_limit_seconds,
        run.cpu_seconds / run.elapsed_seconds / run.cpus,
        run.memory_peak_bytes / run.memory_bytes,
    )
    assert tuple(round(100 * share, 2) for share in shares) == expected


def test_a_job_cancelled_in_the_queue(read):
    (run,) = read("JobID|Start|Timelimit|State", "7|None|Partition_Limit|CANCELLED by 1001")
    assert (run.state, run.cancelled_by_uid, run.elapsed_seconds) == ("CANCELLED", 1001, 0)
    assert (run.start_unix_seconds, run.time_limit_seconds, run.cpu_seconds) == (None, None, None)


def test_the_columns_that_sync_asks_for_are_those_of_the_manual(read):
    assert ",".join(SACCT_COLUMNS) in (ROOT / "docs/sacct.md").read_text().replace("\\\n", "")
    assert read("|a1b2c3d4|".join(SACCT_COLUMNS), delimiter="|a1b2c3d4|") == []


def test_ids(read):
    ids = ["1_[1-5%2]", "2_[1,3,7-9]", "3_[0x6]", "4+0", "4+0.0", "4+1", "9", "9.interactive"]
    runs = read("JobID|State", *(f"{i}|PENDING" for i in [*ids, "5_[0-999999]"]), warns="limit")
    assert " ".join(run.id for run in runs) == (
        "1_1 1_2 1_3 1_4 1_5 2_1 2_3 2_7 2_8 2_9 3_1 3_2 4+0 4+1 9"
    )


def test_runs_of_one_id_without_times_are_numbered(read, monkeypatch):
    monkeypatch.setattr(steps, "WINDOW_ROWS", 0)
    rows = ["8|REQUEUED|02:00:00", "9|FAILED|00:00:01", "8|COMPLETED|01:00:00", "9|FAILED|00:00:01"]
    runs = read("JobID|State|Elapsed", *rows)
    assert [(run.id, run.repeat) for run in runs] == [("8", 0), ("9", 0), ("8", 1), ("9", 0)]


def test_usage_falls_back_on_tres(read):
    step = "1.0|00:00:00||cpu=00:10:00,mem=3G"
    (run,) = read("JobID|TotalCPU|MaxRSS|TRESUsageInTot", "1|00:00:00||", step, step)
    assert (run.cpu_seconds, run.memory_peak_bytes) == (600, 3 * GIB)


def test_part_of_the_usage_is_not_passed_off_as_all(read):
    rows = ["1|RUNNING|8|00:01.000|", "1.batch|RUNNING|8|00:00:00|", "1.0|FAILED|8|00:01.000|1G"]
    (run,) = read("JobID|State|NCPUS|TotalCPU|MaxRSS", *rows)
    assert (run.cpu_seconds, run.memory_peak_bytes) == (None, None)


def test_elapsed_settles_the_hour_that_comes_twice(read):
    runs = read(
        "JobID|Start|End|Elapsed",
        "1|2025-10-26T02:30:00|2025-10-26T03:10:00|00:40:00",
        "2|2025-10-26T02:30:00|2025-10-26T03:10:00|01:40:00",
        "3|2025-10-26T02:50:00|2025-10-26T02:10:00|",
        zone=ZoneInfo("Europe/Berlin"),
    )
    starts = [utc(f"2025-10-26T{time}") for time in ("01:30", "00:30", "00:50")]
    assert ([run.start_unix_seconds for run in runs], runs[2].elapsed_seconds) == (starts, 1200)


def test_fixed_width_does_not_trust_what_was_cut(read):
    lines = [
        "JobID             State    Elapsed  AllocTRES     MaxRSS ",
        "------------ ---------- ---------- ---------- ---------- ",
        "12345678     OUT_OF_ME+ 100-00:00+ cpu=1,gre+            ",
        "12345678.ba+ CANCELLED+   00:00:01      cpu=1         1G ",
        "12345678_10+  COMPLETED   00:00:01      cpu=1            ",
    ]
    (run,) = read(*lines, warns="line 5: the job id '12345678_10+' was cut short")
    assert (run.state, run.elapsed_seconds, run.gpus) == ("OUT_OF_MEMORY", None, None)
    assert run.memory_peak_bytes == GIB
    assert read(*lines[2:], columns="JobID,State,Elapsed,AllocTRES,MaxRSS", warns="cut") == [run]


@pytest.mark.parametrize("job", ["500001", "500002_11", "50000003_1", "50000003_11"])
def test_a_step_whose_id_is_cut_still_gives_its_job_its_memory(read, job):
    def row(step, name, memory):
        job_id = job + step if len(job + step) <= 12 else f"{(job + step)[:11]}+"
        return f"{job_id:12} {name:>10} {2:>10} {'01:00:00':>10} {memory:>10} "

    (run,) = read(
        "JobID           JobName  AllocCPUS    Elapsed     MaxRSS ",
        "------------ ---------- ---------- ---------- ---------- ",
        *(row("", "sweep", ""), row(".batch", "batch", "1G"), row(".extern", "extern", "0")),
    )
    assert (run.id, run.memory_peak_bytes) == (job, GIB)


def test_a_spreadsheets_save(read):
    lines = ["Jobs of March;;;;", "", "Job ID;User;Start;TotalCPU;MaxRSS"]
    lines += ["7;ann;01/03/2026 10:00;05:30,3;", "7;;01/03/2026 10:00;05:30,3;1,5G"]
    with pytest.raises(KpulseError, match=r"line 4: .*--day-first"):
        read(*lines)
    (run,) = read(*lines, day_first=True)
    assert (run.start_unix_seconds, run.cpu_seconds) == (utc("2026-03-01T10:00"), 330.3)
    assert read(*lines, "8;bo;13/03/2026 10:00;;")[0] == run


def test_bad_cells_and_rows_are_reported_and_the_rest_loads(read):
    runs = read("JobID|NCPUS|State", "1|many|FAILED", "2|4|FAILED", warns="cell at line 2: Alloc")
    assert [run.cpus for run in runs] == [None, 4]
    for bad in ("1|a|b|c|FAILED", "1|a", "x|a|b|FAILED"):
        runs = read("JobID|JobName|Comment|State", bad, "2|a||FAILED", warns="row at line 2")
        assert [run.id for run in runs] == ["2"]


def test_a_cut_last_line_gives_no_smaller_number(read):
    header, row = (
        "JobID|Elapsed|MaxRSS|AllocTRES|ElapsedRaw",
        "1|1-02:03:04|1234K|cpu=128,node=16|93784",
    )
    for width in range(2, 6):
        names, cells = ("|".join(text.split("|")[:width]) for text in (header, row))
        (whole,) = read(names, cells)
        assert read(names, cells, cells, end="") == [whole, whole]
        for cut in range(cells.rindex("|") + 2, len(cells)):
            last = read(names, cells, "2" + cells[1:cut], end="", warns="line 3")[-1]
            assert all(a in (b, None) for a, b in zip(last[2:], whole[2:], strict=True))


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("", "", "is empty"),
        ("1|FAILED", "", "--columns"),
        ("timestamp, name, power.draw\n1, A100, 5", "", "not a sacct dump"),
        ("User|State\nann|FAILED", "", "lacks JobID"),
        ("JobID|Priority\n1|2", "", "only the job id"),
        ("1|2|3|4|5|6", "JobID,State", "names 2 columns"),
        ("JobID|State\nfoo|bar", "", "No row"),
        ("JobID|User|QOS\n1|a|b\nJobID|QOS|User\n2|b|a", "", "other columns"),
        ('{"nodes": []}', "", "no list of"),
        ('{"jobs": [{"job_id": 1, "job_state": "RUNNING"}]}', "", "sacct --json"),
    ],
)
def test_refusals(read, text, columns, cause):
    with pytest.raises(KpulseError, match=cause):
        read(text, columns=columns)


@pytest.mark.parametrize("seed", range(40))
def test_layout_and_order_change_nothing(read, seed):
    rng = random.Random(seed)
    rows, expected = [], set()
    for index in range(30):
        job, start = str(rng.randrange(1, 15)), 1_700_000_000 + 1000 * index
        name = rng.choice(["train", "a|b", "a,b;c", 'say "x"', "two\nlines", "é"])
        steps = [(rng.randrange(1, 60), rng.randrange(1, 9)) for _ in range(rng.randrange(3))]
        rows.append({"JobID": job, "User": "ann", "State": "FAILED", "Start": start})
        rows[-1] |= {"JobName": name, "AllocTRES": "cpu=2,node=1", "ElapsedRaw": 9}
        for number, (seconds, tasks) in enumerate(steps):
            step = {"JobID": f"{job}.{number}", "Start": start + number, "NTasks": tasks}
            step |= {"TotalCPU": f"00:{seconds:02}.000", "MaxRSS": "1G", "State": "FAILED"}
            rows += [step] * rng.randrange(1, 3)
        peak_bytes = max((tasks * GIB for _, tasks in steps), default=None)
        expected.add((job, start, name, 2, sum(s for s, _ in steps) or None, peak_bytes))
    rng.shuffle(rows)
    names = rng.sample(SACCT_COLUMNS, len(SACCT_COLUMNS))
    delimiter = rng.choice(["|#", "|a1b2c3d4|", "^", "@@", ",", ";"])
    if len(delimiter) > 1 or delimiter == "^":  # sacct's own: a name at either end is ambiguous.
        names.remove("JobName")
        names.insert(rng.randrange(1, len(names)), "JobName")
    table = [[n.upper() for n in names], *([str(r.get(n, "")) for n in names] for r in rows)]
    if delimiter in ",;":
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(table)
        lines = [text.getvalue()]
    else:
        lines = [delimiter.join(row + [""] * (seed % 2)) for row in table]
    found = [
        (r.id, r.start_unix_seconds, r.name, r.cpus, r.cpu_seconds, r.memory_peak_bytes)
        for r in read(*lines)
    ]
    assert (len(found), set(found)) == (len(expected), expected)


@pytest.mark.parametrize("model", [JobCells, UsageCells])
def test_each_typed_cell_has_the_type_that_its_parser_gives(model):
    for name, annotation in get_type_hints(model).items():
        parse = PARSERS[name] or DumpClock.parse
        assert get_type_hints(parse)["return"] | None == annotation, name


def test_json_among_what_sacct_wrote_to_standard_error(tmp_path):
    job = '{"job_id": 7, "name": "a\tb", "time": {"limit": 18446744073709551615}}'
    text = f'sacct: warning: old\n{{"jobs": [\n{job}]}}\nsacct: error: late\n'
    (tmp_path / "dump").write_text(text, encoding="utf-16")
    (run,), (cell, row) = load(tmp_path / "dump")
    assert (run.id, run.name, run.time_limit_seconds) == ("7", "a\tb", None)
    assert "line 3: TimelimitRaw" in cell
    assert "line 4: text follows the JSON" in row


HEADER = "JobID|Account|JobName|Start|ElapsedRaw|AllocCPUS\n"


def job_line(job_id, account, name="train"):
    return f"{job_id}|{account}|{name}|1772323200|3600|1\n"


def test_a_dump_that_is_not_unicode_is_said_to_be_so(store, tmp_path):
    (dump := tmp_path / "dump").write_text(HEADER + job_line(1, "łódź"), encoding="cp1250")
    trial = kpulse("import", "sacct", dump, "--store", tmp_path / "trial")
    assert re.search("not Unicode, so it was read as cp1252.* --encoding", trial.stderr)
    assert "--encoding" not in kpulse("import", "sacct", dump, "--encoding", "cp1250").stderr
    assert [row["account"] for row in kpulse_json("accounts")] == ["łódź"]


@pytest.mark.parametrize("rows_between", [0, 3000])
def test_an_account_in_two_encodings_does_not_become_two(store, tmp_path, rows_between):
    first = HEADER + job_line(1, "müller") + job_line(2, "lab") * rows_between
    (dump := tmp_path / "dump").write_bytes(first.encode() + job_line(3, "müller").encode("cp1252"))
    refusal = kpulse("import", "sacct", dump, status=1).stderr
    assert re.search(r"line \d+: the account .* --encoding", refusal)
    assert not list(tmp_path.rglob("*.parquet"))


def test_an_undecodable_byte_stops_only_an_import_that_names_no_encoding(tmp_path):
    first = HEADER + job_line(1, "lab", "größe") * 3000
    (dump := tmp_path / "dump").write_bytes(
        first.encode() + job_line(2, "lab", "é").encode("cp1252")
    )
    assert load(dump)[0][-1].name == "\ufffd"
    dump.write_bytes(first.encode() + job_line(2, "é").encode("cp1252"))
    with TextFile(str(dump), "utf-8") as file:
        assert list(read_dump(file))[-1].account == "\ufffd"
        (warning,) = file.encoding_warnings()
    assert re.search("line 3002, the account .* not utf-8. Check --encoding", warning)


@pytest.mark.parametrize(
    ("column", "cell", "cpus"),
    [("CPUTime", "08:00:00", 8), ("CPUTimeRAW", "28800", 8), ("CPUTime", "08:00:01", None)],
)
def test_the_size_may_show_only_in_cputime(read, column, cell, cpus):
    (run,) = read(f"JobID|State|Elapsed|{column}|TotalCPU", f"1|COMPLETED|01:00:00|{cell}|04:00:00")
    assert (run.cpus, run.cpu_seconds) == (cpus, 4 * 3600)


@pytest.mark.parametrize(
    ("cell", "gpus"), [("7696487:2", 2), ("mic:1,7696487:4", 4), ("17696487:2", 0)]
)
def test_an_old_gres_may_spell_gpu_as_its_number(read, cell, gpus):
    (run,) = read("JobID|State|Elapsed|AllocCPUS|AllocGRES", f"1|COMPLETED|01:00:00|8|{cell}")
    assert run.gpus == gpus


def test_a_wrong_node_list_gives_a_report(store, tmp_path):
    dump = "JobID|State|Elapsed|AllocCPUS|NodeList\n1|COMPLETED|01:00:00|8|n[01-02-03]\n"
    (tmp_path / "dump").write_text(dump)
    kpulse_in_process("import", "sacct", tmp_path / "dump")
    assert "8 CPUs" in kpulse_in_process("report", 1).stdout


def test_the_rows_of_a_resized_job_each_have_their_own_steps(tmp_path):
    (dump := tmp_path / "dump").write_text(
        "JobID|State|Start|ElapsedRaw|TotalCPU\n"
        "4|RESIZING|1772323200|7|\n4.0|COMPLETED|1772323201|1|00:05\n"
        "4|COMPLETED|1772323200|22|\n4.1|COMPLETED|1772323210|3|00:02\n"
    )
    assert [run.cpu_seconds for run in load(dump)[0]] == [5, 2]


def test_a_cputime_that_is_not_needed_gives_no_warning(read):
    header = "JobID|State|Elapsed|AllocCPUS|CPUTime|CPUTimeRAW"
    (run,) = read(header, "1|COMPLETED|10-00:00:00|10240|102400-00+|8847360000")
    assert run.cpus == 10240


@pytest.mark.parametrize(
    "cell",
    ["49710-06:28:14", "49710-06:28:15", "213503982334-14:25:51", "213503982334601-07:00:14"],
)
def test_slurms_no_value_is_no_duration(read, cell):
    header = "JobID|Elapsed|TotalCPU|Timelimit|NCPUS"
    (run,) = read(header, f"1|{cell}|{cell}|{cell}|1", warns="Skipped 3 cells")
    assert (run.elapsed_seconds, run.cpu_seconds, run.time_limit_seconds) == (None, None, None)


def test_a_wrapped_elapsed_time_is_unknown_but_a_large_cpu_time_is_kept(read):
    header = "JobID|ElapsedRaw|NCPUS|TotalCPU"
    runs = read(header, "1|4294967290|1|", "2|86400|100000|60000-00:00:00", warns="is too long")
    assert [(run.elapsed_seconds, run.cpu_seconds) for run in runs] == [
        (None, None),
        (86400, 5.184e9),
    ]


@pytest.mark.parametrize(
    ("column", "cell", "joules"),
    [
        ("ConsumedEnergyRaw", "7200000", 7.2e6),
        ("ConsumedEnergy", "7.20M", 7.2e6),
        ("AllocTRES", "cpu=4,energy=7200000,node=1", 7.2e6),
        ("ConsumedEnergy", "0", None),
        ("ConsumedEnergy", "4.29G", None),
        ("ConsumedEnergy", "18446.74P", None),
        ("ConsumedEnergyRaw", "4294967294", None),
        ("ConsumedEnergyRaw", "18446744073709551614", None),
        ("AllocTRES", "cpu=4,energy=18446744073709551614,node=1", None),
        ("AllocTRES", "cpu=4,energy=-2,node=1", None),
    ],
)
def test_slurms_energy(read, column, cell, joules):
    rows = [f"{name}|01:00:00|1|{cell}" for name in ("1", "1.batch", "1.extern")]
    (run,) = read(f"JobID|Elapsed|NNodes|{column}", *rows)
    assert run.slurm_energy_joules == joules


@pytest.mark.parametrize(
    ("gres", "used_by_steps", "fraction", "gibibytes"),
    [
        ("gpu=1", [("01:00:00", 90, "10G")], 0.9, 10),
        ("gpu=2", [("01:00:00", 200, "72G")], 1, 72),  # Two busy GPUs, as in Slurm's manual.
        ("gpu=4", [("01:00:00", 100, "1G"), ("01:00:00", 100, "2G")], 0.5, 2),
        ("gpu=1", [("01:00:00", 0, "0"), ("00:15:00", 80, "1G")], 0.2, 1),
        ("gpu=1", [("00:30:00", 400, "4G")], 0.5, 4),  # Four tasks took turns on one GPU.
        ("gpu=1", [("", 80, "1G")], 0.8, 1),
        ("gpu=1", [("01:00:00", 0, "1G")], 0, 1),
        ("gpu=1", [("01:00:00", 0, "0")], None, None),
        ("gpu=1", [("01:00:00", 18446744073709551614, "18446744073709551614")], None, None),
        ("gpu:3g.20gb=1", [("01:00:00", 0, "1G")], None, 1),
        ("shard=1", [("01:00:00", 50, "1G")], None, None),
    ],
)
def test_gpu_peaks(read, gres, used_by_steps, fraction, gibibytes):
    rows = [
        f"1.{step}|{elapsed}||gres/gpumem={memory},gres/gpuutil={percent},mem=1G"
        for step, (elapsed, percent, memory) in enumerate(used_by_steps)
    ]
    (run,) = read("JobID|Elapsed|AllocTRES|TRESUsageInTot", f"1|01:00:00|gres/{gres}|", *rows)
    assert run.gpu_peak_fraction == fraction
    assert run.gpu_memory_peak_bytes == (gibibytes and gibibytes * GIB)


def test_gpu_peaks_of_the_mean_task_and_of_a_job_with_a_silent_step(read):
    header = "JobID|AllocTRES|NTasks|TRESUsageInAve"
    rows = "1|gres/gpu=4||", "1.0||2|gres/gpumem=1G,gres/gpuutil=100"
    (run,) = read(header, *rows, "1.extern||1|")
    assert (run.gpu_peak_fraction, run.gpu_memory_peak_bytes) == (0.5, 2 * GIB)
    assert read(header, *rows, "1.1||2|")[0].gpu_peak_fraction is None


def test_energy_and_gpu_peaks_in_json(read):
    def tres(kind, name, count):
        return {"type": kind, "name": name, "count": count}

    used = [tres("gres", "gpuutil", 90), tres("gres", "gpumem", 10 * GIB), tres("energy", "", 5)]
    job = {
        "job_id": 1,
        "time": {"elapsed": 3600},
        "tres": {"allocated": [tres("gres", "gpu", 1), tres("energy", "", 7_200_000)]},
        "steps": [{"time": {"elapsed": 1800}, "tres": {"requested": {"total": used}}}],
    }
    (run,) = read(json.dumps({"jobs": [job]}))
    assert (run.gpu_peak_fraction, run.gpu_memory_peak_bytes) == (0.45, 10 * GIB)
    assert run.slurm_energy_joules == 7.2e6
