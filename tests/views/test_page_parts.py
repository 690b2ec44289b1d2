"""What all pages share."""

import numpy as np
import pytest

from kempnerpulse.views.html.page import render
from tests.support.browser import HOSTILE, marks_drawn, opened

LINK = '<a href="x">&lt;%{y}</a>'
TEMPLATE = """\
{% extends "base.html" %}
{% import "macros.html" as ui %}
{% block title %}{{ name }}{% endblock %}
{% block header %}{{ ui.heading("Kind", name) }}{% endblock %}
{% block content %}
<div class="cards">{{ ui.card("Jobs", none, name, 0.5) }}</div>
{% call ui.section("Table") %}{{ ui.table(["Name", "Jobs"], [[name, 3]]) }}{% endcall %}
{% for figure in figures %}{{ ui.plot(figure, name) }}{% endfor %}
{% endblock %}
"""


@pytest.fixture
def fill(tmp_path, monkeypatch):
    package = tmp_path / f"pages_of_{tmp_path.name}"
    (package / "templates").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "templates/own.html").write_text(TEMPLATE)
    monkeypatch.syspath_prepend(tmp_path)

    def fill(name, *figures):
        page = render("own.html", package=package.name, name=name, figures=figures)
        (tmp_path / "page.html").write_text(page, encoding="utf-8")
        return tmp_path / "page.html"

    return fill


def test_another_package_makes_a_page_on_which_text_stays_text(fill):
    names = [HOSTILE, LINK, "var(--text)"]
    bars = {"type": "bar", "y": names, "x": np.array([1, np.nan, 2]), "orientation": "h"}
    figure = {"data": [bars | {"marker": {"color": "var(--series-2)"}}]}
    with opened(fill(HOSTILE, figure)) as page:
        assert page.inner_text("h1") == page.inner_text("td.text") == HOSTILE
        assert page.inner_text(".card .value") == "–"
        assert page.locator(".ytick text").all_text_contents() == names
        assert page.locator("img, a").count() == 0
        assert marks_drawn(page) == [3]
        assert "rgb(224, 138, 30)" in page.locator(".point path").first.get_attribute("style")


def test_a_page_without_plots_is_small_and_shows_control_characters(fill):
    path = fill("a\x1b\udcffb")
    assert path.stat().st_size < 50_000
    assert r"a\x1b\udcffb" in path.read_text()


def test_the_policy_stops_a_script_that_the_page_did_not_bring_and_the_browser_tells(fill):
    path = fill("name")
    path.write_text(path.read_text().replace("<main>", "<main><script>1</script>"))
    with pytest.raises(AssertionError, match="Content Security Policy"), opened(path):
        pass
