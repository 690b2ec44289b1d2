"""`kpulse import gpu` and `kpulse export`."""

import gzip
import json
import random
import tempfile
from pathlib import Path

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from kempnerpulse import KpulseError, open_job
from kempnerpulse.archive.intake.gpu_log import import_log
from kempnerpulse.core.config import Settings
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.sources.gpulog.model import LogOptions
from kempnerpulse.sources.text.lines import LONGEST_FILE_BYTES
from kempnerpulse.sources.text.times import find_zone
from kempnerpulse.translate import canonical_field_names
from tests.support import kpulse, kpulse_json, public
from tests.support.runs import a_job, report_of, steady_gpu, store_run

HEADER = "timestamp, index, utilization.gpu [%], memory.used [MiB], power.draw [W]"
ROWS = [
    f"2026/03/14 12:00:{t:02d}.00{gpu}, {gpu}, {50 + 40 * gpu} %, 1234 MiB, {100 + t}.50 W"
    for t in range(11)
    for gpu in (0, 1)
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


def imported(content, **options):
    """The report, and what the importer said."""
    said = []
    with tempfile.TemporaryDirectory() as scratch:
        if not isinstance(content, Path):
            data = content if isinstance(content, bytes) else content.encode()
            (content := Path(scratch, "log")).write_bytes(data)
        path, _ = import_log(
            str(content), "1", LogOptions(said.append, **options), Settings(store=scratch)
        )
        return report_of(path), " ".join(said)


def figures(report):
    keys = "energy_joules", "busy_fraction", "memory_peak_bytes"
    return [gpu[key] for gpu in report["gpus"] for key in keys]


def respelled(text, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        text = text.replace(old, new)
    return text


NO_UNITS = respelled("\n".join(ROWS), " %", "", " MiB", "", " W", "") + "\n"
SAME = {
    "clean": CLEAN,
    "nounits": f"{HEADER}\n{NO_UNITS}",
    "no last newline": CLEAN.strip(),
    "crlf and bom": ("\ufeff" + CLEAN.replace("\n", "\r\n")),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Größe: power log of GPU 0, run 3\n\n".encode("latin-1") + CLEAN.encode(),
    "repeated header": CLEAN.replace(ROWS[6], f"{HEADER}\n,,,,\n{ROWS[6]}"),
    "out of order": "\n".join([HEADER, *random.Random(1).sample(ROWS, len(ROWS))]) + "\n",
    "repeated rows": CLEAN + "\n".join(ROWS[:4]) + "\n",
    "cut in a cell": CLEAN + "2026/03/14 12:00:11.000, 0, 50 %, 1234 MiB, 11",
    "cut in a row": CLEAN + "2026/03/14 12:00:11.000, 0, 5",
    "blanks": CLEAN.replace("50 %, 1234 MiB, 103.50 W", "[N/A], 9223372036854775794, N/A"),
    "decimal commas": respelled(
        CLEAN, ", ", ";", ".50", ",50", "1234", "1.234", "2026/03/14", "14.03.2026"
    ),
    "thousands": respelled(CLEAN, "1234 MiB", '"1,234 MiB"', "2026/03/14", "3/14/26"),
    "colours and nuls": CLEAN.replace("90 %", "\x1b[31m90 %\x1b[0m\0") + "\0" * 600,
    "respelled header": CLEAN.replace(ROWS[6], f"{HEADER.upper()}\n{ROWS[6]}"),
    "cut above the header": f"{ROWS[0][5:]}\n{CLEAN}",
    "compact times": respelled(CLEAN, "2026/03/14 12:00:", "202603141200"),
    "times of day": respelled(CLEAN, "2026/03/14 ", "", ", ", ";", ".0", ",0", ".50", ",50"),
    "numbered rows": f"id,{HEADER.replace('index', 'gpu')}\n"
    + "".join(f"{n},{row}\n" for n, row in enumerate(ROWS)),
    "unsteady names": f"name,uuid,{HEADER}\n"
    + "".join(
        {0: "[Unknown Error],N/A", 5: "TESLA\xa0T4,GPU-1"}.get(n, f"Tesla T4,GPU-{n % 2}")
        + f",{row}\n"
        for n, row in enumerate(ROWS)
    ),
    "home-made": f"Time,GPU,GPU Load (%),VRAM used,powerDraw\n{NO_UNITS}",
    "other units": "t_ms\tgpu_id\tutil_fraction\tmem_GiB\tpower_mW\n"
    + "".join(
        f"{t}000\tcuda:{g}\t{0.5 + 0.4 * g}\t{1234 / 1024}\t{100500 + 1000 * t}\n"
        for t in range(11)
        for g in (0, 1)
    ),
}
TRUTH = [1055, 0.5, 1234 << 20, 1055, 0.9, 1234 << 20]


@pytest.mark.parametrize("name", SAME)
def test_a_log_however_it_was_saved(name):
    report, said = imported(SAME[name])
    assert figures(report) == approx(TRUTH, rel=1e-6)
    assert ("Skipped" in said) == name.startswith(("cut", "repeated rows")), said


def test_columns_for_a_file_without_a_header():
    names = ["timestamp", "index", "utilization.gpu", "memory.used", "power.draw"]
    assert figures(imported(NO_UNITS, columns=names)[0]) == approx(TRUTH)
    untimed, _ = imported(NO_UNITS, columns=["-", *names[1:]], interval_seconds=2)
    assert untimed["energy"]["gpu"]["joules"] == approx(4 * 1055)


def test_an_unreadable_cell_is_counted_aloud():
    report, said = imported(CLEAN.replace("103.50 W", "oops"))
    assert figures(report) == approx(TRUTH)
    assert "Skipped 2 cells, the first at line 8: power.draw [W]: 'oops' is not a number" in said


def test_the_hour_that_comes_twice():
    times = ["01:59:50", "02:00:00", "02:59:50", "02:00:00", "02:00:10"]
    log = "time,power\n" + "".join(f"2026-10-25 {time},100\n" for time in times)
    assert imported(log, zone=find_zone("Europe/Berlin"))[0]["job"]["elapsed_seconds"] == 3620


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("hello\nworld\n", "neither dmon text"),
        (NO_UNITS, "--columns"),
        (b"PK\x03\x04junk", "Save it as CSV"),
        (bytes(range(256)), "not a text file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "cut-off gzip"),
        ("x" * (2 << 20), "line 1: it is over the limit"),
        (HEADER + "\n", "no rows"),
        (
            CLEAN.replace("2026/03/14", "03/04/2026"),
            "line 2: 03/04/2026 may have the day or the month",
        ),
        ("time;power\n0;1,234\n1;2,345\n", "line 2: 1,234 may have a decimal mark or a thousands"),
        ("time,util\n0,0.85\n1,0.9\n", "line 3: util is never above 1"),
        ("time,power\n0,250000\n1,251000\n", "line 2: 250000 is too large for power"),
        ("time,energy\n0,5\n1,9\n", "line 2: energy has no unit"),
        ("index,power\n0,100\n0,100\n", "--interval"),
        ("time,power,pwr\n0,1,2\n", "line 1: 'power' and 'pwr' hold the same thing"),
        (CLEAN.replace("index", "fan"), "rows come in bursts"),
        ("time,index,power\n" + "".join(f"{t // 5},0,{t}\n" for t in range(20)), "too coarse"),
        ("time,util,power\n0,5,90\ntime,power,util\n1,90,5\n", "line 3: this header has other"),
        ("time,power\n46095.5,90\n46095.500694,90\n", "line 3: .* spreadsheet's day numbers"),
        ("id,time,power\n" + "".join(f"{t},{t},90\n" for t in range(9)), "line 2: every row names"),
        ("time,energy_j\n0,91\n1,90\n2,95\n3,92\n", "line 3: the energy keeps falling"),
        ("time,power\n1772323200,90\n1772,90\n", "line 3: .* a year before that of line 2"),
        ('DCGM_FI_DEV_GPU_UTIL{gpu="0"} 5 nan\n', "line 1: its time is not in milliseconds"),
        ("#Entity  FANSP\nGPU 0    30\n", "line 2: none of FANSP is a known field"),
        (
            "#Entity POWER\nGPU 0 1\nGPU-I 0 1\nGPU 1 1\nGPU-I 0 1\n",
            "line 5: GPU-I 0 is under GPU 1",
        ),
        ("GPU 0  1  2\nGPU 0  1  2\n", "line 1: no #Entity header"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_ambiguous_or_no_log_is_refused(content, message):
    with pytest.raises(KpulseError, match=message):
        imported(content)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "huge", "wb") as sparse:
        sparse.truncate(LONGEST_FILE_BYTES + 1)
    with pytest.raises(KpulseError, match="over the limit of 32 GiB"):
        imported(tmp_path / "huge")


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 70000), min_size=2, max_size=20), st.sampled_from(",;\t|"), st.randoms()
)
def test_any_power_series_in_any_layout(centiwatts, delimiter, shuffler):
    order = shuffler.sample(range(3), 3)
    rows = [[f"{1772323200 + t}", "0", f"{cw / 100:.2f}"] for t, cw in enumerate(centiwatts)]
    shuffler.shuffle(rows)
    text = "".join(
        delimiter.join(row[i] for i in order) + "\n" for row in [["time", "gpu", "watts"], *rows]
    )
    report, _ = imported(text.replace(".", ",") if delimiter == ";" else text)
    trapezoid = (sum(centiwatts) - (centiwatts[0] + centiwatts[-1]) / 2) / 100
    assert report["energy"]["gpu"]["joules"] == approx(trapezoid)


