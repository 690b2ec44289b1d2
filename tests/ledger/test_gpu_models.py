"""Simulated jobs that asked for no type of GPU take their nodes' type, profiled or not."""

import json

import pytest
from pytest import approx

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.node_gpus import GpuRun, NodeGpus, Sighting, Span
from kempnerpulse.ledger.sync import _save_snapshot
from kempnerpulse.sources.slurm.node_state import NodeState
from tests.support import kpulse_in_process
from tests.support.runs import MARCH, a_job, a_run, load, steady_gpu, steady_host, store_run

HOUR = 3600
DAY = 86400


def as_json(command):
    return json.loads(kpulse_in_process(*command.split(), "--format", "json").stdout)


def snapshot(store, at, **types):
    nodes = [
        NodeState(name, "IDLE", ["gpu"], 4, 0, 0, 0, 2, 0, kind) for name, kind in types.items()
    ]
    with Ledger(Store(store)) as ledger:
        _save_snapshot(ledger, "lab", nodes, at)


def unprofiled(job_id, start, node_list="n1"):
    return a_run(job_id, start, gpus=1, node_list=node_list, cpu_seconds=60)


def profiled(store, job_id, start):
    job = a_job(job_id, start, HOUR, submit_unix_seconds=start - 60)
    store_run(store, job, host=steady_host(), gpus=[steady_gpu()], step=30)


def models():
    return {run["id"]: run["gpu_model"] for run in as_json("jobs --all")}


@pytest.mark.parametrize("rated_name", ["gpu80", "h100"])
def test_every_command_gives_one_name_and_one_price(store, config, rated_name):
    config.write_text(f"[cost]\nper_gpu_hour = 1\n[gpu_model.{rated_name}]\nper_gpu_hour = 3\n")
    profiled(store, "1", MARCH)
    load(store, unprofiled("1", MARCH), unprofiled("2", MARCH))
    snapshot(store, MARCH + 2 * HOUR, n1="GPU80")
    kpulse_in_process("sync")

    for job_id in "12":
        (report,) = as_json(f"report {job_id}")
        assert (report["job"]["gpu_model"], report["cost"]["total"]) == ("gpu80", approx(3))
        assert report["factors"]["watts_per_gpu"] == 700
    listed = as_json("jobs --all --gpu-model GPU80")
    assert [run["cost"] for run in listed] == approx([3, 3])
    (line,) = as_json("accounts --by gpu-model")
    assert (line["gpu_model"], line["cost"]) == ("gpu80", approx(6))
    assert line["energy_leaves_out"] is None
    (year,) = as_json("analyze cost --by gpu-model --resolution year")
    assert (year["gpu_model"], year["cost"]) == ("gpu80", approx(6))


def test_replaced_gpus_keep_the_model_of_their_time(store):
    for day, kind in enumerate(["v100", "v100", "a100", "a100", "v100"]):
        snapshot(store, MARCH + day * DAY, n1=kind, n2="t4")
    runs = (unprofiled(str(day + 1), MARCH + day * DAY + HOUR) for day in range(6))
    load(store, *runs, unprofiled("9", MARCH, "n2"))
    kpulse_in_process("sync")
    known = {"1": "v100", "2": None, "3": "a100", "4": None, "5": "v100", "6": "v100", "9": "t4"}
    assert models() == known

    snapshot(store, MARCH + 4.5 * DAY, n1="v100")
    snapshot(store, MARCH + 5 * DAY, n1="h100")
    kpulse_in_process("sync")
    assert models() == known | {"6": "h100"}


