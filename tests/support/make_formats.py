"""`python -m tests.support.make_formats NAME` stores this release in tests/data/formats/NAME.

Run it once for a release that changes a stored format. The directories of earlier releases never
change: test_formats.py holds every later release to them.
"""

import json
import os
import sys

from kempnerpulse import open_job

from . import DATA, kpulse, kpulse_json
from .runs import DUMP, MARCH, said, store_run, write_journal
from .scenarios import TWO, between, gpu, gpu_job, process
from .sites import snapshot

CONFIG = "[energy]\npue = 1.2\n[carbon]\ngrams_per_kwh = 400\n[cost]\nper_gpu_hour = 2\n"
MEASURED = ("cpu", "memory", "time", "gpu", "energy", "carbon", "cost", "steps", "phases")
OCCUPANCY = "analyze", "core-occupancy", "--since", "2026-03-01", "--until", "2026-03-01T01:00"


def main(directory):
    os.environ["TZ"] = "UTC"
    directory.mkdir(parents=True)
    (directory / "config.toml").write_text(CONFIG)
    os.environ |= {"KPULSE_CONFIG": str(directory / "config.toml")}
    os.environ |= {"KPULSE_STORE": str(store := directory / "store"), "SLURM_CONF": "/nonexistent"}
    steps = {"kind": "steps", "at": 1000, "started": ["batch", "0"], "ended": []}
    events = [steps, process("python3"), said(0, "load"), said(100, "train", 4096, 8)]
    facts = TWO | {"job_id": "21", "id": "20_1", "array_job_id": "20", "array_task_id": "1"}
    facts |= {"seconds": 600, "time_limit_seconds": 900}
    job, samples = gpu_job(gpu(between(100, 600, 0.9)), gpu(0), events=events, facts=facts)
    path = store_run(store, job, **samples)
    write_journal(directory / "journal", job, samples["host"], samples["gpus"], events=events)
    (directory / "dump.txt").write_text(DUMP)
    kpulse("import", "sacct", directory / "dump.txt")
    kpulse("sync")
    for at in (MARCH, MARCH + 300):
        snapshot(store, at, ("MIXED", ["gpu"], 4), ("IDLE+DRAIN", ["gpu"], 0))
    (directory / "dump.txt").unlink()
    with open_job(path) as file:
        records = sum(1 for _ in file.records())
    reports = kpulse_json("report", "20_1", "7")
    expected = {
        "job": job,
        "records": records,
        "reports": [{key: report[key] for key in ("job", *MEASURED)} for report in reports],
        "occupancy": kpulse_json(*OCCUPANCY),
        "accounts": kpulse_json("accounts"),
    }
    (directory / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(DATA / "formats" / sys.argv[1])