def test_dmon_with_instances_counts_the_board_once():
    tick = "GPU 0     200.000  N/A\nGPU-I 4   N/A      0.800\nGPU-I 5   N/A      N/A\n"
    report, _ = imported("#Entity   POWER    GRACT\nID\n" + tick * 3, interval_seconds=5)
    assert figures(report) == approx([1000, 0.8, None, 1000, None, None])


def test_dmon_with_decimal_commas_and_cells_it_cannot_read():
    log = "#Entity  POWER  FBUSD  FANSP\nGPU 0  100,500  7  1\nGPU 0  100,500  12...  1\n"
    report, said = imported(log, interval_seconds=2)
    assert figures(report) == approx([201, None, 7 << 20])
    assert "not used: FANSP" in said
    assert "Skipped 1 cell at line 3: FBUSD" in said


def test_an_instance_listed_before_its_board():
    tick = "GPU-I 21  N/A      0.800\nGPU 3     200.000  N/A\n"
    report, _ = imported("#Entity   POWER    GRACT\n" + tick * 3, interval_seconds=5)
    assert figures(report) == approx([2000, 0.8, None])


def test_scrapes_of_a_gpu_that_two_jobs_share():
    scrape = "".join(
        f'DCGM_FI_DEV_{name}{{gpu="0",hpc_job="{job}"}} {value}\n'
        for name, value in (("POWER_USAGE", 100), ("GPU_UTIL", 50))
        for job in (1, 2)
    )
    assert figures(imported(scrape * 3, interval_seconds=5)[0]) == approx([1000, 0.5, None])


