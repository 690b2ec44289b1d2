"""Slurm's settings, the hooks that they name, and the plugin."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kempnerpulse.admin.install import hooks
from kempnerpulse.admin.install.changes import Binding
from kempnerpulse.admin.install.plugin import PLUGIN
from kempnerpulse.admin.install.slurmconf import SlurmConf
from kempnerpulse.core.config import SITE_FILE, Settings
from kempnerpulse.sources.slurm.client import run_slurm

from .check import Checks, Site, failed, ok, skipped, warning, weakness

_SETUP = "Run kpulse setup again."


def settings(site: Site, ours: Settings) -> Checks:
    if not (slurm := site.slurm):
        return
    yield ok("slurm", f"Slurm {slurm.value('SLURM_VERSION')} of {slurm.value('ClusterName')}.")
    yield from losses(slurm)
    if slurm.has("PrivateData", "jobs") and site.settings and not ours.private:
        yield failed(
            "slurm.privacy",
            "Slurm hides jobs from other users (PrivateData=jobs), and kpulse shows them.",
            "Set `private = true`. Doctor then says how to close what is in the store already.",
        )
    known = {partition for node in site.nodes for partition in node.partitions}
    named = {*ours.sampler.only_partitions, *ours.sampler.skip_partitions}
    if known and named - known:
        yield warning(
            "slurm.partitions",
            f"Slurm has no nodes in a partition called {', '.join(sorted(named - known))}.",
            "Correct sampler.only_partitions or sampler.skip_partitions.",
        )


def losses(slurm: SlurmConf) -> Checks:
    """As in docs/safety.md."""
    tasks = slurm.value("TaskPlugin")
    if not slurm.has("PrologFlags", "Contain"):
        yield warning(
            "slurm.contain",
            "Nodes that get no step are not sampled, and without a batch script sampling ends "
            "with a node's first step.",
            "Add Contain to PrologFlags, in place of any NoHold.",
        )
    if slurm.has("PrologFlags", "RunInJob"):
        yield warning(
            "slurm.run-in-job",
            "A failed job's exit code is unknown until the next sync, and after each boot one job "
            "is charged the start of a sampler and the sealer.",
            "Accept that, or take RunInJob out of PrologFlags.",
        )
    if "cgroup" not in slurm.value("ProctrackType") + tasks:
        yield warning(
            "slurm.cgroups",
            "Jobs have no cgroups, so no CPU time, memory or steps are sampled, and GPU samples "
            "start after 30 s. A sync adds CPU time and an estimate of memory.",
            "Set ProctrackType=proctrack/cgroup.",
        )
    elif "cgroup" not in tasks or slurm.value("ConstrainCores").lower() == "no":
        yield warning(
            "slurm.pinning",
            "Jobs have no cpuset, so a sampler may run on another job's cores.",
            "Add task/cgroup to TaskPlugin, and set ConstrainCores=yes in cgroup.conf.",
        )
    if "slurmdbd" not in slurm.value("AccountingStorageType"):
        yield warning(
            "slurm.accounting",
            "Statements lack the jobs that have no profile, accounts have no parents, and "
            "nothing corrects a cancelled job's CPU time.",
            "Accept that, or run slurmdbd.",
        )


def installed_hooks(site: Site, ours: Settings) -> Checks:
    if not site.slurm:
        yield skipped("hooks", "Only the controller can say which hooks Slurm runs.")
        return
    for hook in hooks.HOOKS:
        name, patterns = f"hooks.{hook}", site.hook_patterns(hook)
        absent = [pattern for pattern in patterns if not glob.glob(pattern)]
        if absent and not site.node:
            yield skipped(name, f"{absent[0]} is not on this machine, which runs no jobs.")
            continue
        faults = list(_wiring(name, hook, site, absent))
        for path in site.hook_files(hook):
            faults += _contents(name, hook, path, site, ours)
        yield from faults or [ok(name, f"Slurm runs {site.hook_files(hook)[0]}.")]


def _wiring(name: str, hook: str, site: Site, absent: list[str]) -> Checks:
    for pattern in absent:
        remedy = "Put it there (kpulse setup writes kpulse's), then resume the node."
        yield failed(name, f"{pattern} is missing, so the next job drains this node.", remedy)
    reached = site.hook_files(hook)
    run = [Path(path) for pattern in site.hook_patterns(hook) for path in glob.glob(pattern)]
    for path in dict.fromkeys(run + reached):
        if not path.stat().st_mode & 0o111:
            harm = "the next job drains this node" if path in run else "no job is profiled"
            yield failed(name, f"{path} is not executable, so {harm}.", f"chmod 755 {path}")
        if path in reached or hooks.reached(hook, glob.escape(str(path))):
            yield from weakness(name, path)
    if not reached and not absent:
        yield failed(
            name,
            f"Slurm does not run kpulse's {hook}.",
            "Put the lines that kpulse setup prints in slurm.conf, and run scontrol reconfigure.",
        )
    elif len(reached) > 1:
        twice = " and ".join(map(str, reached))
        yield failed(name, f"Slurm runs both {twice}.", "Keep one of them.")


def _contents(name: str, hook: str, path: Path, site: Site, ours: Settings) -> Checks:
    if not (bound := hooks.binding_of(path)):
        yield failed(name, f"{path} does nothing, as kpulse setup --remove leaves it.", _SETUP)
    elif not os.access(bound.python, os.X_OK):
        yield failed(name, f"{path} runs {bound.python}, which is missing.", _SETUP)
    elif os.path.dirname(bound.python) != os.path.dirname(sys.executable):
        yield from weakness(name, bound.python)
        yield warning(
            name,
            f"{path} runs another installation, which this one has not examined.",
            f"Run {bound.python} -m kempnerpulse doctor.",
        )
    else:
        if os.fsdecode(path.read_bytes()) != hooks.script(hook, bound):
            yield warning(name, f"{path} was edited, or is of another release.", _SETUP)
        if site.settings:
            yield from _drift(name, path, bound, site, ours)
        if not shutil.which("squeue", path=bound.search_path):
            lost = "so jobs lack their name, state and limit until the next sync"
            yield warning(name, f"{path} finds no squeue, {lost}.", _SETUP)


def _drift(name: str, path: Path, bound: Binding, site: Site, ours: Settings) -> Checks:
    pairs = {
        "configuration": (bound.config or SITE_FILE, site.config or SITE_FILE),
        "store": (bound.store or ours.store_path, ours.store_path),
        "spool": (bound.spool, ours.spool),
    }
    for what, (theirs, mine) in pairs.items():
        if theirs != mine:
            message = f"{path} uses the {what} {theirs}, and this command {mine}."
            yield warning(name, message, f"If the hook's is out of date: {_SETUP.lower()}")


def plugin(site: Site, ours: Settings) -> Checks:
    lines = list(_plugstack(site.slurm.plugstack)) if site.slurm else []
    named = [(kind, path) for kind, path in lines if os.path.basename(path) == PLUGIN]
    if not named:
        yield skipped("plugin", "The plugin, which is optional, is not installed.")
        return
    (kind, path), *_ = named
    stacks = (stack for word, stack in lines if word == "include" and "kpulse" in stack)
    if weak := [check for file in (path, *stacks) for check in weakness("plugin", file)]:
        yield from weak  # And root does not load it.
    elif kind == "required":
        message = "The plugin is `required`, so no job starts once it fails to load."
        yield warning("plugin", message, "Make it `optional` in plugstack.conf.")
    elif "--kpulse" in run_slurm("sbatch", "--help"):
        yield ok("plugin", f"sbatch has --kpulse, from {path}.")
    else:
        message = f"Slurm cannot load {path}: it is missing, or was built for another release."
        yield failed("plugin", message, "Run kpulse setup with --plugin again.")


def _plugstack(path: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each line's first word and file, through includes."""
    with suppress(FileNotFoundError):
        for kind, name in re.findall(r"(?m)^\s*(\w+)[ \t]+([^\s#]+)", path.read_text()):
            if kind != "include":
                yield kind, name
            elif depth < 8:
                for inner in glob.glob(os.path.join(path.parent, name)):
                    yield kind, inner
                    yield from _plugstack(Path(inner), depth + 1)
