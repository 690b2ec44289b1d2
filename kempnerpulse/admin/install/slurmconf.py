"""Slurm's settings, what kpulse needs of them, and edits that can be taken back."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.slurm.client import SlurmUnavailable, run_slurm

from . import hooks
from .changes import Change, edit

_DIRECTORIES = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf", "/usr/local/etc")
_ADDED, _REPLACED = " # added by kpulse setup", "# before kpulse setup: "
_SEVERAL_HOOKS_FROM = (24, 5)


class SlurmConf(NamedTuple):
    path: Path | None
    values: dict[str, list[str]]  # By lower-case key.

    @classmethod
    def here(cls) -> SlurmConf | None:
        """This machine's file without setup's edits; where it has none, the controller's."""
        chosen = os.environ.get("SLURM_CONF")
        for path in map(Path, [chosen] if chosen else (f"{d}/slurm.conf" for d in _DIRECTORIES)):
            if os.access(path, os.R_OK):
                return cls.read(path)
        with suppress(SlurmUnavailable):
            return cls.running()._replace(path=None)
        return None

    @classmethod
    def read(cls, path: Path) -> SlurmConf:
        values: dict[str, list[str]] = {}
        for key, value in _pairs(path, _without_edits(_text(path)), values):
            values.setdefault(key, []).append(value)
        return cls(path, values)

    @classmethod
    def running(cls) -> SlurmConf:
        """What the controller has loaded, with its defaults."""
        shown = run_slurm("scontrol", "show", "config", timeout_seconds=5)
        values: dict[str, list[str]] = {}
        for key, value in re.findall(r"(?m)^(\w+)(?:\[\d+\])? *= *(\S.*?) *$", shown):
            if value != "(null)":
                values.setdefault(key.lower(), []).append(value)
        path = os.environ.get("SLURM_CONF") or values.get("slurm_conf", [""])[0]
        return cls(Path(path) if path else None, values)

    def value(self, key: str) -> str:
        return self.values.get(key.lower(), [""])[-1]

    def has(self, key: str, word: str) -> bool:
        return word.lower() in self.value(key).lower().split(",")

    def located(self, name: str) -> str:
        """Slurm reads a relative name from the directory of slurm.conf."""
        return os.path.join(self.path.parent if self.path else "", name)

    @property
    def plugstack(self) -> Path:
        return Path(self.located(self.value("PlugStackConfig") or "plugstack.conf"))


class Lines(NamedTuple):
    """For slurm.conf: each key's lines from now on, and the chains that they need."""

    values: dict[str, list[str]]
    changes: list[Change]

    def __str__(self) -> str:
        return "\n".join(f"{key}={one}" for key, values in self.values.items() for one in values)


def wanted_lines(prefix: Path, slurm: SlurmConf | None) -> Lines:
    slurm, lines = slurm or SlurmConf(None, {}), Lines({}, [])
    for hook in hooks.HOOKS:
        named = slurm.values.get(hook, [])
        theirs = list(filter(None, (hooks.sites_own(prefix, hook, one) for one in named)))
        ours, values = prefix / hook, theirs
        reached = (path for one in theirs for path in hooks.reached(hook, slurm.located(one)))
        if ours.resolve() in {path.resolve() for path in reached}:
            pass  # The site calls it already.
        elif not theirs or _takes_several_hooks():
            values = [str(ours), *theirs]  # First: a site's epilog may reset the GPUs.
        else:
            path, changes = hooks.chain(prefix, hook, theirs[-1])
            values = [str(path)]
            lines.changes.extend(changes)
        lines.values[hook.capitalize()] = values
    flags = [flag for flag in slurm.value("PrologFlags").split(",") if flag]
    # Slurm does not start with both Contain and NoHold.
    if not slurm.has("PrologFlags", "Contain") and not slurm.has("PrologFlags", "NoHold"):
        flags.append("Contain")
    lines.values["PrologFlags"] = [",".join(flags)]
    return lines


def add_lines(slurm: SlurmConf, lines: Lines) -> list[Change]:
    """The lines that ours replace stay in the file, as comments."""
    assert slurm.path
    text, added = _without_edits(_text(slurm.path)), ""
    for key, values in lines.values.items():
        before = slurm.values.get(key.lower(), [])
        if values == before:
            continue
        if values[1:] == before:
            values = values[:1]
        else:
            alone = rf"(?im)^(?=[ \t]*{key}[ \t]*=[ \t]*[^\s#\\]+[ \t\r]*(#.*)?$)"
            text, count = re.subn(alone, _REPLACED, text)
            if count != len(before):
                raise KpulseError(
                    f"{key} is not on a line of its own in {slurm.path}, so setup cannot change "
                    "it. Run setup without --slurm, and put the lines that it prints in by hand."
                )
        added += "".join(f"{key}={value}{_ADDED}\n" for value in values)
    return edit(slurm.path, added + text)


def add_line(path: Path, line: str) -> list[Change]:
    text = _without_edits(_text(path)) if path.exists() else ""
    there = line in (" ".join(old.partition("#")[0].split()) for old in text.splitlines())
    return edit(path, text if there else f"{line}{_ADDED}\n{text}")


def take_back(path: Path) -> list[Change]:
    return edit(path, _without_edits(_text(path))) if path.exists() else []


def _takes_several_hooks() -> bool:
    with suppress(SlurmUnavailable):
        if release := re.search(r"(\d+)\.(\d+)", run_slurm("scontrol", "--version")):
            return (int(release[1]), int(release[2])) >= _SEVERAL_HOOKS_FROM
    return False


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes())


def _without_edits(text: str) -> str:
    return re.sub(rf"(?m)^.*{_ADDED}[ \t\r]*(\n|\Z)|^{_REPLACED}", "", _cede_flags(text))


def _cede_flags(text: str) -> str:
    """Setup's PrologFlags is the only one in force, so admins edit it. It is then theirs."""

    def flags(values: list[str]) -> set[str]:
        return set(re.findall(r"\w+", "".join(values[-1:]).lower())) - {"contain"}

    key = r"[ \t]*PrologFlags[ \t]*="
    added, replaced = rf"(?im)^({key}(.*)){_ADDED}", rf"(?im)^{_REPLACED}(?={key}([^#\n]*))"
    now = [value for _, value in re.findall(added, text)]
    if not now or flags(now) == flags(re.findall(replaced, text)):
        return text
    return re.sub(replaced, "# ", re.sub(added, r"\1", text))


def _pairs(
    path: Path, text: str, so_far: dict[str, list[str]], depth: int = 0
) -> Iterator[tuple[str, str]]:
    text = re.sub(r"\\[ \t\r]*\n", "", re.sub(r"(?<!\\)#.*", "", text.removeprefix("\ufeff")))
    for line in text.splitlines():
        if (include := re.match(r"(?i)\s*include\s+(\S+)", line)) and depth < 8:
            name = path.parent / include[1].replace("%c", so_far.get("clustername", [""])[0])
            for inner in sorted(name.parent.glob(name.name)):
                with suppress(PermissionError):  # Sites keep passwords in files of their own.
                    yield from _pairs(inner, _text(inner), so_far, depth + 1)
        else:
            pairs = re.findall(r'(\w+)\s*=\s*(?:"([^"]*)"|(\S+))', line)
            yield from ((key.lower(), quoted or bare) for key, quoted, bare in pairs)
