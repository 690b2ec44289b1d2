"""The logs of nvidia-smi's other modes, of AMD's tools, and with a column for each GPU.

Each holds two simulated GPUs for five samples, a second apart.
"""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.support import kpulse_in_process
from tests.support.bills import as_json

SCREEN = """\
Tue Mar 10 12:00:0{t} 2026
+---------------------------------------------------------------------+
| NVIDIA-SMI 550.00.00    Driver Version: 550.00.00  CUDA Version: 12 |
| GPU  Name      Persistence-M | Bus-Id     Disp.A | Volatile ECC     |
| Fan  Temp Perf Pwr:Usage/Cap |      Memory-Usage | GPU-Util Compute |
"""
SCREEN_GPU = """\
|   {i}  NVIDIA A100-SXM...  On | 00000000:0{i}:00.0 Off |              0 |
| 30%  50C  P0     {w}W / 700W | 4096MiB / 81920MiB |  {b}%   Default |
+------------------------------+-------------------+------------------+
"""
EACH_SECOND = "--interval", 1
PROCESSES = "|    0   N/A  N/A      4242      C   python         4000MiB |\n"
ROCM = (
    "device,Average Graphics Package Power (W),GPU use (%),GPU memory use (%),"
    "VRAM Total Used Memory (B)\n"
)
# For each: its header, what begins a sample, the row of a GPU, and what ends a sample.
FORMATS = {
    "dmon": (
        "# gpu pwr gtemp sm mem enc fb\n# Idx W C % % % MB\n",
        "",
        " {i} {w} 50 {b} 9 - 4096\n",
        "",
    ),
    "dated dmon": (
        "#Date Time gpu pwr sm mem enc fb\n#YYYYMMDD HH:MM:SS Idx W % % % MB\n",
        "",
        "20260310 12:00:0{t} {i} {w} {b} 9 0 4096\n",
        "",
    ),
    "screens": ("", SCREEN, SCREEN_GPU, PROCESSES),
    "amd-smi metric": (
        "timestamp,gpu,gfx_activity,socket_power,hotspot,mem,used_vram\n",
        "",
        "177314400{t},{i},{b},{w},99,45,4096\n",
        "",
    ),
    "amd-smi monitor": (
        "timestamp,gpu,power_usage,gfx,mem,vram_used\n",
        "",
        "177314400{t},{i},{w},{b},45,4096\n",
        "",
    ),
    "rocm-smi": ("WARNING: a GPU sleeps\n", ROCM, "card{i},{w}.0,{b},77,4294967296\n", "\n"),
    "columns": (
        "time,gpu0_util,gpu0_power_w,gpu0_mem_used,GPU 1 Load (%),Power GPU1 (W),GPU 1 VRAM\n",
        "{t}",
        ",{b},{w},4096",
        "\n",
    ),
}
SAVED_AGAIN = {
    "as it is": str.encode,
    "in upper case": lambda text: text.upper().encode(),
    "with a title, in UTF-16": lambda text: f"Run 7\n{text}".replace("\n", "\r\n").encode("utf-16"),
    "with semicolons": lambda text: text.replace(",", ";").encode(),
}


def log_of(name, gpus):
    header, start, row, end = FORMATS[name]
    rows = (
        start.format(t=t)
        + "".join(row.format(t=t, i=i, b=b, w=w) for i, (b, w) in enumerate(gpus))
        + end
        for t in range(5)
    )
    return header + "".join(rows)


def imported(tmp_path, data):
    job_id = f"log{len(list(tmp_path.iterdir()))}"
    (path := tmp_path / job_id).write_bytes(data)
    kpulse_in_process("import", "gpu", path, "--job-id", job_id, *EACH_SECOND)
    return as_json("report", job_id)[0]


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    gpus=st.lists(st.tuples(st.integers(2, 100), st.integers(1, 700)), min_size=2, max_size=2),
    save=st.sampled_from(list(SAVED_AGAIN)),
)
def test_each_gpus_figures_are_read_however_the_log_was_saved(name, gpus, save, tmp_path):
    found = imported(tmp_path, SAVED_AGAIN[save](log_of(name, gpus)))["gpus"]
    figures = [(g["busy_fraction"], g["energy_joules"], g["memory_peak_bytes"]) for g in found]
    assert figures == [approx((busy / 100, 4 * watts, 2**32)) for busy, watts in gpus]


