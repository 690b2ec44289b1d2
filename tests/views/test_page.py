"""A job's page, as its reader sees it."""

import pytest

from kempnerpulse.core.config import load_settings
from kempnerpulse.reports.find import find_reports
from kempnerpulse.views.html.job import job_page
from tests.support import kpulse, public
from tests.support.browser import (
    HOSTILE,
    PHONE,
    marks_drawn,
    opened,
    overflows,
    text_of_page,
    wait_until_drawn,
)
from tests.support.runs import a_job, a_run, load, steady_host, store_run
from tests.support.training import full_report, training_run

PLOTS = ["Steps and phases", "GPU activity", "Each GPU", "GPU power", "GPU memory", "CPU", "Memory"]
LINK = '<a href="x">link</a>'


@pytest.fixture
def saved(tmp_path):
    def save(*reports):
        (tmp_path / "page.html").write_text(job_page(reports), encoding="utf-8")
        return tmp_path / "page.html"

    return save


def text_of(*reports):
    return text_of_page(job_page(reports))


def finding(finding_id, kwh, text="Evidence."):
    waste = dict.fromkeys(("gpu_hours", "core_hours", "memory_gib_hours", "co2_grams", "cost"))
    waste |= {"unsampled_kwh": None, "energy_leaves_out": [], "cost_leaves_out": []}
    said = {"title": f"Title of {finding_id}", "evidence": text, "action": text, "fault": "job"}
    return said | {"id": finding_id, "waste": waste | {"core_hours": kwh, "energy_kwh": kwh}}


def x_ranges(page):
    return page.eval_on_selector_all(".plot", "all => all.map(plot => plot.layout.xaxis.range)")


def place(page, plot, across, down=0.4):
    found = page.locator(".plot .nsewdrag").nth(plot)
    found.scroll_into_view_if_needed()
    box = found.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def test_plots_are_drawn_and_zoom_together_and_hostile_text_stays_text(store, saved):
    names = {"load data": HOSTILE, "train": LINK}
    report = full_report(training_run(store, 3600, nodes=2, name=HOSTILE, phase_names=names))
    report["findings"].insert(0, finding("made-up", 1, HOSTILE))
    with opened(saved(report)) as page:
        assert page.inner_text("h1 span") == HOSTILE
        assert HOSTILE in page.title()
        assert page.inner_text("[data-finding=made-up] p") == HOSTILE
        assert "SIMULATED" in page.inner_text(".notice")
        assert page.locator("figcaption b").all_inner_texts() == PLOTS
        assert all(marks_drawn(page))
        assert {HOSTILE, LINK} <= set(page.locator(".bartext").all_text_contents())
        page.mouse.move(*place(page, 0, 0.3, down=0.9))
        assert page.text_content(".hovertext").startswith(f"{LINK}: 20m")
        assert page.locator("img, a").count() == 0

        for undo in (
            lambda: page.click("[data-reset]"),
            lambda: page.mouse.dblclick(*place(page, 2, 0.5)),
        ):
            page.mouse.move(*place(page, 3, 0.25))
            page.mouse.down()
            page.mouse.move(*place(page, 3, 0.5), steps=3)
            page.mouse.up()
            page.wait_for_selector("[data-reset]:enabled")
            wait_until_drawn(page)
            assert x_ranges(page) == [pytest.approx([15, 30], abs=0.2)] * len(PLOTS)
            undo()
            page.wait_for_selector("[data-reset]:disabled", state="attached")
            wait_until_drawn(page)
            assert x_ranges(page) == [[0, 60]] * len(PLOTS)


def test_it_is_dark_on_a_dark_phone_and_light_on_paper(store, saved):
    report = full_report(training_run(store, 3600, name="a_long_name_" * 20))
    state = """() => [
        getComputedStyle(document.body).color,
        document.querySelector(".xtick text").style.fill,
        document.querySelector(".main-svg").width.baseVal.value,
    ]"""
    with opened(saved(report), color_scheme="dark", viewport=PHONE) as page:
        assert not overflows(page)
        text, ticks, width = on_screen = page.evaluate(state)
        assert (text, ticks) == ("rgb(229, 233, 239)", "rgb(154, 166, 182)")
        assert width < PHONE["width"]

        page.evaluate(f"addEventListener('beforeprint', () => window.onPaper = ({state})())")
        page.pdf(format="A4")
        text, ticks, width = page.evaluate("onPaper")
        assert (text, ticks) == ("rgb(27, 35, 48)", "rgb(93, 104, 120)")
        assert 600 < width < 700
        wait_until_drawn(page)
        assert page.evaluate(state) == on_screen

        page.emulate_media(media="print")
        page.set_viewport_size({"width": 700, "height": 1000})
        spilling = "all => all.filter(box => box.scrollWidth > box.clientWidth).length"
        assert page.eval_on_selector_all(".scroll", spilling) == 0  # Paper cannot scroll.


