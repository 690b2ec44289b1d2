import io
import re
import subprocess
import sys
import textwrap
from contextlib import closing

from kempnerpulse.core.config import Settings, known_keys
from kempnerpulse.core.metrics.model import Metric
from kempnerpulse.reports.findings.case import Case
from kempnerpulse.reports.findings.needs import Needs
from kempnerpulse.sources.host.collector import Roots
from tests.support import ROOT
from tests.support.runs import report_of, store_run
from tests.support.scenarios import cpu_job, with_metric


def test_the_field_reference_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs/make_fields.py"], text=True)
    assert (ROOT / "docs/fields.md").read_text() == made, "run make docs"


def test_every_configuration_key_is_documented():
    documented = set(
        re.findall(r"(?m)^\| `([\w.]+)`", (ROOT / "docs/configuration.md").read_text())
    )
    assert documented == set(known_keys())


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_paths_on_the_architecture_page_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    paths = set(re.findall(r"`(\w+/[\w/]*(?:\.py|\.sql)?)`", text))
    assert "sampler/loop.py" in paths
    paths.remove("meetings/")  # Of the store.
    places = [ROOT, *(path.parent for path in ROOT.glob("kempnerpulse/**/__init__.py"))]
    assert [path for path in paths if not any((place / path).exists() for place in places)] == []


def test_the_example_collector_finding_and_format_work_as_printed(tmp_path, store):
    text = (ROOT / "docs/architecture.md").read_text()
    example = {"__package__": "kempnerpulse.sources.host"}
    for code in re.findall(r"(?s)```python\n(.*?)```", text):
        exec(textwrap.dedent(code), example)

    (tmp_path / "stat").write_text("ctxt 7\nprocesses 12\n")
    with closing(example["open_collector"](None, Roots(proc=str(tmp_path)))) as collector:
        assert collector.read() == [12]

    stalls = Metric("memory_stall_seconds", "seconds", "counter", "Stalled")
    job, samples = with_metric(cpu_job(), stalls, lambda t: t / 4)
    report, limits = report_of(store_run(store, job, **samples)), Settings().findings
    finding = example["waiting_for_memory"](Case(report, limits, Needs.of([report], limits)))
    assert finding.evidence == "Its tasks waited for memory 25% of the time."

    example["write"]([report], out := io.StringIO())
    assert "\nStalled\t30m 00s\t25%" in out.getvalue()
