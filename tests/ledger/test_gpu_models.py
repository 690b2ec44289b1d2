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
from tests.support.runs import (
    MARCH,
    Device,
    a_job,
    a_run,
    load,
    steady_gpu,
    steady_host,
    store_run,
)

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

    load(store, a_run("3", MARCH + 2 * DAY, node_list="n1", gpus=1))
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


H100, T4 = "NVIDIA H100 80GB HBM3", "Tesla T4"


@pytest.fixture
def saw(store, monkeypatch):
    """Stores the job file of an hour on a simulated GPU of some product on each node."""

    def store_profile(job_id, product, start=MARCH, nodes=("n1",), **facts):
        def device(index, uuid, _, **rest):
            return Device(index, uuid, product, **rest)

        monkeypatch.setattr("tests.support.runs.Device", device)
        job = a_job(job_id, start, HOUR, submit_unix_seconds=start - 60, nodes=list(nodes), **facts)
        store_run(store, job, host=steady_host(), gpus=[steady_gpu()], step=300)

    return store_profile


def rates(config, **by_model):
    sections = (f'[gpu_model."{name}"]\nper_gpu_hour = {n}\n' for name, n in by_model.items())
    config.write_text("".join(["[cost]\nper_gpu_hour = 1\n", *sections]))


def costs():
    """Each job's cost after a sync, on which all commands must agree."""
    kpulse_in_process("sync")
    by_id = {run["id"]: run["cost"] for run in as_json("jobs --all")}
    assert {n: as_json(f"report {n}")[0]["cost"]["total"] for n in by_id} == approx(by_id)
    for command in ("accounts", "accounts --by month", "analyze cost --resolution year"):
        assert sum(line["cost"] or 0 for line in as_json(command)) == approx(sum(by_id.values()))
    return by_id


def test_the_filter_also_takes_the_product_of_jobs_that_asked_for_no_type(store, saw):
    kind = "nvidia_h100_80gb_hbm3"
    snapshot(store, MARCH, n1=kind, n2=kind, n3="t4")
    saw("1", H100)
    load(store, unprofiled("2", MARCH, "n2"), unprofiled("3", MARCH, "n3"))
    load(store, a_run("4", MARCH, gpus=1, node_list="n1", gpu_model=kind))
    kpulse_in_process("sync")
    for name, ids in (("H100", {"1", "2"}), (kind, {"1", "2", "4"})):
        assert {run["id"] for run in as_json(f"jobs --all --gpu-model {name}")} == ids
        assert as_json(f"accounts --gpu-model {name}")[0]["gpu_hours"] == approx(len(ids))


def test_a_type_that_names_no_model_has_only_the_product_of_a_jobs_own_nodes(store, config, saw):
    rates(config, h100=5, t4=0.3)
    snapshot(store, MARCH, n1="nvidia", n2="nvidia")
    saw("1", H100)
    saw("2", T4, MARCH - 5 * DAY, ["n2"])
    load(store, unprofiled("3", MARCH), unprofiled("4", MARCH, "n2"))
    load(store, a_run("5", MARCH, gpus=2, node_list="n[1-2]"))
    typed = {"gpus": 1, "gpu_model": "nvidia"}
    load(store, a_run("6", MARCH - 400 * DAY, node_list="n1", **typed))
    load(store, a_run("7", MARCH, node_list="n1", cluster="west", **typed))
    saw("8", T4, MARCH - 5 * DAY, gpu_model="nvidia")
    assert costs() == approx({"1": 5, "2": 0.3, "3": 5, "4": 1, "5": 2, "6": 1, "7": 1, "8": 1})
    statement = " ".join(kpulse_in_process("accounts").stdout.split())
    assert "For nvidia (h100)" in statement
    assert "For nvidia (t4)" in statement


def test_a_profile_from_before_the_first_snapshot_keeps_its_products_rate(store, config, saw):
    rates(config, h100=5)
    snapshot(store, MARCH + 3 * DAY, n1="gpu80")
    saw("1", H100)
    assert costs() == approx({"1": 5})


def test_a_section_that_fits_each_of_several_types_applies(store, config, saw):
    rates(config, a100=3)
    snapshot(store, MARCH, n1="a100_40gb", n2="a100_80gb")
    saw("1", "NVIDIA A100-SXM4-80GB", nodes=["n1", "n2"])
    load(store, a_run("2", MARCH, gpus=2, node_list="n[1-2]"))
    assert costs() == approx({"1": 6, "2": 6})
    assert "several" not in kpulse_in_process("accounts").stdout


@pytest.mark.parametrize("section", ["a100 1g.10gb", "1g.10gb"])
def test_slices_under_their_boards_type_have_their_own_rate(store, config, saw, section):
    rates(config, **{"a100": 3, section: 0.4})
    snapshot(store, MARCH, n1="a100", n2="a100")
    saw("1", "NVIDIA A100-SXM4-80GB MIG 1g.10gb")
    load(store, unprofiled("2", MARCH), unprofiled("3", MARCH, "n2"))
    assert costs() == approx({"1": 0.4, "2": 0.4, "3": 3})
    assert as_json("report 2")[0]["factors"]["watts_per_gpu"] == approx(400 / 7)