@settings(max_examples=10)
@given(st.randoms())
def test_stamped_series_in_any_order(shuffler):
    lines = [
        f'DCGM_FI_DEV_{name}{{gpu="0"}} {10 * t} {1772323200000 + 5000 * t}\n'
        for name in ("POWER_USAGE", "GPU_UTIL")
        for t in range(4)
    ]
    shuffler.shuffle(lines)
    report, said = imported("".join(lines))
    assert (figures(report), said) == (approx([225, 0.2, None]), "")


def test_a_cut_number_under_others_of_uneven_length():
    report, said = imported("time,power\n0,139.25\n1,140.5\n2,15")
    assert report["energy"]["gpu"]["joules"] == approx(139.875)
    assert "line 4: it is cut off" in said


def test_hosts_whose_names_differ_only_in_odd_characters():
    rows = (f"{t},{host},0,100\n" for t in (0, 1) for host in ("a/b", "a?b"))
    report, _ = imported("time,host,gpu,power\n" + "".join(rows))
    assert report["energy"]["gpu"]["joules"] == approx(200)


def test_the_34_column_csv():
    header = (
        "timestamp,gpu_id,model,real_util_pct,status,health,sm_active_pct,tensor_active_pct,"
        "dram_active_pct,gr_engine_active_pct,gpu_util_pct,mem_used_mib,mem_total_mib,mem_used_pct,"
        "power_w,gpu_temp_c,mem_temp_c,sm_occupancy_pct,fp16_pipe_pct,fp32_pipe_pct,fp64_pipe_pct,"
        "memcpy_util_pct,pcie_rx_bytes_s,pcie_tx_bytes_s,nvlink_gbps,sm_clock_mhz,mem_clock_mhz,"
        "pcie_replay_rate_s,energy_j,tc_hmma_pct,tc_imma_pct,tc_dfma_pct,tc_dmma_pct,tc_qmma_pct\r\n"
    )
    row = '{},0,H100,9,"busy, low SM use",OK,20,2,3,90,95,1000,8000.0,12.5,'
    row += "300,50,51,4,5,6,7,8,3e9,9,1.5,1980,2619,0,{},1,1,1,,\r\n"
    report, said = imported(
        header + row.format(1772323200.25, 5e9) + row.format(1772323210.25, 5e9 + 3100)
    )
    assert figures(report) == approx([3100, 0.95, 1000 << 20])
    assert (report["gpu"]["real_utilization"], report["gpus"][0]["model"]) == (
        approx(0.173),
        "H100",
    )
    assert report["gpu"]["workload_classes"] == {"I/O or data-loading": 1}
    assert said.startswith(
        "Columns not used: real_util_pct, status, health, mem_used_pct, pcie_rep"
    )


