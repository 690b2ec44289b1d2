"""systemd units: kpulse-sync for one machine, and the others for every node."""

from __future__ import annotations

import os
import re
import subprocess
from functools import partial
from pathlib import Path

from kempnerpulse.core.errors import KpulseError

from .changes import SHIPPED, Binding, Change, delete, is_ours, write

DIRECTORY = Path("/etc/systemd/system")
_MARK = "# kpulse unit: written by kpulse setup. Change it with `systemctl edit`."


def shipped(sync: bool, node: bool) -> list[Path]:
    units = sorted([*SHIPPED.glob("*.service"), *SHIPPED.glob("*.timer")])
    return [unit for unit in units if (sync if unit.stem == "kpulse-sync" else node)]


def booted() -> bool:
    return os.path.isdir("/run/systemd/system")


def enabled(unit: str) -> bool:
    return any(DIRECTORY.glob(f"*.wants/{unit}"))


def install(units: list[Path], binding: Binding) -> list[Change]:
    changes = []
    for unit in units:
        changes += write(DIRECTORY / unit.name, _bound(unit.read_text(), binding), 0o644, _MARK)
    if changes and booted():
        changes.append(_systemctl("daemon-reload"))
    for unit in units:
        if "[Install]" in unit.read_text() and not enabled(unit.name):
            now = ["--now"] * (booted() and unit.suffix == ".timer")
            changes.append(_systemctl("enable", *now, unit.name))
    return changes


def remove(units: list[Path]) -> list[Change]:
    """A service that is at work finishes it."""
    names = [unit.name for unit in units if is_ours(DIRECTORY / unit.name, _MARK)]
    changes = [
        _systemctl("disable", *["--now"] * (booted() and name.endswith(".timer")), name)
        for name in filter(enabled, names)
    ]
    changes += [change for name in names for change in delete(DIRECTORY / name, _MARK)]
    return changes + [_systemctl("daemon-reload")] * bool(names and booted())


def _bound(template: str, binding: Binding) -> str:
    words = [binding.python, "-I", "-m", "kempnerpulse"]
    for option, value in (("--config", binding.config), ("--store", binding.store)):
        words += [option, value] if value else []
    command = " ".join(_quoted(word) for word in words)
    env = {"PATH": binding.search_path, "SLURM_CONF": os.environ.get("SLURM_CONF")}
    lines = "".join(f"Environment={_quoted(f'{k}={v}')}\n" for k, v in env.items() if v)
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
