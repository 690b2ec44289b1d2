"""Write docs/images/page.png. From the checkout: python -m docs.make_page_image"""

import os
import tempfile
import time
from pathlib import Path

from kempnerpulse.core.config import Settings
from kempnerpulse.reports.find import find_reports
from kempnerpulse.views.html.job import job_page
from tests.support.browser import opened
from tests.support.training import training_run

os.environ["TZ"] = "UTC"
time.tzset()
with tempfile.TemporaryDirectory() as scratch:
    job_file = training_run(scratch, 6 * 3600, nodes=2)
    path = Path(scratch, "page.html")
    path.write_text(job_page(find_reports(str(job_file), Settings(), print)), encoding="utf-8")
    with opened(path, viewport={"width": 1120, "height": 900}) as page:
        last = page.locator("figure", has_text="GPU power").bounding_box()
        top = {"x": 0, "y": 0, "width": 1120, "height": last["y"] + last["height"] + 8}
        page.screenshot(path=Path(__file__).parent / "images/page.png", full_page=True, clip=top)
