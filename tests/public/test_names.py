"""What programs, installed hooks and running processes know by name stays where it is."""

import subprocess
import sys

import pytest

from tests.support import DATA

# Each line is a module, and then the names that docs/python.md and its neighbours promise in it.
PUBLIC = [line.split() for line in (DATA / "public-names.txt").read_text().splitlines()]
STARTED_BY_NAME = [
    "sampler",
    "sampler.request",
    "sampler.dmon",
    "archive.sealer",
    "archive.publisher",
    "archive.switch",
    "archive.courier",
]


@pytest.mark.parametrize(("module", "names"), [(line[0], line[1:]) for line in PUBLIC])
def test_public_names_can_be_imported(module, names):
    """In a new Python, where no other import can have supplied them."""
    code = f"import {module} as m; print(*(name for name in {names} if not hasattr(m, name)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@pytest.mark.parametrize("module", STARTED_BY_NAME)
def test_programs_start_by_their_names(module):
    """Each gets as far as reading its arguments, of which it is given none."""
    command = [sys.executable, "-I", "-m", f"kempnerpulse.{module}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "sys.argv" in done.stderr.split(" in main\n")[-1]


def test_dir_shows_the_public_names_without_loading_them():
    code = "import sys, kempnerpulse; print(*dir(kempnerpulse)); print(*sys.modules)"
    names, loaded = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert sorted(names.split()) == sorted(PUBLIC[0][1:])
    assert not {"kempnerpulse.client.channel", "h5py"} & set(loaded.split())
