import re
import subprocess
import sys
import textwrap

from kempnerpulse.core.config import Settings, known_keys
from kempnerpulse.reports.findings.case import Case, Finding
from kempnerpulse.reports.findings.needs import Needs
from kempnerpulse.sources.host.cgroup import JobCgroup
from kempnerpulse.sources.host.collector import Roots
from tests.support import ROOT
from tests.support.fakes import FakeCgroup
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
    places = [ROOT, *(path.parent for path in ROOT.glob("kempnerpulse/**/__init__.py"))]
    assert [path for path in paths if not any((place / path).exists() for place in places)] == []


def test_the_example_collector_and_finding_work_as_printed(tmp_path, store):
    text = (ROOT / "docs/architecture.md").read_text()
    collector_code, rule_code = map(textwrap.dedent, re.findall(r"(?s)```python\n(.*?)```", text))
    example = {"__package__": "kempnerpulse.sources.host", "Case": Case, "Finding": Finding}
    exec(collector_code + rule_code, example)
    FakeCgroup(tmp_path, "system.slice/slurmstepd.scope/job_7").write(memory_stat="pgmajfault 12\n")
    cgroup = JobCgroup("7", "n1", root=str(tmp_path))
    collector = example["open_collector"](cgroup, Roots())
    cgroup.refresh()
    assert collector.read() == [12]

    job, samples = with_metric(cpu_job(), collector.metrics[0], lambda t: 250 * t)
    report, limits = report_of(store_run(store, job, **samples)), Settings().findings
    finding = example["thrashing"](Case(report, limits, Needs.of([report], limits)))
    assert finding.evidence == "It had 250 major page faults a second."
