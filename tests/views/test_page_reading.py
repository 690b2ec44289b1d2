"""What a reader of a page must be able to see and do."""

import re

from tests.support import kpulse_in_process
from tests.support.browser import opened, text_of_page, wait_until_drawn
from tests.support.runs import MARCH, a_job, steady_host, store_run
from tests.support.web import DAY, fill


def zoom(page, plot, *edges):
    page.evaluate(
        "([plot, range]) => { Plotly.relayout(plot, {'xaxis.range': range}) }",
        [page.locator(".plot").nth(plot).element_handle(), list(edges)],
    )
    page.wait_for_selector("[data-reset]:enabled")
    wait_until_drawn(page)


def test_an_arrays_one_failed_task_comes_first(store, config):
    fill(store, config)
    text = kpulse_in_process("report", 77).stdout
    assert "1 of 30 failed: 77_20 (FAILED)." in text
    assert re.search(r"Worst\s+77_20 ", text)
    assert "kpulse report 77_20" in text
    page = kpulse_in_process("report", 77, "--format", "html").stdout
    assert 'class="verdict good"' not in page
    assert re.search(r"1 of 30 failed.* Energy 77_20 FAILED .* Job 77_20 ", text_of_page(page))


def test_a_misspelt_value_beside_a_real_one_is_named(store, config, tmp_path):
    fill(store, config)
    for command in (
        ["accounts"],
        ["jobs"],
        ["analyze", "gpus"],
        ["dashboard", "-o", tmp_path / "d"],
    ):
        said = kpulse_in_process(*command, "--account", "physics, nosuch").stderr
        assert "No job has the account 'nosuch'." in said
        assert "'physics'" not in said


def test_a_minute_of_a_long_job_is_shown_on_the_clock(store, tmp_path):
    store_run(store, a_job("1", MARCH + 3600, DAY), host=steady_host(), step=20)
    kpulse_in_process("report", 1, "--format", "html", "-o", tmp_path / "job.html")
    with opened(tmp_path / "job.html") as page:
        zoom(page, 0, 13.5, 13.5 + 1 / 60)
        assert "14:30:30" in page.locator(".plot").last.locator(".xtick").all_text_contents()
        zoom(page, 0, "2026-03-01 14:30:20", "2026-03-01 14:30:40")
        assert "14:30:30" in page.locator(".plot").last.locator(".xtick").all_text_contents()
        page.click("text=Reset zoom")
        wait_until_drawn(page)
        assert "10 h" in page.locator(".plot").last.locator(".xtick").all_text_contents()


def test_a_hidden_series_stays_hidden_through_a_zoom(store, config, tmp_path):
    fill(store, config)
    kpulse_in_process("dashboard", "-o", tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        is_hidden = "document.querySelector('.plot')._fullData[0].visible === 'legendonly'"
        page.locator(".legendtoggle").first.click()
        page.wait_for_function(f"() => {is_hidden}")
        days = page.evaluate("document.querySelector('.plot').data[0].x")
        zoom(page, 0, days[2], days[5])
        assert page.evaluate(is_hidden)
        assert page.is_visible("text=Drag to zoom")
        page.emulate_media(media="print")
        assert not page.is_visible("text=Drag to zoom")
