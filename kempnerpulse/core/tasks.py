"""A job's kind of task: what it has in common with jobs that do the same to other inputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

Manager = Literal["snakemake", "nextflow"]

_SNAKEMAKE_RUN = r"(?:(.+)_)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_LONGEST_NAME = 300  # Beyond this, a name is not searched, since a site's pattern may be slow.


class Task(NamedTuple):
    """A kind of task, and the workflow manager that knows it by this name."""

    name: str | None
    manager: Manager | None = None


def rule_in(comment: str) -> str | None:
    """The rule that Snakemake names in a job's comment. The rest may be secret, and is dropped."""
    named = re.fullmatch(r"rule_([A-Za-z_][\w-]{0,99})", comment.partition("_wildcards_")[0])
    return named[1] if named else None


def is_snakemake_run(name: str | None) -> bool:
    """True if this is the name that Snakemake gives to all jobs of one of its runs."""
    return bool(name and re.fullmatch(_SNAKEMAKE_RUN, name))


def task_of(name: str | None, rule: str | None, patterns: Sequence[str] = ()) -> Task:
    """A job's kind of task. The first group of each of the site's `patterns` is one."""
    if rule:
        return Task(rule, "snakemake")
    if not name or len(name) > _LONGEST_NAME:
        return Task(name)
    for pattern in patterns:
        if (found := re.match(pattern, name)) and found[1]:
            return Task(found[1])
    if name.isalpha():  # As many are, and their report then compiles none of the patterns below.
        return Task(name)
    if process := re.fullmatch(r"(?s)nf-(\w+?)(?:_\(.*)?", name):  # A long tag is cut off.
        return Task(process[1], "nextflow")
    if run := re.fullmatch(_SNAKEMAKE_RUN, name):  # Snakemake's, without its comment.
        return Task(run[1] or name)
    return Task(_without_numbers(name) or name)


def _without_numbers(name: str) -> str:
    """The name without the words that have a digit, but for a first word such as gpt2."""
    first, *rest = re.findall(r"(?s)[\W_]*[^\W_]+|.+", name)
    kept = [word for word in rest if not re.search(r"\d", word) and re.search(r"[^\W_]", word)]
    if kept and re.fullmatch(r"[A-Z]*\d+", first):  # A number or a sample comes first.
        return re.sub(r"^[\W_]+", "", "".join(kept))
    return "".join([first, *kept]) if rest else first.rstrip("0123456789")
