import re
import subprocess
import sys

from kempnerpulse.core.config import known_keys
from tests.support import ROOT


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
