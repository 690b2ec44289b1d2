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
_RETIRED = "removed. It stays because Slurm drains a node whose hook is missing."


def mark(hook: str) -> str:
    return f"# kpulse {hook}:"


def search_path() -> str:
    """The sealer and sync need Slurm's commands, which a site may keep outside the system's."""
    squeue = None if shutil.which("squeue", path=_SYSTEM_PATH) else shutil.which("squeue")
    return _SYSTEM_PATH + (f":{os.path.abspath(os.path.dirname(squeue))}" if squeue else "")


def script(hook: str, binding: Binding) -> str:
    bound = {name.upper(): value for name, value in binding._asdict().items()}
    bound["PATH"] = binding.search_path
    template = Path(__file__).with_name(f"{hook}.sh").read_text()
    return re.sub(r"@([A-Z]+)@", lambda m: shlex.quote(bound[m[1]] or ""), template)


def binding_of(path: Path) -> Binding | None:
    """What an installed hook is tied to; None if it has been removed."""
    bound: dict[str, str] = {}
    for line in re.findall(r"(?m)^(?:export )?(\w+=.*)", os.fsdecode(path.read_bytes())):
        with suppress(ValueError):
            bound = dict(word.partition("=")[::2] for word in shlex.split(line)) | bound
    with suppress(KeyError):
        config, store = bound["config"] or None, bound["KPULSE_STORE"] or None
        return Binding(config, store, bound["spool"], bound["PATH"], bound["python"])
    return None


def install(prefix: Path, binding: Binding) -> list[Change]:
    if re.search(r"[\s#*?\[\\]", str(prefix)):
        raise KpulseError(
            f"slurm.conf cannot name {prefix}. Choose a --prefix without spaces or #*?[\\."
        )
    return [c for h in HOOKS for c in write(prefix / h, script(h, binding), 0o755, mark(h))]


def retire(prefix: Path) -> list[Change]:
    """Nobody can know that every slurmd has read the new slurm.conf, so the files stay."""
    changes = []
    for hook in HOOKS:
        if is_ours(path := prefix / hook, mark(hook)):
            stub = write(path, f"#!/bin/sh\n{mark(hook)} {_RETIRED}\nexit 0\n", 0o755, mark(hook))
            changes += [change._replace(what=f"make {path} do nothing") for change in stub]
    return changes


def chain(prefix: Path, hook: str, pattern: str) -> tuple[Path, list[Change]]:
    """One script for a Slurm that takes one line. A glob is expanded at each run, as before."""
    if not re.fullmatch(r"/[\w/.*?\[\]+@,=!-]*", pattern):
        raise KpulseError(
            f"Setup cannot run kpulse's {hook} beside {pattern}. "
            f"Call {prefix / hook} from your own, and run setup again."
        )
    path, ours = prefix / f"{hook}-chain", shlex.quote(str(prefix / hook))
    text = _CHAIN.format(mark=_CHAIN_MARK, hook=hook, ours=ours, pattern=pattern)
    return path, write(path, text, 0o755, _CHAIN_MARK)


def sites_own(prefix: Path, hook: str, pattern: str) -> str | None:
    """What a value of Prolog= or Epilog= would be without kpulse."""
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


def reached(hook: str, pattern: str) -> list[Path]:
    """kpulse's hooks that a value of Prolog= or Epilog= runs: itself, or through one script."""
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
