"""The lowest versions that pyproject.toml allows are enough for every command."""

import json
import os
import re
import subprocess
import sys
import tomllib

import pytest

from tests.support import ROOT, kpulse_in_process
from tests.support.runs import DUMP

LOG = "timestamp,power.draw [W]\n2026/03/01 00:00:00,100\n2026/03/01 00:00:01,100\n"
JSON_DUMP = '{"jobs": [{"job_id": 55, "time": {"start": 1772323200, "elapsed": 60}}]}'
# In an order in which each finds what it needs.
COMMANDS = """
demo
run --job-id 1 -- sleep 0.3
run --job-id 2 -- kpulse mark train
import sacct dump.txt --dry-run
import sacct dump.txt
import sacct dump.json
import gpu smi.csv --job-id smi
sync
sync --rebuild
verify
verify --repair
report 1 7 smi
report 1 --format html -o job.html
watch 1
compare 1 2
compare 1 2 7
workflow --all
workflow 7 --format methods
client
export 1 --table host --format parquet -o host.parquet
jobs --all
accounts --by month,user
analyze gpus --by account
analyze metrics
analyze nodes
analyze facility
bill show 2026-03 --jobs
bill adjust 2026-03 --account physics --amount 1 --reason why
bill close 2026-03
bill show 2026-03 --format html -o bill.html
bill show 2026-04 --format csv
bill budgets
policy replay --warn-after 1
policy run --dry-run
policy log
digest --dry-run
top --help
serve --help
metrics
mail --help
dashboard -o cluster.html
export 1 --format parquet -o job.parquet
import list --format json
import undo LATEST
prune --older-than 0h
forget ada
prune --older-than 0h --delete
setup --prefix hooks
doctor --format json
calibrate --help
switch off
recover --help
stack --help
"""


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest NumPy has no build for it")
@pytest.mark.slow
def test_every_command_runs_on_exactly_those_versions(wheel, gpus, config, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    oldest = [requirement.replace(">=", "==") for requirement in project["dependencies"]]
    assert all("==" in requirement for requirement in oldest)
    subprocess.run([ROOT / "slurm/make-venv", sys.executable, tmp_path / "venv"], check=True)
    pip = [tmp_path / "venv/bin/pip", "install", "--quiet", "--only-binary=:all:", "--no-compile"]
    subprocess.run([*pip, wheel, *oldest], check=True)

    config.write_text("[cost]\nper_core_hour = 0.5\nper_gpu_hour = 2\n")
    gpus({"watts": 300, "busy": 50})
    for name, text in {"dump.txt": DUMP, "dump.json": JSON_DUMP, "smi.csv": LOG}.items():
        (tmp_path / name).write_text(text)
    env = os.environ | {"PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}"}
    outputs, commands = {}, COMMANDS.strip().splitlines()
    for command in commands:
        arguments = command.split()
        if arguments[-1] == "LATEST":
            arguments[-1] = json.loads(outputs["import list --format json"])[-1]["id"]
        done = subprocess.run(
            ["kpulse", *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert not re.search("Traceback|is not being recorded", done.stderr), done.stderr
        # Doctor finds that this is no cluster.
        assert done.returncode == 0 or command.startswith("doctor"), f"{command}: {done.stderr}"
        outputs[command] = done.stdout
    assert re.search(r"GPU +█+░+ +50%", outputs["report 1 7 smi"])
    listed = re.findall(r"(?m)^  ([a-z]+)  ", kpulse_in_process("--help").stdout)
    assert {command.split()[0] for command in commands} | {"mark"} == set(listed)
