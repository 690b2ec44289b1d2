"""Reads Slurm's settings, works out the lines that kpulse needs, and edits them in reversibly."""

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
_ADDED = " # added by kpulse setup"
_REPLACED = "# before kpulse setup: "
_SEVERAL_HOOKS_FROM = (24, 5)  # The first Slurm release that takes more than one Prolog= line.


class SlurmConf(NamedTuple):
    """Slurm's settings, from slurm.conf or from the controller. A key may have several values."""

    path: Path | None
    values: dict[str, list[str]]  # By lower-case key.

    @classmethod
    def here(cls) -> SlurmConf | None:
        """This machine's slurm.conf or, if it has none, the controller's settings, or None."""
        chosen = os.environ.get("SLURM_CONF")
        usual = [f"{directory}/slurm.conf" for directory in _DIRECTORIES]
        for path in map(Path, [chosen] if chosen else usual):
            if os.access(path, os.R_OK):
                return cls.read(path)
        with suppress(SlurmUnavailable):
            return cls.running()._replace(path=None)
        return None

    @classmethod
    def read(cls, path: Path) -> SlurmConf:
        """The settings in a file and in those that it includes, as they were before setup."""
        values: dict[str, list[str]] = {}
        for key, value in _key_values(path, _without_edits(_text(path)), values):
            values.setdefault(key, []).append(value)
        return cls(path, values)

    @classmethod
    def running(cls) -> SlurmConf:
        """The settings that the controller has loaded, its defaults included."""
        shown = run_slurm("scontrol", "show", "config", timeout_seconds=5)
        values: dict[str, list[str]] = {}
        for key, value in re.findall(r"(?m)^(\w+)(?:\[\d+\])? *= *(\S.*?) *$", shown):
            if value != "(null)":
                values.setdefault(key.lower(), []).append(value)
        path = os.environ.get("SLURM_CONF") or values.get("slurm_conf", [""])[0]
        return cls(Path(path) if path else None, values)

    def value(self, key: str) -> str:
        """A key's last value, or the empty string."""
        return self.values.get(key.lower(), [""])[-1]

    def has(self, key: str, word: str) -> bool:
        """Whether a key's comma-separated value has this word, in any case."""
        return word.lower() in self.value(key).lower().split(",")

    def located(self, name: str) -> str:
        """A file name as Slurm reads it: a relative one starts at slurm.conf's directory."""
        return os.path.join(self.path.parent if self.path else "", name)

    @property
    def plugstack(self) -> Path:
        """The path of plugstack.conf, which need not exist."""
        return Path(self.located(self.value("PlugStackConfig") or "plugstack.conf"))


class Lines(NamedTuple):
    """The values that some keys of slurm.conf must have, and the plan for any chain they name."""

    values: dict[str, list[str]]
    changes: list[Change]

    def __str__(self) -> str:
        return "\n".join(f"{key}={one}" for key, values in self.values.items() for one in values)


def wanted_lines(prefix: Path, slurm: SlurmConf | None) -> Lines:
    """The Prolog, Epilog and PrologFlags with which Slurm runs kpulse's hooks and the site's."""
    slurm = slurm or SlurmConf(None, {})
    lines = Lines({}, [])
    for hook in hooks.HOOKS:
        named = slurm.values.get(hook, [])
        site_hooks = list(filter(None, (hooks.without_kpulse(prefix, hook, one) for one in named)))
        ours = prefix / hook
        called = (path for one in site_hooks for path in hooks.run_by(hook, slurm.located(one)))
        if ours.resolve() in {path.resolve() for path in called}:
            values = site_hooks  # They call ours already.
        elif not site_hooks or _takes_several_hooks():
            values = [str(ours), *site_hooks]  # First: a site's epilog may reset the GPUs.
        else:
            path, changes = hooks.chain(prefix, hook, site_hooks[-1])
            values = [str(path)]
            lines.changes.extend(changes)
        lines.values[hook.capitalize()] = values
    flags = [flag for flag in slurm.value("PrologFlags").split(",") if flag]
    # Slurm does not start with both Contain and NoHold.
    if not slurm.has("PrologFlags", "Contain") and not slurm.has("PrologFlags", "NoHold"):
        flags.append("Contain")
    lines.values["PrologFlags"] = [",".join(flags)]
    return lines


