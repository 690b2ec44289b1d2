"""The prolog and the epilog, and the chains that run them beside a site's own."""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from kempnerpulse.core.errors import KpulseError

from .changes import Binding, Change, is_ours, write

HOOKS = ("prolog", "epilog")
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_CHAIN_MARK = "# kpulse chain:"
_CHAIN = """\
#!/bin/sh
{mark} run kpulse's {hook}, then the site's as Slurm would: last name first, until one fails.
{ours}
set --
for hook in {pattern}; do set -- "$hook" "$@"; done
for hook; do "$hook" || exit; done
"""
_DISABLED = "removed. It stays because Slurm drains a node whose hook is missing."


def mark(hook: str) -> str:
    """The text by which kpulse's prolog or epilog is recognised, in every release."""
    return f"# kpulse {hook}:"


def search_path() -> str:
    """The PATH for hooks and units: the system's, and Slurm's commands if they lie elsewhere."""
    squeue = None if shutil.which("squeue", path=_SYSTEM_PATH) else shutil.which("squeue")
    return _SYSTEM_PATH + (f":{os.path.abspath(os.path.dirname(squeue))}" if squeue else "")


def script(hook: str, binding: Binding) -> str:
    """The text of the prolog or the epilog, with the binding filled in."""
    values = {
        "PATH": binding.search_path,
        "PYTHON": binding.python,
        "CONFIG": binding.config or "",
        "SPOOL": binding.spool,
        "STORE": binding.store or "",
    }
    template = Path(__file__).with_name(f"{hook}.sh").read_text()
    return re.sub(r"@([A-Z]+)@", lambda match: shlex.quote(values[match[1]]), template)


def binding_of(path: Path) -> Binding | None:
    """The binding in an installed hook, or None if `setup --remove` has emptied the hook."""
    variables: dict[str, str] = {}
    for line in re.findall(r"(?m)^(?:export )?(\w+=.*)", os.fsdecode(path.read_bytes())):
        with suppress(ValueError):
            assigned = dict(word.partition("=")[::2] for word in shlex.split(line))
            variables = assigned | variables  # The first assignment is setup's.
    with suppress(KeyError):
        return Binding(
            config=variables["config"] or None,
            store=variables["KPULSE_STORE"] or None,
            spool=variables["spool"],
            search_path=variables["PATH"],
            python=variables["python"],
        )
    return None


def install(prefix: Path, binding: Binding) -> list[Change]:
    """Plan to write both hooks into `prefix`."""
    if re.search(r"[\s#*?\[\\]", str(prefix)):
        raise KpulseError(
            f"slurm.conf cannot name {prefix}. Choose a --prefix without spaces or #*?[\\."
        )
    changes = []
    for hook in HOOKS:
        changes += write(prefix / hook, script(hook, binding), 0o755, mark(hook))
    return changes


def disable(prefix: Path) -> list[Change]:
    """Plan to replace both hooks with scripts that do nothing.

    The files stay because nobody can know that every slurmd has read the new slurm.conf.
    """
    changes = []
    for hook in HOOKS:
        path = prefix / hook
        if is_ours(path, mark(hook)):
            stub = write(path, f"#!/bin/sh\n{mark(hook)} {_DISABLED}\nexit 0\n", 0o755, mark(hook))
            changes += [change._replace(what=f"make {path} do nothing") for change in stub]
    return changes


def chain(prefix: Path, hook: str, pattern: str) -> tuple[Path, list[Change]]:
    """The path of a script that runs kpulse's hook and then the site's, and the plan to write it.

    Before 24.05, Slurm takes only one Prolog= and one Epilog=. The script expands a glob each time
    that it runs, as Slurm would.
    """
    if not re.fullmatch(r"/[\w/.*?\[\]+@,=!-]*", pattern):
        raise KpulseError(
            f"Setup cannot run kpulse's {hook} beside {pattern}. "
            f"Call {prefix / hook} from your own, and run setup again."
        )
    path = prefix / f"{hook}-chain"
    ours = shlex.quote(str(prefix / hook))
    text = _CHAIN.format(mark=_CHAIN_MARK, hook=hook, ours=ours, pattern=pattern)
    return path, write(path, text, 0o755, _CHAIN_MARK)


def without_kpulse(prefix: Path, hook: str, pattern: str) -> str | None:
    """What a value of Prolog= or Epilog= would be without kpulse. None if it is only kpulse's."""
    path = Path(pattern)
    if is_ours(path, _CHAIN_MARK):
        chained = re.search(r"(?m)^for hook in (\S+);", os.fsdecode(path.read_bytes()))
        return chained[1] if chained else None
    if path == prefix / f"{hook}-chain":
        raise KpulseError(
            f"slurm.conf names {path}, which alone knows the site's own {hook} and is not here. "
            "Copy it from another node, and run setup again."
        )
    return None if path == prefix / hook or is_ours(path, mark(hook)) else pattern


def run_by(hook: str, pattern: str) -> list[Path]:
    """kpulse's hooks that a value of Prolog= or Epilog= runs, directly or through one script."""
    found = []
    for path in map(Path, sorted(glob.glob(pattern))):
        if is_ours(path, mark(hook)):
            found.append(path)
            continue
        with suppress(OSError), open(path, "rb") as file:
            code = re.sub(r"(?m)^\s*#.*", "", os.fsdecode(file.read(1 << 20)))
            named = dict.fromkeys(map(Path, re.findall(rf"/[^\s'\";&|]*/{hook}(?![\w./-])", code)))
            found += [called for called in named if is_ours(called, mark(hook))]
    return found
