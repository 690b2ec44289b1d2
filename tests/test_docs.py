import re
import subprocess
import sys
from dataclasses import fields

from kempnerpulse.config import Settings

from .support import ROOT


def test_the_field_reference_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs/make_fields.py"], text=True)
    assert (ROOT / "docs/fields.md").read_text() == made, "run make docs"


def test_every_configuration_key_is_documented():
    documented = set(
        re.findall(r"(?m)^\| `([\w.]+)`", (ROOT / "docs/configuration.md").read_text())
    )
    keys = set()
    for key in fields(Settings):
        inner = fields(key.default_factory()) if callable(key.default_factory) else ()
        keys |= {f"{key.name}.{one.name}" for one in inner} or {key.name}
    assert documented == keys


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