def test_the_command_reads_a_pipe_and_imports_once(store):
    first = kpulse("import", "gpu", "-", "--job-id", "7", input=CLEAN)
    again = kpulse("import", "gpu", "-", "--job-id", "7", input=CLEAN)
    assert (again.stdout, "imported before" in again.stderr) == (first.stdout, True)
    assert figures(*kpulse_json("report", "7")) == approx(TRUTH)
    assert "No such file" in kpulse("import", "gpu", "gone", "--job-id", "7", status=1).stderr


@pytest.fixture
def recorded(store):
    def shared(t):
        readings = {
            fields.SM: t / 100,
            fields.TENSOR: 0.3,
            fields.DRAM: 0.1,
            fields.MEMORY_USED: 7 + t,
        }
        readings |= {fields.CLOCK_EVENTS: 0x20, fields.XIDS: t > 30, fields.REMAP_FAILURE: 1}
        return steady_gpu(123)(t) | {f.name: v for f, v in readings.items()} | {"device_share": 0.5}

    return store_run(store, a_job(nodes=["n1", "n2"]), gpus=[steady_gpu(), shared])


def test_an_export_imports_to_the_same_figures(recorded, tmp_path):
    kpulse("export", "1", "-o", tmp_path / "out.csv")
    report, said = imported(tmp_path / "out.csv")
    assert (said, report["simulated"]) == ("", True)
    for before, after in zip(report_of(recorded)["gpus"], report["gpus"], strict=True):
        for key, value in before.items():
            assert after[key] == approx(value), key


def test_jsonl_and_parquet_hold_the_records(recorded, tmp_path):
    rows = [
        json.loads(line) for line in kpulse("export", "1", "--format", "jsonl").stdout.splitlines()
    ]
    assert list(rows[0]) == [*canonical_field_names(), "simulated"]
    with open_job(recorded) as job:
        assert [row[fields.ENERGY.name] for row in rows] == [
            r.gpu_board_total_energy_joules for r in job.records()
        ]
    kpulse("export", "1", "--format", "parquet", "-o", tmp_path / "out.parquet")
    assert duckdb.read_parquet(str(tmp_path / "out.parquet")).fetchall() == [
        tuple(r.values()) for r in rows
    ]