def test_an_array_of_1000_tasks_gives_one_page_of_bounded_size(store, saved):
    one = full_report(store_run(store, a_job(seconds=3600), host=steady_host()))
    tasks = [
        one
        | {"job": one["job"] | {"id": f"7_{task}", "elapsed_seconds": 3600 if task % 2 else 1200}}
        | {"cpu": one["cpu"] | {"efficiency": 0.9 if task % 2 else 0.1}}
        | {"findings": [finding("low-cpu", task / 1000)] * (task in (100, 500))}
        for task in range(1000)
    ]
    path = saved(*tasks)
    assert path.stat().st_size < len(job_page([one])) + 50_000
    with opened(path) as page:
        assert page.locator(".kind").all_inner_texts() == ["Job 7", "Job 7_500"]
        cpu = page.locator(".card").first.inner_text().split("\n")
        assert cpu == ["CPU", "70%", "over 1,000 runs, from 10% to 90%"]  # Weighted by time.
        summed = page.locator("[data-finding]").first.inner_text()
        assert all(words in summed for words in ("In 2 of 1,000", "7_500", "600 Wh"))
        assert page.locator("td").first.inner_text() == "7_500"
        assert len(marks := marks_drawn(page)) == 4
        assert all(marks)


def test_a_real_training_log_shows_what_it_measured_and_no_more(saved):
    kpulse("import", "gpu", public("gpu/nanogpt_8gpu_baseline.csv"), "--job-id", "nano")
    with opened(saved(*find_reports("nano", load_settings(), pytest.fail))) as page:
        assert page.locator("figcaption b").all_inner_texts() == PLOTS[1:4]
        assert all(marks_drawn(page))
        assert "SIMULATED" not in page.inner_text("main")


def test_a_requeued_job_shows_its_total_and_each_run(store):
    first = a_job(seconds=600, state="NODE_FAIL")
    second = a_job(start=first["end_unix_seconds"] + 60, seconds=1200, restart_count=1)
    text = text_of(*(full_report(store_run(store, j, host=steady_host())) for j in (first, second)))
    assert "30m 00s of all runs together" in text
    assert "run 2" in text
    assert text.count("cores in use") == 2


def test_a_run_without_samples_says_why_and_is_not_called_healthy(store):
    load(store, a_run("7"), a_run("8", start=None, seconds=0, state="CANCELLED"))
    ran, cancelled = (find_reports(job, load_settings(), pytest.fail)[0] for job in "78")
    for reports in ([ran], [cancelled], [ran, cancelled], [ran, cancelled] * 3):
        text = text_of(*reports)
        assert "was not profiled" in text
        assert "No findings" not in text
        assert "None" not in text
    assert "still running" in text_of(ran | {"live": {"age_seconds": 20}})


def test_damaged_samples_cost_only_the_timelines(store):
    path = store_run(store, a_job(seconds=3600), host=steady_host())
    report = full_report(path)
    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[:-3000])
    text = text_of(report)
    assert "damaged" in text
    assert "CPU 50%" in text


def test_the_energy_breakdown_adds_up_with_the_facility(store, config):
    config.write_text("[energy]\npue = 1.25\nwatts_per_core = 15\nwatts_per_gib = 1.25\n")
    store_run(store, a_job(seconds=3600), host=steady_host(cores=2))
    text = text_of(*find_reports("1", load_settings(), pytest.fail))
    parts = "CPU 30.0 Wh 60% modelled Memory 10.0 Wh 20% modelled Facility 10.0 Wh 20% PUE 1.25"
    assert f"{parts} 50.0 Wh in all" in text
