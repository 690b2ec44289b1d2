"""Budgets, and doctor's checks of rates and books."""

import pytest

from kempnerpulse.admin.doctor import prices
from kempnerpulse.admin.doctor.check import Site
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import load_settings
from kempnerpulse.ledger.database import Ledger
from tests.support import kpulse_in_process
from tests.support.bills import APRIL, DAY, HOUR, RATES, adjust, as_json, close
from tests.support.runs import MARCH, a_run, load


def budget(limits, account="physics", since="2026-03-01", until="2026-06-01"):
    return f'[[budget]]\naccount = "{account}"\nsince = {since}\nuntil = {until}\n{limits}\n'


@pytest.fixture
def rows(store, config, monkeypatch):
    """Call with budgets for their rows on the 10th of April, 40 days into the period."""
    load(store, a_run("1", seconds=10 * HOUR, gpus=1), a_run("2", APRIL, 10 * HOUR, account="law"))

    def of(budgets, *keys, rates=RATES):
        config.write_text(rates + budgets)
        with monkeypatch.context() as patch:
            patch.setattr("time.time", lambda: MARCH + 40 * DAY)
            return [tuple(row[key] for key in keys) for row in as_json("bill", "budgets")]

    return of


def test_used_left_and_the_day_on_which_it_runs_out(rows):
    limits = budget("amount = 60\ncore_hours = 40\ngpu_hours = 100")
    assert rows(limits, "unit", "used", "left", "status", "runs_out") == [
        ("amount", 40, 20, "runs-out", "2026-04-30"),  # One a day, for 60 days.
        ("core_hours", 40, 0, "spent", None),
        ("gpu_hours", 10, 90, "ok", None),
    ]
    assert rows(budget("amount = 5", since="2026-05-01"), "used", "status") == [(0, "not-begun")]


def test_a_budget_has_the_accounts_beneath_it_adjustments_and_closed_rates(rows, store):
    with Ledger(Store(store)) as ledger:
        ledger.files.account_parents.write({"physics": "all", "law": "all", "all": "root"})
    limits = budget("amount = 1000", "all")
    assert rows(limits, "used") == [(60,)]
    close("2026-03")
    adjust("2026-04", "law", "--amount", "-5")
    assert rows(limits, "used", rates=RATES.replace("0.5", "1")) == [(40 + 40 - 5,)]


def test_use_that_lacks_a_rate_or_its_billing_is_marked(rows):
    limits = budget("amount = 100\nbilling_hours = 5")
    found = rows(
        limits, "used", "used_is_at_least", "status", rates="[cost]\nper_core_hour = 0.5\n"
    )
    assert found == [(20, True, "ok"), (None, False, "unknown")]
    assert "≥20.00" in kpulse_in_process("bill", "budgets").stdout


def test_a_wrong_budget_stops_nothing_else(store, config):
    load(store, a_run())
    config.write_text(RATES + budget("amount = 5", until="2026-01-01"))
    assert "since must be before until" in kpulse_in_process("bill", "budgets", status=1).stderr
    close("2026-03")


def problems(check):
    settings = load_settings()
    found = check(Site(None, settings, None, [], None), settings)
    return [one.message for one in found if one.status != "ok"]


def test_doctor_names_what_matches_nothing(store, config):
    load(store, a_run(partition="gpu", qos="high", gpus=1, gpu_model="nvidia_h100_80gb"))
    rate = '[[rate]]\npartition = "gpu"\nqos = "high"\naccount = "physics"\ngpu_model = "h100"\n'
    config.write_text(rate + "per_gpu_hour = 1")
    assert problems(prices.rates) == []
    for right, wrong in (
        ("gpu", "gpus"),
        ("high", "hihg"),
        ("physics", "fysics"),
        ("h100", "h200"),
    ):
        config.write_text(rate.replace(f'"{right}"', f'"{wrong}"') + "per_gpu_hour = 1")
        (found,) = problems(prices.rates)
        assert repr(wrong) in found


def test_doctor_finds_a_changed_month(store, config):
    config.write_text(RATES)
    load(store, a_run())
    close("2026-03")
    assert problems(prices.books) == []
    (path,) = store.glob("bills/months/*.json")
    path.write_text(path.read_text().replace("2.0", "1.0"))
    assert "was changed" in problems(prices.books)[0]
