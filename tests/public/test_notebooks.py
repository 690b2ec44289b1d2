"""Tables for notebooks, in Python and through `kpulse export`."""

import csv
import io
import json

import duckdb
import numpy as np
import pytest

import kempnerpulse
from tests.support import kpulse, kpulse_in_process, kpulse_json
from tests.support.browser import HOSTILE
from tests.support.runs import MARCH, a_job, a_run, load, steady_gpu, steady_host, store_run


def test_samples_of_all_nodes_and_gpus_come_as_equal_columns(store):
    on = {"n2": {"gpus": [steady_gpu(500)], "host": lambda t: {"cpu_seconds": t}}}
    job = a_job(nodes=["n1", "n2"], name=HOSTILE)
    path = store_run(store, job, on, host=steady_host(), gpus=[steady_gpu(100), steady_gpu(200)])
    with kempnerpulse.open_job(path) as file:
        gpu, host, page = file.columns(), file.columns("host"), file._repr_html_()
        with pytest.raises(kempnerpulse.KpulseError, match="gpu, host"):
            file.columns("gpus")
    assert {values.shape for values in gpu.values()} == {(21,)}
    keys = "node", "entity_gpu_index", "gpu_board_power_draw_watts", "simulated"
    assert set(zip(*map(gpu.get, keys), strict=True)) == {
        ("n1", 0, 100, True),
        ("n1", 1, 200, True),
        ("n2", 0, 500, True),
    }
    assert list(gpu["run_seconds"][:4]) == [0, 0, 10, 10]
    assert list(np.isnan(host["memory_bytes"])) == [False] * 7 + [True] * 7
    assert ("Energy" in page, "<img" in page) == (True, False)


@pytest.mark.parametrize(
    ("table", "column"),
    [("host", "cpu_seconds"), ("tasks", "io_read_bytes"), ("processes", "executable")],
)
def test_export_gives_each_table_in_every_format(table, column, tmp_path):
    kpulse("run", "--job-id", "1", "--quiet", "sleep", "0.7")
    with kempnerpulse.open_job("1") as file:
        expected = [None if cell != cell else cell for cell in file.columns(table)[column].tolist()]
    export = "export", "1", "--table", table, "--format"
    lines = kpulse_in_process(*export, "jsonl").stdout.splitlines()
    assert [json.loads(line)[column] for line in lines] == expected != []
    rows = csv.DictReader(io.StringIO(kpulse_in_process(*export, "csv").stdout))
    assert [row[column] for row in rows] == ["" if one is None else str(one) for one in expected]
    kpulse_in_process(*export, "parquet", "-o", path := tmp_path / "table.parquet")
    assert [cell for (cell,) in duckdb.sql(f"SELECT {column} FROM '{path}'").fetchall()] == expected


def test_jobs_come_as_the_columns_of_the_command(store):
    load(store, a_run("1"), a_run("2", MARCH + 86400, state="FAILED"), a_run("3", user="bob"))
    rows = kpulse_json("jobs", "--user", "ada")
    assert kempnerpulse.list_jobs(user="ada") == {
        key: [row[key] for row in rows] for key in rows[0]
    }
    assert kempnerpulse.list_jobs(everyone=True, since="2026-03-02", state="failed")["id"] == ["2"]
    assert kempnerpulse.list_jobs()["id"] == []
    with pytest.raises(kempnerpulse.KpulseError, match="no filter"):
        kempnerpulse.list_jobs(users="ada")
