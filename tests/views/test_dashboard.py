"""The dashboard in a real browser."""

from pytest import approx

from tests.support import kpulse_in_process as kpulse
from tests.support import public
from tests.support.browser import HOSTILE, PHONE, marks_drawn, opened, overflows, wait_until_drawn
from tests.support.dumps import SONAR, XDMOD
from tests.support.runs import MARCH, a_run, load
from tests.support.sites import PRICES, profiled_jobs


def cards(page):
    return dict(
        zip(
            *(page.locator(f".card .{part}").all_inner_texts() for part in ("label", "value")),
            strict=True,
        )
    )


def traces(page, title):
    return dict(
        page.eval_on_selector(
            f".plot[aria-label='{title}']", "plot => plot.data.map(t => [t.name, t.y])"
        )
    )


def test_a_cluster_from_real_dumps(config, tmp_path):
    kpulse("import", "sacct", public("sacct/xdmod_phillips.log"), "--columns", XDMOD)
    kpulse("import", "sacct", public("sacct/sonar_2025_gpu.txt"), "--columns", SONAR)
    config.write_text(PRICES + "[capacity]\ncores = 300\n")
    kpulse("dashboard", "-o", path := tmp_path / "page.html", "--resolution", "month")
    with opened(path) as page:
        assert cards(page)["Jobs"] == f"{4285 + 122:,}"
        assert cards(page)["GPU efficiency"] == "–"
        assert page.locator("h2").all_inner_texts() == [
            "Load",
            "Use, energy, CO₂ and cost by account",
            "Use, energy, CO₂ and cost by partition",
            "Use, energy, CO₂ and cost by GPU model",
            "Waits",
            "States",
            "Waste",
        ]
        assert [marks > 0 for marks in marks_drawn(page)] == [True] * 9
        cores = traces(page, "Cores")
        assert (set(cores["Capacity"]), "Others" in cores) == ({300}, True)
        assert "Capacity" not in traces(page, "GPUs")
        text = page.inner_text("body")
        assert ("SIMULATED" in text, "Still pending: 31." in text) == (False, True)
        assert "measured on 1% of the hours" in text
        page.set_viewport_size(PHONE)
        page.wait_for_function("() => document.querySelector('.plot').layout.width < innerWidth")
        wait_until_drawn(page)
        assert not overflows(page)


def test_a_statement_holds_one_account_and_its_text_stays_text(store, config, tmp_path):
    profiled_jobs(store, a_run("7", MARCH, user=HOSTILE, cpus=100))
    config.write_text("[cost]\nper_core_hour = 0.5\nper_gpu_hour = 0\n")
    kpulse(
        "dashboard",
        "-o",
        path := tmp_path / "page.html",
        "--account",
        "physics",
        "--resolution",
        "hour",
    )
    with opened(path, color_scheme="dark") as page:
        assert page.inner_text("header").split()[:3] == ["Statement", "physics", "SIMULATED"]
        shown = cards(page)
        assert (shown["Core-hours"], shown["Cost"], shown["Idle GPU-hours"]) == (
            "112",
            "56.00",
            "2.00",
        )
        assert traces(page, "Allocated and used")["Not measured"][-1] == approx(4)
        text = page.inner_text("main")
        assert (HOSTILE in text, "bob" in text, page.locator("img").count()) == (True, False, 0)
        assert all(marks_drawn(page))


def test_an_empty_range_leaves_an_earlier_page_alone(store, tmp_path):
    load(store, a_run(start=None))
    kpulse("dashboard", "-o", path := tmp_path / "page.html", "--state", "completed")
    assert "<li>State: COMPLETED</li>" in path.read_text()
    assert "1 run without a date" in (before := path.read_text())
    assert "No job matches" in kpulse("dashboard", "-o", path, "--since", "2030", status=1).stderr
    assert path.read_text() == before
