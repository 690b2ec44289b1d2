"""The web application, and `kpulse serve`."""

import http.client
import json
import os
import re
import time
from urllib.parse import urlsplit

import pytest

from kempnerpulse.views.web.app import create_app
from tests.support import kpulse_in_process
from tests.support.browser import HOSTILE, cut_off, opened, text_of_page, wait_until_drawn
from tests.support.runs import a_run, load
from tests.support.web import DAY, fill, served

TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@pytest.fixture
def get(store, config):
    fill(store, config)
    client = create_app().test_client()

    def text(path, status=200):
        response = client.get(path)
        assert response.status_code == status, text_of_page(response.text)
        return text_of_page(response.text)

    return text


def ids_in(text):
    return set(re.findall(r"\b(?:10\d\d|900|77_\d+)(?= )", text))


def listed(*options):
    return {
        run["id"]
        for run in json.loads(kpulse_in_process("jobs", *options, "--format", "json").stdout)
    }


def test_the_list_has_the_commands_jobs_and_can_be_searched(get):
    assert ids_in(get("/")) == listed("--limit", 50)
    assert "These are the first 50." in get("/")
    assert ids_in(get("/?user=bob")) == listed("--user", "bob")
    assert ids_in(get("/?search=SAMPLE_7)")) == {"1007"}
    assert ids_in(get("/?search=fail")) == {"77_20"}
    assert ids_in(get("/?search=1003&whose=all")) == {"1003"}
    assert "No job matches." in get("/?search=%25'")
    assert "No job has the account 'nosuch'." in get("/?account=physics,nosuch")


def test_a_job_that_has_run_for_long_stands_above_all_later_ones(get, store):
    load(
        store,
        a_run("1999", time.time() - 99 * DAY, user="bob", state="RUNNING", end_unix_seconds=None),
    )
    assert re.search(r"Running .* 1999 .* Recent ", get("/?whose=all"))


def test_a_page_that_cannot_be_made_says_why(get, store, monkeypatch):
    assert "is not a date" in get("/?since=yesterday", 400)
    assert "must begin before" in get("/dashboard?since=2026-03&until=2026-01", 400)
    assert "is not a month" in get("/account/physics?month=13", 400)
    assert "No job matches" in get("/account/nosuch")
    assert "4242" in get("/job/4242", 404)
    assert "SLURM_CONF" in get("/now", 404)
    file = next(store.glob("jobs/*/*/*.h5"))
    monkeypatch.chdir(file.parent)
    os.link(file, "own.h5")
    assert "is not a job id" in get("/job/own.h5", 404)


def test_the_dashboard_compares_with_the_period_before_only_if_the_ledger_has_it(get):
    text = get("/dashboard?partition=cpu")
    assert "▲ 100%" in text  # Its jobs have had twice the cores for thirty days.
    assert "▲" not in get("/dashboard?since=60d")
    whole = get("/dashboard")
    assert "by partition" in whole
    assert re.search(r"by GPU model .* a100 .* h100 ", whole) or re.search(
        r"by GPU model .* h100 .* a100 ", whole
    )


def test_an_accounts_bill_is_that_of_the_command(get):
    month = time.strftime("%Y-%m", time.gmtime(time.time() - 5 * DAY))
    page = kpulse_in_process("bill", "show", month, "--account", "physics", "--format", "html")
    assert get(f"/account/physics?month={month}") == text_of_page(page.stdout)


def test_a_workflow_has_its_tables_and_its_paragraph(get):
    text = get("/workflow?jobs=77")
    assert "30 jobs of" in text
    assert kpulse_in_process("workflow", 77, "--format", "methods").stdout.strip() in text


def test_serve_wants_its_token_and_its_own_host(store, config):
    fill(store, config)
    with served() as url:
        _, place, path, *_ = urlsplit(url)

        def status(path, host=place, method="GET"):
            connection = http.client.HTTPConnection(place)
            connection.request(method, path, headers={"Host": host})
            with connection.getresponse() as response:
                assert (response.status == 200) == (b"sample_1" in response.read())
                return response.status

        assert place.startswith("127.0.0.1:")
        assert len(path) > 30
        assert status(path) == status(path, "localhost:9999") == 200
        assert (
            status("/") == status(path[:-2] + "/") == status("/job/900") == status("/%C3%A9") == 403
        )
        assert status(path, "example.org") == status(path, "localhost.example.org") == 403
        assert status(path, method="POST") == 405


def test_a_browser_goes_from_the_list_to_an_account_and_nothing_is_cut_off(store, config):
    fill(store, config)
    with served() as url, opened(url, plots=False) as page:
        page.fill("[name=search]", "onerror")
        page.click("text=Show")
        assert HOSTILE in page.inner_text("table")
        page.click("a:text-is('900')")
        wait_until_drawn(page)
        assert HOSTILE in page.inner_text("h1")
        page.click("a:text-is('Account physics')")
        wait_until_drawn(page)
        assert page.inner_text("h1").startswith("physics")
        page.click("td a:text-is('bob')")
        page.wait_for_url("**user=bob**")
        assert "1003" in page.inner_text("table")

        month = time.strftime("%Y-%m", time.gmtime(time.time() - 5 * DAY))
        paths = ["?whose=all", "job/900", "job/77", "workflow?since=70d", "dashboard"]
        for number, path in enumerate(
            [*paths, "account/physics", f"account/physics?month={month}"]
        ):
            page.goto(url + path)
            for width, media in ((1280, "screen"), (390, "screen"), (703, "print")):  # A4's text.
                page.set_viewport_size({"width": width, "height": 900})
                page.emulate_media(media=media)
                page.evaluate(TWO_FRAMES)
                if "month" not in path:
                    wait_until_drawn(page)
                if shots := os.environ.get("SCREENSHOTS"):
                    page.screenshot(path=f"{shots}/{number}-{width}.png", full_page=True)
                assert cut_off(page) == [], (path, width)
            page.emulate_media(media="screen")


def test_the_waiting_tasks_of_an_array_lead_to_its_page(store):
    load(store, a_run("51_0", raw_id="52"), a_run("51_[1-5%2]", None, raw_id="51", state="PENDING"))
    client = create_app().test_client()
    links = re.findall(r'href="(/job/[^"]*)"', client.get("/?whose=all").text)
    assert [client.get(link).status_code for link in links] == [200, 200]