@pytest.mark.parametrize(
    ("nodes", "day", "gpus", "profiled_model", "model"),
    [
        ("a[1-2]", 1, 2, None, "a100_80gb"),
        ("a1", 1, 1, "a100", "a100_80gb"),
        ("a1", 1, 0, None, None),
        ("a1,v1", 1, 2, None, "a100_80gb+v100"),
        ("a1,v1", 1, 2, "a100+v100", "a100_80gb+v100"),
        ("a1,v1", 1, 1, None, None),
        ("a1,unknown", 1, 2, None, None),
        ("a1,untyped", 1, 2, None, None),
        ("untyped", 1, 1, "a100", "a100"),
        ("both", 1, 1, None, None),
        ("both", 1, 1, "a100", "a100_80gb"),
        ("both", 1, 2, "a100+v100", "a100_80gb+v100"),
        ("both", 1, 1, "t4", "t4"),
        ("mig", 1, 1, None, None),
        ("mig", 1, 1, "a100", "a100"),
        ("mig", 1, 1, "a100 3g.20gb", "3g.20gb"),
        ("a1", -30, 1, None, "a100_80gb"),
        ("a1", -30, 1, "a100", "a100_80gb"),
        ("a1", -30, 1, "v100", "v100"),
        ("a1", -100, 1, None, None),
        ("generic1", 1, 1, None, None),
        ("generic1", 1, 1, "p100", "p100"),
        (None, 1, 1, None, None),
    ],
)
def test_no_model_is_invented(nodes, day, gpus, profiled_model, model):
    types = {"a1": "a100_80gb", "a2": "a100_80gb", "v1": "v100", "untyped": ""}
    types |= {"both": "a100_80gb+v100", "mig": "1g.5gb+3g.20gb+a100"}
    types |= {"generic1": "tesla", "generic2": "tesla"}
    known = NodeGpus()
    for node, kind in types.items():
        known.add_span("lab", node, Span(kind, MARCH, MARCH + 2 * DAY))
    products = {"generic1": "Tesla P100-PCIE-16GB", "generic2": "Tesla V100-SXM2-32GB"}
    known.add_sightings(Sighting("lab", node, MARCH, name) for node, name in products.items())
    begins = MARCH + day * DAY
    run = GpuRun("lab", nodes, begins, begins + HOUR, gpus, profiled_model)
    assert known.model_of(run) == model
    assert known.model_of(run._replace(cluster="elsewhere")) == profiled_model


def test_syncs_correct_what_the_first_release_stores(store, release, monkeypatch):
    def import_by_release(*starts):
        rows = [f"{n}|lab|n1|2026-{start}T00:00:00|01:00:00|gres/gpu=1\n" for n, start in starts]
        dump = "".join(["JobID|Cluster|NodeList|Start|Elapsed|AllocTRES\n", *rows])
        release("import", "sacct", "-", dump=dump)

    snapshot(store, MARCH, n1="a100")
    import_by_release((1, "03-02"), (2, "04-02"))
    with monkeypatch.context() as patch:
        patch.setattr("kempnerpulse.ledger.model_corrections._MOST_SECONDS", -1)
        assert "Jobs of 2026-04 and earlier may still lack" in kpulse_in_process("sync").stderr
    assert models() == dict.fromkeys("12")
    kpulse_in_process("sync")
    assert models() == dict.fromkeys("12", "a100")

    import_by_release((3, "03-03"))
    kpulse_in_process("sync")
    assert models() == dict.fromkeys("123", "a100")
    manifests = sorted(store.glob("ledger/v1/manifests/*"))
    snapshot(store, MARCH + DAY, n1="a100")
    kpulse_in_process("sync")
    assert sorted(store.glob("ledger/v1/manifests/*")) == manifests


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_totals_survive_the_loss_of_the_file_of_models(store, config, damage):
    config.write_text("[gpu_model.h100]\nper_gpu_hour = 3\n")
    snapshot(store, MARCH, n1="gpu80")
    profiled(store, "1", MARCH)
    kpulse_in_process("sync")
    load(store, unprofiled("2", MARCH))
    path = Store(store).node_gpus
    whole = path.read_text()
    damage(path)
    assert as_json("accounts")[0]["cost"] == approx(6)
    kpulse_in_process("sync")
    assert path.read_text() == whole


def test_a_sync_goes_on_if_it_may_not_write_the_file_of_models(store, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(NodeGpus, "write", refuse)
    snapshot(store, MARCH, n1="gpu80")
    profiled(store, "1", MARCH)
    done = kpulse_in_process("sync")
    assert "Synced 1 job file" in done.stdout
    assert f"Let the account that syncs write to {store}/jobs." in done.stderr
