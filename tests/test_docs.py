import re
import subprocess
import sys
from dataclasses import fields
from importlib import import_module
from inspect import ismodule

import pytest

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


@pytest.mark.parametrize(
    ("package", "page"),
    [
        *((package, "python") for package in ("", ".translate", ".reader")),
        (".analytics", "analytics"),
        (".calibration.controller", "calibration"),
    ],
)
def test_every_exported_name_is_documented(package, page):
    module = import_module(f"kempnerpulse{package}")
    names = getattr(module, "__all__", None) or [
        name for name, value in vars(module).items() if name[0] != "_" and not ismodule(value)
    ]
    words = set(re.findall(r"`(\w+)", (ROOT / f"docs/{page}.md").read_text()))
    assert set(names) <= {word + ending for word in words for ending in ("", "DTO", "DataProvider")}


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
