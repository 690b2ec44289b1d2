"""`kpulse metrics`, as Prometheus' own parser reads it. tests/cluster has running jobs."""

import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import kpulse_in_process
from tests.support.bills import RATES, as_json
from tests.support.runs import a_run, load

ODD = 'a"b\\c'


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}


@pytest.fixture
def month(store, config):
    config.write_text(RATES)
    start = int(time.time()) - 1
    load(store, a_run("1", start, 1, cpu_seconds=2), a_run("2", start, 1, account=ODD))
    return time.strftime("%Y-%m")


def test_the_months_totals_are_the_statements_and_a_source_fails_alone(month):
    done = kpulse_in_process("metrics")
    found = samples(done.stdout)
    for row in as_json("accounts", "--since", month):
        assert found["kpulse_account_month_cost", row["account"]] == pytest.approx(row["cost"])
    assert ("kpulse_account_month_energy_joules", "physics") in found
    assert ("kpulse_account_month_energy_joules", ODD, "cpu") in found  # It leaves that out.
    assert not [key for key in found if "idle_gpu" in key[0] or key[0] == "kpulse_cluster_jobs"]
    assert (found["kpulse_source_up", "controller"], found["kpulse_source_up", "ledger"]) == (0, 1)
    assert "No metrics from the controller" in done.stderr


def test_accounts_are_bounded_and_a_private_site_names_none(month, store, config):
    load(store, *(a_run(str(n), time.time() - 1, 1, account=f"a{n}") for n in range(10, 260)))
    found = samples(kpulse_in_process("metrics").stdout)
    costs = [value for key, value in found.items() if key[0] == "kpulse_account_month_cost"]
    assert len(costs) == 201
    assert sum(costs) == pytest.approx(found["kpulse_cluster_month_cost",])
    config.write_text("private = true\n" + RATES)
    assert "account=" not in kpulse_in_process("metrics").stdout
    assert "account=" in kpulse_in_process("metrics", "--names").stdout


def test_the_file_is_replaced_whole_and_a_lost_store_is_not_zero_use(month, store, tmp_path):
    (tmp_path / "text").mkdir()
    path = tmp_path / "text/kpulse.prom"
    kpulse_in_process("metrics", "-o", path)
    with path.open() as being_read:
        store.rename(tmp_path / "unmounted")
        kpulse_in_process("metrics", "-o", path)
        assert "month_cost" in being_read.read()
    assert list(path.parent.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o644
    found = samples(path.read_text())
    assert {key[0] for key in found if found[key]} == {
        "kpulse_metrics_timestamp_seconds",
        "kpulse_release_info",
    }
    assert {key[0] for key in found if not found[key]} == {"kpulse_source_up"}
    kpulse_in_process("metrics", "-o", tmp_path / "nowhere/x.prom", status=1)