PLATO = "timestamp,utilization.gpu,utilization.memory,memory.used,"
PLATO += "memory.free,temperature.gpu,power.draw"


def test_real_csv_logs():
    report, _ = imported(public("gpu/nanogpt_8gpu_baseline.csv"))
    assert (report["energy"]["gpu"]["joules"], report["gpu"]["busy_fraction"]) == approx(
        (1_242_388, 0.821), rel=0.001
    )
    report, _ = imported(public("gpu/a100_power_microbench.csv"))
    assert report["energy"]["gpu"]["joules"] == approx(29_066, rel=0.001)
    kpulse(
        "import",
        "gpu",
        public("gpu/plato_1gpu_mostly_idle.csv"),
        "--job-id",
        "1",
        "--columns",
        PLATO,
    )
    with open_job(1) as job:
        busy = [record.gpu_nvml_busy_time_fraction > 0 for record in job.records()]
        assert (job.report()["energy"]["gpu"]["joules"], sum(busy), len(busy)) == (
            approx(159_221, rel=0.001),
            112,
            1923,
        )


@pytest.mark.parametrize(
    ("name", "mebibytes", "watts"),
    [
        ("a100_mig_4_instances.prom", [13, 6, 4384, 6], 109.9),
        ("a100_mig_1_idle.prom", [6], 75.69),
        ("a100_mig_on_empty.prom", [None], 75.96),
        ("a100_mig_off.prom", [0], 45.999),
        ("t4x2_one_busy.prom", [128, 5], 45.757),
        ("sentinel_excerpt.prom", [None], 0),
        ("kempnerpulse_dmon_2tick.txt", [11050, 12050], 704),
        ("h800_dmon_5ticks.txt", [None], 0),
    ],
)
def test_real_dcgm_logs(name, mebibytes, watts):
    report, said = imported(public(f"gpu/{name}"))
    assert "Skipped" not in said
    assert [gpu["memory_peak_bytes"] for gpu in report["gpus"]] == [
        m and m << 20 for m in mebibytes
    ]
    assert sum(gpu["power_watts"] or 0 for gpu in report["gpus"]) == approx(watts, rel=0.001)
    assert all((gpu["health"]["temperature_peak_celsius"] or 0) < 100 for gpu in report["gpus"])


def test_real_dmon_columns_are_found_by_name():
    kpulse("import", "gpu", public("gpu/h800_dmon_5ticks.txt"), "--job-id", "1", "--interval", "1")
    with open_job(1) as job:
        read = [
            (
                r.gpu_pcie_transmit_throughput_bytes_per_second,
                r.gpu_memory_clock_frequency_megahertz,
            )
            for r in job.records()
        ]
    assert read == [(498948, None), (449138, None), (548740, None)]


def test_a_log_in_another_encoding(store, tmp_path):
    text = "time,model,power\n0,Żubr,100\n1,Żubr,100\n"
    (log := tmp_path / "log").write_text(text, encoding="cp1250")
    assert "read as cp1252" in imported(log)[1]
    done = kpulse("import", "gpu", log, "--job-id", "7", "--encoding", "cp1250")
    assert "cp1252" not in done.stderr
    assert kpulse_json("report", "7")[0]["gpus"][0]["model"] == "Żubr"


@pytest.mark.parametrize("blank", ["[N/A]", "[Not Supported]", ""])
def test_a_blank_column_does_not_hide_a_filled_one_of_the_same_reading(blank):
    rows = (f"2026/03/10 12:00:0{t}.000, {blank}, 100.00 W, 50 %\n" for t in range(5))
    header = "timestamp, power.draw [W], power.draw.instant [W], utilization.gpu [%]\n"
    report, said = imported(header + "".join(rows))
    assert (report["gpus"][0]["energy_joules"], said) == (400, "Columns not used: power.draw [W].")