def has_added(slurm: SlurmConf | None, key: str) -> bool:
    """Whether an earlier setup has put a line for this key into slurm.conf."""
    if not slurm or not slurm.path:
        return False
    return bool(re.search(rf"(?m)^{key}=.*{_ADDED}", _text(slurm.path)))


def add_lines(slurm: SlurmConf, lines: Lines) -> list[Change]:
    """Plan to put lines at the top of slurm.conf. Those that they replace become comments."""
    assert slurm.path
    text = _without_edits(_text(slurm.path))
    added = ""
    for key, values in lines.values.items():
        before = slurm.values.get(key.lower(), [])
        if values == before:
            continue
        if values[1:] == before:  # Ours only goes in front of the site's.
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
    """Plan to put a line at the top of a file, unless the site has it there already."""
    text = _without_edits(_text(path)) if path.exists() else ""
    present = line in (" ".join(old.partition("#")[0].split()) for old in text.splitlines())
    return edit(path, text if present else f"{line}{_ADDED}\n{text}")


def undo_edits(path: Path) -> list[Change]:
    """Plan to take setup's lines out of a file, and to restore those that they replaced."""
    return edit(path, _without_edits(_text(path))) if path.exists() else []


def _takes_several_hooks() -> bool:
    with suppress(SlurmUnavailable):
        if release := re.search(r"(\d+)\.(\d+)", run_slurm("scontrol", "--version")):
            return (int(release[1]), int(release[2])) >= _SEVERAL_HOOKS_FROM
    return False


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes())


def _without_edits(text: str) -> str:
    return re.sub(rf"(?m)^.*{_ADDED}[ \t\r]*(\n|\Z)|^{_REPLACED}", "", _keep_edited_flags(text))


def _keep_edited_flags(text: str) -> str:
    """The text with setup's PrologFlags line unmarked, if the admin has changed its flags.

    That line is the only PrologFlags in force, so it is the one that admins edit. From then on it
    is theirs, and stays.
    """

    def flags(values: list[str]) -> set[str]:
        return set(re.findall(r"\w+", "".join(values[-1:]).lower())) - {"contain"}

    key = r"[ \t]*PrologFlags[ \t]*="
    added = rf"(?im)^({key}(.*)){_ADDED}"
    replaced = rf"(?im)^{_REPLACED}(?={key}([^#\n]*))"
    now = [value for _, value in re.findall(added, text)]
    if not now or flags(now) == flags(re.findall(replaced, text)):
        return text
    return re.sub(replaced, "# ", re.sub(added, r"\1", text))


def _key_values(
    path: Path, text: str, so_far: dict[str, list[str]], depth: int = 0
) -> Iterator[tuple[str, str]]:
    """Each lower-case key and its value, through includes. `so_far` gives the cluster's name."""
    text = re.sub(r"\\[ \t\r]*\n", "", re.sub(r"(?<!\\)#.*", "", text.removeprefix("\ufeff")))
    for line in text.splitlines():
        if (include := re.match(r"(?i)\s*include\s+(\S+)", line)) and depth < 8:
            name = path.parent / include[1].replace("%c", so_far.get("clustername", [""])[0])
            for inner in sorted(name.parent.glob(name.name)):
                with suppress(PermissionError):  # Sites keep passwords in files of their own.
                    yield from _key_values(inner, _text(inner), so_far, depth + 1)
        else:
            pairs = re.findall(r'(\w+)\s*=\s*(?:"([^"]*)"|(\S+))', line)
            yield from ((key.lower(), quoted or bare) for key, quoted, bare in pairs)
