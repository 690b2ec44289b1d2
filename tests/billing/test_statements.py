"""What `kpulse bill show` prints and writes."""

import csv
import io
from decimal import Decimal

import pytest

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger.database import Ledger
from tests.support import kpulse_in_process
from tests.support.bills import HOUR, RATES, adjust, bills, in_every_format, lines_of
from tests.support.browser import HOSTILE, PHONE, opened, overflows, text_of_page
from tests.support.runs import MARCH, a_job, a_run, load, steady_gpu, steady_host, store_run

ISSUER = '[bill]\nissuer = """\nResearch Computing\n1 Campus Road"""\nfooter = "Due in 30 days."\n'


@pytest.fixture
def site(store, config):
    config.write_text(RATES + ISSUER)
    samples = {"host": steady_host(1), "gpus": [steady_gpu(busy=0.25)], "step": 20}
    store_run(store, a_job("1", seconds=HOUR), **samples)
    load(
        store,
        a_run("2", seconds=2 * HOUR, user="bob", state="FAILED", cpu_seconds=HOUR),
        a_run("3", account="biology", cpu_seconds=4 * HOUR),
    )
    with Ledger(Store(store)) as ledger:
        parents = {"physics": "science", "biology": "science", "science": "root"}
        ledger.files.account_parents.write(parents)
    adjust("2026-03", "physics", "--amount", "-1.25", reason="Outage on the 3rd")


def show(*options, status=0):
    return kpulse_in_process("bill", "show", "2026-03", *options, status=status)


def test_a_statement_has_all_that_is_needed_to_send_it(site):
    text = show("--account", "physics", "--jobs").stdout
    page = text_of_page(show("--account", "physics", "--format", "html").stdout)
    for words in (
        "Research Computing 1 Campus Road",
        "2026-03-01 to 2026-03-31, UTC time",
        "PROVISIONAL",
        "SIMULATED",
        "CPU cores 4.00 core-hours 0.50 2.00",
        "1.00 GPU-hours 2.00 2.00 Subtotal of ada 4.00",
        "Subtotal of bob 4.00",
        "Outage on the 3rd (entered by",
        "Total 6.75",
        "Energy: ",
        "CO₂: ",
        "which cost 4.00 EUR. Start with: kpulse report 2",
        "GPUs were idle for 0.750 GPU-hours, worth up to 1.50 EUR. Start with: kpulse report 1",
        "Cores went unused for 3.00 core-hours, worth up to 1.50 EUR",
        "Memory has no rate of its own",
        "Due in 30 days.",
        "1 ada sim COMPLETED 4.00 1.00 4.00",
    ):
        assert words in " ".join(text.split())
        assert words in page


def test_a_parent_includes_those_beneath_it_and_the_csv_has_each_cent_once(site):
    found = bills("2026-03")
    assert lines_of(found["science"], "description", "amount") == [
        ("biology", 2),
        ("physics", 6.75),
    ]
    assert (found["science"]["total"], found["science"]["core_hours"]) == (8.75, 16)
    rows = csv.DictReader(io.StringIO(show("--format", "csv", "--jobs").stdout))
    assert sum(Decimal(row["amount"] or 0) for row in rows) == Decimal("8.75")


def test_the_csv_has_each_unpriced_hour_once(site, config):
    config.write_text("[cost]\nper_core_hour = 1")
    rows = csv.DictReader(io.StringIO(show("--format", "csv").stdout))
    assert [row["account"] for row in rows if row["kind"] == "unpriced"] == ["physics"]


def test_a_total_that_lacks_the_price_of_unknown_energy_says_so(store, config):
    config.write_text("[cost]\nper_kwh = 1")
    load(store, a_run(gpus=8))
    assert "The total leaves out the price of some energy" in show().stdout
    assert bills("2026-03")["physics"]["cost_leaves_out"] == "gpu+cpu"


def test_a_run_that_was_free_offers_no_saving(store, config):
    config.write_text(RATES + 'free_states = ["NODE_FAIL"]')
    load(store, a_run("1", state="FAILED"), a_run("2", seconds=9 * HOUR, state="NODE_FAIL"))
    assert bills("2026-03")["physics"]["savings"] == [
        {"kind": "failed-jobs", "hours": 4, "amount": 2, "job": "1"}
    ]


def test_a_line_is_rounded_once_and_half_up(store, config):
    config.write_text("[cost]\nper_core_hour = 0.335\n")
    load(store, *(a_run(str(n), MARCH + n, HOUR, cpus=1) for n in (1, 2, 3)))
    assert bills("2026-03")["physics"]["total"] == 1.01  # In binary, 3 × 0.335 is 1.00500…01.
    config.write_text("[cost]\nper_core_hour = 0.015\n")
    assert bills("2026-03")["physics"]["total"] == 0.05  # And 3 × 0.015 is 0.04499….


def test_no_two_accounts_share_a_file(store, config, tmp_path):
    config.write_text(RATES)
    names = ["x" * 300 + "a", "x" * 300 + "b", "Lab", "lab", "../up", "a/b"]
    load(store, *(a_run(str(n + 1), account=name) for n, name in enumerate(names)))
    for command in ("bill show 2026-03", "accounts"):
        directory = tmp_path / command
        kpulse_in_process(*command.split(), "--output-dir", directory, "--format", "json")
        files = list(directory.glob("*.json")) + list(directory.glob(".*.json"))
        assert len({path.name.lower() for path in files}) == len(names), command


def test_the_file_of_an_account_that_no_longer_has_a_bill_is_named(site, tmp_path):
    assert "older" not in show("--output-dir", tmp_path / "out").stderr
    adjust("2026-03", "physics", "--job", "3")
    assert "biology-2026-03.txt" in show("--output-dir", tmp_path / "out").stderr


def test_names_and_reasons_stay_text(store, config, tmp_path):
    config.write_text(RATES)
    load(store, a_run(account=HOSTILE, user="=cmd()", name="\x1b[2J" + HOSTILE))
    adjust("2026-03", HOSTILE, "--amount", "5", reason="=1+1 \x1b]0;x\x07" + HOSTILE)
    text, _, sheet, page = in_every_format("2026-03")
    assert "\x1b" not in text
    assert not [c for row in csv.reader(io.StringIO(sheet)) for c in row if c.startswith("=")]
    (tmp_path / "bill.html").write_text(page)
    with opened(tmp_path / "bill.html", plots=False) as shown:
        assert shown.inner_text("h1") == HOSTILE


def test_the_page_fits_a_phone_and_prints_each_bill_on_a_sheet_of_its_own(site, tmp_path):
    show("--format", "html", "-o", tmp_path / "bill.html")
    with opened(tmp_path / "bill.html", plots=False, viewport=PHONE) as page:
        assert not overflows(page)
        edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
        assert max(page.eval_on_selector_all("td:last-child", edges)) <= PHONE["width"]
        assert page.pdf(format="A4").count(b"/Type /Page\n") == 3


@pytest.mark.parametrize("month", ["March", "2026", "2026-13", "26-03"])
def test_a_bad_month_is_named(month):
    assert "not a month" in kpulse_in_process("bill", "show", month, status=2).stderr


@pytest.mark.parametrize("amount", ["0", "1,50", "1.005", "nan", "1e3", "€5", ""])
def test_an_amount_that_could_be_misread_is_refused(amount):
    assert "not an amount" in adjust("2026-03", "physics", "--amount", amount, status=2).stderr