def test_amds_gpus_are_not_held_to_nvidias_limits(tmp_path):
    report = imported(tmp_path, log_of("amd-smi metric", [(80, 600)]).encode())
    (gpu,) = report["gpus"]
    assert (gpu["model"], gpu["health"]["temperature_peak_celsius"]) == ("AMD GPU", 99)
    assert gpu["health"]["status"] == "OK"


@pytest.mark.parametrize("cell", ["100.00 W", "100,00 W", "100"])
def test_a_query_for_one_field(cell, tmp_path):
    report = imported(tmp_path, ("power.draw [W]\n" + f"{cell}\n" * 5).encode())
    assert report["energy"]["gpu"]["joules"] == 400


def test_a_quoted_cell_may_hold_a_newline_and_a_stray_quote_costs_no_other_row(tmp_path):
    notes = ['"two\nlines, and\n3,4"', "x", '5" fan', "x", '5" fan']
    rows = "".join(f"{t},{100 * (t + 1)},{note}\n" for t, note in enumerate(notes))
    report = imported(tmp_path, f"time,power_w,note\n{rows}".encode())
    assert report["energy"]["gpu"]["joules"] == 1200


def test_junk_in_one_rows_name_makes_no_further_gpu(tmp_path):
    rows = "".join(f"{t},0,{'A100' if t != 2 else 'A1@@'},{100 * (t == 2)}\n" for t in range(5))
    report = imported(tmp_path, f"time,index,name,util_pct\n{rows}".encode())
    assert [(gpu["model"], gpu["busy_fraction"]) for gpu in report["gpus"]] == [("A100", 0.25)]


def figures_of(tmp_path, header, row):
    """The model, busy fraction, joules and peak bytes in a log of one GPU with five equal rows."""
    (gpu,) = imported(tmp_path, (f"{header}\n" + f"{row}\n" * 5).encode())["gpus"]
    return gpu["model"], gpu["busy_fraction"], gpu["energy_joules"], gpu["memory_peak_bytes"]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Gpu,Gfx Activity,Socket Power,Hotspot,Mem", "0,80,600,60,45"),
        ("gfx_activity,socket_power,hotspot,mem", "80,600,60,45"),
        ("gpu_id,gfx_activity,socket_power,mem", "0,80,600,45"),
        ("device,GPU use (%),GFX Activity,Average Graphics Package Power (W)", "card0,80,7,600"),
    ],
)
def test_a_tool_is_known_with_its_names_as_words_or_without_its_gpu_column(header, row, tmp_path):
    assert figures_of(tmp_path, header, row) == ("AMD GPU", approx(0.8), 2400, None)


@pytest.mark.parametrize("name", ["hotspot", "enc", "gfx", "socket_power"])
def test_one_name_does_not_make_a_home_made_log_a_tools(name, tmp_path):
    found = figures_of(tmp_path, f"gpu,util,power_w,mem,{name}", "0,80,600,4096,70")
    assert found == ("", approx(0.8), 2400, 2**32)


@pytest.mark.parametrize("cells", ["4.0,192.0", "4,192", "4096,196592"])
def test_amd_smi_monitor_gives_memory_in_gb_or_in_mb_under_the_same_names(cells, tmp_path):
    header = "gpu,xcp,power_usage,gfx,mem,vram_used,vram_total"
    assert figures_of(tmp_path, header, f"0,0,600,80,5,{cells}")[3] == 2**32


@pytest.mark.parametrize(("cell", "peak_bytes"), [("45", None), ("45 MiB", 45 * 2**20)])
def test_a_bare_mem_that_stays_small_may_be_anything(cell, peak_bytes, tmp_path):
    assert figures_of(tmp_path, "gpu,power_usage,mem", f"0,600,{cell}")[3] == peak_bytes
    said = kpulse_in_process("import", "gpu", *tmp_path.glob("log*"), "--job-id", "x", *EACH_SECOND)
    assert ("mem is left out" in said.stderr) == (peak_bytes is None)


@pytest.mark.parametrize("space", ["\t", "\xa0"])
def test_screens_pasted_with_other_spaces(space, tmp_path):
    text = log_of("screens", [(80, 600)]).replace(" ", space)
    assert imported(tmp_path, text.encode())["energy"]["gpu"]["joules"] == 2400
