"""Commands on a simulated node of 128 cores, whose users have few threads and little memory."""

import gzip
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from kempnerpulse.ledger import rollup
from tests.support import KPULSE, kpulse, kpulse_in_process, standin, unavailable
from tests.support.bills import as_json
from tests.support.runs import a_job, steady_host, store_run

MIB = 2**20
UNUSED_UID = 54300
ENVIRONMENT = 'echo "${OPENBLAS_NUM_THREADS-unset}"; exit 7'


@pytest.fixture
def many_cores(tmp_path, monkeypatch):
    if not shutil.which("gcc"):
        unavailable("the stand-in for many cores needs gcc")
    source, library = Path(standin.__file__).with_name("many_cores.c"), tmp_path / "cores.so"
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)


def within(mebibytes):
    limit = resource.RLIMIT_AS, (mebibytes * MIB,) * 2
    return {"env": os.environ, "preexec_fn": lambda: resource.setrlimit(*limit)}


@pytest.mark.parametrize("theirs", [None, "64"])
def test_run_stores_its_profile_in_2_gib_and_changes_no_variable(
    store, many_cores, monkeypatch, theirs
):
    if theirs:
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", theirs)
    done = kpulse("run", "sh", "-c", ENVIRONMENT, status=7, **within(2048))
    assert (done.stdout, "Saved as" in done.stderr) == (f"{theirs or 'unset'}\n", True)


@pytest.mark.parametrize("theirs", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_run_does_not_pass_on_the_locale_that_python_chose_for_itself(store, theirs):
    env = {"PATH": os.defpath, "KPULSE_STORE": str(store)} | theirs
    command = *KPULSE, "run", "--quiet", "sh", "-c", 'echo "${LC_CTYPE-unset}"'
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout.strip() == theirs.get("LC_CTYPE", "unset")


@pytest.mark.parametrize(("program", "status"), [("script", 7), ("absent", 127)])
def test_run_exits_as_its_command_did_when_no_file_can_be_written(store, tmp_path, program, status):
    (tmp_path / "script").write_text("exit 7")  # Without a #! line, as a shell would run it.
    (tmp_path / "script").chmod(0o755)
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))}
    done = kpulse("run", tmp_path / program, status=status, env=os.environ, **full)
    assert "the command runs without" in done.stderr


@pytest.mark.parametrize("mebibytes", [60, 100, 140, 180])
def test_run_exits_as_its_command_did_however_little_memory_it_has(
    store, many_cores, tmp_path, monkeypatch, mebibytes
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = kpulse("run", "sh", "-c", "exit 7", status=7, **within(mebibytes))
    assert "Saved as" in done.stderr or "Its samples are kept in" in done.stderr


@pytest.mark.parametrize("command", ["report 1 --format html", "accounts", "analyze cores"])
def test_commands_keep_to_a_few_threads_and_2_gib(store, many_cores, command):
    store_run(store, a_job("1"), host=steady_host())
    most_threads = 0
    quiet = {"stdout": subprocess.DEVNULL, **within(2048)}
    with subprocess.Popen([*KPULSE, *command.split()], **quiet) as process:
        while process.poll() is None:
            most_threads = max(most_threads, len(os.listdir(f"/proc/{process.pid}/task")))
            time.sleep(0.005)
    assert (process.returncode, 1 <= most_threads <= 12) == (0, True), most_threads


def test_ctrl_c_gives_no_traceback_whenever_it_comes(store, tmp_path):
    store_run(store, a_job("1"), host=steady_host())
    chance, interrupted = random.Random(1), 0
    for library in ("_duckdb", "_duckdb", "_duckdb", "_multiarray", "h5py"):
        page = "dashboard", "-o", tmp_path / "page.html"
        command = page if library != "h5py" else ("report", "1", "--format", "html", *page[1:])
        with subprocess.Popen([*KPULSE, *command], stderr=subprocess.PIPE, text=True) as process:
            maps = Path(f"/proc/{process.pid}/maps")
            while process.poll() is None and library not in maps.read_text():
                time.sleep(0.002)
            time.sleep(chance.uniform(0, 0.5) * (library == "_duckdb"))
            process.send_signal(signal.SIGINT)
            errors = process.stderr.read()
        assert "Traceback" not in errors
        assert "damaged" not in errors
        interrupted += "Aborted" in errors
    assert interrupted


def test_a_run_of_1970_costs_one_more_month_and_not_all_since(store, monkeypatch):
    for job_id, start in (("1", {"start": 86400 * 3}), ("2", {})):
        store_run(store, a_job(job_id, **start), host=steady_host())
    asked, sums = [], rollup.sums
    monkeypatch.setattr(rollup, "sums", lambda *arguments: asked.append(1) or sums(*arguments))
    assert [row["month"] for row in as_json("accounts", "--by", "month")] == ["1970-01", "2026-03"]
    assert len(asked) == 2


@pytest.mark.parametrize("blank", ["\n", " \r\n", " " * 9999 + "\n", "\0\0\n"], ids=list("abcd"))
@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("gpu --job-id 1", "timestamp,power.draw\n1772323200,100\n"),
        ("sacct", "JobID|User|Elapsed|AllocCPUS\n1|ada|00:01:00|1\n"),
    ],
    ids=["gpu", "sacct"],
)
def test_a_gzip_of_blank_lines_is_refused_at_its_start(store, tmp_path, kind, start, blank):
    text = start + blank * (4_000_000 // min(len(blank), 2000))
    (tmp_path / "file.gz").write_bytes(gzip.compress(text.encode(), 1))
    done = kpulse_in_process("import", *kind.split(), tmp_path / "file.gz", status=1)
    line = re.search(r"line (\d+): the file is nearly all blank lines", done.stderr)
    assert int(line[1]) <= 200_010


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become a user without processes")
@pytest.mark.parametrize(
    ("processes", "program", "status"), [(1, "sh", 7), (4, "sh", 7), (50, "sh", 7), (2, "no", 127)]
)
def test_run_exits_as_its_command_did_however_few_processes_it_has(
    many_cores, processes, program, status
):
    with tempfile.TemporaryDirectory() as home:
        library = shutil.copy(os.environ["LD_PRELOAD"], home)
        env = {"PATH": os.defpath, "HOME": home, "KPULSE_STORE": home, "LD_PRELOAD": library}
        code = f"""
import os, resource, sys
from kempnerpulse.__main__ import main
from kempnerpulse.cli import run
os.setuid({UNUSED_UID + processes})
resource.setrlimit(resource.RLIMIT_NPROC, ({processes}, {processes}))
sys.argv[1:] = "run", "{program}", "-c", "exit 7"
main()"""
        os.chmod(home, 0o777)
        done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    assert ("the command runs without" in done.stderr) == (processes < 50)
