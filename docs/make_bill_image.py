"""Write docs/images/bill.png, of made-up jobs. From the checkout: python -m docs.make_bill_image"""

import os
import tempfile
from pathlib import Path

from tests.support import kpulse_in_process
from tests.support.bills import APRIL, DAY, HOUR, adjust, close
from tests.support.browser import opened
from tests.support.runs import MARCH, a_run, load

CONFIG = """timezone = "Europe/Berlin"
[cost]
currency = "EUR"
per_core_hour = 0.01
per_gpu_hour = 1.5
[[rate]]
since = 2026-04-15
per_gpu_hour = 1.8
[bill]
issuer = "Example Research Computing\\nMade-up jobs and prices"
"""
with tempfile.TemporaryDirectory() as scratch:
    store, config, path = (Path(scratch, name) for name in ("store", "config.toml", "bill.html"))
    os.environ |= {"KPULSE_STORE": str(store), "KPULSE_CONFIG": str(config), "SLURM_CONF": "/none"}
    config.write_text(CONFIG)
    size = {"cpus": 32, "gpus": 4, "gpu_model": "a100", "cpu_seconds": 900 * HOUR}
    load(
        store, *(a_run(str(n), APRIL + 5 * n * DAY, 2 * DAY, user="user1", **size) for n in (1, 4))
    )
    load(store, a_run("5", APRIL, DAY, user="user2", state="TIMEOUT", cpus=96, cpu_seconds=8e6))
    close("2026-03")
    load(store, a_run("3", MARCH, 9 * HOUR, user="user2", cpus=96))
    adjust("2026-04", "physics", "--amount", "-25", reason="Outage on the 14th")
    close("2026-04")
    kpulse_in_process("bill", "show", "2026-04", "--format", "html", "--no-jobs", "-o", path)
    with opened(path, plots=False, viewport={"width": 840, "height": 900}) as page:
        page.locator("article").screenshot(path=Path(__file__).parent / "images/bill.png")
