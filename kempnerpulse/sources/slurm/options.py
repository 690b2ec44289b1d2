"""Which resource options a user wrote. Only their names are kept, since a line can hold secrets."""

from __future__ import annotations

import re
from collections.abc import Iterable

_SHORT = {"N": "--nodes", "n": "--ntasks", "c": "--cpus-per-task", "G": "--gpus", "t": "--time"}
_SHORT |= {"w": "--nodelist"}
_LONG = frozenset(
    (
        *_SHORT.values(),
        *("--ntasks-per-node", "--ntasks-per-gpu", "--cpus-per-gpu", "--mincpus"),
        *("--gres", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket"),
        *("--mem", "--mem-per-cpu", "--mem-per-gpu", "--exclusive"),
    )
)
# The common options without a value. Any other is taken to have one.
_SWITCH = re.compile(
    r"-[EHKkIlOQsuvZ]+|--(exact|exclusive|hold|kill-on-bad-exit|label|(no-)?requeue|no-kill|"
    r"overcommit|overlap|oversubscribe|parsable|preserve-env|pty|quiet|unbuffered|verbose|whole)"
)


def options_of_command(line: str) -> list[str]:
    """The resource options of an sbatch, salloc or srun command, but not of what that starts."""
    return _names(line.split()[1:])


def options_of_script(script: str) -> list[str]:
    """The resource options of the `#SBATCH` lines, which end at the script's first command."""
    names: set[str] = set()
    for line in script.splitlines():
        if line.startswith("#SBATCH"):
            names.update(_names(line.removeprefix("#SBATCH").partition(" #")[0].split()))
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return sorted(names)


def _names(words: Iterable[str]) -> list[str]:
    names = set()
    may_be_value = False
    for word in words:
        if word.startswith("--wrap") or not (word.startswith("-") or may_be_value):
            break
        if word.startswith("--"):
            names.add(word.partition("=")[0].replace("--tasks-per", "--ntasks-per"))
            may_be_value = "=" not in word and not _SWITCH.fullmatch(word)
        elif word.startswith("-"):
            names.add(_SHORT.get(word[1:2], ""))
            may_be_value = len(word) == 2 and not _SWITCH.fullmatch(word)
        else:
            may_be_value = False
    return sorted(names & _LONG)
