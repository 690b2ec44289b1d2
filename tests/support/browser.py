"""Pages in headless Chromium.

    with opened(path) as page:  # A playwright Page, with its plots drawn.
        assert page.inner_text("h1") == "…"
        page.screenshot(path="page.png", full_page=True)

Leaving the block fails on any console error or warning, exception, dialog or network request.
"""

import html
import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from . import unavailable

HOSTILE = "</script><img src=x onerror=alert(1)>"
PHONE = {"width": 390, "height": 844}


@contextmanager
def _chromium():
    if not (program := shutil.which("chromium")):
        unavailable("pages are tested in chromium")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program) as browser:
        yield browser


@contextmanager
def opened(path, plots=True, **options):
    """`options` are those of playwright's new_context, as color_scheme="dark" or viewport=PHONE."""
    is_served = isinstance(path, str)  # Then it may ask for what lies under its own address.
    url, faults = path if is_served else path.resolve().as_uri(), []

    def requested(request):
        if request.url != url and not request.url.startswith(
            ("data:", "blob:", *[url] * is_served)
        ):
            faults.append(f"request for {request.url}")

    def logged(message):
        if message.type in ("error", "warning"):
            faults.append(f"console: {message.text}")

    options = {"viewport": {"width": 1200, "height": 900}, "offline": not is_served} | options
    with _chromium() as browser, browser.new_context(**options) as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.on("request", requested)
        page.on("console", logged)
        page.on("pageerror", lambda error: faults.append(f"exception: {error}"))
        page.on("dialog", lambda dialog: (faults.append("a dialog opened"), dialog.dismiss()))
        page.goto(url)
        assert not faults, faults
        if plots:
            wait_until_drawn(page)
        yield page
        page.evaluate("0")  # Hear what is still on its way.
        assert not faults, faults


def text_of_page(source):
    """The words of a page in one line, without a browser."""
    visible = re.sub(r"(?s)<(script|style)\b.*?</\1>", "", source)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", visible)).split())


def wait_until_drawn(page):
    page.wait_for_selector("html[data-drawn]", state="attached")


def marks_drawn(page):
    """For each plot, how many lines, bars, slices and heat maps it shows."""
    marks = ".js-line, .js-fill, .point, .slice, .hm image"
    return page.eval_on_selector_all(
        ".plot", f"plots => plots.map(plot => plot.querySelectorAll('{marks}').length)"
    )


def overflows(page):
    """Whether the reader would have to scroll the whole page sideways."""
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def cut_off(page):
    """The texts that are clipped, hidden behind a scroll bar, or numbers broken over two lines."""
    return page.evaluate("""() => {
        const lines = (one) => {
            const range = document.createRange();
            range.selectNodeContents(one);
            return new Set([...range.getClientRects()].map((box) => Math.round(box.bottom))).size;
        };
        const all = (what) => [...document.querySelectorAll(what)].filter((one) => one.offsetWidth);
        const edge = Math.min(innerWidth, document.body.getBoundingClientRect().right) + 1;
        return [
            ...all(".scroll, td, .card, .value, section, label").filter((one) =>
                one.scrollWidth > one.clientWidth + 1 || one.getBoundingClientRect().right > edge),
            ...all(".value, td:not(.text):not(:first-child)").filter((one) =>
                /^[\\d,.]+$/.test(one.textContent) && lines(one) > 1),
        ].map((one) => one.textContent.trim().slice(0, 60));
    }""")
