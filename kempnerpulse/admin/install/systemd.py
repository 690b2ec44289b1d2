"""Plans the systemd units: kpulse-recover for every node, and the others for one machine."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Literal

from kempnerpulse.core.errors import KpulseError

from .changes import SHIPPED, Binding, Change, delete, is_ours, write

DIRECTORY = Path("/etc/systemd/system")
_MARK = "# kpulse unit: written by kpulse setup. Change it with `systemctl edit`."
_SHIPPED_METRICS_FILE = "/var/lib/node_exporter/kpulse.prom"


def shipped_units(names: Collection[str]) -> list[Path]:
    """The package's unit files with these names, such as kpulse-sync."""
    units = sorted([*SHIPPED.glob("*.service"), *SHIPPED.glob("*.timer")])
    return [unit for unit in units if unit.stem in names]


def is_running() -> bool:
    """Whether systemd runs this machine, which it does not while an image is being built."""
    return os.path.isdir("/run/systemd/system")


def is_enabled(unit: str) -> bool:
    """Whether a unit is enabled, as the links in systemd's directory show."""
    return any(DIRECTORY.glob(f"*.wants/{unit}"))


def install(units: list[Path], binding: Binding, metrics_file: Path | None = None) -> list[Change]:
    """Plan to write and enable units."""
    changes = []
    for unit in units:
        text = _unit_text(unit.read_text(), binding)
        if metrics_file:
            text = text.replace(_SHIPPED_METRICS_FILE, _quoted(str(metrics_file)))
        changes += write(DIRECTORY / unit.name, text, 0o644, _MARK)
    if changes and is_running():
        changes.append(_systemctl("daemon-reload"))
    for unit in units:
        if "[Install]" in unit.read_text() and not is_enabled(unit.name):
            changes.append(_switch_unit("enable", unit.name))
    return changes


def remove(units: list[Path]) -> list[Change]:
    """Plan to disable and delete units. A service that is at work finishes first."""
    names = [unit.name for unit in units if is_ours(DIRECTORY / unit.name, _MARK)]
    changes = [_switch_unit("disable", name) for name in names if is_enabled(name)]
    for name in names:
        changes += delete(DIRECTORY / name, _MARK)
    if names and is_running():
        changes.append(_systemctl("daemon-reload"))
    return changes


def _switch_unit(verb: Literal["enable", "disable"], name: str) -> Change:
    """Plan to enable or disable a unit. A timer also starts or stops at once."""
    if is_running() and name.endswith(".timer"):
        return _systemctl(verb, "--now", name)
    return _systemctl(verb, name)


def _unit_text(template: str, binding: Binding) -> str:
    """A shipped unit with this installation's command and environment filled in."""
    command = " ".join(_quoted(word) for word in binding.command)
    env = {"PATH": binding.search_path, "SLURM_CONF": os.environ.get("SLURM_CONF")}
    assignments = [f"{name}={value}" for name, value in env.items() if value]
    lines = "".join(f"Environment={_quoted(assignment)}\n" for assignment in assignments)
    text = template.replace("/opt/kpulse/bin/kpulse", command)
    return f"{_MARK}\n" + text.replace("[Service]\n", f"[Service]\n{lines}")


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w/.:=+@-]+", word):
        return word
    if "$" in word:  # What it means depends on where in the unit it stands.
        raise KpulseError(f"A systemd unit cannot name {word}. Choose a path without $.")
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%") + '"'


def _systemctl(*arguments: str) -> Change:
    return Change(f"run systemctl {' '.join(arguments)}", partial(_run, *arguments))


def _run(*arguments: str) -> None:
    done = subprocess.run(["systemctl", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise KpulseError(
            f"systemctl {' '.join(arguments)} failed: {done.stderr.strip()} "
            "Mend that, and run setup again."
        )
