"""`kpulse analyze nodes` and `kpulse doctor --cluster`, from the store alone."""

import json
import time

from kempnerpulse.archive.store import node_files
from kempnerpulse.archive.store.paths import Store
from tests.support import kpulse_in_process
from tests.support.runs import a_run, load, store_run
from tests.support.scenarios import HOUR, LENGTH, XID, gpu, gpu_job


def test_each_kind_of_trouble_is_laid_at_its_node(store, config, monkeypatch):
    config.write_text('[sampler]\nskip_partitions = ["debug"]\n')
    start = int(time.time()) - 9 * HOUR
    cases = {
        "fine": gpu_job(gpu()),
        "sick": gpu_job(gpu(last_xid_code=79, **XID)),
        "patchy": gpu_job(gpu(lambda t: 0.9 if t <= LENGTH / 4 else None)),
        "gone": gpu_job(gpu()),
    }
    for number, (node, (job, samples)) in enumerate(cases.items()):
        facts = {"id": str(number), "raw_id": str(number), "nodes": [node]}
        times = {"start_unix_seconds": start, "end_unix_seconds": start + LENGTH}
        store_run(store, job | facts | times, **samples)
    load(
        store,
        a_run("10", start + 3 * HOUR, 600, node_list="gone"),
        a_run("11", start - 9 * HOUR, node_list="fine"),  # From before kpulse came.
        a_run("12", start + 3 * HOUR, node_list="fine", partition="debug"),
    )
    node_files.write_spool(Store(store), "lab", "full", ["No space left on device"], private=False)
    monkeypatch.setattr(node_files, "__version__", "9.0")
    node_files.write_spool(Store(store), "lab", "fine", [], private=False)

    rows = json.loads(kpulse_in_process("analyze", "nodes", "--format", "json").stdout)
    assert [(row["node"], row["status"], row["runs"], row["profiled_runs"]) for row in rows] == [
        ("gone", "silent", 2, 1),
        ("full", "stuck", 0, 0),
        ("sick", "sick-gpu", 1, 1),
        ("patchy", "gaps", 1, 1),
        ("fine", "ok", 1, 1),
    ]
    assert [round(rows[at]["coverage_fraction"], 2) for at in (0, 3, 4)] == [0.92, 0.25, 1]
    done = kpulse_in_process("doctor", "--cluster", "--format", "json", status=1)
    said = {
        check["id"]: f"{check['status']}: {check['message']}" for check in json.loads(done.stdout)
    }
    assert said["nodes.silent"].startswith("failed: gone ran jobs")
    assert "On full: No space left" in said["nodes.spool"]
    assert "9.0 on fine" in said["nodes.releases"]
    assert "25% on patchy" in said["nodes.coverage"]
    assert said["nodes.gpus"] == "warning: Jobs saw serious faults of GPU-0 on sick (WARN)."
